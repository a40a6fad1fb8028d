//! A consumer group: how far it has read, and what it has yet to acknowledge.
//!
//! Invariant: an id is in a consumer's set exactly when the group's pending entry for it names
//! that consumer, and in `unowned` exactly when it names none.

use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::{Entries, StreamId, tree_bytes};
use crate::data::memory::allocated;

#[derive(Clone, Debug, Default)]
pub struct Group {
    /// The id of the last entry delivered.
    pub last_id: StreamId,
    /// How many entries were ever added up to `last_id`, if that is known.
    pub entries_read: Option<u64>,
    pending: OrdMap<StreamId, Pending>,
    consumers: OrdMap<Arc<[u8]>, Consumer>,
    consumer_bytes: usize,
    /// The pending entries that were handed back to the group, by their turns.
    unowned: OrdMap<u64, StreamId>,
    /// The others by delivery time and turn. It is kept only once somebody has asked for that order.
    by_time: Option<OrdMap<(i64, u64), StreamId>>,
    next_turn: u64,
}

/// An entry that was delivered and not yet acknowledged.
#[derive(Clone, Debug)]
pub struct Pending {
    owner: Option<Arc<[u8]>>,
    /// Unix time in milliseconds.
    pub delivery_time: i64,
    pub delivery_count: u64,
    /// Counts the group's deliveries, to keep them in order.
    turn: u64,
}

#[derive(Clone, Debug)]
pub struct Consumer {
    name: Arc<[u8]>,
    /// When it last tried to read or claim, as Unix time in milliseconds.
    pub seen_time: i64,
    /// When it last got an entry by reading or claiming.
    pub active_time: Option<i64>,
    pending: OrdSet<StreamId>,
}

impl Pending {
    /// The consumer that holds the entry; none once it has been handed back to the group.
    pub fn owner(&self) -> Option<&[u8]> {
        self.owner.as_deref()
    }

    /// The milliseconds for which its owner has held it.
    pub fn idle(&self, now: i64) -> Option<i64> {
        self.owner.as_ref().map(|_| now.saturating_sub(self.delivery_time).max(0))
    }

    /// An entry without an owner counts as having been idle for ever.
    pub fn has_idled(&self, millis: i64, now: i64) -> bool {
        self.idle(now).is_none_or(|idle| idle >= millis)
    }
}

impl Consumer {
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    /// The ids that it holds, from `start` on.
    pub fn pending_from(&self, start: StreamId) -> impl Iterator<Item = StreamId> {
        self.pending.range(start..).copied()
    }
}

fn consumer_bytes(name: &[u8]) -> usize {
    allocated(2 * size_of::<usize>() + name.len())
}

impl Group {
    pub fn new(last_id: StreamId, entries_read: Option<u64>) -> Self {
        Self { last_id, entries_read, ..Self::default() }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.consumer_bytes
            + tree_bytes::<Arc<[u8]>, Consumer>(self.consumers.len())
            + tree_bytes::<StreamId, Pending>(self.pending.len())
            + tree_bytes::<StreamId, ()>(self.pending.len())
            + tree_bytes::<(i64, u64), StreamId>(self.by_time.as_ref().map_or(0, OrdMap::len))
    }

    /// Moves past `id`, the next entry that the group had not read.
    pub fn advance(&mut self, id: StreamId, entries: &Entries) {
        self.entries_read = match self.entries_read {
            Some(read)
                if !entries.may_have_gaps_from(self.last_id)
                    && self.last_id >= entries.first_id() =>
            {
                Some((read + 1).min(i64::MAX as u64))
            }
            read if entries.added() == 0 => read,
            _ => entries.added_through(id),
        };
        self.last_id = id;
    }

    /// How many entries the group has yet to read, where that can be known without counting.
    pub fn lag(&self, entries: &Entries) -> Option<i64> {
        if entries.added() == 0 || entries.is_empty() {
            return Some(0);
        }
        if self.last_id.max(entries.max_deleted_id()) < entries.first_id() {
            return Some(entries.len() as i64);
        }
        let counted = self.entries_read.filter(|_| !entries.may_have_gaps_from(self.last_id));
        let read = counted.or_else(|| entries.added_through(self.last_id))?;
        Some(entries.added().wrapping_sub(read) as i64)
    }

