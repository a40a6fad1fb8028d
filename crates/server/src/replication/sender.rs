//! The thread that serves one replica: it sends the snapshot and the stream, and reads acknowledgements.
//!
//! Invariant: bytes leave in this order: notices, the snapshot, the spool, the backlog.
//!
//! After a write the thread lingers, and only a linger that brings nothing puts it to sleep. So a
//! busy primary wakes nobody, and the stream goes out in few large writes.

use super::replicas::{Phase, Replica, Wants};
use super::spool::Spool;
use super::{State, handover, sync};
use crate::net::peer::Peer;
use crate::net::transport::{Link, Received};
use crate::observe::now_ms;
use crate::observe::threads::spawn;
use crate::replication::Replication;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use shardwell_engine::Client;
use shardwell_repl::AckReader;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const SOCKET: Token = Token(0);
const WAKE: Token = Token(1);
const CHUNK_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 4 << 10;
const LINGER: Duration = Duration::from_millis(1);
/// During a full sync the backlog is moved to disk this often, when a replica lacks this much of it.
const SPILL_INTERVAL: Duration = Duration::from_millis(5);
const SPILL_FROM_BYTES: u64 = 1 << 20;
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);

impl Replication {
    /// Takes over a connection from its loop. The link does not block, and the client is registered.
    pub fn adopt(&'static self, client: Arc<Client>, link: Link, unread: Vec<u8>) {
        let id = client.id;
        let end = move |error: io::Error| {
            let mut state = self.lock();
            state.drop_replicas(self, &error.to_string(), |replica| replica.client.id == id);
            self.publish(&state);
        };
        let serve = move || Sender::new(self, client, link, unread)?.run();
        spawn("replica", move || serve().unwrap_or_else(end)).unwrap_or_else(end);
    }
}

struct Sender {
    replication: &'static Replication,
    client: Arc<Client>,
    link: Link,
    poll: Poll,
    events: Events,
    input: Vec<u8>,
    is_readable: bool,
    acks: AckReader,
    /// The bytes being sent, how many of them have gone, and whether they are of the stream.
    out: Vec<u8>,
    out_at: usize,
    is_out_of_stream: bool,
    uncounted_bytes: u64,
    snapshot_at: u64,
    spool: Spool,
    /// From the start of a full sync until the replica has caught up.
    spills: bool,
    last_write: Instant,
}

fn unlisted() -> io::Error {
    io::Error::other("it was killed")
}

fn find(replicas: &mut [Replica], id: u64) -> io::Result<&mut Replica> {
    replicas.iter_mut().find(|replica| replica.client.id == id).ok_or_else(unlisted)
}

impl Sender {
    fn new(
        replication: &'static Replication,
        client: Arc<Client>,
        link: Link,
        input: Vec<u8>,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        poll.registry().register(&mut SourceFd(&link.fd()), SOCKET, interest)?;
        Ok(Self {
            replication,
            client,
            link,
            poll,
            events: Events::with_capacity(2),
            input,
            is_readable: true,
            acks: AckReader::default(),
            out: Vec::new(),
            out_at: 0,
            is_out_of_stream: false,
            uncounted_bytes: 0,
            snapshot_at: 0,
            spool: Spool::default(),
            spills: false,
            last_write: Instant::now(),
        })
    }

    fn run(&mut self) -> io::Result<()> {
        self.begin()?;
        let mut is_drained = true;
        while !self.client.is_closed() {
            self.listen()?;
            self.spill()?;
            let pause = if is_drained { self.refill()? } else { Some(Duration::ZERO) };
            let Some(pause) = pause else {
                self.link.say_goodbye();
                return Ok(());
            };
            is_drained = self.write()?;
            let pause = if is_drained { pause } else { KEEPALIVE_INTERVAL };
            self.wait(if self.spills { pause.min(SPILL_INTERVAL) } else { pause });
        }
        Err(unlisted())
    }

    fn begin(&mut self) -> io::Result<()> {
        let waker = Arc::new(Waker::new(self.poll.registry(), WAKE)?);
        let mut state = self.replication.lock();
        let replica = find(&mut state.replicas, self.client.id)?;
        replica.waker = Some(Arc::clone(&waker));
        Peer::of(&self.client).on_kill(move || _ = waker.wake());
        let (wants, needs_snapshot) = (replica.wants, !replica.is_online());
        self.spills = needs_snapshot && replica.takes_stream();
        drop(state);
        if let Wants::Keyless { has_functions } = wants {
            let (file, length) = sync::keyless_snapshot(self.replication, has_functions)?;
            let state = &mut *self.replication.lock();
            let replica = find(&mut state.replicas, self.client.id)?;
            replica.announce_cut(state.history.end());
            replica.begin_transfer(file.into(), length);
        } else if needs_snapshot {
            sync::request_snapshot(self.replication)?;
        }
        Ok(())
    }

    fn wait(&mut self, pause: Duration) {
        // An interrupted wait is a wait with no events.
        _ = self
            .poll
            .poll(&mut self.events, Some(if self.is_readable { Duration::ZERO } else { pause }));
        let mut events = self.events.iter().filter(|event| event.token() == SOCKET);
        self.is_readable |=
            events.any(|it| it.is_readable() || it.is_error() || it.is_read_closed());
    }

