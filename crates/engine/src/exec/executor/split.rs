//! Commands and transactions that run in pieces, on different shards.
//!
//! Invariant: the pieces give the reply that the whole would have given, and are refused together
//! or not at all.

use super::Executor;
use crate::data::args::Args;
use crate::data::error::{Error, Result};
use crate::exec::command::{ByShard, Command, Flag, Scope};
use shardwell_resp::Reply;

impl ByShard {
    /// Each share is an error, or a `+` and what was gathered.
    pub(crate) fn join<'a>(&self, shares: impl Iterator<Item = &'a [u8]>, reply: &mut Reply) {
        match shares
            .map(|share| share.strip_prefix(b"+").ok_or(share))
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(shares) => (self.merge)(&shares, reply),
            Err(error) => reply.raw(error),
        }
    }
}

impl Executor<'_> {
    /// Runs one shard's share of a command that reads them all.
    #[inline(never)]
    pub(crate) fn execute_share(
        &mut self,
        command: &'static Command,
        args: &mut Args,
        reply: &mut Reply,
        shard: usize,
        counts: bool,
    ) {
        if matches!(command.scope, Scope::Survey) {
            return self.db.on_shard(shard, |db| db.add_to_survey());
        }
        // The share that counts as the call is timed as one.
        let began = (!counts && !command.has(Flag::Fast)).then(|| self.host.clock.nanos());
        self.only_shard = Some(shard);
        self.execute_op(command, args, reply, counts);
        self.only_shard = None;
        if let Some(began) = began {
            self.stats().commands[command.id].nanos.add(self.host.clock.nanos() - began);
        }
    }

    pub(super) fn run_by_shard(
        &mut self,
        by_shard: ByShard,
        args: &Args,
        reply: &mut Reply,
    ) -> Result<()> {
        let (only_shard, shards) = (self.only_shard, self.common().shards);
        let mut gather = |shard: usize, share: &mut Reply| {
            share.raw(b"+");
            self.db.on_shard(shard, |db| (by_shard.gather)(db, &mut args.clone(), share))
        };
        if let Some(shard) = only_shard {
            // Every shard meets the same error, which is counted once.
            return gather(shard, reply)
                .or_else(|error| if shard == 0 { Err(error) } else { Ok(()) });
        }
        let mut shares: Vec<_> = (0..shards).map(|_| Reply::default()).collect();
        shares.iter_mut().enumerate().try_for_each(|(shard, share)| gather(shard, share))?;
        by_shard.join(shares.iter().map(Reply::unshared), reply);
        Ok(())
    }

    /// The time at which a command of a batch runs, or none if memory has run out since it was planned.
    pub(super) fn verdict(&self, command: &Command) -> Option<i64> {
        let context = self.context();
        let decide = |needs_memory: bool| {
            (!(needs_memory && self.is_exhausted) || self.is_replay()).then(|| self.now())
        };
        if let Some(unit) = &context.unit {
            return *unit.verdict.get_or_init(|| decide(unit.needs_memory));
        }
        let mut queued = context.transaction.iter().flat_map(|transaction| &transaction.commands);
        let all = self.commands().all();
        decide(command.has(Flag::DenyOom) || queued.any(|(id, _)| all[*id].has(Flag::DenyOom)))
    }

    pub(super) fn refuse(&self, command: &Command, reply: &mut Reply, counts: bool) {
        let error = match self.context().transaction {
            Some(_) => Error::OUT_OF_MEMORY.aborting_transaction(),
            None => Error::OUT_OF_MEMORY,
        };
        if counts {
            self.stats().reject(Some(command.id), &error);
        }
        reply.error(error.as_bytes());
    }
}
