//! Elections, by which a replica takes over its primary's slots.
//!
//! Invariant: a voter votes once in an epoch, and a replica wins only with a majority in one epoch,
//! which becomes that of its claim. So no two winners share an epoch.

use super::Node;
use crate::id::NodeId;
use crate::member::{Health, Member, Role};
use crate::message::{Body, Header};
use std::collections::BTreeSet;

/// Lets the news of a failure reach the voters first. As much again is added at random.
const DELAY_MS: u64 = 500;
/// The head start of a replica over the next best.
const RANK_DELAY_MS: u64 = 1000;

pub(super) enum Election {
    Waiting { since: u64, jitter_ms: u64 },
    Asking { since: u64, epoch: u64, forced: bool, votes: BTreeSet<NodeId> },
}

impl Node {
    pub(super) fn advance_election(&mut self) {
        let Some(primary) = self.view.my_primary().filter(|primary| primary.is_voter()) else {
            self.election = None;
            return;
        };
        if primary.health != Health::Failed || !self.may_stand() {
            // A round that is under way is remembered, so that the next one keeps its distance.
            self.election.take_if(|election| matches!(election, Election::Waiting { .. }));
            return;
        }
        match self.election {
            Some(Election::Waiting { since, jitter_ms }) => {
                if self.since(since) >= jitter_ms
                    && self.since(since) >= jitter_ms + self.delay(primary)
                {
                    self.ask_for_votes(false);
                }
            }
            Some(Election::Asking { since, .. }) if self.since(since) <= 2 * self.round_ms() => {}
            _ => {
                let jitter_ms = DELAY_MS + self.random.u64(..DELAY_MS);
                self.election = Some(Election::Waiting { since: self.now(), jitter_ms });
                // The other replicas rank themselves by this one's offset.
                let siblings = self
                    .view
                    .myself()
                    .primary()
                    .into_iter()
                    .flat_map(|id| self.view.replicas_of(id));
                for link in
                    siblings.filter_map(|sibling| self.links.to(sibling.id)).collect::<Vec<_>>()
                {
                    self.send_heartbeat(link, Body::Pong);
                }
            }
        }
    }

    fn may_stand(&self) -> bool {
        let fresh = |limit| self.moment.data_age_ms.is_some_and(|age| age <= limit);
        !self.settings.no_failover && self.settings.max_data_age_ms.is_none_or(fresh)
    }

    /// Replicas with more data go first. Shards that failed together take turns, or they would split
    /// the votes of one epoch.
    fn delay(&self, primary: &Member) -> u64 {
        let rank = |replica: &Member| (replica.offset, std::cmp::Reverse(replica.id));
        let can_stand = |replica: &Member| !replica.no_failover && replica.health != Health::Failed;
        let ahead = (self.view.replicas_of(primary.id))
            .filter(|replica| can_stand(replica) && rank(replica) > rank(self.view.myself()));
        let failed_too = (self.view.voters())
            .filter(|other| other.health == Health::Failed && other.id < primary.id)
            .filter(|other| self.view.replicas_of(other.id).any(can_stand));
        ahead.count() as u64 * RANK_DELAY_MS + failed_too.count() as u64 * DELAY_MS
    }

    /// How long votes count.
    fn round_ms(&self) -> u64 {
        (2 * self.settings.node_timeout_ms).max(2000)
    }

    pub(super) fn ask_for_votes(&mut self, forced: bool) {
        let (since, epoch) = (self.now(), self.view.next_epoch());
        log::info!("Cluster: standing for election in epoch {epoch}");
        self.election = Some(Election::Asking { since, epoch, forced, votes: BTreeSet::new() });
        self.changed();
        self.broadcast(Body::VoteRequest { forced });
    }

    /// Another node has won `epoch`, so a round in that epoch is lost and the next need not wait.
    pub(super) fn note_epoch_taken(&mut self, taken: u64) {
        self.election
            .take_if(|round| matches!(round, Election::Asking { epoch, .. } if *epoch == taken));
    }

    pub(super) fn consider_vote(&mut self, request: &Header, forced: bool) {
        let (candidate, epoch) = (request.sender, request.current_epoch);
        if !self.view.myself().is_voter() {
            return;
        }
        if let Some(reason) = self.reason_to_deny(request, forced) {
            log::info!("Cluster: no vote for {candidate} in epoch {epoch}: {reason}");
            return self
                .links
                .to(candidate)
                .into_iter()
                .for_each(|link| self.correct(link, request));
        }
        log::info!("Cluster: voting for {candidate} in epoch {epoch}");
        let now = self.now();
        if let Some(primary) = request.primary.and_then(|id| self.view.members.get_mut(&id)) {
            primary.voted_at = Some(now);
        }
        self.view.last_vote_epoch = epoch;
        self.changed();
        self.send_to(&[candidate], Body::Vote);
    }

    fn reason_to_deny(&self, request: &Header, forced: bool) -> Option<&'static str> {
        let Some(primary) = request.primary.and_then(|id| self.view.member(id)) else {
            return Some("it is not the replica of a known primary");
        };
        let voted_lately = |at| self.since(at) < 2 * self.settings.node_timeout_ms;
        let has_failed = primary.health == Health::Failed
            || primary.id == self.view.my_id && self.is_resigning();
        if request.current_epoch < self.view.current_epoch {
            Some("that epoch is over")
        } else if request.current_epoch <= self.view.last_vote_epoch {
            Some("this node has voted in that epoch")
        } else if !forced && !has_failed {
            Some("its primary has not failed")
        } else if !forced && primary.voted_at.is_some_and(voted_lately) {
            Some("a replica of its primary has just had a vote")
        } else if self.newer_owners(request).next().is_some() {
            Some("its slots have a newer claim")
        } else {
            None
        }
    }

    pub(super) fn count_vote(&mut self, vote: &Header) {
        let earliest = self.now().saturating_sub(self.round_ms());
        let from_voter = self.view.member(vote.sender).is_some_and(Member::is_voter);
        let primary_failed = self.view.my_primary().is_some_and(|it| it.health == Health::Failed);
        let taking_over = self.is_taking_over();
        if let Some(Election::Asking { since, epoch, forced, votes }) = &mut self.election
            && from_voter
            && vote.current_epoch == *epoch
            && *since >= earliest
            && if *forced { taking_over } else { primary_failed }
        {
            votes.insert(vote.sender);
            if votes.len() >= self.view.majority() {
                let epoch = *epoch;
                self.promote(epoch);
            }
        }
    }

    /// Takes over the primary's slots as of `epoch`.
    pub(super) fn promote(&mut self, epoch: u64) {
        let Some(primary) = self.view.my_primary() else { return };
        log::warn!("Cluster: this node takes over from {} in epoch {epoch}", primary.id);
        let (my_id, slots) = (self.view.my_id, &primary.slots - &self.disowned);
        self.view.set_role(my_id, Role::Primary);
        self.view.myself_mut().config_epoch = epoch;
        self.assign(&slots, Some(my_id));
        (self.election, self.handover, self.in_minority_at) = (None, None, None);
        self.judge_cluster();
        self.announce();
    }
}
