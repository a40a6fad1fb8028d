//! Keeps connections on as few loops as the load needs.
//!
//! A loop with more to do reads more requests per wake-up, and a pinned loop that shares its core
//! with another process stalls everyone who waits for a shard that it holds. So connections start
//! on one loop. A loop that is nearly full gives some to one whose core has room, and loops that
//! have little to do, or little of their core, give theirs back.

mod cores;
mod sample;

use crate::net::loops::{LoopHandle, Message};
use cores::Rooms;
use sample::Sample;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The kernel's figures for a shorter time are too coarse.
const INTERVAL: Duration = Duration::from_millis(100);
/// How often in an interval the loops' own figures are looked at.
const GLANCES: u32 = 4;
/// A loop this busy looks for help, from one that is less busy by the margin.
const FULL: f64 = 0.8;
const MARGIN: f64 = 0.3;
/// A loop without connections takes some only if other processes leave it this much of its core.
const ROOM_TO_JOIN: f64 = 0.75;
/// With less than this it gives them back.
const ROOM_TO_STAY: f64 = 0.55;
/// For traffic that comes in long reads, any room on a core is of use.
const ROOM_FOR_BULK: f64 = 0.15;
/// Two loops that together are less busy than this become one.
const LIGHT: f64 = 0.4;
const QUIET: f64 = LIGHT / 2.0;
/// A loop works alone while all others together are less busy than this.
const NEGLIGIBLE: f64 = 0.1;
/// Connections are gathered only after this many intervals in which that looked right.
const PATIENCE: u32 = 3;

/// One loop over one interval. Times are shares of it.
#[derive(Clone, Copy, Debug, Default)]
struct Load {
    connections: usize,
    busy: f64,
    /// What it used of its core, and what nobody used.
    room: f64,
    is_bulk: bool,
}

impl Load {
    /// The room that a core needs for this loop's traffic, if other traffic needs `usual`.
    fn room_needed(&self, usual: f64) -> f64 {
        if self.is_bulk { ROOM_FOR_BULK } else { usual }
    }
}

#[derive(Debug, PartialEq)]
struct Move {
    from: usize,
    to: usize,
    /// The share of its active connections, or `None` for every connection.
    share: Option<f64>,
}

/// `cores` has the core of each loop.
pub fn run(loops: &[LoopHandle], cores: &[usize]) {
    let carry_out = |moves: Vec<Move>| {
        for Move { from, to, share } in moves {
            for index in [from, to] {
                loops[index].is_alone.store(false, Relaxed);
            }
            loops[from].send(Message::Shed { to, share });
        }
    };
    let (mut latest, mut rooms_before, mut gathering_for) = (Sample::of(loops), None, 0);
    let mut rooms = vec![1.0; loops.len()];
    loop {
        let (first, mut has_moved) = (latest.clone(), false);
        for _ in 0..GLANCES {
            std::thread::sleep(INTERVAL / GLANCES);
            let before = std::mem::replace(&mut latest, Sample::of(loops));
            let moves = spread_bulk(&latest.loads_since(&before, &rooms));
            has_moved |= !moves.is_empty();
            carry_out(moves);
        }

        // A quiet server does not ask the kernel, and takes every core to be free.
        let is_quiet = latest.loads_since(&first, &rooms).iter().all(|load| load.busy <= QUIET);
        let rooms_now = (!is_quiet).then(|| Rooms::of(loops, cores));
        let rooms_then = std::mem::replace(&mut rooms_before, rooms_now);
        rooms = match (&rooms_before, rooms_then) {
            (Some(now), Some(then)) => now.since(&then),
            (Some(_), None) => continue,
            (None, _) => vec![1.0; loops.len()],
        };
        if has_moved {
            continue;
        }
        let loads = latest.loads_since(&first, &rooms);

        let total: f64 = loads.iter().map(|load| load.busy).sum();
        for (handle, load) in loops.iter().zip(&loads) {
            handle.is_alone.store(total - load.busy < NEGLIGIBLE, Relaxed);
        }

        let gathering = gather(&loads);
        gathering_for = if gathering.is_some() { gathering_for + 1 } else { 0 };
        if gathering_for >= PATIENCE {
            gathering_for = 0;
            carry_out(gathering.into_iter().collect());
        } else {
            carry_out(spread(&loads));
        }
    }
}

