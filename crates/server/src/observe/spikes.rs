//! The latency monitor: for each kind of event, the latest times that it ran past
//! `latency-monitor-threshold`.

use std::collections::{BTreeMap, VecDeque};

const MAX_SPIKES: usize = 160;

#[derive(Clone, Copy)]
pub struct Spike {
    pub unix_seconds: i64,
    pub millis: u64,
}

#[derive(Default)]
pub struct History {
    /// The oldest first, and only the worst of each second.
    pub spikes: VecDeque<Spike>,
    pub worst_millis: u64,
}

pub type Spikes = BTreeMap<&'static str, History>;

impl History {
    pub fn add(&mut self, spike: Spike) {
        self.worst_millis = self.worst_millis.max(spike.millis);
        match self.spikes.back_mut() {
            Some(last) if last.unix_seconds == spike.unix_seconds => {
                last.millis = last.millis.max(spike.millis);
            }
            _ => self.spikes.push_back(spike),
        }
        if self.spikes.len() > MAX_SPIKES {
            self.spikes.pop_front();
        }
    }
}
