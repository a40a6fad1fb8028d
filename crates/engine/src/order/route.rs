//! Decides where each admitted command runs, and adds its ops to the batch.
//!
//! Invariant: an op that runs on one shard touches no key of another. Whatever cannot promise that
//! is covered by a lend of the shards that it reaches.

use super::batch::{Awaited, Batch, Keep, Lend, Op, Step};
use super::engine::Engine;
use super::footprint::{Footprint, FoundKey};
use crate::data::key::{first_hash_of, shard_of};
use crate::data::slot::slot_of;
use crate::exec::command::{Command, Flag, Join, Scope};
use crate::state::client::{Context, Is, SharedUnit, Walk};
use crate::state::slot_map::SlotMap;
use shardwell_resp::{Reply, Span};
use std::ops::Range;
use std::sync::Arc;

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
            is_wide: false,
        });
    }

    /// Routes one or more ops from `first` on, whose one key is their first argument. In a loop of
    /// their own, their hashes overlap.
    #[inline(never)]
    pub(super) fn route_plain(&mut self, first: usize, engine: &Engine) {
        #[inline(always)]
        fn step_of(op: &Op, (input, spans, db): (&[u8], &[Span], u16), engine: &Engine) -> Step {
            let hash = engine.hasher.key(spans[op.spans.start as usize + 1].of(input)).hash;
            Step { hash, op: op.unit, db, is_keyed: true }
        }

        let requests = (&self.input[..], &self.spans[..], self.db);
        let ops = &mut self.ops[first..];
        if engine.shards == 1 {
            let steps = &mut self.parts[0].get_mut().steps;
            self.touched.insert(0);
            let first_step = steps.len();
            return steps.extend(ops.iter_mut().enumerate().map(|(index, op)| {
                op.step = (first_step + index) as u32;
                step_of(op, requests, engine)
            }));
        }
        for op in ops {
            let step = step_of(op, requests, engine);
            let shard = shard_of(step.hash, engine.shards);
            let steps = &mut self.parts[shard].get_mut().steps;
            (op.part, op.step) = (shard as u16, steps.len() as u32);
            steps.push(step);
            self.touched.insert(shard);
        }
    }

    /// Has the batch check its slots as it runs, unless the plain ops from `first` on are all for
    /// slots that are simply served here.
    #[inline(never)]
    pub(super) fn note_unsettled_slots(&mut self, first: usize, slots: &SlotMap) {
        let is_replay = self.contexts.last().is_some_and(|context| context.mode.is(Is::Primary));
        let mut hashes = (self.ops[first..].iter())
            .map(|op| self.parts[usize::from(op.part)].get_mut().steps[op.step as usize].hash);
        self.rules.checks_slots |=
            !is_replay && !hashes.all(|hash| slots.is_settled(slot_of(hash)));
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
            is_wide: false,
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

    /// Gives the ops that follow a context of their own, through which the shards agree on their
    /// time and on whether there is memory for them. Returns the context to go back to.
    pub(super) fn begin_shared_unit(&mut self, needs_memory: bool) -> Context {
        let outer = self.contexts.last().expect("a segment starts with one");
        let like_outer =
            || Context { watch: outer.watch.clone(), ..Context::new(&outer.client, outer.mode) };
        let (inner, outer) =
            (Context { unit: Some(SharedUnit::new(needs_memory)), ..like_outer() }, like_outer());
        self.contexts.push(inner);
        outer
    }

    pub(super) fn route_everywhere(&mut self, request: &Request) {
        self.route_whole(request, &Footprint::everything());
    }

    pub(super) fn route_to_globals(&mut self, request: &Request) {
        self.uses_globals = true;
        let (spans, keep) = (request.spans.clone(), request.keep(Keep::Whole));
        self.push_op(request.command, spans, None, self.global_part(), keep);
    }

    /// Adds one op, which holds all that the footprint has.
    pub(super) fn route_whole(&mut self, request: &Request, footprint: &Footprint) {
        let (op, client) = (self.ops.len() as u32, &self.contexts[self.contexts.len() - 1].client);
        let shard = footprint.first_shard().unwrap_or(client.id as usize % self.shards);
        let (spans, keep) = (request.spans.clone(), request.keep(Keep::Whole));
        self.push_op(request.command, spans, footprint.first_argument, shard, keep);
        // The first key is searched for ahead wherever it stands, as a script's does.
        if let (Some(step), Some(key)) =
            (self.parts[shard].get_mut().steps.last_mut(), footprint.keys.first())
        {
            step.hash = key.hash;
        }
        self.ops[op as usize].is_wide = footprint.is_wide;
        self.has_wide_ops |= footprint.is_wide;
        if footprint.is_everything {
            return self.lends.push(Lend::of_everything(op..op + 1));
        }
        if footprint.has_several_shards {
            self.lends.push(Lend {
                ops: op..op + 1,
                shards: footprint.shards,
                takes_globals: false,
            });
        }
        let is_shown = footprint.keys.len() == 1
            && footprint.first_argument.is_some()
            && request.command.has(Flag::Write);
        if footprint.writes && !is_shown {
            self.other_writes.extend(footprint.keys.iter().map(|key| (op, key.hash)));
        }
    }

    /// Routes a command by its keys. `footprint` is scratch space.
    pub(super) fn route_by_keys(
        &mut self,
        request: &Request,
        scope: Scope,
        engine: &Engine,
        footprint: &mut Footprint,
    ) {
        let (command, args) = (request.command, self.args(request.spans.clone(), &engine.hasher));
        footprint.clear();
        footprint.add_command(engine, command, scope, &args);
        let keys = &footprint.keys[..];
        footprint.first_argument = keys.first().filter(|key| key.at == 1).map(|key| key.hash);
        match scope {
            Scope::EachShard(_) if self.may_split() && !request.is_silent => {
                return self.split_by_shard(request);
            }
            Scope::EachKey(join) if keys.len() <= MAX_SPLIT_KEYS && !footprint.is_everything => {
                if footprint.has_several_shards
                    && self.may_split()
                    && !self.is_worth_lending(keys.len())
                    && (args.total() - 1).is_multiple_of(keys.len())
                    && keys[1].at - keys[0].at == (args.total() - 1) / keys.len()
                {
                    return self.split_by_key(request, join, footprint);
                }
                footprint.is_wide = false;
            }
            _ => {}
        }
        if command.has(Flag::Blocking) && keys.len() > 1 && engine.shards > 1 {
            let feeds = keys.iter().find(|key| !key.access.reads()).map(|key| key.hash);
            if footprint.has_several_shards || feeds.is_some() {
                let sources = keys.iter().filter(|key| key.access.reads());
                let shards = footprint.shards;
                self.awaits.extend(sources.map(|key| Awaited { hash: key.hash, shards, feeds }));
            }
        }
        self.route_whole(request, footprint);
    }

    /// Monitors, and a slow log that sees every call, must see commands whole.
    pub(super) fn may_split(&self) -> bool {
        !self.rules.monitoring && !self.rules.time_every_call
    }

    /// Adds one op for each shard.
    fn split_by_shard(&mut self, request: &Request) {
        let first_op = self.ops.len();
        for shard in 0..self.shards {
            let keep = if shard + 1 == self.shards { Keep::LastShare } else { Keep::Share };
            self.push_share(request, shard, keep, shard == 0);
        }
        self.join_unit(first_op);
    }

    /// Adds one op for each shard that a walk has yet to finish. Only its first op counts as a call.
    pub(super) fn route_slices(&mut self, request: &Request, walk: &Arc<Walk>, is_first: bool) {
        let outer = self.contexts.last().expect("a segment starts with one");
        let context = Context::new(&outer.client, outer.mode);
        self.contexts.push(Context { walk: Some(Arc::clone(walk)), ..context });
        for shard in walk.unfinished_shards() {
            self.push_share(request, shard, Keep::Share, is_first && shard == 0);
        }
        // However little the other threads have to do, each should take its shard's slice.
        (self.has_slices, self.is_alone) = (true, false);
    }

    /// Adds an op for the globals, and one for each shard, which it will find to have run.
    pub(super) fn route_survey(&mut self, request: &Request) {
        let first_op = self.ops.len();
        self.route_to_globals(request);
        (0..self.shards).for_each(|shard| self.push_share(request, shard, Keep::Share, false));
        self.join_unit(first_op);
    }

    fn push_share(&mut self, request: &Request, shard: usize, keep: Keep, counts: bool) {
        self.push_op(request.command, request.spans.clone(), None, shard, keep);
        let (steps, last) = (&mut self.parts[shard].get_mut().steps, self.ops.len() - 1);
        steps.last_mut().expect("it was just added").hash = first_hash_of(shard, self.shards);
        self.ops[last].counts = counts;
    }

    /// Adds one op for each key, with the command's name, that key and the arguments after it.
    fn split_by_key(&mut self, request: &Request, join: Join, footprint: &Footprint) {
        let (keys, shards) = (&footprint.keys[..], self.shards);
        let may_be_refused = self.rules.maxmemory > 0
            && request.command.has(Flag::DenyOom)
            && self.contexts.last().is_some_and(|context| context.unit.is_none());
        let outer = may_be_refused.then(|| self.begin_shared_unit(true));
        let (first_op, name, width) =
            (self.ops.len(), request.spans.start as usize, keys[1].at - keys[0].at);
        if join == Join::Array {
            self.answer(request.is_silent, |reply| reply.array(keys.len()));
        }
        for (index, &FoundKey { at, hash, .. }) in keys.iter().enumerate() {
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
        self.contexts.extend(outer);
    }
}
