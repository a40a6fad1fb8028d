//! The process around the server: its directory, log, limits, pid file and supervisor.

mod arguments;

use std::io;
use std::path::PathBuf;

use sd_notify::NotifyState;

use crate::net::listen::make_room_for_clients;
use crate::observe::logging;
use crate::settings::{AVAILABLE_SHARDS, Settings, Supervised};

pub use arguments::{Action, parse_arguments};

/// Readies the process for serving, and settles `shards` and `maxclients` to what the host gives.
/// It may fork, so call it before starting any thread.
pub fn prepare(settings: &mut Settings) -> Result<(), String> {
    let dir = &settings.dir;
    std::env::set_current_dir(dir).map_err(|e| format!("cannot enter {}: {e}", dir.display()))?;
    logging::start(settings).map_err(|error| {
        let file = settings.logfile.clone().unwrap_or_default();
        format!("cannot open the log file {}: {error}", file.display())
    })?;
    if runs_as_daemon(settings) {
        daemonize().map_err(|error| format!("cannot daemonize: {error}"))?;
    }
    log::info!("Shardwell {} is starting", env!("CARGO_PKG_VERSION"));
    if let Some(file) = &settings.config_file {
        log::info!("Configuration loaded from {}", file.path.display());
    }
    settings.log_inert(&Settings::default());

    let available = *AVAILABLE_SHARDS;
    if settings.shards == 0 {
        settings.shards = available;
    }
    let room = make_room_for_clients(settings);
    if room == 0 {
        return Err("the open-file limit leaves no room for clients; raise `ulimit -n`".into());
    }
    if room < settings.maxclients {
        log::warn!("maxclients is reduced to {room} by the open-file limit; raise `ulimit -n`");
        settings.maxclients = room;
    }
    Ok(())
}

/// Writes the pid file. Call it once the ports are bound, so that a second server started by
/// mistake leaves the first one's file alone.
pub fn announce_listening(settings: &Settings) {
    if let Some(path) = pid_file(settings)
        && let Err(error) = std::fs::write(&path, format!("{}\n", std::process::id()))
    {
        log::warn!("Failed to write the pid file {}: {error}", path.display());
    }
}

/// Says that the data is loaded. Scripts wait for this line of the log, and systemd for the notice.
pub fn announce_ready() {
    log::info!("Ready to accept connections");
    notify(&[NotifyState::Status("Ready to accept connections"), NotifyState::Ready]);
}

/// Removes the pid file and tells systemd. Call it once the shutdown is certain.
pub fn announce_exit(settings: &Settings) {
    notify(&[NotifyState::Stopping]);
    if let Some(path) = pid_file(settings) {
        // It may never have been written, which was logged then.
        let _ = std::fs::remove_file(path);
    }
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        log::warn!("Failed to notify systemd: {error}");
    }
}

fn runs_as_daemon(settings: &Settings) -> bool {
    let under_systemd = std::env::var_os("NOTIFY_SOCKET").is_some();
    settings.daemonize && !(under_systemd && settings.supervised != Supervised::No)
}

fn pid_file(settings: &Settings) -> Option<PathBuf> {
    let default = || runs_as_daemon(settings).then(|| "/var/run/shardwell.pid".into());
    settings.pidfile.clone().or_else(default)
}

#[allow(unsafe_code)]
fn daemonize() -> io::Result<()> {
    // SAFETY: no other thread runs yet, so the child inherits no held lock.
    if unsafe { libc::daemon(1, 0) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
