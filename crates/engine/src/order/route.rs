//! Decides where each admitted command runs, and adds its ops to the batch.
//!
//! Invariant: an op that runs on one shard touches no key of another. Whatever cannot promise that
//! makes the whole batch borrow everything.

use super::batch::{Batch, Keep, Op, Step};
use super::engine::Engine;
use crate::data::key::shard_of;
use crate::exec::command::{Command, Flag, Join, Scope};
use shardwell_resp::Reply;
use std::ops::Range;

/// A command with more keys than this runs as one, so that it is timed and shows in the slow log.
const MAX_SPLIT_KEYS: usize = 1024;

/// A command that has been parsed into a batch.
#[derive(Clone)]
pub(super) struct Request {
    pub command: &'static Command,
    pub spans: Range<u32>,
    /// Whether CLIENT REPLY has silenced it.
    pub is_silent: bool,
}

impl Request {
    fn keep(&self, keep: Keep) -> Keep {
        if self.is_silent { Keep::Nothing } else { keep }
    }
}

impl Batch {
    /// Adds an op for the latest context.
    #[inline(always)]
    pub(super) fn push_op(
        &mut self,
        command: &'static Command,
        spans: Range<u32>,
        hash: Option<u64>,
        part: usize,
        keep: Keep,
    ) {
        let (index, global_part) = (self.ops.len() as u32, self.global_part());
        let steps = &mut self.parts[part].get_mut().steps;
        let step = steps.len() as u32;
        if part != global_part {
            self.touched.insert(part);
        }
        steps.push(Step {
            hash: hash.unwrap_or(0),
            op: index,
            db: self.db,
            is_keyed: hash.is_some(),
        });
        let context = self.contexts.len() as u32 - 1;
        self.ops.push(Op {
            command: Some(command),
            spans,
            context,
            unit: index,
            part: part as u16,
            step,
            keep,
            counts: true,
        });
    }

    /// Routes the ops from `first` on, whose one key is their first argument. In a loop of their own
    /// their hashes overlap.
    #[inline(never)]
    pub(super) fn route_plain(&mut self, first: usize, engine: &Engine) {
        let (input, spans, db) = (&self.input[..], &self.spans[..], self.db);
        let step_of = |op: &Op| {
            let hash = engine.hasher.key(spans[op.spans.start as usize + 1].of(input)).hash;
            Step { hash, op: op.unit, db, is_keyed: true }
        };
        let ops = &mut self.ops[first..];
        if let [only, _globals] = &mut self.parts[..] {
            let steps = &mut only.get_mut().steps;
            if !ops.is_empty() {
                self.touched.insert(0);
            }
            let first_step = steps.len();
            return steps.extend(ops.iter_mut().enumerate().map(|(index, op)| {
                op.step = (first_step + index) as u32;
                step_of(op)
            }));
        }
        for op in ops {
            let step = step_of(op);
            let shard = shard_of(step.hash, engine.shards);
            let steps = &mut self.parts[shard].get_mut().steps;
            (op.part, op.step) = (shard as u16, steps.len() as u32);
            steps.push(step);
            self.touched.insert(shard);
        }
    }

    /// Adds an op whose reply has just been written to the local part.
    pub(super) fn push_local(&mut self, request: Option<&Request>, is_silent: bool) {
        let (index, step) = (self.ops.len() as u32, self.local.ends.len() as u32);
        self.local.ends.push(self.local.reply.position());
        self.ops.push(Op {
            command: request.map(|request| request.command),
            spans: request.map_or(0..0, |request| request.spans.clone()),
            context: self.contexts.len() as u32 - 1,
            unit: index,
            part: Op::LOCAL,
            step,
            keep: if is_silent { Keep::Nothing } else { Keep::Whole },
            counts: true,
        });
    }

    /// Adds a reply that stands for no command that ran.
    pub(super) fn answer(&mut self, is_silent: bool, write: impl FnOnce(&mut Reply)) {
        write(&mut self.local.reply);
        self.push_local(None, is_silent);
    }

    /// Makes the ops from `first` on one unit: waiters are served, and logs cut, only after all.
    pub(super) fn join_unit(&mut self, first: usize) {
        let last = self.ops.len() as u32 - 1;
        self.ops[first..].iter_mut().for_each(|op| op.unit = last);
    }

