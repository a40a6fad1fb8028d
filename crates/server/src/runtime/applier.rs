//! Runs a primary's requests in the order of all commands, from the thread that reads them.

use crate::observe::Recorder;
use crate::replication::Apply;
use crate::runtime::Runtime;
use crate::runtime::host::ServerSink;
use parking_lot::Mutex;
use shardwell_engine::{BlockingWorker, Session};
use shardwell_resp::Reply;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_millis(50);

pub struct Applier {
    runtime: &'static Runtime,
    worker: Mutex<BlockingWorker>,
    recorder: &'static Recorder,
    /// The log position that the last batch's replies would have waited for.
    awaited: AtomicU64,
}

impl Applier {
    pub fn new(runtime: &'static Runtime) -> Self {
        let worker = BlockingWorker::new(&runtime.engine).into();
        Self { runtime, worker, recorder: runtime.observer.new_recorder(), awaited: 0.into() }
    }

    /// A primary waits for a pause, a reload and a slow disk, as any client does. Its writes cannot be
    /// refused, so it also waits for a disk that fails.
    fn must_hold(&self) -> bool {
        let Runtime { pause, persistence, .. } = self.runtime;
        pause.is_on()
            || persistence.is_loading()
            || persistence.is_log_failing()
            || persistence.released() < self.awaited.load(Relaxed)
    }
}

impl Apply for Applier {
    fn apply(&self, session: &mut Session, input: &[u8], replies: &mut Reply) -> usize {
        let mut sink =
            ServerSink { runtime: self.runtime, recorder: self.recorder, while_busy: None };
        // Nothing of an old primary may follow a change of role, which kills its session.
        let may_run = |session: &Session| !session.client().is_closed() && !self.must_hold();
        let progress = self.worker.lock().run(session, input, replies, &mut sink.host(), may_run);
        self.awaited.fetch_max(progress.log_position, Relaxed);
        if progress.bytes == 0 {
            let _ = self.runtime.loops.link_cues.1.recv_timeout(PATIENCE);
        }
        progress.bytes
    }
}
