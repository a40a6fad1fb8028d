//! Where a shard, or the globals, waits for its next turn.
//!
//! Invariant: turns are taken strictly by number, and a lend's turn lasts until the resident is back.

use super::batch::Batch;
use crate::state::dataset::Dataset;
use crate::state::globals::Globals;
use crate::state::rules::Rules;
use crate::state::shard::{MemoryUsage, Shard};
use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

pub(super) enum Resident {
    Shard(Box<Shard>),
    Globals(Box<Globals>),
}

/// A share of a batch. Whoever gives up the last share goes on with the whole batch.
pub(super) type Share = Arc<Box<Batch>>;

/// A batch's turn at one queue, on its way there.
pub struct Turn {
    pub(super) queue: usize,
    pub(super) turn: u64,
    pub(super) share: Share,
}

impl Turn {
    /// Swaps the turns of two parcels for one queue. It exists so that a test can show that the
    /// simulator notices a broken order.
    #[doc(hidden)]
    pub fn swap_turns(&mut self, other: &mut Self) -> bool {
        let can = self.queue == other.queue && !self.share.lends && !other.share.lends;
        if can {
            std::mem::swap(&mut self.turn, &mut other.turn);
        }
        can
    }
}

/// A turn writes only its first cache line, unless there is mail.
#[repr(C, align(128))]
pub(super) struct TurnQueue {
    /// The turn that is running or due. Only the thread at the desk changes it.
    turn: AtomicU64,
    desk: Mutex<Desk>,
    sender: Sender<Turn>,
    inbox: Receiver<Turn>,
}

struct Desk {
    resident: Option<Resident>,
    /// Mail by turn, from the present one on.
    waiting: VecDeque<Option<Share>>,
}

impl TurnQueue {
    fn new(resident: Resident) -> Self {
        let (sender, inbox) = crossbeam_channel::unbounded();
        let desk = Desk { resident: Some(resident), waiting: VecDeque::new() };
        Self { turn: 0.into(), desk: desk.into(), sender, inbox }
    }

    pub fn is_due(&self, turn: u64) -> bool {
        self.turn.load(Relaxed) == turn
    }

    /// The sender must try to enter afterwards.
    pub fn mail(&self, parcel: Turn) {
        self.sender.send(parcel).expect("a station keeps its inbox");
        fence(SeqCst);
    }

    pub fn has_mail(&self) -> bool {
        !self.inbox.is_empty()
    }

    pub fn try_enter(&self) -> Option<Visit<'_>> {
        Some(Visit { queue: self, desk: self.desk.try_lock()? })
    }

    /// Ends the turn of a lend. Returns what [`Visit::leave`] does.
    #[must_use]
    pub fn give_back(&self, resident: Resident) -> bool {
        let mut visit = Visit { queue: self, desk: self.desk.lock() };
        visit.desk.resident = Some(resident);
        visit.end_turn()
    }
}

/// A thread's hold on a queue.
pub(super) struct Visit<'a> {
    queue: &'a TurnQueue,
    desk: MutexGuard<'a, Desk>,
}

impl Visit<'_> {
    /// Files the mail, and takes the share whose turn it is.
    pub fn take_due(&mut self) -> Option<Share> {
        let (waiting, due) = (&mut self.desk.waiting, self.queue.turn.load(Relaxed));
        for parcel in self.queue.inbox.try_iter() {
            let index = (parcel.turn - due) as usize;
            if index >= waiting.len() {
                waiting.resize(index + 1, None);
            }
            waiting[index] = Some(parcel.share);
        }
        waiting.front_mut()?.take()
    }

    pub fn resident(&mut self) -> &mut Option<Resident> {
        &mut self.desk.resident
    }

    /// Returns what [`Visit::leave`] does.
    #[must_use]
    pub fn end_turn(mut self) -> bool {
        self.desk.waiting.pop_front();
        self.queue.turn.store(self.queue.turn.load(Relaxed) + 1, Relaxed);
        self.leave()
    }

    /// Returns whether this thread must come back: mail is due, or its sender may have found the
    /// queue taken.
    #[must_use]
    pub fn leave(self) -> bool {
        let is_due = self.desk.waiting.front().is_some_and(Option::is_some);
        drop(self.desk);
        fence(SeqCst);
        is_due || self.queue.has_mail()
    }
}

/// One for each shard, then the globals's.
pub(crate) struct TurnQueues(pub(super) Box<[TurnQueue]>);

impl TurnQueues {
    pub fn new(dataset: Dataset, gauge: &MemoryUsage, rules: &Rules) -> Self {
        let count = dataset.shards.len();
        let shards = dataset.shards.into_iter().enumerate().map(|(number, dbs)| {
            let mut shard = Box::new(Shard::new(number, dbs.into_inner()));
            shard.report(gauge, rules, count);
            Resident::Shard(shard)
        });
        Self(shards.chain([Resident::Globals(Box::default())]).map(TurnQueue::new).collect())
    }
}
