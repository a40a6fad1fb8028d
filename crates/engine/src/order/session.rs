//! A connection as its own loop sees it.
//!
//! Invariant: a connection has commands in at most one batch at a time, and none while it waits for
//! a blocked command's reply. So its commands take effect in the order sent.

use super::batch::{Awaited, Task};
use super::engine::Engine;
use super::shard_set::ShardSet;
use crate::data::key::shard_of;
use crate::state::client::{Client, Is, Mode, Position, Transaction, Wait, Walk, Watch};
use hashbrown::HashSet;
use shardwell_resp::Reply;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    InBatch,
    /// Its last command will be answered by push.
    Waiting,
}

pub struct Session {
    pub(super) client: Arc<Client>,
    pub(super) mode: Mode,
    pub(super) state: State,
    pub(super) transaction: Option<Box<Transaction>>,
    pub(super) watch: Option<Arc<Watch>>,
    /// The database and hash of each watched key.
    pub(super) watched: Option<Box<HashSet<(usize, u64)>>>,
    pub(super) output_limit: usize,
    pub(super) has_overflowed: bool,
    /// The keys that the sequencer counts as awaited for its blocking command.
    pub(super) awaits: Vec<Awaited>,
    /// Present while its next request has run in part.
    pub(super) walk: Option<Arc<Walk>>,
}

impl Session {
    pub fn new(client: Arc<Client>) -> Self {
        Self {
            mode: client.mode(),
            client,
            state: State::Idle,
            transaction: None,
            watch: None,
            watched: None,
            output_limit: 0,
            has_overflowed: false,
            awaits: Vec::new(),
            walk: None,
        }
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.client
    }

    /// Its mode when its last batch was planned or answered.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Whether more of its commands may be planned.
    pub fn is_idle(&self) -> bool {
        self.state == State::Idle
    }

    pub fn is_in_batch(&self) -> bool {
        self.state == State::InBatch
    }

    /// The memory of its open transaction.
    pub fn queued_bytes(&self) -> usize {
        self.transaction.as_ref().map_or(0, |queue| {
            queue.args.byte_len() + queue.args.spans.len() * 8 + queue.commands.len() * 24
        })
    }

    pub fn has_pushes(&self) -> bool {
        self.client.pushes.has_pushes()
    }

    /// Moves its pushes to `out`, as far as the log is durable. While it has commands in a batch
    /// they stay, to be merged with the replies: call this again after [`Batch::replies`](crate::Batch::replies).
    pub fn collect_pushes(&mut self, engine: &Engine, durable: u64, out: &mut Reply) {
        if self.state == State::InBatch || !self.has_pushes() {
            return;
        }
        // A cluster node ends the subscriptions to a slot that it has lost.
        self.mode = self.client.mode();
        if self.client.pushes.collect(Position::END, durable, out) {
            self.state = State::Idle;
            engine.sequencer.release(&mut self.awaits);
        }
    }

    /// The shards that ending its wait for keys takes.
    pub fn awaited_shards(&self, engine: &Engine) -> ShardSet {
        let shard = |key: &[u8]| shard_of(engine.hasher.key(key).hash, engine.shards);
        match &*self.client.wait.lock() {
            Some(Wait::Keys(waiter)) => waiter.keys.iter().map(shard).collect(),
            _ => ShardSet::default(),
        }
    }

    /// Ends the session, which must not be in a batch. Any task that it returns must be submitted
    /// with [`Reach::Everything`](crate::Reach).
    pub fn close(mut self, engine: &Engine) -> Option<Task> {
        self.client.close();
        engine.sequencer.release(&mut self.awaits);
        let (client, mode) = (self.client, self.mode);
        let is_known = self.state == State::Waiting
            || [Is::Subscribed, Is::Tracking, Is::Monitor].iter().any(|fact| mode.is(*fact));
        is_known.then(|| -> Task {
            Box::new(move |db| {
                db.unblock(&client, None);
                db.forget_client(&client);
            })
        })
    }

    /// From here on, replies past this many bytes in one batch are not kept. Zero for no limit.
    #[inline]
    pub fn set_output_limit(&mut self, bytes: usize) {
        if std::mem::replace(&mut self.output_limit, bytes) != bytes {
            self.client.output_limit.store(bytes, Relaxed);
        }
    }

    /// Whether replies were dropped for its output limit, so that it must be closed.
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// The server no longer asks for a password.
    pub fn waive_login(&mut self) {
        self.set_mode(self.mode.with(Is::Unauthenticated, false));
    }

    pub(super) fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        self.client.set_mode(mode);
    }

    /// Ends any transaction and any watch, and returns them.
    pub(super) fn end_transaction(&mut self) -> (Option<Box<Transaction>>, Option<Arc<Watch>>) {
        self.client.watched.store(0, Relaxed);
        self.watched = None;
        (self.transaction.take(), self.watch.take())
    }
}
