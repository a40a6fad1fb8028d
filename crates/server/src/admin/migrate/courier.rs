//! The threads that wait for MIGRATE's targets, so that no loop does.

use crate::observe::threads::spawn;
use crossbeam_channel::{Receiver, Sender};
use std::io;
use std::time::Duration;

const IDLE_FOR: Duration = Duration::from_secs(10);

type Job = Box<dyn FnOnce() + Send>;

/// There is a thread for each job, so one slow target holds up no other.
pub struct Couriers {
    /// It holds nothing: a job passes only to a thread that waits for one.
    idle: (Sender<Job>, Receiver<Job>),
}

impl Default for Couriers {
    fn default() -> Self {
        Self { idle: crossbeam_channel::bounded(0) }
    }
}

impl Couriers {
    pub fn dispatch(&self, job: Job) -> io::Result<()> {
        let Err(refused) = self.idle.0.try_send(job) else { return Ok(()) };
        let jobs = self.idle.1.clone();
        spawn("migrate", move || {
            refused.into_inner()();
            std::iter::from_fn(|| jobs.recv_timeout(IDLE_FOR).ok()).for_each(|job| job());
        })
    }
}
