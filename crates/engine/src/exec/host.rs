//! What the engine asks of the thread that runs it: clocks, access rules, and a way out for results.

use crate::data::error::Result;
use crate::exec::command::{Args, Command, Flag};
use crate::order::Batch;
use crate::state::client::{Client, Mode};
use crate::state::side_effects::Commit;
use std::any::Any;

/// Where a command comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// Straight from its client.
    Client,
    /// From its client, to be queued in a transaction.
    Queue,
    Exec,
    Script,
    /// A blocked command that is tried again.
    Waiter,
}

/// A command, and who sends it.
pub struct Call<'a> {
    pub client: &'a Client,
    pub mode: Mode,
    pub caller: Caller,
    pub command: &'static Command,
    pub args: &'a Args<'a>,
    /// Whether it is flagged `Write`. An EXEC or a script is if what it would run is.
    pub writes: bool,
    /// Whether it writes, or is flagged `MayReplicate`, in the same sense.
    pub replicates: bool,
    /// Whether it is flagged `Stale`. An EXEC is if all that it would run is.
    pub allows_stale: bool,
}

impl<'a> Call<'a> {
    pub fn new(
        client: &'a Client,
        mode: Mode,
        caller: Caller,
        command: &'static Command,
        args: &'a Args<'a>,
    ) -> Self {
        let writes = command.has(Flag::Write);
        Self {
            client,
            mode,
            caller,
            command,
            args,
            writes,
            replicates: writes || command.has(Flag::MayReplicate),
            allows_stale: command.has(Flag::Stale),
        }
    }
}

/// The defaults suit an engine without a server.
pub trait Host {
    /// Unix time in milliseconds.
    fn now_ms(&self) -> i64;

    /// A monotonic clock, for durations.
    fn nanos(&self) -> u64;

    /// A batch has run. It goes back to the planner that made it: [`Batch::home`].
    fn finished(&mut self, batch: Box<Batch>);

    /// The server's own state, for its commands.
    fn server(&self) -> &'static dyn Any {
        &()
    }

    /// Refuses a command that the client may not run, or not now.
    fn admit(&mut self, _call: &Call) -> Result<()> {
        Ok(())
    }

    /// Whether the client's ACL user may run a command. Unlike `admit`, it records nothing.
    fn permits(&self, _call: &Call) -> Result<()> {
        Ok(())
    }

    /// Whether the client's ACL user may read every key.
    fn may_read_all_keys(&self, _call: &Call) -> bool {
        true
    }

    /// Whether it is a replica that refuses to serve data while its link is down.
    fn is_stale(&self) -> bool {
        false
    }

    /// Whether an admitted command must wait, as under CLIENT PAUSE.
    fn holds(&self, _call: &Call) -> bool {
        false
    }

    /// A command took this long. A sampled call stands for `weight` calls.
    fn timed(&mut self, _call: &Call, _nanos: u64, _weight: u64) {}

    /// What MONITOR shows for a command.
    fn monitor_line(&self, _call: &Call) -> Option<Vec<u8>> {
        None
    }

    /// Takes a batch's effects. It is called in stamp order, for every batch while logging is on.
    /// Returns the log position that must be durable before the batch's replies leave.
    fn commit(&mut self, _commit: &Commit) -> u64 {
        0
    }

    /// Frees something large, off the loop.
    fn dispose(&mut self, _garbage: Box<dyn Send>) {}

    /// Called now and then by a script that has run this long. Returns whether that is past the
    /// busy threshold.
    fn is_busy_after(&self, _nanos: u64) -> bool {
        false
    }

    /// Lets clients be answered while a busy script holds this thread.
    fn serve_while_busy(&mut self) {}

    /// Planners that were turned away, by a barrier or a busy script, may try again.
    fn resume_planning(&mut self) {}
}
