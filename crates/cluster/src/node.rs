//! One node's part in the cluster.
//!
//! Invariant: the caller stores [`View::promises`] durably, and stops serving what the view no longer
//! gives it, before it carries out the [`Action`]s that followed from the same inputs.

mod claims;
mod commands;
mod election;
mod failure;
mod gossip;
mod handover;
mod links;
mod migration;

use crate::id::NodeId;
use crate::member::{Address, Health, Member, Role};
use crate::message::{Body, Flags, Header, Kind, Message, Publication};
use crate::settings::Settings;
use crate::slots::SlotSet;
use crate::view::View;
use election::Election;
use handover::Handover;
use links::Links;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use commands::{Failover, Refusal, SlotChange};
pub use links::{Link, LinkId};

/// How often [`Node::tick`] is to be called.
pub const TICK_MS: u64 = 100;

/// What a node cannot see for itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// Unix time, from a clock that never jumps.
    pub now_ms: u64,
    /// How far it has come in the replication stream.
    pub offset: u64,
    /// How long ago a replica last heard from its primary's stream, if it has that primary's data.
    pub data_age_ms: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Answer with [`Node::connected`] or [`Node::closed`]. Sends may follow at once.
    Connect {
        link: LinkId,
        host: String,
        port: u16,
    },
    Send {
        link: LinkId,
        bytes: Arc<[u8]>,
    },
    Close(LinkId),
    /// Give this to the local subscribers.
    Deliver(Publication),
}

/// Messages so far, indexed by [`Kind`].
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub sent: [u64; Kind::ALL.len()],
    pub received: [u64; Kind::ALL.len()],
}

pub struct Node {
    view: View,
    settings: Settings,
    moment: Moment,
    random: fastrand::Rng,
    links: Links,
    actions: Vec<Action>,
    pub traffic: Traffic,
    revision: u64,
    ticks: u64,
    /// Whether this node has changed in a way that all others should hear of at the next tick.
    has_news: bool,
    /// Slots that their owner has stopped claiming. Any other claim takes them, whatever its epoch.
    disowned: SlotSet,
    /// Slots that this primary has imported, by a source that has not yet been heard to let them go.
    imported: BTreeMap<NodeId, SlotSet>,
    /// Slots that this primary has lost, whose keys are still to be deleted.
    lost: SlotSet,
    /// Nodes that gossip must not bring back, and until when.
    banned: BTreeMap<NodeId, u64>,
    up: bool,
    /// When a node started that has yet to hear from a majority.
    joining_since: Option<u64>,
    in_minority_at: Option<u64>,
    election: Option<Election>,
    handover: Option<Handover>,
    /// When this primary told the others to treat it as failed.
    resigned_at: Option<u64>,
}

