//! Lists: one packed buffer while small, then a chain of them.
//!
//! Invariant: a list changes form when Redis's would. It becomes a chain when it outgrows a node,
//! and goes back when it is down to one node that is half full at most.

mod chain;
#[cfg(test)]
mod tests;

use self::chain::Chain;
use super::packed::{Element, PackedDeque, listpack};
use super::{Collection, Limits};
use crate::data::handle::{Form, Handle};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

#[derive(Clone, Debug)]
pub struct List(Handle<PackedDeque, Chain>);

/// How much one node may hold.
#[derive(Clone, Copy)]
struct Fill {
    elements: usize,
    listpack_bytes: usize,
}

impl Fill {
    #[inline]
    fn new(limits: &Limits) -> Self {
        match limits.list_max_listpack_size {
            count @ 0.. => Self { elements: count.max(1) as usize, listpack_bytes: 8192 },
            level => Self { elements: usize::MAX, listpack_bytes: 2048 << -level.max(-5) },
        }
    }

    #[inline]
    fn allows(self, node: &PackedDeque, more_elements: usize, more_bytes: usize) -> bool {
        node.len() + more_elements <= self.elements
            && listpack::FRAME_BYTES + node.listpack_bytes() + more_bytes <= self.listpack_bytes
    }

    fn is_half_empty(self, node: &PackedDeque) -> bool {
        let half = match self.elements {
            usize::MAX => Self { listpack_bytes: self.listpack_bytes / 2, ..self },
            elements => Self { elements: elements / 2, ..self },
        };
        half.allows(node, 0, 0)
    }
}

#[inline]
fn can_hold(node: &PackedDeque, element: Element) -> bool {
    node.can_hold(element.size_in_deque(), listpack::bytes(element))
}

#[inline]
fn push_on(node: &mut PackedDeque, end: End, element: Element) {
    match end {
        End::Front => node.push_front(element),
        End::Back => node.push_back(element),
    }
}

#[inline]
fn pop_from<R>(node: &mut PackedDeque, end: End, take: impl FnOnce(Element) -> R) -> Option<R> {
    let taken = match end {
        End::Front => node.pop_front().map(take),
        End::Back => node.pop_back().map(take),
    };
    node.shrink_to_fit();
    taken
}

/// Removes `count` elements, which must exist, from one end.
fn cut_from(node: &mut PackedDeque, end: End, count: usize) {
    node.remove(match end {
        End::Front => 0..count,
        End::Back => node.len() - count..node.len(),
    });
    node.shrink_to_fit();
}

impl List {
    #[inline]
    pub fn push(&mut self, end: End, bytes: &[u8], limits: &Limits) {
        self.push_all(end, std::iter::once(bytes), limits);
    }

