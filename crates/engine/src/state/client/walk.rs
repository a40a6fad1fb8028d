//! How far a command that goes through a database in slices has come.
//!
//! Invariant: a shard's cursor moves only on the thread that holds the shard, and the planner reads
//! it only between the connection's batches.

use parking_lot::Mutex;

pub(crate) struct Walk(Box<[Mutex<Progress>]>);

#[derive(Clone, Copy)]
pub(crate) struct Progress {
    /// The hash at which to go on, until the end of the table.
    pub cursor: Option<u64>,
    pub count: usize,
}

impl Progress {
    pub const START: Self = Self { cursor: Some(0), count: 0 };
}

impl Walk {
    pub fn new(shards: usize) -> Self {
        Self((0..shards).map(|_| Progress::START.into()).collect())
    }

    pub fn of(&self, shard: usize) -> &Mutex<Progress> {
        &self.0[shard]
    }

    pub fn unfinished_shards(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|shard| self.0[*shard].lock().cursor.is_some())
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished_shards().next().is_none()
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|progress| progress.lock().count).sum()
    }
}
