//! A whole keyspace that no server is using: one being loaded, or read by a tool.

use crate::data::key::{Key, KeyHasher, Placement, shard_of};
use crate::data::store::{Marks, Table};
use crate::data::value::Value;
use crate::state::rules::Policy;
use crate::state::shard::snapshot::SavedKey;
use crate::state::shard::{Shard, access};
use parking_lot::Mutex;
use std::ops::Range;

/// How many keys a loader collects for a shard before it takes that shard's lock.
const LOAD_BATCH: usize = 128;
/// While another loader has that lock, it goes on collecting up to this many.
const MAX_PENDING: usize = 8 * LOAD_BATCH;

pub struct Dataset {
    pub(crate) hasher: KeyHasher,
    /// The tables of each shard. Every entry's epoch is false.
    pub(crate) shards: Vec<Mutex<Vec<Table>>>,
    pub(crate) databases: usize,
    /// The access bits of a key that has just been loaded.
    access: u32,
}

/// A file holds this key twice.
#[derive(Debug, thiserror::Error)]
#[error("the key \"{}\" appears twice in database {db}", key.escape_ascii())]
pub struct DuplicateKey {
    pub db: usize,
    pub key: Vec<u8>,
}

impl Dataset {
    /// `seed` keys the hash function. To replace a server's data use [`Engine::empty_dataset`](crate::Engine::empty_dataset).
    pub fn new(shards: usize, databases: usize, seed: u64) -> Self {
        Self::with_placement(shards, databases, seed, Placement::default())
    }

    pub fn with_placement(
        shards: usize,
        databases: usize,
        seed: u64,
        placement: Placement,
    ) -> Self {
        let mut hasher = KeyHasher::new(seed);
        hasher.placement = placement;
        let shards = (0..shards).map(|_| Shard::empty_dbs(databases, &hasher).into()).collect();
        Self { hasher, shards, databases, access: 0 }
    }

    pub(crate) fn used_at(self, policy: Policy, now_ms: i64) -> Self {
        Self { access: access::initial(policy, (now_ms / 1000) as u32), ..self }
    }

    pub fn shards(&self) -> usize {
        self.shards.len()
    }

    pub fn databases(&self) -> usize {
        self.databases
    }

    pub fn keys(&self) -> usize {
        self.shards.iter().map(|dbs| dbs.lock().iter().map(Table::len).sum::<usize>()).sum()
    }

    /// Each loading thread takes one.
    pub fn loader(&self) -> Loader<'_> {
        Loader { dataset: self, pending: self.shards.iter().map(|_| Pending::default()).collect() }
    }

    /// Visits every key, expired or not, database by database.
    pub fn try_for_each<E>(
        &mut self,
        mut visit: impl FnMut(SavedKey) -> Result<(), E>,
    ) -> Result<(), E> {
        for db in 0..self.databases {
            for table in self.shards.iter_mut().map(|dbs| &dbs.get_mut()[db]) {
                for entry in table.places_from(0, false).map(|place| table.entry(place)) {
                    visit(SavedKey {
                        db,
                        key: entry.key(),
                        value: entry.value(),
                        deadline: entry.deadline(),
                    })?;
                }
            }
        }
        Ok(())
    }
}

/// Adds keys to a dataset. The last of them arrive with [`Loader::finish`].
pub struct Loader<'a> {
    dataset: &'a Dataset,
    pending: Vec<Pending>,
}

#[derive(Default)]
struct Pending {
    bytes: Vec<u8>,
    keys: Vec<PendingKey>,
}

struct PendingKey {
    db: usize,
    hash: u64,
    key: Range<usize>,
    /// A short string lies in the buffer, up to this offset, right after its key.
    value: Result<Value<'static>, usize>,
    deadline: Option<i64>,
}

impl Loader<'_> {
    /// `db` must be below [`Dataset::databases`]. An error may concern an earlier key.
    pub fn insert(
        &mut self,
        db: usize,
        key: &[u8],
        value: Value,
        deadline: Option<i64>,
    ) -> Result<(), DuplicateKey> {
        let hash = self.dataset.hasher.key(key).hash;
        let shard = shard_of(hash, self.pending.len());
        let Pending { bytes, keys } = &mut self.pending[shard];
        let start = bytes.len();
        bytes.extend_from_slice(key);
        let key = start..bytes.len();
        let value = value.fit_for_entry().detach().map_err(|text| {
            bytes.extend_from_slice(&text);
            bytes.len()
        });
        keys.push(PendingKey { db, hash, key, value, deadline });
        let is_due = keys.len().is_multiple_of(LOAD_BATCH)
            && (keys.len() >= MAX_PENDING || !self.dataset.shards[shard].is_locked());
        if is_due { self.flush(shard) } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<(), DuplicateKey> {
        (0..self.pending.len()).try_for_each(|shard| self.flush(shard))
    }

    fn flush(&mut self, shard: usize) -> Result<(), DuplicateKey> {
        let Pending { bytes, keys } = &mut self.pending[shard];
        let dbs = &mut *self.dataset.shards[shard].lock();
        keys.iter().for_each(|pending| dbs[pending.db].prefetch_slots(pending.hash));
        for PendingKey { db, hash, key, value, deadline } in keys.drain(..) {
            let value = value.unwrap_or_else(|end| Value::Text(bytes[key.end..end].into()));
            let key = Key { bytes: &bytes[key], hash };
            if dbs[db].find(key).is_some() {
                return Err(DuplicateKey { db, key: key.bytes.to_vec() });
            }
            dbs[db].insert(
                key,
                value,
                deadline,
                Marks { epoch: false, access: self.dataset.access },
            );
        }
        bytes.clear();
        Ok(())
    }
}
