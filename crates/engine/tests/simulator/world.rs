//! An engine whose threads are simulated: every step that one could take is taken by the test.

use fastrand::Rng;
use shardwell_engine::{
    Batch, Client, CommandTable, Dataset, Driver, Engine, Host, Is, Mode, Planner, Planning, Reach,
    Rules, Session, Task, Turn,
};
use shardwell_resp::Reply;
use std::sync::{Arc, LazyLock};

static COMMANDS: LazyLock<&CommandTable> = LazyLock::new(|| CommandTable::with(&[]));

/// Something that takes a place in the order.
#[derive(Debug)]
pub enum Step {
    /// What some clients have sent. The planner may take only part of each.
    Requests(Vec<(usize, Vec<u8>)>),
    Timeout(usize),
    /// This many rounds of the sampler, one on each shard in turn.
    Upkeep(usize),
}

#[derive(Default)]
struct OutgoingPush {
    #[expect(clippy::vec_box, reason = "batches come back in their boxes")]
    finished: Vec<Box<Batch>>,
}

impl Host for OutgoingPush {
    fn now_ms(&self) -> i64 {
        0
    }

    fn nanos(&self) -> u64 {
        0
    }

    fn finished(&mut self, batch: Box<Batch>) {
        self.finished.push(batch);
    }
}

pub struct World {
    engine: Arc<Engine>,
    threads: Vec<(Planner, Driver)>,
    clients: Vec<(Session, Reply)>,
    /// Turns that their threads have stamped and not yet sent.
    unsent: Vec<(usize, Turn)>,
    post: OutgoingPush,
    pub in_flight: usize,
}

impl World {
    pub fn new(shards: usize, threads: usize, clients: usize, rules: Rules, seed: u64) -> Self {
        let engine = Engine::new(Dataset::new(shards, 16, seed), &COMMANDS, rules);
        let client =
            |id| (Session::new(Client::new(id as u64, Mode::default(), ())), Reply::default());
        Self {
            threads: (0..threads).map(|home| Planner::new(&engine, home)).collect(),
            clients: (1..=clients).map(client).collect(),
            engine,
            unsent: Vec::new(),
            post: OutgoingPush::default(),
            in_flight: 0,
        }
    }

    pub fn speak_resp3(&mut self, client: usize) {
        let mode = Mode::default().with(Is::Resp3, true);
        self.clients[client].0 = Session::new(Client::new(client as u64 + 1, mode, ()));
    }

    pub fn is_idle(&self, client: usize) -> bool {
        self.clients[client].0.is_idle()
    }

    pub fn is_waiting(&self, client: usize) -> bool {
        !self.is_idle(client) && !self.clients[client].0.is_in_batch()
    }

    pub fn is_quiet(&self) -> bool {
        self.in_flight == 0 && (0..self.clients.len()).all(|client| self.is_idle(client))
    }

    /// Plans and stamps a step. Returns how many bytes it took of each client.
    pub fn stamp(&mut self, thread: usize, now_ms: i64, step: &Step) -> Vec<(usize, usize)> {
        let mut taken = Vec::new();
        match step {
            Step::Requests(offers) => {
                let planner = &mut self.threads[thread].0;
                let mut batch = planner.begin().unwrap();
                batch
                    .set_alone(offers.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() % 4 == 0);
                batch.input.extend(offers.iter().flat_map(|(_, bytes)| bytes));
                let mut start = 0;
                for (client, bytes) in offers {
                    let (session, planning) = (
                        &mut self.clients[*client].0,
                        Planning { token: *client, restricted: false },
                    );
                    if session.is_idle() {
                        let planned = planner.plan(
                            &mut batch,
                            session,
                            start..start + bytes.len(),
                            planning,
                            &mut self.post,
                        );
                        taken.push((*client, planned.end - start));
                    }
                    start += bytes.len();
                }
                self.submit(thread, now_ms, batch);
            }
            Step::Timeout(client) => {
                let client = self.clients[*client].0.client().clone();
                self.submit_task(
                    thread,
                    now_ms,
                    Reach::Everything,
                    Box::new(move |db| _ = db.unblock(&client, None)),
                );
            }
            Step::Upkeep(rounds) => {
                for round in 0..*rounds {
                    self.submit_task(
                        thread,
                        now_ms,
                        Reach::Shard(round % self.engine.shards),
                        Box::new(|db| _ = db.upkeep(1)),
                    );
                }
            }
        }
        taken
    }

    fn submit_task(&mut self, thread: usize, now_ms: i64, reach: Reach, task: Task) {
        let planner = &mut self.threads[thread].0;
        let mut batch = planner.begin().unwrap();
        planner.plan_task(&mut batch, reach, task);
        self.submit(thread, now_ms, batch);
    }

    fn submit(&mut self, thread: usize, now_ms: i64, batch: Box<Batch>) {
        self.in_flight += 1;
        let answered = self.threads[thread]
            .0
            .stamp(batch, now_ms, |parcel| self.unsent.push((thread, parcel)));
        self.post.finished.extend(answered);
    }

    /// Takes one step that a thread, or the channels between them, could take next.
    pub fn make_progress(&mut self, thread: usize, rng: &mut Rng) {
        match rng.u8(..8) {
            0..3 if !self.unsent.is_empty() => {
                let (sender, parcel) = self.unsent.swap_remove(rng.usize(..self.unsent.len()));
                self.threads[sender].1.send(parcel);
            }
            3 if !self.post.finished.is_empty() => {
                self.answer(rng.usize(..self.post.finished.len()))
            }
            4 => self.collect_pushes(rng.usize(..self.clients.len())),
            _ => {
                let driver = &mut self.threads[thread].1;
                driver.favour(rng.usize(..self.engine.shards));
                driver.drive(&mut self.post, 1);
            }
        }
    }

    pub fn swap_two_turns(&mut self, rng: &mut Rng) {
        rng.shuffle(&mut self.unsent);
        if let Some(((_, first), others)) = self.unsent.split_first_mut() {
            others.iter_mut().any(|(_, other)| first.swap_turns(other));
        }
    }

    /// Leaves all stamped parcels with a thread, which takes no turn.
    pub fn send_and_stall(&mut self, thread: usize) {
        self.unsent.drain(..).for_each(|(_, parcel)| self.threads[thread].1.send(parcel));
    }

    /// With one thread and no delays.
    pub fn run_to_the_end(&mut self) {
        self.send_and_stall(0);
        self.threads[0].1.drive(&mut self.post, usize::MAX);
        while !self.post.finished.is_empty() {
            self.answer(0);
        }
        (0..self.clients.len()).for_each(|client| self.collect_pushes(client));
    }

    fn answer(&mut self, index: usize) {
        let mut batch = self.post.finished.remove(index);
        for segment in 0..batch.segments() {
            let (session, output) = &mut self.clients[batch.token(segment)];
            if let Some(bytes) = batch.replies(segment, session, &self.engine, u64::MAX, output) {
                output.raw(bytes);
            }
        }
        self.in_flight -= 1;
        self.threads[batch.home()].0.recycle(batch);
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
