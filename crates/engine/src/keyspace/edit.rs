//! Changes a value where it lies.
//!
//! Invariant: when the guard is dropped, the value's memory and field deadlines are accounted for,
//! and an emptied collection is gone with its key.

use super::{Keyspace, Purpose};
use crate::data::error::{Error, Result};
use crate::data::key::Key;
use crate::data::notify::Class;
use crate::data::store::{Footprint, Place};
use crate::data::types::hash::Hash;
use crate::data::value::{Stored, Type, Value, ValueRef};
use crate::state::client::Caller;
use shardwell_resp::Shared;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

/// A string that grows gets this much room to spare at most.
const MAX_STRING_SLACK_BYTES: usize = 1 << 20;

/// A value that is open for changes. After making any, call [`Edit::changed`].
pub(crate) struct Edit<'k, 'a, T: Stored> {
    db: &'k mut Keyspace<'a>,
    key: Key<'k>,
    place: Place,
    before: Footprint,
    /// The key was added for this edit, and nobody has been told yet.
    is_new: bool,
    is_discarded: bool,
    value: PhantomData<T>,
}

impl<'a> Keyspace<'a> {
    #[inline]
    pub(crate) fn edit<'k, T: Stored>(
        &'k mut self,
        key: Key<'k>,
    ) -> Result<Option<Edit<'k, 'a, T>>> {
        match self.visit(key, Purpose::Write) {
            Some(place) => self.open(key, place, false).map(Some),
            None => Ok(None),
        }
    }

    /// A missing key starts empty. If it is not then changed, it never existed.
    #[inline]
    pub(crate) fn edit_or_create<'k, T: Stored>(
        &'k mut self,
        key: Key<'k>,
    ) -> Result<Edit<'k, 'a, T>> {
        match self.visit(key, Purpose::Write) {
            Some(place) => self.open(key, place, false),
            None => {
                let place = self.add(key, T::default().into_value(), None);
                self.open(key, place, true)
            }
        }
    }

    /// As [`Keyspace::edit_or_create`], for a string however it is stored.
    pub(crate) fn edit_string<'k>(&'k mut self, key: Key<'k>) -> Result<Edit<'k, 'a, Shared>> {
        let (db, Some(place)) = (self.mode.db(), self.visit(key, Purpose::Write)) else {
            return self.edit_or_create(key);
        };
        self.expand_for_edit(key, place);
        let shard = self.shard(key);
        let entry = shard.dbs[db].entry(place);
        if let value @ (ValueRef::Int(_) | ValueRef::Text(_)) = entry.value() {
            let (bytes, deadline) = (value.as_string().map(|text| text.to_vec()), entry.deadline());
            shard.save_before_change(db, place);
            shard.dbs[db].replace(
                place,
                Value::Raw(Arc::new(bytes.unwrap_or_default().into())),
                deadline,
            );
        }
        self.open(key, place, false)
    }

    #[inline]
    fn open<'k, T: Stored>(
        &'k mut self,
        key: Key<'k>,
        place: Place,
        is_new: bool,
    ) -> Result<Edit<'k, 'a, T>> {
        self.expand_for_edit(key, place);
        let db = self.mode.db();
        let shard = self.shard(key);
        let value = shard.dbs[db].entry(place).value();
        T::from_ref(value).ok_or(Error::WRONG_TYPE)?;
        let before = Footprint::of(value);
        match T::TYPE {
            // That waits until it is known which bytes change.
            Type::String => {}
            _ => shard.save_before_change(db, place),
        }
        if T::TYPE == Type::Hash {
            self.before_hash_edit(key, place);
        }
        Ok(Edit { db: self, key, place, before, is_new, is_discarded: false, value: PhantomData })
    }
}

impl<T: Stored> Edit<'_, '_, T> {
    /// Reports one change, with the name of its notification.
    #[inline]
    pub fn changed(&mut self, event: &'static str) {
        self.changed_by(1, event);
    }

