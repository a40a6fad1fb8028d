//! Connects the running server to its primary and to its replicas.
//!
//! Invariant: the role changes only in a barrier, and the history only while the globals are
//! held. So whatever holds every shard sees exactly the data that the history's end names.
//!
//! No loop touches a replication link. Each has a thread of its own, and a batch only appends to
//! the backlog, under one lock.

pub mod failover;
pub mod handover;
pub mod replicas;
pub mod role;
mod sender;
mod spool;
pub mod sync;
pub mod uplink;
pub mod waits;

use crate::net::clients::Clients;
use crate::net::loops::Loops;
use crate::net::pause::Pause;
use crate::net::tls::Tls;
use crate::observe::threads::spawn;
use crate::persistence::Persistence;
use crate::settings::{LiveSettings, OutputLimit, Settings};
use failover::Failover;
use parking_lot::{Condvar, Mutex, MutexGuard};
use replicas::Replica;
use role::{Following, Progress};
use shardwell_engine::{
    Call, Caller, Commit, Effect, Engine, Error, Keyspace, Reach, Result, Session,
};
use shardwell_repl::{Change, History, StreamId};
use shardwell_resp::Reply;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use waits::Waits;

const READ_ONLY: Error = Error::fixed("READONLY You can't write against a read only replica.");
const TOO_FEW_REPLICAS: Error = Error::fixed("NOREPLICAS Not enough good replicas to write.");
const STALE: Error = Error::fixed(
    "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
);

/// Runs a primary's requests in the order of all commands.
pub trait Apply: Send + Sync {
    /// Runs some of the whole requests that `input` consists of as one batch, and adds their replies
    /// to `replies`. Returns the bytes that it took. That is 0, after a short wait, if the client has
    /// been killed or must hold still. The session must be in `Is::Primary` mode, so that none blocks.
    fn apply(&self, session: &mut Session, input: &[u8], replies: &mut Reply) -> usize;
}

pub struct Replication {
    engine: Arc<Engine>,
    settings: &'static LiveSettings,
    loops: &'static Loops,
    clients: &'static Clients,
    pause: &'static Pause,
    tls: &'static Tls,
    persistence: &'static Persistence,
    /// Set by `start`.
    applier: OnceLock<Box<dyn Apply>>,
    state: Mutex<State>,
    /// Wakes the thread that ends waits by the clock.
    alarm: Condvar,
    /// What commands are refused for. [`Replication::publish`] derives these from the state.
    is_read_only: AtomicBool,
    is_stale: AtomicBool,
    lacks_replicas: AtomicBool,
}

pub struct State {
    pub history: History,
    /// The data has changes that the history lacks, so nothing may resume from it.
    has_diverged: bool,
    /// The running batch made this server a replica, so its own effects can no longer be recorded.
    is_being_demoted: bool,
    pub replicas: Vec<Replica>,
    /// Whether a snapshot has been asked for that replicas can still join.
    is_cut_pending: bool,
    pub following: Option<Following>,
    last_following_id: u64,
    pub failover: Option<Failover>,
    waits: Waits,
    /// Where the last request for acknowledgements ends.
    asked_at: Option<u64>,
    pinged: Instant,
    /// When the backlog was last of use.
    needed: Instant,
    pub tuning: Tuning,
    pub stats: Stats,
}

/// The settings that are needed under the lock.
#[derive(Clone, Copy)]
pub struct Tuning {
    backlog_bytes: u64,
    output_limit: OutputLimit,
    timeout: Duration,
    /// Zero if writes do not depend on replicas.
    pub min_replicas: usize,
    max_lag_seconds: u64,
    is_read_only: bool,
    serves_stale_data: bool,
}

