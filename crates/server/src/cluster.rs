//! The thread, sockets and file around the cluster's state machine.
//!
//! Invariant: what the node has promised is on disk before the engine serves by it, and the engine
//! has given up what the node has lost before the bus tells anyone.
//!
//! Commands lock the node while they hold shards, so nothing waits for a shard with the node locked.

mod bus;
mod connection;
mod duties;
mod nodes_file;
mod resolver;
mod state;

pub use duties::endpoint_host;
pub use state::State;

use crate::net::listen::bind_all;
use crate::net::loops::Loops;
use crate::net::pause::{Pause, Paused, Purpose};
use crate::net::tls::Tls;
use crate::net::transit::Transit;
use crate::observe::now_ms;
use crate::observe::threads::spawn;
use crate::replication::Replication;
use crate::settings::{LiveSettings, Settings};
use crossbeam_channel::{Receiver, Sender};
use duties::Duties;
use mio::{Poll, Waker};
use nodes_file::NodesFile;
use parking_lot::{Mutex, MutexGuard};
use shardwell_cluster::{Address, Moment, Node, Publication, SlotChange, SlotSet, View};
use shardwell_engine::{Engine, Executor, Keyspace, Reach};
use shardwell_repl::LinkState;
use socket2::Socket;
use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

pub const BUS_PORT_OFFSET: u16 = 10000;

pub struct Cluster {
    settings: &'static LiveSettings,
    loops: &'static Loops,
    pause: &'static Pause,
    transit: &'static Transit,
    tls: &'static Tls,
    replication: &'static Replication,
    state: Mutex<State>,
    /// Locked after the state, or alone.
    file: Mutex<NodesFile>,
    /// One moment on both clocks.
    started: (Instant, u64),
    bus_port: u16,
    /// The bus's sockets, until its thread starts.
    unstarted: Mutex<Option<(Poll, Vec<Socket>)>>,
    waker: Waker,
    /// Local clients' messages, on their way to the bus.
    publications: (Sender<Publication>, Receiver<Publication>),
    /// Whether the bus has been woken for them.
    has_publications: AtomicBool,
}

fn bus_port(settings: &Settings) -> Result<u16, String> {
    let client_port = if settings.tls_cluster { settings.tls_port } else { settings.port };
    match (settings.cluster_port, client_port) {
        (_, 0) => Err(format!(
            "a cluster node needs `{}`",
            if settings.tls_cluster { "tls-port" } else { "port" }
        )),
        (0, port) => port.checked_add(BUS_PORT_OFFSET).ok_or_else(|| {
            format!(
                "the cluster bus cannot listen on {port} + {BUS_PORT_OFFSET}: set `cluster-port`"
            )
        }),
        (port, _) => Ok(port),
    }
}

fn node_settings(settings: &Settings, bus_port: u16) -> shardwell_cluster::Settings {
    let announced = |announced, real| if announced == 0 { real } else { announced };
    let (timeout, factor) =
        (settings.cluster_node_timeout, settings.cluster_replica_validity_factor);
    // A primary's silence is noticed a node timeout late, and it may be silent for a ping period anyway.
    let max_age =
        timeout.saturating_mul(factor + 1).saturating_add(settings.repl_ping_replica_period * 1000);
    shardwell_cluster::Settings {
        address: Address {
            host: settings.cluster_announce_ip.clone(),
            tcp_port: announced(settings.cluster_announce_port, settings.port),
            tls_port: announced(settings.cluster_announce_tls_port, settings.tls_port),
            bus_port: announced(settings.cluster_announce_bus_port, bus_port),
        },
        hostname: settings.cluster_announce_hostname.clone(),
        human_name: settings.cluster_announce_human_nodename.clone(),
        tls: settings.tls_cluster,
        // Multiples of it must not overflow.
        node_timeout_ms: timeout.min(1 << 48),
        ping_interval_ms: settings.cluster_ping_interval,
        max_data_age_ms: (factor > 0).then_some(max_age),
        no_failover: settings.cluster_replica_no_failover,
        require_full_coverage: settings.cluster_require_full_coverage,
        allow_replica_migration: settings.cluster_allow_replica_migration,
        migration_barrier: settings.cluster_migration_barrier,
    }
}

