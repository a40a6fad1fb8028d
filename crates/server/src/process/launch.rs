//! The process around the server: its directory, log, limits, pid file and supervisor.

mod arguments;
mod daemon;

use std::fs::{self, File};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;

use super::cores;
use crate::net::listen::make_room_for_clients;
use crate::observe::{logging, oom_score};
use crate::settings::{AVAILABLE_SHARDS, LiveSettings, Settings, Supervised};

pub use arguments::{Action, parse_arguments};

/// Readies the process for serving, and settles `shards` and `maxclients` to what the host gives.
/// It may fork, so call it before starting any thread.
pub fn prepare(live: &'static LiveSettings) -> Result<(), String> {
    let mut settings = Settings::clone(&live.get());
    let dir = &settings.dir;
    std::env::set_current_dir(dir).map_err(|e| format!("cannot enter {}: {e}", dir.display()))?;
    logging::start(live).map_err(|error| {
        let file = settings.logfile.clone().unwrap_or_default();
        format!("cannot open the log file {}: {error}", file.display())
    })?;
    if std::env::args_os().skip(1).any(|word| arguments::introduces_secret(word.as_bytes()))
        && let Err(error) = erase_arguments()
    {
        log::warn!("A password stays visible on the command line: {error}");
    }
    if runs_as_daemon(&settings) {
        daemon::fork().map_err(|error| format!("cannot daemonize: {error}"))?;
    }
    log::info!("Shardwell {} is starting", env!("CARGO_PKG_VERSION"));
    if let Some(file) = &settings.config_file {
        log::info!("Configuration loaded from {}", file.path.display());
    }
    settings.log_inert(&Settings::default());

    oom_score::apply(&settings).map_err(|(name, cause)| format!("{name}: {cause}"))?;
    if let Some(Err(error)) = settings.server_cpulist.as_ref().map(|it| cores::confine_to(&it.cpus))
    {
        log::warn!("server-cpulist names no CPU that the server may run on: {error}");
    }
    let available = *AVAILABLE_SHARDS;
    if settings.shards == 0 {
        settings.shards = available;
    }
    if settings.cluster_enabled {
        if settings.replicaof.is_some() {
            return Err("replicaof is not allowed in cluster mode: use CLUSTER REPLICATE".into());
        }
        settings.databases = 1;
    }
    let room = make_room_for_clients(&settings);
    if room == 0 {
        return Err("the open-file limit leaves no room for clients; raise `ulimit -n`".into());
    }
    if room < settings.maxclients {
        log::warn!("maxclients is reduced to {room} by the open-file limit; raise `ulimit -n`");
        settings.maxclients = room;
    }
    live.record(|live| *live = settings);
    Ok(())
}

/// Leaves `ps` only the program's name to show.
fn erase_arguments() -> io::Result<()> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    // The arguments start at the address in field 48, and the name in field 2 may hold spaces.
    let start = stat.rsplit(')').next().and_then(|fields| fields.split_whitespace().nth(45));
    let start: u64 =
        start.and_then(|field| field.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
    let mut lengths = std::env::args_os().map(|word| word.len() + 1);
    let (name, rest) = (lengths.next().unwrap_or(0), lengths.sum());
    let memory = File::options().write(true).open("/proc/self/mem")?;
    memory.write_all_at(&vec![0; rest], start + name as u64)
}

/// Writes the pid file. Call it once the ports are bound, so that a second server started by
/// mistake leaves the first one's file alone.
pub fn announce_listening(settings: &Settings) {
    if let Some(path) = pid_file(settings)
        && let Err(error) = fs::write(&path, format!("{}\n", std::process::id()))
    {
        log::warn!("Failed to write the pid file {}: {error}", path.display());
    }
}

/// Says that the data is loaded. Scripts wait for these lines of the log, which are Redis's.
pub fn announce_ready(settings: &Settings) {
    for (kind, is_open) in [
        ("tcp", settings.port != 0),
        ("unix", settings.unixsocket.is_some()),
        ("tls", settings.tls_port != 0),
    ] {
        if is_open {
            log::info!("Ready to accept connections {kind}");
        }
    }
    notify("STATUS=Ready to accept connections\nREADY=1\n");
    if let Err(error) = daemon::release_parent() {
        log::warn!("Failed to leave the terminal: {error}");
    }
}

/// Removes the pid file and tells systemd. Call it once the shutdown is certain.
pub fn announce_exit(settings: &Settings) {
    notify("STOPPING=1\n");
    if let Some(path) = pid_file(settings) {
        // It may never have been written, which was logged then.
        let _ = fs::remove_file(path);
    }
}

/// Speaks systemd's protocol, in which a leading `@` marks an abstract socket.
fn notify(message: &str) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&socket),
    };
    let send = |address| UnixDatagram::unbound()?.send_to_addr(message.as_bytes(), &address);
    if let Err(error) = address.and_then(send) {
        log::warn!("Failed to notify the supervisor at {}: {error}", socket.display());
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
