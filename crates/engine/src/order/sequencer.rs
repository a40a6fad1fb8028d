//! The one lock that all threads share.
//!
//! Invariant: a batch gets its number, its time and its turn at every queue in one step, so all
//! queues agree on the order of any two batches.

use super::batch::{Batch, Step};
use crate::exec::command::Flag;
use parking_lot::Mutex;

/// The size of the filter of awaited keys.
const AWAITED_SLOTS: usize = 4096;

#[repr(align(128))]
pub(super) struct Sequencer(Mutex<State>);

struct State {
    number: u64,
    now_ms: i64,
    /// The next turn of each shard, and of the globals.
    turns: Box<[u64]>,
    /// Counts, by hash, the keys of blocking commands that have several keys. Serving such a waiter
    /// takes every shard, so a batch that may write one of its keys must borrow them.
    awaited: Box<[u32]>,
    awaited_total: usize,
}

fn awaited_slot(hash: u64) -> usize {
    (hash >> 16) as usize % AWAITED_SLOTS
}

impl Sequencer {
    pub fn new(shards: usize) -> Self {
        let (turns, awaited) = (vec![0; shards + 1].into(), vec![0; AWAITED_SLOTS].into());
        Self(Mutex::new(State { number: 0, now_ms: 0, turns, awaited, awaited_total: 0 }))
    }

    /// Gives a batch its number and time, and adds its queues, in rising order, and its turns there
    /// to `turns`.
    pub(super) fn stamp(
        &self,
        batch: &mut Batch,
        now_ms: i64,
        turns: &mut Vec<(usize, u64)>,
    ) -> (u64, i64) {
        let globals = batch.global_part();
        let state = &mut *self.0.lock();
        state.number += 1;
        state.now_ms = state.now_ms.max(now_ms);
        if state.awaited_total > 0 && !batch.lends {
            let is_awaited =
                |step: &&Step| step.is_keyed && state.awaited[awaited_slot(step.hash)] > 0;
            let writes = |step: &Step| {
                batch.ops[step.op as usize].command.is_some_and(|command| command.has(Flag::Write))
            };
            let mut wakes = |shard: usize| {
                batch.parts[shard].get_mut().steps.iter().filter(is_awaited).any(writes)
            };
            batch.lends = batch.has_hidden_writes || batch.touched.ones().any(&mut wakes);
        }
        batch.awaits.iter().for_each(|hash| state.awaited[awaited_slot(*hash)] += 1);
        state.awaited_total += batch.awaits.len();

        let mut next_turn = |queue: usize| {
            state.turns[queue] += 1;
            (queue, state.turns[queue] - 1)
        };
        if batch.lends {
            turns.extend((0..=globals).map(next_turn));
        } else {
            turns.extend(batch.touched.ones().map(&mut next_turn));
            batch.global_turn = batch.uses_globals.then(|| next_turn(globals).1);
        }
        (state.number, state.now_ms)
    }

    /// The blocking command with these keys has been answered, or its client has left.
    pub(super) fn release(&self, hashes: &mut Vec<u64>) {
        if !hashes.is_empty() {
            let state = &mut *self.0.lock();
            state.awaited_total -= hashes.len();
            hashes.drain(..).for_each(|hash| state.awaited[awaited_slot(hash)] -= 1);
        }
    }
}
