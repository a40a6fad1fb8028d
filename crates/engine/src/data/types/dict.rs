//! A map from byte strings to byte strings: the large form of hashes, sets and sorted sets.
//!
//! Invariant: a key is in the bucket that the low bits of its hash name. With `n` buckets that is
//! as many bits as number `n` needs, or one fewer where that would name a bucket past the end.
//!
//! This is linear hashing: the table grows and shrinks one bucket at a time, so it never pauses. A
//! bucket keeps its few records in one allocation, so a record costs about eight bytes beyond its
//! own, and has no pointer to chase. Only long strings live apart, in the [`Spill`].

mod bucket;
mod draw;
mod paged;
mod spill;
#[cfg(test)]
pub(super) mod tests;

use std::hash::BuildHasher;
use std::sync::LazyLock;

use bucket::{Bucket, Record, Slot};
pub use draw::Draw;
use fastrand::Rng;
use foldhash::quality::RandomState;
use paged::Paged;
pub(super) use spill::{Spill, Stored};

/// The table grows above this many records per bucket, and shrinks below half of it.
const LOAD: usize = 6;

/// One secret for the process, so that a table's order depends only on what was done to it.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

#[derive(Clone, Debug)]
pub struct Dict {
    /// The pages are small, because a change to a shared one copies all of its records.
    buckets: Paged<Bucket, 15>,
    spill: Spill,
    /// Taken from the first key. If all tables hashed alike, one that is filled in another's scan
    /// order would crowd its keys into a few buckets.
    salt: u64,
    len: usize,
    /// The heap memory behind all buckets.
    bucket_bytes: usize,
    /// No bucket has more records than this.
    fullest: usize,
    /// Longer keys are spilled.
    inline_key: u8,
}

/// Where a record is, until the next change.
#[derive(Clone, Copy)]
pub struct Place {
    bucket: usize,
    slot: Slot,
}

/// The proof that a key is absent, and its hash.
pub struct Vacancy(u64);

impl Default for Dict {
    fn default() -> Self {
        Self::spilling_keys_over(Stored::MAX_INLINE)
    }
}

