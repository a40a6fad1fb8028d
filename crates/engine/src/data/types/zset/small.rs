//! The compact form of a sorted set: member, score, member, score, in order.
//!
//! A whole score is an integer. Any other is its big-endian bytes without the trailing zeros, so
//! that no score is ever parsed or formatted, and halves and quarters are short.

use std::ops::Range;

use super::Order;
use crate::data::types::Limits;
use crate::data::types::packed::{Element, Item, Packed};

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
    packed.splice(place, 0, &[Element::new(member), encode(&score.to_be_bytes())]);
}

/// Gives nothing unless the members are distinct and within the limits.
pub fn from_sorted(members: &[(Element, f64)], limits: &Limits) -> Option<Packed> {
    let names = || members.iter().map(|(member, _)| *member);
    let fits = members.len() <= limits.zset_max_listpack_entries
        && !names().any(|member| member.is_longer_than(limits.zset_max_listpack_value));
    if !fits {
        return None;
    }
    let scores: Vec<_> = members.iter().map(|(_, score)| score.to_be_bytes()).collect();
    let pairs = names().zip(&scores).flat_map(|(member, score)| [member, encode(score)]);
    Packed::default().with_records(&pairs.collect::<Vec<_>>(), 2, usize::MAX, usize::MAX)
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

fn encode(big_endian: &[u8; 8]) -> Element<'_> {
    let score = f64::from_be_bytes(*big_endian);
    match score as i64 {
        whole if whole as f64 == score => Element::Int(whole),
        _ => Element::Bytes(&big_endian[..8 - score.to_bits().trailing_zeros() as usize / 8]),
    }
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
