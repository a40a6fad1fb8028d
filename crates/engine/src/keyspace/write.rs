//! Adds, replaces and removes whole keys.
//!
//! Invariant: a running snapshot sees an entry before it changes, and those who watch, track or
//! wait for the key are told after.

use super::{Keyspace, Purpose};
use crate::data::error::Result;
use crate::data::key::Key;
use crate::data::notify::Class;
use crate::data::store::{Marks, Place};
use crate::data::value::{Stored, Type, Value, ValueRef};
use crate::state::rules::Policy;
use crate::state::shard::access;
use std::sync::Arc;

/// Values that hold more than this are freed off the loop.
const FREE_IN_PLACE_BYTES: usize = 64 << 10;
/// A string is one allocation, and slow to free only if its pages go back to the system.
const FREE_STRING_IN_PLACE_BYTES: usize = 4 << 20;

/// What becomes of a key's deadline when its value is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ttl {
    Keep,
    Clear,
    At(i64),
}

impl From<Option<i64>> for Ttl {
    fn from(deadline: Option<i64>) -> Self {
        deadline.map_or(Self::Clear, Self::At)
    }
}

impl Keyspace<'_> {
    /// Gives a key a value, whatever it held. Returns the deadline that it had.
    /// The caller sends the notification.
    #[inline]
    pub(crate) fn set(&mut self, key: Key, mut value: Value, ttl: Ttl) -> Option<i64> {
        if let (Value::Text(text), Some(long)) = (&value, self.held.long_argument)
            && std::ptr::eq(&**text, &long[..])
        {
            value = Value::Raw(Arc::clone(long));
        }
        let found = self.use_entry(key, Purpose::Write);
        let (place, old_deadline) =
            (found.map(|(place, _)| place), found.and_then(|(_, entry)| entry.deadline()));
        let deadline = match ttl {
            Ttl::Keep => old_deadline,
            Ttl::Clear => None,
            Ttl::At(deadline) => Some(deadline),
        };
        self.put(key, place, value, deadline);
        old_deadline
    }

    /// Gives a key the integer that `change` makes of its value, in one search. It keeps its TTL.
    /// The caller sends the notification.
    #[inline(always)]
    pub(crate) fn set_int(
        &mut self,
        key: Key,
        change: impl FnOnce(Option<ValueRef>) -> Result<i64>,
    ) -> Result<i64> {
        let (place, mut scratch) = (self.visit(key, Purpose::Write), None);
        let table = self.table(key);
        let entry = place.map(|place| table.entry(place));
        let int = change(entry.map(|entry| table.plain(entry, &mut scratch)))?;
        self.put(key, place, Value::Int(int), entry.and_then(|entry| entry.deadline()));
        Ok(int)
    }

    /// `place` is that of the key, if it exists.
    #[inline(always)]
    fn put(&mut self, key: Key, place: Option<Place>, value: Value, deadline: Option<i64>) {
        let (db, new_type) = (self.mode.db(), value.as_ref().type_of());
        if let Some(place) = place {
            let shard = self.shard(key);
            shard.save_before_change(db, place);
            if let Some(old) = shard.dbs[db].replace(place, value, deadline) {
                self.free(old);
            }
        } else {
            self.add(key, value, deadline);
            self.notify(Class::New, "new", key);
        }
        self.changed(key, Some(new_type), 1);
    }

    /// As [`Keyspace::set`], but as a new key in every respect, even if it existed.
    pub(crate) fn set_anew(&mut self, key: Key, value: Value, deadline: Option<i64>) {
        if let Some(place) = self.locate(key, Purpose::Write) {
            self.remove_at(key, place);
        }
        self.set(key, value, deadline.into());
    }

    /// Replaces a string as SET does, with this notification.
    #[inline]
    pub(crate) fn set_string(&mut self, key: Key, value: Value, ttl: Ttl, event: &'static str) {
        if self.set(key, value, ttl).is_some() && ttl == Ttl::Clear {
            self.held.stats.ttl_overwrites.add(1);
        }
        self.notify(Class::String, event, key);
    }

    /// Replaces a key and its TTL with a command's result, or deletes it if that is empty.
    pub(crate) fn store<T: Stored>(&mut self, key: Key, value: T, event: &'static str) {
        if value.len() == 0 {
            self.delete(key);
        } else {
            self.notify_overwrite(key, T::TYPE);
            self.set(key, value.into_value(), Ttl::Clear);
            self.notify(T::TYPE.class(), event, key);
        }
    }

    /// Returns whether the key existed.
    #[inline]
    pub(crate) fn delete(&mut self, key: Key) -> bool {
        let Some(place) = self.locate(key, Purpose::Write) else { return false };
        self.remove_at(key, place);
        self.changed(key, None, 1);
        self.notify(Class::Generic, "del", key);
        true
    }

    /// Removes a key, and returns its value and deadline. The caller sends the notification.
    pub(crate) fn take(&mut self, key: Key) -> Option<(Value<'static>, Option<i64>)> {
        let (db, place) = (self.mode.db(), self.locate(key, Purpose::Write)?);
        let shard = self.shard(key);
        shard.save_before_change(db, place);
        let entry = shard.dbs[db].entry(place);
        let deadline = entry.deadline();
        let is_copied =
            entry.is_compressed() || matches!(entry.value(), ValueRef::Int(_) | ValueRef::Text(_));
        let copy = is_copied.then(|| shard.dbs[db].copy_value(entry));
        let value = copy.or(shard.dbs[db].remove(place))?;
        self.changed(key, None, 0);
        Some((value, deadline))
    }

    /// Sets or clears the deadline of a key, if it exists. The caller sends the notification.
    pub(crate) fn set_deadline(&mut self, key: Key, deadline: Option<i64>) {
        let (db, Some(place)) = (self.mode.db(), self.visit(key, Purpose::Write)) else { return };
        let shard = self.shard(key);
        shard.save_before_overwrite(db, place, 0..0);
        shard.dbs[db].set_deadline(place, deadline);
        let type_now = shard.dbs[db].entry(place).type_of();
        self.changed(key, Some(type_now), 1);
    }

    /// Sets what OBJECT IDLETIME or OBJECT FREQ reports, whichever the policy keeps.
    pub(crate) fn set_usage(&mut self, key: Key, idle_seconds: Option<u64>, frequency: Option<u8>) {
        let (policy, now_seconds) = (self.held.rules.policy, self.held.stamp.now_seconds);
        let access = match (policy.is_lfu(), idle_seconds, frequency) {
            (true, _, Some(frequency)) => access::with_frequency(frequency, policy, now_seconds),
            (false, Some(seconds), _) => access::idle_for(seconds, policy, now_seconds),
            _ => return,
        };
        let table = self.table_mut(key);
        if let Some(place) = table.find(key) {
            table.entry(place).set_access(access);
        }
    }

    /// The seconds since a key was used, or under an LFU policy its counter.
    pub(crate) fn usage(&mut self, key: Key) -> Option<u32> {
        let (bits, now_seconds) = (self.inspect(key)?.marks().access, self.held.stamp.now_seconds);
        Some(match self.held.rules.policy {
            policy if policy.is_lfu() => {
                access::frequency(bits, self.held.rules, now_seconds).into()
            }
            policy => access::age(bits, policy, now_seconds),
        })
    }

    /// Adds a key that is missing, and tells nobody.
    #[inline]
    pub(super) fn add(&mut self, key: Key, value: Value, deadline: Option<i64>) -> Place {
        let (db, policy) = (self.mode.db(), self.held.rules.policy);
        let mut access = access::initial(policy, self.held.stamp.now_seconds);
        let shard = self.shard(key);
        if policy == Policy::AllKeysS3Fifo {
            access |= shard.enqueue(db, key.hash);
        }
        let marks = Marks { epoch: shard.epoch, access };
        shard.dbs[db].insert(key, value, deadline, marks)
    }

    /// Removes a key, and tells nobody.
    #[inline]
    pub(super) fn remove_at(&mut self, key: Key, place: Place) {
        let db = self.mode.db();
        let shard = self.shard(key);
        shard.save_before_change(db, place);
        if let Some(old) = shard.dbs[db].remove(place) {
            self.free(old);
        }
    }

    /// Removes a key of the server's own accord: it expired, or was evicted.
    pub(super) fn drop_key(&mut self, key: Key, place: Place, class: Class, event: &'static str) {
        self.remove_at(key, place);
        self.log_own_effect(&[b"DEL", key.bytes]);
        self.signal(key, None);
        self.notify(class, event, key);
    }

    #[inline]
    fn free(&mut self, value: Value<'static>) {
        let is_string = value.as_ref().type_of() == Type::String;
        let limit = if is_string { FREE_STRING_IN_PLACE_BYTES } else { FREE_IN_PLACE_BYTES };
        if value.as_ref().heap_bytes() > limit {
            self.dispose(Box::new(value));
        }
    }
}
