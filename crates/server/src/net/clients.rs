//! The list of connections, on whichever loop or thread they are.

mod row;

pub use row::{capabilities, describe, flags, is_blocked, is_replica, redirect_id};

use parking_lot::Mutex;
use shardwell_engine::{Client, Mode, Peer};
use shardwell_repl::Announcement;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct ConnectionStats {
    pub accepted: AtomicU64,
    /// Turned away by `maxclients` or protected mode.
    pub rejected: AtomicU64,
    pub over_query_limit: AtomicU64,
    pub over_output_limit: AtomicU64,
    /// Closed by `maxmemory-clients`.
    pub evicted: AtomicU64,
}

impl ConnectionStats {
    pub fn reset(&self) {
        let Self { accepted, rejected, over_query_limit, over_output_limit, evicted } = self;
        for count in [accepted, rejected, over_query_limit, over_output_limit, evicted] {
            count.store(0, Relaxed);
        }
    }
}

struct Listed {
    client: Arc<Client>,
    /// Few connections send REPLCONF, so it takes little room until then.
    announced: Option<Box<Announcement>>,
    on_kill: Option<Box<dyn FnOnce() + Send>>,
}

#[derive(Default)]
pub struct Clients {
    by_id: Mutex<BTreeMap<u64, Listed>>,
    last_id: AtomicU64,
    pub stats: ConnectionStats,
}

impl Clients {
    /// Gives a connection its id, and lists it.
    pub fn register(&self, peer: Peer, mode: Mode) -> Arc<Client> {
        let client = Client::with_peer(self.last_id.fetch_add(1, Relaxed) + 1, mode, peer);
        let listed = Listed { client: Arc::clone(&client), announced: None, on_kill: None };
        self.by_id.lock().insert(client.id, listed);
        client
    }

    /// Every connection, by id.
    pub fn all(&self) -> Vec<Arc<Client>> {
        self.by_id.lock().values().map(|listed| Arc::clone(&listed.client)).collect()
    }

    pub fn get(&self, id: u64) -> Option<Arc<Client>> {
        self.by_id.lock().get(&id).map(|listed| Arc::clone(&listed.client))
    }

    pub fn count(&self) -> usize {
        self.by_id.lock().len()
    }

    /// Takes a connection off the list, once it is closed or about to be.
    pub fn unregister(&self, client: &Client) {
        client.close();
        self.by_id.lock().remove(&client.id);
    }

    /// Closes a connection at once, from any thread. To close one after its reply, set `Is::Closing`.
    pub fn kill(&self, client: &Client) {
        client.close();
        let stop = self.by_id.lock().remove(&client.id).and_then(|listed| listed.on_kill);
        stop.map_or_else(|| client.peer.ring(), |stop| stop());
    }

    /// For a connection with a thread of its own: how to stop that, at once if it is gone already.
    pub fn on_kill(&self, client: &Client, stop: impl FnOnce() + Send + 'static) {
        match self.by_id.lock().get_mut(&client.id) {
            Some(listed) => listed.on_kill = Some(Box::new(stop)),
            None => stop(),
        }
    }

    /// Reads or changes what a connection has said with REPLCONF.
    pub fn announced<T>(&self, client: &Client, visit: impl FnOnce(&mut Announcement) -> T) -> T {
        match self.by_id.lock().get_mut(&client.id) {
            Some(listed) => visit(listed.announced.get_or_insert_default()),
            None => visit(&mut Announcement::default()),
        }
    }
}