impl Node {
    pub fn new(view: View, settings: Settings, seed: u64, now_ms: u64) -> Self {
        let mut node = Self {
            joining_since: (view.members.len() > 1).then_some(now_ms),
            view,
            settings,
            moment: Moment { now_ms, ..Moment::default() },
            random: fastrand::Rng::with_seed(seed),
            links: Links::default(),
            actions: Vec::new(),
            traffic: Traffic::default(),
            revision: 0,
            ticks: 0,
            has_news: false,
            disowned: SlotSet::default(),
            imported: BTreeMap::new(),
            lost: SlotSet::default(),
            banned: BTreeMap::new(),
            up: false,
            in_minority_at: None,
            election: None,
            handover: None,
            resigned_at: None,
        };
        node.view.members.values_mut().for_each(|member| member.failed_at = now_ms);
        node.describe_myself();
        node.judge_cluster();
        node
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether the cluster can serve keys, as far as this node can tell.
    pub fn is_up(&self) -> bool {
        self.up
    }

    /// A number that grows with each change to what is stored or served.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// The slots that went to other nodes while this one stayed a primary. Their keys must go.
    pub fn take_lost_slots(&mut self) -> SlotSet {
        &std::mem::take(&mut self.lost) - &self.view.myself().slots
    }

    /// Call this before any other input, whenever time has passed.
    pub fn observe(&mut self, moment: Moment) {
        self.moment = moment;
        self.view.myself_mut().offset = moment.offset;
    }

    pub fn configure(&mut self, settings: Settings) {
        if settings != self.settings {
            if settings.address.host != self.settings.address.host {
                self.view.myself_mut().address.host.clear();
            }
            self.settings = settings;
            self.describe_myself();
            self.judge_cluster();
        }
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        let now = self.now();
        self.banned.retain(|_, until| *until > now);
        self.tend_links();
        self.send_pings();
        self.suspect_silent_members();
        self.follow_the_head_of_the_shard();
        self.advance_handover();
        self.advance_election();
        self.move_to_an_orphan();
        self.judge_cluster();
        if self.has_news {
            self.announce();
        }
    }

    pub fn receive(&mut self, link: LinkId, Message { header, body }: Message) {
        let revision = self.revision;
        self.traffic.received[body.kind() as usize] += 1;
        if !self.identify(link, &header, &body) {
            return;
        }
        let known = self.hear(&header);
        match body {
            Body::Ping(beat) | Body::Meet(beat) => {
                if known {
                    self.learn(link, &header, beat);
                }
                // After any UPDATE, so that a node which has its pong also has its correction.
                self.send_heartbeat(link, Body::Pong);
            }
            _ if !known => {}
            Body::Pong(beat) => {
                self.note_pong(link, header.sender);
                self.learn(link, &header, beat);
            }
            Body::Fail(id) => self.mark_failed(id),
            Body::Publish(publication) => self.actions.push(Action::Deliver(publication)),
            Body::VoteRequest { forced } => self.consider_vote(&header, forced),
            Body::Vote => self.count_vote(&header),
            Body::Update { owner, config_epoch, slots } => self.update(owner, config_epoch, &slots),
            Body::HandoverRequest => self.begin_yielding(header.sender),
            Body::Foreign => {}
        }
        self.advance_handover();
        self.advance_election();
        if self.revision != revision {
            self.judge_cluster();
        }
    }

    /// Sends a local client's message to every node, or, if it is sharded, to those of this shard.
    pub fn publish(&mut self, publication: Publication) {
        let head = self.view.head_of(self.view.myself()).id;
        let concerned = |peer: &&Member| {
            !publication.sharded || peer.id == head || peer.primary() == Some(head)
        };
        let audience: Vec<_> = self.view.peers().filter(concerned).map(|peer| peer.id).collect();
        self.send_to(&audience, Body::Publish(publication));
    }

    /// Takes in what every message tells. Returns whether the sender is a member.
    fn hear(&mut self, header: &Header) -> bool {
        let (now, my_id) = (self.now(), self.view.my_id);
        let sender = self.view.members.get_mut(&header.sender).filter(|sender| sender.id != my_id);
        let Some(sender) = sender else { return false };
        sender.heard_at = now;
        sender.offset = header.offset;
        self.raise_current_epoch(header.current_epoch.max(header.config_epoch));
        if header.paused {
            self.note_primary_paused(header);
        }
        true
    }

    fn raise_current_epoch(&mut self, epoch: u64) {
        if epoch > self.view.current_epoch {
            self.view.current_epoch = epoch;
            self.changed();
        }
    }

    fn describe_myself(&mut self) {
        let (myself, settings) = (self.view.myself_mut(), &self.settings);
        let learned = std::mem::replace(&mut myself.address, settings.address.clone()).host;
        if myself.address.host.is_empty() {
            myself.address.host = learned;
        }
        myself.hostname.clone_from(&settings.hostname);
        myself.human_name.clone_from(&settings.human_name);
        myself.no_failover = settings.no_failover;
        myself.health = Health::Reachable;
        self.changed_myself();
    }

    fn now(&self) -> u64 {
        self.moment.now_ms
    }

    fn since(&self, time_ms: u64) -> u64 {
        self.now().saturating_sub(time_ms)
    }

    fn changed(&mut self) {
        self.revision += 1;
    }

    fn changed_myself(&mut self) {
        self.has_news = true;
        self.changed();
    }

    fn ports(&self, address: &Address) -> [u16; 3] {
        let tls = self.settings.tls;
        [address.client_port(tls), address.client_port(!tls), address.bus_port]
    }

    fn address(&self, host: String, [first, second, bus_port]: [u16; 3]) -> Address {
        let (tcp_port, tls_port) =
            if self.settings.tls { (second, first) } else { (first, second) };
        Address { host, tcp_port, tls_port, bus_port }
    }

    fn header(&self) -> Header {
        let myself = self.view.myself();
        let head = self.view.head_of(myself);
        let paused_at = self.paused_offset();
        Header {
            sender: myself.id,
            flags: flags_of(myself).difference(Flags::NO_ADDRESS) | Flags::MYSELF,
            primary: myself.primary(),
            current_epoch: self.view.current_epoch,
            config_epoch: head.config_epoch,
            slots: &head.slots - &self.disowned,
            offset: paused_at.unwrap_or(self.moment.offset),
            host: self.settings.address.host.clone(),
            ports: self.ports(&myself.address),
            cluster_down: !self.up,
            paused: paused_at.is_some(),
        }
    }

    fn send(&mut self, links: &[LinkId], body: Body) {
        if links.is_empty() {
            return;
        }
        self.traffic.sent[body.kind() as usize] += links.len() as u64;
        let bytes: Arc<[u8]> = Message { header: self.header(), body }.encode().into();
        self.actions.extend(links.iter().map(|&link| Action::Send { link, bytes: bytes.clone() }));
    }

    fn send_to(&mut self, members: &[NodeId], body: Body) {
        let links: Vec<_> = members.iter().filter_map(|&id| self.links.to(id)).collect();
        self.send(&links, body);
    }

    fn broadcast(&mut self, body: Body) {
        let everyone: Vec<_> = self.view.peers().map(|peer| peer.id).collect();
        self.send_to(&everyone, body);
    }

    /// Makes this node a replica of `primary`.
    fn follow(&mut self, primary: NodeId) {
        log::info!("Cluster: this node is now a replica of {primary}");
        self.view.set_role(self.view.my_id, Role::Replica(Some(primary)));
        self.view.migrating.clear();
        self.view.importing.clear();
        self.lost = SlotSet::default();
        (self.election, self.handover, self.moment.data_age_ms) = (None, None, None);
        self.changed_myself();
    }
}

fn flags_of(member: &Member) -> Flags {
    let mut flags = if member.is_primary() { Flags::PRIMARY } else { Flags::REPLICA };
    flags.set(Flags::SUSPECTED, member.health == Health::Suspected);
    flags.set(Flags::FAILED, member.health == Health::Failed);
    flags.set(Flags::NO_ADDRESS, member.address.host.is_empty());
    flags.set(Flags::WANTS_REPLICAS, member.wants_replicas && member.is_primary());
    flags.set(Flags::NO_FAILOVER, member.no_failover);
    flags
}
