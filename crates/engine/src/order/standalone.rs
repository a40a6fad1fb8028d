//! An engine without a server: one thread, and a clock that its owner sets.

use crate::exec::command::CommandTable;
use crate::exec::host::Host;
use crate::keyspace::Keyspace;
use crate::order::engine::Engine;
use crate::order::{Batch, Driver, Planner, Planning, Reach, Session, Stop};
use crate::state::client::{Client, Mode};
use crate::state::dataset::Dataset;
use crate::state::rules::Rules;
use crate::state::side_effects::Commit;
use shardwell_resp::{Reply, write_command};
use std::sync::{Arc, LazyLock, mpsc};

static COMMANDS: LazyLock<&CommandTable> = LazyLock::new(|| CommandTable::with(&[]));

/// Runs commands on a dataset, for replaying a log and for tests.
pub struct Standalone {
    engine: Arc<Engine>,
    planner: Planner,
    driver: Driver,
    host: StandaloneHost,
    clients: u64,
}

struct StandaloneHost {
    now_ms: i64,
    finished: Option<Box<Batch>>,
    effects: Vec<u8>,
}

impl Host for StandaloneHost {
    fn now_ms(&self) -> i64 {
        self.now_ms
    }

    fn nanos(&self) -> u64 {
        0
    }

    fn finished(&mut self, batch: Box<Batch>) {
        self.finished = Some(batch);
    }

    fn commit(&mut self, commit: &Commit) -> u64 {
        for effect in commit.merged() {
            write_command(&mut self.effects, ["SELECT", &effect.db.to_string()]);
            self.effects.extend_from_slice(effect.command);
        }
        0
    }
}

impl Standalone {
    pub fn new(dataset: Dataset, rules: Rules, now_ms: i64) -> Self {
        let engine = Engine::new(dataset, &COMMANDS, rules);
        let (planner, driver) = Planner::new(&engine, 0);
        Self {
            engine,
            planner,
            driver,
            host: StandaloneHost { now_ms, finished: None, effects: Vec::new() },
            clients: 0,
        }
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.engine
    }

    pub fn now_ms(&mut self) -> &mut i64 {
        &mut self.host.now_ms
    }

    /// For a replay, use a mode with [`Is::Primary`](crate::Is::Primary).
    pub fn connect(&mut self, mode: Mode) -> Session {
        self.clients += 1;
        Session::new(Client::new(self.clients, mode, ()))
    }

    /// Runs the whole requests at the start of `input`, until the session blocks or must close, and
    /// adds their replies and its letters to `out`. Returns how many bytes that took.
    pub fn run(&mut self, session: &mut Session, input: &[u8], out: &mut Reply) -> usize {
        let (mut at, mut stop, mut window) = (0, Stop::Yielded, 1 << 16);
        session.collect_pushes(&self.engine, u64::MAX, out);
        while session.is_idle() && !session.mode().is(crate::Is::Closing) {
            let mut batch = self.begin(stop == Stop::Barrier);
            let is_all = input.len() - at <= window;
            batch.input.extend_from_slice(&input[at..input.len().min(at + window)]);
            let range = 0..batch.input.len();
            let planned = self.planner.plan(
                &mut batch,
                session,
                range,
                Planning { token: 0, restricted: false },
                &mut self.host,
            );
            (at, stop) = (at + planned.end, planned.stop);
            let mut batch = self.complete(batch);
            if batch.segments() > 0
                && let Some(bytes) = batch.replies(0, session, &self.engine, u64::MAX, out)
            {
                out.raw(bytes);
            }
            self.planner.recycle(batch);
            session.collect_pushes(&self.engine, u64::MAX, out);
            match stop {
                Stop::Drained if is_all => break,
                Stop::Drained if planned.end == 0 => window *= 2,
                _ => window = 1 << 16,
            }
        }
        at
    }

    /// Runs `work` at the next place in the order.
    pub fn task<T: Send + 'static>(
        &mut self,
        reach: Reach,
        work: impl FnOnce(&mut Keyspace) -> T + Send + 'static,
    ) -> T {
        let (sender, result) = mpsc::channel();
        let mut batch = self.begin(reach == Reach::Barrier);
        self.planner.plan_task(&mut batch, reach, Box::new(move |db| drop(sender.send(work(db)))));
        let batch = self.complete(batch);
        self.planner.recycle(batch);
        result.try_recv().expect("the task has run")
    }

    /// The effects logged since the last call, as commands, if the rules have logging on.
    pub fn take_effects(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.host.effects)
    }

    pub fn into_dataset(mut self) -> Dataset {
        self.task(Reach::Everything, |db| db.take_dataset())
    }

    fn begin(&mut self, is_barrier: bool) -> Box<Batch> {
        let batch = if is_barrier { self.planner.begin_barrier() } else { self.planner.begin() };
        batch.expect("no other thread holds the gate")
    }

    fn complete(&mut self, batch: Box<Batch>) -> Box<Batch> {
        let local = self.planner.stamp(batch, self.host.now_ms, |parcel| self.driver.send(parcel));
        self.driver.drive(&mut self.host, usize::MAX);
        local.or(self.host.finished.take()).expect("one thread runs a batch to its end")
    }
}
