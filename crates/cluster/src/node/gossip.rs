//! Heartbeats, and the gossip about third nodes that they carry.

use super::{LinkId, Node, flags_of};
use crate::id::NodeId;
use crate::member::{Health, Member, Role};
use crate::message::{Body, Flags, Header, Heartbeat, Rumor};

/// How long a forgotten node stays out, which gives every node the time to forget it.
pub(super) const BAN_MS: u64 = 60_000;
/// How far another node's clock may be ahead.
const CLOCK_SKEW_MS: u64 = 500;

impl Node {
    /// Pings the members that nobody has had a pong from lately, and once a second one more.
    pub(super) fn send_pings(&mut self) {
        let interval = match self.settings.ping_interval_ms {
            0 => self.settings.node_timeout_ms / 2,
            interval => interval,
        };
        let answered: Vec<_> = self.view.peers().filter(|peer| peer.ping_sent_at == 0).collect();
        let overdue = answered.iter().filter(|peer| self.since(peer.pong_received_at) > interval);
        let mut due: Vec<_> = overdue.map(|peer| peer.id).collect();
        if self.ticks.is_multiple_of(10) && due.is_empty() {
            let drawn = (0..5).filter_map(|_| self.random.choice(&answered));
            due.extend(drawn.min_by_key(|peer| peer.pong_received_at).map(|peer| peer.id));
        }
        due.into_iter().for_each(|id| self.ping(id));
    }

    pub(super) fn ping(&mut self, id: NodeId) {
        let now = self.now();
        let (Some(link), Some(member)) = (self.links.to(id), self.view.members.get_mut(&id)) else {
            return;
        };
        if member.ping_sent_at == 0 {
            member.ping_sent_at = now;
        }
        let kind = if member.handshake_since.is_some() { Body::Meet } else { Body::Ping };
        self.send_heartbeat(link, kind);
    }

    pub(super) fn send_heartbeat(&mut self, link: LinkId, kind: fn(Heartbeat) -> Body) {
        let gossip = self.gossip_for(self.links.member_at(link));
        self.send(&[link], kind(self.heartbeat(gossip)));
    }

    /// Tells every node what this one now is.
    pub(super) fn announce(&mut self) {
        self.has_news = false;
        self.broadcast(Body::Pong(self.heartbeat(Vec::new())));
    }

    fn heartbeat(&self, gossip: Vec<Rumor>) -> Heartbeat {
        let left = |(id, until): (&NodeId, &u64)| (*id, until.saturating_sub(self.now()) / 1000);
        Heartbeat {
            gossip,
            hostname: self.settings.hostname.clone(),
            human_name: self.settings.human_name.clone(),
            shard: Some(self.view.myself().shard),
            forgotten: self.banned.iter().map(left).filter(|(_, secs)| *secs > 0).collect(),
        }
    }

    /// Every suspect, and a tenth of the others: enough for a majority's reports to meet in time.
    fn gossip_for(&mut self, listener: Option<NodeId>) -> Vec<Rumor> {
        let (mut chosen, mut others): (Vec<_>, Vec<_>) = (self.view.peers())
            .filter(|peer| Some(peer.id) != listener)
            .partition(|peer| peer.health == Health::Suspected);
        for _ in 0..(self.view.members.len() / 10).max(3).min(others.len()) {
            chosen.push(others.swap_remove(self.random.usize(..others.len())));
        }
        let worth_telling = |peer: &&Member| {
            peer.is_voter() || self.is_connected(peer.id) || peer.health == Health::Suspected
        };
        let rumor = |peer: &Member| Rumor {
            id: peer.id,
            flags: flags_of(peer),
            host: peer.address.host.clone(),
            ports: self.ports(&peer.address),
            ping_sent_secs: (peer.ping_sent_at / 1000) as u32,
            pong_received_secs: (peer.pong_received_at / 1000) as u32,
        };
        chosen.into_iter().filter(worth_telling).map(rumor).collect()
    }

    /// Takes in a member's heartbeat.
    pub(super) fn learn(&mut self, link: LinkId, header: &Header, beat: Heartbeat) {
        if self.is_outdated(header) {
            return;
        }
        let Some(sender) = self.view.members.get_mut(&header.sender) else { return };
        let no_failover = header.flags.contains(Flags::NO_FAILOVER);
        if (&sender.hostname, &sender.human_name, sender.no_failover)
            != (&beat.hostname, &beat.human_name, no_failover)
        {
            (sender.hostname, sender.human_name) = (beat.hostname, beat.human_name);
            sender.no_failover = no_failover;
            self.changed();
        }
        if let (Some(shard), None) = (beat.shard, header.primary) {
            self.set_shard(header.sender, shard);
        }
        self.learn_role_and_slots(link, header);
        for rumor in beat.gossip {
            self.hear_rumor(header.sender, rumor);
        }
        for (id, secs) in beat.forgotten {
            if id != self.view.my_id && Some(id) != self.view.myself().primary() {
                self.ban(id, secs.saturating_mul(1000).min(BAN_MS));
            }
        }
    }

    /// A shard is named by its primary.
    fn set_shard(&mut self, primary: NodeId, shard: NodeId) {
        if self.view.member(primary).is_some_and(|member| member.shard != shard) {
            for member in self.view.members.values_mut() {
                if member.id == primary || member.primary() == Some(primary) {
                    member.shard = shard;
                }
            }
            self.changed();
        }
    }

    /// Forgets a member. A ban is passed on only by those who knew the node, so that it ends.
    pub(super) fn ban(&mut self, id: NodeId, duration_ms: u64) {
        if self.view.members.contains_key(&id) {
            self.banned.insert(id, self.now() + duration_ms);
            self.remove_member(id);
        }
    }

    fn hear_rumor(&mut self, teller: NodeId, rumor: Rumor) {
        let (now, id) = (self.now(), rumor.id);
        if id == self.view.my_id || id == teller || self.banned.contains_key(&id) {
            return;
        }
        let in_trouble = rumor.flags.intersects(Flags::SUSPECTED | Flags::FAILED);
        let has_address =
            !rumor.host.is_empty() && !rumor.flags.intersects(Flags::NO_ADDRESS | Flags::HANDSHAKE);
        let address = self.address(rumor.host, rumor.ports);
        let Some(member) = self.view.members.get_mut(&id) else {
            if has_address {
                let mut member = Member::new(id, address);
                member.wants_replicas = rumor.flags.contains(Flags::WANTS_REPLICAS);
                if rumor.flags.contains(Flags::REPLICA) {
                    member.role = Role::Replica(None);
                }
                self.add_member(member);
            }
            return;
        };
        if in_trouble {
            return self.report_failure(id, teller);
        }
        member.reports.remove(&teller);
        // Another's pong spares this node a ping, which is what lets a large cluster stay quiet.
        let pong_at = u64::from(rumor.pong_received_secs) * 1000;
        if member.ping_sent_at == 0 && member.reports.is_empty() && pong_at <= now + CLOCK_SKEW_MS {
            member.pong_received_at = member.pong_received_at.max(pong_at);
        }
        // It may have moved while this node could not hear it.
        if member.health != Health::Reachable && has_address {
            self.set_address(id, address);
        }
    }
}
