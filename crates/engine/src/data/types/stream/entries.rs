//! A stream's entries, and what it remembers of those that are gone.
//!
//! Invariant: each node is filed under the id it started with, which is above every id in the
//! nodes before it; `len`, `node_bytes` and `empty_nodes` are sums over the nodes.

use std::ops::Bound::{Excluded, Unbounded};

use imbl::OrdMap;
use triomphe::Arc;

use super::node::{Entry, Node};
use super::{StreamId, tree_bytes};
use crate::data::types::Limits;

/// Counts of entries stop here, so that a reply can hold them.
const MAX_ADDED: u64 = i64::MAX as u64;

#[derive(Clone, Debug, Default)]
pub struct Entries {
    nodes: OrdMap<StreamId, Arc<Node>>,
    len: usize,
    node_bytes: usize,
    empty_nodes: usize,
    last_id: StreamId,
    max_deleted_id: StreamId,
    added: u64,
}

/// How far to trim.
#[derive(Clone, Copy, Debug)]
pub enum Threshold {
    MaxLen(usize),
    MinId(StreamId),
}

#[derive(Clone, Copy, Debug)]
pub struct Trim {
    pub threshold: Threshold,
    /// Remove whole nodes only.
    pub is_approximate: bool,
    /// Stop before a node that would take the count of removed entries above this.
    pub limit: usize,
}

/// What a trim removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trimmed {
    pub count: usize,
    /// No entry above this id was removed, and none up to it is left that could have been.
    pub through: StreamId,
}

impl Entries {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Trimming can leave a node with no entries, as in Redis, and that counts too.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// How many nodes have entries.
    pub fn filled_node_count(&self) -> usize {
        self.nodes.len() - self.empty_nodes
    }

    /// Each node that starts at or after `start` and has any entries.
    pub fn nodes_from(&self, start: StreamId) -> impl Iterator<Item = &Node> {
        self.nodes.range(start..).map(|(_, node)| &**node).filter(|node| node.len() > 0)
    }

    /// The id that a new entry must exceed.
    pub fn last_id(&self) -> StreamId {
        self.last_id
    }

    /// The id of the oldest entry, or 0-0 if there is none.
    pub fn first_id(&self) -> StreamId {
        self.first().map_or(StreamId::MIN, |entry| entry.id)
    }

    /// The highest id that was deleted by name, rather than by trimming.
    pub fn max_deleted_id(&self) -> StreamId {
        self.max_deleted_id
    }

    /// How many entries were ever added.
    pub fn added(&self) -> u64 {
        self.added
    }

