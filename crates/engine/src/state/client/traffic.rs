//! What a loop, or one connection, has read and written. Only that loop counts.

use crate::state::stats::Counter;

#[derive(Default)]
pub struct Traffic {
    pub reads: Counter,
    pub read_bytes: Counter,
    pub writes: Counter,
    pub written_bytes: Counter,
    pub requests: Counter,
    /// The groups in which those requests were planned.
    pub pipelines: Counter,
}

impl Traffic {
    #[inline]
    pub fn count_intake(&self, bytes: usize, requests: usize) {
        self.reads.add(u64::from(bytes > 0));
        self.read_bytes.add(bytes as u64);
        self.pipelines.add(u64::from(requests > 0));
        self.requests.add(requests as u64);
    }

    #[inline]
    pub fn count_output(&self, bytes: usize) {
        self.writes.add(u64::from(bytes > 0));
        self.written_bytes.add(bytes as u64);
    }

    pub fn reset(&self) {
        let Self { reads, read_bytes, writes, written_bytes, requests, pipelines } = self;
        [reads, read_bytes, writes, written_bytes, requests, pipelines]
            .into_iter()
            .for_each(Counter::reset);
    }
}
