//! Keeps the server answering while a script runs long.
//!
//! Invariant: the engine is marked busy only while the script that did so is running.

use super::Scripts;
use crate::data::args::{Args, OwnedArgs};
use crate::data::error::Error;
use crate::exec::executor::Executor;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// A script that has run past the busy threshold.
#[derive(Clone)]
pub struct BusyScript {
    /// Its name, if it is a function.
    pub function: Option<Vec<u8>>,
    pub command: OwnedArgs,
    pub has_written: bool,
    pub is_from_primary: bool,
    pub running_nanos: u64,
    pub killed: bool,
}

impl BusyScript {
    pub fn error(&self) -> Error {
        let kind = if self.function.is_some() { "FUNCTION" } else { "SCRIPT" };
        Error::new(format!(
            "BUSY Redis is busy running a script. You can only call {kind} KILL or SHUTDOWN NOSAVE."
        ))
    }
}

#[derive(Default)]
pub(super) struct Busy {
    is_set: AtomicBool,
    script: Mutex<Option<BusyScript>>,
}

impl Scripts {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.busy.is_set.load(SeqCst)
    }

    /// Reads or changes the record of the busy script. Setting `killed` makes the script stop.
    pub fn with_busy_script<T>(&self, visit: impl FnOnce(&mut Option<BusyScript>) -> T) -> T {
        self.busy.with_script(visit)
    }
}

impl Busy {
    fn with_script<T>(&self, visit: impl FnOnce(&mut Option<BusyScript>) -> T) -> T {
        let mut script = self.script.lock();
        let result = visit(&mut script);
        self.is_set.store(script.is_some(), SeqCst);
        result
    }

    /// A script calls this every few thousand instructions. Returns whether it must stop.
    pub fn poll(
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
        let was_busy = self.is_set.load(SeqCst);
        self.with_script(|script| {
            let script = script.get_or_insert_with(|| BusyScript {
                function: function.map(<[u8]>::to_vec),
                command: command.whole().collect(),
                has_written,
                is_from_primary: db.is_replay(),
                running_nanos,
                killed: false,
            });
            (script.has_written, script.running_nanos) = (has_written, running_nanos);
        });
        if !was_busy {
            log::warn!("A script has run for {running_ms} ms. Clients get BUSY until it ends.");
            db.host.sink.resume_planning();
        }
        db.host.sink.serve_while_busy();
        // A script that has written since the kill was granted must finish.
        self.with_script(|script| {
            script.as_ref().is_some_and(|script| script.killed && !has_written)
        })
    }

    pub fn end(&self, db: &mut Executor) {
        if self.with_script(Option::take).is_some() {
            db.host.sink.resume_planning();
        }
    }
}
