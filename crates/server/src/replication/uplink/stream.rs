//! Applies a primary's stream, and acknowledges it.
//!
//! Invariant: an acknowledgement names only what has been applied. A command that cannot be applied
//! ends the link and marks the history, so that the next link starts with a full sync.

use super::{Break, Reader, Uplink, send, timed_out};
use crate::net::peer::Peer;
use crate::observe::now_ms;
use crate::replication::role::Progress;
use shardwell_engine::{Is, Mode, Session};
use shardwell_repl::{Ack, Checkpoints, Run, Upstream};
use shardwell_resp::Reply;
use std::convert::Infallible;
use std::io::{BufRead, ErrorKind};
use std::net::Shutdown;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Progress is reported this often, and a sign of life is given at the longer interval.
const ACK_INTERVAL: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// After the primary has asked, the log is watched this closely, in case that was for WAITAOF.
const SYNC_WATCH_INTERVAL: Duration = Duration::from_millis(2);
const KEEP_REPLY_BYTES: usize = 1 << 20;

struct Stream {
    uplink: Uplink,
    reader: Reader,
    session: Session,
    replies: Reply,
    checkpoints: Checkpoints,
    applied: u64,
    began: Instant,
    last_ack: Option<(Ack, Instant)>,
    asked: Option<Instant>,
    read_timeout: Duration,
}

pub(super) fn apply(uplink: Uplink, reader: Reader) -> Result<Infallible, Break> {
    let (replication, link) = (uplink.replication, &reader.get_ref().link);
    let (peer, socket) = (Peer::new(replication.loops, link), link.socket().try_clone()?);
    peer.on_kill(move || _ = socket.shutdown(Shutdown::Both));
    let (client, cut) = uplink.with(|state, following| {
        let cut = state.history.cut();
        let client = replication
            .clients
            .register(peer, Mode::default().with(Is::Primary, true).with_db(cut.db));
        following.client = Some(client.clone());
        (following.progress, following.error) = (Progress::Streaming, None);
        (client, cut)
    })?;
    let mut stream = Stream {
        uplink,
        reader,
        session: Session::new(client),
        replies: Reply::default(),
        checkpoints: Checkpoints::default(),
        applied: cut.point.offset,
        began: Instant::now(),
        last_ack: None,
        asked: None,
        read_timeout: Duration::ZERO,
    };
    stream.checkpoints.add(replication.persistence.log_position(), stream.applied);
    stream.follow(Upstream::new(replication.engine.commands, replication.engine.databases, cut.db))
}

impl Stream {
    fn follow(&mut self, mut upstream: Upstream) -> Result<Infallible, Break> {
        loop {
            self.report(false)?;
            self.receive(&mut upstream)?;
            while let Some(run) = upstream.next_run().map_err(|error| self.diverge(error))? {
                self.apply(&run)?;
                if run.wants_ack {
                    self.asked = Some(Instant::now());
                    self.report(true)?;
                }
            }
        }
    }

    fn receive(&mut self, upstream: &mut Upstream) -> Result<(), Break> {
        let timeout = if self.is_watching_log() { SYNC_WATCH_INTERVAL } else { ACK_INTERVAL };
        if std::mem::replace(&mut self.read_timeout, timeout) != timeout {
            self.reader.get_ref().link.socket().set_read_timeout(Some(timeout))?;
        }
        match self.reader.fill_buf() {
            Ok([]) => Err(Break::Closed),
            Ok(bytes) => {
                upstream.receive(bytes);
                let count = bytes.len();
                self.reader.consume(count);
                Peer::of(self.session.client()).active_ms.store(now_ms(), Relaxed);
                Ok(())
            }
            Err(error) => match error.kind() {
                ErrorKind::TimedOut => {
                    let is_silent =
                        self.uplink.with(|state, it| it.heard.elapsed() > state.tuning.timeout)?;
                    if is_silent { Err(timed_out().into()) } else { Ok(()) }
                }
                ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof => Err(Break::Closed),
                _ => Err(error.into()),
            },
        }
    }

    fn apply(&mut self, run: &Run) -> Result<(), Break> {
        let (replication, mut rest) = (self.uplink.replication, run.bytes);
        let applier = replication.applier.get().expect("it is set before any link starts");
        self.uplink.with(|state, _| state.history.expect(run))?;
        while !rest.is_empty() && !self.session.client().is_closed() {
            let taken = applier.apply(&mut self.session, rest, &mut self.replies);
            rest = &rest[taken..];
            // A link that fails meanwhile must not hide an error among the replies.
            if taken == 0 && self.report(false).is_err() {
                break;
            }
        }
        let checked = run.check(self.replies.flatten());
        self.replies.clear(KEEP_REPLY_BYTES);
        checked.map_err(|error| self.diverge(error))?;
        if !rest.is_empty() {
            return Err(Break::Closed);
        }
        self.applied += run.bytes.len() as u64;
        self.checkpoints.add(replication.persistence.log_position(), self.applied);
        Ok(())
    }

    fn diverge(&self, error: shardwell_repl::Error) -> Break {
        _ = self.uplink.with(|state, _| state.has_diverged = true);
        error.into()
    }

    fn is_watching_log(&self) -> bool {
        let is_unsynced = |(ack, _): (Ack, _)| ack.synced.is_some_and(|at| at < ack.applied);
        self.last_ack.is_some_and(is_unsynced)
            && self.asked.is_some_and(|asked| asked.elapsed() < ACK_INTERVAL)
    }

    /// Sends an acknowledgement, if one is due.
    fn report(&mut self, is_asked: bool) -> Result<(), Break> {
        let on_disk = self.uplink.replication.persistence.synced_position();
        let synced = on_disk.and_then(|position| self.checkpoints.synced(position));
        let ack = Ack { applied: self.applied, synced };
        let is_due = self.last_ack.is_none_or(|(last, sent)| {
            // After a diskless sync Redis streams only once it has an acknowledgement, and may
            // overlook the first.
            let is_news = ack != last || self.began.elapsed() < HEARTBEAT;
            sent.elapsed() >= if is_news { ACK_INTERVAL } else { HEARTBEAT }
                || ack.synced != last.synced && self.is_watching_log()
        });
        if is_asked || is_due {
            send(&mut self.reader, &ack.encode()).or(Err(Break::Closed))?;
            self.last_ack = Some((ack, Instant::now()));
        }
        Ok(())
    }
}
