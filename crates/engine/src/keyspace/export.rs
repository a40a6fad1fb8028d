//! What the server's own commands need in order to send keys, or wait for writes, elsewhere.

use super::Keyspace;
use crate::data::key::Key;
use crate::data::rdb;

impl Keyspace<'_> {
    /// A key's DUMP payload and its deadline.
    pub fn export(&mut self, key: Key) -> Option<(Vec<u8>, Option<i64>)> {
        let payload = rdb::dump(self.value(key)?);
        Some((payload, self.inspect(key)?.deadline()))
    }

    /// Deletes a key that now lives elsewhere. That is logged in place of the running command.
    pub fn delete_exported(&mut self, key: Key) {
        if self.delete(key) {
            self.log_as(&[b"DEL", key.bytes]);
        }
    }

    /// Whether this part of the batch has made changes that the log has yet to get.
    pub fn has_uncommitted_effects(&self) -> bool {
        !self.held.side_effects.effects.is_empty()
    }
}
