//! A connected socket, with or without TLS.
//!
//! Invariant: bytes that `write` has accepted are sent in order, by it or by a later `flush`.

mod ring;

pub use ring::{MAX_SOCKETS, READ_BYTES, Ring};

use crate::net::tls::{Tls, TlsStream};
use crate::settings::{CertificateField, Settings};
use openssl::ssl::Ssl;
use socket2::{Domain, Socket, Type};
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

/// On a loop it does not block. `Read` and `Write` follow the socket's mode and timeouts.
pub enum Link {
    Plain(Socket),
    Tls(Box<TlsStream>),
}

/// What one read brought.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Received {
    /// There may be more.
    Some,
    /// All that there was, which may be nothing. The next bytes will raise an event.
    All,
    End,
}

impl Received {
    /// The outcome of a read of at most `most` bytes.
    #[inline]
    pub fn of(count: io::Result<usize>, most: usize) -> Self {
        match count {
            Ok(0) => Self::End,
            // A short read emptied the socket, so no call is spent on finding that out.
            Ok(count) if count < most => Self::All,
            Ok(_) => Self::Some,
            Err(error) => outcome_of(error),
        }
    }
}

/// Connects to another server, and returns a link that blocks for at most `timeout` at a time.
pub fn dial(
    settings: &Settings,
    tls: Option<&Tls>,
    (host, port): (&str, u16),
    timeout: Duration,
) -> io::Result<Link> {
    let connect = |address: SocketAddr| {
        let socket = socket_towards(settings, address)?;
        socket.connect_timeout(&address.into(), timeout).map(|()| socket)
    };
    let mut outcome = Err(io::Error::new(ErrorKind::NotFound, "the host has no address"));
    for address in (host, port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| connect(address));
    }
    let mut link = Link::new(outcome?, tls.map(|tls| tls.connect(host)).transpose()?)?;
    link.block_for(timeout)?;
    if let Link::Tls(stream) = &mut link {
        stream.handshake()?;
    }
    Ok(link)
}

/// A socket that is ready to connect to `address`, from `bind-source-addr`.
pub fn socket_towards(settings: &Settings, address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_tcp_nodelay(true)?;
    if let Some(source) = &settings.bind_source_addr {
        let bind = || {
            let mut sources = (source.as_str(), 0).to_socket_addrs()?;
            let source = sources.find(|source| source.is_ipv4() == address.is_ipv4());
            socket.bind(&source.ok_or(ErrorKind::AddrNotAvailable)?.into())
        };
        bind().map_err(|error| io::Error::other(format!("bind-source-addr {source}: {error}")))?;
    }
    Ok(socket)
}

impl Link {
    /// Until a TLS handshake is over, which takes calls of `receive`, a write would block.
    pub fn new(socket: Socket, tls: Option<Ssl>) -> io::Result<Self> {
        Ok(match tls {
            None => Self::Plain(socket),
            Some(ssl) => Self::Tls(TlsStream::new(socket, ssl)?.into()),
        })
    }

    pub fn socket(&self) -> &Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.socket(),
        }
    }

    pub fn fd(&self) -> RawFd {
        self.socket().as_raw_fd()
    }

    /// The descriptor, if bytes go through it as they are.
    #[inline]
    pub fn plain_fd(&self) -> Option<RawFd> {
        match self {
            Self::Plain(socket) => Some(socket.as_raw_fd()),
            Self::Tls(_) => None,
        }
    }

    pub fn block_for(&self, timeout: Duration) -> io::Result<()> {
        self.socket().set_nonblocking(false)?;
        self.socket().set_read_timeout(Some(timeout))?;
        self.socket().set_write_timeout(Some(timeout))
    }

    /// Whether TLS holds bytes that the socket has not taken yet.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        matches!(self, Self::Tls(stream) if stream.has_unsent())
    }

    /// Adds about `most` bytes to `buffer`, without blocking. An error counts as the end.
    #[inline]
    #[allow(unsafe_code)]
    pub fn receive(&mut self, buffer: &mut Vec<u8>, most: usize) -> Received {
        match self {
            Self::Plain(socket) => {
                buffer.reserve(most);
                let count = socket.recv(&mut buffer.spare_capacity_mut()[..most]);
                // SAFETY: the kernel has written this many bytes of the spare capacity.
                unsafe { buffer.set_len(buffer.len() + count.as_ref().unwrap_or(&0)) };
                Received::of(count, most)
            }
            Self::Tls(stream) => match stream.receive(buffer, most) {
                Ok(true) => Received::Some,
                Ok(false) => Received::All,
                Err(error) => outcome_of(error),
            },
        }
    }

    /// What `field` of the peer's certificate says, unless the handshake is still going on.
    pub fn certified_names(&self, field: CertificateField) -> Option<Vec<Vec<u8>>> {
        match self {
            Self::Plain(_) => Some(Vec::new()),
            Self::Tls(stream) => stream.certified_names(field),
        }
    }

    /// Tells a TLS peer that the end is meant.
    pub fn say_goodbye(&mut self) {
        if let Self::Tls(stream) = self {
            stream.say_goodbye();
        }
    }
}

fn outcome_of(error: io::Error) -> Received {
    match error.kind() {
        ErrorKind::WouldBlock => Received::All,
        ErrorKind::Interrupted => Received::Some,
        ErrorKind::UnexpectedEof => Received::End,
        _ => {
            log::debug!("Reading from a client: {error}");
            Received::End
        }
    }
}

impl Read for Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        }
    }
}

impl Write for Link {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.send(bytes),
            Self::Tls(stream) => stream.write(bytes),
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.send_vectored(slices),
            Self::Tls(stream) => stream.write_vectored(slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(_) => Ok(()),
            Self::Tls(stream) => stream.flush(),
        }
    }
}
