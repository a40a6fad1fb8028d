//! The memory of all shards together, which `maxmemory` limits.
//!
//! Invariant: a shard reports whenever it has drifted by its share of a thousandth of the limit.
//! So the total is close enough to decide on, and shards seldom write to the shared counters.

use super::Shard;
use super::databases::Totals;
use crate::state::rules::{Policy, Rules};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const MAX_DRIFT_BYTES: usize = 256 << 10;

/// Under a limit that no key fits in, such as `maxmemory 1`, even an empty server is full.
const SMALLEST_ENTRY_BYTES: usize = 8;

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    bytes: usize,
    saved_bytes: usize,
    evictable: usize,
    has_plenty_to_compress: bool,
}

#[derive(Default)]
#[repr(align(128))]
pub struct MemoryUsage {
    bytes: AtomicUsize,
    saved_bytes: AtomicUsize,
    evictable: AtomicUsize,
    compressing_shards: AtomicUsize,
    overhead: AtomicUsize,
    dictionary_bytes: Arc<AtomicUsize>,
    limits_plain_size: AtomicBool,
}

impl MemoryUsage {
    pub(crate) fn new(dictionary_bytes: Arc<AtomicUsize>) -> Self {
        Self { dictionary_bytes, ..Self::default() }
    }

    /// The bytes in use.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed) + self.overhead() + self.dictionary_bytes()
    }

    /// The bytes that count against `maxmemory`.
    #[inline]
    pub(crate) fn charged_bytes(&self) -> usize {
        let saved_bytes = if self.limits_plain_size() { self.saved_bytes.load(Relaxed) } else { 0 };
        self.bytes().wrapping_add(saved_bytes)
    }

    #[inline]
    pub fn dictionary_bytes(&self) -> usize {
        self.dictionary_bytes.load(Relaxed)
    }

    /// Whether compression saves any memory.
    pub fn is_saving(&self) -> bool {
        self.saved_bytes.load(Relaxed).cast_signed() > 0
    }

    /// Whether values count against the limit as if they were not compressed.
    #[inline]
    pub fn limits_plain_size(&self) -> bool {
        self.limits_plain_size.load(Relaxed)
    }

    pub fn set_limits_plain_size(&self, limits: bool) {
        self.limits_plain_size.store(limits, Relaxed);
    }

    /// The shards that still have plenty to compress.
    pub(crate) fn compressing_shards(&self) -> usize {
        self.compressing_shards.load(Relaxed)
    }

    pub fn overhead(&self) -> usize {
        self.overhead.load(Relaxed)
    }

    /// Sets what counts against the limit besides the shards, such as a replication backlog.
    pub fn set_overhead(&self, bytes: usize) {
        self.overhead.store(bytes, Relaxed);
    }

    /// The keys that the policy may evict.
    pub(crate) fn evictable(&self) -> usize {
        self.evictable.load(Relaxed)
    }

    /// Whether memory is over the limit, with nothing to evict.
    pub(crate) fn is_exhausted(&self, rules: &Rules) -> bool {
        rules.maxmemory > 0
            && self.charged_bytes().max(SMALLEST_ENTRY_BYTES) > rules.maxmemory
            && (self.evictable() == 0 || rules.importing)
    }

    pub(crate) fn overrun_from(rules: &Rules) -> usize {
        rules.maxmemory.saturating_add(rules.maxmemory / 128)
    }

    /// Whether the shards, each evicting for itself, have let memory get well past the limit.
    pub(crate) fn is_overrun(&self, rules: &Rules) -> bool {
        rules.maxmemory > 0
            && (!rules.replica || rules.replica_evicts)
            && !rules.importing
            && self.charged_bytes() > Self::overrun_from(rules)
            && self.evictable() > 0
    }
}

impl Shard {
    #[inline]
    pub(super) fn evictable_in(totals: Totals, policy: Policy) -> usize {
        match policy {
            Policy::NoEviction => 0,
            _ if policy.is_volatile() => totals.volatile,
            _ => totals.keys,
        }
    }

    #[inline]
    pub fn evictable(&self, policy: Policy) -> usize {
        Self::evictable_in(self.dbs.totals(), policy)
    }

    /// The bytes that this shard has gained since it last reported. It may wrap.
    #[inline]
    pub fn unreported_bytes(&self) -> usize {
        self.bytes().wrapping_sub(self.published.bytes)
    }

    /// The same for what compression saves.
    pub fn unreported_saved_bytes(&self) -> usize {
        self.dbs.totals().saved_bytes.wrapping_sub(self.published.saved_bytes)
    }

    pub fn has_reported_plenty(&self) -> bool {
        self.published.has_plenty_to_compress
    }

    /// Adds its change to the total, if the last report is no longer good enough for `shards` shards.
    pub fn report(&mut self, total: &MemoryUsage, rules: &Rules, shards: usize) {
        let (old, new) = (
            self.published,
            Usage {
                bytes: self.bytes(),
                saved_bytes: self.dbs.totals().saved_bytes,
                evictable: self.evictable(rules.policy),
                has_plenty_to_compress: self.compressor.has_plenty(),
            },
        );
        let drift = if rules.maxmemory == 0 {
            MAX_DRIFT_BYTES
        } else {
            MAX_DRIFT_BYTES.min(rules.maxmemory / 1024 / shards)
        };
        if new.bytes.abs_diff(old.bytes) > drift
            || new.evictable.abs_diff(old.evictable) > old.evictable / 32
            || new.saved_bytes.abs_diff(old.saved_bytes) > drift
            || new.has_plenty_to_compress != old.has_plenty_to_compress
        {
            let [is, was] = [new, old].map(|usage| usize::from(usage.has_plenty_to_compress));
            total.compressing_shards.fetch_add(is.wrapping_sub(was), Relaxed);
            total.saved_bytes.fetch_add(new.saved_bytes.wrapping_sub(old.saved_bytes), Relaxed);
            total.bytes.fetch_add(new.bytes.wrapping_sub(old.bytes), Relaxed);
            total.evictable.fetch_add(new.evictable.wrapping_sub(old.evictable), Relaxed);
            self.published = new;
        }
    }
}
