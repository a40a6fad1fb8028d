//! Commands that go through a whole database, a slice at a time.
//!
//! Invariant: a cursor is a point in the hash space. So a key that exists throughout is met exactly
//! once, whatever happens to its table between two slices.

use super::Executor;
use crate::data::args::OwnedArgs;
use crate::data::key::Key;
use crate::keyspace::Keyspace;
use crate::state::client::Progress;
use shardwell_resp::Reply;

/// Long enough to pay for waking a thread, and short enough for other clients to wait behind it.
pub(crate) const SLICE_NANOS: u64 = 400_000;
/// The clock is read after this many of the wanted keys, and after each segment of a table.
const KEYS_PER_READING: usize = 16;

impl Executor<'_> {
    /// For a command with [`Scope::Slices`](crate::Scope::Slices): gives `act` each key that is
    /// `wanted`, and replies with the number for which it returned true.
    pub(crate) fn count_in_slices(
        &mut self,
        reply: &mut Reply,
        wanted: impl Fn(&[u8]) -> bool,
        act: impl Fn(&mut Keyspace, Key) -> bool,
    ) {
        let Some((shard, walk)) = self.only_shard.zip(self.context().walk.as_ref()) else {
            return reply.count(go_on(self, Progress::START, wanted, act, || false).count);
        };
        // A thread that has several shards runs their slices one after another.
        let (clock, budget) = (self.host.clock, SLICE_NANOS / self.shards().len() as u64);
        let (until, mut progress) = (clock.nanos() + budget, walk.of(shard).lock());
        let is_over = || clock.nanos() > until;
        *progress = self.on_shard(shard, |db| go_on(db, *progress, wanted, act, is_over));
    }
}

fn go_on(
    db: &mut Keyspace,
    Progress { mut cursor, mut count }: Progress,
    wanted: impl Fn(&[u8]) -> bool,
    act: impl Fn(&mut Keyspace, Key) -> bool,
    is_over: impl Fn() -> bool,
) -> Progress {
    let mut found = OwnedArgs::default();
    while let Some(first) = cursor {
        found.clear();
        cursor = db.next_keys(first, &wanted, &mut found);
        let mut last_hash = first;
        for (index, key) in (1..).zip(found.iter()) {
            let key = db.key(key);
            if index % KEYS_PER_READING == 0 && key.hash > last_hash && is_over() {
                return Progress { cursor: Some(key.hash), count };
            }
            (last_hash, count) = (key.hash, count + usize::from(act(db, key)));
        }
        if is_over() {
            break;
        }
    }
    Progress { cursor, count }
}
