//! The server's side of a client: who it is, and how to reach its loop.

use crate::acl::Login;
use crate::net::connection::Connection;
use crate::net::loops::{Loops, Message};
use crate::net::traffic::Traffic;
use crate::net::transport::Link;
use crate::observe::Origin;
use crate::observe::now_ms;
use parking_lot::Mutex;
use shardwell_engine::{Client, Counter, Line};
use shardwell_repl::Announcement;
use socket2::SockAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};

/// The slot of a connection that is on no loop.
const NO_SLOT: u64 = u64::MAX;

/// What a client has said of itself.
#[derive(Clone, Default)]
pub struct Names {
    pub name: Box<[u8]>,
    pub library: Box<[u8]>,
    pub library_version: Box<[u8]>,
}

pub struct Peer {
    loops: &'static Loops,
    /// `ip:port`, or `path:0` for a Unix socket.
    pub address: Box<str>,
    pub local_address: Box<str>,
    pub fd: i32,
    /// Whether it came over loopback or a Unix socket.
    pub is_local: bool,
    uses_tls: bool,
    pub created_ms: i64,
    pub login: Login,
    pub names: Mutex<Names>,
    /// Few connections send REPLCONF, so it takes little room until then.
    pub announced: Mutex<Option<Box<Announcement>>>,
    pub no_evict: AtomicBool,
    /// Whether it has sent CLIENT CAPA redirect.
    pub follows_redirects: AtomicBool,
    pub traffic: Traffic,
    /// Its requests that have been answered.
    pub commands: Counter,
    /// Kept current by its loop.
    pub active_ms: AtomicI64,
    pub query_bytes: AtomicUsize,
    pub output_bytes: AtomicUsize,
    /// Whether its next command waits for a pause to end.
    pub is_held: AtomicBool,
    /// Its loop and its token there.
    slot: AtomicU64,
    on_kill: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Peer {
    pub fn new(loops: &'static Loops, link: &Link) -> Self {
        let (remote, local) = (link.socket().peer_addr().ok(), link.socket().local_addr().ok());
        let describe = |address: &SockAddr| match (
            address.as_socket(),
            local.as_ref().and_then(SockAddr::as_pathname),
        ) {
            (Some(address), _) => address.to_string(),
            (None, path) => format!("{}:0", path.unwrap_or("?".as_ref()).display()),
        };
        let is_local = |address: &SockAddr| {
            address.as_socket().is_none_or(|address| address.ip().to_canonical().is_loopback())
        };
        let now = now_ms();
        Self {
            loops,
            address: remote.as_ref().map_or("?:0".into(), describe).into(),
            local_address: local.as_ref().map_or("?:0".into(), describe).into(),
            fd: link.fd(),
            is_local: remote.as_ref().is_some_and(is_local),
            uses_tls: link.plain_fd().is_none(),
            created_ms: now,
            login: Login::default(),
            names: Mutex::default(),
            announced: None.into(),
            no_evict: false.into(),
            follows_redirects: false.into(),
            traffic: Traffic::default(),
            commands: Counter::default(),
            active_ms: now.into(),
            query_bytes: 0.into(),
            output_bytes: 0.into(),
            is_held: false.into(),
            slot: NO_SLOT.into(),
            on_kill: None.into(),
        }
    }

    /// Tasks run as a client that has no peer, but no command does.
    #[inline]
    pub fn of(client: &Client) -> &Self {
        client.line().expect("every connection has a peer")
    }

    pub fn take_slot(&self, home: usize, token: usize) {
        self.slot.store((home as u64) << 32 | token as u64, SeqCst);
    }

    /// The index of its loop, if it is on one.
    pub fn home(&self) -> Option<usize> {
        Some(self.slot.load(SeqCst))
            .filter(|slot| *slot != NO_SLOT)
            .map(|slot| (slot >> 32) as usize)
    }

    pub fn leave_slot(&self) {
        self.slot.store(NO_SLOT, SeqCst);
    }

    /// For a connection with a thread of its own: how CLIENT KILL is to stop that.
    pub fn on_kill(&self, stop: impl FnOnce() + Send + 'static) {
        *self.on_kill.lock() = Some(Box::new(stop));
    }

    pub fn interrupt(&self) {
        let stop = self.on_kill.lock().take();
        stop.map_or_else(|| self.ring(), |stop| stop());
    }
}

impl Connection {
    #[inline]
    pub fn peer(&self) -> &Peer {
        Peer::of(self.session.client())
    }
}

impl Origin for Peer {
    fn address(&self) -> &str {
        &self.address
    }

    fn name(&self) -> Box<[u8]> {
        self.names.lock().name.clone()
    }
}

impl Line for Peer {
    fn uses_tls(&self) -> bool {
        self.uses_tls
    }

    /// A connection that is changing loops misses this, so its new loop looks at it on arrival.
    fn ring(&self) {
        let slot = self.slot.load(SeqCst);
        if slot != NO_SLOT {
            self.loops[(slot >> 32) as usize].send(Message::Attend(slot as u32 as usize));
        }
    }
}
