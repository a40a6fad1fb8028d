//! Runs one command: from a batch, a transaction, a script, or a waiter.
//!
//! Invariant: each command gets exactly one reply, or none yet if it blocked, and is counted, timed,
//! logged and shown to monitors here and nowhere else.

use super::Executor;
use crate::data::args::Args;
use crate::data::error::{Error, Result};
use crate::data::key::Key;
use crate::data::store::Hint;
use crate::exec::command::{Command, Flag, Group};
use crate::exec::host::Measured;
use crate::keyspace::{MUCH_BYTES, Running};
use crate::state::client::{Caller, Is, Mode};
use crate::state::stats::CommandStats;
use shardwell_resp::Reply;

/// One in this many calls of a quick command is timed. The gaps vary, or a client that goes round
/// a few keys would only ever be seen with one of them.
const TIMING_SAMPLE: u64 = 64;
/// The untimed commands between two readings of the clock take far less than this together.
const SLOW_NANOS: u64 = 1_000_000;

impl Executor<'_> {
    /// Runs a queued or woken command, if it may still run.
    pub(crate) fn admit_and_execute(
        &mut self,
        command: &'static Command,
        args: &Args,
        reply: &mut Reply,
        caller: Caller,
    ) {
        match self.describe(command, args, caller).admit(self.host.policy, false) {
            Ok(()) => drop(self.execute(command, args, reply, caller)),
            Err(error) => self.reject(command, &error, reply),
        }
    }

    pub(super) fn reject(&self, command: &Command, error: &Error, reply: &mut Reply) {
        self.stats().reject(Some(command.id), error);
        reply.error(error.as_bytes());
    }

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
        if self.is_exhausted | self.context().unit.is_some() {
            return self.execute_op_with_care(command, args, reply, counts);
        }
        self.execute_admitted_op(command, args, reply, counts);
    }

    #[inline(never)]
    fn execute_op_with_care(
        &mut self,
        command: &'static Command,
        args: &mut Args,
        reply: &mut Reply,
        counts: bool,
    ) {
        let Some(now) = self.verdict(command) else { return self.refuse(command, reply, counts) };
        let own = self.now();
        self.set_now(now);
        self.execute_admitted_op(command, args, reply, counts);
        let latest = self.now().max(own);
        self.set_now(latest);
    }

    #[inline(always)]
    fn execute_admitted_op(
        &mut self,
        command: &'static Command,
        args: &mut Args,
        reply: &mut Reply,
        counts: bool,
    ) {
        let calls = &self.stats().commands[command.id].calls;
        if counts && !self.goes_unobserved(command, args) {
            return self.execute_observed_op(command, args, reply);
        }
        drop(self.run_quick(command, args, reply, Caller::Client));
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
        let CommandStats { calls: calls_made, next_timed, .. } = &self.stats().commands[command.id];
        let until_timed = next_timed.get().saturating_sub(calls_made.get());
        let count = self.reply_strings(mode, calls, until_timed as usize, reply);
        calls_made.add(count as u64);
        count
    }

    #[inline(never)]
    fn execute_observed_op(
        &mut self,
        command: &'static Command,
        args: &mut Args,
        reply: &mut Reply,
    ) {
        if self.rules().checks_slots
            && let Err(error) = self.check_route(command, args)
        {
            return self.reject(command, &error, reply);
        }
        drop(self.execute_counted(command, args, reply, Caller::Client));
    }

    #[inline(always)]
    fn is_sampled(&self, command: &Command) -> bool {
        let rules = self.rules();
        (command.has(Flag::Fast) | command.has(Flag::Brief))
            && !(rules.time_every_call | rules.monitoring | rules.checks_slots)
    }

    #[inline(always)]
    fn goes_unobserved(&self, command: &Command, args: &Args) -> bool {
        let stats = &self.stats().commands[command.id];
        stats.calls.get() < stats.next_timed.get()
            && self.is_sampled(command)
            && args.extent() < MUCH_BYTES
    }

    #[inline(always)]
    fn execute_counted(
        &mut self,
        command: &'static Command,
        args: &mut Args,
        reply: &mut Reply,
        caller: Caller,
    ) -> Result<()> {
        let calls = &self.stats().commands[command.id].calls;
        let result = if self.goes_unobserved(command, args) {
            self.run_quick(command, args, reply, caller)
        } else {
            let is_sample =
                self.is_sampled(command) && calls.get() > 0 && args.extent() < MUCH_BYTES;
            let weight = if is_sample { TIMING_SAMPLE } else { 1 };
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
        let (stats, start) = (&self.stats().commands[command.id], reply.position());
        if stats.calls.get() >= stats.next_timed.get() {
            let gap = fastrand::Rng::with_seed(stats.calls.get()).u64(1..2 * TIMING_SAMPLE);
            stats.next_timed.set(stats.calls.get() + gap);
        }
        let began = self.host.clock.nanos();
        let result = self.run_handler(command, &mut args.clone(), reply, caller);
        self.read_nanos = self.host.clock.nanos();
        let nanos = self.read_nanos - began;
        let reply_bytes = reply.len_of(start..reply.position()) as u64;
        self.report(command, args, caller, Measured { nanos, weight, reply_bytes });
        if caller == Caller::Client {
            self.note_time(began + nanos);
        }
        if shown_after {
            self.show_to_monitors(command, args, caller);
        }
        result
    }

    #[inline(always)]
    fn run_quick(
        &mut self,
        command: &'static Command,
        args: &mut Args,
        reply: &mut Reply,
        caller: Caller,
    ) -> Result<()> {
        let start = reply.position();
        let result = self.run_handler(command, args, reply, caller);
        let reply_bytes = reply.position() - start;
        if (reply_bytes >= MUCH_BYTES) | self.running.did_much {
            self.time_in_hindsight(command, args, caller, reply_bytes as u64);
        }
        result
    }

    /// A command that turns out to have done much is charged the time since the last reading.
    #[cold]
    fn time_in_hindsight(
        &mut self,
        command: &'static Command,
        args: &Args,
        caller: Caller,
        reply_bytes: u64,
    ) {
        let before = std::mem::replace(&mut self.read_nanos, self.host.clock.nanos());
        let nanos = self.read_nanos.saturating_sub(before);
        // In a script that time may be Lua's, and the script as a whole is timed.
        if nanos >= SLOW_NANOS && caller != Caller::Script {
            self.report(command, args, caller, Measured { nanos, weight: 1, reply_bytes });
        }
    }

    fn report(&mut self, command: &'static Command, args: &Args, caller: Caller, it: Measured) {
        if !self.running.blocked {
            self.stats().commands[command.id].nanos.add(it.nanos * it.weight);
            let call = self.describe(command, args, caller);
            self.host.sink.timed(&call, it);
        }
    }

    #[inline(always)]
    fn run_handler(
        &mut self,
        command: &'static Command,
        args: &mut Args,
        reply: &mut Reply,
        caller: Caller,
    ) -> Result<()> {
        self.running = Running::new(command.id, caller, command.has(Flag::Write));
        let start = reply.position();
        if command.is_subcommand {
            args.next();
        }
        let result = match command.run {
            Some(run) => run(self, args, reply),
            None => self.run_bound(command, args, reply),
        };
        if self.is_logging() | self.mode().is(Is::Tracking) {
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
        self.log_verbatim(args);
        if self.is_own_write() && command.has(Flag::Write) {
            command.find_keys(args, |at, access| {
                if access.writes() {
                    self.adopt_deadline(args.key_from(&args[at]));
                }
            });
        }
        if self.mode().is(Is::Tracking)
            && command.has(Flag::ReadOnly)
            && command.group != Group::Scripting
        {
            command.find_keys(args, |at, _| self.track_read(args.key_from(&args[at])));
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
        self.stats().commands[command.id].failed.add(1);
        if !is_counted {
            self.stats().error(error);
        }
    }

    pub(crate) fn show_to_monitors(
        &mut self,
        command: &'static Command,
        args: &Args,
        caller: Caller,
    ) {
        if self.rules().monitoring
            && self.held.globals.is_some()
            && !command.has(Flag::Admin)
            && let Some(line) = self.host.sink.monitor_line(&self.describe(command, args, caller))
        {
            let (globals, mut outbox) = self.globals_and_outbox();
            globals.show_to_monitors(&line, &mut outbox);
        }
    }
}
