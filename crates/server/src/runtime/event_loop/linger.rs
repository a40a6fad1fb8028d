//! Looks for more work for a moment before the loop sleeps, while that keeps paying off.
//!
//! Invariant: lingering is brief, and stops being tried, but for rare probes, unless work mostly
//! comes in that time.
//!
//! A client on the same host pays for each wake-up too, inside its own write.

use std::time::{Duration, Instant};

/// About what a sleep and a wake-up cost.
pub const FOR_REQUESTS: Duration = Duration::from_micros(15);
/// While other threads have its batches, or need its help. If it slept, a few would do the work of all.
pub const FOR_TURNS: Duration = Duration::from_micros(100);
/// The credit is at most this. Work that comes in time adds one, and a vain wait takes two.
const MAX_CREDIT: u8 = 16;
const VAIN_COST: u8 = 2;
/// Without credit, one wait in this many is a probe.
const PROBE_EVERY: u8 = 32;

pub struct Linger {
    longest: Duration,
    credit: u8,
    waits: u8,
}

impl Linger {
    pub fn new(longest: Duration) -> Self {
        Self { longest, credit: 0, waits: 0 }
    }

    /// Calls `look` until it finds work or the time is up, and returns whether it did.
    pub fn finds_work(&mut self, mut look: impl FnMut() -> bool) -> bool {
        self.waits = self.waits.wrapping_add(1);
        if self.credit == 0 && !self.waits.is_multiple_of(PROBE_EVERY) {
            return false;
        }
        // Work that is already there says nothing about lingering.
        if look() {
            return true;
        }
        let until = Instant::now() + self.longest;
        while !look() {
            if Instant::now() >= until {
                self.credit = self.credit.saturating_sub(VAIN_COST);
                return false;
            }
        }
        self.credit = (self.credit + 1).min(MAX_CREDIT);
        true
    }
}

#[test]
fn a_loop_lingers_only_while_work_mostly_comes() {
    let mut linger = Linger::new(FOR_REQUESTS);
    // How many of 320 waits linger, if `work_comes` says in which ones that would pay.
    let mut lingering = |work_comes: fn(usize) -> bool| {
        let lingers = |wait: &usize| {
            let mut looks = 0;
            linger.finds_work(|| {
                looks += 1;
                looks > 1 && work_comes(*wait)
            });
            looks > 0
        };
        (1..=320).filter(lingers).count()
    };
    assert_eq!(lingering(|_| false), 10);
    assert_eq!(lingering(|_| true), 320 - 31);
    assert_eq!(lingering(|wait| wait % 5 > 0), 320);
    assert!(lingering(|wait| wait % 2 == 0) < 60);
    assert!(lingering(|_| false) <= 11);
}
