//! Stopping the server, by SHUTDOWN or a signal.
//!
//! Invariant: writes are paused before the last save, so none is acknowledged and then lost.

use crate::persistence;
use crate::process::launch;
use crate::replication;
use crate::runtime::pause::{Paused, Purpose};
use crate::server::Server;
use crate::settings::ShutdownFlags;
use crate::threads::spawn;
use crossbeam_channel::{Receiver, Sender};
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Client, Command, Error, Keyspace, Reach, Result, Scope};
use shardwell_resp::Reply;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use std::sync::Arc;
use std::time::{Duration, Instant};

const FAILED: Error = Error::fixed("ERR Errors trying to SHUTDOWN. Check logs.");

pub enum Request {
    Signal(i32),
    Command(Arc<Client>, ShutdownFlags),
    Abort(Arc<Client>),
}

pub struct Requests {
    sender: Sender<Request>,
    pub receiver: Receiver<Request>,
}

impl Requests {
    pub fn on_signals() -> std::io::Result<Self> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        // The last two are caught only so that neither a closed terminal nor a file at its size limit
        // ends the server.
        let (mut signals, signalled) = (
            signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP, SIGXFSZ])?,
            sender.clone(),
        );
        spawn("signals", move || {
            signals
                .forever()
                .filter(|signal| matches!(*signal, SIGTERM | SIGINT))
                .for_each(|signal| drop(signalled.send(Request::Signal(signal))));
        })?;
        Ok(Self { sender, receiver })
    }
}

pub const COMMANDS: &[Command] = &[Command::new("shutdown", -1, shutdown)
    .flags(&[Admin, NoScript, Loading, Stale, NoMulti, AllowBusy, Suspends])
    .scope(Scope::Connection)
    .doc(
        "1.0.0",
        "[NOSAVE|SAVE] [NOW] [FORCE] [ABORT]",
        "Saves if so configured, and stops the server.",
    )];

fn shutdown(db: &mut Keyspace, args: &mut Args, _: &mut Reply) -> Result<()> {
    let (mut flags, mut abort) = (ShutdownFlags::default(), false);
    while let Some(keyword) = args.keyword() {
        match &*keyword {
            b"SAVE" => flags.save = true,
            b"NOSAVE" => flags.nosave = true,
            b"NOW" => flags.now = true,
            b"FORCE" => flags.force = true,
            b"ABORT" => abort = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    if flags.save && flags.nosave || abort && args.total() > 2 {
        return Err(Error::SYNTAX);
    }
    if let Some(busy) =
        db.engine().with_busy_script(|script| script.as_ref().map(|script| script.error()))
        && !flags.nosave
    {
        return Err(busy);
    }
    let request =
        if abort { Request::Abort(db.suspend()) } else { Request::Command(db.suspend(), flags) };
    Server::of(db).shutdown.sender.send(request).or(Err(FAILED))
}

/// Returns whether the process is to exit.
pub fn handle(server: &'static Server, request: Request) -> bool {
    let settings = server.settings();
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
        server.run(Reach::Barrier, |db| {
            server.pause.start(db, Purpose::Shutdown, Paused::Writes, i64::MAX)
        });
    }
    let patience =
        Duration::from_secs(if flags.now || is_busy { 0 } else { settings.shutdown_timeout });
    let save = flags.save || !flags.nosave && !settings.save.is_empty();
    let outcome = wait_for_replicas(server, patience, &mut askers)
        .map(|()| persistence::shut_down(server, save));
    match outcome {
        Ok(Err(cause)) if flags.force || flags.nosave => {
            log::warn!("Exiting in spite of this: {cause}")
        }
        Ok(Ok(())) => {}
        Ok(Err(cause)) | Err(cause) => {
            log::warn!("The shutdown is called off: {cause}");
            server.run(Reach::Barrier, |db| server.pause.end(db, Purpose::Shutdown));
            askers
                .iter()
                .for_each(|client| _ = client.resume(|reply| reply.error(FAILED.as_bytes())));
            return false;
        }
    }
    launch::announce_exit(&settings);
    server.listeners.remove_socket_file(&settings);
    log::warn!("Shardwell is now ready to exit");
    true
}

fn wait_for_replicas(
    server: &'static Server,
    patience: Duration,
    askers: &mut Vec<Arc<Client>>,
) -> Result<(), String> {
    let began = Instant::now();
    while began.elapsed() < patience && !replication::replicas_have_caught_up(server) {
        match server.shutdown.receiver.recv_timeout(Duration::from_millis(20)) {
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
