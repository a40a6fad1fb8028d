//! Where a shard, or the globals, wait for their next turn.
//!
//! Invariant: turns are taken strictly by number, and a lend's turn lasts until the resident is back.

use super::sync::{AtomicU64, Mutex, MutexGuard, Receiver, Sender, fence, unbounded};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// `R` is what a turn gives its thread, and `S` what the turn is for.
///
/// A turn writes only its first cache line, unless it came through the channel.
#[repr(C, align(128))]
pub(super) struct TurnQueue<R, S> {
    /// The number of the turn that is running or due. Only the thread with the lock changes it.
    due: AtomicU64,
    locked: Mutex<Locked<R, S>>,
    sender: Sender<(u64, S)>,
    inbox: Receiver<(u64, S)>,
}

struct Locked<R, S> {
    resident: Option<R>,
    /// What came through the channel, by number, from the due one on.
    waiting: VecDeque<Option<S>>,
}

impl<R, S> TurnQueue<R, S> {
    pub fn new(resident: R) -> Self {
        let (sender, inbox) = unbounded();
        let locked = Locked { resident: Some(resident), waiting: VecDeque::new() };
        Self { due: 0.into(), locked: locked.into(), sender, inbox }
    }

    pub fn is_due(&self, number: u64) -> bool {
        self.due.load(Relaxed) == number
    }

    /// Leaves a turn to any thread. The sender must try to enter afterwards.
    pub fn send(&self, number: u64, share: S) {
        let is_sent = self.sender.send((number, share)).is_ok();
        assert!(is_sent, "a queue keeps its inbox");
        fence(SeqCst);
    }

    pub fn has_new_turns(&self) -> bool {
        !self.inbox.is_empty()
    }

    pub fn try_enter(&self) -> Option<Visit<'_, R, S>> {
        Some(Visit { queue: self, locked: self.locked.try_lock()? })
    }

    /// Takes back a lent resident whose turn goes on. The caller must try to enter afterwards.
    pub fn resume(&self, resident: R, share: S) {
        self.locked.lock().resident = Some(resident);
        self.send(self.due.load(Relaxed), share);
    }

    /// Takes back a lent resident, and ends its turn. Returns what [`Visit::leave`] does.
    #[must_use]
    pub fn give_back(&self, resident: R) -> bool {
        let mut visit = Visit { queue: self, locked: self.locked.lock() };
        visit.locked.resident = Some(resident);
        visit.end_turn()
    }
}

/// A thread's hold on a queue.
pub(super) struct Visit<'a, R, S> {
    queue: &'a TurnQueue<R, S>,
    locked: MutexGuard<'a, Locked<R, S>>,
}

impl<R, S> Visit<'_, R, S> {
    /// Sorts in the new turns, and takes the share whose turn it is.
    pub fn take_due(&mut self) -> Option<S> {
        let (waiting, due) = (&mut self.locked.waiting, self.queue.due.load(Relaxed));
        for (number, share) in self.queue.inbox.try_iter() {
            let index = (number - due) as usize;
            if index >= waiting.len() {
                waiting.resize_with(index + 1, || None);
            }
            waiting[index] = Some(share);
        }
        waiting.front_mut()?.take()
    }

    pub fn resident(&mut self) -> &mut Option<R> {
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
