//! Keys and their hashes.
//!
//! Invariant: the low 16 bits of a hash pick the shard, and the high bits the segment and the tag,
//! so the keys of one shard spread evenly over its table.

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

/// The seeded hash that all shards of a server share.
#[derive(Clone, Debug)]
pub(crate) struct KeyHasher {
    seed: u64,
    shared: SharedSeed,
}

impl KeyHasher {
    pub fn new(seed: u64) -> Self {
        Self { seed, shared: SharedSeed::from_u64(seed.rotate_left(29)) }
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }

    #[inline]
    pub fn key<'a>(&self, bytes: &'a [u8]) -> Key<'a> {
        let mut hasher = FoldHasher::with_seed(self.seed, &self.shared);
        hasher.write(bytes);
        Key { bytes, hash: hasher.finish() }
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
