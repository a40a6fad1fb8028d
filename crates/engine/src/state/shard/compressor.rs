//! Chooses a shard's values to compress.
//!
//! Invariant: the work follows the shard's growth, and shrinks to next to nothing while it is in vain.
//!
//! A hand goes round the tables. It compresses the values that have not been used for a few turns, and
//! marks their slots as tried, so that later rounds pass them without reading an entry.

use super::{Databases, access};
use crate::data::compressed::{Compressed, Compressible};
use crate::data::store::{Entry, Place, Table};
use crate::state::rules::{Need, Policy};
use crate::state::training::{Current, Phase, Ratio, Samples, Trainer, Training};
use std::sync::Arc;

/// A round is run for this much growth at least, and at most.
pub const MIN_ROUND_BYTES: usize = 4 << 10;
const MAX_ROUND_BYTES: usize = 256 << 10;
/// The hand passes this many bytes of keys for each byte of growth. Those that it has yet to reach,
/// and those in use, are plain: a few percent of a full cache.
const PACE: usize = 12;
/// Effort is counted in bytes compressed. Reading an entry, and starting on a value, cost this many.
const ENTRY_EFFORT: usize = 16;
const VALUE_EFFORT: usize = 256;
/// A round's effort is at most this many times its growth.
const MAX_EFFORT: usize = 8;
/// After each `TRIAL_EFFORT` that has freed less than a byte for `WORTHWHILE_EFFORT`, growth counts half.
const TRIAL_EFFORT: usize = 16 << 10;
const WORTHWHILE_EFFORT: usize = 16;
const MAX_HALVINGS: u32 = 10;
/// After this many, even a lack of memory is no reason to go on.
const HOPELESS_HALVINGS: u32 = 6;
/// A shorter value cannot gain a cell size, and a longer one must gain one part in `MIN_GAIN`.
const MIN_VALUE_BYTES: usize = 24;
const MIN_GAIN: usize = 8;
/// A key is no longer in use after this many ticks of the eviction policy's clock.
const IDLE_TICKS: u32 = 2;
/// Nor is it once it goes unused for about this many turns of the hand.
const IDLE_TURNS: u32 = 4;
/// In a table with more dictionaries, the values of the rarest are moved to the current one.
const FEW_DICTIONARIES: usize = 12;
const SAMPLES_BYTES: usize = 512 << 10;
const MIN_SAMPLES_BYTES: usize = 32 << 10;

/// What a round is run under.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub need: Need,
    /// Zero for none.
    pub limit: usize,
    pub trainer: &'a Arc<Trainer>,
    pub policy: Policy,
    pub now_seconds: u32,
}

#[derive(Default)]
pub struct Outcome {
    pub compressed: u64,
    /// Whether another round at once would be of use.
    pub has_more: bool,
    pub training: Option<Training>,
}

#[derive(Default)]
pub struct Compressor {
    /// The hand's database and hash.
    db: usize,
    hash: u64,
    rounds: u32,
    /// The growth that no round has been run for.
    growth: usize,
    halvings: u32,
    /// The effort, and the bytes freed, since `halvings` was last judged.
    trial: (usize, usize),
    /// The keys passed since the shard last grew, or a value was compressed.
    barren_steps: usize,
    /// For so many more keys the marks are ignored, since they were made with another dictionary.
    thorough_steps: usize,
    generation: u64,
    /// Whether the last round found less to free than it was after.
    has_run_short: bool,
}

/// A round's state.
struct Round<'a> {
    terms: Terms<'a>,
    current: Current,
    /// Whether the values that it spares must be used again, or be compressed at the next turn.
    clears_uses: bool,
    effort: usize,
    freed: usize,
    compressed: u64,
    ratio: Ratio,
    samples: Samples,
    buffer: Vec<u8>,
}

impl Compressor {
    #[inline]
    pub fn note_growth(&mut self, bytes: usize) {
        if bytes > 0 {
            (self.growth, self.barren_steps) = (self.growth.saturating_add(bytes), 0);
        }
    }

    /// Whether compressing may still free memory about as fast as evicting would.
    pub fn has_plenty(&self) -> bool {
        !self.has_run_short
    }

