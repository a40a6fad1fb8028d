//! Keys and their hashes.
//!
//! Invariant: the low 16 bits of a hash pick the shard, and the high bits the segment and the tag,
//! so the keys of one shard spread over all of its table. Only the low bits follow the [`Placement`].

use super::slot::{key_slot, slot_bits, surely_has_no_tag, tag_of};
use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;
use hashbrown::HashTable;
use std::hash::Hasher;

/// The bits of a hash that pick the shard.
pub(crate) const SHARD_BITS: u64 = 0xffff;

/// A key, hashed once.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    pub(crate) hash: u64,
}

impl PartialEq for Key<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

#[inline]
pub(crate) fn shard_of(hash: u64, shards: usize) -> usize {
    ((hash & SHARD_BITS) as usize * shards) >> 16
}

/// Turns a uniform number into one that is spread as hashes are: twice as densely at the low end as
/// at the high end. A table's segments are then of every size, and grow one after another. If all
/// grew together, nothing would fill the gaps that they leave in the allocator's pages.
#[inline(always)]
pub(crate) fn skew(uniform: u64) -> u64 {
    let high = (uniform >> 32) as u32;
    uniform - u64::from(high / 3) * u64::from(!high)
}

/// The lowest hash that belongs to a shard.
pub(crate) fn first_hash_of(shard: usize, shards: usize) -> u64 {
    (shard << 16).div_ceil(shards) as u64
}

/// What picks a key's shard.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// Its `{tag}` if it has one, so that keys which are used together need one shard.
    #[default]
    Tag,
    WholeKey,
    /// Its slot, on a cluster node.
    Slot,
}

/// The seeded hash that all shards of a server share.
#[derive(Clone, Debug)]
pub(crate) struct KeyHasher {
    seed: u64,
    shared: SharedSeed,
    pub placement: Placement,
}

impl KeyHasher {
    pub fn new(seed: u64) -> Self {
        Self { seed, shared: SharedSeed::from_u64(seed.rotate_left(29)), placement: Placement::Tag }
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }

    #[inline(always)]
    pub fn key<'a>(&self, bytes: &'a [u8]) -> Key<'a> {
        let hash = skew(self.hash(bytes));
        let is_placed_whole = self.placement == Placement::WholeKey
            || self.placement == Placement::Tag && surely_has_no_tag(bytes);
        Key { bytes, hash: if is_placed_whole { hash } else { self.place(bytes, hash) } }
    }

    #[inline(never)]
    fn place(&self, bytes: &[u8], hash: u64) -> u64 {
        let shard_bits = match self.placement {
            Placement::Slot => slot_bits(key_slot(bytes)),
            _ => tag_of(bytes).map_or(hash, |tag| self.hash(tag)),
        };
        hash & !SHARD_BITS | shard_bits & SHARD_BITS
    }

    #[inline(always)]
    fn hash(&self, bytes: &[u8]) -> u64 {
        let mut hasher = FoldHasher::with_seed(self.seed, &self.shared);
        hasher.write(bytes);
        hasher.finish()
    }
}

/// A side table from a database and key to `V`, which reuses the key's hash.
pub(crate) struct KeyMap<V>(HashTable<Keyed<V>>);

struct Keyed<V> {
    db: usize,
    hash: u64,
    key: Box<[u8]>,
    value: V,
}

impl<V> Keyed<V> {
    fn is(&self, db: usize, key: Key) -> bool {
        self.db == db && *self.key == *key.bytes
    }
}

/// Within a shard the low bits are not uniform.
fn spread(hash: u64) -> u64 {
    hash ^ hash >> 32
}

impl<V> Default for KeyMap<V> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

impl<V: Default> KeyMap<V> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, db: usize, key: Key) -> Option<&V> {
        self.0.find(spread(key.hash), |item| item.is(db, key)).map(|item| &item.value)
    }

    pub fn get_or_default(&mut self, db: usize, key: Key) -> &mut V {
        let entry =
            self.0.entry(spread(key.hash), |item| item.is(db, key), |item| spread(item.hash));
        let new = || Keyed { db, hash: key.hash, key: key.bytes.into(), value: V::default() };
        &mut entry.or_insert_with(new).into_mut().value
    }

    pub fn remove(&mut self, db: usize, key: Key) -> Option<V> {
        let found = self.0.find_entry(spread(key.hash), |item| item.is(db, key)).ok()?;
        Some(found.remove().0.value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, Key<'_>, &V)> {
        self.0.iter().map(|item| (item.db, Key { bytes: &item.key, hash: item.hash }, &item.value))
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&mut V) -> bool) {
        self.0.retain(|item| keep(&mut item.value));
        self.0.shrink_to(self.0.len() * 2, |item| spread(item.hash));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_is_found_as_a_cluster_finds_it() {
        let cases = [
            ("{user:1}:name", Some("user:1")),
            ("a:long:prefix:of:words:{x}", Some("x")),
            ("a{b}{c}", Some("b")),
            ("a{{b}}", Some("{b")),
            ("a{}{b}", None),
            ("never:closed:{here", None),
            ("no:brace:in:this:key", None),
        ];
        for (key, tag) in cases {
            assert_eq!(tag_of(key.as_bytes()), tag.map(str::as_bytes), "{key}");
        }
    }

    #[test]
    fn hashes_thin_out_to_half_and_shards_stay_even() {
        let (hasher, mut ranges, mut shards) = (KeyHasher::new(1), [0.0; 32], [0.0f64; 7]);
        for hash in (0..700_000).map(|n: u32| hasher.key(n.to_string().as_bytes()).hash) {
            ranges[(hash >> 59) as usize] += 1.0;
            shards[shard_of(hash, 7)] += 1.0;
        }
        assert!((1.85..2.05).contains(&(ranges[0] / ranges[31])), "{ranges:?}");
        assert!(shards.iter().all(|keys| (keys - 1e5).abs() < 2e3), "{shards:?}");
    }

    #[test]
    fn a_tag_picks_the_shard_but_not_the_place_in_its_table() {
        let mut hasher = KeyHasher::new(1);
        let distinct = |hasher: &KeyHasher, part: fn(u64) -> u64| {
            let hashes = (0..100).map(|n| hasher.key(format!("{{app}}:{n}").as_bytes()).hash);
            hashes.map(part).collect::<std::collections::HashSet<_>>().len()
        };
        assert_eq!(distinct(&hasher, |hash| shard_of(hash, 7) as u64), 1);
        assert_eq!(distinct(&hasher, |hash| hash >> 32), 100);
        hasher.placement = Placement::WholeKey;
        assert_eq!(distinct(&hasher, |hash| shard_of(hash, 7) as u64), 7);
    }
}