    /// The consumers, in the order of their names.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = &Consumer> {
        self.consumers.values()
    }

    /// The consumers whose names do not sort before `first`.
    pub fn consumers_from(&self, first: &[u8]) -> impl Iterator<Item = &Consumer> + use<'_> {
        self.consumers.range::<_, [u8]>((Included(first), Unbounded)).map(|(_, consumer)| consumer)
    }

    pub fn consumer(&self, name: &[u8]) -> Option<&Consumer> {
        self.consumers.get(name)
    }

    pub fn consumer_mut(&mut self, name: &[u8]) -> Option<&mut Consumer> {
        self.consumers.get_mut(name)
    }

    /// Returns false, and adds nothing, if the name is taken.
    pub fn add_consumer(&mut self, name: &[u8], seen_time: i64, active_time: Option<i64>) -> bool {
        let is_new = !self.consumers.contains_key(name);
        if is_new {
            self.consumer_bytes += consumer_bytes(name);
            let name = Arc::<[u8]>::from(name);
            let pending = OrdSet::new();
            self.consumers.insert(name.clone(), Consumer { name, seen_time, active_time, pending });
        }
        is_new
    }

    /// Removes a consumer with its pending entries, and returns how many it had.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(name)?;
        self.consumer_bytes -= consumer_bytes(name);
        for id in &consumer.pending {
            if let (Some(pending), Some(by_time)) = (self.pending.remove(id), &mut self.by_time) {
                by_time.remove(&(pending.delivery_time, pending.turn));
            }
        }
        Some(consumer.pending.len())
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn pending(&self, id: StreamId) -> Option<&Pending> {
        self.pending.get(&id)
    }

    /// The pending entries of all consumers, from `start` on.
    pub fn pending_from(
        &self,
        start: StreamId,
    ) -> impl DoubleEndedIterator<Item = (StreamId, &Pending)> {
        self.pending.range(start..).map(|(id, pending)| (*id, pending))
    }

    pub fn unowned_count(&self) -> usize {
        self.unowned.len()
    }

    /// The entries without a consumer in the order of their return, from some turn on.
    pub fn unowned_from(&self, turn: u64) -> impl Iterator<Item = (u64, StreamId)> {
        self.unowned.range(turn..).map(|(turn, id)| (*turn, *id))
    }

    /// The pending entries, starting with those that have waited longest for a consumer.
    pub fn longest_idle(&mut self) -> impl Iterator<Item = (StreamId, &Pending)> {
        let by_time = self.by_time.get_or_insert_with(|| {
            let owned = self.pending.iter().filter(|(_, pending)| pending.owner.is_some());
            owned.map(|(id, pending)| ((pending.delivery_time, pending.turn), *id)).collect()
        });
        self.unowned.values().chain(by_time.values()).map(|id| (*id, &self.pending[id]))
    }

    /// Makes `id` pending, and takes it from whoever held it. It goes to `owner` if that names a
    /// consumer, and otherwise to none.
    pub fn assign(
        &mut self,
        id: StreamId,
        owner: Option<&[u8]>,
        delivery_time: i64,
        delivery_count: u64,
    ) {
        let consumer = owner.and_then(|name| self.consumers.get(name));
        let (owner, turn) = (consumer.map(|consumer| consumer.name.clone()), self.next_turn);
        self.next_turn += 1;
        let pending = Pending { owner: owner.clone(), delivery_time, delivery_count, turn };
        if let Some(previous) = self.pending.insert(id, pending) {
            self.disown(id, &previous);
        }
        if let Some(by_time) = self.by_time.as_mut().filter(|_| owner.is_some()) {
            by_time.insert((delivery_time, turn), id);
        }
        match owner {
            Some(name) => _ = self.consumers[&name].pending.insert(id),
            None => _ = self.unowned.insert(turn, id),
        }
    }

    /// Returns whether `id` was pending.
    pub fn acknowledge(&mut self, id: StreamId) -> bool {
        self.pending.remove(&id).inspect(|pending| self.disown(id, pending)).is_some()
    }

    fn disown(&mut self, id: StreamId, pending: &Pending) {
        if let Some(by_time) = &mut self.by_time {
            by_time.remove(&(pending.delivery_time, pending.turn));
        }
        match pending.owner() {
            Some(name) => _ = self.consumers[name].pending.remove(&id),
            None => _ = self.unowned.remove(&pending.turn),
        }
    }
}
