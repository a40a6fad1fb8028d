//! The memory of all shards together, which `maxmemory` limits.
//!
//! Invariant: a shard reports whenever it has drifted by its share of a thousandth of the limit.
//! So the total is close enough to decide on, and shards seldom write to the shared counters.

use super::Shard;
use super::databases::Totals;
use crate::state::rules::{Policy, Rules};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MAX_DRIFT_BYTES: usize = 256 << 10;

/// Under a limit that no key fits in, such as `maxmemory 1`, even an empty server is full.
const SMALLEST_ENTRY_BYTES: usize = 8;

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    bytes: usize,
    evictable: usize,
}

#[derive(Default)]
#[repr(align(128))]
pub struct MemoryUsage {
    bytes: AtomicUsize,
    evictable: AtomicUsize,
    overhead: AtomicUsize,
}

impl MemoryUsage {
    /// The bytes that count against `maxmemory`.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed) + self.overhead()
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
            && self.bytes().max(SMALLEST_ENTRY_BYTES) > rules.maxmemory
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
            && self.bytes() > Self::overrun_from(rules)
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

    /// Reports to the usage counter, if the last report is no longer good enough for `shards` shards.
    pub fn report(&mut self, gauge: &MemoryUsage, rules: &Rules, shards: usize) {
        let (old, new) = (
            self.published,
            Usage { bytes: self.bytes(), evictable: self.evictable(rules.policy) },
        );
        let drift = if rules.maxmemory == 0 {
            MAX_DRIFT_BYTES
        } else {
            MAX_DRIFT_BYTES.min(rules.maxmemory / 1024 / shards)
        };
        if new.bytes.abs_diff(old.bytes) > drift
            || new.evictable.abs_diff(old.evictable) > old.evictable / 32
        {
            gauge.bytes.fetch_add(new.bytes.wrapping_sub(old.bytes), Relaxed);
            gauge.evictable.fetch_add(new.evictable.wrapping_sub(old.evictable), Relaxed);
            self.published = new;
        }
    }
}