    /// Reports that `count` elements changed, unless that is none.
    #[inline]
    pub fn changed_by(&mut self, count: usize, event: &'static str) {
        if count > 0 {
            self.changed_quietly(count);
            self.notify(event);
        }
    }

    /// Reports a change that has no notification.
    #[inline]
    pub fn changed_quietly(&mut self, count: usize) {
        self.announce();
        self.db.changed(self.key, Some(T::TYPE), count);
    }

    /// Reports a change that is logged, but that WATCH and tracking ignore: a consumer group's state.
    pub fn amended(&mut self) {
        self.announce();
        self.db.mark_changed(1);
        // A waiter that amends and blocks again must not wake itself.
        if self.db.caller() != Caller::Waiter {
            self.db.wake(self.key, Some(T::TYPE));
        }
    }

    /// Sends a notification in the class of the value's type.
    #[inline]
    pub fn notify(&mut self, event: &'static str) {
        self.db.notify(T::TYPE.class(), event, self.key);
    }

    /// Closes the value as if it had been emptied. A large one is then freed off the loop.
    pub fn discard(mut self) {
        self.is_discarded = true;
    }

    pub fn is_logging(&self) -> bool {
        self.db.is_logging()
    }

    /// See [`Keyspace::log_as`].
    pub fn log_as<A: AsRef<[u8]>>(&mut self, command: &[A]) {
        self.db.log_as(command);
    }

    #[inline]
    fn announce(&mut self) {
        if T::TYPE == Type::Hash {
            self.db.after_hash_edit(self.key, self.place);
        }
        if std::mem::take(&mut self.is_new) {
            self.db.notify(Class::New, "new", self.key);
        }
    }
}

impl Edit<'_, '_, Hash> {
    /// Reports that these fields changed, with the name of the notification.
    #[inline]
    pub fn fields_changed<F: AsRef<[u8]>>(
        &mut self,
        fields: impl IntoIterator<Item = F, IntoIter: ExactSizeIterator>,
        event: &'static str,
    ) {
        let fields = fields.into_iter();
        self.changed_by(fields.len(), event);
        self.db.notify_fields(event, self.key, fields);
    }
}

impl Edit<'_, '_, Shared> {
    /// The string's bytes, to be changed in any way.
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        let db = self.db.mode.db();
        self.db.shard(self.key).save_before_change(db, self.place);
        Arc::make_mut(self).to_mut()
    }

    /// The string's bytes, padded with zeros up to the end of `range`. Only those in it may change.
    pub fn overwrite(&mut self, range: Range<usize>) -> &mut [u8] {
        let (db, len) = (self.db.mode.db(), range.end);
        self.db.shard(self.key).save_before_overwrite(db, self.place, range);
        let bytes = Arc::make_mut(self).to_mut();
        if len > bytes.capacity() {
            let slack = if bytes.is_empty() {
                0
            } else {
                (len / 4).min(MAX_STRING_SLACK_BYTES.max(len / 16))
            };
            bytes.reserve_exact(len + slack - bytes.len());
        }
        bytes.resize(len.max(bytes.len()), 0);
        bytes
    }
}

impl<T: Stored> Deref for Edit<'_, '_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        T::from_ref(self.db.table(self.key).entry(self.place).value())
            .expect("its type was checked")
    }
}

impl<T: Stored> DerefMut for Edit<'_, '_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.db
            .table_mut(self.key)
            .handle_mut(self.place)
            .and_then(T::from_mut)
            .expect("its type was checked")
    }
}

impl<T: Stored> Drop for Edit<'_, '_, T> {
    #[inline]
    fn drop(&mut self) {
        let resized = self.db.table_mut(self.key).edited(self.place, self.before);
        self.db.running.did_much |= resized >= super::MUCH_BYTES;
        if self.is_new {
            self.db.remove_at(self.key, self.place);
        } else if self.is_discarded
            || !matches!(T::TYPE, Type::String | Type::Stream) && T::len(self) == 0
        {
            self.db.remove_at(self.key, self.place);
            self.db.notify(Class::Generic, "del", self.key);
        }
    }
}
