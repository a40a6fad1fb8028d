//! Connections to other nodes, and who is at their far ends.
//!
//! Invariant: a member has at most one link that this node opened and one that it accepted, and only a
//! MEET, or the answer to one, turns a stranger into a member.

use super::{Action, Node};
use crate::id::NodeId;
use crate::member::{Address, Member};
use crate::message::{Body, Header};
use crate::slots::SLOTS;
use std::collections::BTreeMap;

/// Twice as many nodes as could own a slot.
const MAX_MEMBERS: usize = 2 * SLOTS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub usize);

#[derive(Debug)]
pub struct Link {
    /// For an accepted link, this is unknown until a member writes on it.
    pub member: Option<NodeId>,
    pub created_at: u64,
    /// The hosts of the far and the near end, if the link was accepted.
    accepted: Option<[String; 2]>,
    established: bool,
}

impl Link {
    pub fn is_inbound(&self) -> bool {
        self.accepted.is_some()
    }
}

#[derive(Default)]
pub(super) struct Links {
    all: BTreeMap<LinkId, Link>,
    outbound: BTreeMap<NodeId, LinkId>,
    inbound: BTreeMap<NodeId, LinkId>,
    issued: usize,
}

impl Links {
    pub fn to(&self, member: NodeId) -> Option<LinkId> {
        self.outbound.get(&member).copied()
    }

    pub fn member_at(&self, link: LinkId) -> Option<NodeId> {
        self.all.get(&link)?.member
    }

    fn add(&mut self, link: Link) -> LinkId {
        self.issued += 1;
        self.all.insert(LinkId(self.issued), link);
        LinkId(self.issued)
    }

    fn remove(&mut self, id: LinkId) -> Option<Link> {
        let link = self.all.remove(&id)?;
        let index = if link.is_inbound() { &mut self.inbound } else { &mut self.outbound };
        link.member.and_then(|member| index.remove(&member));
        Some(link)
    }
}

impl Node {
    pub fn links(&self) -> impl Iterator<Item = (LinkId, &Link)> {
        self.links.all.iter().map(|(id, link)| (*id, link))
    }

    pub fn is_connected(&self, member: NodeId) -> bool {
        self.links.to(member).is_some_and(|link| self.links.all[&link].established)
    }

    /// Another node has connected from `far_host` to `near_host`.
    pub fn accept(&mut self, far_host: String, near_host: String) -> LinkId {
        let accepted = Some([far_host, near_host]);
        self.links.add(Link { member: None, created_at: self.now(), accepted, established: true })
    }

    pub fn connected(&mut self, id: LinkId) {
        let Some(link) = self.links.all.get_mut(&id) else { return };
        link.established = true;
        if let Some(member) = link.member {
            self.ping(member);
        }
    }

    /// A link has broken, could not be opened, or has carried a malformed message.
    pub fn closed(&mut self, link: LinkId) {
        self.links.remove(link);
    }

    fn close(&mut self, link: LinkId) {
        if self.links.remove(link).is_some() {
            self.actions.push(Action::Close(link));
        }
    }

    /// Opens the links that are missing, and gives up on those that lead nowhere.
    pub(super) fn tend_links(&mut self) {
        let timeout = self.settings.node_timeout_ms;
        let patience = timeout.max(1000);
        let expired =
            |member: &&Member| member.handshake_since.is_some_and(|at| self.since(at) > patience);
        for id in self.view.members().filter(expired).map(|member| member.id).collect::<Vec<_>>() {
            self.remove_member(id);
        }

        let is_dead = |link: &Link| match link.member.and_then(|id| self.view.member(id)) {
            None => self.since(link.created_at) > 2 * patience,
            Some(_) if link.is_inbound() => false,
            // The fault may be the connection's, so try another before the node is suspected.
            Some(member) => {
                let ignored =
                    member.ping_sent_at != 0 && self.since(member.ping_sent_at) > 2 * timeout;
                self.since(link.created_at) > timeout
                    && (ignored || self.silence(member) > timeout / 2)
            }
        };
        for id in
            self.links().filter(|(_, link)| is_dead(link)).map(|(id, _)| id).collect::<Vec<_>>()
        {
            self.close(id);
        }

        let unlinked = |id: &&NodeId| **id != self.view.my_id && self.links.to(**id).is_none();
        for id in self.view.members.keys().filter(unlinked).copied().collect::<Vec<_>>() {
            self.connect(id);
        }
    }

