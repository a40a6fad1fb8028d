//! Runs one command: from a batch, a transaction, a script, or a waiter.
//!
//! Invariant: each command gets exactly one reply, or none yet if it blocked, and is counted, timed,
//! logged and shown to monitors here and nowhere else.

use super::{Keyspace, Running};
use crate::data::error::{Error, Result};
use crate::data::key::Key;
use crate::data::store::Hint;
use crate::exec::command::{Args, Command, Flag, Group};
use crate::exec::host::{Call, Caller};
use crate::state::client::{Is, Mode};
use crate::state::side_effects::{EventKind, Targets};
use shardwell_resp::Reply;

/// One in this many calls of a quick command is timed.
const TIMING_SAMPLE: u64 = 64;

impl<'a> Keyspace<'a> {
    /// Runs a command that has been admitted. An error is written as the reply, and also returned.
    pub(crate) fn execute(
        &mut self,
        command: &'static Command,
        args: &Args,
        reply: &mut Reply,
        caller: Caller,
    ) -> Result<()> {
        let outer = self.running;
        let result = self.execute_counted(command, &mut args.clone(), reply, caller);
        self.running = outer;
        result
    }

    /// Runs a command of a batch. A later key of a split command does not count as a call.
    #[inline(always)]
    pub(crate) fn execute_op(
        &mut self,
        command: &'static Command,
        args: &mut Args,
        reply: &mut Reply,
        counts: bool,
    ) {
        let calls = &self.held.stats.commands[command.id].calls;
        if counts && !self.goes_unobserved(command, calls.get()) {
            return self.execute_observed_op(command, args, reply);
        }
        drop(self.run_handler(command, args, reply, Caller::Client));
        calls.add(u64::from(counts & !self.running.blocked));
    }

    /// Runs consecutive calls of a [`Flag::Fetches`] command in one mode, and notes where each reply
    /// ends. It stops before any call that needs more than a reply, and returns how many it ran.
    #[inline(always)]
    pub(crate) fn execute_fetches<'k>(
        &self,
        command: &Command,
        mode: Mode,
        calls: impl Iterator<Item = (Key<'k>, &'k Hint, &'k mut usize)>,
        reply: &mut Reply,
    ) -> usize {
        if !self.is_sampled(command) || mode.is(Is::Tracking) || self.must_settle() {
            return 0;
        }
        let stats = &self.held.stats.commands[command.id].calls;
        let until_timed = stats.get().wrapping_neg() % TIMING_SAMPLE;
        let count = self.reply_strings(mode, calls, until_timed as usize, reply);
        stats.add(count as u64);
        count
    }

    #[inline(never)]
    fn execute_observed_op(
        &mut self,
        command: &'static Command,
        args: &mut Args,
        reply: &mut Reply,
    ) {
        drop(self.execute_counted(command, args, reply, Caller::Client));
    }

    #[inline(always)]
    fn is_sampled(&self, command: &Command) -> bool {
        let rules = &*self.held.rules;
        (command.has(Flag::Fast) | command.has(Flag::Brief))
            && !(rules.time_every_call | rules.monitoring)
    }

    #[inline(always)]
    fn goes_unobserved(&self, command: &Command, calls: u64) -> bool {
        !calls.is_multiple_of(TIMING_SAMPLE) && self.is_sampled(command)
    }

    #[inline(always)]
    fn execute_counted(
        &mut self,
        command: &'static Command,
        args: &mut Args,
        reply: &mut Reply,
        caller: Caller,
    ) -> Result<()> {
        let calls = &self.held.stats.commands[command.id].calls;
        let result = if self.goes_unobserved(command, calls.get()) {
            self.run_handler(command, args, reply, caller)
        } else {
            let weight =
                if self.is_sampled(command) && calls.get() > 0 { TIMING_SAMPLE } else { 1 };
            self.run_observed(command, args, reply, caller, weight)
        };
        calls.add(u64::from(!self.running.blocked));
        result
    }

    #[inline(never)]
    fn run_observed(
        &mut self,
        command: &'static Command,
        args: &Args,
        reply: &mut Reply,
        caller: Caller,
        weight: u64,
    ) -> Result<()> {
        // Monitors see a transaction's commands, and then its EXEC.
        let shown_after = command.group == Group::Transactions;
        if !shown_after && caller != Caller::Waiter {
            self.show_to_monitors(command, args, caller);
        }
        let began = self.held.host.nanos();
        let result = self.run_handler(command, &mut args.clone(), reply, caller);
        let nanos = self.held.host.nanos() - began;
        if !self.running.blocked {
            self.held.stats.commands[command.id].nanos.add(nanos * weight);
            let call = self.describe(command, args, caller);
            self.held.host.timed(&call, nanos, weight);
        }
        if shown_after {
            self.show_to_monitors(command, args, caller);
        }
        result
    }

