//! Who is at the other end of a connection, and how to reach the thread that serves it.
//!
//! The server fills this in and keeps it current. A client without a connection has the default.

use super::traffic::Traffic;
use crate::state::stats::Counter;
use parking_lot::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};

/// The threads that serve connections.
pub trait Homes: Sync {
    /// The connection with this token has pushes, or has been closed.
    fn call(&self, home: usize, token: usize);
}

/// What a client has said of itself.
#[derive(Clone, Default)]
pub struct Names {
    pub name: Box<[u8]>,
    pub library: Box<[u8]>,
    pub library_version: Box<[u8]>,
}

/// The ACL user that a connection acts as.
#[derive(Default)]
pub struct Login {
    /// Absent for the default user.
    pub user: Mutex<Option<Box<[u8]>>>,
    /// The epoch of the ACL in which that user was found to be unrestricted.
    pub unrestricted_at: AtomicU64,
    /// What the open transaction will have selected when its next command runs. It only makes
    /// refusals early: EXEC checks each command again.
    pub queued_db: Mutex<Option<usize>>,
}

impl Login {
    pub const DEFAULT_USER: &[u8] = b"default";

    pub fn user_name(&self) -> Vec<u8> {
        self.user.lock().as_deref().unwrap_or(Self::DEFAULT_USER).to_vec()
    }

    pub fn act_as(&self, name: Option<&[u8]>) {
        let mut user = self.user.lock();
        *user = name.map(Box::from);
        self.unrestricted_at.store(0, SeqCst);
    }
}

#[derive(Default)]
pub struct Peer {
    pub homes: Option<&'static dyn Homes>,
    pub home: Home,
    /// `ip:port`, or `path:0` for a Unix socket.
    pub address: Box<str>,
    pub local_address: Box<str>,
    pub fd: i32,
    /// Whether it came over loopback or a Unix socket.
    pub is_local: bool,
    pub uses_tls: bool,
    pub created_ms: i64,
    pub login: Login,
    pub names: Mutex<Names>,
    pub no_evict: AtomicBool,
    /// Whether it has sent CLIENT CAPA redirect.
    pub follows_redirects: AtomicBool,
    pub traffic: Traffic,
    /// Its requests that have been answered.
    pub commands: Counter,
    pub active_ms: AtomicI64,
    pub query_bytes: AtomicUsize,
    pub output_bytes: AtomicUsize,
    /// Whether its next command waits for a pause to end.
    pub is_held: AtomicBool,
}

impl Peer {
    /// A connection that is changing homes misses this, so its new one looks at it on arrival.
    pub fn ring(&self) {
        if let Some((homes, (home, token))) = self.homes.zip(self.home.get()) {
            homes.call(home, token);
        }
    }
}

/// The thread that serves a connection, and its token there, in one word.
#[derive(Default)]
pub struct Home(AtomicU64);

impl Home {
    pub fn get(&self) -> Option<(usize, usize)> {
        let word = self.0.load(SeqCst).checked_sub(1)?;
        Some(((word >> 32) as usize, word as u32 as usize))
    }

    pub fn set(&self, home: Option<(usize, usize)>) {
        let word = home.map_or(0, |(home, token)| ((home as u64) << 32 | token as u64) + 1);
        self.0.store(word, SeqCst);
    }
}
