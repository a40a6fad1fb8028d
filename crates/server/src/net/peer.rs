//! Describes the other end of a link.

use crate::net::loops::Loops;
use crate::net::transport::Link;
use crate::observe::now_ms;
use shardwell_engine::Peer;
use socket2::SockAddr;

pub fn peer_of(link: &Link, loops: &'static Loops) -> Peer {
    let (remote, local) = (link.socket().peer_addr().ok(), link.socket().local_addr().ok());
    let path = local.as_ref().and_then(SockAddr::as_pathname).unwrap_or("?".as_ref());
    let describe = |address: &Option<SockAddr>| match address.as_ref().map(SockAddr::as_socket) {
        Some(Some(address)) => address.to_string().into(),
        Some(None) => format!("{}:0", path.display()).into(),
        None => "?:0".into(),
    };
    let is_local = |address: &SockAddr| {
        address.as_socket().is_none_or(|address| address.ip().to_canonical().is_loopback())
    };
    let now = now_ms();
    Peer {
        homes: Some(loops),
        address: describe(&remote),
        local_address: describe(&local),
        fd: link.fd(),
        is_local: remote.as_ref().is_some_and(is_local),
        uses_tls: link.plain_fd().is_none(),
        created_ms: now,
        active_ms: now.into(),
        ..Peer::default()
    }
}
