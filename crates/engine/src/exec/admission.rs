//! Whether a command may run.
//!
//! Invariant: every command passes [`Call::admit`] before it runs, unless the planner knows that
//! nothing could refuse it.

use super::command::{Command, Flag};
use crate::data::args::Args;
use crate::data::error::{Error, Result};
use crate::state::client::{Caller, Client, Is, Mode};

/// The server's say in it: ACLs, the role, pauses.
pub trait AccessPolicy {
    /// Refuses a command that the client may not run, or not now.
    fn admit(&self, call: &Call) -> Result<()>;

    /// Whether the client's ACL user may run a command. Unlike `admit`, it records nothing.
    fn permits(&self, call: &Call) -> Result<()>;

    /// Whether the client's ACL user may read every key.
    fn may_read_all_keys(&self, call: &Call) -> bool;

    /// The patterns of the keys that the client's ACL user may change with a command that finds its
    /// keys as it runs, unless that is all of them.
    fn writable_keys(&self, call: &Call) -> Option<Vec<Vec<u8>>>;

    /// Whether it is a replica that refuses to serve data while its link is down.
    fn is_stale(&self) -> bool;

    /// Whether an admitted command must wait, as under CLIENT PAUSE.
    fn holds(&self, call: &Call) -> bool;
}

/// The policy for a log's commands, which were admitted when they were written.
pub struct Unrestricted;

impl AccessPolicy for Unrestricted {
    fn admit(&self, _: &Call) -> Result<()> {
        Ok(())
    }

    fn permits(&self, _: &Call) -> Result<()> {
        Ok(())
    }

    fn may_read_all_keys(&self, _: &Call) -> bool {
        true
    }

    fn writable_keys(&self, _: &Call) -> Option<Vec<Vec<u8>>> {
        None
    }

    fn is_stale(&self) -> bool {
        false
    }

    fn holds(&self, _: &Call) -> bool {
        false
    }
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

    /// The checks that hold for every caller, in Redis's order.
    pub(crate) fn admit(&self, policy: &dyn AccessPolicy, lacks_memory: bool) -> Result<()> {
        if self.mode.is(Is::Primary) {
            return Ok(());
        }
        policy.admit(self)?;
        if lacks_memory { Err(Error::OUT_OF_MEMORY) } else { Ok(()) }
    }
}
