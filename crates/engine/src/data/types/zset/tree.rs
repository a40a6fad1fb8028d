//! A counted B+tree of entries in order of score, then member.
//!
//! Invariant: a parent knows each child's number of entries and its very first entry. The counts
//! give ranks in logarithmic time. The first entries guide searches, and must be exact because a
//! removed entry's spilled member is gone. All leaves are at one depth, and only a root is empty.

use std::ops::Range;

use triomphe::Arc;

use super::leaf::{Entry, Leaf, OwnedEntry};

/// A node splits above this many entries or children, and joins a neighbour below a quarter of it.
const WIDEST: usize = 48;

/// What a child is charged in its parent's vector, which is two thirds full on average.
const CHILD_BYTES: usize = size_of::<Child>() * 3 / 2;

#[derive(Clone, Debug, Default)]
pub struct Tree {
    root: Node,
    heap_bytes: usize,
}

#[derive(Clone, Debug)]
enum Node {
    Leaf(Leaf),
    /// Shared with clones until it changes.
    Inner(Arc<Vec<Child>>),
}

#[derive(Clone, Debug)]
struct Child {
    len: usize,
    node: Node,
    first: OwnedEntry,
}

impl Tree {
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    /// How many entries pass `test`, which passes all up to some point and no others.
    pub fn count_while(&self, test: impl Fn(Entry) -> bool) -> usize {
        let (mut node, mut count) = (&self.root, 0);
        loop {
            match node {
                Node::Leaf(leaf) => return count + leaf.count_while(test),
                Node::Inner(children) => {
                    let index = last_passing(children, &test);
                    count += total(&children[..index]);
                    node = &children[index].node;
                }
            }
        }
    }

    /// The leaf that holds `rank`, and the rank of that leaf's first entry.
    pub fn leaf_at(&self, rank: usize) -> (&Leaf, usize) {
        let (mut node, mut within) = (&self.root, rank);
        loop {
            match node {
                Node::Leaf(leaf) => return (leaf, rank - within),
                Node::Inner(children) => node = &children[holder(children, &mut within)].node,
            }
        }
    }

    /// Inserts `entry` after those that `precedes` passes.
    pub fn insert(&mut self, entry: Entry, precedes: impl Fn(Entry) -> bool) {
        self.root.insert(entry, &precedes, &mut self.heap_bytes);
        if self.root.width() > WIDEST {
            let mut children = vec![Child::new(std::mem::take(&mut self.root))];
            self.heap_bytes += CHILD_BYTES;
            split(&mut children, 0, &mut self.heap_bytes);
            self.root = Node::Inner(Arc::new(children));
        }
    }

    /// Removes the entries at `ranks`, showing each to `removed`.
    pub fn remove(&mut self, mut ranks: Range<usize>, mut removed: impl FnMut(Entry)) {
        while !ranks.is_empty() {
            ranks.end -= self.root.remove(ranks.clone(), &mut removed, &mut self.heap_bytes);
            while let Node::Inner(children) = &mut self.root
                && let [only] = Arc::make_mut(children).as_mut_slice()
            {
                self.root = std::mem::take(&mut only.node);
                self.heap_bytes -= CHILD_BYTES;
            }
        }
    }
}

impl Default for Node {
    fn default() -> Self {
        Self::Leaf(Leaf::default())
    }
}

