//! What one script may leave behind for the next, in whichever interpreter that runs.
//!
//! Invariant: only scripts that are not confined change it. They hold every shard, and so are
//! ordered with all that read it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

const UNSET: i32 = -1;

/// A clone shares the state.
#[derive(Clone)]
pub struct CommonState {
    json_settings: Arc<[AtomicI32; 16]>,
    /// The state of `math.random`.
    pub generator: Arc<AtomicU64>,
}

impl CommonState {
    pub fn new(generator: Arc<AtomicU64>) -> Self {
        Self { json_settings: Arc::new([UNSET; _].map(AtomicI32::new)), generator }
    }

    pub fn json_setting(&self, number: usize) -> Option<i32> {
        Some(self.json_settings[number].load(Relaxed)).filter(|value| *value != UNSET)
    }

    pub fn set_json_setting(&self, number: usize, value: i32) {
        self.json_settings[number].store(value, Relaxed);
    }

    pub fn reset_json_settings(&self) {
        self.json_settings.iter().for_each(|setting| setting.store(UNSET, Relaxed));
    }
}