    #[inline(always)]
    fn run_handler(
        &mut self,
        command: &'static Command,
        args: &mut Args,
        reply: &mut Reply,
        caller: Caller,
    ) -> Result<()> {
        self.running = Running::new(Some(command), caller);
        let start = reply.position();
        if command.is_subcommand {
            args.next();
        }
        let result = (command.run)(self, args, reply);
        if self.is_logging() | self.mode.is(Is::Tracking) {
            self.record(command, args);
        }
        if let Err(error) = &result {
            self.fail(command, error, self.running.error_is_counted, start, reply);
        }
        result
    }

    /// Logs a command that has not logged itself, and notes the keys that a tracking client read.
    #[inline(never)]
    fn record(&mut self, command: &Command, args: &Args) {
        if self.running.changed && !self.running.logged {
            self.log(self.targets, args.whole());
        }
        if self.mode.is(Is::Tracking)
            && command.has(Flag::ReadOnly)
            && command.group != Group::Scripting
        {
            let read = EventKind::Read { caching: self.mode.is(Is::Caching) };
            command.find_keys(args, |at, _| self.emit(args.key_from(&args[at]), read));
        }
    }

    #[cold]
    fn fail(
        &self,
        command: &Command,
        error: &Error,
        is_counted: bool,
        start: usize,
        reply: &mut Reply,
    ) {
        reply.truncate(start);
        reply.error(error.as_bytes());
        self.held.stats.commands[command.id].failed.add(1);
        if !is_counted {
            self.held.stats.error(error);
        }
    }

    pub(crate) fn show_to_monitors(
        &mut self,
        command: &'static Command,
        args: &Args,
        caller: Caller,
    ) {
        if self.held.rules.monitoring
            && self.held.globals.is_some()
            && !command.has(Flag::Admin)
            && let Some(line) = self.held.host.monitor_line(&self.describe(command, args, caller))
        {
            let (globals, mut outbox) = self.globals_and_outbox();
            globals.show_to_monitors(&line, &mut outbox);
        }
    }

    /// A command of the running client, as the host wants it.
    pub fn describe<'c>(
        &self,
        command: &'static Command,
        args: &'c Args<'c>,
        caller: Caller,
    ) -> Call<'c>
    where
        'a: 'c,
    {
        Call::new(&self.context.client, self.mode, caller, command, args)
    }

    /// Asks the host whether a nested command may run, and counts a refusal.
    pub(crate) fn admit(
        &mut self,
        command: &'static Command,
        args: &Args,
        caller: Caller,
    ) -> Result<()> {
        let call = self.describe(command, args, caller);
        self.held
            .host
            .admit(&call)
            .inspect_err(|error| self.held.stats.reject(Some(command), error))
    }

    /// The error that the running command is about to return came from a nested command, and is
    /// already in the error statistics.
    pub(crate) fn error_is_counted(&mut self) {
        self.running.error_is_counted = true;
    }

    /// Runs a script's body. What it selects, and where it sends effects, ends with it.
    pub(crate) fn as_script<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let mode = self.mode;
        let result = body(self);
        (self.mode, self.targets) = (mode, Targets::BOTH);
        self.end_script();
        result
    }

    /// Whether the client's ACL user may read every key, as SORT's patterns need.
    pub(crate) fn may_read_all_keys(&self, args: &Args) -> bool {
        self.running.command.is_none_or(|command| {
            self.held.host.may_read_all_keys(&self.describe(command, args, self.running.caller))
        })
    }

    /// Whether commands that need memory are being refused.
    pub(crate) fn is_out_of_memory(&self) -> bool {
        !self.is_replay() && self.held.engine.memory.is_exhausted(self.held.rules)
    }

    /// What follows each command or transaction: serving those it woke, and evicting for it.
    #[inline(always)]
    pub(crate) fn settle(&mut self) {
        if self.must_settle() {
            self.settle_changes();
        }
    }

    #[inline(always)]
    pub(crate) fn must_settle(&self) -> bool {
        !self.ready.is_empty() || self.held.rules.maxmemory > 0 && self.unsettled
    }

    #[inline(never)]
    fn settle_changes(&mut self) {
        (self.place, self.running) = (self.unit * 2 + 2, Running::new(None, Caller::Client));
        self.serve_waiters();
        if std::mem::take(&mut self.unsettled) && self.held.rules.maxmemory > 0 {
            self.make_room();
        }
    }
}
