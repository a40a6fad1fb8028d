//! A loop without its sockets: it plans, stamps, runs and joins batches as the server's loops do.

use crossbeam_channel::Receiver;
use shardwell_engine::{
    Batch, Client, Engine, Host, ManualClock, Mode, Planning, Session, Unrestricted,
};
use shardwell_resp::Reply;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// As in the server.
const IN_FLIGHT: usize = 2;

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
    worker: shardwell_engine::Worker,
    inbox: Receiver<Box<Batch>>,
    /// How many connections a batch has requests of.
    connections: usize,
    sessions: Vec<Session>,
    idle: Vec<usize>,
    out: Reply,
}

impl Worker {
    pub fn pair(engine: &Arc<Engine>, connections: usize) -> [Self; 2] {
        std::array::from_fn(|home| {
            let ((sender, inbox), count) =
                (crossbeam_channel::unbounded(), IN_FLIGHT * connections);
            let session = |id| Session::new(Client::new(id as u64, Mode::default(), ()));
            Self {
                engine: Arc::clone(engine),
                worker: shardwell_engine::Worker::new(engine, move |batch| {
                    drop(sender.send(batch))
                }),
                inbox,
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
            self.worker.drive(
                &mut Host { clock: &ManualClock(0), policy: &Unrestricted, sink: &mut Vec::new() },
                usize::MAX,
            );
            while let Ok(batch) = self.inbox.try_recv() {
                self.answer(batch);
            }
        }
    }

    /// Returns how long the stamp took.
    fn submit<'a>(&mut self, requests: impl Iterator<Item = &'a Vec<u8>>) -> Duration {
        let mut batch = self.worker.begin(false).expect("there is no barrier");
        for bytes in requests {
            let (token, first) = (self.idle.pop().expect("a session is idle"), batch.input.len());
            batch.input.extend_from_slice(bytes);
            let (range, planning) =
                (first..batch.input.len(), Planning { token, restricted: false });
            let session = &mut self.sessions[token];
            self.worker.plan(
                &mut batch,
                session,
                range,
                planning,
                &mut Host { clock: &ManualClock(0), policy: &Unrestricted, sink: &mut Vec::new() },
            );
        }
        let began = Instant::now();
        self.worker.submit(batch, &ManualClock(0));
        began.elapsed()
    }

    fn answer(&mut self, mut batch: Box<Batch>) {
        for segment in 0..batch.segments() {
            let token = batch.token(segment);
            let session = &mut self.sessions[token];
            std::hint::black_box(batch.replies(segment, session, &self.engine, 0, &mut self.out));
            self.out.clear(usize::MAX);
            self.idle.push(token);
        }
        self.worker.recycle(batch);
    }
}