impl Cluster {
    /// Reads or creates nodes.conf, and binds the bus's port.
    pub fn open(
        settings: &'static LiveSettings,
        loops: &'static Loops,
        pause: &'static Pause,
        transit: &'static Transit,
        tls: &'static Tls,
        replication: &'static Replication,
    ) -> Result<Self, String> {
        let initial = settings.get();
        let fail = |error: io::Error| format!("cannot start the cluster bus: {error}");
        let port = bus_port(&initial)?;
        let listeners = bind_all(&initial, port)?;
        let poll = Poll::new().map_err(fail)?;
        let waker = Waker::new(poll.registry(), bus::WAKE).map_err(fail)?;

        let path = initial.dir.join(&initial.cluster_config_file);
        let (mut file, view) = NodesFile::open(&path, initial.tls_cluster)?;
        let seed = getrandom::u64().map_err(|error| format!("cannot draw a node id: {error}"))?;
        let mut random = fastrand::Rng::with_seed(seed);
        let view = view.unwrap_or_else(|| View::alone(&mut random));
        let started = (Instant::now(), now_ms() as u64);
        let node = Node::new(view, node_settings(&initial, port), random.u64(..), started.1);
        file.write(&(&node).into(), true)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        log::info!(
            "Cluster: this is node {}, with its bus on port {port}",
            node.view().myself().id
        );

        let state = State {
            node,
            unsent_bytes: HashMap::new(),
            links_over_limit: 0,
            applied: Duties::default(),
        };
        Ok(Self {
            settings,
            loops,
            pause,
            transit,
            tls,
            replication,
            state: state.into(),
            file: file.into(),
            started,
            bus_port: port,
            unstarted: Some((poll, listeners)).into(),
            waker,
            publications: crossbeam_channel::unbounded(),
            has_publications: false.into(),
        })
    }

    /// Takes up the role and the slots from nodes.conf. Call it with the loops running.
    pub fn prepare(&'static self, engine: &Engine) {
        let relay = |sharded, channel: &[u8], payload: &[u8]| {
            let publication =
                Publication { sharded, channel: channel.into(), payload: payload.into() };
            self.publications.0.send(publication).expect("the cluster keeps the receiver");
            if !self.has_publications.swap(true, SeqCst) {
                self.wake();
            }
        };
        engine.slots.as_ref().map(|slots| slots.relay.get_or_init(|| Box::new(relay)));
        self.loops.run(Reach::Barrier, |db| self.change(db, |_, _| ()));
    }

    /// Joins the bus. A node that is still loading stays away, so that a replica can take over.
    pub fn start(&'static self) -> io::Result<()> {
        self.loops.run(Reach::Barrier, |db| self.change(db, adopt_stray_keys));
        let Some((poll, listeners)) = self.unstarted.lock().take() else { return Ok(()) };
        let bus = bus::Bus::new(self, poll, listeners)?;
        spawn("cluster", || bus.run())
    }

