//! One TLS connection, on a socket that may or may not block.
//!
//! Invariant: OpenSSL's writes always succeed, into a buffer that is sent as the socket allows, so
//! no write has to be repeated. And [`TlsStream::receive`] leaves no whole record inside OpenSSL,
//! where epoll could not see it.

use std::io::{self, ErrorKind, IoSlice, Read, Write};

use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::ssl::{self, ErrorCode, Ssl, SslStream};
use openssl::x509::X509VerifyResult;
use socket2::Socket;

use crate::settings::CertificateField;

/// The most plain text in one record.
const RECORD_BYTES: usize = 16 << 10;
/// The most that one write takes, and sends in one system call.
const WRITE_BYTES: usize = 4 * RECORD_BYTES;
/// Only a peer that provokes alerts and reads none of them gets this far.
const MAX_UNSENT_BYTES: usize = 1 << 20;

pub struct TlsStream(SslStream<Wire>);

/// The socket as OpenSSL sees it.
struct Wire {
    socket: Socket,
    /// Records that the socket has not taken yet.
    unsent: Vec<u8>,
    /// Reading stops once this many more bytes have come.
    allowance: usize,
    /// Whether a short read stops it too, to spare the call that would find the socket empty.
    stops_when_drained: bool,
    last_read: LastRead,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LastRead {
    Full,
    Short,
    Nothing,
    End,
}

impl Wire {
    fn send_all(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            let count = self.socket.send(&self.unsent)?;
            self.unsent = self.unsent.split_off(count);
        }
        Ok(())
    }
}

impl Read for Wire {
    /// OpenSSL never learns of a bare FIN, after which it would refuse to send the last replies.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.allowance == 0 {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.last_read = LastRead::Nothing;
        let count = loop {
            match self.socket.read(buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        self.allowance = self.allowance.saturating_sub(count);
        self.last_read = if count < buffer.len() { LastRead::Short } else { LastRead::Full };
        if count == 0 {
            self.last_read = LastRead::End;
            return Err(ErrorKind::WouldBlock.into());
        }
        if self.last_read == LastRead::Short && self.stops_when_drained {
            self.allowance = 0;
        }
        Ok(count)
    }
}

impl Write for Wire {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        if self.unsent.len() > MAX_UNSENT_BYTES {
            return Err(io::Error::other("the peer reads no TLS messages"));
        }
        self.unsent.extend_from_slice(record);
        Ok(record.len())
    }

    /// Sends what fits.
    fn flush(&mut self) -> io::Result<()> {
        match self.send_all() {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(())
            }
            result => result,
        }
    }
}

impl TlsStream {
    /// The handshake runs as part of the first reads and writes.
    pub fn new(socket: Socket, ssl: Ssl) -> io::Result<Self> {
        let wire = Wire {
            socket,
            unsent: Vec::new(),
            allowance: 0,
            stops_when_drained: true,
            last_read: LastRead::Nothing,
        };
        Ok(Self(SslStream::new(ssl, wire)?))
    }

    #[inline]
    pub fn socket(&self) -> &Socket {
        &self.0.get_ref().socket
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        !self.0.get_ref().unsent.is_empty()
    }

    fn allow_reads(&mut self, bytes: usize, stops_when_drained: bool) {
        let wire = self.0.get_mut();
        (wire.allowance, wire.stops_when_drained) = (bytes, stops_when_drained);
    }

    /// Shakes hands on a socket that blocks.
    pub fn handshake(&mut self) -> io::Result<()> {
        self.allow_reads(usize::MAX, false);
        self.0.do_handshake().map_err(|error| self.explain(error))
    }

