//! Reads requests into batches, and stamps them.

use super::limits::output_limit;
use super::{EventLoop, MAX_IN_FLIGHT};
use crate::net::connection::Parked;
use crate::runtime::access;
use crate::runtime::host::ServerSink;
use shardwell_engine::{Batch, Is, Planning, Reach, Stop};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

impl EventLoop {
    pub(super) fn may_plan_connections(&self) -> bool {
        !self.intake_stalled && (self.in_flight < MAX_IN_FLIGHT || self.runtime.engine.is_busy())
    }

    /// Gives each connection that is ready now one turn.
    pub(super) fn plan_connections(&mut self) {
        let (mut left, mut read) = (self.ready.len(), 0);
        while left > 0 && self.may_plan_connections() {
            let Some(mut batch) = self.worker.begin(false) else {
                self.intake_stalled = true;
                return;
            };
            batch.set_alone(self.handle.is_alone.load(Relaxed));
            while left > 0
                && !batch.is_full()
                && (batch.input.is_empty() || !self.next_wants_own_batch())
            {
                if read == 0 {
                    read = self.read_ahead(left);
                }
                (left, read) = (left - 1, read - 1);
                if let Some(token) = self.ready.pop_front() {
                    self.plan_connection(&mut batch, token, Parked::No);
                }
            }
            self.submit(batch);
            if left > 0 && self.runtime.loops.len() > 1 && !self.handle.is_alone.load(Relaxed) {
                self.give_way();
            }
        }
    }

    /// Lets another thread have the core between two batches. If the kernel took the core away in
    /// the middle of a part, every loop would wait for that shard for a whole time slice.
    pub(super) fn give_way(&mut self) {
        if !self.worker.has_work()
            && let began = Instant::now()
            && began >= self.keeps_core_until
        {
            std::thread::yield_now();
            // Beside a process that never sleeps, this leaves the loop a third of the core.
            self.keeps_core_until = began + began.elapsed() * 3 / 2;
        }
    }

    fn next_wants_own_batch(&mut self) -> bool {
        let next = self.ready.front().and_then(|token| self.slots.get_mut(*token));
        next.is_some_and(|connection| connection.input.wants_own_batch())
    }

    /// Tasks and barriers each have a batch of their own.
    pub(super) fn plan_tasks(&mut self) {
        for _ in 0..self.tasks.len() {
            let Some(mut batch) = self
                .tasks
                .front()
                .map(|(reach, _)| *reach)
                .and_then(|reach| self.begin_task(reach))
            else {
                break;
            };
            if let Some((reach, task)) = self.tasks.pop_front()
                && let Some(task) = self.worker.plan_task(&mut batch, reach, task)
            {
                self.tasks.push_front((reach, task));
                self.tasks_stalled = true;
            }
            self.submit(batch);
        }
        if let Some(&token) = self.barriers.front()
            && let Some(mut batch) = self.begin_task(Reach::Barrier)
        {
            self.barriers.pop_front();
            self.plan_connection(&mut batch, token, Parked::Barrier);
            self.submit(batch);
        }
    }

    fn begin_task(&mut self, reach: Reach) -> Option<Box<Batch>> {
        let batch =
            if self.tasks_stalled { None } else { self.worker.begin(reach == Reach::Barrier) };
        self.tasks_stalled = batch.is_none();
        batch
    }

    fn plan_connection(&mut self, batch: &mut Batch, token: usize, unpark: Parked) {
        let Some(connection) = self.slots.get_mut(token) else { return };
        if unpark == Parked::No {
            connection.is_queued = false;
        } else if connection.parked == unpark {
            connection.parked = Parked::No;
        }
        if connection.session.is_in_batch() || connection.is_staged {
            return;
        }

        let mut requests = 0;
        if connection.awaits_certificate {
            access::log_in_by_certificate(self.runtime, connection);
        } else if connection.may_plan() {
            let (runtime, session) = (self.runtime, &mut connection.session);
            if session.mode().is(Is::Unauthenticated) && !runtime.acl.needs_login() {
                session.waive_login();
            }
            let window = connection.input.fill(
                &mut connection.link,
                &mut batch.input,
                self.worker.request_limits(session.mode()),
            );
            let limit = output_limit(&self.settings, connection);
            connection.session.set_output_limit(limit);
            let planning = Planning { token, restricted: runtime.restricts(connection.peer()) };
            let mut sink = ServerSink { runtime, recorder: self.recorder, while_busy: None };
            let planned = self.worker.plan(
                batch,
                &mut connection.session,
                window.range.clone(),
                planning,
                &mut sink.host(),
            );
            connection.input.consume(
                &batch.input,
                window,
                planned.end,
                planned.stop == Stop::Drained,
            );
            requests = planned.requests;
            match planned.stop {
                Stop::Barrier => {
                    connection.parked = Parked::Barrier;
                    self.barriers.push_back(token);
                }
                Stop::Held => {
                    connection.parked = Parked::Held;
                    connection.peer().is_held.store(true, Relaxed);
                    self.held.push(token);
                }
                Stop::Unfinished => self.is_amid_long_work = true,
                Stop::Drained | Stop::Yielded => {}
            }
        } else if connection.input.is_readable() {
            // A client may write all its requests before it reads any reply, or hang up while blocked.
            connection.input.absorb(&mut connection.link);
        }

        let received = connection.input.take_received_bytes();
        let peer = connection.peer();
        self.handle.traffic.count_intake(received, requests);
        peer.traffic.count_intake(received, requests);
        if received > 0 {
            peer.active_ms.store(self.now_ms, Relaxed);
        }
        if !connection.session.is_in_batch() {
            self.attend(token);
        } else if let Some(segment) = batch.answered_segment(&connection.session) {
            self.deliver_segment(batch, segment, self.runtime.persistence.released());
            batch.drop_last_segment();
        }
    }

    fn submit(&mut self, batch: Box<Batch>) {
        self.send_staged();
        match self.worker.submit(batch, self.runtime) {
            Some(answered) => self.deliver(answered),
            None => {
                self.in_flight += 1;
                self.drive();
            }
        }
    }
}
