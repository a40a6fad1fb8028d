//! The compact form of a sorted set: member, score, member, score, in order.
//!
//! A whole score is an integer. Any other is its big-endian bytes without the trailing zeros, so
//! that no score is ever parsed or formatted, and halves and quarters are short.

use std::ops::Range;

use super::Order;
use crate::types::packed::{Element, Item, Packed};

pub fn iter(packed: &Packed) -> impl Iterator<Item = (Element<'_>, f64)> {
    packed.pairs().map(|(member, score)| (member, decode(score)))
}

/// The member's rank, place and score.
pub fn find(packed: &Packed, member: &[u8]) -> Option<(usize, usize, f64)> {
    let (rank, place) = packed.find(member, 2)?;
    Some((rank, place, decode(packed.iter_at(place).nth(1)?)))
}

/// Adds a member that is absent.
pub fn insert(packed: &mut Packed, member: &[u8], score: f64) {
    let mut elements = packed.iter();
    let mut place = 0;
    while let (Some(other), Some(other_score)) = (elements.next(), elements.next().map(decode))
        && (other_score < score || other_score == score && *other.item() < *member)
    {
        place = elements.place();
    }
    insert_at(packed, place, member, score);
}

pub fn insert_at(packed: &mut Packed, place: usize, member: &[u8], score: f64) {
    let bytes = score.to_be_bytes();
    let score = match score as i64 {
        whole if whole as f64 == score => Element::Int(whole),
        _ => Element::Bytes(&bytes[..8 - score.to_bits().trailing_zeros() as usize / 8]),
    };
    packed.splice(place, 0, &[Element::new(member), score]);
}

pub fn range(
    packed: &Packed,
    ranks: Range<usize>,
    order: Order,
) -> impl Iterator<Item = (Item<'_>, f64)> {
    let mut elements = packed.iter().skipping(2 * ranks.start);
    let mut forwards = ranks.map_while(move |_| Some((elements.next()?, elements.next()?)));
    // The buffer cannot be read backwards.
    let mut stack = Vec::new();
    if order == Order::Descending {
        stack.extend(&mut forwards);
    }
    std::iter::from_fn(move || stack.pop().or_else(|| forwards.next()))
        .map(|(member, score)| (member.item(), decode(score)))
}

#[inline]
fn decode(score: Element) -> f64 {
    match score {
        Element::Int(whole) => whole as f64,
        Element::Bytes(bytes) => {
            let bits = bytes.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            f64::from_bits(bits << (64 - 8 * bytes.len()))
        }
    }
}
