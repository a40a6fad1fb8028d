//! What a running command knows of its connection.

use super::walk::Walk;
use super::watch::Watch;
use super::{Client, Mode};
use crate::data::args::OwnedArgs;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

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

/// The commands between MULTI and EXEC.
#[derive(Default)]
pub(crate) struct Transaction {
    pub args: OwnedArgs,
    /// The id of each command, and its spans in `args`.
    pub commands: Vec<(usize, Range<usize>)>,
    /// A command was refused, so EXEC will be too.
    pub is_aborted: bool,
}

/// What the shards of a split command or transaction must agree on. The first to run decides.
pub(crate) struct SharedUnit {
    pub needs_memory: bool,
    /// Its time, or none if it was refused.
    pub verdict: OnceLock<Option<i64>>,
}

impl SharedUnit {
    pub fn new(needs_memory: bool) -> Self {
        Self { needs_memory, verdict: OnceLock::new() }
    }
}

/// The state of a connection that a run of its commands shares.
pub(crate) struct Context {
    pub client: Arc<Client>,
    pub mode: Mode,
    pub watch: Option<Arc<Watch>>,
    /// For an EXEC, its commands.
    pub transaction: Option<Box<Transaction>>,
    pub unit: Option<SharedUnit>,
    /// For a slice of a command, that command's progress.
    pub walk: Option<Arc<Walk>>,
}

impl Context {
    pub fn new(client: &Arc<Client>, mode: Mode) -> Self {
        let client = Arc::clone(client);
        Self { client, mode, watch: None, transaction: None, unit: None, walk: None }
    }
}
