//! Clients that wait for keys.
//!
//! Invariant: a waiter is in the queue of each of its keys or of none, and is served, timed out or
//! cancelled exactly once, first come first served.
//!
//! A waiter is served by running its command again, right after the command or transaction that
//! changed one of its keys. If it has several keys, the sequencer has seen to it that this batch
//! borrowed every shard. The exception is a key that expires or is evicted on its shard alone: such a
//! waiter is then overlooked, until upkeep borrows every shard for it.

use super::Keyspace;
use super::lookup::Purpose;
use crate::data::error::Error;
use crate::data::key::Key;
use crate::data::value::Type;
use crate::exec::command::{Args, Command, OwnedArgs};
use crate::exec::host::Caller;
use crate::order::Context;
use crate::state::client::{Client, Is, Position, Wait};
use crate::state::shard::Shard;
use crate::state::side_effects::OutgoingPush;
use shardwell_resp::Reply;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

/// What a command waits for.
pub(crate) struct Block<'a> {
    pub keys: &'a [Key<'a>],
    /// It is tried again when one of the keys holds this type.
    pub wants: Type,
    /// It is also tried again when one is removed or holds another type.
    pub minds_removal: bool,
    pub deadline: Option<i64>,
    /// The command to run then, if it is not the one that was sent.
    pub retry_as: Option<OwnedArgs>,
}

impl<'a> Block<'a> {
    pub fn until(wants: Type, keys: &'a [Key<'a>], deadline: Option<i64>) -> Self {
        Self { keys, wants, minds_removal: false, deadline, retry_as: None }
    }
}

pub(crate) struct Waiter {
    context: Context,
    command: &'static Command,
    args: OwnedArgs,
    keys: OwnedArgs,
    wants: Type,
    minds_removal: bool,
    needs_all_shards: bool,
    since: Position,
    pub deadline: Option<i64>,
}

/// The queue of one key.
#[derive(Default)]
pub(crate) struct Waiters {
    queue: BTreeMap<Position, Arc<Waiter>>,
    minding_removal: usize,
}

impl Waiters {
    pub fn minds_removal(&self) -> bool {
        self.minding_removal > 0
    }
}

