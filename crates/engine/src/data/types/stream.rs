//! Streams: a log of entries in id order, and the consumer groups that read it.
//!
//! Invariant: `group_bytes` is the memory of all groups. Groups change only inside
//! [`Stream::edit_group`] and its kin, which keep that sum.

mod entries;
mod group;
mod id;
mod node;
mod producers;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

pub use entries::{Entries, Threshold, Trim, Trimmed};
pub use group::{Consumer, Group, Pending};
pub use id::StreamId;
use imbl::OrdMap;
pub use node::{Entry, Node};
pub use producers::{Producers, Window};

use super::{Collection, Limits};
use crate::data::memory::allocated;

/// What deleting an entry does about the groups that still refer to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum References {
    /// The entry goes and stays pending (KEEPREF).
    #[default]
    Keep,
    /// The entry goes, from every group's pending entries too (DELREF).
    Delete,
    /// The entry stays until every group has read and acknowledged it (ACKED).
    Respect,
}

/// The outcome of [`Stream::delete`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    Done,
    NoSuchEntry,
    /// The entry was gone already, but some group still had it pending and no longer does.
    OnlyReferences,
    StillReferenced,
}

/// The pending entries that a deletion took from each group, by the group's name.
pub type Released = BTreeMap<Box<[u8]>, Vec<StreamId>>;

/// Unlike other collections, a stream keeps its key when it has no entries.
#[derive(Clone, Debug, Default)]
pub struct Stream(Box<Inner>);

#[derive(Clone, Debug, Default)]
struct Inner {
    entries: Entries,
    groups: Groups,
    /// Missing while there has been no producer, and the window is the default one.
    producers: Option<Box<Producers>>,
}

#[derive(Clone, Debug, Default)]
struct Groups {
    by_name: OrdMap<Box<[u8]>, Group>,
    group_bytes: usize,
}

/// The memory of an `OrdMap`. Its leaves have room for 16 items, and are half full when keys arrive
/// in order.
const fn tree_bytes<K, V>(len: usize) -> usize {
    match len {
        0 => 0,
        1..8 => 16 * size_of::<(K, V)>(),
        _ => len * (2 * size_of::<(K, V)>() + size_of::<K>() / 4),
    }
}

fn named_group_bytes(name: &[u8], group: &Group) -> usize {
    allocated(name.len()) + group.heap_bytes()
}

impl Groups {
    /// Whether some group has yet to read or to acknowledge `id`.
    fn need(&self, id: StreamId) -> bool {
        self.by_name.values().any(|group| group.last_id < id || group.pending(id).is_some())
    }

    /// Acknowledges `id` in every group, and says whether any had it pending.
    fn forget(&mut self, id: StreamId, released: &mut Released) -> bool {
        let mut found = false;
        for (name, group) in self.by_name.iter_mut() {
            self.group_bytes -= group.heap_bytes();
            if group.acknowledge(id) {
                released.entry(name.clone()).or_default().push(id);
                found = true;
            }
            self.group_bytes += group.heap_bytes();
        }
        found
    }
}

impl Stream {
    pub fn entries(&self) -> &Entries {
        &self.0.entries
    }

