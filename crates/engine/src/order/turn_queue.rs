//! Where a shard, or the globals, wait for their next turn.
//!
//! Invariant: turns are taken strictly by number, and a lend's turn lasts until the resident is back.

use super::batch::{Batch, Resident};
use crate::state::dataset::Dataset;
use crate::state::rules::Rules;
use crate::state::shard::{MemoryUsage, Shard};
use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

/// A share of a batch. Whoever gives up the last share goes on with the whole batch.
pub(super) type Share = Arc<Box<Batch>>;

/// A batch's turn at one queue.
pub(super) struct Turn {
    pub queue: usize,
    pub number: u64,
    pub share: Share,
}

/// A turn writes only its first cache line, unless it came through the channel.
#[repr(C, align(128))]
pub(super) struct TurnQueue {
    /// The number of the turn that is running or due. Only the thread with the lock changes it.
    due: AtomicU64,
    locked: Mutex<Locked>,
    sender: Sender<(u64, Share)>,
    inbox: Receiver<(u64, Share)>,
}

struct Locked {
    resident: Option<Resident>,
    /// What came through the channel, by number, from the due one on.
    waiting: VecDeque<Option<Share>>,
}

impl TurnQueue {
    fn new(resident: Resident) -> Self {
        let (sender, inbox) = crossbeam_channel::unbounded();
        let locked = Locked { resident: Some(resident), waiting: VecDeque::new() };
        Self { due: 0.into(), locked: locked.into(), sender, inbox }
    }

    pub fn is_due(&self, turn: &Turn) -> bool {
        self.due.load(Relaxed) == turn.number
    }

    /// Leaves a turn to any thread. The sender must try to enter afterwards.
    pub fn send(&self, number: u64, share: Share) {
        self.sender.send((number, share)).expect("a queue keeps its inbox");
        fence(SeqCst);
    }

    pub fn has_new_turns(&self) -> bool {
        !self.inbox.is_empty()
    }

    pub fn try_enter(&self) -> Option<Visit<'_>> {
        Some(Visit { queue: self, locked: self.locked.try_lock()? })
    }

    /// Takes back a lent resident whose turn goes on. The caller must try to enter afterwards.
    pub fn resume(&self, resident: Resident, share: Share) {
        self.locked.lock().resident = Some(resident);
        self.send(self.due.load(Relaxed), share);
    }

    /// Takes back a lent resident, and ends its turn. Returns what [`Visit::leave`] does.
    #[must_use]
    pub fn give_back(&self, resident: Resident) -> bool {
        let mut visit = Visit { queue: self, locked: self.locked.lock() };
        visit.locked.resident = Some(resident);
        visit.end_turn()
    }
}

/// A thread's hold on a queue.
pub(super) struct Visit<'a> {
    queue: &'a TurnQueue,
    locked: MutexGuard<'a, Locked>,
}

impl Visit<'_> {
    /// Sorts in the new turns, and takes the share whose turn it is.
    pub fn take_due(&mut self) -> Option<Share> {
        let (waiting, due) = (&mut self.locked.waiting, self.queue.due.load(Relaxed));
        for (number, share) in self.queue.inbox.try_iter() {
            let index = (number - due) as usize;
            if index >= waiting.len() {
                waiting.resize(index + 1, None);
            }
            waiting[index] = Some(share);
        }
        waiting.front_mut()?.take()
    }

    pub fn resident(&mut self) -> &mut Option<Resident> {
        &mut self.locked.resident
    }

    /// Returns what [`Visit::leave`] does.
    #[must_use]
    pub fn end_turn(mut self) -> bool {
        self.locked.waiting.pop_front();
        self.queue.due.store(self.queue.due.load(Relaxed) + 1, Relaxed);
        self.leave()
    }

    /// Returns whether this thread must come back: a turn is due, or its sender may have found the
    /// queue taken.
    #[must_use]
    pub fn leave(self) -> bool {
        let is_due = self.locked.waiting.front().is_some_and(Option::is_some);
        drop(self.locked);
        fence(SeqCst);
        is_due || self.queue.has_new_turns()
    }
}

/// One for each shard, then that of the globals.
pub(super) struct TurnQueues(pub Box<[TurnQueue]>);

impl TurnQueues {
    pub fn new(dataset: Dataset, memory: &MemoryUsage, rules: &Rules) -> Self {
        let count = dataset.shards.len();
        let shards = dataset.shards.into_iter().enumerate().map(|(number, dbs)| {
            let mut shard = Box::new(Shard::new(number, dbs.into_inner()));
            shard.report(memory, rules, count);
            Resident::Shard(shard)
        });
        Self(shards.chain([Resident::Globals(Box::default())]).map(TurnQueue::new).collect())
    }
}
