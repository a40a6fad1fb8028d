//! The form of a long list: a ring of packed nodes.
//!
//! Invariant: no node is empty, and `len` and `node_bytes` are sums over the nodes.
//!
//! With a `depth`, the nodes that have at least so many others on each side are compressed. A change
//! expands the nodes that it touches, and afterwards gives them the form for their place.

use std::collections::VecDeque;

use triomphe::Arc;

use super::node::Node;
use super::{End, Fill, can_hold, cut_from, pop_from, push_on};
use crate::data::memory::allocated;
use crate::data::types::packed::{Element, PackedDeque};

/// What Redis allows for an element's framing when it decides whether a node is full.
const FRAMING_ESTIMATE: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Chain {
    /// Each is shared with clones until it changes.
    nodes: VecDeque<Arc<Node>>,
    len: usize,
    node_bytes: usize,
}

impl Fill {
    #[inline]
    fn takes(self, node: &PackedDeque, element: Element) -> bool {
        let text_len = match element {
            Element::Bytes(bytes) => bytes.len(),
            Element::Int(value) => {
                value.unsigned_abs().checked_ilog10().unwrap_or(0) as usize
                    + 1
                    + usize::from(value < 0)
            }
        };
        // One byte past the limit would cost a whole size class.
        node.size() + element.size_in_deque() <= self.listpack_bytes
            && self.allows(node, 1, text_len + FRAMING_ESTIMATE)
            && can_hold(node, element)
    }

    fn joins(self, left: &PackedDeque, right: &PackedDeque) -> bool {
        left.size() + right.size() <= self.listpack_bytes
            && self.allows(left, right.len(), right.listpack_bytes())
            && left.can_hold(right.size(), right.listpack_bytes())
    }
}

impl Chain {
    pub fn of(node: PackedDeque) -> Self {
        let mut chain = Self::default();
        chain.add_node(0, node);
        chain
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let ring = self.nodes.capacity() * size_of::<Arc<Node>>();
        let counted = self.nodes.len() * allocated(size_of::<(usize, Node)>());
        allocated(size_of::<Self>()) + allocated(ring) + counted + self.node_bytes
    }

    /// The nodes from the one at `first` on.
    pub fn nodes_from(&self, first: usize) -> impl DoubleEndedIterator<Item = &Node> {
        self.nodes.range(first..).map(|node| &**node)
    }

    /// Gives up the last remaining node, if there is just one and it is `wanted`.
    #[inline]
    pub fn take_only_node(&mut self, wanted: impl Fn(&PackedDeque) -> bool) -> Option<PackedDeque> {
        (self.nodes.len() == 1 && wanted(&self.nodes[0].read()))
            .then(|| std::mem::take(Arc::make_mut(&mut self.take_node(0)).open()))
    }

    /// The node that holds `index`, and the index within it. Past the end, the end of the last.
    pub fn locate(&self, index: usize) -> (usize, usize) {
        if index < self.len / 2 {
            let mut within = index;
            for (at, node) in self.nodes.iter().enumerate() {
                match within.checked_sub(node.len()) {
                    Some(rest) => within = rest,
                    None => return (at, within),
                }
            }
        }
        let mut first = self.len;
        for (at, node) in self.nodes.iter().enumerate().rev() {
            first -= node.len();
            if first <= index {
                return (at, (index - first).min(node.len()));
            }
        }
        (0, 0)
    }

    #[inline]
    pub fn push(&mut self, end: End, element: Element, fill: Fill) {
        let at = self.at(end);
        if self.nodes.get(at).is_some_and(|node| fill.takes(&node.read(), element)) {
            self.edit_node(at, |node| push_on(node, end, element));
        } else {
            let at = if end == End::Front { 0 } else { self.nodes.len() };
            self.add_node(at, PackedDeque::of(element));
            self.reform_ends(fill.depth);
        }
    }

    #[inline]
    pub fn pop<R>(&mut self, end: End, depth: usize, take: impl FnOnce(Element) -> R) -> Option<R> {
        self.nodes.front()?;
        let count = self.nodes.len();
        let taken = self.edit_node(self.at(end), |node| pop_from(node, end, take));
        if self.nodes.len() < count {
            self.reform_ends(depth);
        }
        taken
    }

    /// Removes `count` elements, which must exist, from one end.
    pub fn cut(&mut self, end: End, mut count: usize, depth: usize) {
        let nodes_before = self.nodes.len();
        while count > 0 {
            let at = self.at(end);
            let share = count.min(self.nodes[at].len());
            if share == self.nodes[at].len() {
                self.take_node(at);
            } else {
                self.edit_node(at, |node| cut_from(node, end, share));
            }
            count -= share;
        }
        if self.nodes.len() < nodes_before {
            self.reform_ends(depth);
        }
    }

