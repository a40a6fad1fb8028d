//! What a node knows of the cluster.
//!
//! Invariant: the node itself is a member, only primaries own slots, and no slot has two owners.

use crate::id::NodeId;
use crate::member::{Address, Member, Role};
use crate::slots::{Slot, SlotSet};
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct View {
    pub(crate) my_id: NodeId,
    pub(crate) members: BTreeMap<NodeId, Member>,
    pub current_epoch: u64,
    pub(crate) last_vote_epoch: u64,
    /// Slots that are on their way out, with their targets.
    pub migrating: BTreeMap<Slot, NodeId>,
    /// Slots that are on their way in, with their sources.
    pub importing: BTreeMap<Slot, NodeId>,
    /// How many nodes have become members since the start.
    pub(crate) arrivals: u64,
}

/// The part of a view that others rely on. It must be on disk before anything that follows from it
/// is sent or served, or a restart could vote twice, reuse an epoch, or not know its own cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Promises {
    id: NodeId,
    role: Role,
    epochs: [u64; 3],
    arrivals: u64,
}

impl View {
    /// The view of a new node, which knows only itself.
    pub fn alone(random: &mut fastrand::Rng) -> Self {
        let mut myself = Member::new(NodeId::random(random), Address::default());
        myself.shard = NodeId::random(random);
        Self {
            my_id: myself.id,
            members: BTreeMap::from([(myself.id, myself)]),
            current_epoch: 0,
            last_vote_epoch: 0,
            migrating: BTreeMap::new(),
            importing: BTreeMap::new(),
            arrivals: 0,
        }
    }

    pub fn myself(&self) -> &Member {
        &self.members[&self.my_id]
    }

    pub(crate) fn myself_mut(&mut self) -> &mut Member {
        self.members.get_mut(&self.my_id).expect("a node is a member of its own view")
    }

    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.members.get(&id)
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.members.values()
    }

    /// The other members whose ids are known.
    pub(crate) fn peers(&self) -> impl Iterator<Item = &Member> {
        self.members().filter(|member| member.id != self.my_id && member.handshake_since.is_none())
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members().filter(|member| member.is_voter())
    }

    pub(crate) fn majority(&self) -> usize {
        self.voters().count() / 2 + 1
    }

    pub fn replicas_of(&self, primary: NodeId) -> impl Iterator<Item = &Member> {
        self.members().filter(move |member| member.primary() == Some(primary))
    }

    pub fn my_primary(&self) -> Option<&Member> {
        self.member(self.myself().primary()?)
    }

    /// The member whose slots and epoch `member` stands for: its primary, or itself.
    pub fn head_of<'a>(&'a self, member: &'a Member) -> &'a Member {
        member.primary().and_then(|primary| self.member(primary)).unwrap_or(member)
    }

    pub fn owner(&self, slot: Slot) -> Option<&Member> {
        self.members().find(|member| member.slots.contains(slot))
    }

    pub fn assigned(&self) -> SlotSet {
        self.voters().fold(SlotSet::default(), |all, member| &all | &member.slots)
    }

    pub fn promises(&self) -> Promises {
        let myself = self.myself();
        let epochs = [self.current_epoch, self.last_vote_epoch, myself.config_epoch];
        Promises { id: myself.id, role: myself.role, epochs, arrivals: self.arrivals }
    }

    /// Takes `slots` from whoever has them, and gives them to `owner`, a primary, or to nobody.
    pub(crate) fn assign(&mut self, slots: &SlotSet, owner: Option<NodeId>) {
        let replicated = self.members().any(|member| member.primary().is_some());
        for member in self.members.values_mut() {
            if Some(member.id) == owner {
                member.wants_replicas |= replicated && !member.is_voter();
                member.slots = &member.slots | slots;
            } else if member.is_voter() {
                member.slots = &member.slots - slots;
            }
        }
        if owner == Some(self.my_id) {
            self.importing.retain(|slot, _| !slots.contains(*slot));
        } else {
            self.migrating.retain(|slot, _| !slots.contains(*slot));
        }
    }

    /// A member that becomes a replica joins its primary's shard, and leaves its slots unassigned.
    pub(crate) fn set_role(&mut self, id: NodeId, role: Role) {
        let primary = match role {
            Role::Replica(Some(primary)) => self.members.get_mut(&primary),
            _ => None,
        };
        let shard = primary.map(|primary| {
            primary.wants_replicas = true;
            primary.shard
        });
        let Some(member) = self.members.get_mut(&id) else { return };
        match role {
            Role::Primary => member.wants_replicas |= !member.is_primary(),
            Role::Replica(_) => member.slots = SlotSet::default(),
        }
        member.role = role;
        member.shard = shard.unwrap_or(member.shard);
    }

    /// Starts an epoch that no node is known to have used.
    pub(crate) fn next_epoch(&mut self) -> u64 {
        self.current_epoch = self.current_epoch.saturating_add(1);
        self.current_epoch
    }

    pub(crate) fn insert(&mut self, member: Member) {
        self.arrivals += u64::from(member.handshake_since.is_none());
        self.members.insert(member.id, member);
    }

    pub(crate) fn remove(&mut self, id: NodeId) {
        self.members.remove(&id);
        self.migrating.retain(|_, target| *target != id);
        self.importing.retain(|_, source| *source != id);
        for member in self.members.values_mut() {
            member.reports.remove(&id);
            if member.primary() == Some(id) {
                member.role = Role::Replica(None);
            }
        }
    }
}
