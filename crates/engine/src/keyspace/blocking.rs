//! The queues of clients that wait for keys.
//!
//! Invariant: a waiter is in the queue of each of its keys or of none, and leaves them exactly once.

use super::{Keyspace, Purpose};
use crate::data::args::{Args, OwnedArgs};
use crate::data::error::Error;
use crate::data::key::Key;
use crate::data::value::Type;
use crate::state::client::{Caller, Client, Context, Is, Position, Wait, Waiter};
use shardwell_resp::Reply;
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

impl Keyspace<'_> {
    /// Inside a transaction or a script, a command answers as if it had timed out.
    pub fn may_block(&self) -> bool {
        matches!(self.running.caller, Caller::Client | Caller::Waiter) && !self.is_replay()
    }

    /// Leaves the command unanswered until it can be served, or answers with a null array when it
    /// times out. Check [`Keyspace::may_block`] first, and write no reply.
    pub(crate) fn block(&mut self, args: &Args, block: Block) {
        self.running.blocked = true;
        if self.running.caller != Caller::Client {
            return;
        }
        let waiter = Arc::new(Waiter {
            context: Context::new(self.client(), self.mode),
            command_id: self.running.command_id,
            args: block.retry_as.unwrap_or_else(|| args.whole().collect()),
            keys: block.keys.iter().map(|key| key.bytes).collect(),
            wants: block.wants,
            minds_removal: block.minds_removal,
            since: Position { batch: self.held.stamp.number, place: self.place },
            deadline: block.deadline,
        });
        for &key in block.keys {
            let db = self.mode.db();
            self.shard(key).waiters.get_or_default(db, key).add(&waiter);
        }
        *self.client().wait.lock() = Some(Wait::Keys(waiter));
    }

    /// Leaves the command unanswered until [`Client::resume`] is called. The command must be flagged
    /// `Blocking` or `Suspends`. Check [`Keyspace::may_block`] first, and write no reply.
    pub fn suspend(&mut self) -> Arc<Client> {
        *self.client().wait.lock() = Some(Wait::Server);
        Arc::clone(self.client())
    }

    /// As [`Client::resume`], for a reply that must wait for this batch's writes to be logged.
    pub fn resume(&mut self, client: Arc<Client>, write: impl Fn(&mut Reply)) {
        if client.wait.lock().take_if(|wait| matches!(wait, Wait::Server)).is_some() {
            let (mode, outgoing) = (client.mode(), &mut self.held.side_effects.outgoing);
            let heard = |reply: &mut Reply| _ = (!mode.is(Is::RepliesOff)).then(|| write(reply));
            let message = outgoing.compose(self.place, mode.is(Is::Resp3), heard);
            outgoing.resume(&client, message);
        }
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
                .unsettled
                .ready
                .back()
                .is_none_or(|(last_db, last)| (*last_db, &**last) != (db, key.bytes))
        {
            self.unsettled.ready.push_back((db, key.bytes.into()));
        }
    }

    /// Has the waiters for a key tried again at `time`, or by the first upkeep after it.
    pub(crate) fn wake_at(&mut self, key: Key, time: i64) {
        let db = self.mode.db();
        let shard = self.shard(key);
        let alarm = &mut shard.waiters.get_or_default(db, key).alarm;
        *alarm = Some(alarm.map_or(time, |earlier| earlier.min(time)));
        shard.next_alarm = shard.next_alarm.min(time);
    }

    /// Wakes the keys of the shard in view whose alarms are due.
    pub(super) fn ring_alarms(&mut self) {
        if self.held.shards[0].next_alarm > self.now() || self.is_frozen() {
            return;
        }
        let (now, shard) = (self.now(), &mut self.held.shards[0]);
        let alarms = shard.waiters.iter().filter_map(|(db, key, it)| Some((it.alarm?, db, key)));
        let (due, later): (Vec<_>, Vec<_>) = alarms.partition(|(time, ..)| *time <= now);
        let mut due =
            Vec::from_iter(due.into_iter().map(|(_, db, key)| (db, Box::from(key.bytes))));
        shard.next_alarm = later.into_iter().map(|(time, ..)| time).fold(i64::MAX, i64::min);
        due.sort();
        for (db, key) in &due {
            let key = self.key(key);
            self.shard(key).waiters.get_or_default(*db, key).alarm = None;
        }
        self.unsettled.ready.extend(due);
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
        self.unsettled.ready.extend(keys);
    }

    /// The next key that has changed and has waiters, with its database.
    pub(crate) fn take_ready(&mut self) -> Option<(usize, Box<[u8]>)> {
        self.unsettled.ready.pop_front()
    }

    /// The first waiter for a key, after the one that blocked at `after`, that should be tried again.
    pub(crate) fn next_waiter(&mut self, key: Key, after: Option<Position>) -> Option<Arc<Waiter>> {
        let place = self.locate(key, Purpose::Read);
        let holds = place.map(|place| self.table(key).entry(place).type_of());
        let db = self.mode.db();
        let waiters = self.shard(key).waiters.get(db, key)?;
        if holds.is_none() && !waiters.minds_removal() {
            return None;
        }
        let later = waiters.queue.range((after.map_or(Unbounded, Excluded), Unbounded));
        let is_due = |waiter: &&Arc<Waiter>| {
            (holds == Some(waiter.wants) || waiter.minds_removal)
                && !waiter.context.client.is_closed()
        };
        later.map(|(_, waiter)| waiter).find(is_due).cloned()
    }

    /// A waiter for this key is due, but needs a shard that is not in view.
    pub(crate) fn overlook_waiter(&mut self, key: Key) {
        self.shard(key).has_overlooked_waiters = true;
    }

    /// Whether [`Keyspace::wake_overlooked_waiters`] has work on a shard in view.
    pub fn has_overlooked_waiters(&self) -> bool {
        self.held.shards.iter().any(|shard| shard.has_overlooked_waiters)
    }

    /// Tries again the waiters that a shard alone could not serve. Needs every shard.
    pub fn wake_overlooked_waiters(&mut self) {
        self.held.shards.iter_mut().for_each(|shard| shard.has_overlooked_waiters = false);
        (0..self.held.common.databases).for_each(|db| self.wake_all(db));
    }

    /// Takes a waiter out of its queues, and sends it its reply.
    pub(crate) fn release(&mut self, waiter: &Waiter, reply: &Reply) {
        let db = waiter.context.mode.db();
        for key in waiter.keys.iter() {
            let key = self.key(key);
            let by_key = &mut self.shard(key).waiters;
            let waiters = by_key.get_or_default(db, key);
            waiters.remove(waiter);
            if waiters.queue.is_empty() {
                by_key.remove(db, key);
            }
        }
        let client = Arc::clone(&waiter.context.client);
        *client.wait.lock() = None;
        let heard = if waiter.context.mode.is(Is::RepliesOff) { 0 } else { reply.position() };
        let outgoing = &mut self.held.side_effects.outgoing;
        let message = outgoing.compose(self.place, false, |out| out.append(reply, 0..heard));
        outgoing.resume(&client, message);
    }

    /// Ends a client's wait for keys, with an error or as a timeout. Returns whether it was waiting,
    /// for keys that are all in view.
    pub fn unblock(&mut self, client: &Client, error: Option<&Error>) -> bool {
        let waiter = match &*client.wait.lock() {
            Some(Wait::Keys(waiter)) => Arc::clone(waiter),
            _ => return false,
        };
        if !waiter.keys.iter().all(|key| self.holds(self.key(key))) {
            return false;
        }
        let (stats, mut reply) = (self.held.stats, Reply::new(waiter.context.mode.is(Is::Resp3)));
        stats.commands[waiter.command_id].calls.add(1);
        match error {
            None => reply.null_array(),
            Some(error) => {
                stats.error(error);
                stats.commands[waiter.command_id].failed.add(1);
                reply.error(error.as_bytes());
            }
        }
        self.release(&waiter, &reply);
        true
    }

    /// Ends the wait of every client that is blocked on keys, as when a primary becomes a replica.
    pub fn unblock_all(&mut self, error: &Error) {
        for waiter in self.all_waiters() {
            self.unblock(&waiter.context.client, Some(error));
        }
    }

    /// Each waiter comes once for each of its keys.
    pub(crate) fn all_waiters(&self) -> Vec<Arc<Waiter>> {
        let queues = self.held.shards.iter().flat_map(|shard| shard.waiters.iter());
        queues.flat_map(|(_, _, waiters)| waiters.queue.values().cloned()).collect()
    }
}
