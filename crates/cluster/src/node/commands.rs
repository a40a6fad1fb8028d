//! What an operator can ask of a node. A refused command changes nothing.

use super::Node;
use super::gossip::BAN_MS;
use crate::id::NodeId;
use crate::member::{Health, Member, Role};
use crate::slots::{Slot, SlotSet};
use std::net::IpAddr;

/// Why a command was refused, in the words that clients and tools expect after `ERR`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("Unknown node {0}")]
    UnknownNode(String),
    #[error("I don't know about node {0}")]
    UnknownPartner(String),
    #[error("Slot {0} is already busy")]
    SlotBusy(Slot),
    #[error("Slot {0} is already unassigned")]
    SlotUnassigned(Slot),
    #[error("Slot {0} specified multiple times")]
    SlotRepeated(Slot),
    #[error("Only a master can be assigned slots")]
    SlotsOnReplica,
    #[error("Please use SETSLOT only with masters.")]
    SetSlotOnReplica,
    #[error("Target node is not a master")]
    TargetIsReplica,
    #[error("I'm not the owner of hash slot {0}")]
    NotOwner(Slot),
    #[error("I'm already the owner of hash slot {0}")]
    AlreadyOwner(Slot),
    #[error(
        "Can't assign hashslot {0} to a different node while I still hold keys for this hash slot."
    )]
    SlotHasKeys(Slot),
    #[error("I tried hard but I can't forget myself...")]
    ForgetMyself,
    #[error("Can't forget my master!")]
    ForgetPrimary,
    #[error("Can't replicate myself")]
    ReplicateMyself,
    #[error("I can only replicate a master, not a replica.")]
    ReplicateReplica,
    #[error("To set a master the node must be empty and without assigned slots.")]
    NotEmpty,
    #[error("You should send CLUSTER FAILOVER to a replica")]
    FailoverOnPrimary,
    #[error("I'm a replica but my master is unknown to me")]
    PrimaryUnknown,
    #[error("Master is down or failed, please use CLUSTER FAILOVER FORCE")]
    PrimaryDown,
    #[error("The user can assign a config epoch only when the node does not know any other node.")]
    NotAlone,
    #[error("Node config epoch is already non-zero")]
    EpochSet,
    #[error("CLUSTER RESET can't be called with master nodes containing keys")]
    ResetWithKeys,
}

type Result<T = ()> = std::result::Result<T, Refusal>;

