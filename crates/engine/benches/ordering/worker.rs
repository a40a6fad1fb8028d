//! A loop without its sockets: it plans, stamps, runs and joins batches as the server's loops do.

use crossbeam_channel::{Receiver, Sender};
use shardwell_engine::{Batch, Client, Driver, Engine, Host, Mode, Planner, Planning, Session};
use shardwell_resp::Reply;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// As in the server.
const IN_FLIGHT: usize = 2;

struct Homes {
    senders: Vec<Sender<Box<Batch>>>,
    started: Instant,
}

impl Host for Homes {
    fn now_ms(&self) -> i64 {
        self.started.elapsed().as_millis() as i64
    }

    fn nanos(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }

    fn finished(&mut self, batch: Box<Batch>) {
        // A thread whose time is up has had all its batches back.
        self.senders[batch.home()].send(batch).expect("the batch's thread is waiting for it");
    }
}

/// What a worker did in one round.
#[derive(Default)]
pub struct Work {
    pub batches: usize,
    pub stamping: Duration,
    /// This includes any wait for the other thread.
    pub spent: Duration,
}

#[repr(align(128))]
pub struct Worker {
    engine: Arc<Engine>,
    planner: Planner,
    driver: Driver,
    homes: Homes,
    inbox: Receiver<Box<Batch>>,
    /// How many connections a batch has requests of.
    connections: usize,
    sessions: Vec<Session>,
    idle: Vec<usize>,
    out: Reply,
}

impl Worker {
    pub fn pair(engine: &Arc<Engine>, connections: usize) -> [Self; 2] {
        let (channels, started) =
            ([(); 2].map(|()| crossbeam_channel::unbounded()), Instant::now());
        let senders: Vec<_> = channels.iter().map(|(sender, _)| sender.clone()).collect();
        std::array::from_fn(|home| {
            let ((planner, driver), count) = (Planner::new(engine, home), IN_FLIGHT * connections);
            let session = |id| Session::new(Client::new(id as u64, Mode::default(), ()));
            Self {
                engine: Arc::clone(engine),
                planner,
                driver,
                homes: Homes { senders: senders.clone(), started },
                inbox: channels[home].1.clone(),
                connections,
                sessions: (1..=count).map(|number| session(home * count + number)).collect(),
                idle: (0..count).collect(),
                out: Reply::default(),
            }
        })
    }

    /// Sends requests, each as one connection's, until they or the time run out.
    pub fn run<'a>(&mut self, requests: impl Iterator<Item = &'a Vec<u8>>, time: Duration) -> Work {
        let (began, mut work, mut requests) =
            (Instant::now(), Work::default(), requests.peekable());
        loop {
            work.spent = began.elapsed();
            if work.spent > time || requests.peek().is_none() {
                if self.idle.len() == self.sessions.len() {
                    return work;
                }
            } else if self.idle.len() >= self.connections {
                work.stamping += self.submit(requests.by_ref().take(self.connections));
                work.batches += 1;
            }
            self.driver.drive(&mut self.homes, usize::MAX);
            while let Ok(batch) = self.inbox.try_recv() {
                self.answer(batch);
            }
        }
    }

    /// Returns how long the stamp took.
    fn submit<'a>(&mut self, requests: impl Iterator<Item = &'a Vec<u8>>) -> Duration {
        let mut batch = self.planner.begin().expect("there is no barrier");
        for bytes in requests {
            let (token, first) = (self.idle.pop().expect("a session is idle"), batch.input.len());
            batch.input.extend_from_slice(bytes);
            let (range, planning) =
                (first..batch.input.len(), Planning { token, restricted: false });
            let session = &mut self.sessions[token];
            self.planner.plan(&mut batch, session, range, planning, &mut self.homes);
        }
        // The first turn leaves just after the lock is released, so this bounds the time held.
        let (now_ms, began, mut held) = (self.homes.now_ms(), Instant::now(), None);
        self.planner.stamp(batch, now_ms, |turn| {
            held.get_or_insert_with(|| began.elapsed());
            self.driver.send(turn);
        });
        held.unwrap_or_default()
    }

    fn answer(&mut self, mut batch: Box<Batch>) {
        for segment in 0..batch.segments() {
            let token = batch.token(segment);
            let session = &mut self.sessions[token];
            std::hint::black_box(batch.replies(segment, session, &self.engine, 0, &mut self.out));
            self.out.clear(usize::MAX);
            self.idle.push(token);
        }
        self.planner.recycle(batch);
    }
}
