//! The main thread: periodic work that belongs to no loop, and the shutdown.

use crate::admin::shutdown::Request;
use crate::admin::{Server, info};
use crate::observe::{TICK, oom_score};
use crate::persistence;
use crate::process::shutdown;
use crate::replication;
use crossbeam_channel::Receiver;
use shardwell_engine::Reach;

/// Returns when the process is to exit. No tick may wait for a task, which a script could delay.
pub fn run(server: &'static Server, requests: &Receiver<Request>) {
    let mut was_replica = server.settings.get().replicaof.is_some();
    loop {
        if let Ok(request) = requests.recv_timeout(TICK)
            && shutdown::handle(server, request, requests)
        {
            return;
        }
        server.pause.tick();
        persistence::tick(server.persistence);
        replication::tick(server.replication);
        server.observer.tick(server.engine.memory.bytes(), info::totals(server));
        if server.observer.hot_keys().is_some_and(|session| session.is_overdue()) {
            server
                .loops
                .submit(Reach::Barrier, Box::new(|db| server.observer.stop_overdue_hot_keys(db)));
        }
        server.migrator.targets.close_old();
        server.tls.reload_if_due();
        let settings = server.settings.get();
        if std::mem::replace(&mut was_replica, settings.replicaof.is_some()) != was_replica
            && let Err((name, cause)) = oom_score::apply(&settings)
        {
            log::warn!("The score of the former role stays. {name}: {cause}");
        }
    }
}