impl Node {
    fn width(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.len(),
            Self::Inner(children) => children.len(),
        }
    }

    fn first(&self) -> OwnedEntry {
        match self {
            Self::Leaf(leaf) => leaf.get(0).into(),
            Self::Inner(children) => children[0].first,
        }
    }

    fn leaf_bytes(&self) -> usize {
        if let Self::Leaf(leaf) = self { leaf.heap_bytes() } else { 0 }
    }

    /// Returns whether the entry is now the first.
    fn insert(
        &mut self,
        entry: Entry,
        precedes: &impl Fn(Entry) -> bool,
        heap: &mut usize,
    ) -> bool {
        match self {
            Self::Leaf(leaf) => {
                let index = leaf.count_while(precedes);
                *heap -= leaf.heap_bytes();
                leaf.insert(index, entry);
                *heap += leaf.heap_bytes();
                index == 0
            }
            Self::Inner(children) => {
                let children = Arc::make_mut(children);
                let index = last_passing(children, precedes);
                let child = &mut children[index];
                child.len += 1;
                let is_first = child.node.insert(entry, precedes, heap);
                if is_first {
                    child.first = entry.into();
                }
                split(children, index, heap);
                is_first && index == 0
            }
        }
    }

    /// Removes as many of `ranks` as the first one's leaf holds, and returns how many.
    fn remove(
        &mut self,
        ranks: Range<usize>,
        removed: &mut impl FnMut(Entry),
        heap: &mut usize,
    ) -> usize {
        match self {
            Self::Leaf(leaf) => {
                let indexes = ranks.start..ranks.end.min(leaf.len());
                leaf.entries(indexes.clone()).for_each(removed);
                *heap -= leaf.heap_bytes();
                leaf.remove(indexes.clone());
                *heap += leaf.heap_bytes();
                indexes.len()
            }
            Self::Inner(children) => {
                let (children, mut start) = (Arc::make_mut(children), ranks.start);
                let index = holder(children, &mut start);
                let child = &mut children[index];
                let count = child.node.remove(start..start + ranks.len(), removed, heap);
                child.len -= count;
                if child.node.width() < WIDEST / 4 {
                    join(children, index.saturating_sub(1), heap);
                } else if start == 0 {
                    child.first = child.node.first();
                }
                count
            }
        }
    }
}

impl Child {
    fn new(node: Node) -> Self {
        let len = match &node {
            Node::Leaf(leaf) => leaf.len(),
            Node::Inner(children) => total(children),
        };
        Self { len, first: node.first(), node }
    }
}

fn total(children: &[Child]) -> usize {
    children.iter().map(|child| child.len).sum()
}

/// The child in which `test` stops passing.
fn last_passing(children: &[Child], test: impl Fn(Entry) -> bool) -> usize {
    children[1..].partition_point(|child| test(child.first.get()))
}

/// The child that holds `rank`, which becomes a rank within that child.
fn holder(children: &[Child], rank: &mut usize) -> usize {
    let mut index = 0;
    while *rank >= children[index].len {
        *rank -= children[index].len;
        index += 1;
    }
    index
}

/// Halves a child if it is too wide.
fn split(children: &mut Vec<Child>, index: usize, heap: &mut usize) {
    let left = &mut children[index];
    let width = left.node.width();
    if width <= WIDEST {
        return;
    }
    *heap -= left.node.leaf_bytes();
    let right = Child::new(match &mut left.node {
        Node::Leaf(leaf) => Node::Leaf(leaf.split_off(width / 2)),
        Node::Inner(grandchildren) => {
            let grandchildren = Arc::make_mut(grandchildren);
            let tail = grandchildren.split_off(width / 2);
            grandchildren.shrink_to_fit();
            Node::Inner(Arc::new(tail))
        }
    });
    left.len -= right.len;
    *heap += left.node.leaf_bytes() + right.node.leaf_bytes() + CHILD_BYTES;
    children.insert(index + 1, right);
}

/// Joins a child and the next, then shares them out again if that is too wide.
fn join(children: &mut Vec<Child>, index: usize, heap: &mut usize) {
    let right = children.remove(index + 1);
    let left = &mut children[index];
    *heap -= left.node.leaf_bytes() + right.node.leaf_bytes() + CHILD_BYTES;
    match (&mut left.node, right.node) {
        (Node::Leaf(leaf), Node::Leaf(next)) => leaf.append(&next),
        (Node::Inner(grandchildren), Node::Inner(next)) => {
            Arc::make_mut(grandchildren).extend(Arc::unwrap_or_clone(next))
        }
        _ => unreachable!("all leaves are at one depth"),
    }
    left.len += right.len;
    left.first = left.node.first();
    *heap += left.node.leaf_bytes();
    split(children, index, heap);
}
