//! Addresses for nodes that announce a name in place of an IP address.
//!
//! Invariant: the bus never waits for DNS. It gets the last answer, and tries again at its next tick.

use crate::observe::threads::spawn;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

const FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Resolver(HashMap<String, Arc<Mutex<Answer>>>);

#[derive(Default)]
struct Answer {
    ip: Option<IpAddr>,
    at: Option<Instant>,
}

impl Resolver {
    pub fn resolve(&mut self, host: &str) -> Option<IpAddr> {
        if let Ok(ip) = host.parse() {
            return Some(ip);
        }
        let answer = self.0.entry(host.into()).or_default();
        let is_pending = Arc::strong_count(answer) > 1;
        if !is_pending && answer.lock().at.is_none_or(|at| at.elapsed() > FRESH_FOR) {
            let (host, answer) = (host.to_owned(), Arc::clone(answer));
            let look_up = move || {
                let found = (host, 0)
                    .to_socket_addrs()
                    .into_iter()
                    .flatten()
                    .min_by_key(SocketAddr::is_ipv6);
                *answer.lock() =
                    Answer { ip: found.map(|address| address.ip()), at: Some(Instant::now()) };
            };
            spawn("resolver", look_up).ok()?;
        }
        answer.lock().ip
    }
}
