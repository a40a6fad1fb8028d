//! The threads and sockets around replication's state machine.
//!
//! No loop touches a replication link. Each has a thread of its own, and a batch only appends to
//! the backlog, under one lock. Whoever releases that lock first does what the node has asked for.

mod full_sync;
mod redirect;
mod sender;
mod spool;
mod uplink;

use crate::net::clients::Clients;
use crate::net::loops::Loops;
use crate::net::pause::{Pause, Paused, Purpose};
use crate::net::tls::Tls;
use crate::observe::threads::spawn;
use crate::persistence::{Persistence, StreamPlace};
use crate::settings::{LiveSettings, Primary, Settings};
use parking_lot::{Condvar, Mutex, MutexGuard};
use shardwell_engine::{Call, Caller, Commit, Engine, Error, Executor, Reach, Result, Session};
use shardwell_repl::{Action, Address, Config, Demand, Fields, LogState};
use shardwell_resp::Reply;
use socket2::Socket;
use std::fs::File;
use std::net::Shutdown;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub type Node = shardwell_repl::Node<Arc<File>>;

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
    /// The node's restrictions, for the loops to read without the lock.
    is_read_only: AtomicBool,
    is_stale: AtomicBool,
    lacks_replicas: AtomicBool,
    /// Whether it is a replica, with no failover that may yet be called off.
    is_settled_replica: AtomicBool,
}

struct State {
    node: Node,
    /// The link to the primary, for hanging up on it.
    uplink: Option<Socket>,
}

/// The node, locked, and told the time.
pub struct Locked {
    replication: &'static Replication,
    state: MutexGuard<'static, State>,
}

fn config(settings: &Settings) -> Config {
    let (limit, max_lag_seconds) =
        (settings.client_output_buffer_limit.replica, settings.min_replicas_max_lag);
    Config {
        backlog_bytes: settings.repl_backlog_size as u64,
        backlog_ttl: Duration::from_secs(settings.repl_backlog_ttl),
        hard_limit_bytes: limit.hard_bytes,
        soft_limit_bytes: limit.soft_bytes,
        soft_limit_time: Duration::from_secs(limit.soft_seconds),
        timeout: Duration::from_secs(settings.repl_timeout),
        ping_period: Duration::from_secs(settings.repl_ping_replica_period),
        min_replicas: if max_lag_seconds > 0 { settings.min_replicas_to_write } else { 0 },
        max_lag_seconds,
        is_read_only: settings.replica_read_only,
        serves_stale_data: settings.replica_serve_stale_data,
        priority: settings.replica_priority,
        is_announced: settings.replica_announced,
        renames: settings.renamed_commands.clone(),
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
        let seed = getrandom::u64().expect("the hash seed came from the same source");
        let node = Node::new(config(&settings.get()), seed, Instant::now());
        Self {
            engine,
            settings,
            loops,
            clients,
            pause,
            tls,
            persistence,
            applier: OnceLock::new(),
            state: State { node, uplink: None }.into(),
            alarm: Condvar::new(),
            is_read_only: false.into(),
            is_stale: false.into(),
            lacks_replicas: false.into(),
            is_settled_replica: false.into(),
        }
    }

    pub fn lock(&'static self) -> Locked {
        let mut locked = Locked { replication: self, state: self.state.lock() };
        locked.observe_surroundings();
        locked
    }

    /// Runs `change`, and has the engine, the settings and the pause follow the node. Whatever the node
    /// allows only in a barrier is called through this.
    pub fn in_barrier<T>(
        &'static self,
        db: &mut Executor,
        change: impl FnOnce(&mut Node) -> T,
    ) -> T {
        let role =
            |node: &Node| (node.following().map(|it| it.primary.clone()), node.is_failing_over());
        let mut node = self.lock();
        let (old_primary, was_failing_over) = role(&node);
        let result = change(&mut node);
        let (primary, is_failing_over) = role(&node);
        let logging = self.persistence.needs_effects() || node.needs_effects();
        drop(node);
        db.change_rules(|rules| {
            (rules.logging, rules.replica) = (logging, primary.is_some());
            rules.inherited_limit = if rules.replica { rules.inherited_limit } else { 0 };
        });
        self.is_settled_replica.store(primary.is_some() && !is_failing_over, SeqCst);
        if primary != old_primary {
            let primary = primary.map(|Address { host, port }| Primary { host, port });
            if let Some(primary) = &primary {
                self.redirect_blocked(db, primary);
                db.unblock_all(&Node::DEMOTED);
            }
            self.settings.record(|settings| settings.replicaof = primary);
        }
        match (was_failing_over, is_failing_over) {
            (false, true) => self.pause.start(db, Purpose::Failover, Paused::Writes, i64::MAX),
            (true, false) => self.pause.end(db, Purpose::Failover),
            _ => {}
        }
        result
    }

    /// Turns the recording of effects on or off, as the log and replicas need. A barrier calls this.
    pub fn update_logging(&'static self, db: &mut Executor) {
        self.in_barrier(db, |_| ());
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
        self.redirect(call)?;
        match call.caller {
            // A transaction was admitted as a whole, and a waiter when it blocked.
            Caller::Exec | Caller::Waiter => Ok(()),
            _ if call.writes && self.lacks_replicas.load(SeqCst) => Err(TOO_FEW_REPLICAS),
            _ if call.writes && self.is_read_only.load(SeqCst) => Err(READ_ONLY),
            _ if !call.allows_stale && self.is_stale() => Err(STALE),
            _ => Ok(()),
        }
    }

    /// The log has the batch already.
    pub fn commit(&'static self, commit: &Commit) {
        self.lock().commit(commit, self.persistence.log_position());
    }

    pub fn reconfigure(&'static self, new: &Settings) {
        self.lock().configure(config(new));
    }

    pub fn reset_stats(&'static self) {
        self.lock().stats = Default::default();
    }

    /// WAIT and WAITAOF.
    pub fn wait(
        &'static self,
        db: &mut Executor,
        demand: Demand,
        until_ms: Option<i64>,
        reply: &mut Reply,
    ) {
        let mut node = self.lock();
        node.log = self.log_state();
        if !db.may_block() {
            return node.answer_now(db.client(), demand, !db.has_uncommitted_effects(), reply);
        }
        let timeout = until_ms.map(|until_ms| Duration::from_millis(until_ms.abs_diff(db.now())));
        node.wait(db.suspend(), demand, timeout);
        if !db.rules().logging {
            node.place_waits();
        }
    }

    fn log_state(&self) -> LogState {
        let persistence = self.persistence;
        LogState { is_on: persistence.needs_effects(), synced: persistence.synced_position() }
    }

    /// The thread that ends waits when their time is up, or the log has been synced.
    fn keep_time(&'static self) {
        let mut node = self.lock();
        loop {
            match node.ring_alarm() {
                Some(due) => _ = self.alarm.wait_until(&mut node.state, due),
                None => self.alarm.wait(&mut node.state),
            }
            node.observe_surroundings();
        }
    }
}

