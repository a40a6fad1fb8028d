//! Lists: one packed buffer while small, then a chain of them.
//!
//! Invariant: a list changes form when Redis's would. It becomes a chain when it outgrows a node,
//! and goes back when it is down to one node that is half full at most.

mod chain;
mod node;
#[cfg(test)]
mod tests;

use self::chain::Chain;
use super::packed::{Element, PackedDeque, listpack};
use super::{Collection, Limits, Packable};
use crate::data::handle::{Form, Handle};
use std::borrow::Cow;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

#[derive(Clone, Debug)]
pub struct List(Handle<PackedDeque, Chain>);

/// How much one node may hold, and how many at each end are not compressed.
#[derive(Clone, Copy)]
struct Fill {
    elements: usize,
    listpack_bytes: usize,
    depth: usize,
}

impl Fill {
    #[inline]
    fn new(limits: &Limits) -> Self {
        let (elements, listpack_bytes) = match limits.list_max_listpack_size {
            count @ 0.. => (count.max(1) as usize, 8192),
            level => (usize::MAX, 2048 << -level.max(-5)),
        };
        Self { elements, listpack_bytes, depth: limits.list_compress_depth }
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
            Form::Large(chain) => chain.pop(end, limits.list_compress_depth, take),
        };
        self.repack(limits);
        taken
    }

    /// Removes `count` elements from one end, or all if there are fewer.
    pub fn cut(&mut self, end: End, count: usize, limits: &Limits) {
        self.cut_keeping_form(end, count, limits);
        self.repack(limits);
    }

    /// Removes the element at one end and pushes `bytes` on the same or the other, as one change.
    pub fn pop_and_push(&mut self, from: End, to: End, bytes: &[u8], limits: &Limits) {
        self.cut_keeping_form(from, 1, limits);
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
            Form::Large(chain) => {
                chain.remove_from_nodes(from, most, limits.list_compress_depth, remove)
            }
        };
        if removed > 0 {
            self.repack(limits);
        }
        removed
    }

    /// Shows `visit` the elements from `index` on, until it gives something. Getting there takes a step
    /// per node from the nearer end. Elements are only lent, since a node may have to be expanded.
    #[inline]
    pub fn find_from<R>(
        &self,
        index: usize,
        mut visit: impl FnMut(Element) -> Option<R>,
    ) -> Option<R> {
        match self.0.form() {
            Form::Small(node) => node.iter_from(index).find_map(visit),
            Form::Large(chain) => {
                let (first, mut within) = chain.locate(index);
                chain.nodes_from(first).find_map(|node| {
                    node.read().iter_from(std::mem::take(&mut within)).find_map(&mut visit)
                })
            }
        }
    }

    /// The same from one end, inwards.
    #[inline]
    pub fn find<R>(&self, end: End, mut visit: impl FnMut(Element) -> Option<R>) -> Option<R> {
        match (end, self.0.form()) {
            (End::Front, _) => self.find_from(0, visit),
            (End::Back, Form::Small(node)) => node.iter().rev().find_map(visit),
            (End::Back, Form::Large(chain)) => {
                let mut nodes = chain.nodes_from(0).rev();
                nodes.find_map(|node| node.read().iter().rev().find_map(&mut visit))
            }
        }
    }

    /// Shows `visit` the elements at these indexes.
    #[inline]
    pub fn visit(&self, indexes: Range<usize>, mut visit: impl FnMut(Element)) {
        let mut left = indexes.len();
        if left > 0 {
            self.find_from(indexes.start, |element| {
                visit(element);
                left -= 1;
                (left == 0).then_some(())
            });
        }
    }

    /// Copies of the elements at these indexes.
    pub fn to_vec(&self, indexes: Range<usize>) -> Vec<Vec<u8>> {
        let mut items = Vec::new();
        self.visit(indexes, |element| items.push(element.item().to_vec()));
        items
    }

    fn cut_keeping_form(&mut self, end: End, count: usize, limits: &Limits) {
        let count = count.min(self.len());
        match self.0.form_mut() {
            Form::Small(node) => cut_from(node, end, count),
            Form::Large(chain) => chain.cut(end, count, limits.list_compress_depth),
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

impl Packable for List {
    fn packed(&self) -> Option<Cow<'_, [u8]>> {
        let Form::Small(small) = self.0.form() else { return None };
        Some(small.buffer().into())
    }

    fn from_packed(bytes: Box<[u8]>) -> Self {
        Self(Handle::small(PackedDeque::from_buffer(bytes)))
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
