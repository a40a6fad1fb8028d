//! Runs a primary's requests in the order of all commands, from the thread that reads them.

use crate::host::ServerHost;
use crate::observe::Recorder;
use crate::server::{Server, now_ms};
use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use shardwell_engine::{Batch, Driver, Engine, Planner, Planning, Session, Stop};
use shardwell_resp::Reply;
use std::sync::{Arc, OnceLock};

pub struct Feeder {
    worker: Mutex<(Planner, Driver)>,
    recorder: OnceLock<&'static Recorder>,
    finished: (Sender<Box<Batch>>, Receiver<Box<Batch>>),
    resumed: (Sender<()>, Receiver<()>),
}

impl Feeder {
    pub fn new(engine: &Arc<Engine>) -> Self {
        Self {
            worker: Planner::new(engine, engine.shards).into(),
            recorder: OnceLock::new(),
            finished: crossbeam_channel::unbounded(),
            resumed: crossbeam_channel::bounded(1),
        }
    }

    pub fn finished(&self, batch: Box<Batch>) {
        self.finished.0.send(batch).expect("the feeder keeps its receiver");
    }

    pub fn resume(&self) {
        // If the channel is full, the feeder already has its cue.
        let _ = self.resumed.0.try_send(());
    }

    /// Runs some of the whole requests at the start of `input` as one batch, and adds their replies
    /// to `replies`. Returns the bytes that it took, which is 0 only if there is no whole request or
    /// the client has been killed. The session must be in `Is::Primary` mode, so that none blocks.
    pub fn feed(
        &self,
        server: &'static Server,
        session: &mut Session,
        input: &[u8],
        replies: &mut Reply,
    ) -> usize {
        let (planner, driver) = &mut *self.worker.lock();
        let recorder = self.recorder.get_or_init(|| server.observer.new_recorder());
        let (mut host, mut stop) =
            (ServerHost { server, recorder, event_loop: None }, Stop::Drained);
        loop {
            let opened =
                if stop == Stop::Barrier { planner.begin_barrier() } else { planner.begin() };
            let Some(mut batch) = opened else {
                let _ = self.resumed.1.recv();
                continue;
            };
            // Checked with the batch open, so that nothing of an old primary follows a change of role.
            let input = if session.client().is_closed() { &[] } else { input };
            batch.input.extend_from_slice(input);
            let planned = planner.plan(
                &mut batch,
                session,
                0..input.len(),
                Planning { token: 0, screened: false },
                &mut host,
            );
            let local = planner.stamp(batch, now_ms(), |parcel| driver.send(parcel));
            driver.drive(&mut host, usize::MAX);
            let mut batch = local
                .unwrap_or_else(|| self.finished.1.recv().expect("the feeder keeps its sender"));
            if batch.segments() > 0
                && let Some(bytes) = batch.replies(0, session, &server.engine, u64::MAX, replies)
            {
                replies.raw(bytes);
            }
            planner.recycle(batch);
            stop = planned.stop;
            match stop {
                Stop::Held if planned.end == 0 => drop(self.resumed.1.recv()),
                Stop::Barrier if planned.end == 0 => {}
                _ => return planned.end,
            }
        }
    }
}