    /// Adds an entry of alternating field names and values, at least one pair.
    ///
    /// Returns false, and adds nothing, unless `id` is above the last id.
    pub fn append<'a>(
        &mut self,
        id: StreamId,
        fields: impl Iterator<Item = &'a [u8]> + Clone,
        limits: &Limits,
    ) -> bool {
        self.0.entries.append(id, fields, limits)
    }

    /// Returns false, and adds nothing, unless the node has entries and they are above the last id.
    pub fn append_node(&mut self, node: Node) -> bool {
        self.0.entries.append_node(node)
    }

    /// Sets what the stream remembers of entries that it no longer holds. The last id never goes
    /// below that of the newest entry.
    pub fn set_history(&mut self, last_id: StreamId, max_deleted_id: StreamId, entries_added: u64) {
        self.0.entries.set_history(last_id, max_deleted_id, entries_added);
    }

    pub fn delete(
        &mut self,
        id: StreamId,
        references: References,
        released: &mut Released,
    ) -> Deletion {
        let Inner { entries, groups, .. } = &mut *self.0;
        if references == References::Respect && groups.need(id) {
            return Deletion::StillReferenced;
        }
        let was_pending = references == References::Delete && groups.forget(id, released);
        match (entries.delete(id), was_pending) {
            (true, _) => Deletion::Done,
            (false, true) => Deletion::OnlyReferences,
            (false, false) => Deletion::NoSuchEntry,
        }
    }

    /// Removes the oldest entries. Returns `None` if there was nothing to remove.
    pub fn trim(
        &mut self,
        trim: Trim,
        references: References,
        released: &mut Released,
    ) -> Option<Trimmed> {
        let Inner { entries, groups, .. } = &mut *self.0;
        match references {
            References::Keep => entries.trim(trim, None),
            References::Respect => entries.trim(trim, Some(&mut |id| !groups.need(id))),
            References::Delete => entries.trim(
                trim,
                Some(&mut |id| {
                    groups.forget(id, released);
                    true
                }),
            ),
        }
    }

    pub fn producers(&self) -> Option<&Producers> {
        self.0.producers.as_deref()
    }

    pub fn producers_mut(&mut self) -> &mut Producers {
        self.0.producers.get_or_insert_default()
    }

    /// Gives a new stream the window that the settings ask for.
    #[inline]
    pub fn adopt_window(&mut self, limits: &Limits) {
        if self.0.producers.is_none() && Window::of(limits) != Window::default() {
            self.producers_mut().set_window(Window::of(limits));
        }
    }

    /// The groups, in the order of their names.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = (&[u8], &Group)> {
        self.0.groups.by_name.iter().map(|(name, group)| (&**name, group))
    }

    /// The groups whose names do not sort before `first`.
    pub fn groups_from(&self, first: &[u8]) -> impl Iterator<Item = (&[u8], &Group)> + use<'_> {
        let groups = self.0.groups.by_name.range::<_, [u8]>((Included(first), Unbounded));
        groups.map(|(name, group)| (&**name, group))
    }

    pub fn group(&self, name: &[u8]) -> Option<&Group> {
        self.0.groups.by_name.get(name)
    }

    /// Returns false, and adds nothing, if the name is taken.
    pub fn add_group(&mut self, name: &[u8], group: Group) -> bool {
        let groups = &mut self.0.groups;
        let is_new = !groups.by_name.contains_key(name);
        if is_new {
            groups.group_bytes += named_group_bytes(name, &group);
            groups.by_name.insert(name.into(), group);
        }
        is_new
    }

    pub fn remove_group(&mut self, name: &[u8]) -> Option<Group> {
        let groups = &mut self.0.groups;
        let group = groups.by_name.remove(name)?;
        groups.group_bytes -= named_group_bytes(name, &group);
        Some(group)
    }

    /// Runs `edit` on the named group, if there is one.
    pub fn edit_group<R>(
        &mut self,
        name: &[u8],
        edit: impl FnOnce(&mut Group, &Entries) -> R,
    ) -> Option<R> {
        let Inner { entries, groups, .. } = &mut *self.0;
        let group = groups.by_name.get_mut(name)?;
        groups.group_bytes -= group.heap_bytes();
        let result = edit(group, entries);
        groups.group_bytes += group.heap_bytes();
        Some(result)
    }
}

impl Collection for Stream {
    fn len(&self) -> usize {
        self.0.entries.len()
    }

    fn heap_bytes(&self) -> usize {
        let Inner { entries, groups, producers } = &*self.0;
        let producers = producers.as_deref().map_or(0, Producers::heap_bytes);
        let tree = tree_bytes::<Box<[u8]>, Group>(groups.by_name.len());
        allocated(size_of::<Inner>()) + entries.heap_bytes() + tree + groups.group_bytes + producers
    }

    fn encoding(&self) -> &'static str {
        "stream"
    }
}
