//! Runs a batch's ops on the shards that a thread holds, and commits the batch.
//!
//! Invariant: a batch commits at the globals, in stamp order, before any of its pushes or replies leave.

use super::batch::{Batch, Op, Part, Resident, Step};
use super::engine::Engine;
use crate::data::key::{Key, shard_of};
use crate::data::store::{BURST_KEYS, Hint, search_ahead};
use crate::exec::command::Flag;
use crate::exec::executor::Executor;
use crate::exec::host::Host;
use crate::keyspace::{Holdings, Keyspace};
use crate::state::client::{Caller, Is, Position, Push};
use crate::state::globals::{Globals, Outbox};
use crate::state::rules::Rules;
use crate::state::shard::Shard;
use crate::state::side_effects::Commit;
use crate::state::stats::Stats;
use hashbrown::HashMap;
use parking_lot::Mutex;
use shardwell_resp::Reply;

/// How many steps ahead of the running one an entry is brought to the nearest cache.
const NEAR: usize = 2;

pub(super) struct Runner<'a> {
    pub engine: &'a Engine,
    pub host: Host<'a>,
    pub stats: &'a Stats,
}

impl Runner<'_> {
    pub fn run_part(&mut self, batch: &Batch, shard: &mut Box<Shard>) {
        let part = &mut *batch.parts[shard.number].lock();
        self.run_steps(batch, part, std::slice::from_mut(shard), None);
    }

    pub fn run_global_part(&mut self, batch: &mut Batch, globals: &mut Globals) {
        {
            let part = &mut *batch.parts[batch.global_part()].lock();
            if !part.steps.is_empty() {
                self.run_steps(batch, part, &mut [], Some(globals));
            }
            if batch.rules.has_events() {
                let parts: Vec<_> =
                    batch.touched.ones().map(|shard| batch.parts[shard].lock()).collect();
                let mut events: Vec<_> = parts
                    .iter()
                    .flat_map(|part| {
                        part.side_effects
                            .events
                            .iter()
                            .map(|event| (event, &part.side_effects.event_keys))
                    })
                    .collect();
                events.sort_by_key(|(event, _)| event.place);
                for (event, keys) in events {
                    globals.report(
                        event,
                        &keys[event.key.clone()],
                        &batch.rules,
                        &mut part.side_effects.outgoing,
                    );
                }
            }
        }
        self.commit(batch, globals);
    }

    /// Runs a batch that has borrowed everything, and returns the residents in their queues' order.
    pub fn run_lent(&mut self, batch: &mut Batch) -> impl Iterator<Item = Resident> + use<> {
        let (mut shards, mut globals) = (Vec::with_capacity(self.engine.shards), None);
        for resident in batch.lent.get_mut().drain(..) {
            match resident {
                Resident::Shard(shard) => shards.push(shard),
                Resident::Globals(lent) => globals = Some(lent),
            }
        }
        shards.sort_unstable_by_key(|shard| shard.number);
        let mut globals = globals.expect("a batch that lends borrows the hub");
        batch.gather_steps();
        batch.rules = {
            let part = &mut *batch.parts[batch.global_part()].lock();
            self.run_steps(batch, part, &mut shards, Some(&mut globals))
        };
        self.commit(batch, &mut globals);
        shards.into_iter().map(Resident::Shard).chain([Resident::Globals(globals)])
    }

    /// Returns the rules as the steps left them.
    fn run_steps(
        &mut self,
        batch: &Batch,
        part: &mut Part,
        shards: &mut [Box<Shard>],
        globals: Option<&mut Globals>,
    ) -> Rules {
        let (engine, mut rules, began) = (self.engine, batch.rules, self.host.clock.nanos());
        let Part { steps, reply, ends, side_effects } = part;
        let held = Holdings {
            common: engine,
            stats: self.stats,
            rules: &mut rules,
            shards,
            globals,
            side_effects,
            stamp: batch.stamp,
            long_argument: batch.long_argument.as_ref(),
        };
        let view = Keyspace::new(held, &batch.contexts[0]);
        let mut db = Executor::new(view, &engine.handlers, self.host.reborrow());
        if db.must_catch_up() {
            db.evict();
        }
        if steps.is_empty()
            && let Some(task) = batch.task.lock().take()
        {
            task(&mut db);
            db.settle();
        }

        run_ops(&mut db, batch, steps, reply, ends);
        db.finish();
        match shards {
            [shard] => shard.commands += steps.len() as u64,
            _ => steps
                .iter()
                .filter(|step| step.is_keyed)
                .for_each(|step| shards[shard_of(step.hash, engine.shards)].commands += 1),
        }
        let share = (self.host.clock.nanos() - began) / shards.len().max(1) as u64;
        shards.iter_mut().for_each(|shard| shard.busy_nanos += share);
        rules
    }

    fn commit(&mut self, batch: &mut Batch, globals: &mut Globals) {
        let global_part = batch.global_part();
        if batch.rules.tracking {
            let mut outbox = Outbox {
                outgoing: &mut batch.parts[global_part].get_mut().side_effects.outgoing,
                place: u32::MAX,
            };
            globals.tracking.end_batch(batch.rules.tracking_table_max_keys, &mut outbox);
        }
        if batch.rules.logging {
            // What ran on all shards at once may go into any shard's log.
            let any_shard = batch.stamp.number as usize % global_part;
            let mut own_parts = std::mem::take(&mut batch.parts);
            let parts =
                own_parts.iter_mut().map(|part| &part.get_mut().side_effects.effects).enumerate();
            let parts = parts.filter(|(_, effects)| !effects.is_empty());
            let commit = Commit {
                parts: parts
                    .map(|(part, effects)| {
                        (if part == global_part { any_shard } else { part }, effects)
                    })
                    .collect(),
                upstream: batch
                    .segments
                    .iter()
                    .filter_map(|segment| Some(&batch.requests()[segment.upstream.clone()?]))
                    .collect(),
            };
            batch.log_position = self.host.sink.commit(&commit);
            batch.parts = own_parts;
        }
        deliver_pushes(batch);
    }
}

