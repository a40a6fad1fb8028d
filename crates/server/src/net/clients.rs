//! The list of connections, on whichever loop or thread they are.

mod row;

pub use row::{capabilities, describe, flags, is_blocked, is_replica, redirect_id};

use crate::net::peer::Peer;
use parking_lot::Mutex;
use shardwell_engine::{Client, Mode};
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

#[derive(Default)]
pub struct Clients {
    by_id: Mutex<BTreeMap<u64, Arc<Client>>>,
    last_id: AtomicU64,
    pub stats: ConnectionStats,
}

impl Clients {
    /// Gives a connection its id, and lists it.
    pub fn register(&self, peer: Peer, mode: Mode) -> Arc<Client> {
        let client = Client::new(self.last_id.fetch_add(1, Relaxed) + 1, mode, peer);
        self.by_id.lock().insert(client.id, Arc::clone(&client));
        client
    }

    /// Every connection, by id.
    pub fn all(&self) -> Vec<Arc<Client>> {
        self.by_id.lock().values().cloned().collect()
    }

    pub fn get(&self, id: u64) -> Option<Arc<Client>> {
        self.by_id.lock().get(&id).cloned()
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
        self.unregister(client);
        Peer::of(client).interrupt();
    }
}
