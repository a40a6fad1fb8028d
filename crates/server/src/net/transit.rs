//! Holding writes back from the keys that MIGRATE has on their way to another server.
//!
//! Invariant: a hold starts at a barrier, so no write falls between a key's copy and its deletion.
//! Reads go on, since the key here is right until then.

use crate::net::loops::Loops;
use parking_lot::Mutex;
use shardwell_engine::{Call, Group, key_slot};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub struct Transit {
    loops: &'static Loops,
    is_on: AtomicBool,
    holds: Mutex<Holds>,
}

#[derive(Default)]
struct Holds {
    /// Outside a cluster there is no slot, and a write to any key can wake a BLMOVE to any other.
    slots: Vec<Option<u16>>,
    has_held: bool,
}

impl Transit {
    pub fn new(loops: &'static Loops) -> Self {
        Self { loops, is_on: false.into(), holds: Mutex::default() }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(SeqCst)
    }

    pub fn holds(&self, call: &Call) -> bool {
        if !self.is_on() || !call.replicates || call.command.group == Group::PubSub {
            return false;
        }
        // A script may write keys that it does not name.
        let mut named = None;
        if call.command.group != Group::Scripting {
            call.command.find_keys(call.args, |at, _| named = Some(key_slot(&call.args[at])));
        }
        let mut holds = self.holds.lock();
        let is_held =
            holds.slots.iter().any(|slot| slot.is_none() || named.is_none() || *slot == named);
        holds.has_held |= is_held;
        is_held
    }

    /// Only a barrier may call this.
    pub fn start(&self, slot: Option<u16>) {
        self.holds.lock().slots.push(slot);
        self.is_on.store(true, SeqCst);
    }

    /// Call this while holding the keys' shards.
    pub fn end(&self, slot: Option<u16>) {
        let mut holds = self.holds.lock();
        holds.slots.iter().position(|held| *held == slot).map(|at| holds.slots.swap_remove(at));
        self.is_on.store(!holds.slots.is_empty(), SeqCst);
        if std::mem::take(&mut holds.has_held) {
            self.loops.wake();
        }
    }
}