    /// Adds about `most` bytes to `buffer`, and says whether the socket may have more. The end of
    /// the stream is `UnexpectedEof`, however it came.
    #[allow(unsafe_code)]
    pub fn receive(&mut self, buffer: &mut Vec<u8>, most: usize) -> io::Result<bool> {
        let before = buffer.len();
        buffer.reserve(most);
        self.allow_reads(most, true);
        let stop = loop {
            buffer.reserve(1);
            match self.0.ssl_read_uninit(buffer.spare_capacity_mut()) {
                // SAFETY: OpenSSL has written this many bytes of the spare capacity.
                Ok(count) => unsafe { buffer.set_len(buffer.len() + count) },
                Err(error) => break self.explain(error),
            }
        };
        match self.0.get_ref().last_read {
            _ if stop.kind() != ErrorKind::WouldBlock => Err(stop),
            // A FIN may follow. Callers look for one only after a read that brought them something.
            LastRead::Short => Ok(buffer.len() == before),
            last_read => Ok(last_read == LastRead::Full),
        }
    }

    fn explain(&self, error: ssl::Error) -> io::Error {
        if error.code() == ErrorCode::ZERO_RETURN || self.0.get_ref().last_read == LastRead::End {
            return ErrorKind::UnexpectedEof.into();
        }
        error.into_io_error().unwrap_or_else(|error| {
            let cause = error.ssl_error().map_or_else(|| error.to_string(), describe);
            io::Error::other(match self.0.ssl().verify_result() {
                X509VerifyResult::OK => format!("TLS: {cause}"),
                fault => format!("invalid peer certificate: {}", fault.error_string()),
            })
        })
    }

    /// What `field` of the peer's checked certificate says, once the handshake is over.
    pub fn certified_names(&self, field: CertificateField) -> Option<Vec<Vec<u8>>> {
        let ssl = self.0.ssl();
        let is_checked = |_: &_| ssl.verify_result() == X509VerifyResult::OK;
        let names = |certificate: openssl::x509::X509| match field {
            CertificateField::Off => Vec::new(),
            CertificateField::CommonName => {
                let first = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
                first.map(|name| name.data().as_slice().to_vec()).into_iter().collect()
            }
            CertificateField::Uri => {
                let alternatives = certificate.subject_alt_names().into_iter().flatten();
                alternatives.filter_map(|name| Some(name.uri()?.into())).collect()
            }
        };
        ssl.is_init_finished()
            .then(|| ssl.peer_certificate().filter(is_checked).map(names).unwrap_or_default())
    }

    /// Tells the peer that the end is meant. The connection closes whether or not that arrives.
    pub fn say_goodbye(&mut self) {
        self.allow_reads(0, true);
        if self.0.ssl().is_init_finished() {
            drop(self.0.shutdown());
        }
    }

    fn encrypt(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // What a write read would lie unseen, so one that needs the handshake waits for `receive`.
        self.allow_reads(0, true);
        self.0.ssl_write(bytes).map_err(|error| self.explain(error))
    }
}

impl Read for TlsStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.allow_reads(usize::MAX, false);
        match self.0.ssl_read(buffer).map_err(|error| self.explain(error)) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
            result => result,
        }
    }
}

impl Write for TlsStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let bytes = &bytes[..bytes.len().min(WRITE_BYTES)];
        // Each record adds a header and a tag.
        self.0.get_mut().unsent.reserve(bytes.len() + 256);
        let count = self.encrypt(bytes)?;
        self.0.get_mut().flush().map(|()| count)
    }

    /// Short slices are joined, so that they share records and a system call.
    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        match slices {
            [only] => self.write(only),
            [first, ..] if first.len() >= WRITE_BYTES => self.write(first),
            _ => {
                self.flush()?;
                let mut joined = Vec::with_capacity(WRITE_BYTES);
                for slice in slices {
                    joined.extend_from_slice(&slice[..slice.len().min(WRITE_BYTES - joined.len())]);
                }
                self.write(&joined)
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.get_mut().send_all()
    }
}

/// OpenSSL's reasons, without its source lines.
pub fn describe(errors: &ErrorStack) -> String {
    let reasons: Vec<_> = errors.errors().iter().filter_map(|error| error.reason()).collect();
    if reasons.is_empty() { errors.to_string() } else { reasons.join(", ") }
}
