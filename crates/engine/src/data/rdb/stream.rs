//! Streams: nodes of entries as listpacks, then the stream's history, then its groups.
//!
//! A node opens with its counts of live and deleted entries and the field names of its first
//! entry. Each entry then has flags, its id as a difference from the node's, its fields (only the
//! values, if the names are the node's), and a count of those elements.

mod read;
mod write;

pub(super) use read::read;
pub(super) use write::{Progress, encoding, write};

const DELETED: i64 = 1;
const SAME_FIELDS: i64 = 2;

/// Before RDB 14 a pending entry must have a consumer. For such a reader, those that XNACK left with
/// none are written under a stand-in whose name starts so, and which has never been seen.
const NOBODY: &[u8] = b"shardwell:unowned";
const NEVER: i64 = 0;
