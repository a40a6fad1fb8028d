//! One life of a server, from recovery to a crash. It does what the server's threads do, one small
//! step at a time, in an order that the seed chooses.

use super::record::Record;
use super::replica::Replica;
use super::threads::{CLIENTS, DATABASES, Step, Threads};
use super::{Coverage, generator, load_options};
use crate::disk::SimulatedDisk;
use fastrand::Rng;
use parking_lot::Mutex;
use shardwell_engine::{
    Call, Client, Commit, Dataset, Executor, Measured, Mode, Reach, Rules, Sink, Task,
};
use shardwell_persist::{
    Aux, Disk, Dump, Log, LogWriter, Preface, Role, Snapshot, Store, SyncPolicy,
};
use shardwell_repl::{Announcement, Config, Node, Output, Psync};
use shardwell_rig::{Command, encode};
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

const THREADS: usize = 2;
const COMMANDS_EACH: usize = 120;
const REPLICA_ID: u64 = 99;
/// So small that a snapshot takes many slices, with writes between them.
const SLICE_BUDGET: usize = 300;

/// Where committed batches go.
#[derive(Clone)]
struct Outputs {
    log: Arc<Log>,
    node: Arc<Mutex<Node<Arc<[u8]>>>>,
    has_committed: bool,
}

impl Sink for Outputs {
    fn commit(&mut self, commit: &Commit) -> u64 {
        self.has_committed = true;
        let position = self.log.commit(commit);
        self.node.lock().commit(commit, self.log.appended());
        position
    }

    fn dispose(&mut self, _: Box<dyn Send>) {}

