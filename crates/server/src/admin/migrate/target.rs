//! MIGRATE's links to other servers.
//!
//! Invariant: a link is kept only with no reply outstanding, and reused only with the same login and database.
//!
//! Moving keys one at a time over fresh connections would use up the local ports.

use crate::net::tls::Tls;
use crate::net::transport::{Link, dial};
use crate::settings::LiveSettings;
use parking_lot::Mutex;
use shardwell_engine::{Error, Result};
use shardwell_resp::write_command;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::time::{Duration, Instant};

const MAX_KEPT: usize = 8;
const KEPT_FOR: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: u64 = 4 << 10;
const CANNOT_CONNECT: Error = Error::fixed("IOERR error or timeout connecting to the client");
const CANNOT_WRITE: Error = Error::fixed("IOERR error or timeout writing to target instance");
const CANNOT_READ: Error = Error::fixed("IOERR error or timeout reading to target instance");

#[derive(Clone, PartialEq)]
pub struct Address {
    pub host: Vec<u8>,
    pub port: Vec<u8>,
    /// The arguments of AUTH.
    pub login: Vec<Vec<u8>>,
    pub db: i64,
}

pub struct Target {
    address: Address,
    link: BufReader<Link>,
    /// Whether it was kept, and has since neither answered nor timed out. If it then fails, the
    /// other side had closed it, and a new link may do better.
    pub(super) may_be_stale: bool,
}

pub struct Targets {
    settings: &'static LiveSettings,
    tls: &'static Tls,
    /// Links that are not in use, each with the time of its last use.
    idle: Mutex<Vec<(Target, Instant)>>,
}

impl Targets {
    pub(super) fn new(settings: &'static LiveSettings, tls: &'static Tls) -> Self {
        Self { settings, tls, idle: Mutex::default() }
    }

    pub fn count(&self) -> usize {
        self.idle.lock().len()
    }

    pub fn close_old(&self) {
        self.idle.lock().retain(|(_, used)| used.elapsed() < KEPT_FOR);
    }

    pub(super) fn keep(&self, target: Target) {
        let mut idle = self.idle.lock();
        if idle.len() == MAX_KEPT {
            idle.remove(0);
        }
        idle.push((target, Instant::now()));
    }

    /// A link that has logged in and selected its database.
    pub(super) fn open(&self, address: &Address, timeout: Duration) -> Result<Target> {
        let kept = self.idle.lock().extract_if(.., |(it, _)| it.address == *address).next();
        match kept.filter(|(it, _)| it.is_open() && it.link.get_ref().block_for(timeout).is_ok()) {
            Some((target, _)) => Ok(Target { may_be_stale: true, ..target }),
            None => self.connect(address, timeout).ok_or(CANNOT_CONNECT)?.greet(),
        }
    }

    fn connect(&self, address: &Address, timeout: Duration) -> Option<Target> {
        let host = str::from_utf8(&address.host).ok()?;
        let port = str::from_utf8(&address.port).ok()?.parse().ok()?;
        let settings = self.settings.get();
        // A cluster's nodes name the port of the kind that their bus uses.
        let uses_tls =
            settings.tls_cluster || settings.tls_replication && !settings.cluster_enabled;
        let link = dial(&settings, uses_tls.then_some(self.tls), (host, port), timeout).ok()?;
        Some(Target { address: address.clone(), link: BufReader::new(link), may_be_stale: false })
    }
}

impl Target {
    /// The other side may have closed a kept link, and has nothing else to say on it.
    fn is_open(&self) -> bool {
        let (socket, flags) = (self.link.get_ref().socket(), libc::MSG_PEEK | libc::MSG_DONTWAIT);
        let peeked = socket.recv_with_flags(&mut [MaybeUninit::uninit()], flags);
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// No key is sent before these have succeeded, or it could land in the wrong database.
    fn greet(mut self) -> Result<Self> {
        let (mut requests, logs_in) = (Vec::new(), !self.address.login.is_empty());
        if logs_in {
            write_command(&mut requests, [&[b"AUTH".to_vec()], &self.address.login[..]].concat());
        }
        write_command(&mut requests, ["SELECT", &self.address.db.to_string()]);
        self.send(&requests)?;
        for _ in 0..1 + usize::from(logs_in) {
            self.next_refusal()?.map_or(Ok(()), Err)?;
        }
        Ok(self)
    }

    pub fn send(&mut self, requests: &[u8]) -> Result<()> {
        let link = self.link.get_mut();
        let sent = link.write_all(requests).and_then(|()| link.flush());
        self.may_be_stale &= !is_timeout(&sent);
        sent.or(Err(CANNOT_WRITE))
    }

    /// Reads one reply. `None` is success.
    pub fn next_refusal(&mut self) -> Result<Option<Error>> {
        let mut line = Vec::new();
        let read = (&mut self.link).take(MAX_REPLY_BYTES).read_until(b'\n', &mut line);
        self.may_be_stale &= line.is_empty() && !is_timeout(&read);
        read.or(Err(CANNOT_READ))?;
        match line.strip_suffix(b"\r\n") {
            Some(b"+OK") => Ok(None),
            Some([b'-', cause @ ..]) => {
                Ok(Some(Error::quoting("ERR Target instance replied with error: ", cause, "")))
            }
            _ => Err(CANNOT_READ),
        }
    }
}

fn is_timeout<T>(outcome: &io::Result<T>) -> bool {
    let kind = outcome.as_ref().err().map(io::Error::kind);
    matches!(kind, Some(ErrorKind::WouldBlock | ErrorKind::TimedOut))
}
