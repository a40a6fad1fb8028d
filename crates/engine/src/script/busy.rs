//! Keeps the server answering while scripts run long.
//!
//! Invariant: the engine is marked busy only while a script that did so is running. Confined
//! scripts run side by side, so several may be busy, one on each thread.

use crate::data::args::{Args, OwnedArgs};
use crate::data::error::{Error, Result};
use crate::exec::executor::Executor;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, ThreadId};

/// A script that has run past the busy threshold.
#[derive(Clone)]
pub struct BusyScript {
    thread: ThreadId,
    /// Its name, if it is a function.
    pub function: Option<Vec<u8>>,
    pub command: OwnedArgs,
    has_written: bool,
    is_from_primary: bool,
    pub running_nanos: u64,
    is_killed: bool,
}

impl BusyScript {
    pub fn error(&self) -> Error {
        let kind = if self.function.is_some() { "FUNCTION" } else { "SCRIPT" };
        Error::new(format!(
            "BUSY Redis is busy running a script. You can only call {kind} KILL or SHUTDOWN NOSAVE."
        ))
    }

    fn kill(&mut self, is_function: bool) -> Result<()> {
        if self.is_from_primary {
            return Err(Error::fixed(
                "UNKILLABLE The busy script was sent by a master instance in the context of \
                 replication and cannot be killed.",
            ));
        } else if self.has_written {
            return Err(Error::fixed(
                "UNKILLABLE Sorry the script already executed write commands against the dataset. \
                 You can either wait the script termination or kill the server in a hard way using \
                 the SHUTDOWN NOSAVE command.",
            ));
        } else if self.function.is_some() != is_function {
            return Err(self.error());
        }
        self.is_killed = true;
        Ok(())
    }
}

#[derive(Default)]
pub struct Busy {
    is_set: AtomicBool,
    /// In the order in which they became busy.
    scripts: Mutex<Vec<BusyScript>>,
}

impl Busy {
    #[inline]
    pub fn is_set(&self) -> bool {
        self.is_set.load(SeqCst)
    }

    /// What other commands get, if a script is busy.
    pub fn error(&self) -> Option<Error> {
        self.scripts.lock().first().map(BusyScript::error)
    }

    pub(crate) fn first(&self) -> Option<BusyScript> {
        self.scripts.lock().first().cloned()
    }

    /// Stops every busy script, or else function, that can be stopped. Fails if there is none.
    pub(crate) fn kill(&self, is_function: bool) -> Result<()> {
        let mut scripts = self.scripts.lock();
        let outcomes = scripts.iter_mut().map(|script| script.kill(is_function));
        let outcome = outcomes.reduce(|first, next| next.or(first));
        outcome.unwrap_or(Err(Error::fixed("NOTBUSY No scripts in execution right now.")))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Vec<BusyScript>) -> T) -> T {
        let mut scripts = self.scripts.lock();
        let result = change(&mut scripts);
        self.is_set.store(!scripts.is_empty(), SeqCst);
        result
    }

    /// A script calls this every few thousand instructions. Returns whether it must stop.
    pub(super) fn poll(
        &self,
        db: &mut Executor,
        running_nanos: u64,
        function: Option<&[u8]>,
        command: &Args,
        has_written: bool,
    ) -> bool {
        let running_ms = running_nanos / 1_000_000;
        if !(1..=running_ms).contains(&db.rules().busy_reply_threshold_ms) {
            return false;
        }
        let thread = thread::current().id();
        let is_new = self.change(|scripts| {
            if let Some(script) = scripts.iter_mut().find(|script| script.thread == thread) {
                (script.has_written, script.running_nanos) = (has_written, running_nanos);
                return false;
            }
            scripts.push(BusyScript {
                thread,
                function: function.map(<[u8]>::to_vec),
                command: command.whole().collect(),
                has_written,
                is_from_primary: db.is_replay(),
                running_nanos,
                is_killed: false,
            });
            true
        });
        if is_new {
            log::warn!("A script has run for {running_ms} ms. Clients get BUSY until it ends.");
            db.host.sink.resume_planning();
        }
        db.host.sink.serve_while_busy();
        // A script that has written since the kill was granted must finish.
        let is_killed = |script: &BusyScript| script.thread == thread && script.is_killed;
        !has_written && self.scripts.lock().iter().any(is_killed)
    }

    /// This thread's script has ended.
    pub(super) fn end(&self, db: &mut Executor) {
        let is_own = |script: &mut BusyScript| script.thread == thread::current().id();
        if self.is_set() && self.change(|scripts| scripts.extract_if(.., is_own).count()) > 0 {
            db.host.sink.resume_planning();
        }
    }
}
