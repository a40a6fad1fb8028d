//! A loop without its sockets: it polls, plans, drives and answers in the order of the server's.
//!
//! Each client sends its next pipeline as soon as it has all replies to the last.

use crate::loads::Traffic;
use crate::machine::{Account, Core, Message, StampClock};
use crate::timings::Activity;
use shardwell_engine::{
    Batch, Client, Engine, Host, Mode, Planning, Session, Unrestricted, Worker,
};
use shardwell_resp::Reply;
use std::collections::VecDeque;
use std::sync::Arc;

/// As in the server.
const MAX_IN_FLIGHT: usize = 2;
const EXTRA_TURNS: usize = 32;
const HELP_NANOS: u64 = 100_000;

struct Connection<'a> {
    session: Session,
    /// What is left to plan of its pipeline.
    input: &'a [u8],
}

pub struct EventLoop<'a> {
    core: &'a Core<'a>,
    engine: &'a Engine,
    traffic: &'a Traffic,
    worker: Worker,
    connections: Vec<Connection<'a>>,
    /// When the next pipelines come, and on which connections.
    arrivals: VecDeque<(u64, usize)>,
    ready: VecDeque<usize>,
    rng: fastrand::Rng,
    scratch: Reply,
}

impl<'a> EventLoop<'a> {
    pub fn run(core: &'a Core, engine: &'a Arc<Engine>, traffic: &'a Traffic, clients: usize) {
        let connect = |token| {
            let id = 1 + core.index * clients + token;
            let session = Session::new(Client::new(id as u64, Mode::default()));
            Connection { session, input: &[] }
        };
        let mut event_loop = core.untimed(|| Self {
            core,
            engine,
            traffic,
            worker: Worker::new(engine, core.home()),
            connections: (0..clients).map(connect).collect(),
            arrivals: (0..clients).map(|token| (core.now(), token)).collect(),
            ready: VecDeque::new(),
            rng: fastrand::Rng::with_seed(core.index as u64),
            scratch: Reply::default(),
        });
        loop {
            event_loop.poll();
            event_loop.drive();
            event_loop.plan_connections();
        }
    }

    fn may_plan(&self) -> bool {
        self.core.in_flight.borrow().len() < MAX_IN_FLIGHT
    }

    fn poll(&mut self) {
        if !self.worker.has_work() && (self.ready.is_empty() || !self.may_plan()) && !self.help() {
            self.core.sleep(self.arrivals.front().map(|(time, _)| *time));
        }
        self.core.spend(Account::Kernel, self.core.machine.costs.poll);
        self.core.synchronise();
        let now = self.core.now();
        while let Some((_, token)) = self.arrivals.pop_front_if(|(time, _)| *time <= now) {
            self.ready.push_back(token);
        }
    }

    /// Looks for turns to take while its batches are with other threads. Returns whether any work came.
    fn help(&mut self) -> bool {
        let (core, until) = (self.core, self.core.now() + HELP_NANOS);
        while core.now() < until && !core.in_flight.borrow().is_empty() {
            core.synchronise();
            let has_request = self.arrivals.front().is_some_and(|(time, _)| *time <= core.now());
            if core.untimed(|| self.worker.help()) {
                core.fetch(2, 0);
                return true;
            } else if has_request || core.has_messages() {
                return true;
            }
            core.spend(Account::Waiting, core.machine.costs.poll);
        }
        false
    }

    fn drive(&mut self) {
        let core = self.core;
        self.worker.favour(core.index);
        if self.worker.has_work() {
            let host = &mut Host { clock: core, policy: &Unrestricted, sink: &mut &*core };
            self.worker.drive(host, 2 * self.engine.shards + EXTRA_TURNS);
            core.charge(Activity::EndOfDrive, 0);
            core.synchronise();
        }
        while let Some(message) = core.next_message() {
            match message {
                Message::Finished(batch) => {
                    core.in_flight.borrow_mut().retain(|number| *number != batch.number());
                    self.deliver(batch);
                }
                Message::Summons(queue) => self.worker.attend(queue),
            }
        }
    }

    fn plan_connections(&mut self) {
        let mut left = self.ready.len();
        while left > 0 && self.may_plan() {
            let mut batch = self.worker.begin(false).expect("no load has a barrier");
            while left > 0
                && !batch.is_full()
                && let Some(token) = self.ready.pop_front()
            {
                left -= 1;
                self.plan_connection(&mut batch, token);
            }
            self.core.machine.totals.borrow_mut().batches += 1;
            let clock = StampClock { core: self.core, ops: batch.weight() };
            let answered = self.worker.submit(batch, &clock);
            self.core.charge(Activity::Submit, clock.ops);
            match answered {
                Some(answered) => self.deliver(answered),
                None => self.drive(),
            }
        }
    }

    fn plan_connection(&mut self, batch: &mut Batch, token: usize) {
        let (core, Connection { session, input }) = (self.core, &mut self.connections[token]);
        if input.is_empty() {
            *input = &self.traffic.pipelines[self.rng.usize(..self.traffic.pipelines.len())];
            core.spend(Account::Kernel, core.machine.costs.read);
        }
        let (start, ops) = (batch.input.len(), batch.weight());
        // The copy is part of the read.
        core.untimed(|| batch.input.extend_from_slice(input));
        let (range, planning) = (start..batch.input.len(), Planning { token, restricted: false });
        let host = &mut Host { clock: core, policy: &Unrestricted, sink: &mut &*core };
        let planned = self.worker.plan(batch, session, range, planning, host);
        core.charge(Activity::Plan, batch.weight() - ops);
        assert!(session.is_in_batch(), "planning stopped at once: {:?}", planned.stop);
        *input = &input[planned.end - start..];
    }

    fn deliver(&mut self, mut batch: Box<Batch>) {
        let (core, costs) = (self.core, self.core.machine.costs);
        for segment in 0..batch.segments() {
            let token = batch.token(segment);
            let Connection { session, input } = &mut self.connections[token];
            let whole = batch.replies(segment, session, self.engine, 0, &mut self.scratch);
            core.charge(Activity::Reply, 0);
            core.untimed(|| assert_no_error(whole.unwrap_or(self.scratch.unshared())));
            assert!(session.is_idle(), "no load blocks");
            self.scratch.clear(usize::MAX);
            core.spend(Account::Kernel, costs.write);
            if input.is_empty() {
                core.machine.totals.borrow_mut().requests += self.traffic.depth as u64;
                let turnaround = costs.wake_up + costs.read + costs.write;
                self.arrivals.push_back((core.now() + turnaround, token));
            } else {
                self.ready.push_back(token);
            }
        }
        let ops = batch.weight();
        self.worker.recycle(batch);
        core.charge(Activity::Recycle, ops);
    }
}

fn assert_no_error(replies: &[u8]) {
    let starts_line = |at: usize| at == 0 || replies[at - 1] == b'\n';
    let has_error = memchr::memchr_iter(b'-', replies).any(starts_line);
    assert!(!has_error, "an error reply: {}", replies.escape_ascii());
}
