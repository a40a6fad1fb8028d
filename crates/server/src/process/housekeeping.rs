//! The main thread: periodic work that belongs to no loop, and the shutdown.

use crate::persistence;
use crate::process::shutdown;
use crate::replication;
use crate::server::Server;
use std::time::Duration;

pub const TICK: Duration = Duration::from_millis(100);

/// Returns when the process is to exit. No tick may wait for a task, which a script could delay.
pub fn run(server: &'static Server) {
    loop {
        if let Ok(request) = server.shutdown.receiver.recv_timeout(TICK)
            && shutdown::handle(server, request)
        {
            return;
        }
        server.pause.tick(server);
        persistence::tick(server);
        replication::tick(server);
        server.observer.tick(server);
        server.idle_targets.close_old();
    }
}
