//! The thread that follows a primary: it connects, loads a snapshot if it must, and applies the stream.
//!
//! Invariant: a snapshot is loaded beside the data, and replaces it only once it is whole. And the
//! thread changes nothing once its following has been replaced: it looks that up under the lock.

mod stream;

use super::role::{Following, Progress};
use super::{State, failover};
use crate::net::transport::{Link, dial};
use crate::observe::now_ms;
use crate::observe::threads::spawn;
use crate::persistence;
use crate::replication::Replication;
use crate::settings::Primary;
use shardwell_engine::{Error, Keyspace, Reach};
use shardwell_persist::{Data, LoadOptions, load_rdb};
use shardwell_repl::{Cut, Greeting, Handshake, History, Payload, Point, StreamId};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

const BUFFER_BYTES: usize = 256 << 10;
const MAX_LINE_BYTES: u64 = 4 << 10;
/// The wait before the next attempt doubles, up to a limit. The limit is higher once attempts have
/// cost the primary a snapshot, and a link that has lasted that long starts the count again.
const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(1);
const MAX_COSTLY_DELAY: Duration = Duration::from_secs(30);

const DEMOTED: Error = Error::fixed(
    "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
);

/// Why a link ended.
enum Break {
    /// Nothing is known to be wrong: it was closed, by either side.
    Closed,
    Fault(String),
}

impl From<io::Error> for Break {
    fn from(error: io::Error) -> Self {
        Self::Fault(error.to_string())
    }
}

impl From<shardwell_repl::Error> for Break {
    fn from(error: shardwell_repl::Error) -> Self {
        Self::Fault(error.to_string())
    }
}

/// One following, as its thread knows it.
#[derive(Clone, Copy)]
struct Uplink {
    replication: &'static Replication,
    id: u64,
}

/// A link that counts what it reads.
struct Metered {
    link: Link,
    uplink: Uplink,
}

type Reader = BufReader<Metered>;

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = loop {
            match self.link.read(buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(timed_out()),
                outcome => break outcome?,
            }
        };
        _ = self.uplink.with(|state, following| {
            state.stats.received_bytes += count as u64;
            following.heard = Instant::now();
            if let Progress::Loading { read_bytes, .. } = &mut following.progress {
                *read_bytes += count as u64;
            }
        });
        Ok(count)
    }
}

fn timed_out() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "the primary timed out")
}

/// Makes this server a replica. It keeps its history, to resume from. Only a barrier may call this.
pub fn follow(
    replication: &'static Replication,
    db: &mut Keyspace,
    primary: Primary,
) -> Result<(), Error> {
    let mut state = replication.lock();
    state.last_following_id += 1;
    let id = state.last_following_id;
    spawn("primary", move || run(replication, id))
        .map_err(|error| Error::new(format!("ERR cannot start the link's thread: {error}")))?;
    log::info!("Becoming a replica of {}:{}", primary.host, primary.port);
    replication.settings.record(|settings| settings.replicaof = Some(primary.clone()));
    let following = Following {
        id,
        primary,
        progress: Progress::Down,
        socket: None,
        client: None,
        heard: Instant::now(),
        down_since: None,
        error: None,
    };
    match state.following.replace(following) {
        Some(mut old) => old.disconnect(replication),
        None => state.is_being_demoted = state.history.backlog().is_some(),
    }
    state.fail_waits(&DEMOTED);
    replication.publish(&state);
    drop(state);
    db.change_rules(|rules| rules.replica = true);
    db.unblock_all(&DEMOTED);
    Ok(())
}

fn run(replication: &'static Replication, id: u64) {
    // Whether the data can resume is known only once the batch that began this following commits.
    replication.loops.run(Reach::Everything, |_| {});
    let uplink = Uplink { replication, id };
    let (mut delay, mut costly_delay) = (Duration::ZERO, Duration::ZERO);
    while let Ok(primary) = uplink.with(|_, following| following.primary.clone()) {
        if replication.persistence.is_loading() {
            std::thread::sleep(FIRST_DELAY);
            continue;
        }
        let (began, mut is_costly) = (Instant::now(), false);
        let Err(cause) = uplink.attempt(&primary, &mut is_costly);
        let Ok((was_streaming, has_diverged)) = uplink.hang_up(&primary, &cause) else { return };
        failover::conclude(replication, id, false);

        let longer = |delay: Duration, most| (delay * 2).clamp(FIRST_DELAY, most);
        if was_streaming && began.elapsed() > MAX_COSTLY_DELAY {
            costly_delay = Duration::ZERO;
        }
        delay = if was_streaming { FIRST_DELAY } else { longer(delay, MAX_DELAY) };
        if is_costly && !was_streaming || was_streaming && has_diverged {
            costly_delay = longer(costly_delay, MAX_COSTLY_DELAY);
            std::thread::sleep(costly_delay);
        } else {
            std::thread::sleep(delay);
        }
    }
}

impl Uplink {
    /// Fails if this following has been replaced. Meanwhile it is not in the state.
    fn with<T>(self, visit: impl FnOnce(&mut State, &mut Following) -> T) -> Result<T, Break> {
        let state = &mut *self.replication.lock();
        let mut following = state.following.take_if(|it| it.id == self.id).ok_or(Break::Closed)?;
        let result = visit(state, &mut following);
        state.following = Some(following);
        self.replication.publish(state);
        Ok(result)
    }

