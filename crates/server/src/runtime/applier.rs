//! Runs a primary's requests in the order of all commands, from the thread that reads them.

use crate::net::loops::Message;
use crate::observe::Recorder;
use crate::observe::now_ms;
use crate::replication::Apply;
use crate::runtime::Runtime;
use crate::runtime::host::ServerHost;
use parking_lot::Mutex;
use shardwell_engine::{Driver, Planner, Planning, Session, Stop};
use shardwell_resp::Reply;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A batch is offered this much input, or more if its first request is longer.
const WINDOW_BYTES: usize = 128 << 10;
/// A loop is woken to run its shard's part of a batch for each this many commands. Fewer are not
/// worth the wake-up.
const OPS_PER_HELPER: usize = 256;
const PATIENCE: Duration = Duration::from_millis(50);

pub struct Applier {
    runtime: &'static Runtime,
    worker: Mutex<(Planner, Driver)>,
    recorder: &'static Recorder,
    /// The log position that the last batch's replies would have waited for.
    awaited: AtomicU64,
}

impl Applier {
    pub fn new(runtime: &'static Runtime) -> Self {
        let worker = Planner::new(&runtime.engine, runtime.engine.shards).into();
        Self { runtime, worker, recorder: runtime.observer.new_recorder(), awaited: 0.into() }
    }

    /// A primary waits for a pause, a reload and a slow disk, as any client does.
    fn must_hold(&self) -> bool {
        let Runtime { pause, persistence, .. } = self.runtime;
        pause.is_on()
            || persistence.is_loading()
            || persistence.released() < self.awaited.load(Relaxed)
    }
}

impl Apply for Applier {
    fn apply(&self, session: &mut Session, input: &[u8], replies: &mut Reply) -> usize {
        let (runtime, (planner, driver)) = (self.runtime, &mut *self.worker.lock());
        let (batches, cues) = (&runtime.loops.link_batches.1, &runtime.loops.link_cues.1);
        let mut host = ServerHost { runtime, recorder: self.recorder, while_busy: None };
        let (mut is_barrier, mut window) = (false, WINDOW_BYTES);
        loop {
            let opened = if is_barrier { planner.begin_barrier() } else { planner.begin() };
            let Some(mut batch) = opened else {
                let _ = cues.recv_timeout(PATIENCE);
                continue;
            };
            // Checked with the batch open, so that nothing of an old primary follows a change of role.
            let may_run = !session.client().is_closed() && !self.must_hold();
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
            let owners = runtime.loops.iter().skip(1).take(helpers);
            owners.for_each(|owner| owner.send(Message::Attend(usize::MAX)));
            driver.drive(&mut host, usize::MAX);
            let mut batch =
                local.unwrap_or_else(|| batches.recv().expect("the sender is kept beside it"));
            if batch.segments() > 0
                && let Some(bytes) = batch.replies(0, session, &runtime.engine, u64::MAX, replies)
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
                    let _ = cues.recv_timeout(PATIENCE);
                    return 0;
                }
            }
        }
    }
}
