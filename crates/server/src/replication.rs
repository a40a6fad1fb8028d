//! Connects the running server to its primary and to its replicas.
//!
//! Invariant: the role changes only in a barrier, and the history only at the globals or in a task that
//! holds it. So whatever holds every shard sees exactly the data that the history's end names.
//!
//! No loop touches a replication link. Each has a thread of its own, and a batch only appends to
//! the backlog, under one lock.

pub mod apply;
mod failover;
mod info;
mod replicas;
mod role;
mod sender;
mod spool;
mod sync;
mod uplink;
mod waits;

pub use info::{info, stats};
pub use sender::adopt;
pub use sync::PeerState;
pub use waits::{WAIT_COMMANDS, unblock};

use crate::server::Server;
use crate::settings::{OutputLimit, Settings};
use crate::threads::spawn;
use failover::Failover;
use parking_lot::{Condvar, Mutex, MutexGuard};
use replicas::Replica;
use role::{Following, Progress};
use shardwell_engine::{Call, Caller, Command, Commit, Effect, Error, Reach, Result};
use shardwell_repl::{Change, History, StreamId};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use waits::Waits;

pub const COMMANDS: &[Command] = &[
    failover::FAILOVER,
    role::REPLICAOF,
    role::ROLE,
    role::SLAVEOF,
    sync::PSYNC,
    sync::REPLCONF,
    sync::SYNC,
];

const READ_ONLY: Error = Error::fixed("READONLY You can't write against a read only replica.");
const TOO_FEW_REPLICAS: Error = Error::fixed("NOREPLICAS Not enough good replicas to write.");
const STALE: Error = Error::fixed(
    "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
);

pub struct Replication {
    state: Mutex<State>,
    /// Wakes the thread that ends waits by the clock.
    alarm: Condvar,
    /// What commands are refused for. [`Replication::publish`] derives these from the state.
    is_read_only: AtomicBool,
    is_stale: AtomicBool,
    lacks_replicas: AtomicBool,
}

struct State {
    history: History,
    /// The data has changes that the history lacks, so nothing may resume from it.
    has_diverged: bool,
    /// The running batch made this server a replica, so its own effects can no longer be recorded.
    is_being_demoted: bool,
    replicas: Vec<Replica>,
    /// Whether a snapshot has been asked for that replicas can still join.
    is_cut_pending: bool,
    following: Option<Following>,
    last_following_id: u64,
    failover: Option<Failover>,
    waits: Waits,
    /// Where the last request for acknowledgements ends.
    asked_at: Option<u64>,
    pinged: Instant,
    /// When the backlog was last of use.
    needed: Instant,
    tuning: Tuning,
    stats: Stats,
}

/// The settings that are needed under the lock.
#[derive(Clone, Copy)]
struct Tuning {
    backlog_bytes: u64,
    output_limit: OutputLimit,
    timeout: Duration,
    /// Zero if writes do not depend on replicas.
    min_replicas: usize,
    max_lag_seconds: u64,
    is_read_only: bool,
    serves_stale_data: bool,
}

#[derive(Default)]
struct Stats {
    full_syncs: u64,
    resumed: u64,
    not_resumed: u64,
    received_bytes: u64,
    sent_bytes: u64,
}

impl Tuning {
    fn of(settings: &Settings) -> Self {
        let max_lag_seconds = settings.min_replicas_max_lag;
        Self {
            backlog_bytes: settings.repl_backlog_size as u64,
            output_limit: settings.client_output_buffer_limit.replica,
            timeout: Duration::from_secs(settings.repl_timeout),
            min_replicas: if max_lag_seconds > 0 { settings.min_replicas_to_write } else { 0 },
            max_lag_seconds,
            is_read_only: settings.replica_read_only,
            serves_stale_data: settings.replica_serve_stale_data,
        }
    }
}

impl Replication {
    pub fn new(settings: &Settings) -> Self {
        let state = State {
            history: History::new(new_id()),
            has_diverged: false,
            is_being_demoted: false,
            replicas: Vec::new(),
            is_cut_pending: false,
            following: None,
            last_following_id: 0,
            failover: None,
            waits: Waits::default(),
            asked_at: None,
            pinged: Instant::now(),
            needed: Instant::now(),
            tuning: Tuning::of(settings),
            stats: Stats::default(),
        };
        Self {
            state: state.into(),
            alarm: Condvar::new(),
            is_read_only: false.into(),
            is_stale: false.into(),
            lacks_replicas: false.into(),
        }
    }

    /// Whether `commit` wants effects. After it changes, call `Server::update_logging` in a barrier.
    pub fn needs_effects(&self) -> bool {
        self.lock().history.backlog().is_some()
    }

    /// Whether `admit` might refuse anything.
    pub fn is_restricting(&self) -> bool {
        self.is_read_only.load(SeqCst) || self.is_stale() || self.lacks_replicas.load(SeqCst)
    }

    /// Whether this is a replica that serves no data, because its link is down.
    pub fn is_stale(&self) -> bool {
        self.is_stale.load(SeqCst)
    }

