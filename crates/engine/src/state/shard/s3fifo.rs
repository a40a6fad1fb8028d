//! The `allkeys-s3fifo` policy (Yang and others, SOSP 2023).
//!
//! A new key is on probation, in a small queue. If it reaches the head unused it is evicted, and
//! a ghost of it is kept; otherwise it joins the main keys, as does a key that comes back while
//! its ghost is there. So a scan passes through the small queue and leaves the main keys alone.
//!
//! The main queue, which reinserts used keys, is a clock hand going round the table. Only the small
//! queue and the ghosts take memory: under five bytes for each key.

mod queue;

use super::Shard;
use super::access::{ON_PROBATION, USES};
use super::databases::Totals;
use crate::data::key::SHARD_BITS;
use crate::data::store::{Entry, Marks, Place};
use crate::state::rules::Policy;
use queue::Queue;

/// The small queue's share of the memory is one part in this many.
const SMALL_SHARE: usize = 16;
/// Many short fingerprints catch more returning keys than a few long ones. At 8 bits, one new key
/// in 255 skips its probation by chance.
const GHOSTS_PER_KEY: usize = 4;
/// A hand that has met no unused key after this many takes the next.
const MAX_HAND_STEPS: usize = 512;
/// If this many at the head of the small queue were used or are gone, the hand chooses instead.
const MAX_QUEUE_STEPS: usize = 512;
/// A new table of ghosts is cleared by this much for each eviction.
const GHOSTS_PER_STEP: usize = 512;
/// The hand stays in a database for about this many evictions, since drawing one takes a pass.
const EVICTIONS_PER_DB: usize = 16;

#[derive(Default)]
pub struct Queues {
    /// Hashes, with the database in place of the shard bits. Deleted keys are skipped at the head.
    small: Queue,
    /// Fingerprints, by hash. A later ghost overwrites an earlier one.
    ghosts: Vec<u8>,
    /// The length that `ghosts` has, or is growing to.
    ghost_slots: usize,
    /// The database that the hand is in.
    db: usize,
}

impl Queues {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.small.bytes() + self.ghosts.capacity()
    }

    fn ghost(&mut self, hash: u64) -> Option<(&mut u8, u8)> {
        // Only the first bits of a hash are spread unevenly.
        let index = (u128::from(hash << 4) * self.ghost_slots as u128) >> 64;
        Some((self.ghosts.get_mut(index as usize)?, ((hash >> 16) as u8).max(1)))
    }
}

fn most_on_probation(keys: usize) -> usize {
    keys / (SMALL_SHARE - 2) + 64
}

impl Shard {
    /// How many keys the shard's memory would hold if they were plain, as those on probation are.
    #[inline]
    fn plain_keys(&self) -> usize {
        let Totals { keys, bytes, saved_bytes, .. } = self.dbs.totals();
        match saved_bytes.cast_signed() {
            ..=0 => keys,
            _ => (keys as f64 * bytes as f64 / (bytes + saved_bytes) as f64) as usize,
        }
    }

    /// Enters a key that is about to be added, and returns its low access bits.
    pub fn enqueue(&mut self, db: usize, hash: u64) -> u32 {
        if let Some((ghost, fingerprint)) = self.queues.ghost(hash)
            && *ghost == fingerprint
        {
            *ghost = 0;
            return 1;
        }
        // While there is room, keys leave probation without being judged.
        if self.queues.small.len() > most_on_probation(self.plain_keys()) {
            self.end_probation();
            self.end_probation();
        }
        self.queues.small.push_back(hash & !SHARD_BITS | db as u64);
        ON_PROBATION
    }

    /// Gives back what the queues hold for keys that have expired or been deleted, a step at a time.
    /// Returns whether there was any.
    pub fn trim_queues(&mut self) -> bool {
        let (keys, Queues { small, ghosts, ghost_slots, .. }) = (self.keys(), &mut self.queues);
        if *ghost_slots / GHOSTS_PER_KEY > keys * 4 {
            *ghost_slots = 0;
            self.garbage.push(Box::new(std::mem::take(ghosts)));
        }
        let surplus = small.len().saturating_sub(2 * most_on_probation(keys));
        (0..surplus.min(MAX_QUEUE_STEPS)).for_each(|_| _ = self.end_probation());
        surplus > 0
    }

    /// Takes the head of the small queue off probation. Returns it if it was never used.
    fn end_probation(&mut self) -> Option<(u64, Place)> {
        let head = self.queues.small.pop_front()?;
        if let Some(ahead) = self.queues.small.get(8) {
            self.dbs[(ahead & SHARD_BITS) as usize].prefetch_slots(ahead);
        }
        if let Some(ahead) = self.queues.small.get(4) {
            self.dbs[(ahead & SHARD_BITS) as usize].prefetch_entry(ahead);
        }
        let table = &self.dbs[(head & SHARD_BITS) as usize];
        let is_head = |entry: Entry| {
            entry.marks().access & ON_PROBATION != 0
                && (table.key_of(entry).hash ^ head) <= SHARD_BITS
        };
        let (place, _) = table.lookup_by(head, is_head)?;
        let marks = table.entry(place).marks();
        table.entry(place).set_marks(Marks { access: marks.access & !ON_PROBATION, ..marks });
        (marks.access & USES == 0).then_some((head, place))
    }

    pub(super) fn next_fifo_victim(&mut self, rng: &mut fastrand::Rng) -> Option<(usize, Place)> {
        let keys = self.keys();
        let Queues { ghosts, ghost_slots, .. } = &mut self.queues;
        if !(keys / 2..=keys * 2).contains(&(*ghost_slots / GHOSTS_PER_KEY)) {
            *ghost_slots = keys * GHOSTS_PER_KEY;
            let old = std::mem::replace(ghosts, Vec::with_capacity(*ghost_slots));
            self.garbage.extend((old.capacity() > 0).then(|| Box::new(old) as _));
        }
        ghosts.resize((ghosts.len() + GHOSTS_PER_STEP).min(*ghost_slots), 0);
        let surplus = self.queues.small.len().saturating_sub(self.plain_keys() / SMALL_SHARE);
        for _ in 0..surplus.min(MAX_QUEUE_STEPS) {
            if let Some((head, place)) = self.end_probation() {
                if let Some((ghost, fingerprint)) = self.queues.ghost(head) {
                    *ghost = fingerprint;
                }
                return Some(((head & SHARD_BITS) as usize, place));
            }
        }

        if self.dbs[self.queues.db].len() == 0 || rng.usize(..EVICTIONS_PER_DB) == 0 {
            self.queues.db = self.draw_db(Policy::AllKeysS3Fifo, rng)?;
        }
        let (db, table) = (self.queues.db, &self.dbs[self.queues.db]);
        let mut passed = Vec::new();
        let mut places =
            table.places_from(self.victims.hand, false).chain(table.places_from(0, false));
        let victim = places.find(|place| {
            passed.push(*place);
            table.entry(*place).marks().access & (USES | ON_PROBATION) == 0
                || passed.len() > MAX_HAND_STEPS.min(table.len())
        });
        drop(places);
        for &place in &passed {
            let marks = table.entry(place).marks();
            if marks.access & ON_PROBATION == 0 && marks.access & USES > 0 {
                table.entry(place).set_marks(Marks { access: marks.access - 1, ..marks });
            }
        }
        let victim = victim.or(passed.pop())?;
        self.victims.hand = table.key_of(table.entry(victim)).hash.wrapping_add(1);
        Some((db, victim))
    }
}
