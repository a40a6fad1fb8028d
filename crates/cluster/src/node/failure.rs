//! Failure detection, and whether the cluster is up.
//!
//! Invariant: a member is failed only once a majority of the voters has suspected it at about the same
//! time, and a primary that cannot reach a majority serves nothing.

use super::{LinkId, Node};
use crate::id::NodeId;
use crate::member::{Health, Member};
use crate::message::Body;
use crate::slots::SLOTS;

/// How long a restarted primary listens for news of a successor before it serves.
const JOIN_DELAY_MS: u64 = 2000;

impl Node {
    /// For how long a member has neither answered a ping nor sent anything else.
    pub(super) fn silence(&self, member: &Member) -> u64 {
        if member.ping_sent_at == 0 {
            0
        } else {
            self.since(member.ping_sent_at.max(member.heard_at))
        }
    }

    pub(super) fn suspect_silent_members(&mut self) {
        let (now, timeout) = (self.now(), self.settings.node_timeout_ms);
        for member in self.view.members.values_mut() {
            member.reports.retain(|_, at| now.saturating_sub(*at) <= 2 * timeout);
        }
        let silent =
            |peer: &&Member| peer.health == Health::Reachable && self.silence(peer) > timeout;
        for id in self.view.peers().filter(silent).map(|peer| peer.id).collect::<Vec<_>>() {
            self.set_health(id, Health::Suspected);
            self.fail_if_agreed(id);
            // Its replicas are the ones that wait for a majority, so they should not wait for gossip.
            if self.view.myself().is_voter() {
                let links =
                    self.view.replicas_of(id).filter_map(|replica| self.links.to(replica.id));
                for link in links.collect::<Vec<_>>() {
                    self.send_heartbeat(link, Body::Pong);
                }
            }
        }
    }

    pub(super) fn report_failure(&mut self, id: NodeId, reporter: NodeId) {
        let now = self.now();
        if self.view.member(reporter).is_some_and(Member::is_voter)
            && let Some(member) = self.view.members.get_mut(&id)
        {
            member.reports.insert(reporter, now);
            self.fail_if_agreed(id);
        }
    }

    /// How many other voters suspect `member`.
    pub fn failure_reports(&self, member: &Member) -> usize {
        member
            .reports
            .keys()
            .filter(|id| self.view.member(**id).is_some_and(Member::is_voter))
            .count()
    }

    fn fail_if_agreed(&mut self, id: NodeId) {
        let Some(member) = self.view.member(id).filter(|member| member.health == Health::Suspected)
        else {
            return;
        };
        let (own, majority) = (usize::from(self.view.myself().is_voter()), self.view.majority());
        if member.reports.len() + own >= majority && self.failure_reports(member) + own >= majority
        {
            self.mark_failed(id);
            self.broadcast(Body::Fail(id));
        }
    }

    pub(super) fn mark_failed(&mut self, id: NodeId) {
        if id != self.view.my_id
            && self.view.member(id).is_some_and(|it| it.health != Health::Failed)
        {
            log::warn!("Cluster: node {id} has failed");
            self.set_health(id, Health::Failed);
        }
    }

    /// Only a pong on this node's own link shows that its pings get through.
    pub(super) fn note_pong(&mut self, link: LinkId, id: NodeId) {
        let (now, timeout) = (self.now(), self.settings.node_timeout_ms);
        let answered = self.view.members.get_mut(&id).filter(|_| self.links.to(id) == Some(link));
        let Some(member) = answered else { return };
        (member.ping_sent_at, member.pong_received_at) = (0, now);
        match member.health {
            Health::Reachable => {}
            Health::Suspected => self.set_health(id, Health::Reachable),
            // Its replicas get the time to finish an election.
            Health::Failed if member.is_voter() && now < member.failed_at + 2 * timeout => {}
            Health::Failed => {
                log::info!("Cluster: node {id} is back");
                self.set_health(id, Health::Reachable);
            }
        }
    }

    fn set_health(&mut self, id: NodeId, health: Health) {
        let now = self.now();
        if let Some(member) = self.view.members.get_mut(&id) {
            (member.health, member.failed_at) = (health, now);
            self.changed();
        }
    }

    pub(super) fn judge_cluster(&mut self) {
        let (mut voters, mut reachable, mut answered, mut covered) = (0, 0, 0, 0);
        for voter in self.view.voters() {
            voters += 1;
            reachable += usize::from(voter.health == Health::Reachable);
            answered += usize::from(voter.pong_received_at != 0 || voter.id == self.view.my_id);
            covered += if voter.health == Health::Failed { 0 } else { voter.slots.len() };
        }
        let in_majority = reachable > voters / 2;
        if !in_majority && voters > 0 {
            self.in_minority_at = Some(self.now());
        }
        let has_joined = |since| self.since(since) >= JOIN_DELAY_MS && answered > voters / 2;
        if !self.view.myself().is_voter() || self.joining_since.is_some_and(has_joined) {
            self.joining_since = None;
        }
        // A primary that was cut off may have been replaced, and needs a moment to hear of it.
        let rejoin_delay = self.settings.node_timeout_ms.clamp(500, 5000);
        let rejoining = self.view.myself().is_voter()
            && self.in_minority_at.is_some_and(|at| self.since(at) < rejoin_delay);
        let up = in_majority
            && (covered == SLOTS || !self.settings.require_full_coverage)
            && self.joining_since.is_none()
            && (self.up || !rejoining);
        if up != self.up {
            log::info!("Cluster state changed: {}", if up { "ok" } else { "fail" });
            self.up = up;
            self.changed();
        }
    }
}
