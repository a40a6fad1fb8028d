//! Who owns which slots.
//!
//! Invariant: a slot changes hands only for a claim with a higher epoch, or once its owner has let it
//! go. Since no two primaries keep the same epoch, all nodes come to agree.

use super::{LinkId, Node};
use crate::id::NodeId;
use crate::member::{Member, Role};
use crate::message::{Body, Header};
use crate::slots::SlotSet;

impl Node {
    /// Whether a heartbeat was overtaken by news of a failover in its sender's shard, as can happen
    /// since two links join each pair of nodes.
    pub(super) fn is_outdated(&self, header: &Header) -> bool {
        let Some(sender) = self.view.member(header.sender) else { return false };
        let named = header.primary.and_then(|primary| self.view.member(primary));
        sender.is_voter()
            && header.config_epoch < sender.config_epoch
            && named.is_some_and(|named| named.shard == sender.shard)
    }

    pub(super) fn learn_role_and_slots(&mut self, link: LinkId, header: &Header) {
        match header.primary {
            None => {
                self.claim(header.sender, header.config_epoch, &header.slots);
                self.break_epoch_tie(header);
            }
            Some(primary) => self.learn_replica(header, primary),
        }
        self.correct(link, header);
    }

    fn learn_replica(&mut self, header: &Header, primary: NodeId) {
        let role = Role::Replica(self.view.member(primary).map(|primary| primary.id));
        let Some(sender) = self.view.member(header.sender).filter(|sender| sender.role != role)
        else {
            return;
        };
        // A demoted primary speaks for its successor, so that its slots are never without an owner.
        let handed_over = &sender.slots & &header.slots;
        if !handed_over.is_empty()
            && let Some(successor) = self.view.member(primary)
            && primary != self.view.my_id
        {
            let (epoch, slots) = if header.config_epoch > successor.config_epoch {
                (header.config_epoch, header.slots.clone())
            } else {
                (successor.config_epoch, &(&successor.slots - &self.disowned) | &handed_over)
            };
            self.disowned = &self.disowned | &handed_over;
            self.claim(primary, epoch, &slots);
        }
        self.view.set_role(header.sender, role);
        self.changed();
    }

    /// Takes in an UPDATE, which is a claim on another node's behalf.
    pub(super) fn update(&mut self, owner: NodeId, epoch: u64, slots: &SlotSet) {
        let is_news = self.view.member(owner).is_some_and(|owner| owner.config_epoch < epoch);
        if is_news && owner != self.view.my_id {
            self.raise_current_epoch(epoch);
            self.claim(owner, epoch, slots);
        }
    }

    /// Another node is a primary, and says that it owns `slots` as of `epoch`.
    fn claim(&mut self, id: NodeId, epoch: u64, slots: &SlotSet) {
        let Some(claimant) = self.view.members.get_mut(&id) else { return };
        let (promoted, newer) = (!claimant.is_primary(), epoch > claimant.config_epoch);
        if !promoted && epoch < claimant.config_epoch {
            return;
        }
        claimant.config_epoch = epoch;
        self.disowned = &(&self.disowned - &claimant.slots) | &(&claimant.slots - slots);
        let (wanted, shard) = (slots - &claimant.slots, claimant.shard);
        if promoted || newer {
            self.view.set_role(id, Role::Primary);
            self.note_epoch_taken(epoch);
            self.changed();
        }
        self.defend_imports(id, epoch, slots);
        if wanted.is_empty() {
            return;
        }
        let defenders = self.view.voters().filter(|owner| owner.config_epoch >= epoch);
        let won = defenders.fold(wanted, |won, owner| &won - &(&owner.slots - &self.disowned));
        if won.is_empty() {
            return;
        }

        let head = self.view.head_of(self.view.myself());
        let taken = &head.slots & &won;
        let emptied = (&(&head.slots - &won) - &self.disowned).is_empty();
        let succeeds_head = head.shard == shard || taken == *slots;
        self.retarget_open_slots(id, shard);
        self.assign(&won, Some(id));
        if !taken.is_empty() && emptied && (succeeds_head || self.settings.allow_replica_migration)
        {
            self.follow(id);
        } else if !taken.is_empty() && self.view.myself().is_primary() {
            log::info!("Cluster: node {id} has taken over slots{taken}");
            self.lost = &self.lost | &taken;
            self.changed_myself();
        }
    }

    /// A source's claim may be older than an import, though its epoch is news here. To accept it
    /// would delete the only copy of the slot's keys, so this node takes a higher epoch instead.
    fn defend_imports(&mut self, source: NodeId, epoch: u64, claimed: &SlotSet) {
        let Some(imported) = self.imported.remove(&source) else { return };
        let myself = self.view.myself();
        let leaving: SlotSet = self.view.migrating.keys().copied().collect();
        let disputed = &(&(&imported & claimed) & &myself.slots) - &leaving;
        if disputed.is_empty() {
            return;
        }
        if epoch < myself.config_epoch {
            self.imported.insert(source, disputed);
        } else {
            self.bump_epoch();
            self.announce();
        }
    }

    /// A move that was under way goes on with the successor of its other end.
    fn retarget_open_slots(&mut self, successor: NodeId, shard: NodeId) {
        let view = &mut self.view;
        for other_end in view.migrating.values_mut().chain(view.importing.values_mut()) {
            if view.members.get(other_end).is_some_and(|member| member.shard == shard) {
                *other_end = successor;
            }
        }
    }

    pub(super) fn assign(&mut self, slots: &SlotSet, owner: Option<NodeId>) {
        self.view.assign(slots, owner);
        self.disowned = &self.disowned - slots;
        self.changed();
    }

    /// The owners of any of the header's slots whose claims are newer than the header's.
    pub(super) fn newer_owners<'a>(&'a self, header: &Header) -> impl Iterator<Item = &'a Member> {
        let known = self.view.member(header.primary.unwrap_or(header.sender));
        let disputed = match known.filter(|head| head.config_epoch <= header.config_epoch) {
            Some(head) => &(&header.slots - &head.slots) - &self.disowned,
            None => &header.slots - &self.disowned,
        };
        let (epoch, count) =
            (header.config_epoch, if disputed.is_empty() { 0 } else { usize::MAX });
        (self.view.voters().take(count)).filter(move |owner| {
            owner.config_epoch > epoch && !(&owner.slots & &disputed).is_empty()
        })
    }

    /// Tells a node that is behind who owns its slots now. Their owners may be unable to reach it.
    pub(super) fn correct(&mut self, link: LinkId, header: &Header) {
        let update = |owner: &Member| Body::Update {
            owner: owner.id,
            config_epoch: owner.config_epoch,
            slots: &owner.slots - &self.disowned,
        };
        let others = self.newer_owners(header).filter(|owner| owner.id != header.sender);
        for update in others.map(update).collect::<Vec<_>>() {
            self.send(&[link], update);
        }
    }

    /// Of two primaries with one epoch, the one with the smaller id moves on.
    fn break_epoch_tie(&mut self, header: &Header) {
        let myself = self.view.myself();
        if myself.is_primary()
            && myself.config_epoch == header.config_epoch
            && myself.id < header.sender
        {
            self.view.myself_mut().config_epoch = self.view.next_epoch();
            self.changed();
        }
    }

    /// Replicas of replicas are not allowed, so follow the primary that this node's primary follows.
    pub(super) fn follow_the_head_of_the_shard(&mut self) {
        let head = self.view.my_primary().and_then(|primary| self.view.member(primary.primary()?));
        if let Some(head) = head.filter(|head| head.is_primary()) {
            self.follow(head.id);
        }
    }
}
