//! Listening sockets.

use crate::settings::{BindAddress, Refused, Settings};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use parking_lot::Mutex;
use socket2::{Domain, SockAddr, Socket, Type};
use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

/// Descriptors kept free of clients: listeners, the log, snapshots and replication.
const RESERVED_FILES: usize = 32;
/// A shard's loop needs an epoll instance, a waker and the claim on its core, and the shard up to
/// three data files.
const RESERVED_FILES_PER_SHARD: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tcp,
    Tls,
    Unix,
}

pub struct Listeners {
    poll: Mutex<Poll>,
    registry: Registry,
    sockets: Mutex<Vec<(Socket, Kind)>>,
}

/// Listens on `port` at each of the `bind` addresses. The sockets do not block.
pub fn bind_all(settings: &Settings, port: u16) -> Result<Vec<Socket>, String> {
    let is_absent = |error: &io::Error| {
        matches!(
            error.raw_os_error(),
            Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT | libc::EPROTONOSUPPORT)
        )
    };
    let bound = settings.bind.iter().filter(|_| port != 0).filter_map(|address| {
        match bind_tcp(address, port, settings) {
            Err(error) if address.optional && is_absent(&error) => None,
            bound => Some(
                bound.map_err(|error| format!("cannot listen on {}:{port}: {error}", address.host)),
            ),
        }
    });
    bound.collect()
}

fn bind_tcp(address: &BindAddress, port: u16, settings: &Settings) -> io::Result<Socket> {
    let host = match &*address.host {
        "*" => "0.0.0.0",
        "::*" => "::",
        host => host,
    };
    let address = (host, port)
        .to_socket_addrs()?
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this.
    socket.set_tcp_nodelay(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(true)?;
    }
    if settings.socket_mark_id != 0 {
        let marked = socket.set_mark(settings.socket_mark_id);
        marked.map_err(|error| io::Error::other(format!("socket-mark-id: {error}")))?;
    }
    socket.bind(&address.into())?;
    socket.listen(settings.tcp_backlog as i32)?;
    Ok(socket)
}

fn bind_unix(path: &Path, settings: &Settings) -> io::Result<Socket> {
    let open = || Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None);
    let address = SockAddr::unix(path)?;
    let group = settings.unixsocketgroup.as_deref().map(group_id).transpose()?;
    // A crash leaves its socket behind. A live one, or any other file, is not ours to remove.
    if path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
        match open()?.connect(&address).map_err(|error| error.kind()) {
            Ok(()) | Err(ErrorKind::WouldBlock) => {
                return Err(io::Error::other("a running server is listening there"));
            }
            Err(ErrorKind::ConnectionRefused) => std::fs::remove_file(path)?,
            Err(other) => return Err(other.into()),
        }
    }
    let socket = open()?;
    socket.bind(&address)?;
    if group.is_some() {
        let given = std::os::unix::fs::lchown(path, None, group);
        given.map_err(|error| io::Error::other(format!("unixsocketgroup: {error}")))?;
    }
    if settings.unixsocketperm.0 != 0 {
        std::fs::set_permissions(path, PermissionsExt::from_mode(settings.unixsocketperm.0))?;
    }
    socket.listen(settings.tcp_backlog as i32)?;
    Ok(socket)
}

#[allow(unsafe_code)]
fn group_id(name: &str) -> io::Result<u32> {
    // SAFETY: the result is null or a static entry, and no other thread looks up groups.
    let group = unsafe { libc::getgrnam(CString::new(name)?.as_ptr()).as_ref() };
    let id = group.map(|group| group.gr_gid).or_else(|| name.parse().ok());
    id.ok_or_else(|| io::Error::other(format!("unixsocketgroup: there is no group {name}")))
}

