//! Turns an accepted socket into a connection on a loop, or turns it away.

use super::Runtime;
use crate::net::connection::Connection;
use crate::net::listen::Kind;
use crate::net::loops::Message;
use crate::net::peer::peer_of;
use crate::net::tls::Tls;
use crate::net::transport::Link;
use crate::settings::CertificateField;
use socket2::{Socket, TcpKeepalive};
use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const FULL: &[u8] = b"-ERR max number of clients reached\r\n";
const PROTECTED: &[u8] = b"-DENIED Redis is running in protected mode because protected mode is enabled and no password is \
set for the default user. In this mode connections are only accepted from the loopback interface. To accept others, set a \
password with 'requirepass' or ACL SETUSER, or turn 'protected-mode' off.\r\n";

pub fn welcome(runtime: &Runtime, tls: &Tls, socket: Socket, kind: Kind) -> io::Result<()> {
    let settings = runtime.settings.get();
    if kind != Kind::Unix && settings.tcp_keepalive > 0 {
        let idle = Duration::from_secs(settings.tcp_keepalive.min(i16::MAX as u64));
        let interval = (idle / 3).max(Duration::from_secs(1));
        socket.set_tcp_keepalive(
            &TcpKeepalive::new().with_time(idle).with_interval(interval).with_retries(3),
        )?;
    }
    let tls = (kind == Kind::Tls).then(|| tls.accept()).transpose()?;
    let mut link = Link::new(socket, tls)?;
    let peer = peer_of(&link, runtime.loops);
    let is_protected = settings.protected_mode && !peer.is_local && runtime.acl.is_open();
    if is_protected || runtime.clients.count() >= settings.maxclients {
        runtime.clients.stats.rejected.fetch_add(1, Relaxed);
        return link.write_all(if is_protected { PROTECTED } else { FULL });
    }
    runtime.clients.stats.accepted.fetch_add(1, Relaxed);
    let client = runtime.clients.register(peer, runtime.acl.fresh_mode());
    let home = home_for(runtime, client.id);
    let mut connection = Box::new(Connection::new(link, client));
    connection.awaits_certificate =
        kind == Kind::Tls && settings.tls_auth_clients_user != CertificateField::Off;
    runtime.loops[home].send(Message::Arrive(connection));
    Ok(())
}

/// The loop for a new connection.
fn home_for(runtime: &Runtime, client_id: u64) -> usize {
    let spreads = runtime.settings.get().spread_connections;
    let in_use = (0..runtime.loops.len())
        .filter(|index| spreads || runtime.loops[*index].connections.load(Relaxed) > 0);
    let in_use: Vec<_> = in_use.collect();
    in_use.get(client_id as usize % in_use.len().max(1)).copied().unwrap_or(0)
}