    fn connect(&mut self, id: NodeId) {
        let now = self.now();
        let Some(member) = self.view.members.get_mut(&id) else { return };
        // A node that cannot be reached has left a ping unanswered.
        if member.ping_sent_at == 0 {
            member.ping_sent_at = now;
        }
        let Address { host, bus_port, .. } = member.address.clone();
        if !host.is_empty() {
            let link =
                Link { member: Some(id), created_at: now, accepted: None, established: false };
            let link = self.links.add(link);
            self.links.outbound.insert(id, link);
            self.actions.push(Action::Connect { link, host, port: bus_port });
        }
    }

    /// Matches a link with the sender of a message on it. Returns whether to go on with the message.
    pub(super) fn identify(&mut self, id: LinkId, header: &Header, body: &Body) -> bool {
        let Some(link) = self.links.all.get(&id) else { return false };
        match (link.is_inbound(), link.member) {
            (true, Some(member)) if member != header.sender => self.close(id),
            (true, _) => self.identify_caller(id, header, body),
            (false, Some(member)) if member != header.sender => {
                self.identify_callee(id, member, header)
            }
            (false, _) => {}
        }
        self.links.all.contains_key(&id)
    }

    fn identify_caller(&mut self, id: LinkId, header: &Header, body: &Body) {
        let (sender, meets) = (header.sender, matches!(body, Body::Meet(_)));
        if sender == self.view.my_id {
            return;
        }
        if (meets || matches!(body, Body::Ping(_)))
            && let Some([far_host, near_host]) = self.links.all[&id].accepted.clone()
        {
            let myself = &self.view.myself().address;
            if (meets || myself.host.is_empty()) && self.settings.address.host.is_empty() {
                self.view.myself_mut().address.host = near_host;
                self.changed();
            }
            let host = if header.host.is_empty() { far_host } else { header.host.clone() };
            let address = self.address(host, header.ports);
            if self.view.members.contains_key(&sender) {
                self.set_address(sender, address);
            } else if meets {
                self.banned.remove(&sender);
                self.add_member(Member::new(sender, address));
            }
        }
        if self.view.members.contains_key(&sender) && self.links.member_at(id).is_none() {
            if let Some(&older) = self.links.inbound.get(&sender) {
                self.close(older);
            }
            self.links.inbound.insert(sender, id);
            self.links.all.entry(id).and_modify(|link| link.member = Some(sender));
        }
    }

    /// The node that answers at `expected`'s address has another id.
    fn identify_callee(&mut self, id: LinkId, expected: NodeId, header: &Header) {
        let Some(member) = self.view.member(expected) else { return };
        if member.handshake_since.is_none() {
            log::warn!("Cluster: node {} answers at the address of {expected}", header.sender);
            return self.set_address(expected, Address::default());
        }
        let host = if header.host.is_empty() { &member.address.host } else { &header.host };
        let address = self.address(host.clone(), header.ports);
        if self.view.members.contains_key(&header.sender) {
            self.remove_member(expected);
            return self.set_address(header.sender, address);
        }
        self.view.remove(expected);
        self.view.insert(Member::new(header.sender, address));
        self.banned.remove(&header.sender);
        self.links.outbound.remove(&expected);
        self.links.outbound.insert(header.sender, id);
        self.links.all.entry(id).and_modify(|link| link.member = Some(header.sender));
        self.changed();
    }

    pub(super) fn set_address(&mut self, id: NodeId, address: Address) {
        let my_id = self.view.my_id;
        let Some(member) = self.view.members.get_mut(&id) else { return };
        if id != my_id && member.address != address {
            member.address = address;
            self.links.to(id).into_iter().for_each(|link| self.close(link));
            self.changed();
        }
    }

    pub(super) fn add_member(&mut self, member: Member) {
        if self.view.members.len() < MAX_MEMBERS {
            let id = member.id;
            self.view.insert(member);
            self.connect(id);
            self.changed();
        }
    }

    pub(super) fn remove_member(&mut self, id: NodeId) {
        for link in [self.links.to(id), self.links.inbound.get(&id).copied()].into_iter().flatten()
        {
            self.close(link);
        }
        self.view.remove(id);
        self.changed();
    }
}