impl Dict {
    pub fn spilling_keys_over(inline_key: u8) -> Self {
        let mut buckets = Paged::default();
        buckets.push(Bucket::default());
        let spill = Spill::default();
        Self { buckets, spill, salt: 0, len: 0, bucket_bytes: 0, fullest: 0, inline_key }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn heap_bytes(&self) -> usize {
        self.buckets.heap_bytes() + self.bucket_bytes + self.spill.heap_bytes()
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        Some(self.at(self.find(key).ok()?).1)
    }

    /// Returns whether the key is new.
    pub fn insert(&mut self, key: &[u8], value: &[u8]) -> bool {
        let found = self.find(key);
        let is_new = found.is_err();
        match found {
            Ok(place) => self.set_value(place, value),
            Err(vacancy) => self.fill(vacancy, key, value, |_| ()),
        }
        is_new
    }

    pub fn remove(&mut self, key: &[u8]) -> bool {
        self.find(key).map(|place| self.remove_at(place)).is_ok()
    }

    #[inline]
    pub fn find(&self, key: &[u8]) -> Result<Place, Vacancy> {
        let hash = self.hash(key);
        let bucket = self.bucket_of(hash);
        let slot = self.buckets[bucket].find(tag(hash), |stored| self.spill.read(stored) == key);
        slot.map(|slot| Place { bucket, slot }).ok_or(Vacancy(hash))
    }

    /// The key and the value.
    pub fn at(&self, place: Place) -> (&[u8], &[u8]) {
        self.read(self.buckets[place.bucket].record(place.slot))
    }

    pub fn set_value(&mut self, place: Place, value: &[u8]) {
        self.spill.release(self.buckets[place.bucket].record(place.slot).value);
        let mut id = [0; 4];
        let value = self.spill.store(value, Stored::MAX_INLINE, &mut id);
        self.edit(place.bucket, |bucket| bucket.set_value(place.slot, value));
    }

    /// Adds an absent key, and shows `with_key` the form in which it is stored.
    pub(super) fn fill<T>(
        &mut self,
        Vacancy(mut hash): Vacancy,
        key: &[u8],
        value: &[u8],
        with_key: impl FnOnce(Stored) -> T,
    ) -> T {
        if self.len == 0 {
            self.salt = HASHER.hash_one(key);
            hash = self.hash(key);
        }
        let (mut key_id, mut value_id) = ([0; 4], [0; 4]);
        let key = self.spill.store(key, self.inline_key, &mut key_id);
        let value = self.spill.store(value, Stored::MAX_INLINE, &mut value_id);
        self.edit(self.bucket_of(hash), |bucket| {
            bucket.push(Record { tag: tag(hash), key, value })
        });
        self.len += 1;
        if self.len > LOAD * self.buckets.len() {
            self.grow();
        }
        with_key(key)
    }

    pub fn remove_at(&mut self, place: Place) {
        let record = self.buckets[place.bucket].record(place.slot);
        self.spill.release(record.key);
        self.spill.release(record.value);
        self.edit(place.bucket, |bucket| bucket.remove(place.slot));
        self.len -= 1;
        if self.buckets.len() > 1 && self.len < LOAD / 2 * self.buckets.len() {
            self.shrink();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.buckets.iter().flat_map(Bucket::records).map(|record| self.read(record))
    }

    /// Visits whole buckets until it has seen `count` records, and returns the next cursor: zero
    /// after the last. A record that is present throughout is seen at least once, and exactly once
    /// if the table does not shrink meanwhile.
    ///
    /// The cursor counts through the hashes with their bits reversed. In that order each bucket is
    /// one interval, whatever the table's size.
    pub fn scan(&self, mut cursor: u64, count: usize, mut visit: impl FnMut(&[u8], &[u8])) -> u64 {
        let mut seen = 0;
        loop {
            let index = self.bucket_of(cursor);
            for (key, value) in self.buckets[index].records().map(|record| self.read(record)) {
                visit(key, value);
                seen += 1;
            }
            let half = self.buckets.len().next_power_of_two() / 2;
            let is_split = (index | half) < self.buckets.len();
            let mask = (if is_split { 2 * half } else { half }).saturating_sub(1) as u64;
            cursor = (cursor | !mask).reverse_bits().wrapping_add(1).reverse_bits();
            if cursor == 0 || seen >= count {
                return cursor;
            }
        }
    }

    /// Any record, each as likely as the next. The table must not be empty.
    pub fn random(&self, rng: &mut Rng) -> Place {
        loop {
            let bucket = rng.usize(..self.buckets.len());
            if let Some(slot) = self.buckets[bucket].slot(rng.usize(..self.fullest.min(self.len))) {
                return Place { bucket, slot };
            }
        }
    }

    pub(super) fn spill(&self) -> &Spill {
        &self.spill
    }

    pub(super) fn stored_key(&self, place: Place) -> Stored<'_> {
        self.buckets[place.bucket].record(place.slot).key
    }

    fn read<'a>(&'a self, record: Record<'a>) -> (&'a [u8], &'a [u8]) {
        (self.spill.read(record.key), self.spill.read(record.value))
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u64 {
        HASHER.hash_one((self.salt, key))
    }

    fn bucket_of(&self, hash: u64) -> usize {
        let mask = self.buckets.len().next_power_of_two() - 1;
        let index = hash as usize & mask;
        if index < self.buckets.len() { index } else { index & (mask >> 1) }
    }

    /// Changes a bucket and keeps the totals right.
    fn edit(&mut self, index: usize, change: impl FnOnce(&mut Bucket)) {
        let bucket = &mut self.buckets[index];
        self.bucket_bytes -= bucket.heap_bytes();
        change(bucket);
        self.bucket_bytes += bucket.heap_bytes();
        self.fullest = self.fullest.max(bucket.len());
    }

    fn grow(&mut self) {
        let new = self.buckets.len();
        self.buckets.push(Bucket::default());
        let (moved, kept) = self.buckets[parent(new)]
            .partition(|key| self.bucket_of(self.hash(self.spill.read(key))) == new);
        self.edit(parent(new), |bucket| *bucket = kept);
        self.edit(new, |bucket| *bucket = moved);
    }

    fn shrink(&mut self) {
        let Some(last) = self.buckets.pop() else { return };
        self.bucket_bytes -= last.heap_bytes();
        self.edit(parent(self.buckets.len()), |bucket| bucket.append(&last));
    }
}

/// The bucket that `index` splits from and merges into.
fn parent(index: usize) -> usize {
    index - (1 << index.ilog2())
}

fn tag(hash: u64) -> u8 {
    (hash >> 56) as u8
}
