//! An engine whose threads are simulated: every step that one could take is taken by the test.

use crate::log::Log;
use fastrand::Rng;
use shardwell_engine::{
    Batch, Client, Clock, CommandTable, Dataset, Engine, Host, Is, Mode, Planning, Reach, Rules,
    Session, Stop, Task, Unrestricted, Worker, command_table,
};
use shardwell_resp::Reply;
use shardwell_rig::{encode, words};
use std::cell::Cell;
use std::sync::{Arc, LazyLock, Mutex};

static COMMANDS: LazyLock<CommandTable> = LazyLock::new(command_table);

/// Something that takes a place in the order.
#[derive(Debug)]
pub enum Step {
    /// What some clients have sent. A batch may take only part of each.
    Requests(Vec<(usize, Vec<u8>)>),
    /// One client's requests, of which the first is a barrier.
    Barrier(usize, Vec<u8>),
    Timeout(usize),
    /// This many rounds of the sampler, one on each shard in turn.
    Upkeep(usize),
}

/// Batches that have run, each with the thread that planned it.
type Finished = Arc<Mutex<Vec<(usize, Box<Batch>)>>>;

impl Step {
    /// A batch in which each of the clients sends its commands.
    pub fn of(offers: &[(usize, &[&str])]) -> Self {
        let bytes = |lines: &[&str]| lines.iter().flat_map(|line| encode(&words(line))).collect();
        Self::Requests(offers.iter().map(|(client, lines)| (*client, bytes(lines))).collect())
    }
}

#[derive(Default)]
pub struct Time {
    now_ms: i64,
    pub nanos: Cell<u64>,
    /// How far each reading moves it on.
    pub tick_nanos: u64,
}

impl Clock for Time {
    fn now_ms(&self) -> i64 {
        self.now_ms
    }

    fn nanos(&self) -> u64 {
        self.nanos.replace(self.nanos.get() + self.tick_nanos)
    }
}

pub struct World {
    pub engine: Arc<Engine>,
    threads: Vec<Worker>,
    clients: Vec<(Session, Reply)>,
    /// Whether each client's next request is a barrier.
    pub awaits_barrier: Vec<bool>,
    finished: Finished,
    pub clock: Time,
    pub log: Log,
    pub in_flight: usize,
}

impl World {
    pub fn new(shards: usize, threads: usize, clients: usize, rules: Rules, seed: u64) -> Self {
        let engine = Engine::new(Dataset::new(shards, 16, seed), &COMMANDS, rules);
        let client = |id| (Session::new(Client::new(id as u64, Mode::default())), Reply::default());
        let finished = Finished::default();
        let worker = |thread| {
            let finished = Arc::clone(&finished);
            Worker::new(&engine, move |batch| finished.lock().unwrap().push((thread, batch)))
        };
        Self {
            threads: (0..threads).map(worker).collect(),
            clients: (1..=clients).map(client).collect(),
            awaits_barrier: vec![false; clients],
            engine,
            finished,
            clock: Time::default(),
            log: Log::default(),
            in_flight: 0,
        }
    }

    pub fn speak_resp3(&mut self, client: usize) {
        let mode = Mode::default().with(Is::Resp3, true);
        self.clients[client].0 = Session::new(Client::new(client as u64 + 1, mode));
    }

    pub fn session(&mut self, client: usize) -> &mut Session {
        &mut self.clients[client].0
    }

    /// Sends one client's commands in a batch of their own. Returns what it gets, on one line.
    pub fn call(&mut self, client: usize, now_ms: i64, lines: &[&str]) -> String {
        self.stamp(0, now_ms, &Step::of(&[(client, lines)]));
        self.run_to_the_end();
        self.take_output(client)
    }

    pub fn take_output(&mut self, client: usize) -> String {
        let mut output = std::mem::take(&mut self.clients[client].1);
        String::from_utf8_lossy(output.flatten()).replace("\r\n", " ").trim_end().into()
    }

    pub fn is_idle(&self, client: usize) -> bool {
        self.clients[client].0.is_idle()
    }

    pub fn is_blocked(&self, client: usize) -> bool {
        let session = &self.clients[client].0;
        !session.is_in_batch() && session.client().is_blocked()
    }

    pub fn is_quiet(&self) -> bool {
        self.in_flight == 0 && (0..self.clients.len()).all(|client| self.is_idle(client))
    }

