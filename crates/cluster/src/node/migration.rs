//! Replica migration: a spare replica moves to a primary that has lost all of its own.
//!
//! Nodes that agree on the cluster pick the same replica, so it takes no vote.

use super::Node;
use crate::id::NodeId;
use crate::member::Health;
use std::collections::BTreeMap;

/// After a failover, the other replicas need a moment to find their new primary.
const ORPHAN_DELAY_MS: u64 = 5000;

impl Node {
    pub(super) fn move_to_an_orphan(&mut self) {
        if self.view.myself().is_primary() || !self.settings.allow_replica_migration {
            return;
        }
        let mut replicas: BTreeMap<NodeId, Vec<NodeId>> = BTreeMap::new();
        for member in self.view.members().filter(|member| member.health == Health::Reachable) {
            if let Some(primary) = member.primary() {
                replicas.entry(primary).or_default().push(member.id);
            }
        }
        let now = self.now();
        for member in self.view.members.values_mut() {
            let orphaned = member.is_voter()
                && member.wants_replicas
                && member.health == Health::Reachable
                && !replicas.contains_key(&member.id);
            member.orphaned_at = orphaned.then(|| member.orphaned_at.unwrap_or(now));
        }

        let most = replicas.values().map(Vec::len).max().unwrap_or(0);
        let spare = replicas.values().filter(|ids| ids.len() == most).flatten().min();
        let orphan = (self.view.members())
            .find(|member| member.orphaned_at.is_some_and(|at| self.since(at) > ORPHAN_DELAY_MS));
        if let Some(orphan) = orphan
            && self.up
            && most > self.settings.migration_barrier
            && spare == Some(&self.view.my_id)
            && !self.settings.no_failover
        {
            self.follow(orphan.id);
        }
    }
}