    /// Whether a whole turn of the hand, or much effort, has gained nothing.
    pub fn is_spent(&self, keys: usize) -> bool {
        self.halvings >= HOPELESS_HALVINGS || self.barren_steps > 2 * keys
    }

    /// Whether there has been enough growth for a round.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.growth >> self.halvings >= MIN_ROUND_BYTES
    }

    /// Forgets growth that was no cause to compress.
    pub fn relax(&mut self) {
        (self.growth, self.has_run_short) = (0, false);
    }

    /// Runs a round for the growth so far, or for `least_bytes` if that is more.
    pub fn run(&mut self, dbs: &mut Databases, terms: Terms, least_bytes: usize) -> Outcome {
        let (current, totals) = (terms.trainer.current(), dbs.totals());
        if std::mem::replace(&mut self.generation, current.generation) != current.generation {
            (self.thorough_steps, self.barren_steps, self.halvings) = (totals.keys, 0, 0);
        }
        let growth = std::mem::take(&mut self.growth).max(least_bytes) >> self.halvings;
        let bytes = growth.clamp(MIN_ROUND_BYTES, MAX_ROUND_BYTES);
        let lacks_dictionary = current.expected.is_none();
        let is_awaited = lacks_dictionary && current.phase == Phase::Training;
        let has_work = match terms.need {
            Need::Dictionary => lacks_dictionary && !is_awaited,
            Need::Room => !is_awaited,
            Need::Urgent | Need::Forced => true,
        };
        if !has_work {
            self.has_run_short = false;
            return Outcome::default();
        }

        self.rounds = self.rounds.wrapping_add(1);
        let mut round = Round::new(terms, current, self.rounds.is_multiple_of(IDLE_TURNS));
        let wanted_steps = PACE * bytes * totals.keys / totals.bytes.max(1) + PACE;
        let mut steps = wanted_steps.min(totals.keys + dbs.in_use_from(0).count());
        // A dictionary is needed soon, or not at all.
        let most_effort = MAX_EFFORT * bytes * if terms.need == Need::Dictionary { 8 } else { 1 };
        while steps > 0 && round.freed < 2 * bytes && round.effort < most_effort {
            let before = steps;
            let place = self.advance(dbs, &mut steps);
            self.barren_steps += before - steps;
            self.thorough_steps = self.thorough_steps.saturating_sub(before - steps);
            if let Some((db, place)) = place
                && round.visit(&mut dbs[db], place)
            {
                self.barren_steps = 0;
            }
        }

        let Round { effort, freed, compressed, ratio, samples, current, .. } = round;
        let is_sampling =
            lacks_dictionary && samples.bytes() > 0 && self.barren_steps < totals.keys;
        if !is_sampling && !is_awaited {
            self.judge(effort, freed);
        }
        let is_fruitful = freed >= 2 * bytes || steps > 0 && freed * WORTHWHILE_EFFORT >= effort;
        self.has_run_short = !(is_fruitful || is_sampling || is_awaited);
        let enough_bytes = match terms.limit {
            _ if terms.need == Need::Forced => MIN_SAMPLES_BYTES,
            0 => SAMPLES_BYTES,
            limit => (limit / 8).clamp(MIN_SAMPLES_BYTES, SAMPLES_BYTES),
        };
        let training = terms.trainer.report(current.generation, ratio, samples, enough_bytes);
        Outcome { compressed, has_more: is_fruitful || is_sampling, training }
    }

    /// Moves the hand on by some steps. Returns the key that it stops at, if that is one to visit.
    fn advance(&mut self, dbs: &Databases, steps: &mut usize) -> Option<(usize, Place)> {
        let db = self.db;
        let (place, next) = dbs[db].next_untried(self.hash, self.thorough_steps > 0, steps);
        self.hash = next.unwrap_or_else(|| {
            self.db = dbs.in_use_from(db + 1).chain(dbs.in_use_from(0)).next().unwrap_or(0);
            0
        });
        Some((db, place?))
    }

    fn judge(&mut self, effort: usize, freed: usize) {
        self.trial = (self.trial.0 + effort, self.trial.1 + freed);
        if self.trial.0 >= TRIAL_EFFORT {
            let (effort, freed) = std::mem::take(&mut self.trial);
            let is_worthwhile = freed * WORTHWHILE_EFFORT >= effort;
            self.halvings = if is_worthwhile { 0 } else { MAX_HALVINGS.min(self.halvings + 1) };
        }
    }
}

