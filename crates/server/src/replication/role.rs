//! Whether this server is a primary, and whom it follows if not.
//!
//! Invariant: the barrier that ends a following also kills its client, so nothing from an old
//! primary is applied after it.

use super::{State, new_id};
use crate::replication::Replication;
use crate::settings::Primary;
use shardwell_engine::{Client, Keyspace};
use socket2::Socket;
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Down,
    Handshake,
    /// The snapshot's length, if the primary has said, and how much of it has come.
    Loading {
        total_bytes: Option<u64>,
        read_bytes: u64,
    },
    Streaming,
}

/// The primary that this server follows, and how that is going.
pub struct Following {
    /// Tells the thread of this following from those of earlier ones.
    pub id: u64,
    pub primary: Primary,
    pub progress: Progress,
    pub socket: Option<Socket>,
    /// The primary as a client, while it streams.
    pub client: Option<Arc<Client>>,
    pub heard: Instant,
    pub down_since: Option<Instant>,
    /// Why the last attempt failed.
    pub error: Option<String>,
}

impl Following {
    pub fn disconnect(&mut self, replication: &Replication) {
        if let Some(client) = self.client.take() {
            replication.clients.kill(&client);
            self.down_since = Some(Instant::now());
        }
        // It fails only if the link is already down.
        self.socket.take().inspect(|socket| _ = socket.shutdown(Shutdown::Both));
        self.progress = Progress::Down;
    }
}

/// Makes this server a primary, if it is not. Only a barrier may call this.
pub fn promote(replication: &Replication, db: &mut Keyspace) {
    let mut state = replication.lock();
    let Some(mut old) = state.following.take() else { return };
    old.disconnect(replication);
    log::info!("Becoming a primary");
    replication.settings.record(|settings| settings.replicaof = None);
    state.drop_replicas(replication, "it must learn the new replication id", |_| true);
    if state.can_be_resumed() {
        state.history.branch(new_id());
    } else {
        state.history.stop(new_id());
    }
    state.has_diverged = false;
    replication.publish(&state);
    drop(state);
    db.change_rules(|rules| rules.replica = false);
    replication.update_logging(db);
}

impl State {
    pub(super) fn can_be_resumed(&self) -> bool {
        self.history.backlog().is_some() && !self.has_diverged
    }
}
