//! The thread that serves one replica: it sends what the node hands out, and reads acknowledgements.
//!
//! After a write the thread lingers, and only a linger that brings nothing puts it to sleep. So a
//! busy primary wakes nobody, and the stream goes out in few large writes.

use super::Replication;
use super::spool::{Spool, scratch_file};
use crate::net::transport::{Link, Received};
use crate::observe::now_ms;
use crate::observe::threads::spawn;
use crate::persistence::jobs::Transfer;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use shardwell_engine::{Client, Keyspace, Reach};
use shardwell_persist::{Preface, Snapshot};
use shardwell_repl::{CHUNK_BYTES, Format, KEEPALIVE_INTERVAL, Output, Screen, Wants};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Wake, Waker};
use std::time::Duration;

const SOCKET: Token = Token(0);
const WAKE: Token = Token(1);
const READ_BYTES: usize = 4 << 10;
const LINGER: Duration = Duration::from_millis(1);
/// During a full sync the backlog is moved to disk this often.
const SPILL_INTERVAL: Duration = Duration::from_millis(5);

impl Replication {
    /// Takes over a connection from its loop. The link does not block, and the client is registered.
    pub fn adopt(&'static self, client: Arc<Client>, link: Link, unread: Vec<u8>) {
        let id = client.id;
        let end = move |error: io::Error| self.lock().drop_replica(id, &error.to_string());
        let serve = move || Sender::new(self, client, link, unread)?.run();
        spawn("replica", move || serve().unwrap_or_else(end)).unwrap_or_else(end);
    }

    /// Sees to it that a replica gets its snapshot.
    fn request_snapshot(&'static self, id: u64) -> io::Result<()> {
        let file = scratch_file(self)?;
        let shared = Arc::new(file.try_clone()?);
        let done = move |length: io::Result<u64>| {
            let mut header = [0; 9];
            match length.and_then(|length| shared.read_exact_at(&mut header, 0).map(|()| length)) {
                Ok(length) => self.lock().offer(&shared, length, &header),
                Err(error) => self.lock().snapshot_failed(&error.to_string()),
            }
        };
        let Some(format @ Format { reader, least }) = self.lock().claim_snapshot(id) else {
            return Ok(());
        };
        let (at_cut, done) =
            (Box::new(move |_: &mut Keyspace| self.lock().cut(format)), Box::new(done));
        self.persistence.request_transfer(Transfer { file, reader, least, at_cut, done });
        Ok(())
    }

    fn offer_keyless_snapshot(&'static self, id: u64, has_functions: bool) -> io::Result<()> {
        let mut libraries = self.loops.run(Reach::Everything, |_| self.engine.scripts.libraries());
        libraries.retain(|_| has_functions);
        let (file, preface) = (scratch_file(self)?, Preface { libraries, ..Preface::default() });
        let length = Snapshot::new(0, false).0.write_merged(&file, &preface, |_| Ok(()))?;
        self.lock().offer_keyless(id, file.into(), length);
        Ok(())
    }
}

struct PollWaker(mio::Waker);

impl Wake for PollWaker {
    fn wake(self: Arc<Self>) {
        // If this fails, the thread wakes within a second anyway.
        _ = self.0.wake();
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
    /// The bytes being sent, and how many of them have gone.
    out: Vec<u8>,
    out_at: usize,
    uncounted_bytes: u64,
    /// Freeing a large file takes a while, so the last handle on it is not dropped under the lock.
    snapshot: Option<Arc<File>>,
    screen: Screen,
    spool: Spool,
    spills: bool,
}

fn unlisted() -> io::Error {
    io::Error::other("it was killed")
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
            out: Vec::new(),
            out_at: 0,
            uncounted_bytes: 0,
            snapshot: None,
            screen: Screen::new(replication.engine.commands),
            spool: Spool::default(),
            spills: true,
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
                self.replication.clients.unregister(&self.client);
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
        let waker = Waker::from(Arc::new(PollWaker(mio::Waker::new(self.poll.registry(), WAKE)?)));
        let mut node = self.replication.lock();
        let replica = node.replica(self.client.id).ok_or_else(unlisted)?;
        replica.wake_with(waker.clone());
        self.replication.clients.on_kill(&self.client, move || waker.wake());
        let (wants, is_online) = (replica.wants, replica.is_online());
        drop(node);
        match wants {
            Wants::Keyless { has_functions } => {
                self.replication.offer_keyless_snapshot(self.client.id, has_functions)
            }
            _ if is_online => Ok(()),
            _ => self.replication.request_snapshot(self.client.id),
        }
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
            self.client.peer.active_ms.store(now_ms(), Relaxed);
            self.replication.lock().hear(self.client.id, &self.input);
            self.input.clear();
        }
        if received == Received::End { Err(io::Error::other("it hung up")) } else { Ok(()) }
    }

    /// Moves what the replica lacks of the backlog to disk.
    fn spill(&mut self) -> io::Result<()> {
        let (id, mut bytes, mut until) = (self.client.id, Vec::new(), None);
        while self.spills {
            let mut node = self.replication.lock();
            self.spills = node.replica(id).ok_or_else(unlisted)?.spills();
            let until = *until.get_or_insert(node.history().end().offset);
            if !node.next_spill(id, until, &mut bytes) {
                break;
            }
            drop(node);
            let pushed = self.spool.push(self.replication, &bytes).inspect_err(|error| {
                log::warn!("Keeping a replica's changes in memory, not on disk: {error}");
            });
            self.replication.lock().replica(id).ok_or_else(unlisted)?.has_spilled(pushed.is_ok());
        }
        Ok(())
    }

    /// Puts the next bytes in `out`, and says how long to wait once they have gone. `None` is the end.
    fn refill(&mut self) -> io::Result<Option<Duration>> {
        let mut node = self.replication.lock();
        node.stats.sent_bytes += std::mem::take(&mut self.uncounted_bytes);
        let output = node.next_output(self.client.id, &mut self.out).ok_or_else(unlisted)?;
        drop(node);
        (self.out_at, self.snapshot) = (0, None);
        let (dialect, pause) = match output {
            Output::Finished => return Ok(None),
            Output::Waiting => return Ok(Some(KEEPALIVE_INTERVAL)),
            Output::Notice => return Ok(Some(Duration::ZERO)),
            Output::Snapshot(file, piece) => {
                self.out.resize((piece.end - piece.start) as usize, 0);
                self.snapshot.insert(file).read_exact_at(&mut self.out, piece.start)?;
                return Ok(Some(Duration::ZERO));
            }
            Output::Spooled(dialect) => {
                self.spool.pop(&mut self.out)?;
                (dialect, Duration::ZERO)
            }
            Output::Stream(dialect) => match self.out.len() {
                0 => (dialect, KEEPALIVE_INTERVAL),
                CHUNK_BYTES => (dialect, Duration::ZERO),
                _ => (dialect, LINGER),
            },
        };
        self.screen.pass(&mut self.out, dialect).map_err(|unfit| {
            self.replication.lock().stop_replica(self.client.id, unfit);
            unlisted()
        })?;
        Ok(Some(pause))
    }

    /// Returns whether everything has gone.
    fn write(&mut self) -> io::Result<bool> {
        let mut write_all = || {
            while self.out_at < self.out.len() {
                let count = self.link.write(&self.out[self.out_at..])?;
                self.out_at += count;
                self.uncounted_bytes += count as u64;
            }
            self.link.flush()
        };
        match write_all() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}