    fn listen(&mut self) -> io::Result<()> {
        if !self.is_readable {
            return Ok(());
        }
        let received = self.link.receive(&mut self.input, READ_BYTES);
        // The end may have come with the last bytes, and raises no event of its own then.
        self.is_readable = received == Received::Some || !self.input.is_empty();
        if !self.input.is_empty() {
            let ack = self.acks.receive(&self.input).map_err(io::Error::other)?;
            self.input.clear();
            Peer::of(&self.client).active_ms.store(now_ms(), Relaxed);
            let state = &mut *self.replication.lock();
            let replica = find(&mut state.replicas, self.client.id)?;
            (replica.heard, replica.ack) = (Instant::now(), ack.or(replica.ack));
            self.replication.publish(state);
            state.settle_waits(self.replication);
            handover::check(self.replication, state);
        }
        if received == Received::End { Err(io::Error::other("it hung up")) } else { Ok(()) }
    }

    /// Moves what the replica lacks of the backlog to disk.
    fn spill(&mut self) -> io::Result<()> {
        let (mut bytes, mut until) = (Vec::new(), None);
        while self.spills {
            let mut state = self.replication.lock();
            let State { history, replicas, .. } = &mut *state;
            let replica = find(replicas, self.client.id)?;
            let (Some(taken), Some(backlog)) = (&mut replica.taken, history.backlog()) else {
                break;
            };
            // Only now are the last bytes safely on disk.
            *taken += bytes.len() as u64;
            replica.held_bytes += bytes.len() as u64;
            if *taken + SPILL_FROM_BYTES > *until.get_or_insert(backlog.end()) {
                break;
            }
            bytes.clear();
            backlog.read(*taken, CHUNK_BYTES, &mut bytes);
            drop(state);
            if let Err(error) = self.spool.push(self.replication, &bytes) {
                log::warn!("Keeping a replica's changes in memory, not on disk: {error}");
                self.spills = false;
            }
        }
        Ok(())
    }

    /// Puts the next bytes in `out`, and says how long to wait once they have gone. `None` is the end.
    fn refill(&mut self) -> io::Result<Option<Duration>> {
        let mut state = self.replication.lock();
        let State { history, replicas, stats, .. } = &mut *state;
        let replica = find(replicas, self.client.id)?;
        stats.sent_bytes += std::mem::take(&mut self.uncounted_bytes);
        if std::mem::take(&mut self.is_out_of_stream) {
            replica.held_bytes -= self.out.len() as u64;
        }
        (self.out_at, replica.is_asleep) = (0, false);
        if !replica.notice.is_empty() {
            self.out = std::mem::take(&mut replica.notice);
            return Ok(Some(Duration::ZERO));
        }
        match &replica.phase {
            Phase::AwaitingCut | Phase::AwaitingFile => {
                self.out.clear();
                self.out.extend((self.last_write.elapsed() >= KEEPALIVE_INTERVAL).then_some(b'\n'));
                return Ok(Some(KEEPALIVE_INTERVAL));
            }
            Phase::Transfer(file, length) if self.snapshot_at < *length => {
                let (file, left) = (Arc::clone(file), length - self.snapshot_at);
                replica.heard = Instant::now();
                drop(state);
                self.out.resize(left.min(CHUNK_BYTES as u64) as usize, 0);
                file.read_exact_at(&mut self.out, self.snapshot_at)?;
                self.snapshot_at += self.out.len() as u64;
            }
            Phase::Transfer(..) => {
                log::info!("The replica {} has been sent its snapshot", replica.name());
                let sent = std::mem::replace(&mut replica.phase, Phase::Online);
                let is_done = !replica.takes_stream();
                if is_done {
                    replicas.retain(|replica| replica.client.id != self.client.id);
                    self.replication.clients.unregister(&self.client);
                }
                // Freeing a large file takes a while.
                drop((state, sent));
                self.out.clear();
                return Ok((!is_done).then_some(Duration::ZERO));
            }
            Phase::Online if !self.spool.is_empty() => {
                drop(state);
                self.spool.pop(CHUNK_BYTES, &mut self.out)?;
                self.is_out_of_stream = true;
            }
            Phase::Online => {
                // Until it speaks, a replica may still be loading the snapshot.
                self.spills &= replica.ack.is_none() && replica.wants == Wants::Psync;
                let place = replica.taken.as_mut().zip(history.backlog());
                let (taken, backlog) = place.ok_or_else(unlisted)?;
                self.out.clear();
                backlog.read(*taken, CHUNK_BYTES, &mut self.out);
                *taken += self.out.len() as u64;
                replica.held_bytes += self.out.len() as u64;
                (self.is_out_of_stream, replica.is_asleep) = (true, self.out.is_empty());
                return Ok(Some(match self.out.len() {
                    0 => KEEPALIVE_INTERVAL,
                    CHUNK_BYTES => Duration::ZERO,
                    _ => LINGER,
                }));
            }
        }
        Ok(Some(Duration::ZERO))
    }

    /// Returns whether everything has gone.
    fn write(&mut self) -> io::Result<bool> {
        let mut write_all = || {
            while self.out_at < self.out.len() {
                let count = self.link.write(&self.out[self.out_at..])?;
                self.out_at += count;
                self.uncounted_bytes += count as u64;
                self.last_write = Instant::now();
            }
            self.link.flush()
        };
        match write_all() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}