/// The moves that need not wait for the end of an interval: of bulk traffic, to an unused loop.
fn spread_bulk(loads: &[Load]) -> Vec<Move> {
    let mut moves = spread(loads);
    moves.retain(|Move { from, to, .. }| loads[*from].is_bulk && loads[*to].connections == 0);
    moves
}

/// Pairs the fullest loops with the emptiest.
fn spread(loads: &[Load]) -> Vec<Move> {
    let mut by_load: Vec<_> = loads.iter().enumerate().collect();
    by_load.sort_by(|(_, one), (_, other)| one.busy.total_cmp(&other.busy));
    let full = by_load.iter().rev().filter(|(_, load)| load.busy >= FULL && load.connections > 1);
    let needed = full.clone().map(|(_, load)| load.room_needed(ROOM_TO_JOIN)).fold(0.0, f64::max);
    let helpers = by_load.iter().filter(|(_, load)| load.room >= needed);
    let pairs =
        full.zip(helpers).filter(|((_, full), (_, helper))| helper.busy + MARGIN <= full.busy);
    pairs
        .map(|(&(from, full), &(to, helper))| Move {
            from,
            to,
            share: Some((1.0 - helper.busy / full.busy) / 2.0),
        })
        .collect()
}

fn gather(loads: &[Load]) -> Option<Move> {
    let mut in_use: Vec<_> =
        loads.iter().enumerate().filter(|(_, load)| load.connections > 0).collect();
    in_use.sort_by(|(_, one), (_, other)| one.busy.total_cmp(&other.busy));
    let &(to, _) = in_use.iter().find(|(_, load)| load.room >= ROOM_TO_JOIN)?;
    let should_leave = |(from, load): &&(usize, &Load)| {
        *from != to
            && (load.room < load.room_needed(ROOM_TO_STAY) || load.busy + loads[to].busy < LIGHT)
    };
    in_use.iter().find(should_leave).map(|&(from, _)| Move { from, to, share: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loads<const N: usize>(figures: [(usize, f64, f64); N]) -> [Load; N] {
        figures.map(|(connections, busy, room)| Load { connections, busy, room, is_bulk: false })
    }

    #[test]
    fn a_full_loop_is_helped_only_by_one_with_room_on_its_core() {
        let loads = loads([(50, 1.0, 1.0), (0, 0.0, 0.3), (0, 0.0, 1.0)]);
        assert_eq!(spread(&loads), [Move { from: 0, to: 2, share: Some(0.5) }]);
        assert_eq!(spread(&loads[..2]), []);
        assert_eq!(gather(&loads), None);
    }

    #[test]
    fn bulk_traffic_uses_even_a_crowded_core() {
        let bulk = |figures| loads(figures).map(|load| Load { is_bulk: load.busy > 0.0, ..load });
        let help = [Move { from: 0, to: 1, share: Some(0.5) }];
        assert_eq!(spread(&bulk([(50, 1.0, 1.0), (0, 0.0, 0.3)])), help);
        assert_eq!(gather(&bulk([(9, 0.9, 1.0), (9, 0.9, 0.4)])), None);
    }

    #[test]
    fn only_bulk_traffic_moves_at_a_glance_and_only_to_an_unused_loop() {
        let bulk = |figures| loads(figures).map(|load| Load { is_bulk: true, ..load });
        let (unused, in_use) = ([(50, 1.0, 1.0), (0, 0.0, 1.0)], [(50, 1.0, 1.0), (1, 0.0, 1.0)]);
        assert_eq!(spread_bulk(&bulk(unused)), [Move { from: 0, to: 1, share: Some(0.5) }]);
        assert_eq!(spread_bulk(&bulk(in_use)), []);
        assert_eq!(spread_bulk(&loads(unused)), []);
    }

    #[test]
    fn crowded_or_light_loops_give_their_connections_back() {
        let back = Some(Move { from: 1, to: 0, share: None });
        assert_eq!(gather(&loads([(9, 0.9, 1.0), (9, 0.9, 0.4)])), back);
        assert_eq!(gather(&loads([(9, 0.1, 1.0), (9, 0.2, 1.0)])), back);
        assert_eq!(gather(&loads([(9, 0.5, 1.0), (9, 0.5, 1.0)])), None);
    }
}
