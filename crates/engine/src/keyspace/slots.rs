//! A cluster node's keys, slot by slot. All of this needs the slot's shard.

use super::{Keyspace, Purpose};
use crate::data::args::OwnedArgs;
use crate::data::error::{Error, Result};
use crate::data::key::Key;
use crate::data::slot::slot_bits;
use crate::data::store::{Entry, Table};
use crate::state::globals::Topic;

impl Keyspace<'_> {
    pub fn is_in_cluster(&self) -> bool {
        self.held.common.slots.is_some()
    }

    /// For what needs a second database.
    pub fn refuse_in_cluster(&self, what: &str) -> Result<()> {
        let refusal = || Error::new(format!("ERR {what} is not allowed in cluster mode"));
        if self.is_in_cluster() { Err(refusal()) } else { Ok(()) }
    }

    /// Asking is neither a hit nor a miss.
    pub(crate) fn is_present(&mut self, key: Key) -> bool {
        self.locate(key, Purpose::Read).is_some()
    }

    fn table_of_slot(&self, slot: u16) -> &Table {
        self.table(Key { bytes: &[], hash: slot_bits(slot) })
    }

    /// Keys that have expired count until they are removed.
    pub fn count_keys_in_slot(&self, slot: u16) -> usize {
        self.table_of_slot(slot).count_in_slot(slot)
    }

    pub fn keys_in_slot(&self, slot: u16) -> impl Iterator<Item = &[u8]> {
        self.entries_in_slot(slot, 0).map(|(key, _)| key.bytes)
    }

    /// A slot's keys, in about the order of their hashes, from the hash `first` on.
    pub(crate) fn entries_in_slot(
        &self,
        slot: u16,
        first: u64,
    ) -> impl Iterator<Item = (Key<'_>, Entry<'_>)> {
        self.table_of_slot(slot).in_slot(slot, first)
    }

    /// Deletes a slot's keys, which is logged as one DEL for each.
    pub fn delete_slot(&mut self, slot: u16) {
        let keys: OwnedArgs = self.keys_in_slot(slot).collect();
        keys.iter().for_each(|key| self.delete_exported(key));
    }

    /// Gives another node's message to the subscribers here. Needs the globals.
    pub fn deliver(&mut self, topic: Topic, channel: &[u8], message: &[u8]) {
        let (globals, mut outbox) = self.globals_and_outbox();
        globals.subscriptions.publish(topic, channel, message, &mut outbox);
    }
}
