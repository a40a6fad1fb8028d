//! A set of integers: a sorted array, each as wide as the widest needs.
//!
//! It borrows a [`Packed`]'s buffer, whose mark is that width, so that a set's handle stays small.

use crate::types::packed::{Packed, int_width, read_int};

pub fn new() -> Packed {
    Packed::marked(1)
}

pub fn is_ints(packed: &Packed) -> bool {
    (1..=8).contains(&packed.mark())
}

pub fn get(ints: &Packed, index: usize) -> i64 {
    let width = usize::from(ints.mark());
    read_int(&ints.body()[index * width..][..width])
}

pub fn iter(ints: &Packed) -> impl Iterator<Item = i64> {
    ints.body().chunks_exact(ints.mark().into()).map(read_int)
}

/// The index at which `value` is, or else belongs.
pub fn search(ints: &Packed, value: i64) -> Result<usize, usize> {
    let (mut low, mut high) = (0, ints.len());
    while low < high {
        let middle = low.midpoint(high);
        match get(ints, middle) {
            found if found < value => low = middle + 1,
            found if found > value => high = middle,
            _ => return Ok(middle),
        }
    }
    Err(low)
}

pub fn insert(ints: &mut Packed, index: usize, value: i64) {
    if int_width(value) > ints.mark() {
        let mut wider = Packed::marked(int_width(value));
        iter(ints).enumerate().for_each(|(index, value)| insert(&mut wider, index, value));
        *ints = wider;
    }
    let width = usize::from(ints.mark());
    let gap = ints.reshape(index * width..index * width, width, ints.len() + 1);
    gap.copy_from_slice(&value.to_le_bytes()[..width]);
}

pub fn remove(ints: &mut Packed, index: usize) {
    let width = usize::from(ints.mark());
    ints.reshape(index * width..(index + 1) * width, 0, ints.len() - 1);
}