    pub(super) fn route_everywhere(&mut self, request: &Request, hash: Option<u64>) {
        self.lends = true;
        self.push_op(
            request.command,
            request.spans.clone(),
            hash,
            self.global_part(),
            request.keep(Keep::Whole),
        );
    }

    pub(super) fn route_to_globals(&mut self, request: &Request) {
        self.uses_globals = true;
        // The globals hears of other parts' events only afterwards, which would be out of order.
        self.lends |= self.rules.has_events();
        self.push_op(
            request.command,
            request.spans.clone(),
            None,
            self.global_part(),
            request.keep(Keep::Whole),
        );
    }

    /// Routes a command by its keys. `keys` is scratch space, and is left holding their positions
    /// and hashes.
    pub(super) fn route_by_keys(
        &mut self,
        request: &Request,
        scope: Scope,
        engine: &Engine,
        keys: &mut Vec<(usize, u64)>,
    ) {
        let (command, args) = (request.command, self.args(request.spans.clone(), &engine.hasher));
        keys.clear();
        let found =
            command.find_keys(&args, |at, _| keys.push((at, engine.hasher.key(&args[at]).hash)));
        let needs_everything = !found
            || matches!(scope, Scope::KeysUnless(needs_everything) if needs_everything(&args));
        let first_hash = keys.first().filter(|(at, _)| *at == 1).map(|(_, hash)| *hash);
        let (false, Some((_, hash))) = (needs_everything, keys.first()) else {
            return self.route_everywhere(request, first_hash);
        };
        let shard = shard_of(*hash, engine.shards);
        if command.has(Flag::Blocking) && keys.len() > 1 && engine.shards > 1 {
            self.awaits.extend(keys.iter().map(|(_, hash)| hash));
            self.route_everywhere(request, first_hash);
        } else if keys.iter().all(|(_, hash)| shard_of(*hash, engine.shards) == shard) {
            self.has_hidden_writes |=
                command.has(Flag::Write) && (keys.len() > 1 || first_hash.is_none());
            self.push_op(
                command,
                request.spans.clone(),
                first_hash,
                shard,
                request.keep(Keep::Whole),
            );
        } else if let Scope::EachKey(join) = scope
            && self.may_split()
            && !self.is_worth_lending(keys.len())
            && keys.len() <= MAX_SPLIT_KEYS
            && (args.total() - 1).is_multiple_of(keys.len())
            && keys[1].0 - keys[0].0 == (args.total() - 1) / keys.len()
        {
            self.split(request, join, engine.shards, keys);
        } else {
            self.route_everywhere(request, first_hash);
        }
    }

    /// Monitors and a slow log that sees every call must see commands whole. And a batch that runs
    /// on one thread anyway gains nothing.
    pub(super) fn may_split(&self) -> bool {
        !self.lends && !self.rules.monitoring && !self.rules.time_every_call
    }

    /// Adds one op for each key, with the command's name, that key and the arguments after it.
    fn split(&mut self, request: &Request, join: Join, shards: usize, keys: &[(usize, u64)]) {
        let (first_op, name, width) =
            (self.ops.len(), request.spans.start as usize, keys[1].0 - keys[0].0);
        if join == Join::Array {
            self.answer(request.is_silent, |reply| reply.array(keys.len()));
        }
        for (index, &(at, hash)) in keys.iter().enumerate() {
            let start = self.spans.len() as u32;
            self.spans.push(self.spans[name]);
            (at..at + width).for_each(|at| self.spans.push(self.spans[name + at]));
            let keep = match (join, index + 1 == keys.len()) {
                (Join::Array, _) => Keep::Element,
                (Join::Sum, false) => Keep::Addend,
                (Join::Sum, true) => Keep::LastAddend,
                (Join::Same, false) => Keep::Nothing,
                (Join::Same, true) => Keep::Whole,
            };
            self.push_op(
                request.command,
                start..self.spans.len() as u32,
                Some(hash),
                shard_of(hash, shards),
                request.keep(keep),
            );
            let last = self.ops.len() - 1;
            self.ops[last].counts = index == 0;
        }
        self.join_unit(first_op);
    }
}
