//! Keeps connections on as few loops as the load needs.
//!
//! A loop with more to do reads more requests per wake-up, and a pinned loop that shares its core
//! with another process stalls everyone who waits for a shard that it holds. So connections start
//! on one loop. A loop that is nearly full gives some to one whose core has room, and loops that
//! have little to do, or little of their core, give theirs back.

mod cores;

use crate::event_loop::Message;
use crate::server::Server;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_millis(100);
/// A loop this busy looks for help, from one that is less busy by the margin.
const FULL: f64 = 0.8;
const MARGIN: f64 = 0.3;
/// A loop without connections takes some only if other processes leave it this much of its core.
const ROOM_TO_JOIN: f64 = 0.75;
/// With less than this it gives them back.
const ROOM_TO_STAY: f64 = 0.55;
/// With reads this long, wake-ups and waits count for little, and any room on a core is of use.
const BULK_BYTES_PER_READ: u64 = 2 << 10;
const ROOM_FOR_BULK: f64 = 0.15;
/// Two loops that together are less busy than this become one.
const LIGHT: f64 = 0.4;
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

/// The loop for a new connection.
pub fn home_for(server: &Server, client_id: u64) -> usize {
    let spreads = server.settings().spread_connections;
    let in_use = (0..server.loops.len())
        .filter(|index| spreads || server.loops[*index].connections.load(Relaxed) > 0);
    let in_use: Vec<_> = in_use.collect();
    in_use.get(client_id as usize % in_use.len().max(1)).copied().unwrap_or(0)
}

/// `cores` has the core of each loop.
pub fn run(server: &'static Server, cores: &[usize]) {
    let sample = || {
        (
            Instant::now(),
            server
                .loops
                .iter()
                .map(|handle| {
                    let reads = [&handle.traffic.reads, &handle.traffic.read_bytes];
                    [handle.busy_nanos.get(), handle.cpu_nanos(), reads[0].get(), reads[1].get()]
                })
                .collect::<Vec<_>>(),
        )
    };
    let (mut before, mut idle_before, mut gathering_for) = (sample(), None, 0);
    loop {
        std::thread::sleep(INTERVAL);
        let now = sample();
        let (began, counters_before) = std::mem::replace(&mut before, now.clone());
        let elapsed = (now.0 - began).as_nanos() as f64;
        let growth = |index: usize, counter: usize| {
            now.1[index][counter].saturating_sub(counters_before[index][counter])
        };
        let share = |index: usize, counter: usize| growth(index, counter) as f64 / elapsed;

        // A quiet server does not ask the kernel, and takes every core to be free.
        let idle_now =
            (0..cores.len()).any(|index| share(index, 0) > LIGHT / 2.0).then(cores::idle_nanos);
        let idle_then = std::mem::replace(&mut idle_before, idle_now.clone());
        if idle_now.is_some() && idle_then.is_none() {
            continue;
        }
        let idle = |core: &usize| {
            Some(
                idle_now.as_ref()?.get(core)?.saturating_sub(*idle_then.as_ref()?.get(core)?)
                    as f64
                    / elapsed,
            )
        };
        let load = |(index, core): (usize, _)| Load {
            connections: server.loops[index].connections.load(Relaxed),
            busy: share(index, 0),
            room: share(index, 1) + idle(core).unwrap_or(1.0),
            is_bulk: growth(index, 3) > growth(index, 2) * BULK_BYTES_PER_READ,
        };
        let loads: Vec<_> = cores.iter().enumerate().map(load).collect();

        let total: f64 = loads.iter().map(|load| load.busy).sum();
        for (handle, load) in server.loops.iter().zip(&loads) {
            handle.is_alone.store(total - load.busy < NEGLIGIBLE, Relaxed);
        }

        let mut moves = spread(&loads);
        let gathering = gather(&loads);
        gathering_for = if gathering.is_some() { gathering_for + 1 } else { 0 };
        if gathering_for >= PATIENCE {
            (moves, gathering_for) = (gathering.into_iter().collect(), 0);
        }
        moves.into_iter().for_each(|Move { from, to, share }| {
            server.loops[from].send(Message::Shed { to, share })
        });
    }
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
    fn crowded_or_light_loops_give_their_connections_back() {
        let back = Some(Move { from: 1, to: 0, share: None });
        assert_eq!(gather(&loads([(9, 0.9, 1.0), (9, 0.9, 0.4)])), back);
        assert_eq!(gather(&loads([(9, 0.1, 1.0), (9, 0.2, 1.0)])), back);
        assert_eq!(gather(&loads([(9, 0.5, 1.0), (9, 0.5, 1.0)])), None);
    }
}
