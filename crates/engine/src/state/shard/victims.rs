//! Chooses keys to evict.
//!
//! A hand goes round each table in the order of hashes, which is a random order of keys. Of every
//! window that it passes, the worst one in `maxmemory-samples` go. Ranking a whole window finds
//! better victims than as many separate draws, and its entries are prefetched together.

use super::databases::Totals;
use super::{Shard, access};
use crate::data::store::{Entry, Place};
use crate::state::rules::{Policy, Rules};
use std::cmp::Reverse;

const WINDOW: usize = 80;

#[derive(Default)]
pub struct Victims {
    /// The hash at which the next window starts.
    pub hand: u64,
    /// The best victim is last.
    ranked: Vec<Victim>,
}

struct Victim {
    rank: u64,
    db: usize,
    hash: u64,
    /// If either has changed, the key has been used since it was ranked.
    access: u32,
    deadline: Option<i64>,
}

impl Shard {
    /// The database and place of the next key to evict, if the policy allows any.
    pub fn next_victim(
        &mut self,
        rules: &Rules,
        now_seconds: u32,
        rng: &mut fastrand::Rng,
    ) -> Option<(usize, Place)> {
        if rules.policy == Policy::AllKeysS3Fifo {
            return self.next_fifo_victim(rng);
        }
        self.ranked_victim(rules.policy).or_else(|| {
            let db = self.draw_db(rules.policy, rng)?;
            self.rank_window(db, rules, now_seconds);
            self.ranked_victim(rules.policy)
        })
    }

    /// A database, with a chance that follows its number of evictable keys.
    pub(super) fn draw_db(&self, policy: Policy, rng: &mut fastrand::Rng) -> Option<usize> {
        let mut ticket = rng.usize(..=self.evictable(policy).checked_sub(1)?);
        self.dbs.in_use_from(0).find(|db| {
            let keys = Self::evictable_in(Totals::of(&self.dbs[*db]), policy);
            let (rest, reached) = ticket.overflowing_sub(keys);
            ticket = rest;
            reached
        })
    }

    fn ranked_victim(&mut self, policy: Policy) -> Option<(usize, Place)> {
        while let Some(victim) = self.victims.ranked.pop() {
            let table = &self.dbs[victim.db];
            let is_unchanged = |entry: Entry| {
                (entry.marks().access, entry.deadline()) == (victim.access, victim.deadline)
                    && (victim.deadline.is_some() || !policy.is_volatile())
                    && table.key_of(entry).hash == victim.hash
            };
            if let Some((place, _)) = table.lookup_by(victim.hash, is_unchanged) {
                return Some((victim.db, place));
            }
        }
        None
    }

    fn rank_window(&mut self, db: usize, rules: &Rules, now_seconds: u32) {
        let (policy, volatile) = (rules.policy, rules.policy.is_volatile());
        let size = WINDOW.min(Self::evictable_in(Totals::of(&self.dbs[db]), policy));
        if volatile {
            self.dbs[db].forget_lost_deadlines(self.victims.hand, size);
        }
        let table = &self.dbs[db];
        let places =
            table.places_from(self.victims.hand, volatile).chain(table.places_from(0, volatile));
        let entries = places
            .map(|place| table.entry(place))
            .filter(|entry| !volatile || entry.deadline().is_some());
        let rank = |entry: Entry| {
            let bits = entry.marks().access;
            let age = u64::from(access::age(bits, policy, now_seconds));
            match policy {
                Policy::VolatileTtl => i64::MAX.abs_diff(entry.deadline().unwrap_or(i64::MAX)),
                Policy::VolatileRandom | Policy::AllKeysRandom => 0,
                _ if policy.is_lfu() => {
                    u64::from(!access::frequency(bits, rules, now_seconds)) << 32 | age
                }
                _ => age,
            }
        };
        let mut window: Vec<_> = entries.take(size).map(|entry| (rank(entry), entry)).collect();
        let Some((_, last)) = window.last() else { return };
        self.victims.hand = table.key_of(*last).hash.wrapping_add(1);

        // In a small table the worst key stands out, and later ones may not.
        let wanted = if size < WINDOW { 1 } else { (size / rules.maxmemory_samples.max(1)).max(1) };
        if wanted < window.len() {
            window.select_nth_unstable_by_key(wanted, |(rank, _)| Reverse(*rank));
            window.truncate(wanted);
        }
        self.victims.ranked.extend(window.into_iter().map(|(rank, entry)| Victim {
            rank,
            db,
            hash: table.key_of(entry).hash,
            access: entry.marks().access,
            deadline: entry.deadline(),
        }));
        self.victims.ranked.sort_unstable_by_key(|victim| victim.rank);
    }
}