    pub fn first(&self) -> Option<Entry<'_>> {
        let oldest = self.nodes.get_min()?.1.entries().next();
        oldest.or_else(|| self.nodes.values().find_map(|node| node.entries().next()))
    }

    pub fn last(&self) -> Option<Entry<'_>> {
        self.nodes.values().rev().find_map(|node| node.entries().last())
    }

    pub fn get(&self, id: StreamId) -> Option<Entry<'_>> {
        self.range(id, id).next()
    }

    /// The entries from `start` to `end` inclusive, oldest first. To resume a walk, start at the
    /// id after the last one seen.
    pub fn range(&self, start: StreamId, end: StreamId) -> impl Iterator<Item = Entry<'_>> {
        let around_start = self.nodes.range(..=start).next_back();
        around_start
            .filter(|(_, node)| node.last_id() >= start)
            .into_iter()
            .chain(self.nodes.range((Excluded(start), Unbounded)))
            .flat_map(|(_, node)| node.entries())
            .skip_while(move |entry| entry.id < start)
            .take_while(move |entry| entry.id <= end)
    }

    /// The entries from `start` to `end` inclusive, newest first.
    pub fn range_rev(&self, start: StreamId, end: StreamId) -> impl Iterator<Item = Entry<'_>> {
        let nodes = self.nodes.range(..=end).rev();
        nodes
            .flat_map(move |(_, node)| {
                let mut entries = Vec::with_capacity(node.len());
                entries.extend(node.entries().take_while(|entry| entry.id <= end));
                entries.into_iter().rev()
            })
            .take_while(move |entry| entry.id >= start)
    }

    /// Whether an entry at or after `id` may have been deleted by name.
    pub fn may_have_gaps_from(&self, id: StreamId) -> bool {
        !self.is_empty() && self.max_deleted_id != StreamId::MIN && id <= self.max_deleted_id
    }

    /// How many entries were ever added up to and including `id`, where that can be known.
    pub fn added_through(&self, id: StreamId) -> Option<u64> {
        if self.added == 0 || (self.is_empty() && id <= self.last_id) {
            return Some(self.added);
        }
        if id != StreamId::MIN && id < self.max_deleted_id {
            return None;
        }
        if id >= self.last_id {
            return (id == self.last_id).then_some(self.added);
        }
        let first_id = self.first_id();
        let gone = self.added.saturating_sub(self.len as u64);
        (self.max_deleted_id < first_id && id <= first_id).then(|| gone + u64::from(id == first_id))
    }

    pub(super) fn heap_bytes(&self) -> usize {
        self.node_bytes + tree_bytes::<StreamId, Arc<Node>>(self.nodes.len())
    }

    pub(super) fn append<'a>(
        &mut self,
        id: StreamId,
        fields: impl Iterator<Item = &'a [u8]> + Clone,
        limits: &Limits,
    ) -> bool {
        if id <= self.last_id {
            return false;
        }
        self.last_id = id;
        self.added = MAX_ADDED.min(self.added + 1);

        if let Some(&(base, ref node)) = self.nodes.get_max() {
            // The last id can be set back to below entries that were deleted.
            if id > node.last_id() && node.has_room(fields.clone().map(<[u8]>::len).sum(), limits) {
                self.edit_node(base, |node| node.push(id, fields));
                return true;
            }
            self.edit_node(base, Node::seal);
        }
        let mut node = Node::new(id, fields.clone().step_by(2));
        node.push(id, fields);
        self.node_bytes += node.heap_bytes();
        self.len += 1;
        self.nodes.insert(id, Arc::new(node));
        true
    }

    pub(super) fn append_node(&mut self, mut node: Node) -> bool {
        let Some(first_id) = node.entries().next().map(|entry| entry.id) else { return false };
        if first_id <= self.last_id {
            return false;
        }
        node.seal();
        self.last_id = node.last_id();
        self.len += node.len();
        self.added = MAX_ADDED.min(self.added + node.len() as u64);
        self.node_bytes += node.heap_bytes();
        self.nodes.insert(first_id, Arc::new(node));
        true
    }

    pub(super) fn set_history(&mut self, last_id: StreamId, max_deleted_id: StreamId, added: u64) {
        self.last_id = self.last().map_or(last_id, |newest| newest.id.max(last_id));
        self.max_deleted_id = max_deleted_id;
        self.added = added.min(MAX_ADDED);
        // Nodes beyond the new last id hold only deleted entries, and would hide new ones.
        while let Some(&(base, _)) = self.nodes.get_max()
            && base > self.last_id
        {
            self.remove_node(base);
        }
    }

    pub(super) fn delete(&mut self, id: StreamId) -> bool {
        let Some((&base, _)) = self.nodes.get_prev(&id) else { return false };
        if !self.edit_node(base, |node| node.delete(id)) {
            return false;
        }
        self.max_deleted_id = self.max_deleted_id.max(id);
        if self.nodes[&base].len() == 0 {
            self.remove_node(base);
        }
        true
    }

    /// Changes a node, which must exist, and keeps the sums right.
    fn edit_node<R>(&mut self, base: StreamId, edit: impl FnOnce(&mut Node) -> R) -> R {
        let node = Arc::make_mut(&mut self.nodes[&base]);
        let (len, bytes) = (node.len(), node.heap_bytes());
        let result = edit(node);
        self.len = self.len - len + node.len();
        self.node_bytes = self.node_bytes - bytes + node.heap_bytes();
        self.empty_nodes = self.empty_nodes + usize::from(node.len() == 0) - usize::from(len == 0);
        result
    }

    fn remove_node(&mut self, base: StreamId) {
        if let Some(node) = self.nodes.remove(&base) {
            self.len -= node.len();
            self.node_bytes -= node.heap_bytes();
            self.empty_nodes -= usize::from(node.len() == 0);
        }
    }

    /// Removes the oldest entries; given `release`, only those for which it returns true.
    pub(super) fn trim(
        &mut self,
        trim: Trim,
        mut release: Option<&mut dyn FnMut(StreamId) -> bool>,
    ) -> Option<Trimmed> {
        let len_before = self.len;
        let mut through = StreamId::MIN;
        let mut after = Unbounded;
        while let Some((&base, node)) = self.nodes.range((after, Unbounded)).next() {
            after = Excluded(base);
            let is_wholly_due = match trim.threshold {
                Threshold::MaxLen(max) if self.len <= max => break,
                Threshold::MaxLen(max) => self.len - node.len() >= max,
                Threshold::MinId(min) => node.last_id() < min,
            };
            if len_before - self.len + node.len() > trim.limit {
                break;
            }
            if release.is_none() && is_wholly_due {
                through = node.last_id();
                self.remove_node(base);
                continue;
            }
            if release.is_none() && trim.is_approximate {
                break;
            }
            let mut len = self.len;
            let decide = |id| {
                let is_due = match trim.threshold {
                    Threshold::MaxLen(max) => len > max,
                    Threshold::MinId(min) => id < min,
                };
                let goes = is_due.then(|| release.as_mut().is_none_or(|release| release(id)))?;
                if goes {
                    len -= 1;
                    through = id;
                }
                Some(goes)
            };
            self.edit_node(base, |node| node.delete_while(decide));
            if !is_wholly_due {
                break;
            }
            if self.nodes[&base].len() == 0 {
                self.remove_node(base);
            }
        }
        // A node's deleted entries can have ids above those of entries added after the last id
        // was set back.
        if release.is_none() && !self.is_empty() && self.len < len_before {
            through = through.min(self.first_id().previous().unwrap_or_default());
        }
        (self.len < len_before).then(|| Trimmed { count: len_before - self.len, through })
    }
}