/// The forms of CLUSTER SETSLOT, with the node's id as it was typed.
#[derive(Clone, Copy, Debug)]
pub enum SlotChange<'a> {
    Migrating(&'a [u8]),
    Importing(&'a [u8]),
    Stable,
    Owner { id: &'a [u8], has_keys: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failover {
    /// With the primary's consent, which loses no write.
    Agreed,
    /// By an election alone.
    Forced,
    /// Without an election.
    Takeover,
}

impl Node {
    pub fn find(&self, id: &[u8]) -> Result<&Member> {
        self.lookup(id, Refusal::UnknownNode)
    }

    fn lookup(&self, id: &[u8], unknown: fn(String) -> Refusal) -> Result<&Member> {
        let member = NodeId::parse(id).and_then(|id| self.view.member(id));
        member.ok_or_else(|| unknown(String::from_utf8_lossy(id).into()))
    }

    fn find_primary(&self, id: &[u8], unknown: fn(String) -> Refusal) -> Result<NodeId> {
        let member = self.lookup(id, unknown)?;
        let is_primary = member.is_primary() && member.handshake_since.is_none();
        if is_primary { Ok(member.id) } else { Err(Refusal::TargetIsReplica) }
    }

    pub fn meet(&mut self, ip: IpAddr, port: u16, bus_port: u16) {
        let address = self.address(ip.to_string(), [port, 0, bus_port]);
        if !self.view.members().any(|it| it.handshake_since.is_some() && it.address == address) {
            let mut member = Member::new(NodeId::random(&mut self.random), address);
            member.handshake_since = Some(self.now());
            self.add_member(member);
        }
    }

    pub fn forget(&mut self, id: &[u8]) -> Result {
        if NodeId::parse(id).is_some_and(|id| self.banned.contains_key(&id)) {
            return Ok(());
        }
        match self.find(id)?.id {
            id if id == self.view.my_id => return Err(Refusal::ForgetMyself),
            id if Some(id) == self.view.myself().primary() => return Err(Refusal::ForgetPrimary),
            id => self.ban(id, BAN_MS),
        }
        self.commanded()
    }

    pub fn add_slots(&mut self, slots: impl Iterator<Item = Slot>) -> Result {
        let assigned = self.view.assigned();
        let slots =
            distinct(slots, |slot| assigned.contains(slot).then_some(Refusal::SlotBusy(slot)))?;
        if !self.view.myself().is_primary() {
            return Err(Refusal::SlotsOnReplica);
        }
        self.assign(&slots, Some(self.view.my_id));
        self.commanded()
    }

    pub fn delete_slots(&mut self, slots: impl Iterator<Item = Slot>) -> Result {
        let assigned = self.view.assigned();
        let unassigned = |slot| (!assigned.contains(slot)).then_some(Refusal::SlotUnassigned(slot));
        self.assign(&distinct(slots, unassigned)?, None);
        self.commanded()
    }

    pub fn set_slot(&mut self, slot: Slot, change: SlotChange) -> Result {
        if !self.view.myself().is_primary() {
            return Err(Refusal::SetSlotOnReplica);
        }
        let mine = self.view.myself().slots.contains(slot);
        match change {
            SlotChange::Migrating(_) if !mine => return Err(Refusal::NotOwner(slot)),
            SlotChange::Importing(_) if mine => return Err(Refusal::AlreadyOwner(slot)),
            SlotChange::Migrating(id) => {
                let target = self.find_primary(id, Refusal::UnknownPartner)?;
                self.view.migrating.insert(slot, target);
            }
            SlotChange::Importing(id) => {
                let source = self.find_primary(id, Refusal::UnknownPartner)?;
                self.view.importing.insert(slot, source);
            }
            SlotChange::Stable => {
                self.view.migrating.remove(&slot);
                self.view.importing.remove(&slot);
            }
            SlotChange::Owner { id, has_keys } => {
                let owner = self.find_primary(id, Refusal::UnknownNode)?;
                if mine && has_keys && owner != self.view.my_id {
                    return Err(Refusal::SlotHasKeys(slot));
                }
                if !has_keys {
                    self.view.migrating.remove(&slot);
                }
                self.give_slot(slot, owner, mine);
            }
        }
        self.changed();
        self.judge_cluster();
        Ok(())
    }

    fn give_slot(&mut self, slot: Slot, owner: NodeId, was_mine: bool) {
        let source = self.view.importing.get(&slot).copied().filter(|_| owner == self.view.my_id);
        self.assign(&SlotSet::from_iter([slot]), Some(owner));
        if let Some(source) = source {
            let imported = self.imported.entry(source).or_default();
            *imported = &*imported | &SlotSet::from_iter([slot]);
            self.bump_epoch();
            self.announce();
        } else if was_mine
            && !self.view.myself().is_voter()
            && self.settings.allow_replica_migration
        {
            self.follow(owner);
        }
    }

    /// Gives this node the highest epoch without an election. Returns whether it had to change.
    pub fn bump_epoch(&mut self) -> bool {
        let epoch = self.view.myself().config_epoch;
        let behind = epoch == 0
            || epoch < self.view.current_epoch
            || self.view.peers().any(|peer| peer.is_primary() && peer.config_epoch >= epoch);
        if behind {
            self.view.myself_mut().config_epoch = self.view.next_epoch();
            self.changed_myself();
        }
        behind
    }

    pub fn set_config_epoch(&mut self, epoch: u64) -> Result {
        if self.view.members.len() > 1 {
            return Err(Refusal::NotAlone);
        } else if self.view.myself().config_epoch != 0 {
            return Err(Refusal::EpochSet);
        }
        self.view.myself_mut().config_epoch = epoch;
        self.raise_current_epoch(epoch);
        self.commanded()
    }

    pub fn replicate(&mut self, id: &[u8], has_keys: bool) -> Result {
        let (primary, myself) = (self.find(id)?, self.view.myself());
        if primary.id == myself.id {
            return Err(Refusal::ReplicateMyself);
        } else if !primary.is_primary() || primary.handshake_since.is_some() {
            return Err(Refusal::ReplicateReplica);
        } else if myself.is_primary() && (has_keys || myself.is_voter()) {
            return Err(Refusal::NotEmpty);
        } else if myself.primary() != Some(primary.id) {
            self.follow(primary.id);
            self.announce();
        }
        Ok(())
    }

    pub fn fail_over(&mut self, how: Failover) -> Result {
        if self.view.myself().is_primary() {
            return Err(Refusal::FailoverOnPrimary);
        }
        let primary = self.view.my_primary().ok_or(Refusal::PrimaryUnknown)?;
        let is_down = primary.health == Health::Failed || self.links.to(primary.id).is_none();
        match how {
            Failover::Agreed if is_down => return Err(Refusal::PrimaryDown),
            Failover::Agreed | Failover::Forced => {
                self.begin_taking_over(primary.id, how == Failover::Agreed);
            }
            Failover::Takeover => {
                let epoch = self.view.next_epoch();
                self.promote(epoch);
            }
        }
        Ok(())
    }

    /// Leaves the cluster. A `hard` reset also drops the node's id and epochs. The caller empties a
    /// node that was a replica.
    pub fn reset(&mut self, hard: bool, has_keys: bool) -> Result {
        if has_keys && self.view.myself().is_primary() {
            return Err(Refusal::ResetWithKeys);
        }
        let others = self.view.members.keys().filter(|id| **id != self.view.my_id);
        for id in others.copied().collect::<Vec<_>>() {
            self.remove_member(id);
        }
        self.assign(&SlotSet::all(), None);
        let mut myself = self.view.myself().clone();
        if hard || !myself.is_primary() {
            myself.shard = NodeId::random(&mut self.random);
        }
        if hard {
            (myself.id, myself.config_epoch) = (NodeId::random(&mut self.random), 0);
            (self.view.current_epoch, self.view.last_vote_epoch) = (0, 0);
        }
        (myself.role, myself.wants_replicas) = (Role::Primary, false);
        self.view.my_id = myself.id;
        self.view.members = [(myself.id, myself)].into();
        self.banned.clear();
        (self.election, self.handover, self.in_minority_at) = (None, None, None);
        self.commanded()
    }

    fn commanded(&mut self) -> Result {
        self.changed_myself();
        self.judge_cluster();
        Ok(())
    }
}

fn distinct(
    slots: impl Iterator<Item = Slot>,
    fault: impl Fn(Slot) -> Option<Refusal>,
) -> Result<SlotSet> {
    let mut seen = std::collections::BTreeSet::new();
    let checked = slots.map(|slot| match fault(slot) {
        Some(refusal) => Err(refusal),
        None if seen.insert(slot) => Ok(slot),
        None => Err(Refusal::SlotRepeated(slot)),
    });
    checked.collect()
}