    pub fn reset_stats(&self) {
        self.lock().stats = Stats::default();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn publish(&self, state: &State) {
        let (tuning, following) = (&state.tuning, state.following.as_ref());
        // Until a failover is decided its pause holds writes, which may yet succeed here.
        let is_replica = following.is_some() && state.failover.is_none();
        let is_cut_off = following.is_some_and(|it| it.progress != Progress::Streaming);
        let lacks_replicas = following.is_none() && state.good_replicas() < tuning.min_replicas;
        for (flag, holds) in [
            (&self.is_read_only, is_replica && tuning.is_read_only),
            (&self.is_stale, is_cut_off && !tuning.serves_stale_data),
            (&self.lacks_replicas, lacks_replicas),
        ] {
            // Every loop reads these all the time, so they are written only to change them.
            if flag.load(SeqCst) != holds {
                flag.store(holds, SeqCst);
            }
        }
    }
}

fn new_id() -> StreamId {
    let mut random = [0; 20];
    getrandom::fill(&mut random).expect("the hash seed came from the same source");
    StreamId::parse(hex::encode(random).as_bytes()).expect("these are forty digits")
}

/// Called with the loops running, before the first connection is accepted.
pub fn start(server: &'static Server) -> Result<(), String> {
    spawn("waits", move || waits::keep_time(server)).map_err(|e| format!("cannot start: {e}"))?;
    server.replication.publish(&server.replication.lock());
    let Some(primary) = server.settings().replicaof.clone() else { return Ok(()) };
    server.run(Reach::Barrier, |db| role::follow(db, primary)).map_err(|error| error.to_string())
}

pub fn admit(server: &Server, call: &Call) -> Result<()> {
    let replication = &server.replication;
    match call.caller {
        // A transaction was admitted as a whole, and a waiter when it blocked.
        Caller::Exec | Caller::Waiter => Ok(()),
        _ if call.writes && replication.lacks_replicas.load(SeqCst) => Err(TOO_FEW_REPLICAS),
        _ if call.writes && replication.is_read_only.load(SeqCst) => Err(READ_ONLY),
        _ if !call.allows_stale && replication.is_stale() => Err(STALE),
        _ => Ok(()),
    }
}

/// Adds a batch to the history: its effects on a primary, and the primary's own bytes on a replica.
pub fn commit(server: &'static Server, commit: &Commit) {
    let state = &mut *server.replication.lock();
    let before = state.history.end().offset;
    if state.following.is_some() {
        state.has_diverged |= state.is_being_demoted && !commit.parts.is_empty();
        commit.upstream.iter().for_each(|bytes| state.history.relay(bytes));
    } else if state.history.backlog().is_some() {
        match commit.parts[..] {
            [] => {}
            [(_, effects)] => state.history.record(effects.iter().filter_map(change)),
            _ => state.history.record(commit.merged().into_iter().filter_map(change)),
        }
    }
    state.is_being_demoted = false;
    if state.history.end().offset != before {
        state.stream_has_grown(server);
    }
    state.place_waits(server);
}

fn change(Effect { db, command, targets, unit, .. }: Effect) -> Option<Change> {
    targets.replicas.then_some(Change { db, command, unit })
}

pub fn reconfigure(server: &Server, new: &Settings) {
    let state = &mut *server.replication.lock();
    state.tuning = Tuning::of(new);
    state.trim();
    server.replication.publish(state);
}

pub fn tick(server: &'static Server) {
    let (settings, state) = (server.settings(), &mut *server.replication.lock());
    state.check_replicas(server);
    state.settle_waits(server);
    failover::check(server, state);
    let kept_bytes = state.history.backlog().map_or(0, |backlog| backlog.heap_bytes());
    // What slow replicas hold beyond the backlog must not evict keys, or the DELs would add to it.
    server.engine.memory.set_overhead(kept_bytes.min(settings.repl_backlog_size));

    // Whoever pauses writes may be waiting for the offsets to meet.
    let may_ping = state.following.is_none() && !server.pause.is_on();
    if !state.replicas.iter().any(Replica::takes_stream) {
        state.pinged = Instant::now();
    } else if may_ping && state.pinged.elapsed().as_secs() >= settings.repl_ping_replica_period {
        state.pinged = Instant::now();
        state.history.ping();
        state.stream_has_grown(server);
    }

    if !state.has_unused_backlog() {
        state.needed = Instant::now();
    } else if (1..=state.needed.elapsed().as_secs()).contains(&settings.repl_backlog_ttl) {
        state.needed = Instant::now();
        server.submit(Reach::Barrier, Box::new(free_unused_backlog));
    }
}

impl State {
    fn has_unused_backlog(&self) -> bool {
        self.history.backlog().is_some() && self.following.is_none() && self.replicas.is_empty()
    }
}

fn free_unused_backlog(db: &mut shardwell_engine::Keyspace) {
    let server = Server::of(db);
    let mut state = server.replication.lock();
    if state.has_unused_backlog() {
        log::info!("Freeing the replication backlog, which no replica has used for a while");
        state.history.stop(new_id());
    }
    drop(state);
    server.update_logging(db);
}

/// For a shutdown, with writes paused.
pub fn replicas_have_caught_up(server: &'static Server) -> bool {
    let state = &mut *server.replication.lock();
    state.check_replicas(server);
    let last_change = state.history.last_change();
    let lags = |replica: &Replica| replica.takes_stream() && !replica.has_been_given(last_change);
    let has_laggard = state.replicas.iter().any(lags);
    if has_laggard {
        state.ask_for_acks();
    }
    !has_laggard
}
