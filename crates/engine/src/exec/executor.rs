//! A view of the keyspace that can also run commands on it.

mod dispatch;
mod redirects;
mod slices;
mod split;
mod waiters;

pub(crate) use slices::SLICE_NANOS;

use super::admission::Call;
use super::command::{Command, Family, Scope};
use super::host::Host;
use super::table::{CommandTable, help};
use crate::data::args::Args;
use crate::data::error::Result;
use crate::keyspace::Keyspace;
use crate::state::client::{Caller, Mode};
use shardwell_resp::Reply;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

const TOLERATED_DELAY_MS: i64 = 5;

/// The handler of a command that runs other commands, or needs state of type `S` besides the data.
pub type BoundHandler<S> = fn(&S, &mut Executor, &mut Args, &mut Reply) -> Result<()>;
type Closure = Box<dyn Fn(&mut Executor, &mut Args, &mut Reply) -> Result<()> + Send + Sync>;

impl<S> Command<BoundHandler<S>> {
    pub const fn bound(name: &'static str, arity: i32, run: BoundHandler<S>) -> Self {
        Self::with_handler(name, arity, Some(run))
    }
}

/// A command table, and the handlers that have been bound to their state, by command id.
pub(crate) struct Handlers {
    table: &'static CommandTable,
    bound: Box<[OnceLock<Closure>]>,
}

impl Handlers {
    pub fn new(table: &'static CommandTable) -> Self {
        Self { table, bound: table.all().iter().map(|_| OnceLock::new()).collect() }
    }

    pub fn bind<S>(
        &self,
        families: &[Family<BoundHandler<S>>],
        state: impl Deref<Target = S> + Clone + Send + Sync + 'static,
    ) {
        let commands = families.iter().flat_map(|family| family.commands).copied().flatten();
        for command in commands.flat_map(|command| command.subcommands.iter().chain([command])) {
            let (Some(run), state) = (command.run, state.clone()) else { continue };
            let entry = self.table.find_full(command.name.as_bytes()).expect("the table has it");
            self.bound[entry.id].get_or_init(|| {
                Box::new(move |executor, args, reply| run(&state, executor, args, reply))
            });
        }
    }
}

pub struct Executor<'a> {
    db: Keyspace<'a>,
    handlers: &'a Handlers,
    pub host: Host<'a>,
    /// The latest reading of the clock in a batch. Only quick commands have run since.
    read_nanos: u64,
    /// Whether memory was over the limit after the last write, with nothing to evict.
    is_exhausted: bool,
    /// The shard that the running command has been split to.
    only_shard: Option<usize>,
}

impl<'a> Executor<'a> {
    pub(crate) fn new(db: Keyspace<'a>, handlers: &'a Handlers, host: Host<'a>) -> Self {
        Self { db, handlers, host, read_nanos: u64::MAX, is_exhausted: false, only_shard: None }
    }

    pub fn commands(&self) -> &'static CommandTable {
        self.handlers.table
    }

    /// [`Keyspace::set_mode`], in a form whose argument may borrow the executor.
    pub fn set_mode(&mut self, mode: Mode) {
        self.db.set_mode(mode);
    }

    /// A command of the running client.
    pub fn describe<'c>(
        &self,
        command: &'static Command,
        args: &'c Args<'c>,
        caller: Caller,
    ) -> Call<'c>
    where
        'a: 'c,
    {
        Call::new(self.client(), self.mode(), caller, command, args)
    }

    /// Whether the client's ACL user may read every key, as SORT's patterns need.
    pub(crate) fn may_read_all_keys(&self, args: &Args) -> bool {
        let command = self.commands().all()[self.running.command_id];
        self.host.policy.may_read_all_keys(&self.describe(command, args, self.caller()))
    }

    /// See [`AccessPolicy::writable_keys`](crate::AccessPolicy::writable_keys).
    pub(crate) fn writable_keys(&self, args: &Args) -> Option<Vec<Vec<u8>>> {
        let command = self.commands().all()[self.running.command_id];
        self.host.policy.writable_keys(&self.describe(command, args, self.caller()))
    }

    /// Does about `budget_nanos` of upkeep on the shard in view. Returns whether more is due.
    pub fn upkeep(&mut self, budget_nanos: u64) -> bool {
        let (clock, until) = (self.host.clock, self.host.clock.nanos() + budget_nanos);
        let is_over = || clock.nanos() > until;
        // Under a lowered limit there is much to compress, and the other chores still get a step.
        let mut has_more = self.rules().compression_goal().is_set();
        while has_more {
            has_more = self.compress(true);
            if is_over() {
                break;
            }
        }
        self.db.upkeep_until(is_over) | has_more
    }

    /// Runs a round of compression, and counts its time. Returns whether more is due.
    #[inline(never)]
    fn compress(&mut self, is_upkeep: bool) -> bool {
        let began = self.host.clock.nanos();
        let has_more = self.db.compress(is_upkeep, |training| self.host.sink.train(training));
        self.stats().compression_nanos.add(self.host.clock.nanos() - began);
        has_more
    }

    /// Compresses for what has been written, and then reports the memory in use.
    pub(crate) fn settle_memory(&mut self) {
        if self.db.must_compress() {
            self.compress(false);
        }
        self.db.report_memory();
    }

    /// Takes a step towards the memory limit. Returns whether eviction is still far from it. It needs
    /// every shard.
    pub fn catch_up(&mut self) -> bool {
        self.evict();
        self.db.report_memory();
        self.must_catch_up() && self.may_evict()
    }

    /// What precedes each part of a batch.
    pub(crate) fn begin(&mut self, nanos: u64, is_first: bool) {
        self.note_time(nanos);
        self.read_nanos = nanos;
        if is_first && self.must_catch_up() {
            // Eviction waits for shards that have yet to find out whether they can compress.
            self.settle_memory();
            self.evict();
        }
        self.is_exhausted = self.common().memory.is_exhausted(self.rules());
    }

    /// Moves the time on if the batch has been held up, so that a TTL is not over before its reply.
    fn note_time(&mut self, nanos: u64) {
        let stamp = self.held.stamp;
        let late_ms = (nanos.saturating_sub(stamp.nanos) / 1_000_000) as i64;
        if late_ms >= TOLERATED_DELAY_MS {
            self.set_now(stamp.now_ms + late_ms);
        }
    }

    /// What follows each part of a batch.
    pub(crate) fn finish(mut self) {
        self.settle_memory();
        self.db.unsettled.garbage.drain(..).for_each(|garbage| self.host.sink.dispose(garbage));
    }

    #[inline(never)]
    fn run_bound(&mut self, command: &Command, args: &mut Args, reply: &mut Reply) -> Result<()> {
        if let Scope::EachShard(by_shard) = command.scope {
            return self.run_by_shard(by_shard, args, reply);
        }
        match self.handlers.bound[command.id].get() {
            Some(run) => run(self, args, reply),
            // Only the table's own HELP subcommands have no handler.
            None => help(self.commands(), args, reply),
        }
    }
}

impl<'a> Deref for Executor<'a> {
    type Target = Keyspace<'a>;

    #[inline(always)]
    fn deref(&self) -> &Keyspace<'a> {
        &self.db
    }
}

impl DerefMut for Executor<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.db
    }
}
