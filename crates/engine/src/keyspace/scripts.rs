//! Keeps the server answering while a script runs long.
//!
//! Invariant: the engine is marked busy only while the script that did so is running.

use super::Keyspace;
use crate::exec::command::Args;
use crate::order::engine::BusyScript;

impl Keyspace<'_> {
    /// A script calls this every few thousand instructions. Returns whether it must stop.
    pub(crate) fn poll_script(
        &mut self,
        function: Option<&[u8]>,
        command: &Args,
        has_written: bool,
    ) -> bool {
        let now = self.held.host.nanos();
        let running_nanos = now - *self.script_began_nanos.get_or_insert(now);
        if !self.held.host.is_busy_after(running_nanos) {
            return false;
        }
        let (engine, is_from_primary) = (self.held.engine, self.is_replay());
        let was_busy = engine.is_busy();
        engine.with_busy_script(|script| {
            let script = script.get_or_insert_with(|| BusyScript {
                function: function.map(<[u8]>::to_vec),
                command: command.whole().collect(),
                has_written,
                is_from_primary,
                running_nanos,
                killed: false,
            });
            (script.has_written, script.running_nanos) = (has_written, running_nanos);
        });
        if !was_busy {
            log::warn!(
                "A script has run for {} ms. Clients get BUSY until it ends.",
                running_nanos / 1_000_000
            );
            self.held.host.resume_planning();
        }
        self.held.host.serve_while_busy();
        // A script that has written since the kill was granted must finish.
        engine.with_busy_script(|script| {
            script.as_ref().is_some_and(|script| script.killed && !has_written)
        })
    }

    pub(super) fn end_script(&mut self) {
        if self.script_began_nanos.take().is_some() && self.held.engine.is_busy() {
            self.held.engine.with_busy_script(|script| *script = None);
            self.held.host.resume_planning();
        }
    }
}