impl<'a> Round<'a> {
    fn new(terms: Terms<'a>, current: Current, clears_uses: bool) -> Self {
        let (ratio, samples, buffer) = Default::default();
        Self {
            terms,
            current,
            clears_uses,
            effort: 0,
            freed: 0,
            compressed: 0,
            ratio,
            samples,
            buffer,
        }
    }

    /// Returns whether it compressed the value.
    fn visit(&mut self, table: &mut Table, place: Place) -> bool {
        let (need, entry) = (self.terms.need, table.entry(place));
        let (old, plain_bytes, old_bytes) =
            (entry.compressed(), entry.bytes(), entry.stored_bytes());
        let is_retiring = old.is_some_and(|old| self.is_retiring(table, old));
        if old.is_some_and(|old| !is_retiring && !self.may_improve(table, old)) {
            table.mark_tried(place);
            return false;
        }
        if need == Need::Room && old.is_none() && self.spares(entry) {
            return false;
        }

        self.effort += ENTRY_EFFORT;
        let (mut scratch, encoder) = (None, self.current.encoder.as_deref());
        let value = Compressible::of(table.plain(entry, &mut scratch));
        let is_long_enough = |value: &Compressible| value.bytes.len() >= MIN_VALUE_BYTES;
        let Some(value) = value.filter(|it| is_long_enough(it) || need == Need::Forced) else {
            table.mark_tried(place);
            return false;
        };
        self.effort += VALUE_EFFORT + value.bytes.len();
        if self.current.phase == Phase::Sampling && old.is_none() {
            self.samples.add(&value.bytes);
        }
        if need == Need::Dictionary {
            return false;
        }
        value.compress(encoder, &mut self.buffer);
        let (plain_len, block_len) =
            (value.bytes.len(), Compressed::read(&self.buffer).block.len());
        if old.is_none() {
            self.ratio.add(plain_len, block_len);
        }
        let is_poor = self.current.is_poor(block_len as f32 / plain_len as f32);

        let most_bytes = match old {
            _ if need == Need::Forced => usize::MAX,
            Some(_) if !is_retiring => old_bytes - 1,
            _ if is_poor => 0,
            _ => plain_bytes - plain_bytes / MIN_GAIN,
        };
        let dictionary = encoder.map(|encoder| &encoder.dictionary);
        let is_stored = table.store_compressed(place, &mut self.buffer, dictionary, most_bytes);
        if is_retiring && !is_stored {
            table.expand(place);
        }
        table.mark_tried(place);
        self.freed += old_bytes.saturating_sub(table.entry(place).stored_bytes());
        self.compressed += u64::from(is_stored);
        is_stored
    }

    /// Whether a plain value is in use, or is likely to be evicted in a moment.
    fn spares(&self, mut entry: Entry) -> bool {
        let (Terms { policy, now_seconds, .. }, bits) = (self.terms, entry.marks().access);
        let is_on_probation = policy == Policy::AllKeysS3Fifo && bits & access::ON_PROBATION != 0;
        let is_spared = (is_on_probation || !entry.is_idle())
            && access::age(bits, policy, now_seconds) < IDLE_TICKS;
        if is_spared && self.clears_uses {
            entry.set_idle(true);
        }
        is_spared
    }

    /// Whether the current dictionary is another than this value's, and may suit it better.
    fn may_improve(&self, table: &Table, value: Compressed) -> bool {
        let Some(encoder) = &self.current.encoder else { return false };
        table.dictionary_of(value).is_none_or(|dictionary| {
            !Arc::ptr_eq(dictionary, &encoder.dictionary)
                && self.current.improves_on(value.block.len() as f32 / value.plain_len as f32)
        })
    }

    fn is_retiring(&self, table: &Table, value: Compressed) -> bool {
        let current = self.current.encoder.as_ref().map(|it| Arc::as_ptr(&it.dictionary));
        let older = || table.dictionaries().filter(|(it, _)| Some(Arc::as_ptr(it)) != current);
        older().count() > FEW_DICTIONARIES
            && older().min_by_key(|(_, values)| *values).map(|(it, _)| Arc::as_ptr(it))
                == table.dictionary_of(value).map(Arc::as_ptr)
    }
}
