//! A non-blocking loopback connection, plain or TLS, for an edge-triggered poll.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{self, Ipv4Addr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mio::net::TcpStream;
use rustls::crypto::ring;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::PATIENCE;

/// A TLS client that trusts this certificate, which must be for `localhost`.
pub fn trusting(pem: &Path) -> Result<Arc<ClientConfig>> {
    let certificate = CertificateDer::from_pem_file(pem);
    let mut roots = RootCertStore::empty();
    roots.add(certificate.with_context(|| format!("cannot read {}", pem.display()))?)?;
    #[expect(deprecated, reason = "ring lacks post-quantum keys, which a loopback load can spare")]
    let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

pub struct Transport {
    pub socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
}

/// `None` when the socket is not ready.
fn ready(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

impl Transport {
    pub fn connect(port: u16, tls: Option<&Arc<ClientConfig>>) -> Result<Transport> {
        let mut socket = net::TcpStream::connect((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot connect to port {port}"))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let handshake = |config: &Arc<ClientConfig>| -> Result<_> {
            let mut session = ClientConnection::new(config.clone(), "localhost".try_into()?)?;
            session.set_buffer_limit(None);
            session.complete_io(&mut socket).context("the TLS handshake failed")?;
            Ok(Box::new(session))
        };
        let tls = tls.map(handshake).transpose()?;
        socket.set_nonblocking(true)?;
        Ok(Transport { socket: TcpStream::from_std(socket), tls })
    }

    /// Sends what the socket takes, and says how much that was.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            let mut sent = 0;
            while sent < bytes.len()
                && let Some(count) = ready(self.socket.write(&bytes[sent..]))?
            {
                sent += count;
            }
            return Ok(sent);
        };
        tls.writer().write_all(bytes)?;
        while tls.wants_write() && ready(tls.write_tls(&mut self.socket))?.is_some() {}
        Ok(bytes.len())
    }

    /// Passes everything that has arrived to `consume`.
    pub fn receive(
        &mut self,
        buffer: &mut [u8],
        mut consume: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        while let Some(count) = ready(self.socket.read(buffer))? {
            ensure!(count > 0, "the server closed a connection");
            let mut bytes = &buffer[..count];
            match &mut self.tls {
                None => consume(bytes)?,
                Some(tls) => {
                    let mut plain = Vec::new();
                    while !bytes.is_empty() {
                        ensure!(tls.read_tls(&mut bytes)? > 0, "the server closed a connection");
                        tls.process_new_packets()?;
                        ready(tls.reader().read_to_end(&mut plain))?;
                    }
                    consume(&plain)?;
                }
            }
            // A short read has emptied the socket, which saves asking again.
            if count < buffer.len() {
                break;
            }
        }
        Ok(())
    }
}
