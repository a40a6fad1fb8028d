//! Runs a primary's requests in the order of all commands, from the thread that reads them.

use crate::observe::Recorder;
use crate::runtime::event_loop::Message;
use crate::runtime::host::ServerHost;
use crate::server::{Server, now_ms};
use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use shardwell_engine::{Batch, Driver, Engine, Planner, Planning, Session, Stop};
use shardwell_resp::Reply;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// A batch is offered this much input, or more if its first request is longer.
const WINDOW_BYTES: usize = 128 << 10;
/// A loop is woken to run its shard's part of a batch for each this many commands. Fewer are not
/// worth the wake-up.
const OPS_PER_HELPER: usize = 256;
const PATIENCE: Duration = Duration::from_millis(50);

pub struct Applier {
    worker: Mutex<(Planner, Driver)>,
    recorder: OnceLock<&'static Recorder>,
    /// The log position that the last batch's replies would have waited for.
    awaited: AtomicU64,
    finished: (Sender<Box<Batch>>, Receiver<Box<Batch>>),
    resumed: (Sender<()>, Receiver<()>),
}

impl Applier {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self {
            worker: Planner::new(engine, engine.shards).into(),
            recorder: OnceLock::new(),
            awaited: 0.into(),
            finished: crossbeam_channel::unbounded(),
            resumed: crossbeam_channel::bounded(1),
        }
    }

    pub fn finished(&self, batch: Box<Batch>) {
        self.finished.0.send(batch).expect("the feeder keeps its receiver");
    }

    pub fn resume(&self) {
        // If the channel is full, the applier already has its cue.
        let _ = self.resumed.0.try_send(());
    }

    /// Runs some of the whole requests that `input` consists of as one batch, and adds their replies
    /// to `replies`. Returns the bytes that it took. That is 0, after a short wait, if the client has
    /// been killed or must hold still. The session must be in `Is::Primary` mode, so that none blocks.
    pub fn feed(
        &self,
        server: &'static Server,
        session: &mut Session,
        input: &[u8],
        replies: &mut Reply,
    ) -> usize {
        let (planner, driver) = &mut *self.worker.lock();
        let recorder = self.recorder.get_or_init(|| server.observer.new_recorder());
        let mut host = ServerHost { server, recorder, event_loop: None };
        let (mut is_barrier, mut window) = (false, WINDOW_BYTES);
        loop {
            let opened = if is_barrier { planner.begin_barrier() } else { planner.begin() };
            let Some(mut batch) = opened else {
                let _ = self.resumed.1.recv_timeout(PATIENCE);
                continue;
            };
            // Checked with the batch open, so that nothing of an old primary follows a change of role.
            let may_run = !session.client().is_closed() && !self.must_hold(server);
            let offered = &input[..if may_run { input.len().min(window) } else { 0 }];
            batch.input.extend_from_slice(offered);
            let planning = Planning { token: 0, restricted: false };
            let planned = planner.plan(&mut batch, session, 0..offered.len(), planning, &mut host);
            let helpers = batch.weight() / OPS_PER_HELPER;
            let local = planner.stamp(batch, now_ms(), |turn| driver.send(turn));
            if helpers > 0 {
                driver.invite_help();
            }
            // No connection has this token, but a loop that wakes looks at its shard.
            let owners = server.loops.iter().skip(1).take(helpers);
            owners.for_each(|owner| owner.send(Message::Attend(usize::MAX)));
            driver.drive(&mut host, usize::MAX);
            let mut batch = local
                .unwrap_or_else(|| self.finished.1.recv().expect("the feeder keeps its sender"));
            if batch.segments() > 0
                && let Some(bytes) = batch.replies(0, session, &server.engine, u64::MAX, replies)
            {
                replies.raw(bytes);
            }
            self.awaited.fetch_max(batch.log_position(), Relaxed);
            planner.recycle(batch);
            match planned.stop {
                _ if planned.end > 0 => return planned.end,
                Stop::Barrier => is_barrier = true,
                Stop::Drained if may_run && window < input.len() => window *= 4,
                _ => {
                    let _ = self.resumed.1.recv_timeout(PATIENCE);
                    return 0;
                }
            }
        }
    }

    /// A primary waits for a pause, a reload and a slow disk, as any client does.
    fn must_hold(&self, server: &Server) -> bool {
        server.pause.is_on()
            || server.persistence.is_loading()
            || server.persistence.released() < self.awaited.load(Relaxed)
    }
}
