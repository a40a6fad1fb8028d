//! A whole keyspace that no server is using: one being loaded, or read by a tool.
//!
//! Invariant: loading compresses as a running server would, so what was saved within a limit loads
//! within it.

use crate::data::key::{Key, KeyHasher, Placement, shard_of};
use crate::data::store::{Marks, Table};
use crate::data::value::Value;
use crate::state::rules::{Goal, Need, Policy, Rules};
use crate::state::shard::compressor::{Compressor, Terms};
use crate::state::shard::snapshot::SavedKey;
use crate::state::shard::{Databases, Shard, access};
use crate::state::training::Trainer;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// How many keys a loader collects for a shard before it takes that shard's lock.
const LOAD_BATCH: usize = 128;
/// While another loader has that lock, it goes on collecting up to this many.
const MAX_PENDING: usize = 8 * LOAD_BATCH;
/// A loader that lacks memory compresses as if a shard had grown by this much, before it looks again.
const ROUND_BYTES: usize = 64 << 10;
/// Pages are freed while more than one part in this many of a table is idle.
const TOLERATED_IDLE: usize = 16;

pub struct Dataset {
    pub(crate) hasher: KeyHasher,
    /// The tables of each shard. Every entry's epoch is false.
    pub(crate) shards: Vec<Mutex<Databases>>,
    pub(crate) databases: usize,
    /// The access bits of a key that has just been loaded.
    access: u32,
    goal: Goal,
    pub(crate) trainer: Arc<Trainer>,
    /// Each is locked after its shard.
    compressors: Vec<Mutex<Compressor>>,
    /// The memory of the shards, as far as loaders have filled them.
    bytes: AtomicUsize,
    /// Held during a training, so that the other loaders wait for the dictionary.
    training: Mutex<()>,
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
        Self {
            shards: (0..shards).map(|_| Shard::empty_dbs(databases, &hasher).into()).collect(),
            hasher,
            databases,
            access: 0,
            goal: Goal::default(),
            trainer: Arc::default(),
            compressors: (0..shards).map(|_| Mutex::default()).collect(),
            bytes: 0.into(),
            training: Mutex::default(),
        }
    }

    pub(crate) fn under(self, rules: &Rules, trainer: Trainer, now_ms: i64) -> Self {
        let access = access::initial(rules.policy, (now_ms / 1000) as u32);
        Self { access, trainer: trainer.into(), ..self }.compressing_as(rules)
    }

    /// Has loading compress as these rules say.
    pub fn compressing_as(self, rules: &Rules) -> Self {
        Self { goal: rules.compression_goal(), ..self }
    }

    /// Rules under which a replay compresses as loading does, and evicts nothing.
    pub fn rules_for_replay(&self) -> Rules {
        let Goal { compression, limit } = self.goal;
        Rules { compression, inherited_limit: limit, ..Rules::default() }
    }

    fn need(&self) -> Option<Need> {
        self.goal.need(self.bytes.load(Relaxed) + self.trainer.dictionary_bytes.load(Relaxed))
    }

    /// Compresses for the growth of a shard, and then all shards for as long as memory is over the
    /// limit. The data may come shard by shard.
    fn make_room(&self, grown: usize) {
        drop(self.training.lock());
        while self.compress(grown, |it, _, need| it.is_due() || need == Need::Forced, 0) {}
        for shard in (grown..self.shards()).chain(0..grown) {
            let is_of_use =
                |it: &Compressor, keys, need| need == Need::Urgent && !it.is_spent(keys);
            while self.need() == Some(Need::Urgent) && self.compress(shard, is_of_use, ROUND_BYTES)
            {
            }
        }
    }

    /// Runs a round if `is_due` says so, given the shard's keys. Returns whether another may be.
    fn compress(
        &self,
        shard: usize,
        is_due: impl Fn(&Compressor, usize, Need) -> bool,
        least_bytes: usize,
    ) -> bool {
        let (mut dbs, mut compressor) = (self.shards[shard].lock(), self.compressors[shard].lock());
        let Some(need) = self.need() else {
            compressor.relax();
            return false;
        };
        let before = dbs.totals();
        if !is_due(&compressor, before.keys, need) {
            return false;
        }
        // No key is in use, so the clock is of no account.
        let (limit, trainer, policy) = (self.goal.limit, &self.trainer, Policy::default());
        let terms = Terms { need, limit, trainer, policy, now_seconds: 0 };
        let outcome = compressor.run(&mut dbs, terms, least_bytes);
        self.bytes.fetch_add(dbs.totals().bytes.wrapping_sub(before.bytes), Relaxed);
        for db in dbs.in_use_from(0).collect::<Vec<_>>() {
            let table: &mut Table = &mut dbs[db];
            while table.compact(table.idle_bytes() > table.bytes() / TOLERATED_IDLE) {}
        }
        if let Some(training) = outcome.training {
            let _others_wait = self.training.lock();
            training.run();
        }
        need != Need::Forced || outcome.compressed > 0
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
                    let mut expanded = None;
                    visit(SavedKey {
                        db,
                        key: entry.key(),
                        value: table.plain(entry, &mut expanded),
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
        let mut dbs = self.dataset.shards[shard].lock();
        let bytes_before = dbs.totals().bytes;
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
        if self.dataset.goal.is_set() {
            let growth = dbs.totals().bytes - bytes_before;
            self.dataset.bytes.fetch_add(growth, Relaxed);
            self.dataset.compressors[shard].lock().note_growth(growth);
            drop(dbs);
            self.dataset.make_room(shard);
        }
        Ok(())
    }
}
