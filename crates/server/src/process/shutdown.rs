//! Stopping the server, by SHUTDOWN or a signal.
//!
//! Invariant: writes are paused before the last save, so none is acknowledged and then lost.

use crate::admin::Server;
use crate::admin::shutdown::{FAILED, Request};
use crate::net::pause::{Paused, Purpose};
use crate::observe::threads::spawn;
use crate::persistence;
use crate::process::launch;
use crossbeam_channel::{Receiver, Sender};
use shardwell_engine::{Client, Reach};
use shardwell_resp::Reply;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub fn forward_signals(requests: Sender<Request>) -> std::io::Result<()> {
    // The last two are caught only so that neither a closed terminal nor a file at its size limit
    // ends the server.
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP, SIGXFSZ])?;
    spawn("signals", move || {
        let stops = signals.forever().filter(|signal| matches!(*signal, SIGTERM | SIGINT));
        stops.for_each(|signal| drop(requests.send(Request::Signal(signal))));
    })
}

/// Returns whether the process is to exit.
pub fn handle(server: &'static Server, request: Request, later: &Receiver<Request>) -> bool {
    let settings = server.settings.get();
    let (flags, mut askers) = match request {
        Request::Signal(SIGINT) => (settings.shutdown_on_sigint, Vec::new()),
        Request::Signal(_) => (settings.shutdown_on_sigterm, Vec::new()),
        Request::Command(client, flags) => (flags, vec![client]),
        Request::Abort(client) => {
            client.resume(|reply| reply.error("ERR No shutdown in progress."));
            return false;
        }
    };
    log::warn!("Shutting down");
    // A busy script holds every shard, so nothing else is written, and nothing can be paused.
    let is_busy = flags.nosave && server.engine.is_busy();
    if !is_busy {
        server.loops.run(Reach::Barrier, |db| {
            server.pause.start(db, Purpose::Shutdown, Paused::Writes, i64::MAX)
        });
    }
    let patience =
        Duration::from_secs(if flags.now || is_busy { 0 } else { settings.shutdown_timeout });
    let save = flags.save || !flags.nosave && !settings.save.is_empty();
    let outcome = wait_for_replicas(server, later, patience, &mut askers)
        .map(|()| persistence::shut_down(server.persistence, save));
    match outcome {
        Ok(Err(cause)) if flags.force || flags.nosave => {
            log::warn!("Exiting in spite of this: {cause}")
        }
        Ok(Ok(())) => {}
        Ok(Err(cause)) | Err(cause) => {
            log::warn!("The shutdown is called off: {cause}");
            server.loops.run(Reach::Barrier, |db| server.pause.end(db, Purpose::Shutdown));
            askers
                .iter()
                .for_each(|client| _ = client.resume(|reply| reply.error(FAILED.as_bytes())));
            return false;
        }
    }
    clean_up(server);
    log::warn!("Shardwell is now ready to exit");
    true
}

/// Removes what tells others that the server is running.
pub fn clean_up(server: &Server) {
    let settings = server.settings.get();
    launch::announce_exit(&settings);
    server.listeners.remove_socket_file(&settings);
}

fn wait_for_replicas(
    server: &'static Server,
    later: &Receiver<Request>,
    patience: Duration,
    askers: &mut Vec<Arc<Client>>,
) -> Result<(), String> {
    let began = Instant::now();
    while began.elapsed() < patience && !server.replication.lock().replicas_have_caught_up() {
        match later.recv_timeout(Duration::from_millis(20)) {
            Ok(Request::Abort(client)) => {
                client.resume(Reply::ok);
                return Err("SHUTDOWN ABORT".into());
            }
            Ok(Request::Command(_, flags)) if flags.now => break,
            Ok(Request::Command(client, _)) => askers.push(client),
            Ok(Request::Signal(_)) => break,
            Err(_) => {}
        }
    }
    Ok(())
}
