//! Whether a server is a primary, and whom it follows if not. Only a barrier may change that.
//!
//! Invariant: the barrier that ends a following also closes its client, so nothing from an old
//! primary is applied after it.

use super::{Action, Node};
use crate::following::{Address, Following};
use crate::id::StreamId;
use shardwell_engine::Error;

impl<F: Clone> Node<F> {
    /// What ends the commands that are blocked when a primary becomes a replica.
    pub const DEMOTED: Error = Error::fixed(
        "UNBLOCKED force unblock from blocking operation, instance state changed (master -> \
         replica?)",
    );

    /// Makes this server a replica. It keeps its history, to resume from.
    pub fn follow(&mut self, primary: Address) {
        log::info!("Becoming a replica of {primary}");
        if self.following.is_none() {
            self.is_being_demoted = self.history.backlog().is_some();
        }
        self.disconnect();
        self.following = Some(Following::new(primary, self.now));
        self.fail_waits(&Self::DEMOTED);
        self.begin_attempt();
    }

    /// Makes this server a primary, if it is not.
    pub fn promote(&mut self) {
        self.disconnect();
        if self.following.take().is_none() {
            return;
        }
        log::info!("Becoming a primary");
        self.drop_replicas("it must learn the new replication id", |_| true);
        let id = StreamId::random(&mut self.rng);
        if self.can_be_resumed() {
            self.history.branch(id)
        } else {
            self.history.stop(id)
        }
        (self.has_diverged, self.needed) = (false, self.now);
    }

    pub(super) fn disconnect(&mut self) {
        let Some(following) = &mut self.following else { return };
        let close = |client| Action::Close { client, is_over_limit: false };
        self.actions.extend(following.client.take().map(close));
        self.actions.push_back(Action::Disconnect);
    }

    pub(super) fn connect_if_due(&mut self) {
        let is_due = |it: &Following| it.link.is_none() && it.attempt_at <= self.now;
        // A failover has one attempt.
        if self.failover.is_none() && self.following.as_ref().is_some_and(is_due) {
            self.begin_attempt();
        }
    }

    fn begin_attempt(&mut self) {
        let Some(following) = &mut self.following else { return };
        self.last_link.0 += 1;
        (following.link, following.attempt_at) = (Some(self.last_link), self.now);
        self.actions.push_back(Action::Connect(self.last_link, following.primary.clone()));
    }
}
