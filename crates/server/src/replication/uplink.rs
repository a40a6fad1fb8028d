//! The thread of one attempt to follow a primary: it connects, loads a snapshot if it must, and applies
//! the stream.

mod stream;

use super::Replication;
use super::full_sync::FullSync;
use crate::net::transport::{Link, dial};
use crate::settings::ValueCompression;
use shardwell_engine::Reach;
use shardwell_persist::error_text;
use shardwell_repl::{Address, Greeting, Handshake, LinkId, Payload, Point, Progress};
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

const BUFFER_BYTES: usize = 256 << 10;
const MAX_LINE_BYTES: u64 = 4 << 10;
const LOADING_POLL: Duration = Duration::from_millis(20);

/// Why a link ended.
enum Break {
    /// Nothing is known to be wrong: it was closed, by either side.
    Closed,
    Fault(String),
}

impl From<io::Error> for Break {
    fn from(error: io::Error) -> Self {
        Self::Fault(error.to_string())
    }
}

impl From<shardwell_repl::Error> for Break {
    fn from(error: shardwell_repl::Error) -> Self {
        use shardwell_repl::Error::{Inapplicable, Protocol};
        // These may quote what a client wrote on the primary.
        let error = match error {
            Inapplicable { command, cause } => Inapplicable { command, cause: error_text(&cause) },
            Protocol(cause) => Protocol(error_text(&cause)),
            other => other,
        };
        Self::Fault(error.to_string())
    }
}

#[derive(Clone, Copy)]
struct Uplink {
    replication: &'static Replication,
    id: LinkId,
}

/// A link that counts what it reads.
struct Metered {
    link: Link,
    uplink: Uplink,
}

type Reader = BufReader<Metered>;

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = loop {
            match self.link.read(buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(timed_out()),
                outcome => break outcome?,
            }
        };
        _ = self.uplink.with(|mut link| link.has_received(count as u64));
        Ok(count)
    }
}

fn timed_out() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "the primary timed out")
}

pub fn run(replication: &'static Replication, id: LinkId, primary: &Address) {
    // Whether the data can resume is known only once the batch that asked for this link commits.
    replication.loops.run(Reach::Everything, |_| {});
    while replication.persistence.is_loading() {
        std::thread::sleep(LOADING_POLL);
    }
    let uplink = Uplink { replication, id };
    let fault = match uplink.follow(primary) {
        Err(Break::Closed) => None,
        Err(Break::Fault(cause)) => Some(cause),
    };
    _ = uplink.with(|link| link.end(fault));
}

impl Uplink {
    /// Fails if this attempt has been replaced.
    fn with<T>(self, visit: impl FnOnce(shardwell_repl::Link<Arc<File>>) -> T) -> Result<T, Break> {
        self.replication.lock().link(self.id).map(visit).ok_or(Break::Closed)
    }

    fn follow(self, primary: &Address) -> Result<Infallible, Break> {
        let settings = self.replication.settings.get();
        let timeout = Duration::from_secs(settings.repl_timeout);
        let tls = settings.tls_replication.then_some(self.replication.tls);
        let link = dial(&settings, tls, (&primary.host, primary.port), timeout)
            .map_err(|error| Break::Fault(format!("cannot connect: {error}")))?;
        let (mut handshake, mut request) = Handshake::begin(&self.greet(&link)?);
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, Metered { link, uplink: self });
        loop {
            send(&mut reader, &request)?;
            let progress = handshake.advance(&read_line(&mut reader)?)?;
            if !matches!(progress, Progress::Send(_)) {
                self.inherit_limit(handshake.inherited_limit);
            }
            match progress {
                Progress::Send(next) => request = next,
                Progress::Resume(id) => break self.with(|mut link| link.resume(id))?,
                Progress::FullSync(point) => break self.load(&mut reader, point)?,
            }
        }
        stream::apply(self, reader)
    }

    fn inherit_limit(self, limit: usize) {
        if self.replication.engine.rules().inherited_limit != limit {
            self.replication.loops.run(Reach::Barrier, move |db| {
                db.change_rules(|rules| {
                    rules.inherited_limit = if rules.replica { limit } else { 0 }
                });
            });
        }
    }

    fn greet(self, link: &Link) -> Result<Greeting, Break> {
        let (settings, socket) = (self.replication.settings.get(), link.socket().try_clone()?);
        let tls_port = if settings.tls_replication { settings.tls_port } else { 0 };
        let ports = [settings.replica_announce_port, tls_port, settings.port];
        let compresses = settings.value_compression != ValueCompression::No;
        let mut node = self.replication.lock();
        let greeting = node.link(self.id).ok_or(Break::Closed)?.greet(Greeting {
            user: settings.masteruser.clone(),
            password: settings.masterauth.clone(),
            port: ports.into_iter().find(|port| *port != 0).unwrap_or(0),
            ip: settings.replica_announce_ip.clone(),
            compresses,
            inherits_limit: compresses && settings.maxmemory == 0,
            ..Greeting::default()
        });
        node.state.uplink = Some(socket);
        Ok(greeting)
    }

    fn load(self, reader: &mut Reader, point: Point) -> Result<(), Break> {
        log::info!("Full sync from the primary, at {}:{}", point.id, point.offset);
        self.with(|mut link| link.show_loading(None, 0))?;
        let mut header = Vec::new();
        // A primary that is still taking its snapshot sends empty lines.
        while header.is_empty() {
            header = read_line(reader)?;
        }
        let buffered = reader.buffer().len() as u64;
        let mut payload = Payload::new(&header, &mut *reader)?;
        self.with(|mut link| link.show_loading(payload.bytes_left(), buffered))?;
        let sync = FullSync { replication: self.replication, link: self.id, point };
        if let Some(file) = sync.receive(&mut payload).map_err(Break::Fault)? {
            // A primary takes an empty line as a sign of life. If the link is gone, the stream says so.
            sync.load(file, || _ = send(reader, b"\n")).map_err(Break::Fault)?;
        }
        Ok(())
    }
}

fn send(reader: &mut Reader, bytes: &[u8]) -> io::Result<()> {
    let link = &mut reader.get_mut().link;
    let sent = link.write_all(bytes).and_then(|()| link.flush());
    sent.map_err(|error| if error.kind() == ErrorKind::WouldBlock { timed_out() } else { error })
}

/// The next line, without its end.
fn read_line(reader: &mut Reader) -> Result<Vec<u8>, Break> {
    let mut line = Vec::new();
    reader.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    match line.strip_suffix(b"\n") {
        Some(line) => Ok(line.trim_ascii_end().to_vec()),
        None if line.len() as u64 == MAX_LINE_BYTES => {
            Err(Break::Fault("the primary does not speak the Redis protocol".into()))
        }
        None => Err(Break::Fault("the primary closed the link before the sync".into())),
    }
}
