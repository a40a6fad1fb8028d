//! Removes keys and hash fields that are past their deadlines: when a command meets them, and by
//! a sampler that goes round the expires tables.
//!
//! Invariant: a step's work is bounded, however much falls due at once. Due fields that have to
//! wait for a later step, or on a replica for its primary, are hidden meanwhile.

use super::{Keyspace, Purpose};
use crate::data::args::OwnedArgs;
use crate::data::key::Key;
use crate::data::notify::Class;
use crate::data::store::{Entry, Footprint, Place};
use crate::data::types::Collection;
use crate::data::types::hash::Hash;
use crate::data::value::Stored;
use crate::state::rules::Rules;

/// How many of a hash's fields the sampler removes in a step. A command leaves any more to it.
const FIELDS_PER_STEP: usize = 64;
/// A step of the sampler ends once its keys have cost this much: see [`cost_of_expiring`].
const STEP_COST: usize = 128 << 10;

/// In terms of the bytes that could be freed in that time.
fn cost_of_expiring(entry: Entry, now: i64) -> usize {
    match entry.deadline() {
        Some(deadline) if deadline < now => 128 + entry.bytes().min(STEP_COST / 2),
        _ => STEP_COST / 4,
    }
}

impl Keyspace<'_> {
    /// Deals with an entry that has a deadline before now. Returns its place if it is still there.
    #[cold]
    pub(super) fn expire(&mut self, key: Key, place: Place, purpose: Purpose) -> Option<Place> {
        let (now, sees_expired) = (self.expiry_time(), self.ignores_deadlines());
        // In an import, what a write found missing must be gone for the log and the replicas too.
        let Rules { importing, replica, paused, .. } = *self.held.rules;
        let is_logged_read = importing && self.running.writes && !replica && !paused;
        let may_remove = purpose == Purpose::Write || !self.is_frozen() || is_logged_read;
        if !sees_expired && self.table(key).entry(place).deadline().is_some_and(|at| at < now) {
            if may_remove {
                self.held.stats.expired_keys.add(1);
                self.drop_key(key, place, Class::Expired, "expired");
            }
            return None;
        }
        let Some(hash) = self.hash_at(key, place) else { return Some(place) };
        hash.hide_before(if sees_expired { i64::MIN } else { now });
        let (live, due) = (hash.len(), hash.stored_len() - hash.len());
        if live == 0 && !may_remove {
            // A command with an earlier time must not find a hash without fields.
            hash.hide_before(i64::MIN);
        } else if may_remove && (1..=FIELDS_PER_STEP).contains(&due) {
            self.expire_fields(key, place);
        } else if live == 0 {
            self.held.stats.expired_fields.add(due as u64);
            let mut fields = Vec::new();
            if self.notifies_fields()
                && let Some(hash) = self.hash_at(key, place)
            {
                hash.scan_stored(0, usize::MAX, |field, _| fields.push(field.to_vec()));
            }
            self.drop_key(key, place, Class::Hash, "hexpired");
            self.notify_fields("hexpired", key, fields);
            self.notify(Class::Generic, "del", key);
        }
        (live > 0).then_some(place)
    }

    fn hash_at(&mut self, key: Key, place: Place) -> Option<&mut Hash> {
        self.table_mut(key).handle_mut(place).and_then(Hash::from_mut)
    }

    /// Removes up to a step's worth of due fields.
    fn expire_fields(&mut self, key: Key, place: Place) {
        let (db, now) = (self.mode.db(), self.expiry_time());
        self.shard(key).save_before_change(db, place);
        let before = Footprint::of(self.table(key).entry(place).value());
        let Some(hash) = self.hash_at(key, place) else { return };
        let (fields, is_empty) = (hash.take_due(now, FIELDS_PER_STEP), hash.stored_len() == 0);
        self.table_mut(key).edited(place, before);
        self.report_expired_fields(key, &fields);
        if is_empty {
            self.remove_at(key, place);
            self.notify(Class::Generic, "del", key);
        }
    }

    fn report_expired_fields(&mut self, key: Key, fields: &[Vec<u8>]) {
        if fields.is_empty() {
            return;
        }
        self.held.stats.expired_fields.add(fields.len() as u64);
        let command: Vec<&[u8]> =
            [b"HDEL", key.bytes].into_iter().chain(fields.iter().map(Vec::as_slice)).collect();
        self.log_own_effect(&command);
        self.signal(key, None);
        self.notify(Class::Hash, "hexpired", key);
        self.notify_fields("hexpired", key, fields);
    }

    /// A hash may hide what is not due for this command, if an earlier one ran at a later time.
    #[inline]
    pub(super) fn before_hash_edit(&mut self, key: Key, place: Place) {
        let now = if self.ignores_deadlines() { i64::MIN } else { self.expiry_time() };
        if let Some(hash) = self.hash_at(key, place).filter(|hash| hash.len() < hash.stored_len()) {
            hash.hide_before(now);
        }
    }

    /// A replica still has the hidden fields. It must lose those that the running command has
    /// replaced before it gets that command, and all of them if no other field is left.
    #[inline]
    pub(super) fn after_hash_edit(&mut self, key: Key, place: Place) {
        let Some(hash) = self.hash_at(key, place) else { return };
        let (displaced, live, stored) = (hash.take_displaced(), hash.len(), hash.stored_len());
        self.report_expired_fields(key, &displaced);
        if live == 0 && stored > 0 {
            self.held.stats.expired_fields.add(stored as u64);
            self.log_own_effect(&[b"DEL", key.bytes]);
        }
    }

    /// Whether the sampler's last round over the shard in view found anything.
    pub fn has_met_due_keys(&self) -> bool {
        self.held.shards[0].found_due.1 > 0
    }

    /// One step of the sampler. Returns false at the end of a round over the shard.
    pub(super) fn sweep(&mut self) -> bool {
        if self.is_frozen() || !self.held.rules.active_expiry {
            return false;
        }
        let (now, shard, mut due) =
            (self.expiry_time(), &mut self.held.shards[0], OwnedArgs::default());
        let (from_db, first) = shard.sweep;
        let Some(db) = shard.dbs.in_use_from(from_db).find(|db| shard.dbs[*db].may_be_due(now))
        else {
            (shard.sweep, shard.found_due) = ((0, 0), (0, shard.found_due.0));
            return false;
        };
        let (first, mut cost) = (if db == from_db { first } else { 0 }, 0);
        let next = shard.dbs[db].take_due(first, now, |entry| {
            due.push(entry.key());
            cost += cost_of_expiring(entry, now);
            cost < STEP_COST
        });
        shard.sweep = next.map_or((db + 1, 0), |hash| (db, hash));
        shard.found_due.0 += due.spans.len();
        let stats = self.held.stats;
        let (keys, fields) = (stats.expired_keys.get(), stats.expired_fields.get());
        for key in due.iter() {
            self.unit += 1;
            self.in_db(db, |view| view.sweep_key(view.key(key)));
        }
        stats.swept_keys.add(stats.expired_keys.get() - keys);
        stats.swept_fields.add(stats.expired_fields.get() - fields);
        true
    }

    /// Whether the running command is a write by one of a replica's own clients.
    #[inline]
    pub(crate) fn is_own_write(&self) -> bool {
        self.held.rules.replica && self.running.changed && !self.is_replay()
    }

    /// Has a replica see to the deadline that a key has now, if any.
    pub(crate) fn adopt_deadline(&mut self, key: Key) {
        let (db, deadline) = (self.mode.db(), self.next_deadline(key));
        self.shard(key).own_deadlines.set(db, key.bytes, deadline);
    }

    fn next_deadline(&mut self, key: Key) -> Option<i64> {
        self.table(key).lookup(key)?.1.next_deadline()
    }

    /// Expires one of a replica's own keys. Returns false if none is due.
    pub(super) fn sweep_own_key(&mut self) -> bool {
        let (now, rules) = (self.expiry_time(), &*self.held.rules);
        if rules.paused || !rules.active_expiry {
            return false;
        }
        let Some((deadline, (db, key))) = self.held.shards[0].own_deadlines.take_before(now) else {
            return false;
        };
        self.unit += 1;
        self.in_db(db, |view| {
            let key = view.key(&key);
            // With another deadline, it is the primary's by now.
            if view.next_deadline(key) == Some(deadline)
                && let Some(place) = view.locate(key, Purpose::Write)
            {
                view.expire_fields(key, place);
                view.adopt_deadline(key);
            }
        });
        true
    }

    fn sweep_key(&mut self, key: Key) {
        let Some(place) = self.locate(key, Purpose::Read) else { return };
        if self.hash_at(key, place).is_some_and(|hash| hash.len() < hash.stored_len()) {
            self.expire_fields(key, place);
            // Come back at once for the rest.
            self.held.shards[0].sweep = (self.mode.db(), key.hash);
        }
    }
}
