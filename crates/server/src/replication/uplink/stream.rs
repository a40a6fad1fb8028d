//! Applies a primary's stream, and acknowledges it.
//!
//! Invariant: an acknowledgement names only what has been applied. A command that cannot be applied
//! ends the link and marks the history, so that the next link starts with a full sync.

use super::{Break, Reader, Uplink, send, timed_out};
use crate::net::peer::peer_of;
use crate::observe::now_ms;
use shardwell_engine::{Is, Mode, Session};
use shardwell_repl::{Acknowledger, Run, Upstream};
use shardwell_resp::Reply;
use std::convert::Infallible;
use std::io::{BufRead, ErrorKind};
use std::net::Shutdown;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const KEEP_REPLY_BYTES: usize = 1 << 20;

struct Stream {
    uplink: Uplink,
    reader: Reader,
    session: Session,
    replies: Reply,
    acknowledger: Acknowledger,
    read_timeout: Duration,
}

pub(super) fn apply(uplink: Uplink, reader: Reader) -> Result<Infallible, Break> {
    let (replication, link) = (uplink.replication, &reader.get_ref().link);
    let (peer, socket) = (peer_of(link, replication.loops), link.socket().try_clone()?);
    let mode = Mode::default().with(Is::Primary, true);
    let connect = |db| {
        let client = replication.clients.register(peer, mode.with_db(db));
        replication.clients.on_kill(&client, move || _ = socket.shutdown(Shutdown::Both));
        client
    };
    let (client, cut) = uplink.with(|mut link| link.begin_stream(connect))?;
    let log_position = replication.persistence.log_position();
    let mut stream = Stream {
        uplink,
        reader,
        session: Session::new(client),
        replies: Reply::default(),
        acknowledger: Acknowledger::new(cut.point.offset, log_position, Instant::now()),
        read_timeout: Duration::ZERO,
    };
    stream.follow(Upstream::new(replication.engine.commands, replication.engine.databases, cut.db))
}

impl Stream {
    fn follow(&mut self, mut upstream: Upstream) -> Result<Infallible, Break> {
        loop {
            self.report()?;
            self.receive(&mut upstream)?;
            while let Some(run) = upstream.next_run().map_err(|error| self.diverge(error))? {
                self.apply(&run)?;
                if run.wants_ack {
                    self.report()?;
                }
            }
        }
    }

    fn receive(&mut self, upstream: &mut Upstream) -> Result<(), Break> {
        let timeout = self.acknowledger.patience(Instant::now());
        if std::mem::replace(&mut self.read_timeout, timeout) != timeout {
            self.reader.get_ref().link.socket().set_read_timeout(Some(timeout))?;
        }
        match self.reader.fill_buf() {
            Ok([]) => Err(Break::Closed),
            Ok(bytes) => {
                upstream.receive(bytes);
                let count = bytes.len();
                self.reader.consume(count);
                self.session.client().peer.active_ms.store(now_ms(), Relaxed);
                Ok(())
            }
            Err(error) => match error.kind() {
                ErrorKind::TimedOut => {
                    let is_silent = self.uplink.with(|mut link| link.has_timed_out())?;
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
        self.uplink.with(|mut link| link.expect(run))?;
        while !rest.is_empty() && !self.session.client().is_closed() {
            let taken = applier.apply(&mut self.session, rest, &mut self.replies);
            rest = &rest[taken..];
            // A link that fails meanwhile must not hide an error among the replies.
            if taken == 0 && self.report().is_err() {
                break;
            }
        }
        let checked = run.check(self.replies.flatten(), replication.engine.rules().replica_evicts);
        self.replies.clear(KEEP_REPLY_BYTES);
        checked.map_err(|error| self.diverge(error))?;
        if !rest.is_empty() {
            return Err(Break::Closed);
        }
        self.acknowledger.has_applied(run, replication.persistence.log_position(), Instant::now());
        Ok(())
    }

    fn diverge(&self, error: shardwell_repl::Error) -> Break {
        _ = self.uplink.with(|mut link| link.diverge());
        error.into()
    }

    /// Sends an acknowledgement, if one is due.
    fn report(&mut self) -> Result<(), Break> {
        let on_disk = self.uplink.replication.persistence.synced_position();
        let Some(ack) = self.acknowledger.poll(on_disk, Instant::now()) else { return Ok(()) };
        send(&mut self.reader, &ack.encode()).or(Err(Break::Closed))
    }
}
