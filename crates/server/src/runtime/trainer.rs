//! The thread that trains dictionaries for compression.

use crate::observe::allocator::release_unused;
use crate::observe::threads::spawn;
use crossbeam_channel::Sender;
use shardwell_engine::{Counter, Training};
use std::sync::Arc;
use std::time::Instant;

pub struct Trainer {
    trainings: Sender<Training>,
    /// The trainings that have ended, and their time in microseconds.
    counts: Arc<[Counter; 2]>,
}

impl Trainer {
    pub fn start() -> std::io::Result<Self> {
        let (trainings, queue) = crossbeam_channel::unbounded::<Training>();
        let trainer = Self { trainings, counts: Arc::default() };
        let counts = Arc::clone(&trainer.counts);
        spawn("trainer", move || {
            for training in queue {
                let began = Instant::now();
                training.run();
                release_unused();
                counts[0].add(1);
                counts[1].add(began.elapsed().as_micros() as u64);
            }
        })?;
        Ok(trainer)
    }

    pub fn train(&self, training: Training) {
        self.trainings.send(training).expect("its thread never stops");
    }

    pub fn trainings(&self) -> u64 {
        self.counts[0].get()
    }

    pub fn micros(&self) -> u64 {
        self.counts[1].get()
    }
}
