//! An engine without a server: one thread, and a clock that its owner sets.

use super::batch::Reach;
use super::blocking_worker::BlockingWorker;
use super::engine::Engine;
use super::session::Session;
use crate::commands::command_table;
use crate::exec::admission::{Call, Unrestricted};
use crate::exec::executor::Executor;
use crate::exec::host::Measured;
use crate::exec::host::{Clock, Host, Sink};
use crate::exec::table::CommandTable;
use crate::state::client::{Client, Is, Mode};
use crate::state::dataset::Dataset;
use crate::state::rules::Rules;
use crate::state::side_effects::Commit;
use crate::state::training::Training;
use shardwell_resp::{Reply, write_command};
use std::sync::{Arc, LazyLock, mpsc};

static COMMANDS: LazyLock<CommandTable> = LazyLock::new(command_table);

/// Runs commands on a dataset, for replaying a log and for tests.
pub struct Standalone {
    engine: Arc<Engine>,
    worker: BlockingWorker,
    clock: ManualClock,
    effects: Vec<u8>,
    clients: u64,
}

/// Unix time in milliseconds. Nothing takes any time by it.
pub struct ManualClock(pub i64);

impl Clock for ManualClock {
    fn now_ms(&self) -> i64 {
        self.0
    }

    fn nanos(&self) -> u64 {
        0
    }
}

/// Keeps the effects, as commands, for an engine that has no other threads to wake or feed.
impl Sink for Vec<u8> {
    fn commit(&mut self, commit: &Commit) -> u64 {
        for effect in commit.merged() {
            write_command(self, ["SELECT", &effect.db.to_string()]);
            self.extend_from_slice(effect.command);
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

    fn summon(&mut self, _: usize, _: usize) {}

    fn resume_planning(&mut self) {}
}

impl Standalone {
    pub fn new(dataset: Dataset, rules: Rules, now_ms: i64) -> Self {
        let engine = Engine::new(dataset, &COMMANDS, rules);
        let worker = BlockingWorker::new(&engine);
        Self { engine, worker, clock: ManualClock(now_ms), effects: Vec::new(), clients: 0 }
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn now_ms(&mut self) -> &mut i64 {
        &mut self.clock.0
    }

    /// For a replay, use a mode with [`Is::Primary`].
    pub fn connect(&mut self, mode: Mode) -> Session {
        self.clients += 1;
        Session::new(Client::new(self.clients, mode))
    }

    /// Runs the whole requests at the start of `input`, until the session blocks or must close, and
    /// adds their replies and its pushes to `out`. Returns how many bytes that took.
    pub fn run(&mut self, session: &mut Session, input: &[u8], out: &mut Reply) -> usize {
        let host = &mut Host { clock: &self.clock, policy: &Unrestricted, sink: &mut self.effects };
        let mut at = 0;
        loop {
            session.collect_pushes(&self.engine, u64::MAX, out);
            if at == input.len() || !session.is_idle() || session.mode().is(Is::Closing) {
                return at;
            }
            match self.worker.run(session, &input[at..], out, host, |_| true).bytes {
                0 => return at,
                bytes => at += bytes,
            }
        }
    }

    /// Runs `work` at the next place in the order.
    pub fn task<T: Send + 'static>(
        &mut self,
        reach: Reach,
        work: impl FnOnce(&mut Executor) -> T + Send + 'static,
    ) -> T {
        let host = &mut Host { clock: &self.clock, policy: &Unrestricted, sink: &mut self.effects };
        let (sender, result) = mpsc::channel();
        self.worker.run_task(reach, Box::new(move |db| drop(sender.send(work(db)))), host);
        result.try_recv().expect("no other thread is in the way")
    }

    /// The effects logged since the last call, as commands, if the rules have logging on.
    pub fn take_effects(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.effects)
    }

    pub fn into_dataset(mut self) -> Dataset {
        self.task(Reach::Everything, |db| db.take_dataset())
    }
}
