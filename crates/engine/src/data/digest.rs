//! The digest of a value, by which two servers' copies are compared.
//!
//! Invariant: it depends on neither the encoding nor the order of an unordered collection. It is
//! Redis's digest for every type but arrays.

use super::types::Collection;
use super::types::array::Array;
use super::types::stream::StreamId;
use super::types::zset::Order;
use super::value::{Type, ValueRef};
use sha1::{Digest as _, Sha1};
use shardwell_resp::format_double;

#[derive(Default)]
struct Digest([u8; 20]);

impl Digest {
    /// Takes in bytes whose order among others does not matter.
    fn include(&mut self, bytes: &[u8]) {
        self.0.iter_mut().zip(Sha1::digest(bytes)).for_each(|(sum, byte)| *sum ^= byte);
    }

    fn append(&mut self, bytes: &[u8]) {
        self.include(bytes);
        self.0 = Sha1::digest(self.0).into();
    }

    fn of_pair(first: &[u8], second: &[u8]) -> Self {
        let mut pair = Self::default();
        pair.append(first);
        pair.append(second);
        pair
    }
}

/// Of deadlines, only whether there is one counts.
pub fn digest(value: ValueRef, has_deadline: bool) -> [u8; 20] {
    let code: u32 = match value.type_of() {
        Type::String => 0,
        Type::List => 1,
        Type::Set => 2,
        Type::SortedSet => 3,
        Type::Hash => 4,
        Type::Stream => 6,
        Type::Array => 7,
    };
    let mut sum = Digest::default();
    sum.append(&code.to_be_bytes());
    match value {
        ValueRef::List(list) => list.visit(0..usize::MAX, |element| sum.append(&element.item())),
        ValueRef::Set(set) => set.iter().for_each(|member| sum.include(&member)),
        ValueRef::SortedSet(zset) => {
            for (member, score) in zset.range(0..zset.len(), Order::Ascending) {
                sum.include(&Digest::of_pair(&member, &format_double(score)).0);
            }
        }
        ValueRef::Hash(hash) => {
            for (field, value) in hash.iter() {
                let mut pair = Digest::of_pair(&field, &value);
                if hash.deadline(&field).is_some() {
                    pair.include(b"!!hexpire!!");
                }
                sum.include(&pair.0);
            }
        }
        ValueRef::Stream(stream) => {
            for entry in stream.entries().range(StreamId::MIN, StreamId::MAX) {
                sum.append(format!("{}.{}", entry.id.ms, entry.id.seq).as_bytes());
                entry.fields().flat_map(<[_; 2]>::from).for_each(|text| sum.append(text));
            }
        }
        ValueRef::Array(array) => {
            for (index, element) in array.range(0..=Array::MAX_INDEX) {
                sum.append(&index.to_be_bytes());
                sum.append(&element);
            }
        }
        string => string.as_string().iter().for_each(|text| sum.append(text)),
    }
    if has_deadline {
        sum.include(b"!!expire!!");
    }
    sum.0
}
