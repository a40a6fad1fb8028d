//! Holding clients' commands back: for CLIENT PAUSE, a failover or a shutdown.
//!
//! Invariant: a pause starts at a barrier, so no write that was planned before it runs after it.

use crate::net::loops::Loops;
use crate::observe::now_ms;
use parking_lot::Mutex;
use shardwell_engine::{Call, Keyspace, Reach};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Paused {
    Writes,
    Everything,
}

/// Each purpose has a pause of its own, and ends only that.
#[derive(Clone, Copy)]
pub enum Purpose {
    Client,
    Failover,
    Shutdown,
}

pub struct Pause {
    loops: &'static Loops,
    is_on: AtomicBool,
    /// For each purpose, what is paused and until when.
    pauses: Mutex<[Option<(Paused, i64)>; 3]>,
}

impl Pause {
    pub fn new(loops: &'static Loops) -> Self {
        Self { loops, is_on: false.into(), pauses: Mutex::default() }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(SeqCst)
    }

    pub fn holds(&self, call: &Call) -> bool {
        let holds = |(paused, until_ms): &(Paused, i64)| {
            (*paused == Paused::Everything || call.replicates) && now_ms() < *until_ms
        };
        self.is_on() && self.pauses.lock().iter().flatten().any(holds)
    }

    /// The strictest pause in force: why, of what, and until when.
    pub fn strictest(&self) -> Option<(Purpose, Paused, i64)> {
        let pauses = [Purpose::Client, Purpose::Failover, Purpose::Shutdown]
            .into_iter()
            .zip(*self.pauses.lock());
        let running = pauses.filter_map(|(purpose, pause)| Some((purpose, pause?.0, pause?.1)));
        running
            .filter(|(.., until_ms)| now_ms() < *until_ms)
            .max_by_key(|(_, paused, until_ms)| (*paused, *until_ms))
    }

    /// Starts a pause, or makes it stricter or longer. Only a barrier may call this.
    pub fn start(&self, db: &mut Keyspace, purpose: Purpose, paused: Paused, until_ms: i64) {
        self.change(db, |pauses| {
            let running = pauses[purpose as usize].filter(|(_, until_ms)| now_ms() < *until_ms);
            let (was_paused, was_until_ms) = running.unwrap_or((paused, until_ms));
            pauses[purpose as usize] = Some((paused.max(was_paused), until_ms.max(was_until_ms)));
        });
    }

    pub fn end(&self, db: &mut Keyspace, purpose: Purpose) {
        self.change(db, |pauses| pauses[purpose as usize] = None);
    }

    /// Ends the pauses whose time is up.
    pub fn tick(&'static self) {
        let is_over = |(_, until_ms): &mut (Paused, i64)| *until_ms <= now_ms();
        if self.pauses.lock().iter_mut().flatten().any(is_over) {
            let end = move |pauses: &mut [Option<_>; 3]| {
                pauses.iter_mut().for_each(|pause| _ = pause.take_if(is_over))
            };
            self.loops.submit(Reach::Barrier, Box::new(move |db| self.change(db, end)));
        }
    }

    fn change(&self, db: &mut Keyspace, change: impl FnOnce(&mut [Option<(Paused, i64)>; 3])) {
        let mut pauses = self.pauses.lock();
        change(&mut pauses);
        let is_on = pauses.iter().any(Option::is_some);
        self.is_on.store(is_on, SeqCst);
        db.change_rules(|rules| rules.paused = is_on);
        self.loops.wake();
    }
}