    /// Pushes each in turn, so that at the front they end up reversed.
    #[inline]
    pub fn push_all<'a>(
        &mut self,
        end: End,
        strings: impl Iterator<Item = &'a [u8]> + Clone,
        limits: &Limits,
    ) {
        let fill = Fill::new(limits);
        self.make_room(strings.clone(), fill);
        for element in strings.map(Element::new) {
            match self.0.form_mut() {
                Form::Small(node) if can_hold(node, element) => push_on(node, end, element),
                _ => self.chain().push(end, element, fill),
            }
        }
    }

    /// Removes the element at one end, and lends it to `take`.
    #[inline]
    pub fn pop<R>(
        &mut self,
        end: End,
        limits: &Limits,
        take: impl FnOnce(Element) -> R,
    ) -> Option<R> {
        let taken = match self.0.form_mut() {
            Form::Small(node) => pop_from(node, end, take),
            Form::Large(chain) => chain.pop(end, take),
        };
        self.repack(limits);
        taken
    }

    /// Removes `count` elements from one end, or all if there are fewer.
    pub fn cut(&mut self, end: End, count: usize, limits: &Limits) {
        self.cut_keeping_form(end, count);
        self.repack(limits);
    }

    /// Removes the element at one end and pushes `bytes` on the same or the other, as one change.
    pub fn pop_and_push(&mut self, from: End, to: End, bytes: &[u8], limits: &Limits) {
        self.cut_keeping_form(from, 1);
        self.push(to, bytes, limits);
        self.repack(limits);
    }

    /// Inserts before the element at `index`, which is at most the length.
    pub fn insert(&mut self, index: usize, bytes: &[u8], limits: &Limits) {
        self.splice(index, 0, bytes, limits);
    }

    /// Replaces the element at `index`, which must exist.
    pub fn set(&mut self, index: usize, bytes: &[u8], limits: &Limits) {
        self.splice(index, 1, bytes, limits);
        self.repack(limits);
    }

    /// Removes up to `most` elements equal to `bytes`, starting at one end. Returns their count.
    pub fn remove_equal(&mut self, from: End, bytes: &[u8], most: usize, limits: &Limits) -> usize {
        let needle = Element::new(bytes);
        let remove = |node: &mut PackedDeque, most| {
            let removed = node.remove_equal(needle, most, from == End::Back);
            node.shrink_to_fit();
            removed
        };
        let removed = match self.0.form_mut() {
            Form::Small(node) => remove(node, most),
            Form::Large(chain) => chain.remove_from_nodes(from, most, remove),
        };
        if removed > 0 {
            self.repack(limits);
        }
        removed
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Element<'_>> {
        self.nodes_from(0).flat_map(PackedDeque::iter)
    }

    /// The elements from `index` on. Getting there takes a step per node from the nearer end.
    pub fn iter_from(&self, index: usize) -> impl Iterator<Item = Element<'_>> {
        let (node, within) = match self.0.form() {
            Form::Small(_) => (0, index),
            Form::Large(chain) => chain.locate(index),
        };
        let mut nodes = self.nodes_from(node);
        let first = nodes.next().map(|node| node.iter_from(within));
        first.unwrap_or_default().chain(nodes.flat_map(PackedDeque::iter))
    }

    fn nodes_from(&self, first: usize) -> impl DoubleEndedIterator<Item = &PackedDeque> {
        let (only, chain) = match self.0.form() {
            Form::Small(node) => (Some(node), None),
            Form::Large(chain) => (None, Some(chain)),
        };
        only.into_iter().chain(chain.into_iter().flat_map(move |chain| chain.nodes_from(first)))
    }

    fn cut_keeping_form(&mut self, end: End, count: usize) {
        let count = count.min(self.len());
        match self.0.form_mut() {
            Form::Small(node) => cut_from(node, end, count),
            Form::Large(chain) => chain.cut(end, count),
        }
    }

    fn splice(&mut self, index: usize, removed: usize, bytes: &[u8], limits: &Limits) {
        let (element, fill) = (Element::new(bytes), Fill::new(limits));
        self.make_room(std::iter::once(bytes), fill);
        match self.0.form_mut() {
            Form::Small(node) if can_hold(node, element) => {
                node.remove(index..index + removed);
                node.insert(index, element);
                node.shrink_to_fit();
            }
            _ => self.chain().splice(index, removed, element, fill),
        }
    }

    /// Becomes a chain if one node cannot take these too.
    #[inline]
    fn make_room<'a>(&mut self, strings: impl Iterator<Item = &'a [u8]>, fill: Fill) {
        if let Form::Small(node) = self.0.form() {
            let (count, bytes) =
                strings.fold((0, 0), |(count, bytes), string| (count + 1, bytes + string.len()));
            if !fill.allows(node, count, bytes) {
                self.chain();
            }
        }
    }

    /// The list as a chain, which it becomes if it was not.
    #[inline]
    fn chain(&mut self) -> &mut Chain {
        if let Form::Small(node) = self.0.form_mut() {
            self.0 = Handle::large(Box::new(Chain::of(std::mem::take(node))));
        }
        match self.0.form_mut() {
            Form::Large(chain) => chain,
            Form::Small(_) => unreachable!("converted above"),
        }
    }

    #[inline]
    fn repack(&mut self, limits: &Limits) {
        if let Form::Large(chain) = self.0.form_mut()
            && let Some(node) = chain.take_only_node(|node| Fill::new(limits).is_half_empty(node))
        {
            self.0 = Handle::small(node);
        }
    }
}

impl Default for List {
    fn default() -> Self {
        Self(Handle::small(PackedDeque::default()))
    }
}

impl Collection for List {
    #[inline]
    fn len(&self) -> usize {
        match self.0.form() {
            Form::Small(node) => node.len(),
            Form::Large(chain) => chain.len(),
        }
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        match self.0.form() {
            Form::Small(node) => node.heap_bytes(),
            Form::Large(chain) => chain.heap_bytes(),
        }
    }

    fn encoding(&self) -> &'static str {
        match self.0.form() {
            Form::Small(_) => "listpack",
            Form::Large(_) => "quicklist",
        }
    }
}
