//! Listening sockets, and the thread that accepts connections and gives them to loops.

use crate::net::connection::Connection;
use crate::net::peer::Peer;
use crate::net::transport::Link;
use crate::runtime::event_loop::Message;
use crate::server::{Refused, Server};
use crate::settings::{BindAddress, Settings};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use parking_lot::Mutex;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};
use std::io::{self, ErrorKind, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const FULL: &[u8] = b"-ERR max number of clients reached\r\n";
const PROTECTED: &[u8] = b"-DENIED Redis is running in protected mode because protected mode is enabled and no password is \
set for the default user. In this mode connections are only accepted from the loopback interface. To accept others, set a \
password with 'requirepass' or ACL SETUSER, or turn 'protected-mode' off.\r\n";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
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
        match bind_tcp(address, port, settings.tcp_backlog) {
            Err(error) if address.optional && is_absent(&error) => None,
            bound => Some(
                bound.map_err(|error| format!("cannot listen on {}:{port}: {error}", address.host)),
            ),
        }
    });
    bound.collect()
}

fn bind_tcp(address: &BindAddress, port: u16, backlog: u32) -> io::Result<Socket> {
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
    socket.bind(&address.into())?;
    socket.listen(backlog as i32)?;
    Ok(socket)
}

fn bind_unix(path: &Path, settings: &Settings) -> io::Result<Socket> {
    // A crash leaves its socket behind. Any other file is not ours to remove.
    if path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
        std::fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    if settings.unixsocketperm.0 != 0 {
        std::fs::set_permissions(path, PermissionsExt::from_mode(settings.unixsocketperm.0))?;
    }
    socket.listen(settings.tcp_backlog as i32)?;
    Ok(socket)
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
        Ok(listeners)
    }

    pub fn reconfigure(&self, old: &Settings, new: &Settings) -> Result<(), Refused> {
        if (&old.bind, old.port, old.tls_port) == (&new.bind, new.port, new.tls_port) {
            return Ok(());
        }
        self.bind_ports(new).map_err(|(port_name, cause)| {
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

    pub fn accept_forever(&self, server: &'static Server) {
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
                            welcome(server, socket, kind)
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

fn welcome(server: &'static Server, socket: Socket, kind: Kind) -> io::Result<()> {
    let settings = server.settings();
    if kind != Kind::Unix && settings.tcp_keepalive > 0 {
        let idle = Duration::from_secs(settings.tcp_keepalive.min(i16::MAX as u64));
        let interval = (idle / 3).max(Duration::from_secs(1));
        socket.set_tcp_keepalive(
            &TcpKeepalive::new().with_time(idle).with_interval(interval).with_retries(3),
        )?;
    }
    let tls = (kind == Kind::Tls).then(|| server.tls.accept()).transpose()?;
    let mut link = Link::new(socket, tls.map(Into::into));
    let peer = Peer::new(server, &link);
    let is_protected = settings.protected_mode && !peer.is_local && server.acl.is_open();
    if is_protected || server.client_count() >= settings.maxclients {
        server.stats.rejected.fetch_add(1, Relaxed);
        return link.write_all(if is_protected { PROTECTED } else { FULL });
    }
    server.stats.accepted.fetch_add(1, Relaxed);
    let client = server.register(peer, server.fresh_mode());
    let home = crate::runtime::balance::home_for(server, client.id);
    server.loops[home].send(Message::Arrive(Box::new(Connection::new(link, client))));
    Ok(())
}
