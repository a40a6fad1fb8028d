//! What all of the server's threads share. It lives as long as the process.

use crate::acl::Acl;
use crate::admin;
use crate::admin::metrics;
use crate::admin::migrate::IdleTargets;
use crate::memory::LazyFree;
use crate::net::listen::Listeners;
use crate::net::peer::Peer;
use crate::net::tls::Tls;
use crate::observe::Observer;
use crate::observe::logging;
use crate::persistence::{self, Persistence};
use crate::process::launch;
use crate::process::shutdown::Requests;
use crate::replication::apply::Applier;
use crate::replication::{self, Replication};
use crate::runtime::event_loop::{EventLoop, LoopHandle, Message};
use crate::runtime::pause::Pause;
use crate::settings::Settings;
use crate::threads::spawn;
use parking_lot::{Mutex, RwLock};
use shardwell_engine::{Client, Dataset, Engine, Is, Keyspace, Mode, Reach, Rules, Task};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

/// A setting that could not be applied, and why.
pub type Refused = (&'static str, String);

#[derive(Default)]
pub struct ConnectionStats {
    pub accepted: AtomicU64,
    /// Turned away by `maxclients` or protected mode.
    pub rejected: AtomicU64,
    pub over_query_limit: AtomicU64,
    pub over_output_limit: AtomicU64,
    /// Closed by `maxmemory-clients`.
    pub evicted: AtomicU64,
}

pub struct Server {
    pub engine: Arc<Engine>,
    pub loops: Box<[LoopHandle]>,
    pub acl: Acl,
    pub applier: Applier,
    pub idle_targets: IdleTargets,
    pub lazy_free: LazyFree,
    pub listeners: Listeners,
    pub observer: Observer,
    pub pause: Pause,
    pub persistence: Persistence,
    pub replication: Replication,
    pub shutdown: Requests,
    pub tls: Tls,
    pub stats: ConnectionStats,
    pub started: Instant,
    settings: RwLock<Arc<Settings>>,
    clients: Mutex<BTreeMap<u64, Arc<Client>>>,
    last_client_id: AtomicU64,
}

/// Unix time in milliseconds.
pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

impl Server {
    pub fn start(settings: Settings) -> Result<&'static Self, String> {
        let fail = |error: std::io::Error| format!("cannot start: {error}");
        crate::memory::configure_allocator(!settings.disable_thp);
        let seed =
            getrandom::u64().map_err(|error| format!("cannot seed the hash function: {error}"))?;
        let commands = admin::table(&settings)?;
        let mut rules = Rules::default();
        apply_settings(&mut rules, &settings);
        let engine =
            Engine::new(Dataset::new(settings.shards, settings.databases, seed), commands, rules);
        let opened: Vec<_> = (0..settings.shards)
            .map(|_| LoopHandle::new())
            .collect::<Result<_, _>>()
            .map_err(fail)?;
        let (loops, polls): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
        let server: &'static Self = Box::leak(Box::new(Self {
            acl: Acl::new(&settings, commands)?,
            tls: Tls::new(&settings).map_err(|(name, cause)| format!("{name}: {cause}"))?,
            listeners: Listeners::new(&settings)?,
            persistence: Persistence::new(&settings)?,
            replication: Replication::new(&settings),
            observer: Observer::new(&settings, commands),
            applier: Applier::new(&engine),
            lazy_free: LazyFree::start().map_err(fail)?,
            shutdown: Requests::on_signals().map_err(fail)?,
            idle_targets: IdleTargets::default(),
            pause: Pause::default(),
            stats: ConnectionStats::default(),
            started: Instant::now(),
            loops: loops.into(),
            engine,
            settings: Arc::new(settings).into(),
            clients: Mutex::default(),
            last_client_id: 0.into(),
        }));

        let settings = server.settings();
        let allowed = core_affinity::get_core_ids().unwrap_or_default();
        let cores: Vec<_> = allowed.into_iter().cycle().take(settings.shards).collect();
        for (index, poll) in polls.into_iter().enumerate() {
            let core = cores.get(index).copied().filter(|_| settings.pin_threads);
            spawn(format!("loop-{index}"), move || EventLoop::run(server, index, poll, core))
                .map_err(fail)?;
        }
        if settings.shards > 1 && !settings.spread_connections {
            let cores: Vec<_> = cores.iter().map(|core| core.id).collect();
            spawn("balancer", move || crate::runtime::balance::run(server, &cores))
                .map_err(fail)?;
        }
        log::info!("Running {} shard(s), on port {}", settings.shards, settings.port);
        launch::announce_listening(&settings);
        metrics::start(server)?;
        persistence::start(server)?;
        replication::start(server)?;
        spawn("acceptor", move || server.listeners.accept_forever(server)).map_err(fail)?;
        Ok(server)
    }

    /// The server that a command is running in.
    pub fn of(db: &Keyspace) -> &'static Self {
        db.server().downcast_ref().expect("server commands run in a server")
    }

    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.read())
    }

    /// Changes settings that need no applying, because they only record what has been done.
    pub fn record_settings(&self, change: impl FnOnce(&mut Settings)) {
        change(Arc::make_mut(&mut self.settings.write()));
    }

    /// Puts new settings into effect, all or none. Only a barrier may call this.
    pub fn reconfigure(&'static self, db: &mut Keyspace, new: Settings) -> Result<(), Refused> {
        let old = self.settings();
        self.apply(db, &old, &new).inspect_err(|_| {
            if let Err((name, cause)) = self.apply(db, &new, &old) {
                log::warn!("Could not restore the setting {name}: {cause}");
            }
        })?;
        logging::set_level(new.loglevel);
        self.observer.reconfigure(&new);
        db.change_rules(|rules| apply_settings(rules, &new));
        *self.settings.write() = Arc::new(new);
        Ok(())
    }

    /// The steps that can fail.
    fn apply(
        &'static self,
        db: &mut Keyspace,
        old: &Settings,
        new: &Settings,
    ) -> Result<(), Refused> {
        self.tls.reconfigure(old, new)?;
        self.listeners.reconfigure(old, new)?;
        replication::reconfigure(self, new);
        persistence::reconfigure(self, db, old, new)
    }

    /// Turns the recording of effects on or off, as the log and replicas need. A barrier calls this.
    pub fn update_logging(&self, db: &mut Keyspace) {
        let logging = self.persistence.needs_effects() || self.replication.needs_effects();
        db.change_rules(|rules| rules.logging = logging);
    }

    /// Has a loop run `task` at its place in the order. Tasks from one thread with one reach run in
    /// the order submitted.
    pub fn submit(&self, reach: Reach, task: Task) {
        let owner = if let Reach::Shard(shard) = reach { shard } else { 0 };
        self.loops[owner].send(Message::Task(reach, task));
    }

    /// As [`Server::submit`], and waits for the result. Loops, commands and tasks must not call it.
    pub fn run<T: Send + 'static>(
        &self,
        reach: Reach,
        task: impl FnOnce(&mut Keyspace) -> T + Send + 'static,
    ) -> T {
        let (sender, result) = crossbeam_channel::bounded(1);
        self.submit(reach, Box::new(move |db| drop(sender.send(task(db)))));
        result.recv().expect("a task always runs")
    }

    /// Has every loop look again at what it holds back: for a pause, a barrier or the log.
    pub fn wake_loops(&self) {
        self.loops.iter().for_each(|handle| handle.send(Message::Resume));
        self.applier.resume();
    }

    /// Gives a connection its id, and lists it.
    pub fn register(&self, peer: Peer, mode: Mode) -> Arc<Client> {
        let client = Client::new(self.last_client_id.fetch_add(1, Relaxed) + 1, mode, peer);
        self.clients.lock().insert(client.id, Arc::clone(&client));
        client
    }

    /// The mode of a connection that is new, or has been reset.
    pub fn fresh_mode(&self) -> Mode {
        Mode::default().with(Is::Unauthenticated, self.acl.needs_login())
    }

    /// Every connection, by id.
    pub fn clients(&self) -> Vec<Arc<Client>> {
        self.clients.lock().values().cloned().collect()
    }

    pub fn client(&self, id: u64) -> Option<Arc<Client>> {
        self.clients.lock().get(&id).cloned()
    }

    pub fn client_count(&self) -> usize {
        self.clients.lock().len()
    }

    /// Takes a connection off the list, once it is closed or about to be.
    pub fn unregister(&self, client: &Client) {
        client.close();
        self.clients.lock().remove(&client.id);
    }

    /// Closes a connection at once, from any thread. To close one after its reply, set `Is::Closing`.
    pub fn kill(&self, client: &Client) {
        self.unregister(client);
        Peer::of(client).interrupt();
    }

    /// CONFIG RESETSTAT, which is a barrier.
    pub fn reset_stats(&self) {
        let ConnectionStats { accepted, rejected, over_query_limit, over_output_limit, evicted } =
            &self.stats;
        [accepted, rejected, over_query_limit, over_output_limit, evicted]
            .iter()
            .for_each(|count| count.store(0, Relaxed));
        self.engine.thread_stats().iter().for_each(|stats| stats.reset());
        self.loops.iter().for_each(|handle| handle.traffic.reset());
        self.observer.reset_stats();
        self.replication.reset_stats();
    }
}

fn apply_settings(rules: &mut Rules, settings: &Settings) {
    settings.apply_to(rules);
    // A quick command never takes a millisecond, so only a lower threshold needs to see them all.
    rules.time_every_call = (0..1000).contains(&settings.slowlog_log_slower_than);
}
