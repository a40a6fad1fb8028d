//! Sends replies and pushes, and decides what each connection does next.
//!
//! Invariant: a reply leaves only after every write that it could reveal is as durable as the
//! settings promise. That covers reads too: a GET can see another client's write before the disk does.

use super::EventLoop;
use crate::observe::{Observer, request_bytes};
use shardwell_engine::{Batch, Client, Engine, Flag, Is};
use std::sync::atomic::Ordering::Relaxed;

/// The scratch buffer keeps no more than this between uses.
const SCRATCH_BYTES: usize = 1 << 20;
/// From this many connections with pushes on, those with less than this wait for more.
const MANY_LISTENERS: usize = 32;
const GATHERED_BYTES: usize = 32 << 10;

impl EventLoop {
    pub(super) fn deliver(&mut self, mut batch: Box<Batch>) {
        let durable = self.runtime.persistence.released();
        if batch.log_position() > durable {
            return self.undurable_batches.push(batch);
        }
        for segment in 0..batch.segments() {
            self.deliver_segment(&mut batch, segment, durable);
        }
        self.send_staged();
        self.worker.recycle(batch);
    }

    /// Follow with [`EventLoop::send_staged`].
    pub(super) fn deliver_segment(&mut self, batch: &mut Batch, segment: usize, durable: u64) {
        let (engine, token) = (&*self.runtime.engine, batch.token(segment));
        let connection =
            self.slots.get_mut(token).expect("a connection stays until its batch is back");
        let is_killed = connection.session.client().is_closed();
        let whole =
            batch.replies(segment, &mut connection.session, engine, durable, &mut self.scratch);
        if connection.session.has_overflowed() {
            return self.dismiss_overflowed(token);
        }
        let reply_bytes =
            whole.map_or_else(|| self.scratch.len_of(0..self.scratch.position()), <[u8]>::len);
        connection.is_staged = !is_killed
            && connection.output.bytes() == 0
            && !self.scratch.has_shared()
            && self.bursts.as_mut().zip(connection.link.plain_fd()).is_some_and(
                |(bursts, socket)| {
                    bursts.stage(token, socket, whole.unwrap_or(self.scratch.unshared()))
                },
            );
        match whole {
            _ if is_killed || connection.is_staged => self.scratch.clear(SCRATCH_BYTES),
            Some(bytes) => connection.output.send_bytes(&mut connection.link, bytes),
            None => {}
        }
        let Observer { large_requests, large_replies, .. } = self.runtime.observer;
        if large_requests.wants(batch.request_bytes() as u64)
            || large_replies.wants(reply_bytes as u64)
        {
            batch.review(segment, engine, |call, reply_bytes| {
                large_requests.offer(call, request_bytes(call));
                large_replies.offer(call, reply_bytes as u64);
            });
        }
        if !connection.is_staged {
            self.attend(token);
        }
    }

    pub(super) fn send_pushes(&mut self, tokens: Vec<usize>) {
        let are_many = tokens.len() + self.gathering.len() >= MANY_LISTENERS;
        for token in tokens {
            let client = self.slots.get_mut(token).map(|connection| connection.session.client());
            if are_many && client.is_some_and(|client| client.push_bytes() < GATHERED_BYTES) {
                self.gathering.push_back(token);
            } else {
                self.attend(token);
            }
        }
    }

    /// Of many listeners it writes to half, once in each turn of the loop. Other clients then wait
    /// half as long, and under a stream of messages each write carries twice as many.
    pub(super) fn send_gathered(&mut self) {
        let count = self.gathering.len();
        for _ in 0..if count < MANY_LISTENERS { count } else { count.div_ceil(2) } {
            if let Some(token) = self.gathering.pop_front() {
                self.attend(token);
            }
        }
    }

    /// Brings a connection up to date after anything that concerns it. Replies that are in the
    /// scratch buffer are sent along with its pushes.
    pub(super) fn attend(&mut self, token: usize) {
        let Some(connection) =
            self.slots.get_mut(token).filter(|connection| !connection.session.is_in_batch())
        else {
            return;
        };
        let was_idle = connection.session.is_idle();
        if connection.session.has_pushes() {
            connection.session.collect_pushes(
                &self.runtime.engine,
                self.runtime.persistence.released(),
                &mut self.scratch,
            );
            if connection.session.has_pushes()
                && !self.undurable_pushes.contains(&token)
                && self.runtime.persistence.needs_effects()
            {
                self.undurable_pushes.push(token);
            }
        }
        if self.scratch.position() > 0 {
            connection.output.send(&mut connection.link, &self.scratch);
            self.scratch.clear(SCRATCH_BYTES);
        }
        let written = connection.output.take_written_bytes();
        self.handle.traffic.count_output(written);

        let is_idle = connection.session.is_idle();
        let peer = connection.peer();
        peer.traffic.count_output(written);
        if is_idle {
            peer.commands.set(peer.traffic.requests.get());
        }
        if written > 0 || is_idle != was_idle {
            peer.active_ms.store(self.now_ms, Relaxed);
        }
        if !is_idle || connection.timer_ms.is_some() {
            let deadline = connection.session.client().blocked_until();
            self.timers.reset(token, &mut connection.timer_ms, deadline);
        }
        let has_no_more = connection.input.has_ended() && !connection.input.has_request();
        let is_done = (connection.is_leaving() || has_no_more) && !connection.has_unsent();
        if is_done && connection.session.mode().is(Is::Detaching) {
            return self.detach(token);
        }
        if is_done
            || connection.session.client().is_closed()
            || connection.input.has_ended()
                && may_wait_for_ever(connection.session.client(), &self.runtime.engine)
        {
            return self.close(token);
        }
        let has_input = connection.input.is_readable()
            || connection.input.has_request() && connection.may_plan();
        if has_input && !std::mem::replace(&mut connection.is_queued, true) {
            self.ready.push_back(token);
        }
        if connection.counted_bytes > 0 || connection.query_bytes() + connection.output.bytes() > 0
        {
            self.enforce_limits(token);
        }
    }
}

/// Such a client is dropped when its input ends, since it has most likely gone. One that waits for
/// the server's own work, such as SAVE, is answered, and the rest of its requests run.
fn may_wait_for_ever(client: &Client, engine: &Engine) -> bool {
    let command = client.last_command_id().map(|id| engine.commands.all()[id]);
    client.is_blocked() && command.is_none_or(|command| !command.has(Flag::Suspends))
}
