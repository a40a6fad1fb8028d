//! Answers the engine's questions: clocks, access, the logs, and where batches go.

use super::access;
use crate::net::peer::Peer;
use crate::observe::now_ms;
use crate::observe::{self, Recorder};
use crate::runtime::Runtime;
use shardwell_engine::{Batch, Call, Commit, Host, Is, Result};
use std::any::Any;

pub struct ServerHost<'a> {
    pub runtime: &'static Runtime,
    /// This thread's latency histograms.
    pub recorder: &'static Recorder,
    /// A turn of the loop that would otherwise stand still while this thread runs a script.
    pub while_busy: Option<&'a mut dyn FnMut()>,
}

impl Host for ServerHost<'_> {
    fn now_ms(&self) -> i64 {
        now_ms()
    }

    fn nanos(&self) -> u64 {
        self.runtime.observer.started.elapsed().as_nanos() as u64
    }

    fn finished(&mut self, batch: Box<Batch>) {
        self.runtime.loops.send_home(batch);
    }

    fn server(&self) -> &'static dyn Any {
        self.runtime.admin
    }

    fn admit(&mut self, call: &Call) -> Result<()> {
        if call.mode.is(Is::Primary) || !self.runtime.restricts(Peer::of(call.client)) {
            return Ok(());
        }
        access::admit(self.runtime, call)?;
        self.runtime.persistence.admit(call)?;
        self.runtime.replication.admit(call)
    }

    fn permits(&self, call: &Call) -> Result<()> {
        if call.mode.is(Is::Primary) { Ok(()) } else { access::permits(self.runtime.acl, call) }
    }

    fn may_read_all_keys(&self, call: &Call) -> bool {
        call.mode.is(Is::Primary)
            || self.runtime.acl.may_read_all_keys(
                &Peer::of(call.client).login,
                call.command,
                call.args,
            )
    }

    fn is_stale(&self) -> bool {
        self.runtime.replication.is_stale()
    }

    fn holds(&self, call: &Call) -> bool {
        self.runtime.pause.holds(call)
    }

    fn timed(&mut self, call: &Call, nanos: u64, weight: u64) {
        self.runtime.observer.timed(self.recorder, call, Peer::of(call.client), nanos, weight);
    }

    fn monitor_line(&self, call: &Call) -> Option<Vec<u8>> {
        Some(observe::monitor_line(call, &call.client.line::<Peer>()?.address))
    }

    fn commit(&mut self, commit: &Commit) -> u64 {
        // WAITAOF takes its place in the log from here, so the log comes first.
        let log_position = self.runtime.persistence.commit(commit);
        self.runtime.replication.commit(commit);
        log_position
    }

    fn dispose(&mut self, garbage: Box<dyn Send>) {
        self.runtime.lazy_free.dispose(garbage);
    }

    fn is_busy_after(&self, nanos: u64) -> bool {
        (1..=nanos / 1_000_000).contains(&self.runtime.settings.get().busy_reply_threshold)
    }

    fn serve_while_busy(&mut self) {
        if let Some(turn) = &mut self.while_busy {
            turn();
        }
    }

    fn resume_planning(&mut self) {
        self.runtime.loops.wake();
    }
}
