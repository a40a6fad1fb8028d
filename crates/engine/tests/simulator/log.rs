//! What has been committed, as commands.
//!
//! A recovery may apply the parts of a commit in any order, so here the last comes first.

use shardwell_engine::{Call, Commit, Measured, Sink, Training};

#[derive(Default)]
pub struct Log {
    pub commands: Vec<u8>,
    /// How often a thread has called another to a queue.
    pub summonses: usize,
}

impl Sink for Log {
    fn commit(&mut self, commit: &Commit) -> u64 {
        for part in commit.parts.iter().rev() {
            self.commands.commit(&Commit { parts: vec![*part], upstream: Vec::new() });
        }
        0
    }

    fn dispose(&mut self, _: Box<dyn Send>) {}

    fn train(&mut self, training: Training) {
        training.run();
    }

    fn timed(&mut self, _: &Call, _: Measured) {}

    fn monitor_line(&self, _: &Call) -> Option<Vec<u8>> {
        None
    }

    fn serve_while_busy(&mut self) {}

    fn summon(&mut self, _: usize, _: usize) {
        self.summonses += 1;
    }

    fn resume_planning(&mut self) {}
}
