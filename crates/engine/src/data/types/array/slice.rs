//! The elements of an array within one run of indexes.
//!
//! Invariant: each long string is named by exactly one cell, and each other place in `long` is
//! listed in `free`.
//!
//! A few elements are a sorted list of offsets and cells. More are a window of cells, which doubles
//! to take in new offsets.

use std::ops::RangeInclusive;

use triomphe::Arc;

use crate::data::memory::allocated;
use crate::data::types::Limits;
use crate::data::types::packed::{Element, Item};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Cell {
    #[default]
    Empty,
    /// In little-endian order.
    Int([u8; 7]),
    Short(u8, [u8; 6]),
    Long(u32),
}

const _: () = assert!(size_of::<Cell>() == 8);

#[derive(Clone, Debug, Default)]
pub struct Slice {
    cells: Vec<Cell>,
    index: Index,
    len: usize,
    long: Vec<Option<Arc<[u8]>>>,
    free: Vec<u32>,
    long_bytes: usize,
}

/// Which offset each cell has.
#[derive(Clone, Debug)]
enum Index {
    Sparse(Vec<u16>),
    Dense { first: usize },
}

impl Default for Index {
    fn default() -> Self {
        Self::Sparse(Vec::new())
    }
}

/// How a slice is stored, as ARINFO tells it.
pub struct Layout {
    pub is_dense: bool,
    pub elements: usize,
    pub cells: usize,
}

impl Slice {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The slice itself counts too, since it is on the heap.
    pub fn heap_bytes(&self) -> usize {
        fn bytes<T>(items: &Vec<T>) -> usize {
            allocated(items.capacity() * size_of::<T>())
        }
        let offsets = if let Index::Sparse(offsets) = &self.index { bytes(offsets) } else { 0 };
        let lists = offsets + bytes(&self.cells) + bytes(&self.long) + bytes(&self.free);
        if self.len == 0 { 0 } else { allocated(8 + size_of::<Self>()) + lists + self.long_bytes }
    }

    pub fn layout(&self) -> Layout {
        let is_dense = matches!(self.index, Index::Dense { .. });
        Layout { is_dense, elements: self.len, cells: self.cells.capacity() }
    }

    pub fn get(&self, offset: usize) -> Option<Item<'_>> {
        self.read(self.cells[self.places(offset..=offset)].first()?)
    }

    pub fn range(
        &self,
        offsets: RangeInclusive<usize>,
    ) -> impl DoubleEndedIterator<Item = (usize, Item<'_>)> {
        let places = self.places(offsets);
        places.filter_map(|place| Some((self.offset_at(place), self.read(&self.cells[place])?)))
    }

    /// `size` is the number of offsets that the slice has.
    pub fn set(&mut self, offset: usize, value: &[u8], size: usize, limits: &Limits) {
        if self.places(offset..=offset).is_empty() {
            self.add_cell(offset, size, limits);
        }
        let place = self.places(offset..=offset).start;
        self.clear(place);
        self.cells[place] = self.store(value);
        self.len += 1;
    }

    pub fn remove(&mut self, offsets: RangeInclusive<usize>, limits: &Limits) {
        let places = self.places(offsets);
        places.clone().for_each(|place| self.clear(place));
        if let Index::Sparse(offsets) = &mut self.index {
            offsets.drain(places.clone());
            self.cells.drain(places);
        } else if limits.array_sparse_kmax > 0
            && self.len <= limits.array_sparse_kmin
            && self.cells.len() > 4 * limits.array_sparse_kmin
        {
            let (offsets, cells) =
                self.filled().map(|(offset, cell)| (offset as u16, cell)).unzip();
            (self.index, self.cells) = (Index::Sparse(offsets), cells);
        }
        if self.free.len() == self.long.len() {
            (self.long, self.free) = Default::default();
        }
    }

    /// Where the cells for these offsets are.
    fn places(&self, offsets: RangeInclusive<usize>) -> std::ops::Range<usize> {
        let place = |offset: usize| match &self.index {
            Index::Sparse(offsets) => offsets.partition_point(|it| usize::from(*it) < offset),
            Index::Dense { first } => offset.saturating_sub(*first).min(self.cells.len()),
        };
        place(*offsets.start())..place(offsets.end() + 1)
    }

    fn offset_at(&self, place: usize) -> usize {
        match &self.index {
            Index::Sparse(offsets) => offsets[place].into(),
            Index::Dense { first } => first + place,
        }
    }

    fn filled(&self) -> impl Iterator<Item = (usize, Cell)> {
        let cells = self.cells.iter().enumerate().filter(|(_, cell)| **cell != Cell::Empty);
        cells.map(|(place, cell)| (self.offset_at(place), *cell))
    }

    fn add_cell(&mut self, offset: usize, size: usize, limits: &Limits) {
        let place = self.places(offset..=offset).start;
        if let Index::Sparse(offsets) = &mut self.index
            && offsets.len() < limits.array_sparse_kmax
        {
            offsets.insert(place, offset as u16);
            return self.cells.insert(place, Cell::Empty);
        }
        let (low, high) = match self.cells.len() {
            0 => (offset, offset),
            len => (self.offset_at(0).min(offset), self.offset_at(len - 1).max(offset)),
        };
        // The new room goes to the side on which the slice is growing.
        let len = (high - low + 1).next_power_of_two().max(8).min(size);
        let first =
            if offset < high { (high + 1).saturating_sub(len) } else { low.min(size - len) };
        let mut cells = vec![Cell::Empty; len];
        self.filled().for_each(|(offset, cell)| cells[offset - first] = cell);
        (self.index, self.cells) = (Index::Dense { first }, cells);
    }

    fn read<'a>(&'a self, cell: &'a Cell) -> Option<Item<'a>> {
        match cell {
            Cell::Empty => None,
            &Cell::Int([a, b, c, d, e, f, g]) => {
                Some(Element::Int(i64::from_le_bytes([0, a, b, c, d, e, f, g]) >> 8).item())
            }
            Cell::Short(len, bytes) => Some(bytes[..usize::from(*len)].into()),
            Cell::Long(at) => self.long[*at as usize].as_deref().map(Item::from),
        }
    }

    fn store(&mut self, value: &[u8]) -> Cell {
        let mut short = [0; 6];
        if let Some(start) = short.get_mut(..value.len()) {
            start.copy_from_slice(value);
            return Cell::Short(value.len() as u8, short);
        }
        if let Element::Int(int) = Element::new(value)
            && int << 8 >> 8 == int
        {
            let [bytes @ .., _] = int.to_le_bytes();
            return Cell::Int(bytes);
        }
        let at = self.free.pop().unwrap_or_else(|| {
            self.long.push(None);
            self.long.len() as u32 - 1
        });
        self.long[at as usize] = Some(value.into());
        self.long_bytes += long_bytes(value);
        Cell::Long(at)
    }

    fn clear(&mut self, place: usize) {
        let cell = std::mem::take(&mut self.cells[place]);
        self.len -= usize::from(cell != Cell::Empty);
        if let Cell::Long(at) = cell
            && let Some(value) = self.long[at as usize].take()
        {
            self.long_bytes -= long_bytes(&value);
            self.free.push(at);
        }
    }
}

fn long_bytes(value: &[u8]) -> usize {
    allocated(size_of::<usize>() + value.len())
}