    /// Puts `element` at `index`, in place of `removed` elements: none or one.
    pub fn splice(&mut self, index: usize, removed: usize, element: Element, fill: Fill) {
        let (at, within) = self.locate(index);
        if at == self.nodes.len() {
            return self.push(End::Back, element, fill);
        }
        let overflow = self.edit_node_keeping(at, |node| {
            node.remove(within..within + removed);
            if fill.takes(node, element) {
                node.insert(within, element);
                node.shrink_to_fit();
                return None;
            }
            let mut right = node.split_off(within);
            node.shrink_to_fit();
            right.shrink_to_fit();
            Some(right)
        });
        let Some(right) = overflow else { return self.reform(at, fill.depth) };
        self.add_node(at + 1, right);
        self.add_node(at + 1, PackedDeque::of(element));
        self.drop_if_empty(at);
        // Joining the pieces to their neighbours keeps repeated inserts from leaving tiny nodes.
        for left in (at.saturating_sub(1)..at + 3).rev() {
            let joins = |right: &Arc<Node>| fill.joins(&self.nodes[left].read(), &right.read());
            if self.nodes.get(left + 1).is_some_and(joins) {
                let right = self.take_node(left + 1);
                self.edit_node(left, |node| node.append(&right.read()));
            }
        }
        (at.saturating_sub(1)..at + 4).for_each(|at| self.reform(at, fill.depth));
        self.reform_ends(fill.depth);
    }

    /// Has `remove` take elements out of each node, from one end, until `most` have gone.
    pub fn remove_from_nodes(
        &mut self,
        from: End,
        most: usize,
        depth: usize,
        remove: impl Fn(&mut PackedDeque, usize) -> usize,
    ) -> usize {
        let count = self.nodes.len();
        let place = |step: usize| if from == End::Front { step } else { count - 1 - step };
        let (mut removed, mut visited) = (0, 0);
        while removed < most && visited < count {
            let at = place(visited);
            let block =
                matches!(*self.nodes[at], Node::Compressed(_)).then(|| self.nodes[at].clone());
            let found = self.edit_node_keeping(at, |node| remove(node, most - removed));
            match block {
                Some(block) if found == 0 => self.set_node(at, block),
                _ if found > 0 && self.nodes[at].len() > 0 => self.reform(at, depth),
                _ => {}
            }
            removed += found;
            visited += 1;
        }
        // Emptied nodes are moved out to the end, where they are cheap to drop.
        let mut emptied = 0;
        for step in (0..visited).rev() {
            if self.nodes[place(step)].len() == 0 {
                emptied += 1;
            } else {
                self.nodes.swap(place(step), place(step + emptied));
            }
        }
        (0..emptied).for_each(|_| self.drop_if_empty(self.at(from)));
        if emptied > 0 {
            self.reform_ends(depth);
        }
        removed
    }

    /// Gives the node at `at`, if there is one, the form for its place.
    fn reform(&mut self, at: usize, depth: usize) {
        let Some(node) = self.nodes.get(at).filter(|_| depth > 0) else { return };
        if at.min(self.nodes.len() - 1 - at) >= depth {
            if let Some(compressed) = node.compressed() {
                self.set_node(at, compressed.into());
            }
        } else if let Node::Compressed(_) = **node {
            self.edit_node_keeping(at, |_| ());
        }
    }

    /// The same for the end nodes, and those that a few more or fewer have moved across the depth.
    #[inline]
    fn reform_ends(&mut self, depth: usize) {
        if depth > 0 {
            for inset in [0, depth - 1, depth, depth + 1] {
                self.reform(inset, depth);
                self.reform(self.nodes.len().wrapping_sub(inset + 1), depth);
            }
        }
    }

    /// `node` must have the elements of the one at `at`.
    fn set_node(&mut self, at: usize, node: Arc<Node>) {
        self.node_bytes = self.node_bytes - self.nodes[at].heap_bytes() + node.heap_bytes();
        self.nodes[at] = node;
    }

    #[inline]
    fn at(&self, end: End) -> usize {
        if end == End::Front { 0 } else { self.nodes.len().saturating_sub(1) }
    }

    #[inline]
    fn edit_node<R>(&mut self, at: usize, edit: impl FnOnce(&mut PackedDeque) -> R) -> R {
        let result = self.edit_node_keeping(at, edit);
        self.drop_if_empty(at);
        result
    }

    /// Like `edit_node`, but leaves an emptied node for the caller to drop.
    #[inline]
    fn edit_node_keeping<R>(&mut self, at: usize, edit: impl FnOnce(&mut PackedDeque) -> R) -> R {
        let node = Arc::make_mut(&mut self.nodes[at]);
        let (len, bytes) = (node.len(), node.heap_bytes());
        let node = node.open();
        let result = edit(node);
        self.len = self.len - len + node.len();
        self.node_bytes = self.node_bytes - bytes + node.heap_bytes();
        result
    }

    #[inline]
    fn drop_if_empty(&mut self, at: usize) {
        if self.nodes[at].len() == 0 {
            self.take_node(at);
        }
    }

    fn add_node(&mut self, at: usize, node: PackedDeque) {
        if node.len() > 0 {
            self.len += node.len();
            self.node_bytes += node.heap_bytes();
            self.nodes.insert(at, Arc::new(Node::Plain(node)));
        }
    }

    fn take_node(&mut self, at: usize) -> Arc<Node> {
        let node = self.nodes.remove(at).expect("there is such a node");
        self.len -= node.len();
        self.node_bytes -= node.heap_bytes();
        if self.nodes.capacity() > 4 * self.nodes.len().max(4) {
            self.nodes.shrink_to(2 * self.nodes.len());
        }
        node
    }
}
