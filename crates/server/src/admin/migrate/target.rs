//! MIGRATE's links to other servers.
//!
//! Invariant: a link is kept only with no reply outstanding, and reused only with the same login.
//!
//! Moving keys one at a time over fresh connections would use up the local ports.

use crate::admin::Server;
use crate::net::transport::{Link, dial};
use parking_lot::Mutex;
use shardwell_engine::{Error, Result};
use shardwell_resp::write_command;
use std::io::{BufRead, BufReader, Read, Write};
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
}

pub struct Target {
    address: Address,
    link: BufReader<Link>,
}

/// Links that are not in use, each with the time of its last use.
#[derive(Default)]
pub struct IdleTargets(Mutex<Vec<(Target, Instant)>>);

impl IdleTargets {
    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn close_old(&self) {
        self.0.lock().retain(|(_, used)| used.elapsed() < KEPT_FOR);
    }

    pub(super) fn keep(&self, target: Target) {
        let mut idle = self.0.lock();
        if idle.len() == MAX_KEPT {
            idle.remove(0);
        }
        idle.push((target, Instant::now()));
    }

    fn take(&self, address: &Address) -> Option<Target> {
        Some(self.0.lock().extract_if(.., |(it, _)| it.address == *address).next()?.0)
    }
}

impl Target {
    /// A link that has logged in and selected `db`.
    pub fn open(server: &Server, address: &Address, db: i64, timeout: Duration) -> Result<Self> {
        // The other side may have closed a kept link. The greeting finds that out, at no risk.
        let kept = server.idle_targets.take(address);
        let kept = kept.filter(|target| target.link.get_ref().block_for(timeout).is_ok());
        match kept.map(|target| target.greet(db)) {
            Some(Ok(target)) => Ok(target),
            _ => Self::connect(server, address, timeout).ok_or(CANNOT_CONNECT)?.greet(db),
        }
    }

    fn connect(server: &Server, address: &Address, timeout: Duration) -> Option<Self> {
        let host = str::from_utf8(&address.host).ok()?;
        let port = str::from_utf8(&address.port).ok()?.parse().ok()?;
        let settings = server.settings.get();
        let tls = settings.tls_replication.then_some(server.tls);
        let link = dial(&settings, tls, (host, port), timeout).ok()?;
        Some(Self { address: address.clone(), link: BufReader::new(link) })
    }

    /// No key is sent before these have succeeded, or it could land in the wrong database.
    fn greet(mut self, db: i64) -> Result<Self> {
        let (mut requests, logs_in) = (Vec::new(), !self.address.login.is_empty());
        if logs_in {
            write_command(&mut requests, [&[b"AUTH".to_vec()], &self.address.login[..]].concat());
        }
        write_command(&mut requests, ["SELECT", &db.to_string()]);
        self.send(&requests)?;
        for _ in 0..1 + usize::from(logs_in) {
            self.next_refusal()?.map_or(Ok(()), Err)?;
        }
        Ok(self)
    }

    pub fn send(&mut self, requests: &[u8]) -> Result<()> {
        let link = self.link.get_mut();
        link.write_all(requests).and_then(|()| link.flush()).or(Err(CANNOT_WRITE))
    }

    /// Reads one reply. `None` is success.
    pub fn next_refusal(&mut self) -> Result<Option<Error>> {
        let mut line = Vec::new();
        (&mut self.link).take(MAX_REPLY_BYTES).read_until(b'\n', &mut line).or(Err(CANNOT_READ))?;
        match line.strip_suffix(b"\r\n") {
            Some(b"+OK") => Ok(None),
            Some([b'-', cause @ ..]) => {
                Ok(Some(Error::quoting("ERR Target instance replied with error: ", cause, "")))
            }
            _ => Err(CANNOT_READ),
        }
    }
}