    fn train(&mut self, training: shardwell_engine::Training) {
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

pub struct Primary {
    rng: Rng,
    threads: Threads,
    outputs: Outputs,
    writer: LogWriter,
    dump: Dump,
    now: Instant,
    requests: Vec<VecDeque<Vec<u8>>>,
    steps: Vec<(i64, Step)>,
    record: Record,
    replica: Replica,
    /// The bytes on their way to the replica, once it follows the stream.
    wire: Option<VecDeque<u8>>,
}

/// What is left after a crash.
pub struct Life {
    pub steps: Vec<(i64, Step)>,
    pub record: Record,
    pub replica: Replica,
    /// How many steps the replica has had, if it was linked.
    pub replicated: Option<usize>,
    pub now_ms: i64,
}

fn requests(seed: u64) -> VecDeque<Vec<u8>> {
    let mut in_transaction = false;
    // A transaction draws its random numbers differently when it is spread over the shards.
    let is_repeatable = |command: &Command| {
        let name = String::from_utf8_lossy(&command[0]).to_uppercase();
        in_transaction = name == "MULTI" || in_transaction && name != "EXEC" && name != "DISCARD";
        !(in_transaction && (name.contains("RAND") || name == "SPOP"))
    };
    // The first commands only fill the keys, so one client in two goes without them.
    let mut generator = generator(seed);
    generator.batch(if seed.is_multiple_of(2) { 0 } else { 300 });
    generator
        .batch(COMMANDS_EACH)
        .into_iter()
        .filter(is_repeatable)
        .map(|command| encode(&command))
        .collect()
}

impl Primary {
    pub fn start(
        disk: &SimulatedDisk,
        policy: SyncPolicy,
        rules: Rules,
        now_ms: i64,
        seed: u64,
        replica: Replica,
    ) -> Self {
        let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
        let shards = [1, 2, 3, 4, 7][rng.usize(..5)];
        let store = Store::open(Box::new(disk.clone()), DATABASES).unwrap();
        let loaded = store
            .recover(
                Dataset::new(shards, DATABASES, seed).compressing_as(&rules),
                &load_options(rules),
            )
            .unwrap();
        let (log, writer) = Log::new(store.into(), loaded.start);
        log.set_policy(policy);
        log.begin_segment(log.store().new_file_set(shards));
        let mut node = Node::new(Config::default(), seed, now);
        node.restore(&loaded.aux, DATABASES);
        let mut threads = Threads::new(loaded.data, rules, THREADS);
        threads.clock.0 = now_ms;
        Self {
            requests: (0..CLIENTS as u64).map(|client| requests(seed / 8 + client)).collect(),
            record: Record::new(policy, log.appended(), node.history().end().offset),
            outputs: Outputs { log, node: Arc::new(node.into()), has_committed: false },
            dump: Dump { dir: disk.subfolder("dir").unwrap().into(), name: "dump.rdb".into() },
            rng,
            threads,
            writer,
            now,
            steps: Vec::new(),
            replica,
            wire: None,
        }
    }

    /// Runs until the clients have sent everything, or a failing log has refused them for long.
    pub fn work(&mut self) {
        let (mut refusals, link_at) = (0, self.rng.usize(..2) * self.rng.usize(..300));
        for round in 0..20_000 {
            refusals += usize::from(self.outputs.log.is_failing());
            if refusals > 400 || self.requests.iter().all(VecDeque::is_empty) {
                return;
            }
            let log = &self.outputs.log;
            match self.rng.u16(..1000) {
                _ if round == link_at => self.link(),
                0..2 => self.save(true, log.is_open()),
                2..4 => self.save(false, true),
                4..40 if log.status().needs_snapshot => self.save(false, true),
                40 => self.switch_log_off(),
                _ => self.act(),
            }
        }
        let left: Vec<_> = self
            .requests
            .iter()
            .map(|left| left.front().map(|next| next.escape_ascii().to_string()))
            .collect();
        panic!(
            "the clients are stuck before {left:?}, with {} batches in flight",
            self.threads.in_flight
        );
    }

    /// Takes one small step that some thread could take.
    fn act(&mut self) {
        let (thread, client) = (self.rng.usize(..THREADS), self.rng.usize(..CLIENTS));
        let session = &self.threads.sessions[client];
        let may_submit = self.threads.in_flight < 2 * THREADS
            && self.threads.barrier.is_none()
            && !self.outputs.log.is_failing();
        self.threads.clock.0 += i64::from(self.rng.u8(..10) == 0);
        match self.rng.u8(..100) {
            0..25 if may_submit => self.submit_requests(thread),
            25..30 if may_submit && !session.is_idle() && !session.is_in_batch() => {
                self.note(Step::Timeout(client));
                self.threads.submit_timeout(thread, client);
            }
            30 if may_submit => {
                let shard = self.rng.usize(..self.threads.engine.shards);
                self.submit_task(Reach::Shard(shard), Box::new(|db| _ = db.upkeep(1)));
            }
            31..37 => self.write_log(),
            37..42 => {
                let bytes = self.rng.usize(..2000);
                self.feed_replica(bytes);
            }
            _ => self.take_turn(),
        }
    }

    fn note(&mut self, step: Step) {
        self.steps.push((self.threads.clock.0, step));
    }

    fn submit_requests(&mut self, thread: usize) {
        self.threads.collect_pushes();
        let mut offers = Vec::new();
        for (client, requests) in self.requests.iter().enumerate().skip(thread).step_by(THREADS) {
            if self.threads.sessions[client].is_idle() && !requests.is_empty() {
                let pipeline = requests.iter().take(self.rng.usize(1..8));
                offers.push((client, pipeline.flatten().copied().collect::<Vec<u8>>()));
            }
        }
        if let Some(index) = offers.iter().position(|(client, _)| self.threads.at_barrier[*client])
        {
            offers = vec![offers.swap_remove(index)];
        }
        if offers.is_empty() {
            return;
        }
        let taken = self.threads.submit_requests(thread, &offers);
        for ((client, _), mut bytes) in offers.iter().zip(taken.clone()) {
            while let Some(request) = self.requests[*client].pop_front_if(|it| it.len() <= bytes) {
                bytes -= request.len();
            }
        }
        self.note(Step::Requests(offers, taken));
        // A batch that needs no shard is back at once.
        while self.threads.answer().is_some() {}
    }

    fn submit_task(&mut self, reach: Reach, task: Task) {
        while self.threads.barrier.is_some() {
            self.take_turn();
        }
        self.note(Step::Upkeep);
        self.threads.submit_task(self.rng.usize(..THREADS), reach, task);
    }

    fn take_turn(&mut self) {
        let thread = self.rng.usize(..THREADS);
        self.threads.workers[thread].favour(self.rng.usize(..self.threads.engine.shards));
        self.threads.drive(thread, 1, &mut self.outputs);
        let has_committed = std::mem::take(&mut self.outputs.has_committed);
        while let Some(batch) = self.threads.answer() {
            if has_committed {
                self.record.commit(
                    &batch,
                    &self.outputs.log,
                    self.outputs.node.lock().history().end().offset,
                );
            }
        }
    }

    fn settle(&mut self) {
        while self.threads.in_flight > 0 {
            self.take_turn();
        }
    }

    /// Runs a task at its place in the order, while other things go on.
    fn run<T: Send + 'static>(
        &mut self,
        reach: Reach,
        work: impl FnOnce(&mut Executor) -> T + Send + 'static,
    ) -> T {
        let (sender, result) = crossbeam_channel::bounded(1);
        self.submit_task(reach, Box::new(move |db| _ = sender.send(work(db))));
        loop {
            match result.try_recv() {
                Ok(result) => return result,
                Err(_) => self.act(),
            }
        }
    }

    fn write_log(&mut self) {
        self.now += Duration::from_millis(300);
        self.writer.round(self.now);
        self.record.observe(&self.outputs.log);
    }

    /// Returns the snapshot, and the number of steps that it holds.
    fn cut(
        &mut self,
        at_cut: impl FnOnce(&Outputs) -> Aux + Send + 'static,
    ) -> (Snapshot, Preface, usize) {
        let (snapshot, sinks) = Snapshot::new(self.threads.engine.shards, true);
        let (outputs, engine, steps) =
            (self.outputs.clone(), self.threads.engine.clone(), self.steps.len() + 1);
        self.record.expect_cut(steps);
        let preface = self.run(Reach::Everything, move |db| {
            let aux = at_cut(&outputs);
            db.begin_snapshot(sinks, !aux.is_empty());
            Preface { aux, libraries: engine.scripts.libraries() }
        });
        (snapshot, preface, steps)
    }

    fn slice(&mut self, shard: usize) -> io::Result<()> {
        self.run(Reach::Shard(shard), |db| db.save_some(SLICE_BUDGET));
        Ok(())
    }

    /// With `logs`, the log goes on or starts at the cut.
    fn save(&mut self, is_save: bool, logs: bool) {
        let log = self.outputs.log.clone();
        let set = log.store().new_file_set(self.threads.engine.shards);
        let (snapshot, preface, steps) = self.cut(move |outputs| {
            if logs {
                outputs.log.begin_segment(set);
            }
            outputs.node.lock().saved_fields()
        });
        let dump = self.dump.clone();
        let role = if is_save {
            Role::Save { dump: &dump, is_followed_by_log: logs }
        } else {
            Role::LogBase
        };
        let written =
            snapshot.write_set(log.store(), set, role, &preface, |shard| self.slice(shard));
        if is_save {
            self.record.dump(steps, written.is_ok());
        }
        match written.map(|written| log.adopt(written)) {
            Err(_) => self.run(Reach::Everything, |db| db.abandon_snapshot()),
            Ok(outcome) => {
                while outcome.is_empty() {
                    self.act();
                }
                if outcome.recv().unwrap().is_ok() {
                    self.record.adopt(steps, logs && !log.status().needs_snapshot);
                }
            }
        }
        log.store().sweep(set);
    }

    /// In the server this is a barrier, so no batch is under way.
    fn switch_log_off(&mut self) {
        self.settle();
        self.outputs.log.retire();
        self.record.close();
    }

    fn link(&mut self) {
        self.settle();
        let (client, mut announced) =
            (Client::new(REPLICA_ID, Mode::default()), Announcement::default());
        for capability in ["psync2", "shardwell"] {
            announced.hear(b"capa", capability.as_bytes()).unwrap();
        }
        let (id, next_byte) = self
            .replica
            .point()
            .map_or(("?".into(), -1), |at| (at.id.to_string(), at.offset as i64 + 1));
        let psync = Psync { id: id.as_bytes(), next_byte, is_failover: false };
        let node = self.outputs.node.clone();
        node.lock().attach(&client, "127.0.0.1", &announced, Some(psync)).unwrap();
        let format = node.lock().claim_snapshot(REPLICA_ID);
        if let Some(format) = format {
            let (snapshot, preface, _) = self.cut(move |outputs| outputs.node.lock().cut(format));
            let spool = SimulatedDisk::new(0);
            snapshot
                .write_merged(&*spool.create("sync").unwrap(), &preface, |shard| self.slice(shard))
                .unwrap();
            let file: Arc<[u8]> = spool.bytes("sync")[..].into();
            node.lock().offer(&file, file.len() as u64, file.first_chunk().unwrap());
        } else {
            self.replica.point().unwrap().id = node.lock().history().end().id;
        }
        self.wire = Some(VecDeque::new());
        self.feed_replica(0);
    }

    fn feed_replica(&mut self, bytes: usize) {
        let (Some(wire), now_ms) = (&mut self.wire, self.threads.clock.0) else { return };
        loop {
            let mut out = Vec::new();
            match self.outputs.node.lock().next_output(REPLICA_ID, &mut out).unwrap() {
                Output::Notice => {}
                Output::Snapshot(file, range) => {
                    assert_eq!(range, 0..file.len() as u64);
                    self.replica.load(&file, now_ms);
                }
                Output::Stream(_) if !out.is_empty() => wire.extend(out),
                _ => break,
            }
        }
        self.replica.receive(&wire.drain(..bytes.min(wire.len())).collect::<Vec<_>>(), now_ms);
    }

    /// After this, the files and the replica have everything.
    pub fn stop_cleanly(&mut self) {
        self.requests.iter_mut().for_each(VecDeque::clear);
        self.settle();
        let log = self.outputs.log.clone();
        if self.rng.bool() || !log.is_open() || log.status().needs_snapshot {
            self.save(true, log.is_open());
            self.settle();
        } else {
            let synced = log.sync();
            self.write_log();
            synced.try_recv().unwrap().unwrap();
            log.store()
                .leave_note(log.appended(), self.outputs.node.lock().saved_fields())
                .unwrap();
        }
        self.feed_replica(usize::MAX);
    }

    pub(super) fn crash(mut self, coverage: &mut Coverage) -> Life {
        let arrived =
            self.replica.point().filter(|_| self.wire.is_some()).map(|point| point.offset);
        // The network goes on to the end of a batch.
        let replicated = arrived.map(|arrived| {
            let (offset, steps) = self.record.batch_end(arrived);
            self.feed_replica((offset - arrived) as usize);
            steps
        });
        let node = self.outputs.node.lock();
        coverage.full_syncs += node.stats.full_syncs as usize;
        coverage.resumed_syncs += node.stats.resumed as usize;
        coverage.promised_steps += self.record.promised;
        coverage.saves += usize::from(self.record.dumped().is_some());
        let Self { steps, record, replica, threads, .. } = self;
        Life { steps, record, replica, replicated, now_ms: threads.clock.0 }
    }
}
