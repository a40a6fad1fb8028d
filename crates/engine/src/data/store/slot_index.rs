//! Where in a cluster node's table each slot's keys are.
//!
//! Invariant: each key has one mark, the first three bytes of its hash, in its slot's sorted list.
//!
//! A table is walked in hash order, so a mark leads to a handful of entries. The slot itself is kept
//! out of the high bits: a node's slots, and their sizes, are far too uneven for that.

use crate::data::key::SHARD_BITS;
use crate::data::memory::allocated;
use crate::data::slot::slot_bits;

type Mark = [u8; 3];
/// The bits of a hash that follow its mark.
const UNMARKED: u64 = u64::MAX >> 24;
/// A longer list is split by the first byte, so that an insertion moves little.
const MAX_FEW: usize = 4096;
const PAGE_SLOTS: usize = 64;
const PAGES: usize = 256;

enum Marks {
    Few(Vec<Mark>),
    Many(Box<[Vec<Mark>; 256]>),
}

/// A shard has its slots in a few pages, and the others take no memory.
pub struct SlotIndex {
    pages: [Option<Box<[Marks; PAGE_SLOTS]>>; PAGES],
}

impl Default for SlotIndex {
    fn default() -> Self {
        Self { pages: [const { None }; PAGES] }
    }
}

impl SlotIndex {
    /// `bytes` is kept up with the memory that the marks take.
    #[inline(never)]
    pub fn insert(&mut self, hash: u64, bytes: &mut usize) {
        self.change(hash, bytes, |list, mark| {
            if list.len() == list.capacity() {
                list.reserve_exact(allocated((list.len() + 1) * 3) / 3 - list.len());
            }
            list.insert(list.partition_point(|other| number(*other) < number(mark)), mark);
        });
    }

    #[inline(never)]
    pub fn remove(&mut self, hash: u64, bytes: &mut usize) {
        self.change(hash, bytes, |list, mark| {
            list.remove(list.partition_point(|other| number(*other) < number(mark)));
            if list.len() * 2 < list.capacity() {
                list.shrink_to_fit();
            }
        });
    }

    pub fn count(&self, slot: u16) -> usize {
        self.lists(slot).iter().map(Vec::len).sum()
    }

    /// The ranges of hashes, from the one that holds `first` on, in which the slot has keys.
    pub fn ranges(&self, slot: u16, first: u64) -> impl Iterator<Item = (u64, u64)> {
        let lists = self.lists(slot).iter();
        let marks = lists.flat_map(move |list| {
            list[list.partition_point(|mark| number(*mark) | UNMARKED < first)..].chunk_by(Mark::eq)
        });
        marks.map(|equal| (number(equal[0]), number(equal[0]) | UNMARKED))
    }

    fn lists(&self, slot: u16) -> &[Vec<Mark>] {
        let (page, index) = position(slot_bits(slot));
        match self.pages[page].as_ref().map(|page| &page[index]) {
            None => &[],
            Some(Marks::Few(list)) => std::slice::from_ref(list),
            Some(Marks::Many(lists)) => &lists[..],
        }
    }

    fn change(&mut self, hash: u64, bytes: &mut usize, change: impl FnOnce(&mut Vec<Mark>, Mark)) {
        let ((page, index), [a, b, c, ..]) = (position(hash), hash.to_be_bytes());
        let marks = &mut self.pages[page].get_or_insert_with(|| {
            *bytes += size_of::<[Marks; PAGE_SLOTS]>();
            Box::new([const { Marks::Few(Vec::new()) }; PAGE_SLOTS])
        })[index];
        if let Marks::Few(list) = marks
            && list.len() > MAX_FEW
        {
            let mut lists = Box::new([const { Vec::new() }; 256]);
            for run in list.chunk_by(|left, right| left[0] == right[0]) {
                lists[usize::from(run[0][0])] = run.to_vec();
            }
            *bytes += size_of_val(&*lists) + lists.iter().map(heap_bytes).sum::<usize>();
            *bytes -= heap_bytes(list);
            *marks = Marks::Many(lists);
        }
        let list = match marks {
            Marks::Few(list) => list,
            Marks::Many(lists) => &mut lists[usize::from(a)],
        };
        *bytes -= heap_bytes(list);
        change(list, [a, b, c]);
        *bytes += heap_bytes(list);
    }
}

/// The page and the place in it for the slot of this hash.
fn position(hash: u64) -> (usize, usize) {
    let rank = (hash & SHARD_BITS) as usize >> 2;
    (rank / PAGE_SLOTS, rank % PAGE_SLOTS)
}

/// The lowest hash with this mark.
fn number([a, b, c]: Mark) -> u64 {
    u64::from(u32::from_be_bytes([a, b, c, 0])) << 32
}

fn heap_bytes(list: &Vec<Mark>) -> usize {
    list.capacity() * size_of::<Mark>()
}
