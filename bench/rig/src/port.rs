//! Free loopback ports.
//!
//! Invariant: no two holders get the same port, even in different processes and while a server is
//! down for a restart; otherwise one test could talk to another's server. The ports lie below the
//! kernel's ephemeral range, and an abstract Unix socket named after each one acts as its lock.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

pub(crate) struct Port {
    pub(crate) number: u16,
    _lock: UnixDatagram,
}

impl Port {
    pub(crate) fn reserve() -> Port {
        let attempt = |_| {
            let number = fastrand::u16(20_000..32_000);
            let name = SocketAddr::from_abstract_name(format!("shardwell-port-{number}")).ok()?;
            let lock = UnixDatagram::bind_addr(&name).ok()?;
            // A probing listener would leak into a child that another thread is forking, so the
            // kernel's table is asked instead.
            (!is_in_use(number)).then_some(Port { number, _lock: lock })
        };
        (0..1000).find_map(attempt).expect("no free loopback port")
    }
}

fn is_in_use(port: u16) -> bool {
    let suffix = format!(":{port:04X}");
    ["/proc/net/tcp", "/proc/net/tcp6"].iter().any(|path| {
        let table = std::fs::read_to_string(path).unwrap_or_default();
        let mut locals = table.lines().filter_map(|row| row.split_whitespace().nth(1));
        locals.any(|address| address.ends_with(&suffix))
    })
}

/// A free port, reserved until this process ends.
pub fn free_port() -> u16 {
    Box::leak(Box::new(Port::reserve())).number
}