#[derive(Default)]
pub struct Stats {
    pub full_syncs: u64,
    pub resumed: u64,
    pub not_resumed: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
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
    pub fn new(
        engine: Arc<Engine>,
        settings: &'static LiveSettings,
        loops: &'static Loops,
        clients: &'static Clients,
        pause: &'static Pause,
        tls: &'static Tls,
        persistence: &'static Persistence,
    ) -> Self {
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
            tuning: Tuning::of(&settings.get()),
            stats: Stats::default(),
        };
        Self {
            engine,
            settings,
            loops,
            clients,
            pause,
            tls,
            persistence,
            applier: OnceLock::new(),
            state: state.into(),
            alarm: Condvar::new(),
            is_read_only: false.into(),
            is_stale: false.into(),
            lacks_replicas: false.into(),
        }
    }

    /// Turns the recording of effects on or off, as the log and replicas need. A barrier calls this.
    pub fn update_logging(&self, db: &mut Keyspace) {
        let logging = self.persistence.needs_effects() || self.lock().history.backlog().is_some();
        db.change_rules(|rules| rules.logging = logging);
    }

    /// Whether `admit` might refuse anything.
    pub fn is_restricting(&self) -> bool {
        self.is_read_only.load(SeqCst) || self.is_stale() || self.lacks_replicas.load(SeqCst)
    }

    /// Whether this is a replica that serves no data, because its link is down.
    pub fn is_stale(&self) -> bool {
        self.is_stale.load(SeqCst)
    }

    pub fn admit(&self, call: &Call) -> Result<()> {
        match call.caller {
            // A transaction was admitted as a whole, and a waiter when it blocked.
            Caller::Exec | Caller::Waiter => Ok(()),
            _ if call.writes && self.lacks_replicas.load(SeqCst) => Err(TOO_FEW_REPLICAS),
            _ if call.writes && self.is_read_only.load(SeqCst) => Err(READ_ONLY),
            _ if !call.allows_stale && self.is_stale() => Err(STALE),
            _ => Ok(()),
        }
    }

    /// Adds a batch to the history: its effects on a primary, and the primary's own bytes on a replica.
    pub fn commit(&self, commit: &Commit) {
        let state = &mut *self.lock();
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
            state.stream_has_grown(self);
        }
        state.place_waits(self);
    }

    pub fn reconfigure(&self, new: &Settings) {
        let state = &mut *self.lock();
        state.tuning = Tuning::of(new);
        state.trim();
        self.publish(state);
    }

    pub fn reset_stats(&self) {
        self.lock().stats = Stats::default();
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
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

pub fn new_id() -> StreamId {
    let mut random = [0; 20];
    getrandom::fill(&mut random).expect("the hash seed came from the same source");
    StreamId::parse(hex::encode(random).as_bytes()).expect("these are forty digits")
}

/// Called with the loops running, before the first connection is accepted.
pub fn start(
    replication: &'static Replication,
    applier: impl Apply + 'static,
) -> Result<(), String> {
    replication.applier.get_or_init(|| Box::new(applier));
    spawn("waits", move || waits::keep_time(replication))
        .map_err(|e| format!("cannot start: {e}"))?;
    replication.publish(&replication.lock());
    let Some(primary) = replication.settings.get().replicaof.clone() else { return Ok(()) };
    replication
        .loops
        .run(Reach::Barrier, move |db| uplink::follow(replication, db, primary))
        .map_err(|error| error.to_string())
}

fn change(Effect { db, command, targets, unit, .. }: Effect) -> Option<Change> {
    targets.replicas.then_some(Change { db, command, unit })
}

pub fn tick(replication: &'static Replication) {
    let (settings, state) = (replication.settings.get(), &mut *replication.lock());
    state.check_replicas(replication);
    state.settle_waits(replication);
    handover::check(replication, state);
    let kept_bytes = state.history.backlog().map_or(0, |backlog| backlog.heap_bytes());
    // What slow replicas hold beyond the backlog must not evict keys, or the DELs would add to it.
    replication.engine.memory.set_overhead(kept_bytes.min(settings.repl_backlog_size));

    // Whoever pauses writes may be waiting for the offsets to meet.
    let may_ping = state.following.is_none() && !replication.pause.is_on();
    if !state.replicas.iter().any(Replica::takes_stream) {
        state.pinged = Instant::now();
    } else if may_ping && state.pinged.elapsed().as_secs() >= settings.repl_ping_replica_period {
        state.pinged = Instant::now();
        state.history.ping();
        state.stream_has_grown(replication);
    }

    if !state.has_unused_backlog() {
        state.needed = Instant::now();
    } else if (1..=state.needed.elapsed().as_secs()).contains(&settings.repl_backlog_ttl) {
        state.needed = Instant::now();
        replication
            .loops
            .submit(Reach::Barrier, Box::new(move |db| free_unused_backlog(replication, db)));
    }
}

impl State {
    fn has_unused_backlog(&self) -> bool {
        self.history.backlog().is_some() && self.following.is_none() && self.replicas.is_empty()
    }
}

fn free_unused_backlog(replication: &Replication, db: &mut Keyspace) {
    let mut state = replication.lock();
    if state.has_unused_backlog() {
        log::info!("Freeing the replication backlog, which no replica has used for a while");
        state.history.stop(new_id());
    }
    drop(state);
    replication.update_logging(db);
}

/// For a shutdown, with writes paused.
pub fn replicas_have_caught_up(replication: &'static Replication) -> bool {
    let state = &mut *replication.lock();
    state.check_replicas(replication);
    let last_change = state.history.last_change();
    let lags = |replica: &Replica| replica.takes_stream() && !replica.has_been_given(last_change);
    let has_laggard = state.replicas.iter().any(lags);
    if has_laggard {
        state.ask_for_acks();
    }
    !has_laggard
}