    /// Plans and stamps a step. Returns how many bytes it took of each client, or nothing if a
    /// barrier is under way.
    pub fn stamp(
        &mut self,
        thread: usize,
        now_ms: i64,
        step: &Step,
    ) -> Option<Vec<(usize, usize)>> {
        self.clock.now_ms = now_ms;
        match step {
            Step::Requests(offers) => return self.plan(thread, offers, false),
            Step::Barrier(client, bytes) => {
                return self.plan(thread, &[(*client, bytes.clone())], true);
            }
            Step::Timeout(client) => {
                let session = &self.clients[*client].0;
                let (reach, client) =
                    (Reach::Shards(session.awaited_shards(&self.engine)), session.client().clone());
                self.submit_task(thread, reach, Box::new(move |db| _ = db.unblock(&client, None)))?;
            }
            Step::Upkeep(rounds) => {
                for round in 0..*rounds {
                    let reach = Reach::Shard(round % self.engine.shards);
                    self.submit_task(thread, reach, Box::new(|db| _ = db.upkeep(1)))?;
                }
            }
        }
        Some(Vec::new())
    }

    fn plan(
        &mut self,
        thread: usize,
        offers: &[(usize, Vec<u8>)],
        is_barrier: bool,
    ) -> Option<Vec<(usize, usize)>> {
        let worker = &mut self.threads[thread];
        let (mut batch, mut taken) = (worker.begin(is_barrier)?, Vec::new());
        batch.set_alone(offers.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() % 8 == 0);
        let host = &mut Host { clock: &self.clock, policy: &Unrestricted, sink: &mut self.log };
        for (client, bytes) in offers {
            let (session, start) = (&mut self.clients[*client].0, batch.input.len());
            if session.is_idle() {
                batch.input.extend(bytes);
                let (range, planning) =
                    (start..batch.input.len(), Planning { token: *client, restricted: false });
                let planned = worker.plan(&mut batch, session, range, planning, host);
                self.awaits_barrier[*client] = planned.stop == Stop::Barrier;
                taken.push((*client, planned.end - start));
            }
        }
        self.submit(thread, batch);
        Some(taken)
    }

    fn submit_task(&mut self, thread: usize, reach: Reach, task: Task) -> Option<()> {
        let worker = &mut self.threads[thread];
        let mut batch = worker.begin(false)?;
        worker.plan_task(&mut batch, reach, task);
        self.submit(thread, batch);
        Some(())
    }

    fn submit(&mut self, thread: usize, batch: Box<Batch>) {
        self.in_flight += 1;
        let answered = self.threads[thread].submit(batch, &self.clock);
        self.finished.lock().unwrap().extend(answered.map(|batch| (thread, batch)));
    }

    /// Takes one step that a thread could take next.
    pub fn make_progress(&mut self, thread: usize, rng: &mut Rng) {
        let finished = self.finished.lock().unwrap().len();
        match rng.u8(..6) {
            0 if finished > 0 => self.answer(rng.usize(..finished)),
            1 => self.collect_pushes(rng.usize(..self.clients.len())),
            _ => {
                self.threads[thread].favour(rng.usize(..self.engine.shards));
                if rng.bool() {
                    self.threads[thread].help();
                }
                self.drive(thread, 1);
            }
        }
    }

    fn drive(&mut self, thread: usize, turns: usize) {
        let host = &mut Host { clock: &self.clock, policy: &Unrestricted, sink: &mut self.log };
        self.threads[thread].drive(host, turns);
    }

    /// With the first thread alone, and no delays.
    pub fn run_to_the_end(&mut self) {
        self.drive(0, usize::MAX);
        while !self.finished.lock().unwrap().is_empty() {
            self.answer(0);
        }
        (0..self.clients.len()).for_each(|client| self.collect_pushes(client));
    }

    fn answer(&mut self, index: usize) {
        let (thread, mut batch) = self.finished.lock().unwrap().remove(index);
        for segment in 0..batch.segments() {
            let (session, output) = &mut self.clients[batch.token(segment)];
            if let Some(bytes) = batch.replies(segment, session, &self.engine, u64::MAX, output) {
                output.raw(bytes);
            }
        }
        self.in_flight -= 1;
        self.threads[thread].recycle(batch);
    }

    fn collect_pushes(&mut self, client: usize) {
        let (session, output) = &mut self.clients[client];
        session.collect_pushes(&self.engine, u64::MAX, output);
    }

    /// All that each client has been sent.
    pub fn outputs(&mut self) -> Vec<Vec<u8>> {
        (0..self.clients.len()).for_each(|client| self.collect_pushes(client));
        self.clients.iter_mut().map(|(_, output)| output.flatten().to_vec()).collect()
    }
}