#[inline(never)]
fn run_ops<'a>(
    db: &mut Executor<'a>,
    batch: &'a Batch,
    steps: &[Step],
    reply: &mut Reply,
    ends: &mut Vec<usize>,
) {
    let (ops, spans, contexts) = (&batch.ops[..], &batch.spans[..], &batch.contexts[..]);
    let mut args = batch.args(0..0, &db.common().hasher);
    let mut hints = [Hint::NONE; BURST_KEYS + NEAR];
    ends.resize(steps.len(), 0);
    let (mut at, mut burst) = (0, 0..0);
    while let Some(step) = steps.get(at) {
        if at == burst.end {
            burst = at..steps.len().min(at + BURST_KEYS);
            search(db, &steps[burst.clone()], &mut hints);
        }
        let (op, hints) = (&ops[step.op as usize], &hints[at - burst.start..]);
        if op.command.is_some_and(|command| command.has(Flag::Fetches))
            && let count @ 1.. =
                run_fetches(db, batch, &steps[at..burst.end], hints, reply, &mut ends[at..])
        {
            at += count;
            continue;
        }
        hints[NEAR].draw_near();
        if let Some(command) = op.command {
            let (context, spans) = (
                &contexts[op.context as usize],
                &spans[op.spans.start as usize..op.spans.end as usize],
            );
            args.restart(spans, step.is_keyed.then_some(step.hash));
            db.turn_to(context, step.op * 2 + 1, op.unit, spans[0].start, hints[0]);
            reply.set_resp3(context.mode.is(Is::Resp3));
            if op.part == Op::LOCAL {
                db.show_to_monitors(command, &args, Caller::Client);
            } else {
                db.execute_op(command, &mut args, reply, op.counts);
            }
        }
        (ends[at], at) = (reply.position(), at + 1);
        if db.must_settle() && steps.get(at).is_none_or(|next| next.op > op.unit) {
            db.settle();
        }
    }
}

/// Runs as many steps as repeat the first one's command in the same mode, and can take the short
/// way. There are [`NEAR`] more hints than steps.
#[inline(never)]
fn run_fetches(
    db: &Executor,
    batch: &Batch,
    steps: &[Step],
    hints: &[Hint],
    reply: &mut Reply,
    ends: &mut [usize],
) -> usize {
    let (ops, spans, contexts) = (&batch.ops[..], &batch.spans[..], &batch.contexts[..]);
    let input = batch.requests();
    let Op { command: Some(command), context, .. } = ops[steps[0].op as usize] else { return 0 };
    let mode_of = |context: u32| contexts[context as usize].mode;
    let mode = mode_of(context);
    reply.set_resp3(mode.is(Is::Resp3));
    let calls = steps.iter().zip(ends).zip(hints.iter().zip(&hints[NEAR..])).map_while(
        #[inline(always)]
        |((step, end), (hint, later_hint))| {
            let op = &ops[step.op as usize];
            op.command
                .filter(|other| std::ptr::eq(*other, command) && mode_of(op.context) == mode)?;
            later_hint.draw_near();
            let bytes = spans[op.spans.start as usize + 1].of(input);
            step.is_keyed.then_some((Key { bytes, hash: step.hash }, hint, end))
        },
    );
    db.execute_fetches(command, mode, calls, reply)
}

/// Finds hints for a burst of steps. A step without a key has a hash and a database all the same.
#[inline(never)]
fn search(db: &Keyspace, steps: &[Step], hints: &mut [Hint]) {
    let steps = steps.iter().map(|step| (usize::from(step.db), step.hash));
    match db.shards() {
        [] => {}
        [shard] => search_ahead(steps.map(|(db, hash)| (&shard.dbs[db], hash)), hints),
        shards => search_ahead(
            steps.map(|(db, hash)| (&shards[shard_of(hash, shards.len())].dbs[db], hash)),
            hints,
        ),
    }
}

/// Puts the batch's pushes into their clients' mailboxes.
pub(super) fn deliver_pushes(batch: &mut Batch) {
    let global_part = batch.global_part();
    if batch
        .touched
        .ones()
        .chain([global_part])
        .all(|part| batch.parts[part].get_mut().side_effects.outgoing.list.is_empty())
    {
        return;
    }
    let sources =
        batch.parts.iter_mut().map(Mutex::get_mut).map(|part| &part.side_effects.outgoing);
    // Each client's pushes go in together, under one lock.
    let (mut groups, mut group_of) = (Vec::<Vec<_>>::new(), HashMap::new());
    for outgoing in sources {
        for post in &outgoing.list {
            let group = *group_of.entry(post.client.id).or_insert_with(|| {
                groups.push(Vec::new());
                groups.len() - 1
            });
            groups[group].push((post, &outgoing.bytes));
        }
    }
    for mut outgoing in groups {
        // A woken command's reply comes before the pushes that it caused.
        outgoing.sort_by_key(|(post, _)| (post.place, !post.resumes));
        outgoing[0].0.client.post(outgoing.iter().map(|(post, bytes)| {
            let position = Position { batch: batch.stamp.number, place: post.place };
            (
                Push { position, log_position: batch.log_position, resumes: post.resumes },
                *bytes,
                post.bytes.clone(),
            )
        }));
    }
}