    /// The state, with the node told the time and how replication stands.
    pub fn lock(&'static self) -> MutexGuard<'static, State> {
        let mut state = self.state.lock();
        let mut moment = Moment { now_ms: self.now_ms(), offset: 0, data_age_ms: None };
        let replication = self.replication.lock();
        let heard = replication.following().and_then(|following| match following.state {
            LinkState::Streaming => Some(following.heard),
            // Its old data may be gone already, so it must not win an election.
            LinkState::Loading { .. } => None,
            _ => following.down_since,
        });
        let follows_as_told = state.node.view().myself().primary() == state.applied.primary_id;
        if follows_as_told && (heard.is_some() || replication.following().is_none()) {
            moment.offset = replication.history().end().offset;
            moment.data_age_ms = heard.map(|heard| heard.elapsed().as_millis() as u64);
        }
        state.node.observe(moment);
        state
    }

    fn now_ms(&self) -> u64 {
        self.started.1 + self.started.0.elapsed().as_millis() as u64
    }

    fn wake(&self) {
        self.waker.wake().expect("the bus's waker is never closed");
    }

    /// Runs `change`, and has nodes.conf, the slot map, the role and the pause follow the node. Only a
    /// barrier may call this.
    pub fn change<T>(
        &'static self,
        db: &mut Executor,
        change: impl FnOnce(&mut Node, &mut Keyspace) -> T,
    ) -> T {
        let mut state = self.lock();
        let revision = state.node.revision();
        let result = change(&mut state.node, db);
        let is_stored = self.file.lock().keep_up(&state.node, state.node.revision() != revision);
        let duties = self.duties(&state, is_stored);
        let old = std::mem::replace(&mut state.applied, duties.clone());
        if duties.layout != old.layout {
            db.change_layout(duties.layout);
        }
        if (duties.primary_id, &duties.primary) != (old.primary_id, &old.primary) {
            self.replication.in_barrier(db, |node| match (duties.primary_id, duties.primary) {
                (_, Some(primary)) => node.follow(primary),
                (None, None) => node.promote(),
                // Its primary has no address for now.
                (Some(_), None) => {}
            });
        }
        match (old.pauses_writes, duties.pauses_writes) {
            (false, true) => self.pause.start(db, Purpose::Failover, Paused::Writes, i64::MAX),
            (true, false) => self.pause.end(db, Purpose::Failover),
            _ => {}
        }
        if is_stored {
            state.node.take_lost_slots().iter().for_each(|slot| db.delete_slot(slot));
        }
        if state.node.has_actions() {
            self.wake();
        }
        result
    }

    /// A node that cannot store its promises keeps its role and serves nothing.
    fn duties(&self, state: &State, is_stored: bool) -> Duties {
        if is_stored {
            Duties::of(&state.node, &self.settings.get())
        } else {
            state.applied.suspended()
        }
    }

    /// Only a barrier may call this, once the new settings are in force.
    pub fn reconfigure(&'static self, db: &mut Executor) {
        let settings = self.settings.get();
        self.change(db, |node, _| {
            node.configure(node_settings(&settings, self.bus_port));
        });
    }

    /// Writes nodes.conf and syncs it.
    pub fn save(&'static self) -> io::Result<()> {
        let state = self.lock();
        self.file.lock().write(&(&state.node).into(), true)
    }
}

/// Keys that were loaded for a slot that is not this primary's must stay within an operator's reach.
fn adopt_stray_keys(node: &mut Node, db: &mut Keyspace) {
    let view = node.view();
    let foreign = &SlotSet::all() - &view.myself().slots;
    let is_stray =
        |slot: &u16| db.count_keys_in_slot(*slot) > 0 && !view.importing.contains_key(slot);
    let stray: SlotSet =
        foreign.iter().filter(|_| view.myself().is_primary()).filter(is_stray).collect();
    let unassigned = &stray - &view.assigned();
    let owned: Vec<_> =
        stray.iter().filter_map(|slot| Some((slot, view.owner(slot)?.id))).collect();
    if !unassigned.is_empty() && node.add_slots(unassigned.iter()).is_ok() {
        log::warn!(
            "Cluster: taking {} unassigned slot(s) for which there are keys",
            unassigned.len()
        );
    }
    let imports = owned
        .iter()
        .filter(|(slot, id)| node.set_slot(*slot, SlotChange::Importing(id.as_bytes())).is_ok());
    if let count @ 1.. = imports.count() {
        log::warn!(
            "Cluster: there are keys for {count} slot(s) of other nodes: run `redis-cli --cluster fix`"
        );
    }
}
