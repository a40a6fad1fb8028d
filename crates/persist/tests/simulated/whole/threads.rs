//! An engine whose threads are simulated: the test takes every turn that one of them could take.

use crossbeam_channel::{Receiver, Sender};
use shardwell_engine::{Batch, Client, CommandTable, Engine, Host, ManualClock, Mode, Planning};
use shardwell_engine::{
    Reach, Rules, Session, Sink, Stop, Task, Unrestricted, Worker, command_table,
};
use shardwell_persist::Data;
use shardwell_resp::Reply;
use std::sync::{Arc, LazyLock};

pub const DATABASES: usize = 16;
pub const CLIENTS: usize = 4;
/// A batch's input starts with the number of its step, which is no part of any request.
const LABEL_BYTES: usize = size_of::<usize>();

static COMMANDS: LazyLock<CommandTable> = LazyLock::new(command_table);

/// Something that takes a place in the order.
#[derive(Debug)]
pub enum Step {
    /// What some clients have sent. Also how many bytes of each the batch took.
    Requests(Vec<(usize, Vec<u8>)>, Vec<usize>),
    Timeout(usize),
    /// A task that changes nothing which a client can see.
    Upkeep,
}

pub struct Threads {
    pub engine: Arc<Engine>,
    pub workers: Vec<Worker>,
    pub sessions: Vec<Session>,
    pub clock: ManualClock,
    home: Sender<Box<Batch>>,
    finished: Receiver<Box<Batch>>,
    pub in_flight: usize,
    /// The clients whose next request is a barrier, and the step of the one that is under way.
    pub at_barrier: Vec<bool>,
    pub barrier: Option<usize>,
    steps: usize,
}

/// A batch that has run.
pub struct Finished {
    /// How many steps there are up to its own.
    pub steps: usize,
    pub log_position: u64,
}

fn connect(client: usize) -> Session {
    Session::new(Client::new(client as u64 + 1, Mode::default()))
}

impl Threads {
    pub fn new(data: Data, rules: Rules, threads: usize) -> Self {
        let engine = Engine::new(data.dataset, &COMMANDS, rules);
        engine.scripts.replace_libraries(&data.libraries).unwrap();
        let (home, finished) = crossbeam_channel::unbounded();
        let worker = |home: Sender<_>| Worker::new(&engine, move |batch| home.send(batch).unwrap());
        let workers = std::iter::repeat_n(home.clone(), threads).map(worker).collect();
        let (sessions, clock) = ((0..CLIENTS).map(connect).collect(), ManualClock(0));
        Self {
            engine,
            workers,
            sessions,
            clock,
            home,
            finished,
            in_flight: 0,
            at_barrier: vec![false; CLIENTS],
            barrier: None,
            steps: 0,
        }
    }

    /// Plans and stamps requests, or one client's barrier. Returns how many bytes it took of each offer.
    pub fn submit_requests(&mut self, thread: usize, offers: &[(usize, Vec<u8>)]) -> Vec<usize> {
        let mut batch = self.begin(thread, self.at_barrier[offers[0].0]);
        let host = &mut Host { clock: &self.clock, policy: &Unrestricted, sink: &mut Vec::new() };
        batch.input.extend(offers.iter().flat_map(|(_, bytes)| bytes));
        let mut end = LABEL_BYTES;
        let plan = |(client, bytes): &(usize, Vec<u8>)| {
            let (start, planning) = (end, Planning { token: *client, restricted: false });
            end += bytes.len();
            let session = &mut self.sessions[*client];
            let planned =
                self.workers[thread].plan(&mut batch, session, start..end, planning, host);
            self.at_barrier[*client] = planned.stop == Stop::Barrier;
            planned.end - start
        };
        let taken = offers.iter().map(plan).collect();
        self.submit(thread, batch);
        taken
    }

    pub fn submit_task(&mut self, thread: usize, reach: Reach, task: Task) {
        let mut batch = self.begin(thread, false);
        self.workers[thread].plan_task(&mut batch, reach, task);
        self.submit(thread, batch);
    }

    pub fn submit_timeout(&mut self, thread: usize, client: usize) {
        let client = self.sessions[client].client().clone();
        self.submit_task(
            thread,
            Reach::Everything,
            Box::new(move |db| _ = db.unblock(&client, None)),
        );
    }

    fn begin(&mut self, thread: usize, is_barrier: bool) -> Box<Batch> {
        self.steps += 1;
        self.barrier = is_barrier.then_some(self.steps);
        let mut batch = self.workers[thread].begin(is_barrier).unwrap();
        batch.input.extend(self.steps.to_le_bytes());
        batch
    }

    fn submit(&mut self, thread: usize, batch: Box<Batch>) {
        self.in_flight += 1;
        if let Some(batch) = self.workers[thread].submit(batch, &self.clock) {
            self.home.send(batch).unwrap();
        }
    }

    pub fn drive(&mut self, thread: usize, turns: usize, sink: &mut dyn Sink) {
        self.workers[thread]
            .drive(&mut Host { clock: &self.clock, policy: &Unrestricted, sink }, turns);
    }

    /// Answers a batch that has run, if there is one. Other tests look at the replies.
    pub fn answer(&mut self) -> Option<Finished> {
        let (mut batch, out) = (self.finished.try_recv().ok()?, &mut Reply::default());
        for segment in 0..batch.segments() {
            batch.replies(
                segment,
                &mut self.sessions[batch.token(segment)],
                &self.engine,
                u64::MAX,
                out,
            );
        }
        self.in_flight -= 1;
        let steps = usize::from_le_bytes(*batch.input.first_chunk().unwrap());
        self.barrier.take_if(|barrier| *barrier == steps);
        Some(Finished { steps, log_position: batch.log_position() })
    }

    /// Lets clients see the replies of their blocked commands.
    pub fn collect_pushes(&mut self) {
        for session in self.sessions.iter_mut().filter(|session| !session.is_in_batch()) {
            session.collect_pushes(&self.engine, u64::MAX, &mut Reply::default());
        }
    }

    /// Runs a step to its end, with the first thread alone.
    pub fn run_alone(&mut self, now_ms: i64, step: &Step) {
        self.clock.0 = now_ms;
        match step {
            Step::Requests(offers, taken) => {
                assert_eq!(
                    self.submit_requests(0, offers),
                    *taken,
                    "one shard took other requests"
                );
            }
            Step::Timeout(client) => self.submit_timeout(0, *client),
            Step::Upkeep => self.submit_task(0, Reach::Shard(0), Box::new(|_| {})),
        }
        self.drive(0, usize::MAX, &mut Vec::new());
        while self.answer().is_some() {}
        self.collect_pushes();
    }
}
