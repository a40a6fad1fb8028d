//! Answers the engine's questions: clocks, access, the logs, and where batches go.

use crate::admin::acl;
use crate::net::peer::Peer;
use crate::observe::{self, Recorder};
use crate::persistence;
use crate::replication;
use crate::runtime::event_loop::{EventLoop, Message};
use crate::server::{Server, now_ms};
use shardwell_engine::{Batch, Call, Commit, Host, Is, Result};
use std::any::Any;

pub struct ServerHost<'a> {
    pub server: &'static Server,
    /// This thread's latency histograms.
    pub recorder: &'static Recorder,
    /// The loop that would otherwise stand still while this thread runs a script.
    pub event_loop: Option<&'a mut EventLoop>,
}

impl Server {
    /// Whether any command of this connection might be refused or held.
    pub fn restricts(&self, peer: &Peer) -> bool {
        !self.acl.is_unrestricted(&peer.login)
            || self.pause.is_on()
            || self.persistence.is_restricting()
            || self.replication.is_restricting()
    }
}

impl Host for ServerHost<'_> {
    fn now_ms(&self) -> i64 {
        now_ms()
    }

    fn nanos(&self) -> u64 {
        self.server.started.elapsed().as_nanos() as u64
    }

    fn finished(&mut self, batch: Box<Batch>) {
        match self.server.loops.get(batch.home()) {
            Some(home) => home.send(Message::Finished(batch)),
            None => self.server.applier.finished(batch),
        }
    }

    fn server(&self) -> &'static dyn Any {
        self.server
    }

    fn admit(&mut self, call: &Call) -> Result<()> {
        if call.mode.is(Is::Primary) || !self.server.restricts(Peer::of(call.client)) {
            return Ok(());
        }
        acl::admit(self.server, call)?;
        persistence::admit(self.server, call)?;
        replication::admit(self.server, call)
    }

    fn permits(&self, call: &Call) -> Result<()> {
        if call.mode.is(Is::Primary) { Ok(()) } else { acl::permits(self.server, call) }
    }

    fn may_read_all_keys(&self, call: &Call) -> bool {
        call.mode.is(Is::Primary)
            || self.server.acl.may_read_all_keys(
                &Peer::of(call.client).login,
                call.command,
                call.args,
            )
    }

    fn is_stale(&self) -> bool {
        self.server.replication.is_stale()
    }

    fn holds(&self, call: &Call) -> bool {
        self.server.pause.holds(call)
    }

    fn timed(&mut self, call: &Call, nanos: u64, weight: u64) {
        self.server.observer.timed(self.recorder, call, nanos, weight);
    }

    fn monitor_line(&self, call: &Call) -> Option<Vec<u8>> {
        observe::monitor_line(call)
    }

    fn commit(&mut self, commit: &Commit) -> u64 {
        // WAITAOF takes its place in the log from here, so the log comes first.
        let log_position = persistence::commit(self.server, commit);
        replication::commit(self.server, commit);
        log_position
    }

    fn dispose(&mut self, garbage: Box<dyn Send>) {
        self.server.lazy_free.dispose(garbage);
    }

    fn is_busy_after(&self, nanos: u64) -> bool {
        (1..=nanos / 1_000_000).contains(&self.server.settings().busy_reply_threshold)
    }

    fn serve_while_busy(&mut self) {
        if let Some(event_loop) = &mut self.event_loop {
            event_loop.turn_while_busy();
        }
    }

    fn resume_planning(&mut self) {
        self.server.wake_loops();
    }
}
