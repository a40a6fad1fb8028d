//! A blocked command.

use super::context::Context;
use super::pushes::Position;
use crate::data::args::OwnedArgs;
use crate::data::value::Type;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) struct Waiter {
    pub context: Context,
    pub command_id: usize,
    pub args: OwnedArgs,
    /// The keys in whose queues it is.
    pub keys: OwnedArgs,
    pub wants: Type,
    pub minds_removal: bool,
    pub since: Position,
    pub deadline: Option<i64>,
}

/// The queue of one key.
#[derive(Default)]
pub(crate) struct Waiters {
    pub queue: BTreeMap<Position, Arc<Waiter>>,
    minding_removal: usize,
    /// When they are to be tried again, although the key has not changed.
    pub alarm: Option<i64>,
}

impl Waiters {
    pub fn add(&mut self, waiter: &Arc<Waiter>) {
        if self.queue.insert(waiter.since, Arc::clone(waiter)).is_none() {
            self.minding_removal += usize::from(waiter.minds_removal);
        }
    }

    pub fn remove(&mut self, waiter: &Waiter) {
        if self.queue.remove(&waiter.since).is_some() {
            self.minding_removal -= usize::from(waiter.minds_removal);
        }
    }

    pub fn minds_removal(&self) -> bool {
        self.minding_removal > 0
    }
}
