//! Builds each part of the server from the handles that it needs, and starts the threads.

use super::{cores, housekeeping, launch, shutdown};
use crate::acl::Acl;
use crate::admin::migrate::Migrator;
use crate::admin::{self, Server, metrics};
use crate::cluster::Cluster;
use crate::net::listen::Listeners;
use crate::net::loops::Loops;
use crate::net::pause::Pause;
use crate::net::tls::Tls;
use crate::net::transit::Transit;
use crate::observe::threads::spawn;
use crate::observe::{Observer, allocator};
use crate::persistence::{self, Persistence};
use crate::replication::{self, Replication};
use crate::runtime::applier::Applier;
use crate::runtime::event_loop::EventLoop;
use crate::runtime::lazy_free::LazyFree;
use crate::runtime::trainer::Trainer;
use crate::runtime::welcome::welcome;
use crate::runtime::{Runtime, balance};
use crate::settings::{LiveSettings, SHARES_CORES, Settings, ShardBy};
use sha2::{Digest, Sha256};
use shardwell_engine::{Dataset, Engine, Placement, Rules};

/// The parts live as long as the process.
fn leak<T>(part: T) -> &'static T {
    Box::leak(Box::new(part))
}

fn fail(error: std::io::Error) -> String {
    format!("cannot start: {error}")
}

/// Returns when the server has been shut down.
pub fn serve(settings: &'static LiveSettings) -> Result<(), String> {
    let initial = settings.get();
    allocator::configure(!initial.disable_thp);
    let seed = hash_seed(&initial)?;
    let (commands, mut rules) = (admin::table(&initial)?, Rules::default());
    let observer = leak(Observer::new(&initial, commands));
    initial.apply_to(&mut rules);
    rules.time_every_call = observer.times_every_call();
    let placement = match initial.shard_by {
        _ if initial.cluster_enabled => Placement::Slot,
        ShardBy::Tag if initial.shards > 1 => Placement::Tag,
        _ => Placement::WholeKey,
    };
    let dataset = Dataset::with_placement(initial.shards, initial.databases, seed, placement);
    let engine = Engine::new(dataset, commands, rules);
    let acl = leak(Acl::new(&initial, commands)?);
    let tls = leak(Tls::new(&initial).map_err(|(name, cause)| format!("{name}: {cause}"))?);
    let listeners = Listeners::new(&initial)?;
    let (loops, polls) = Loops::new(initial.shards).map_err(fail)?;
    let (loops, clients) = (leak(loops), leak(Default::default()));
    let pause = leak(Pause::new(loops));
    let persistence = leak(Persistence::new(engine.clone(), settings, loops, observer));
    let replication =
        leak(Replication::new(engine.clone(), settings, loops, clients, pause, tls, persistence));
    let transit = leak(Transit::new(loops));
    let open_cluster = || Cluster::open(settings, loops, pause, transit, tls, replication);
    let cluster = initial.cluster_enabled.then(open_cluster).transpose()?.map(leak);
    let lazy_free = leak(LazyFree::start().map_err(fail)?);
    let trainer = leak(Trainer::start().map_err(fail)?);
    let (shutdown, shutdown_requests) = crossbeam_channel::unbounded();
    shutdown::forward_signals(shutdown.clone()).map_err(fail)?;
    let server = leak(Server {
        engine: engine.clone(),
        settings,
        acl,
        observer,
        loops,
        clients,
        pause,
        tls,
        persistence,
        replication,
        cluster,
        lazy_free,
        trainer,
        listeners,
        migrator: leak(Migrator::new(settings, tls, loops, transit)),
        shutdown,
    });
    let runtime = leak(Runtime {
        engine,
        settings,
        acl,
        observer,
        loops,
        clients,
        pause,
        transit,
        persistence,
        replication,
        lazy_free,
        trainer,
    });

    admin::bind(server);
    start_loops(runtime, polls).map_err(fail)?;
    log::info!("Running {} shard(s), on port {}", initial.shards, initial.port);
    log::info!("Server initialized");
    launch::announce_listening(&initial);
    metrics::start(server)?;
    replication::start(replication, Applier::new(runtime))?;
    cluster.inspect(|cluster| cluster.prepare(&server.engine));
    persistence::start(persistence, |outcome| after_load(server, outcome))?;
    let accept =
        || server.listeners.accept_forever(|socket, kind| welcome(runtime, tls, socket, kind));
    spawn("acceptor", accept).map_err(fail)?;
    let (to_main, relayed) = crossbeam_channel::unbounded();
    spawn("shutdown", move || shutdown::relay(server, &shutdown_requests, &to_main))
        .map_err(fail)?;
    housekeeping::run(server, &relayed);
    Ok(())
}

fn hash_seed(settings: &Settings) -> Result<u64, String> {
    match &settings.hash_seed {
        Some(text) => Ok(u64::from_le_bytes(Sha256::digest(text).as_chunks().0[0])),
        None => getrandom::u64().map_err(|error| format!("cannot seed the hash function: {error}")),
    }
}

fn start_loops(runtime: &'static Runtime, polls: Vec<mio::Poll>) -> std::io::Result<()> {
    let settings = runtime.settings.get();
    let cores = cores::choose(&settings);
    for (index, poll) in polls.into_iter().enumerate() {
        let core = cores.get(index).copied().filter(|_| settings.pin_threads);
        spawn(format!("loop-{index}"), move || EventLoop::run(runtime, index, poll, core))?;
    }
    if settings.shards > 1 && !settings.spread_connections {
        // Under a quota, unpinned loops move among more cores than there are loops.
        let stays = settings.pin_threads || !*SHARES_CORES;
        let cores: Vec<_> = cores.iter().filter(|_| stays).map(|core| core.id).collect();
        spawn("balancer", move || balance::run(runtime.loops, &cores))?;
    }
    Ok(())
}

fn after_load(server: &Server, outcome: Result<(), String>) {
    let join = |()| server.cluster.map_or(Ok(()), Cluster::start).map_err(fail);
    if let Err(cause) = outcome.and_then(join) {
        log::error!("Cannot load the data: {cause}");
        eprintln!("shardwell: cannot load the data: {cause}");
        shutdown::clean_up(server);
        std::process::exit(1);
    }
    launch::announce_ready(&server.settings.get());
}
