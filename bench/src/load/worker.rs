//! One thread of a load.
//!
//! Invariant: at a fixed rate, a batch is sent when it is due whether or not earlier ones have been
//! answered, and its latency counts from when it was due. A stall thus shows in every request that
//! it delayed, not only in the one that met it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use mio::{Events, Interest, Poll, Token};

use super::replies::ReplyCounter;
use super::request::Request;
use super::transport::Transport;
use super::{Load, PATIENCE, Report};

/// The longest sleep, so that the end of the load is noticed.
const TICK: Duration = Duration::from_millis(10);

struct Batch {
    since: Instant,
    operations: u64,
    replies_owed: u32,
}

struct Connection {
    transport: Transport,
    counter: ReplyCounter,
    out: Vec<u8>,
    sent: usize,
    /// The bytes and replies at the end of `out` that wait for a first round trip.
    held: (usize, u32),
    batches: VecDeque<Batch>,
}

impl Connection {
    fn flush(&mut self) -> Result<()> {
        self.sent += self.transport.send(&self.out[self.sent..self.out.len() - self.held.0])?;
        if self.sent == self.out.len() {
            self.out.clear();
            self.sent = 0;
        }
        Ok(())
    }
}

pub struct Worker {
    load: Load,
    poll: Poll,
    /// Senders first, then subscribers.
    connections: Vec<Connection>,
    senders: usize,
    /// Each request as many times as its weight.
    wheel: Vec<usize>,
    rng: Rng,
    next_key: Box<dyn FnMut() -> u64 + Send>,
    operations_left: u64,
    in_flight: usize,
    messages: u64,
    report: Report,
}

impl Worker {
    /// Connects this thread's share of the load.
    pub fn connect(load: &Load, port: u16, thread: usize) -> Result<Worker> {
        let threads = load.threads as u64;
        let share = |total: u64| total / threads + u64::from((thread as u64) < total % threads);
        let senders = share(load.connections as u64) as usize;
        let poll = Poll::new()?;
        let mut connections = Vec::new();
        for index in 0..senders + load.subscribers {
            let mut transport = Transport::connect(port, load.tls.as_ref())?;
            let interest = Interest::READABLE | Interest::WRITABLE;
            poll.registry().register(&mut transport.socket, Token(index), interest)?;
            let (counter, out, batches) = Default::default();
            connections.push(Connection {
                transport,
                counter,
                out,
                sent: 0,
                held: (0, 0),
                batches,
            });
        }
        let weights = load.mix.iter().map(|(weight, _)| *weight).enumerate();
        let mut worker = Worker {
            load: load.clone(),
            poll,
            connections,
            senders,
            wheel: weights.flat_map(|(index, weight)| std::iter::repeat_n(index, weight)).collect(),
            rng: Rng::with_seed(!(thread as u64)),
            next_key: Box::new(load.keys.source(thread as u64, threads)),
            operations_left: share(load.operations),
            in_flight: 0,
            messages: 0,
            report: Report::new(),
        };
        worker.greet()?;
        Ok(worker)
    }

    /// Waits until the server has taken every connection on, so that the timed part has no set-up.
    fn greet(&mut self) -> Result<()> {
        let greetings = [self.load.greeting.clone(), Request::new("SUBSCRIBE channel", 0)];
        for (index, connection) in self.connections.iter_mut().enumerate() {
            greetings[usize::from(index >= self.senders)].write(&mut connection.out, || 0);
            connection.flush()?;
        }
        let (mut events, mut buffer) = (Events::with_capacity(256), [0; 1024]);
        let mut waiting = self.connections.len();
        while waiting > 0 {
            self.poll.poll(&mut events, Some(PATIENCE))?;
            ensure!(!events.is_empty(), "the server does not answer");
            for event in &events {
                let Connection { transport, counter, .. } = &mut self.connections[event.token().0];
                let count = |bytes: &[u8]| counter.feed(bytes).map(|n| waiting -= n as usize);
                transport.receive(&mut buffer, count)?;
            }
        }
        Ok(())
    }

    pub fn run(mut self, stop: &AtomicBool) -> Result<Report> {
        let (mut events, mut buffer) = (Events::with_capacity(256), vec![0; 256 << 10]);
        let batch_size = (self.load.pipeline * self.load.threads) as f64;
        let interval = self.load.rate.map(|rate| Duration::from_secs_f64(batch_size / rate));
        let start = Instant::now();
        let (mut due, mut turn, mut last_event) = (start, 0, start);
        if interval.is_none() {
            (0..self.senders).try_for_each(|index| self.send(index, start))?;
        }
        loop {
            let now = Instant::now();
            while let Some(interval) = interval
                && due <= now
            {
                self.send(turn, due)?;
                (due, turn) = (due + interval, (turn + 1) % self.senders);
            }
            if now - start >= self.load.duration || stop.load(Ordering::Relaxed) {
                self.operations_left = 0;
            }
            let delivered = self.messages >= self.report.operations * self.load.subscribers as u64;
            if self.operations_left == 0 && self.in_flight == 0 && delivered {
                break;
            }
            ensure!(now - last_event < PATIENCE, "the server stopped answering");

            let until_due = interval.map_or(TICK, |_| (due - now).min(TICK));
            let timeout = if self.load.spin { Duration::ZERO } else { until_due };
            self.poll.poll(&mut events, Some(timeout))?;
            for event in &events {
                last_event = now;
                if event.is_readable() {
                    self.receive(event.token().0, &mut buffer)?;
                }
                self.connections[event.token().0].flush()?;
            }
        }
        self.report.elapsed = start.elapsed();
        for connection in &self.connections {
            self.report.nulls += connection.counter.nulls;
            self.report.refusals += connection.counter.refusals;
        }
        Ok(self.report)
    }

    fn send(&mut self, index: usize, since: Instant) -> Result<()> {
        let operations = self.operations_left.min(self.load.pipeline as u64);
        if operations == 0 {
            return Ok(());
        }
        self.operations_left -= operations;
        let connection = &mut self.connections[index];
        let mut replies_owed = 0;
        for _ in 0..operations {
            let request = &self.load.mix[self.wheel[self.rng.usize(..self.wheel.len())]].1;
            request.write(&mut connection.out, &mut self.next_key);
            replies_owed += request.replies;
            connection.held = request.second_trip.unwrap_or_default();
        }
        connection.batches.push_back(Batch { since, operations, replies_owed });
        self.in_flight += 1;
        connection.flush()
    }

    fn receive(&mut self, index: usize, buffer: &mut [u8]) -> Result<()> {
        let Connection { transport, counter, batches, held, .. } = &mut self.connections[index];
        let mut replies = 0;
        transport.receive(buffer, |bytes| counter.feed(bytes).map(|count| replies += count))?;
        if index >= self.senders {
            self.messages += u64::from(replies);
            return Ok(());
        }
        let now = Instant::now();
        while let Some(batch) = batches.pop_front_if(|batch| batch.replies_owed <= replies) {
            replies -= batch.replies_owed;
            self.in_flight -= 1;
            self.report.record(now - batch.since, batch.operations);
        }
        match batches.front_mut() {
            Some(batch) => {
                batch.replies_owed -= replies;
                if batch.replies_owed <= held.1 {
                    *held = (0, 0);
                }
                Ok(())
            }
            None if self.load.rate.is_none() => self.send(index, now),
            None => Ok(()),
        }
    }
}
