//! The server as the engine sees it: a clock, an access policy, and a sink.

use super::access;
use crate::net::loops::Message;
use crate::observe::{self, Recorder, now_ms};
use crate::runtime::Runtime;
use shardwell_engine::{
    AccessPolicy, Call, Clock, Commit, Host, Is, Measured, Result, Sink, Training,
};

/// One thread's.
pub struct ServerSink<'a> {
    pub runtime: &'static Runtime,
    /// What it has measured.
    pub recorder: &'static Recorder,
    /// A turn of the loop that would otherwise stand still while this thread runs a script.
    pub while_busy: Option<&'a mut dyn FnMut()>,
}

impl ServerSink<'_> {
    pub fn host(&mut self) -> Host<'_> {
        Host { clock: self.runtime, policy: self.runtime, sink: self }
    }
}

impl Clock for Runtime {
    fn now_ms(&self) -> i64 {
        now_ms()
    }

    fn nanos(&self) -> u64 {
        self.observer.started.elapsed().as_nanos() as u64
    }
}

impl AccessPolicy for Runtime {
    fn admit(&self, call: &Call) -> Result<()> {
        if !self.restricts(&call.client.peer) {
            return Ok(());
        }
        access::admit(self, call)?;
        self.persistence.admit(call)?;
        self.replication.admit(call)
    }

    fn permits(&self, call: &Call) -> Result<()> {
        if call.mode.is(Is::Primary) { Ok(()) } else { access::permits(self.acl, call) }
    }

    fn may_read_all_keys(&self, call: &Call) -> bool {
        call.mode.is(Is::Primary)
            || self.acl.may_read_all_keys(
                &call.client.peer.login,
                call.command,
                call.args,
                call.mode.db(),
            )
    }

    fn writable_keys(&self, call: &Call) -> Option<Vec<Vec<u8>>> {
        if call.mode.is(Is::Primary) {
            return None;
        }
        self.acl.writable_keys(&call.client.peer.login, call)
    }

    fn is_stale(&self) -> bool {
        self.replication.is_stale()
    }

    fn holds(&self, call: &Call) -> bool {
        self.pause.holds(call) || self.transit.holds(call)
    }
}

impl Sink for ServerSink<'_> {
    fn commit(&mut self, commit: &Commit) -> u64 {
        // WAITAOF takes its place in the log from here, so the log comes first.
        let log_position = self.runtime.persistence.commit(commit);
        self.runtime.replication.commit(commit);
        log_position
    }

    fn dispose(&mut self, garbage: Box<dyn Send>) {
        self.runtime.lazy_free.dispose(garbage);
    }

    fn train(&mut self, training: Training) {
        self.runtime.trainer.train(training);
    }

    fn timed(&mut self, call: &Call, measured: Measured) {
        self.runtime.observer.timed(self.recorder, call, measured);
    }

    fn monitor_line(&self, call: &Call) -> Option<Vec<u8>> {
        call.client.peer.homes.map(|_| observe::monitor_line(call, &call.client.peer.address))
    }

    fn serve_while_busy(&mut self) {
        if let Some(turn) = &mut self.while_busy {
            turn();
        }
    }

    fn summon(&mut self, owner_of: usize, queue: usize) {
        self.runtime.loops[owner_of].send(Message::Summons(queue));
    }

    fn resume_planning(&mut self) {
        self.runtime.loops.wake();
    }
}
