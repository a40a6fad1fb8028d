//! A set of integers: a sorted array, each as wide as the widest needs.
//!
//! It borrows a [`Packed`]'s buffer, whose mark is that width, so that a set's handle stays small.

use crate::data::types::packed::{Element, Packed, int_width, read_int};

pub fn new() -> Packed {
    Packed::marked(1)
}

/// Gives nothing unless `members` are distinct integers, and at most `max_len`.
pub fn from_elements(members: &[Element], max_len: usize) -> Option<Packed> {
    if members.len() > max_len.min(Packed::MAX_LEN) {
        return None;
    }
    let as_int =
        |member: &Element| if let Element::Int(value) = *member { Some(value) } else { None };
    let mut values = members.iter().map(as_int).collect::<Option<Vec<_>>>()?;
    values.sort_unstable();
    values.is_sorted_by(|a, b| a != b).then(|| from_sorted(&values))
}

fn from_sorted(values: &[i64]) -> Packed {
    let mut ints = Packed::marked(values.iter().copied().map(int_width).max().unwrap_or(1));
    let width = usize::from(ints.mark());
    let body = ints.reshape(0..0, values.len() * width, values.len());
    for (cell, value) in body.chunks_exact_mut(width).zip(values) {
        cell.copy_from_slice(&value.to_le_bytes()[..width]);
    }
    ints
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
        let mut values: Vec<_> = iter(ints).collect();
        values.insert(index, value);
        *ints = from_sorted(&values);
        return;
    }
    let width = usize::from(ints.mark());
    let gap = ints.reshape(index * width..index * width, width, ints.len() + 1);
    gap.copy_from_slice(&value.to_le_bytes()[..width]);
}

pub fn remove(ints: &mut Packed, index: usize) {
    let width = usize::from(ints.mark());
    ints.reshape(index * width..(index + 1) * width, 0, ints.len() - 1);
}