impl Keyspace<'_> {
    /// Inside a transaction or a script, a command answers as if it had timed out.
    pub fn may_block(&self) -> bool {
        matches!(self.running.caller, Caller::Client | Caller::Waiter) && !self.is_replay()
    }

    /// Leaves the command unanswered until it can be served, or answers with a null array when it
    /// times out. Check [`Keyspace::may_block`] first, and write no reply.
    pub(crate) fn block(&mut self, args: &Args, block: Block) {
        self.running.blocked = true;
        let (Caller::Client, Some(command)) = (self.running.caller, self.running.command) else {
            return;
        };
        let mut declared_keys = 0;
        command.find_keys(args, |_, _| declared_keys += 1);
        let waiter = Arc::new(Waiter {
            context: Context::new(self.client(), self.mode),
            command,
            args: block.retry_as.unwrap_or_else(|| args.whole().collect()),
            keys: block.keys.iter().map(|key| key.bytes).collect(),
            wants: block.wants,
            minds_removal: block.minds_removal,
            needs_all_shards: declared_keys > 1,
            since: Position { batch: self.held.stamp.number, place: self.place },
            deadline: block.deadline,
        });
        for &key in block.keys {
            let db = self.mode.db();
            let waiters = self.shard(key).waiters.get_or_default(db, key);
            if waiters.queue.insert(waiter.since, Arc::clone(&waiter)).is_none() {
                waiters.minding_removal += usize::from(waiter.minds_removal);
            }
        }
        *self.client().wait.lock() = Some(Wait::Keys(waiter));
    }

    /// Leaves the command unanswered until [`Client::resume`] is called. The command must be flagged
    /// `Blocking` or `Suspends`. Check [`Keyspace::may_block`] first, and write no reply.
    pub fn suspend(&mut self) -> Arc<Client> {
        *self.client().wait.lock() = Some(Wait::Server);
        Arc::clone(self.client())
    }

    /// Notes that a key has changed, if anyone waits for it.
    #[inline]
    pub(super) fn wake(&mut self, key: Key, now_holds: Option<Type>) {
        let db = self.mode.db();
        let waiters = &self.shard(key).waiters;
        if !waiters.is_empty()
            && let Some(waiters) = waiters.get(db, key)
            && (now_holds.is_some() || waiters.minds_removal())
            && self
                .ready
                .back()
                .is_none_or(|(last_db, last)| (*last_db, &**last) != (db, key.bytes))
        {
            self.ready.push_back((db, key.bytes.into()));
        }
    }

    /// Notes that any key of a database may have changed.
    pub(super) fn wake_all(&mut self, db: usize) {
        let waited = self
            .held
            .shards
            .iter()
            .flat_map(|shard| shard.waiters.iter())
            .filter(|(waited_db, ..)| *waited_db == db);
        let mut keys: Vec<_> = waited.map(|(_, key, _)| (db, Box::from(key.bytes))).collect();
        keys.sort();
        self.ready.extend(keys);
    }

    pub(super) fn serve_waiters(&mut self) {
        while let Some((db, key)) = self.ready.pop_front() {
            let key = self.key(&key);
            self.in_db(db, |view| {
                let mut after = Unbounded;
                while let Some(waiter) = view.next_waiter(key, after) {
                    after = Excluded(waiter.since);
                    view.retry(&waiter);
                }
            });
        }
    }

    fn next_waiter(&mut self, key: Key, after: std::ops::Bound<Position>) -> Option<Arc<Waiter>> {
        let holds = self
            .locate(key, Purpose::Read)
            .map(|place| self.table(key).entry(place).value().type_of());
        let (db, has_all_shards) = (self.mode.db(), self.has_all_shards());
        let Shard { waiters, has_overlooked_waiters, .. } = self.shard(key);
        let waiters =
            waiters.get(db, key).filter(|waiters| holds.is_some() || waiters.minds_removal())?;
        let mut later = waiters.queue.range((after, Unbounded)).map(|(_, waiter)| waiter);
        let can_run = |waiter: &&Arc<Waiter>| {
            let is_due = (holds == Some(waiter.wants) || waiter.minds_removal)
                && !waiter.context.client.is_closed();
            let is_in_reach = has_all_shards || !waiter.needs_all_shards;
            *has_overlooked_waiters |= is_due && !is_in_reach;
            is_due && is_in_reach
        };
        later.find(can_run).cloned()
    }

    /// Whether [`Keyspace::wake_overlooked_waiters`] has work on a shard in view.
    pub fn has_overlooked_waiters(&self) -> bool {
        self.held.shards.iter().any(|shard| shard.has_overlooked_waiters)
    }

    /// Tries again the waiters that a shard alone could not serve. Needs every shard.
    pub fn wake_overlooked_waiters(&mut self) {
        self.held.shards.iter_mut().for_each(|shard| shard.has_overlooked_waiters = false);
        (0..self.held.engine.databases).for_each(|db| self.wake_all(db));
    }

    fn retry(&mut self, waiter: &Waiter) {
        let mut reply = Reply::new(waiter.context.mode.is(Is::Resp3));
        let args = waiter.args.args(self.held.engine);
        let mut view = self.for_context(&waiter.context);
        match view.admit(waiter.command, &args, Caller::Waiter) {
            Ok(()) => drop(view.execute(waiter.command, &args, &mut reply, Caller::Waiter)),
            Err(error) => reply.error(error.as_bytes()),
        }
        let (mut ready, unsettled) = (view.ready, view.unsettled);
        self.ready.append(&mut ready);
        self.unsettled |= unsettled;
        if reply.position() > 0 {
            self.release(waiter, &reply);
        }
    }

    /// Takes a waiter out of its queues, and sends it its reply.
    fn release(&mut self, waiter: &Waiter, reply: &Reply) {
        let db = waiter.context.mode.db();
        for key in waiter.keys.args(self.held.engine).whole() {
            let key = self.key(key);
            let by_key = &mut self.shard(key).waiters;
            let waiters = by_key.get_or_default(db, key);
            if waiters.queue.remove(&waiter.since).is_some() {
                waiters.minding_removal -= usize::from(waiter.minds_removal);
            }
            if waiters.queue.is_empty() {
                by_key.remove(db, key);
            }
        }
        let client = Arc::clone(&waiter.context.client);
        *client.wait.lock() = None;
        let heard = if waiter.context.mode.is(Is::RepliesOff) { 0 } else { reply.position() };
        let outgoing = &mut self.held.side_effects.outgoing;
        let bytes = outgoing.compose(false, |out| out.append(reply, 0..heard));
        outgoing.list.push(OutgoingPush { client, place: self.place, bytes, resumes: true });
    }

    /// Ends a client's wait for keys, with an error or as a timeout. Needs every shard.
    /// Returns whether it was waiting.
    pub fn unblock(&mut self, client: &Client, error: Option<&Error>) -> bool {
        let waiter = match &*client.wait.lock() {
            Some(Wait::Keys(waiter)) => Arc::clone(waiter),
            _ => return false,
        };
        let (stats, mut reply) = (self.held.stats, Reply::new(waiter.context.mode.is(Is::Resp3)));
        stats.commands[waiter.command.id].calls.add(1);
        match error {
            None => reply.null_array(),
            Some(error) => {
                stats.error(error);
                stats.commands[waiter.command.id].failed.add(1);
                reply.error(error.as_bytes());
            }
        }
        self.release(&waiter, &reply);
        true
    }

    /// Ends the wait of every client that is blocked on keys, as when a primary becomes a replica.
    pub fn unblock_all(&mut self, error: &Error) {
        let queues = self.held.shards.iter().flat_map(|shard| shard.waiters.iter());
        let waiters: Vec<_> =
            queues.flat_map(|(_, _, waiters)| waiters.queue.values().cloned()).collect();
        for waiter in waiters {
            self.unblock(&waiter.context.client, Some(error));
        }
    }
}
