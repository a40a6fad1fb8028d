//! Where a shard, or the hub, waits for its next turn.
//!
//! Invariant: a station hands out work strictly by turn number, and none while its resident is lent.

use super::batch::Batch;
use crate::dataset::Dataset;
use crate::hub::Hub;
use crate::rules::Rules;
use crate::shard::{Gauge, Shard};
use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

pub(super) enum Resident {
    Shard(Box<Shard>),
    Hub(Box<Hub>),
}

/// A share of a batch. Whoever gives up the last share goes on with the whole batch.
pub(super) type Share = Arc<Box<Batch>>;

/// A batch's turn at one station, on its way there.
pub struct Parcel {
    pub(super) station: usize,
    pub(super) turn: u64,
    pub(super) share: Share,
}

impl Parcel {
    /// Swaps the turns of two parcels for one station. It exists so that a test can show that the
    /// simulator notices a broken order.
    #[doc(hidden)]
    pub fn swap_turns(&mut self, other: &mut Self) -> bool {
        let can = self.station == other.station && !self.share.lends && !other.share.lends;
        if can {
            std::mem::swap(&mut self.turn, &mut other.turn);
        }
        can
    }
}

#[repr(align(128))]
pub(super) struct Station {
    pub sender: Sender<Parcel>,
    pub inbox: Receiver<Parcel>,
    pub desk: Mutex<Desk>,
}

pub(super) struct Desk {
    pub resident: Option<Resident>,
    next_turn: u64,
    /// Parcels by turn, from the next one on.
    waiting: VecDeque<Option<Share>>,
}

impl Desk {
    pub fn file(&mut self, parcel: Parcel) {
        let index = (parcel.turn - self.next_turn) as usize;
        if index >= self.waiting.len() {
            self.waiting.resize(index + 1, None);
        }
        self.waiting[index] = Some(parcel.share);
    }

    pub fn take_turn(&mut self) -> Option<Share> {
        let share =
            self.waiting.pop_front_if(|share| share.is_some() && self.resident.is_some())?;
        self.next_turn += 1;
        share
    }
}

/// One for each shard, then the hub's.
pub(crate) struct Stations(pub(super) Box<[Station]>);

impl Stations {
    pub fn new(dataset: Dataset, gauge: &Gauge, rules: &Rules) -> Self {
        let count = dataset.shards.len();
        let shards = dataset.shards.into_iter().enumerate().map(|(number, dbs)| {
            let mut shard = Box::new(Shard::new(number, dbs.into_inner()));
            shard.report(gauge, rules, count);
            Resident::Shard(shard)
        });
        let station = |resident| {
            let (sender, inbox) = crossbeam_channel::unbounded();
            Station {
                sender,
                inbox,
                desk: Mutex::new(Desk {
                    resident: Some(resident),
                    next_turn: 0,
                    waiting: VecDeque::new(),
                }),
            }
        };
        Self(shards.chain([Resident::Hub(Box::default())]).map(station).collect())
    }
}
