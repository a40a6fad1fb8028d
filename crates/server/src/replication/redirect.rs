//! Sends the clients that have asked for it, with CLIENT CAPA, to the primary.

use super::Replication;
use crate::settings::Primary;
use shardwell_engine::{Call, Caller, Error, Executor, Flag, Is, Peer, Result};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

fn error(Primary { host, port }: &Primary) -> Error {
    Error::new(format!("REDIRECT {host}:{port}"))
}

impl Replication {
    pub fn may_redirect(&self, peer: &Peer) -> bool {
        peer.follows_redirects.load(Relaxed) && self.is_settled_replica.load(SeqCst)
    }

    pub(super) fn redirect(&self, call: &Call) -> Result<()> {
        let peer = &call.client.peer;
        let reads = call.command.has(Flag::ReadOnly) && !call.mode.is(Is::ReadOnly);
        let goes = matches!(call.caller, Caller::Client | Caller::Queue)
            && (call.writes || reads)
            && self.may_redirect(peer);
        let primary = goes.then(|| self.settings.get().replicaof.clone()).flatten();
        primary.map_or(Ok(()), |primary| Err(error(&primary)))
    }

    /// For a server that has just become a replica.
    pub(super) fn redirect_blocked(&self, db: &mut Executor, primary: &Primary) {
        for client in self.clients.all() {
            if client.peer.follows_redirects.load(Relaxed) {
                db.unblock(&client, Some(&error(primary)));
            }
        }
    }
}