impl Listeners {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let poll = Poll::new().map_err(|error| error.to_string())?;
        let registry = poll.registry().try_clone().map_err(|error| error.to_string())?;
        let listeners = Self { poll: poll.into(), registry, sockets: Mutex::default() };
        listeners.bind_ports(settings).map_err(|(_, cause)| cause)?;
        if let Some(path) = &settings.unixsocket {
            let added =
                bind_unix(path, settings).and_then(|socket| listeners.add(socket, Kind::Unix));
            added.map_err(|error| format!("cannot listen on {}: {error}", path.display()))?;
        }
        if listeners.sockets.lock().is_empty() {
            return Err(
                "configured to listen nowhere: set `port`, `tls-port` or `unixsocket`".into()
            );
        }
        listeners.log_addresses();
        Ok(listeners)
    }

    fn log_addresses(&self) {
        let (mut shown, mut is_local) = (Vec::new(), true);
        for (socket, kind) in self.sockets.lock().iter() {
            let Ok(address) = socket.local_addr() else { continue };
            shown.extend(address.as_pathname().map(|path| path.display().to_string()));
            if let Some(address) = address.as_socket() {
                is_local &= address.ip().is_loopback();
                shown.push(format!("{address}{}", if *kind == Kind::Tls { " (TLS)" } else { "" }));
            }
        }
        log::info!("Listening on {}", shown.join(", "));
        if is_local {
            log::info!(
                "Only this host can connect. To let others in, set `bind` (`* -::*` is every \
                 address) and `requirepass`"
            );
        }
    }

    pub fn reconfigure(&self, old: &Settings, new: &Settings) -> Result<(), Refused> {
        if (&old.bind, old.port, old.tls_port) == (&new.bind, new.port, new.tls_port) {
            return Ok(());
        }
        self.bind_ports(new).map(|()| self.log_addresses()).map_err(|(port_name, cause)| {
            log::warn!("{cause}");
            if old.bind == new.bind {
                (port_name, "Unable to listen on this port".into())
            } else {
                ("bind", "Failed to bind to specified addresses.".into())
            }
        })
    }

    fn bind_ports(&self, settings: &Settings) -> Result<(), Refused> {
        self.sockets.lock().retain(|(_, kind)| *kind == Kind::Unix);
        for (name, port, kind) in
            [("port", settings.port, Kind::Tcp), ("tls-port", settings.tls_port, Kind::Tls)]
        {
            for socket in bind_all(settings, port).map_err(|cause| (name, cause))? {
                self.add(socket, kind).map_err(|error| (name, error.to_string()))?;
            }
        }
        Ok(())
    }

    fn add(&self, socket: Socket, kind: Kind) -> io::Result<()> {
        let mut sockets = self.sockets.lock();
        self.registry.register(&mut SourceFd(&socket.as_raw_fd()), Token(0), Interest::READABLE)?;
        sockets.push((socket, kind));
        Ok(())
    }

    pub fn remove_socket_file(&self, settings: &Settings) {
        if let Some(Err(error)) = settings.unixsocket.as_ref().map(std::fs::remove_file) {
            log::warn!("Failed to remove the Unix socket: {error}");
        }
    }

    pub fn accept_forever(&self, welcome: impl Fn(Socket, Kind) -> io::Result<()>) {
        let (mut poll, mut events, mut retry_after) =
            (self.poll.lock(), Events::with_capacity(16), None);
        loop {
            // An interrupted wait only means looking at the sockets early.
            let _ = poll.poll(&mut events, retry_after);
            let failure = loop {
                let accept = |(socket, kind): &(Socket, Kind)| {
                    socket
                        .accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
                        .map(|(socket, _)| (socket, *kind))
                };
                let attempts: Vec<_> = self.sockets.lock().iter().map(accept).collect();
                let (mut has_accepted, mut failure) = (false, None);
                for attempt in attempts {
                    match attempt {
                        Ok((socket, kind)) => {
                            has_accepted = true;
                            welcome(socket, kind)
                                .unwrap_or_else(|error| log::debug!("Accepting a client: {error}"));
                        }
                        Err(error) if error.kind() != ErrorKind::WouldBlock => {
                            failure = Some(error)
                        }
                        Err(_) => {}
                    }
                }
                if !has_accepted {
                    break failure;
                }
            };
            // Out of descriptors, say: the waiting connections raise no new event, so look again soon.
            if let (Some(error), None) = (&failure, retry_after) {
                log::warn!("Cannot accept a connection: {error}");
            }
            retry_after = failure.map(|_| Duration::from_millis(50));
        }
    }
}

/// Raises the open-file limit for `maxclients` as far as allowed. Returns how many clients fit.
#[allow(unsafe_code)]
pub fn make_room_for_clients(settings: &Settings) -> usize {
    let reserved = (RESERVED_FILES + RESERVED_FILES_PER_SHARD * settings.shards) as libc::rlim_t;
    let wanted = settings.maxclients as libc::rlim_t + reserved;
    let mut limit = libc::rlimit { rlim_cur: wanted, rlim_max: wanted };
    // SAFETY: the pointer is to a live `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    // Only a privileged process may pass its hard limit; any other settles for that.
    for soft in [wanted, wanted.min(limit.rlim_max)] {
        let raised = libc::rlimit { rlim_cur: soft, rlim_max: limit.rlim_max.max(soft) };
        // SAFETY: the pointer is to a live `rlimit`.
        if limit.rlim_cur < soft && unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0 {
            limit = raised;
        }
    }
    // Half of the general reserve is for rare uses, and goes to clients if few would fit otherwise.
    let (usable, spare) = (limit.rlim_cur.min(wanted), RESERVED_FILES as libc::rlim_t / 2);
    let with_spare = (usable + spare).saturating_sub(reserved).min(spare);
    usable.saturating_sub(reserved).max(with_spare) as usize
}
