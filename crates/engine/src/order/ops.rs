//! The inner loop: runs a part's steps, with their keys searched for ahead.

use super::batch::{Batch, Keep, Op, Step};
use crate::data::key::{Key, shard_of};
use crate::data::store::{BURST_KEYS, Hint, Table, search_ahead};
use crate::exec::command::Flag;
use crate::exec::executor::Executor;
use crate::keyspace::Keyspace;
use crate::state::client::{Caller, Is};
use shardwell_resp::Reply;

/// How many steps ahead of the running one an entry is brought to the nearest cache.
const NEAR: usize = 2;
/// Under an output limit, replies are charged to their clients each time this many bytes have gathered.
const CHARGE_BYTES: usize = 64 << 10;

/// `ends` has a place for each step.
#[inline(never)]
pub(super) fn run_ops<'a>(
    db: &mut Executor<'a>,
    batch: &'a Batch,
    steps: &[Step],
    reply: &mut Reply,
    ends: &mut [usize],
) {
    let (ops, spans, contexts) = (&batch.ops[..], &batch.spans[..], &batch.contexts[..]);
    let mut args = batch.args(0..0, &db.common().hasher);
    let mut hints = [Hint::NONE; BURST_KEYS + NEAR];
    let mut meter = Meter::new(batch, reply);
    let (mut at, mut burst) = (0, 0..0);
    // Long entries are loaded a stride at a time, while the stride before them runs.
    let (mut stride, mut unloaded) = (None, 0);
    while let Some(step) = steps.get(at) {
        if at == burst.end {
            burst = at..steps.len().min(at + BURST_KEYS);
            stride = search(db, &steps[burst.clone()], &mut hints);
        }
        let mut until = burst.end;
        if let Some(stride) = stride {
            let ahead = unloaded.max(at)..burst.end.min(at + 2 * stride);
            prefetch_rests(db, &steps[ahead.clone()], &hints[ahead.start - burst.start..]);
            (unloaded, until) = (ahead.end, burst.end.min(at + stride));
        }
        let (op, hints) = (&ops[step.op as usize], &hints[at - burst.start..]);
        if op.command.is_some_and(|command| command.has(Flag::Fetches))
            && let count @ 1.. =
                run_fetches(db, batch, &steps[at..until], hints, reply, &mut ends[at..])
        {
            at += count;
            meter.check(batch, &steps[..at], ends, reply);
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
            } else if matches!(op.keep, Keep::Share | Keep::LastShare) {
                let shard = shard_of(step.hash, batch.shards);
                db.execute_share(command, &mut args, reply, shard, op.counts);
            } else {
                db.execute_op(command, &mut args, reply, op.counts);
            }
        }
        (ends[at], at) = (reply.position(), at + 1);
        meter.check(batch, &steps[..at], ends, reply);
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

/// A step without a key has a hash and a database all the same.
#[inline(always)]
fn table_of<'a>(db: &'a Keyspace, step: &Step) -> &'a Table {
    &db.shards()[db.index_of(step.hash)].dbs[usize::from(step.db)]
}

/// Finds hints for a burst of steps. Returns the [`Table::long_stride`] of its first.
#[inline(never)]
fn search(db: &Keyspace, steps: &[Step], hints: &mut [Hint]) -> Option<usize> {
    match db.shards() {
        [] => return None,
        [shard] => {
            let tables = steps.iter().map(|step| (&shard.dbs[usize::from(step.db)], step.hash));
            search_ahead(tables, hints);
        }
        _ => search_ahead(steps.iter().map(|step| (table_of(db, step), step.hash)), hints),
    }
    table_of(db, steps.first()?).long_stride()
}

#[inline(never)]
fn prefetch_rests(db: &Keyspace, steps: &[Step], hints: &[Hint]) {
    steps.iter().zip(hints).for_each(|(step, hint)| table_of(db, step).prefetch_rest(hint));
}

/// Holds each client's replies to its output limit while they are being made.
struct Meter {
    /// The steps that have been charged, where their replies end, and where the next charge is due.
    charged: usize,
    position: usize,
    due_at: usize,
}

impl Meter {
    fn new(batch: &Batch, reply: &Reply) -> Self {
        let position = reply.position();
        let due_at = if batch.has_output_limits { position + CHARGE_BYTES } else { usize::MAX };
        Self { charged: 0, position, due_at }
    }

    #[inline(always)]
    fn check(&mut self, batch: &Batch, steps: &[Step], ends: &mut [usize], reply: &mut Reply) {
        if reply.position() > self.due_at {
            self.charge(batch, steps, ends, reply);
        }
    }

    /// A client that is over the limit will be closed, so it needs no more replies.
    #[cold]
    fn charge(&mut self, batch: &Batch, steps: &[Step], ends: &mut [usize], reply: &mut Reply) {
        let mut is_over = false;
        for (step, end) in steps.iter().zip(ends).skip(self.charged) {
            let context = &batch.contexts[batch.ops[step.op as usize].context as usize];
            is_over = context.client.charge_replies(*end - self.position);
            if is_over && *end == reply.position() {
                reply.truncate(self.position);
                *end = self.position;
            }
            self.position = *end;
        }
        self.charged = steps.len();
        self.due_at = self.position + if is_over { 0 } else { CHARGE_BYTES };
    }
}
