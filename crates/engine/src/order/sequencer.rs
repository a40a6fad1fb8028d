//! The one lock that all threads share.
//!
//! Invariant: a batch gets its number, its time and its turn at every queue in one step, so all
//! queues agree on the order of any two batches.

mod awaited;

use super::batch::{Awaited, Batch, Lend, Op};
use super::shard_set::ShardSet;
use crate::exec::command::Flag;
use crate::exec::host::Clock;
use awaited::AwaitedKeys;
use parking_lot::Mutex;
use std::ops::Range;

#[repr(align(128))]
pub(super) struct Sequencer(Mutex<State>);

struct State {
    number: u64,
    now_ms: i64,
    /// The next turn of each shard, and of the globals.
    turns: Box<[u64]>,
    awaited: AwaitedKeys,
}

impl Sequencer {
    pub fn new(shards: usize) -> Self {
        let turns = vec![0; shards + 1].into();
        Self(Mutex::new(State { number: 0, now_ms: 0, turns, awaited: AwaitedKeys::default() }))
    }

    /// Gives a batch its number and time, and adds its shards, in rising order, and its turns there
    /// to `turns`.
    pub fn stamp(
        &self,
        batch: &mut Batch,
        clock: &dyn Clock,
        turns: &mut Vec<(usize, u64)>,
    ) -> (u64, i64) {
        let now_ms = clock.now_ms();
        let state = &mut *self.0.lock();
        state.number += 1;
        // Either another thread got here first with a later reading, or the clock was set back.
        state.now_ms = if now_ms < state.now_ms { clock.now_ms() } else { now_ms };

        // What comes before the batch's first blocking command cannot wake it.
        let blocks = |op: &Op| op.command.is_some_and(|command| command.has(Flag::Blocking));
        let first_wait = (!batch.awaits.is_empty()).then(|| batch.ops.iter().position(blocks));
        let first_wait = first_wait.flatten().unwrap_or(0) as u32;
        lend_for_waiters(batch, 0..first_wait, &state.awaited);
        batch.awaits.iter().for_each(|key| state.awaited.add(key));
        lend_for_waiters(batch, first_wait..u32::MAX, &state.awaited);
        if !batch.lends.is_empty() {
            let lent = batch.lends.iter().map(|lend| lend.shards).reduce(ShardSet::union);
            batch.touched.extend(lent.unwrap_or_default().iter(batch.shards));
            batch.uses_globals |= batch.first_global_lend().is_some();
        }

        let mut next_turn = |queue: usize| {
            state.turns[queue] += 1;
            (queue, state.turns[queue] - 1)
        };
        turns.extend(batch.touched.ones().map(&mut next_turn));
        batch.global_turn = batch.uses_globals.then(|| next_turn(batch.global_part()).1);
        (state.number, state.now_ms)
    }

    /// The blocking command with these keys has been answered, or its client has left.
    pub fn release(&self, keys: &mut Vec<Awaited>) {
        if !keys.is_empty() {
            let awaited = &mut self.0.lock().awaited;
            keys.drain(..).for_each(|key| awaited.remove(&key));
        }
    }
}

/// A write that may wake a waiter borrows the shards that serving it takes.
fn lend_for_waiters(batch: &mut Batch, among: Range<u32>, awaited: &AwaitedKeys) {
    if awaited.is_empty() || among.is_empty() {
        return;
    }
    let Batch { ops, parts, lends, shards, .. } = batch;
    let mut lend = |op: u32, reach: ShardSet| {
        let own = usize::from(ops[op as usize].part);
        if among.contains(&op) && reach.iter(*shards).any(|shard| shard != own) {
            lends.push(Lend { ops: op..op + 1, shards: reach, takes_globals: false });
        }
    };
    for shard in batch.touched.ones() {
        for step in parts[shard].get_mut().steps.iter().filter(|step| step.is_keyed) {
            let reach = awaited.reach(step.hash);
            let command = ops[step.op as usize].command;
            if !reach.is_empty() && command.is_some_and(|command| command.has(Flag::Write)) {
                lend(step.op, reach);
            }
        }
    }
    let reaches = batch.other_writes.iter().map(|(op, hash)| (*op, awaited.reach(*hash)));
    reaches.filter(|(_, reach)| !reach.is_empty()).for_each(|(op, reach)| lend(op, reach));
}