impl StreamPlace for &'static Replication {
    fn fields(&self) -> Fields {
        self.lock().saved_fields()
    }

    fn restore(&self, db: &mut Executor, fields: &Fields) {
        self.in_barrier(db, |node| node.restore(fields, self.engine.databases));
    }
}

impl Locked {
    fn observe_surroundings(&mut self) {
        let Self { replication, state } = self;
        state.node.observe(Instant::now(), replication.pause.is_on());
        if state.node.has_waits() {
            state.node.log = replication.log_state();
        }
    }

    fn carry_out(&mut self, action: Action) {
        let replication = self.replication;
        match action {
            Action::Close { client, is_over_limit } => {
                replication
                    .clients
                    .stats
                    .over_output_limit
                    .fetch_add(is_over_limit.into(), Relaxed);
                replication.clients.kill(&client);
            }
            Action::Connect(id, primary) => {
                if let Err(error) = spawn("primary", move || uplink::run(replication, id, &primary))
                    && let Some(link) = self.link(id)
                {
                    link.end(Some(format!("cannot start the link's thread: {error}")));
                }
            }
            // It fails only if the link is already down.
            Action::Disconnect => {
                _ = self.state.uplink.take().map(|it| it.shutdown(Shutdown::Both))
            }
            Action::Step => {
                let step = move |db: &mut Executor| replication.in_barrier(db, Node::step);
                replication.loops.submit(Reach::Barrier, Box::new(step));
            }
            Action::SyncLog => replication.persistence.request_sync(),
            Action::Alarm => _ = replication.alarm.notify_one(),
        }
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        while let Some(action) = self.next_action() {
            self.carry_out(action);
        }
        let (replication, restrictions) = (self.replication, self.restrictions());
        for (flag, holds) in [
            (&replication.is_read_only, restrictions.is_read_only),
            (&replication.is_stale, restrictions.is_stale),
            (&replication.lacks_replicas, restrictions.lacks_replicas),
        ] {
            // Every loop reads these all the time, so they are written only to change them.
            if flag.load(SeqCst) != holds {
                flag.store(holds, SeqCst);
            }
        }
        let (memory, has_plain_replica) = (&replication.engine.memory, self.has_plain_replica());
        if memory.limits_plain_size() != has_plain_replica {
            memory.set_limits_plain_size(has_plain_replica);
            if has_plain_replica && memory.is_saving() && replication.settings.get().maxmemory > 0 {
                log::warn!("A replica does not compress, so maxmemory now limits the plain size");
            }
        }
    }
}

impl Deref for Locked {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.state.node
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Node {
        &mut self.state.node
    }
}

/// Called with the loops running, before the data is loaded.
pub fn start(
    replication: &'static Replication,
    applier: impl Apply + 'static,
) -> Result<(), String> {
    replication.applier.get_or_init(|| Box::new(applier));
    replication.persistence.stream_place.get_or_init(|| Box::new(replication));
    spawn("waits", || replication.keep_time()).map_err(|e| format!("cannot start: {e}"))?;
    if let Some(Primary { host, port }) = replication.settings.get().replicaof.clone() {
        let follow = move |node: &mut Node| node.follow(Address { host, port });
        replication.loops.run(Reach::Barrier, |db| replication.in_barrier(db, follow));
    }
    tick(replication);
    Ok(())
}

pub fn tick(replication: &'static Replication) {
    let limit = replication.engine.rules().compression_limit();
    let mut node = replication.lock();
    node.tick();
    if limit > 0 && replication.engine.memory.is_saving() {
        node.renew_inherited_limits(limit);
    }
    let history = node.history();
    for replica in node.replicas() {
        let unsent_bytes = replica.unsent_bytes(history.end().offset) as usize;
        replica.client.peer.output_bytes.store(unsent_bytes, Relaxed);
    }
    // What slow replicas hold beyond the backlog must not evict keys, or the DELs would add to it.
    let kept_bytes = history.backlog().map_or(0, |backlog| backlog.heap_bytes());
    let backlog_bytes = replication.settings.get().repl_backlog_size;
    replication.engine.memory.set_overhead(kept_bytes.min(backlog_bytes));
}
