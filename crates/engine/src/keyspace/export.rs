//! What the server's own commands need in order to send keys, or wait for writes, elsewhere.

use super::Keyspace;
use crate::data::digest::digest;
use crate::data::key::Key;
use crate::data::rdb;

impl Keyspace<'_> {
    /// A key's DUMP payload and its deadline.
    pub fn export(&mut self, key: Key) -> Option<(Vec<u8>, Option<i64>)> {
        let payload = rdb::dump(self.value(key)?);
        Some((payload, self.inspect(key)?.deadline()))
    }

    /// The bytes of a key's value in a snapshot, and the seconds since its last use where the
    /// eviction policy keeps those. This is not a use of the key.
    pub fn saved_bytes_and_idle_seconds(&mut self, key: Key) -> Option<(usize, u32)> {
        /// A payload's type, version and checksum.
        const FRAME_BYTES: usize = 1 + 2 + 8;
        let bytes = rdb::dump(self.copy_of(key)?.0.as_ref()).len() - FRAME_BYTES;
        Some((bytes, if self.rules().policy.is_lfu() { 0 } else { self.usage(key)? }))
    }

    /// The digest of a key's value, or zeroes. This is not a use of the key.
    pub fn digest(&mut self, key: Key) -> [u8; 20] {
        self.copy_of(key)
            .map_or([0; 20], |(value, deadline)| digest(value.as_ref(), deadline.is_some()))
    }

    /// Deletes a key that now lives elsewhere. That is logged in place of the running command.
    pub fn delete_exported(&mut self, key: &[u8]) {
        if self.delete(self.key(key)) {
            self.log_as(&[b"DEL", key]);
        }
    }

    /// Whether the batch has so far made changes that the log has yet to get.
    pub fn has_uncommitted_effects(&self) -> bool {
        self.held.side_effects.follows_effects || !self.held.side_effects.effects.is_empty()
    }
}