    /// Returns whether the link had been up, and whether the data can no longer resume.
    fn hang_up(self, primary: &Primary, cause: &Break) -> Result<(bool, bool), Break> {
        let Primary { host, port } = primary;
        self.with(|state, following| {
            let was_streaming = following.progress == Progress::Streaming;
            following.disconnect(self.replication);
            match cause {
                Break::Closed => log::warn!("The link to the primary {host}:{port} was closed"),
                Break::Fault(cause) if following.error.as_ref() == Some(cause) => {}
                Break::Fault(cause) => {
                    log::warn!("The link to the primary {host}:{port} is down: {cause}");
                    following.error = Some(cause.clone());
                }
            }
            (was_streaming, state.has_diverged)
        })
    }

    fn attempt(
        self,
        primary: &Primary,
        is_costly: &mut bool,
    ) -> Result<std::convert::Infallible, Break> {
        let settings = self.replication.settings.get();
        let timeout = Duration::from_secs(settings.repl_timeout);
        let tls = settings.tls_replication.then_some(self.replication.tls);
        let link = dial(&settings, tls, (&primary.host, primary.port), timeout)
            .map_err(|error| Break::Fault(format!("cannot connect: {error}")))?;
        let socket = link.socket().try_clone()?;
        self.with(|_, it| (it.socket, it.progress) = (Some(socket), Progress::Handshake))?;
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, Metered { link, uplink: self });

        let (mut handshake, mut request) = Handshake::begin(&self.greeting()?);
        loop {
            send(&mut reader, &request)?;
            match handshake.advance(&read_line(&mut reader)?)? {
                shardwell_repl::Progress::Send(next) => request = next,
                shardwell_repl::Progress::Resume(id) => {
                    self.resume(id)?;
                    failover::conclude(self.replication, self.id, true);
                    break;
                }
                shardwell_repl::Progress::FullSync(point) => {
                    *is_costly = true;
                    failover::conclude(self.replication, self.id, true);
                    self.load(&mut reader, point)?;
                    break;
                }
            }
        }
        stream::apply(self, reader)
    }

    fn greeting(self) -> Result<Greeting, Break> {
        let settings = self.replication.settings.get();
        let tls_port = if settings.tls_replication { settings.tls_port } else { 0 };
        let ports = [settings.replica_announce_port, tls_port, settings.port];
        self.with(|state, _| Greeting {
            user: settings.masteruser.clone(),
            password: settings.masterauth.clone(),
            port: ports.into_iter().find(|port| *port != 0).unwrap_or(0),
            ip: settings.replica_announce_ip.clone(),
            resume_from: state.can_be_resumed().then(|| state.history.end()),
            is_failover: state.failover.is_some(),
        })
    }

    fn resume(self, id: StreamId) -> Result<(), Break> {
        self.with(|state, _| {
            log::info!("Resuming the primary's stream at offset {}", state.history.end().offset);
            if id != state.history.end().id {
                state.drop_replicas(
                    self.replication,
                    "it must learn the new replication id",
                    |_| true,
                );
                state.history.branch(id);
            }
        })
    }

    fn load(self, reader: &mut Reader, point: Point) -> Result<(), Break> {
        let (replication, began) = (self.replication, Instant::now());
        log::info!("Full sync from the primary, at {}:{}", point.id, point.offset);
        let show = |total_bytes, read_bytes| {
            self.with(|_, it| it.progress = Progress::Loading { total_bytes, read_bytes })
        };
        show(None, 0)?;
        let mut header = Vec::new();
        // A primary that is still taking its snapshot sends empty lines.
        while header.is_empty() {
            header = read_line(reader)?;
        }
        let buffered = reader.buffer().len() as u64;
        let mut payload = Payload::new(&header, reader)?;
        show(payload.bytes_left(), buffered)?;

        let (dataset, rules) =
            (replication.engine.empty_dataset(now_ms()), replication.engine.rules());
        let options =
            LoadOptions { limits: rules.limits, policy: rules.policy, ..Default::default() };
        let preface = load_rdb(&mut payload, "the primary's snapshot".as_ref(), &dataset, &options)
            .map_err(|error| Break::Fault(error.to_string()))?;
        io::copy(&mut payload, &mut io::sink())?;

        let (keys, cut) = (dataset.keys(), Cut::from_fields(point, &preface.aux));
        if cut.db >= replication.engine.databases {
            return Err(Break::Fault(format!(
                "there is no database {}: raise 'databases'",
                cut.db
            )));
        }
        let data = Data { dataset, libraries: preface.libraries };
        replication.loops.run(Reach::Barrier, move |db| {
            if let Err(replaced) = self.with(|_, _| ()) {
                db.dispose(Box::new(data));
                return Err(replaced);
            }
            persistence::install(replication.persistence, db, data).map_err(Break::Fault)?;
            self.with(|state, _| {
                state.drop_replicas(replication, "the data has been replaced", |_| true);
                (state.history, state.has_diverged) = (History::from_cut(cut), false);
            })?;
            replication.update_logging(db);
            Ok(())
        })?;
        let seconds = began.elapsed().as_secs_f64();
        log::info!("Loaded {keys} keys from the primary in {seconds:.3} seconds");
        crate::observe::allocator::release_unused();
        Ok(())
    }
}

fn send(reader: &mut Reader, bytes: &[u8]) -> io::Result<()> {
    let link = &mut reader.get_mut().link;
    let sent = link.write_all(bytes).and_then(|()| link.flush());
    sent.map_err(|error| if error.kind() == ErrorKind::WouldBlock { timed_out() } else { error })
}

/// The next line, without its end.
fn read_line(reader: &mut Reader) -> Result<Vec<u8>, Break> {
    let mut line = Vec::new();
    reader.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    match line.strip_suffix(b"\n") {
        Some(line) => Ok(line.trim_ascii_end().to_vec()),
        None if line.len() as u64 == MAX_LINE_BYTES => {
            Err(Break::Fault("the primary does not speak the Redis protocol".into()))
        }
        None => Err(Break::Fault("the primary closed the link before the sync".into())),
    }
}
