//! What the loops have done up to one moment.

use super::Load;
use crate::net::loops::LoopHandle;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// With reads this long, wake-ups and waits count for little.
const BULK_BYTES_PER_READ: u64 = 2 << 10;

#[derive(Clone)]
pub struct Sample {
    at: Instant,
    loops: Vec<Counts>,
}

#[derive(Clone, Copy)]
struct Counts {
    connections: usize,
    busy_nanos: u64,
    reads: u64,
    read_bytes: u64,
}

impl Sample {
    pub fn of(loops: &[LoopHandle]) -> Self {
        let counts = |handle: &LoopHandle| Counts {
            connections: handle.connections.load(Relaxed),
            busy_nanos: handle.busy_nanos.get(),
            reads: handle.traffic.reads.get(),
            read_bytes: handle.traffic.read_bytes.get(),
        };
        Self { at: Instant::now(), loops: loops.iter().map(counts).collect() }
    }

    /// Each loop's load since `earlier`, given the room on its core.
    pub fn loads_since(&self, earlier: &Self, rooms: &[f64]) -> Vec<Load> {
        let elapsed = (self.at - earlier.at).as_nanos() as f64;
        // CONFIG RESETSTAT sets counts back.
        let load = |((now, then), room): ((&Counts, &Counts), &f64)| Load {
            connections: now.connections,
            busy: now.busy_nanos.saturating_sub(then.busy_nanos) as f64 / elapsed,
            room: *room,
            is_bulk: now.read_bytes.saturating_sub(then.read_bytes)
                > now.reads.saturating_sub(then.reads) * BULK_BYTES_PER_READ,
        };
        self.loops.iter().zip(&earlier.loops).zip(rooms).map(load).collect()
    }
}
