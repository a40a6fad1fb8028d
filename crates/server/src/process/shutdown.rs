//! Stopping the server, by SHUTDOWN or a signal.
//!
//! Invariant: writes are paused before the last save, so none is acknowledged and then lost.

use crate::admin::Server;
use crate::admin::shutdown::{FAILED, Request};
use crate::cluster::Cluster;
use crate::net::pause::{Paused, Purpose};
use crate::observe::threads::spawn;
use crate::persistence;
use crate::process::launch;
use crate::settings::{Settings, ShutdownFlags};
use crossbeam_channel::{Receiver, Sender};
use shardwell_engine::{Client, Reach};
use shardwell_resp::Reply;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use std::sync::Arc;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(20);

pub fn forward_signals(requests: Sender<Request>) -> std::io::Result<()> {
    // The last two are caught only so that neither a closed terminal nor a file at its size limit
    // ends the server.
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP, SIGXFSZ])?;
    spawn("signals", move || {
        let stops = signals.forever().filter(|signal| matches!(*signal, SIGTERM | SIGINT));
        stops.for_each(|signal| drop(requests.send(Request::Signal(signal))));
    })
}

fn flags_for(signal: i32, settings: &Settings) -> ShutdownFlags {
    if signal == SIGINT { settings.shutdown_on_sigint } else { settings.shutdown_on_sigterm }
}

/// Passes requests on to the main thread, where any step of a shutdown may wait for ever behind a
/// script. So once NOSAVE has been asked for, this ends the process as soon as a script is busy.
pub fn relay(server: &'static Server, requests: &Receiver<Request>, main: &Sender<Request>) {
    let mut is_nosave = false;
    loop {
        let patience = if is_nosave { POLL } else { Duration::MAX };
        if let Ok(request) = requests.recv_timeout(patience) {
            is_nosave = match &request {
                Request::Signal(signal) => {
                    is_nosave || flags_for(*signal, &server.settings.get()).nosave
                }
                Request::Command(_, flags) => is_nosave || flags.nosave,
                Request::Abort(_) => false,
            };
            drop(main.send(request));
        }
        // No new command starts while a script is busy, so there is nothing to pause.
        if is_nosave && server.engine.is_busy() {
            log::warn!("Shutting down without waiting for the busy script");
            if let Err(cause) = persistence::shut_down(server.persistence, false) {
                log::warn!("Exiting in spite of this: {cause}");
            }
            prepare_exit(server);
            std::process::exit(0);
        }
    }
}

/// Returns whether the process is to exit.
pub fn handle(server: &'static Server, request: Request, later: &Receiver<Request>) -> bool {
    let settings = server.settings.get();
    let (flags, mut askers) = match request {
        Request::Signal(signal) => (flags_for(signal, &settings), Vec::new()),
        Request::Command(client, flags) => (flags, vec![client]),
        Request::Abort(client) => {
            client.resume(|reply| reply.error("ERR No shutdown in progress."));
            return false;
        }
    };
    let owns_slots = |cluster: &'static Cluster| cluster.lock().node.view().myself().is_voter();
    if flags.safe && !flags.force && server.cluster.is_some_and(owns_slots) {
        log::warn!("A safe shutdown is refused, since this node owns slots");
        askers.iter().for_each(|client| _ = client.resume(|reply| reply.error(FAILED.as_bytes())));
        return false;
    }
    log::warn!("Shutting down");
    server.loops.run(Reach::Barrier, |db| {
        server.pause.start(db, Purpose::Shutdown, Paused::Writes, i64::MAX)
    });
    let patience = Duration::from_secs(if flags.now { 0 } else { settings.shutdown_timeout });
    let save = flags.save || !flags.nosave && !settings.save.is_empty();
    let outcome = wait_for_replicas(server, later, patience, &mut askers).map(|()| {
        if flags.failover {
            hand_over(server);
        }
        persistence::shut_down(server.persistence, save)
    });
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
    if let Some(Err(error)) = server.cluster.map(Cluster::save) {
        log::warn!("Cannot sync nodes.conf: {error}");
    }
    prepare_exit(server);
    true
}

/// Waits, for a few seconds at most, until a replica has taken over this node's slots.
fn hand_over(server: &'static Server) {
    let Some(cluster) = server.cluster else { return };
    if !server.replication.lock().replicas_have_caught_up() {
        log::warn!("There is no failover, since a replica lags");
        return;
    }
    server.loops.run(Reach::Barrier, |db| cluster.change(db, |node, _| node.resign()));
    while cluster.lock().node.is_resigning() {
        std::thread::sleep(POLL);
    }
    // The role must follow before the last save records it.
    server.loops.run(Reach::Barrier, |db| cluster.change(db, |_, _| ()));
}

fn prepare_exit(server: &Server) {
    clean_up(server);
    log::warn!("Shardwell is now ready to exit");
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
        match later.recv_timeout(POLL) {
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
