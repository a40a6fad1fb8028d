//! A connected socket, with or without TLS.
//!
//! Invariant: bytes that `write` has accepted are sent in order, by it or by a later `flush`.

mod ring;

pub use ring::{MAX_SOCKETS, READ_BYTES, Ring};

use socket2::Socket;
use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

/// On a loop it does not block. `Read` and `Write` follow the socket's mode and timeouts.
pub struct Link {
    socket: Socket,
    tls: Option<Box<rustls::Connection>>,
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

/// Connects, and returns a link that blocks for at most `timeout` at a time.
pub fn dial(
    host: &str,
    port: u16,
    timeout: Duration,
    tls: Option<rustls::ClientConnection>,
) -> io::Result<Link> {
    let mut outcome = Err(io::Error::new(ErrorKind::NotFound, "the host has no address"));
    for address in (host, port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let link = Link::new(outcome?.into(), tls.map(Into::into));
    link.socket.set_tcp_nodelay(true)?;
    link.block_for(timeout)?;
    Ok(link)
}

impl Link {
    pub fn new(socket: Socket, tls: Option<rustls::Connection>) -> Self {
        Self { socket, tls: tls.map(Box::new) }
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }

    /// The descriptor, if bytes go through it as they are.
    #[inline]
    pub fn plain_fd(&self) -> Option<RawFd> {
        self.tls.is_none().then(|| self.fd())
    }

    pub fn block_for(&self, timeout: Duration) -> io::Result<()> {
        self.socket.set_nonblocking(false)?;
        self.socket.set_read_timeout(Some(timeout))?;
        self.socket.set_write_timeout(Some(timeout))
    }

    /// Whether TLS holds bytes that the socket has not taken yet.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// Adds about `most` bytes to `buffer`, without blocking. An error counts as the end.
    #[inline]
    #[allow(unsafe_code)]
    pub fn receive(&mut self, buffer: &mut Vec<u8>, most: usize) -> Received {
        if let Some(tls) = &mut self.tls {
            return receive_tls(tls, &self.socket, buffer, most).unwrap_or_else(outcome_of);
        }
        buffer.reserve(most);
        let count = self.socket.recv(&mut buffer.spare_capacity_mut()[..most]);
        // SAFETY: the kernel has written this many bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + count.as_ref().unwrap_or(&0)) };
        Received::of(count, most)
    }

    /// Tells a TLS peer that the end is meant.
    pub fn say_goodbye(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            // The connection is being closed whether or not this arrives.
            let _ = self.flush();
        }
    }
}

fn outcome_of(error: io::Error) -> Received {
    match error.kind() {
        ErrorKind::WouldBlock => Received::All,
        ErrorKind::Interrupted => Received::Some,
        _ => {
            log::debug!("Reading from a client: {error}");
            Received::End
        }
    }
}

/// Notes whether a read was short.
struct Metered<'a> {
    socket: &'a Socket,
    is_drained: bool,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.read(buffer).inspect(|count| self.is_drained = *count < buffer.len())
    }
}

fn receive_tls(
    tls: &mut rustls::Connection,
    socket: &Socket,
    buffer: &mut Vec<u8>,
    most: usize,
) -> io::Result<Received> {
    let (mut source, limit) = (Metered { socket, is_drained: false }, buffer.len() + most);
    loop {
        let mut reader = tls.reader();
        match reader.fill_buf() {
            Ok([]) => return Ok(Received::End),
            Ok(bytes) => {
                buffer.extend_from_slice(bytes);
                let count = bytes.len();
                reader.consume(count);
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            Err(_) if source.is_drained => return Ok(Received::All),
            Err(_) if buffer.len() >= limit => return Ok(Received::Some),
            Err(_) => pump(tls, &mut source)?,
        }
    }
}

/// Reads from the socket once, and answers what the protocol itself asks for.
fn pump(tls: &mut rustls::Connection, source: &mut Metered) -> io::Result<()> {
    tls.read_tls(source)?;
    let processed = tls.process_new_packets().map(drop).map_err(io::Error::other);
    processed.and(send_what_fits(tls, source.socket))
}

fn send_pending(tls: &mut rustls::Connection, mut socket: &Socket) -> io::Result<()> {
    while tls.wants_write() {
        tls.write_tls(&mut socket)?;
    }
    Ok(())
}

fn send_what_fits(tls: &mut rustls::Connection, socket: &Socket) -> io::Result<()> {
    send_pending(tls, socket)
        .or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(()) } else { Err(error) })
}

impl Read for Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    send_what_fits(tls, &self.socket)?;
                    pump(tls, &mut Metered { socket: &self.socket, is_drained: false })?;
                }
                result => return result,
            }
        }
    }
}

impl Write for Link {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.tls.is_some() {
            self.write_vectored(&[IoSlice::new(bytes)])
        } else {
            self.socket.send(bytes)
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.send_vectored(slices) };
        send_pending(tls, &self.socket)?;
        match tls.writer().write_vectored(slices)? {
            0 if tls.is_handshaking() => Err(ErrorKind::WouldBlock.into()),
            accepted => send_what_fits(tls, &self.socket).map(|()| accepted),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.tls.as_mut().map_or(Ok(()), |tls| send_pending(tls, &self.socket))
    }
}
