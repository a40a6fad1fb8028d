//! Runs a batch's parts on what a thread holds, and commits the batch.
//!
//! Invariant: a batch commits with the globals, in stamp order, before any of its pushes or replies
//! leave. The globals see its commands and its events in the order of their places.

use super::batch::{Batch, Part};
use super::engine::Engine;
use super::ops::run_ops;
use crate::exec::executor::{Executor, SLICE_NANOS};
use crate::exec::host::Host;
use crate::keyspace::{Holdings, Keyspace};
use crate::state::globals::{Globals, Outbox};
use crate::state::shard::Shard;
use crate::state::side_effects::Commit;
use crate::state::stats::Stats;

pub(super) struct Runner<'a> {
    pub engine: &'a Engine,
    pub host: Host<'a>,
    pub stats: &'a Stats,
}

impl Runner<'_> {
    /// How long [`Runner::run_part`] should take, going by the shard's recent commands.
    pub fn expected_nanos(&self, batch: &Batch, shard: &Shard) -> u64 {
        if batch.has_slices {
            return SLICE_NANOS;
        }
        let part = batch.parts[shard.number].lock();
        let end = part.steps_before(batch.next_lend_op(shard.number, &part));
        shard.step_cost.expected_nanos(end - part.done)
    }

    /// Runs a shard's steps up to the next lend that takes it, and returns that lend.
    pub fn run_part(&mut self, batch: &Batch, shard: &mut Box<Shard>) -> Option<usize> {
        let part = &mut *batch.parts[shard.number].lock();
        let end = part.steps_before(batch.next_lend_op(shard.number, part));
        if end > part.done || batch.lends.is_empty() {
            self.run_steps(batch, part, end, std::slice::from_mut(shard), None);
        }
        let lend = batch.next_lend(shard.number, part.next_lend)?;
        part.next_lend = lend + 1;
        Some(lend)
    }

    pub fn run_lend(&mut self, batch: &Batch, lend: usize, shards: &mut [Box<Shard>]) {
        shards.sort_unstable_by_key(|shard| shard.number);
        let mut globals = batch.lends[lend].takes_globals.then(|| batch.globals.lock());
        let mut globals = globals.as_mut().and_then(|globals| globals.as_deref_mut());
        let mut follows_effects = false;
        if let Some(globals) = &mut globals {
            // With every shard here, all that comes before has run.
            self.run_global_steps(batch, batch.lends[lend].ops.start, globals);
            let has_effects =
                |part: usize| !batch.parts[part].lock().side_effects.effects.is_empty();
            follows_effects = batch.rules.logging && batch.used_parts().any(has_effects);
        }
        let part = &mut *batch.parts[batch.lend_part(lend)].lock();
        part.side_effects.follows_effects = follows_effects;
        self.run_steps(batch, part, part.steps.len(), shards, globals);
    }

    /// Gives the globals the commands before op `end`, and the events that shards have recorded.
    fn run_global_steps(&mut self, batch: &Batch, end: u32, globals: &mut Globals) {
        let part = &mut *batch.parts[batch.global_part()].lock();
        let mut run_before = |op: u32, part: &mut Part, globals: &mut Globals| {
            if part.steps.get(part.done).is_some_and(|next| next.op < op) {
                self.run_steps(batch, part, part.steps_before(op), &mut [], Some(globals));
            }
        };
        if batch.rules.has_events() {
            let others = batch.used_parts().filter(|part| *part != batch.global_part());
            let mut others: Vec<_> = others.map(|part| batch.parts[part].lock()).collect();
            let mut events: Vec<_> = others
                .iter()
                .map(|part| &part.side_effects)
                .flat_map(|source| {
                    source.events.iter().map(move |event| (event, &source.event_keys))
                })
                .collect();
            events.sort_by_key(|(event, _)| event.place);
            for (event, keys) in events {
                run_before(event.place / 2, part, globals);
                let outgoing = &mut part.side_effects.outgoing;
                globals.report(event, &keys[event.key.clone()], &batch.rules, outgoing);
            }
            others.iter_mut().for_each(|part| part.side_effects.events.clear());
        }
        run_before(end, part, globals);
    }

    /// Runs a part's next steps, up to `end`, or else the batch's task.
    fn run_steps(
        &mut self,
        batch: &Batch,
        part: &mut Part,
        end: usize,
        shards: &mut [Box<Shard>],
        globals: Option<&mut Globals>,
    ) {
        let (engine, mut rules, began) = (self.engine, batch.rules, self.host.clock.nanos());
        let start = std::mem::replace(&mut part.done, end);
        let Part { steps, reply, ends, side_effects, .. } = part;
        let held = Holdings {
            common: engine,
            stats: self.stats,
            rules: &mut rules,
            shards,
            globals,
            side_effects,
            survey: &batch.survey,
            stamp: batch.stamp,
            long_argument: batch.long_argument.as_ref(),
        };
        let view = Keyspace::new(held, &batch.contexts[0]);
        let mut db = Executor::new(view, &engine.handlers, self.host.reborrow());
        db.begin(began, steps.first().is_none_or(|first| first.op == 0));
        if batch.ops.is_empty()
            && let Some(task) = batch.task.lock().take()
        {
            task(&mut db);
            db.settle();
        }
        ends.resize(end, 0);
        let steps = &steps[start..end];
        run_ops(&mut db, batch, steps, reply, &mut ends[start..]);
        db.finish();

        let clock = self.host.clock;
        let nanos = clock.nanos_after_steps(batch.number(), shards.len(), steps.len()) - began;
        let count = shards.len().max(1) as u64;
        for (index, shard) in (0..).zip(shards) {
            shard.busy_nanos += nanos / count;
            shard.commands += (steps.len() as u64 + index) / count;
            shard.step_cost.record(steps.len(), nanos);
        }
    }

    /// The batch's last step.
    pub fn commit(&mut self, batch: &mut Batch, globals: &mut Globals) {
        if batch.is_barrier {
            batch.rules = self.engine.rules();
        }
        self.run_global_steps(batch, u32::MAX, globals);
        if batch.rules.tracking {
            let part = batch.parts[batch.shards].get_mut();
            let mut outbox = Outbox {
                outgoing: &mut part.side_effects.outgoing,
                place: u32::MAX,
                rules: &batch.rules,
            };
            globals.tracking.end_batch(batch.rules.tracking_table_max_keys, &mut outbox);
        }
        if batch.rules.logging {
            self.log(batch);
        }
        batch.deliver_pushes();
    }

    fn log(&mut self, batch: &mut Batch) {
        let (mut parts, mut merged) =
            (std::mem::take(&mut batch.parts), std::mem::take(&mut batch.merged_effects));
        // What no one shard did may go into any shard's log.
        let any_shard = batch.stamp.number as usize % batch.shards;
        let effects = parts.iter_mut().map(|part| &part.get_mut().side_effects.effects).enumerate();
        let effects = effects.filter(|(_, effects)| !effects.is_empty());
        let mut has_lent_effects = false;
        let placed = effects.map(|(part, effects)| {
            has_lent_effects |= part > batch.global_part();
            (if part < batch.shards { part } else { any_shard }, effects)
        });
        let upstream = batch.segments.iter().filter_map(|segment| segment.upstream.clone());
        let mut commit = Commit {
            parts: placed.collect(),
            upstream: upstream.map(|bytes| &batch.requests()[bytes]).collect(),
        };
        // A lend shares keys with other parts, so their order matters.
        if has_lent_effects && commit.parts.len() > 1 {
            merged.merge(&commit);
            commit.parts = vec![(any_shard, &merged)];
        }
        batch.log_position = self.host.sink.commit(&commit);
        (batch.parts, batch.merged_effects) = (parts, merged);
    }
}
