//! One thread's way into the order: it begins a batch, plans requests or a task into it, submits
//! it, and drives.
//!
//! Invariant: between [`Worker::begin`] and [`Worker::submit`] the rules, users and role cannot
//! change, so what is decided here still holds when the batch runs.

mod admission;
mod transactions;

use super::batch::{Batch, Home, Keep, Lend, Op, Reach, Segment, Share, Task};
use super::driver::Driver;
use super::engine::Engine;
use super::footprint::Footprint;
use super::gate::Presence;
use super::local_turns::Turn;
use super::run::Runner;
use super::session::{Session, State};
use super::shard_set::ShardSet;
use crate::data::error::Error;
use crate::exec::command::Command;
use crate::exec::host::{Clock, Host};
use crate::state::client::{Context, Is, Mode};
use crate::state::rules::Rules;
use crate::state::stamp::Stamp;
use crate::state::stats::Stats;
use shardwell_resp::{Head, HeadPattern, Parsed, RequestLimits, parse_request, split_inline};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// One connection adds about this many ops to a batch at most, so that others get their turn.
const SEGMENT_OPS: usize = 1024;
const POOLED_BATCHES: usize = 4;

/// How to plan one connection's requests.
#[derive(Clone, Copy)]
pub struct Planning {
    /// Comes back as [`Batch::token`].
    pub token: usize,
    /// Whether the host must be asked about each command. If not, it would admit them all.
    pub restricted: bool,
}

/// Why planning stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// No whole request is left.
    Drained,
    /// The next request may be planned once the connection is idle again.
    Yielded,
    /// The next request is a barrier: plan it in a batch from [`Worker::begin`] for it.
    Barrier,
    /// The next request must wait for a pause, or a busy script, to end.
    Held,
    /// A slice of the next request was planned. Offer it again once the connection is idle.
    Unfinished,
}

pub struct Planned {
    /// Where the first request that was not planned starts.
    pub end: usize,
    pub stop: Stop,
    pub requests: usize,
}

pub struct Worker {
    engine: Arc<Engine>,
    stats: Arc<Stats>,
    presence: Arc<Presence>,
    driver: Driver,
    home: Home,
    rules: Rules,
    epoch: u64,
    /// For the open batch: why commands that need memory, or any shard, are refused.
    is_out_of_memory: bool,
    busy: Option<Error>,
    /// For the connection being planned: see [`Planning::restricted`].
    is_restricted: bool,
    #[expect(clippy::vec_box, reason = "batches travel between threads in their boxes")]
    pool: Vec<Box<Batch>>,
    line: Vec<u8>,
    footprint: Footprint,
    turns: Vec<(usize, u64)>,
}

impl Worker {
    /// Each of its batches is given to `home` when it has run, on whichever thread that is.
    pub fn new(engine: &Arc<Engine>, home: impl Fn(Box<Batch>) + Send + Sync + 'static) -> Self {
        Self {
            engine: Arc::clone(engine),
            stats: engine.new_stats(engine.commands.all().len()),
            presence: engine.gate.register(),
            driver: Driver::new(engine),
            home: Arc::new(home),
            epoch: engine.epoch(),
            rules: engine.rules(),
            is_out_of_memory: false,
            busy: None,
            is_restricted: false,
            pool: Vec::new(),
            line: Vec::new(),
            footprint: Footprint::default(),
            turns: Vec::new(),
        }
    }

    /// Opens a batch, which must be submitted without delay. A barrier's batch is for one command or task.
    ///
    /// It fails while another barrier is under way. While a script is busy it fails for a barrier,
    /// and otherwise gives a batch that will need no shard.
    pub fn begin(&mut self, is_barrier: bool) -> Option<Box<Batch>> {
        let (scripts, gate) = (&self.engine.scripts, &self.engine.gate);
        self.busy = None;
        if scripts.busy.is_set() {
            self.busy = scripts.busy.error();
        }
        let may_begin = match self.busy {
            Some(_) => !is_barrier,
            None if is_barrier => gate.close(),
            None => gate.enter(&self.presence),
        };
        if !may_begin {
            return None;
        }
        let epoch = self.engine.epoch();
        if epoch != self.epoch {
            (self.epoch, self.rules) = (epoch, self.engine.rules());
        }
        self.is_out_of_memory = self.engine.memory.is_exhausted(&self.rules);
        let mut batch = self.pool.pop().unwrap_or_default();
        if batch.home.is_none() {
            (batch.home, batch.shards) = (Some(Arc::clone(&self.home)), self.engine.shards);
            batch.parts.resize_with(batch.shards + 1, Default::default);
            batch.touched.grow(batch.shards);
        }
        (batch.rules, batch.is_barrier) = (self.rules, is_barrier);
        Some(batch)
    }

    /// Takes at most `turns` turns, so that a hot shard cannot keep a thread from its own clients.
    pub fn drive(&mut self, host: &mut Host, turns: usize) {
        let runner =
            &mut Runner { engine: &self.engine, host: host.reborrow(), stats: &self.stats };
        self.driver.drive(runner, turns);
    }

    /// Whether [`Worker::drive`] must be called again before the thread sleeps.
    pub fn has_work(&self) -> bool {
        self.driver.has_work()
    }

    /// Puts a shard first in line, if turns have been sent to it. A loop does this for its own.
    pub fn favour(&mut self, shard: usize) {
        self.driver.own_shard = Some(shard);
        self.driver.favour(&self.engine);
    }

    /// For a thread that waits for its batches: takes up a turn that other threads are too busy for.
    /// Returns whether there was one.
    pub fn help(&mut self) -> bool {
        self.driver.help(&self.engine)
    }

    /// Another thread has called this one to a queue.
    pub fn attend(&mut self, queue: usize) {
        self.driver.stay(queue);
    }

    /// Leaves its turns to whichever thread comes first.
    pub fn share_turns(&mut self) {
        self.driver.share_turns(&self.engine);
    }

    /// Takes back a batch whose segments have all been answered.
    pub fn recycle(&mut self, mut batch: Box<Batch>) {
        if self.pool.len() < POOLED_BATCHES {
            batch.clear();
            self.pool.push(batch);
        }
    }

    /// Frees the pooled buffers of a thread that has gone quiet.
    pub fn release_buffers(&mut self) {
        self.pool.clear();
    }

    pub fn request_limits(&self, mode: Mode) -> RequestLimits {
        let max_bulk_bytes = if mode.is(Is::Primary) {
            u32::MAX as usize / 2
        } else {
            self.rules.limits.proto_max_bulk_len
        };
        RequestLimits { max_bulk_bytes, authenticated: !mode.is(Is::Unauthenticated) }
    }

    /// Plans the requests of an idle session that lie in `batch.input[range]`. If it plans any, the
    /// session is in the batch until [`Batch::replies`] is called for it.
    pub fn plan(
        &mut self,
        batch: &mut Batch,
        session: &mut Session,
        range: Range<usize>,
        planning: Planning,
        host: &mut Host,
    ) -> Planned {
        let (first_op, mut at) = (batch.ops.len(), range.start);
        let most_ops = first_op + if batch.is_barrier { 1 } else { SEGMENT_OPS };
        let (mut last_command, mut may_wait, mut requests) = (None, false, 0);
        self.is_restricted = planning.restricted;
        push_context(batch, session);
        let mut is_ordinary = self.is_ordinary(session);
        let mut limits = self.request_limits(session.mode);
        let stop = loop {
            if is_ordinary {
                let before = batch.ops.len();
                at = self.plan_plain(batch, at..range.end, most_ops, limits);
                requests += batch.ops.len() - before;
                last_command =
                    batch.ops[before..].last().and_then(|op| op.command).or(last_command);
            }
            if at == range.end {
                break Stop::Drained;
            }
            if batch.ops.len() >= most_ops {
                break Stop::Yielded;
            }
            let first_span = batch.spans.len();
            let end = match parse_request(&batch.input[..range.end], at, limits, &mut batch.spans) {
                Ok(Parsed::Array { end }) => Ok(end),
                Ok(Parsed::Inline { line, end }) => {
                    split_inline(&mut batch.input, line, &mut self.line, &mut batch.spans)
                        .map(|()| end)
                }
                Ok(Parsed::Incomplete) => break Stop::Drained,
                Err(error) => Err(error),
            };
            let end = match end {
                Ok(end) => end,
                Err(error) => {
                    self.refuse(
                        batch,
                        session,
                        None,
                        &Error::new(format!("ERR Protocol error: {error}")),
                    );
                    session.set_mode(session.mode.with(Is::Closing, true));
                    break Stop::Yielded;
                }
            };
            let spans = first_span as u32..batch.spans.len() as u32;
            if spans.is_empty() {
                at = end;
                continue;
            }

            let args = batch.args(spans.clone(), &self.engine.hasher);

            // A web page can make a browser send HTTP here, with commands in its body.
            if [&b"post"[..], b"host:"].iter().any(|word| args[0].eq_ignore_ascii_case(word)) {
                session.set_mode(session.mode.with(Is::Closing, true));
                break Stop::Yielded;
            }
            let has_earlier_ops = batch.ops.len() > first_op;
            match self.admit(batch, session, spans, has_earlier_ops, host) {
                Err(stop) => break stop,
                Ok(admitted) if session.walk.is_some() => {
                    last_command = admitted.command;
                    break Stop::Unfinished;
                }
                Ok(admitted) => {
                    requests += 1;
                    (at, last_command, may_wait) =
                        (end, admitted.command.or(last_command), admitted.may_wait);
                    if admitted.ends_segment || session.mode.is(Is::Closing) {
                        break Stop::Yielded;
                    }
                }
            }
            (is_ordinary, limits) = (self.is_ordinary(session), self.request_limits(session.mode));
        };

        let upstream = session.mode.is(Is::Primary).then_some(range.start..at);
        if batch.ops.len() == first_op && upstream.as_ref().is_some_and(|bytes| !bytes.is_empty()) {
            batch.answer(true, |_| {});
        }
        if batch.ops.len() > first_op {
            // A primary's bytes are passed on at the globals, even if none of its commands needs a shard.
            batch.uses_globals |= upstream.is_some();
            batch.has_output_limits |= session.output_limit > 0;
            batch.segments.push(Segment {
                token: planning.token,
                ops: first_op..batch.ops.len(),
                upstream,
                may_wait,
            });
            session.state = State::InBatch;
            session
                .client
                .last_command
                .store(last_command.map_or(-1, |command| command.id as i32), Relaxed);
            session.client.queued.store(
                session.transaction.as_ref().map_or(-1, |queue| queue.commands.len() as i32),
                Relaxed,
            );
        }
        Planned { end: at, stop, requests }
    }

    /// The short way for an ordinary session's commands on one key. Returns where the first other
    /// request starts.
    #[inline(never)]
    fn plan_plain(
        &self,
        batch: &mut Batch,
        range: Range<usize>,
        most_ops: usize,
        limits: RequestLimits,
    ) -> usize {
        let (commands, mut at, first_op) = (self.engine.commands, range.start, batch.ops.len());
        let Batch { input, spans, ops, contexts, .. } = batch;
        let (input, context) = (&input[..range.end], contexts.len() as u32 - 1);
        let mut last: Option<(HeadPattern, &'static Command)> = None;
        while ops.len() < most_ops {
            let (head, command) = if let Some((pattern, command)) = &last
                && let Some(head) = pattern.find(input, at)
            {
                (head, *command)
            } else if let Some(head) = Head::parse(input, at)
                && let Some(command) = commands.find(head.name)
                && command.is_plain
                && command.takes(head.count)
            {
                last = head.pattern(at).map(|pattern| (pattern, command));
                (head, command)
            } else {
                break;
            };
            let first = spans.len();
            let Some(end) = head.finish(limits, spans) else { break };
            ops.push(Op {
                command: Some(command),
                spans: first as u32..spans.len() as u32,
                context,
                unit: ops.len() as u32,
                part: 0,
                step: 0,
                keep: Keep::Whole,
                counts: true,
                is_wide: false,
            });
            at = end;
        }
        if at == range.start {
            return at;
        }
        batch.route_plain(first_op, &self.engine);
        if let Some(slots) = &self.engine.slots {
            batch.note_unsettled_slots(first_op, slots);
        }
        at
    }

    /// Whether a plain command of this session needs no check but its arity.
    fn is_ordinary(&self, session: &Session) -> bool {
        let special = [
            Is::Unauthenticated,
            Is::Subscribed,
            Is::Monitor,
            Is::Caching,
            Is::Asking,
            Is::RepliesOff,
            Is::SkippingReply,
        ];
        !self.is_restricted
            && !self.is_out_of_memory
            && self.busy.is_none()
            && session.transaction.is_none()
            && !special.iter().any(|fact| session.mode.is(*fact))
    }

    /// Gives an empty batch a task to run. Returns the task if a busy script rules that out.
    pub fn plan_task(&mut self, batch: &mut Batch, reach: Reach, task: Task) -> Option<Task> {
        assert!(batch.ops.is_empty() && batch.is_barrier == (reach == Reach::Barrier));
        if self.busy.is_some() {
            return Some(task);
        }
        match reach {
            Reach::Shard(shard) => batch.touched.insert(shard),
            Reach::Shards(shards) if shards.is_empty() => batch.touched.insert(0),
            Reach::Shards(shards) => {
                batch.lends.push(Lend { ops: 0..0, shards, takes_globals: false })
            }
            Reach::Everything | Reach::Barrier => batch.lends.push(Lend::of_everything(0..0)),
        }
        batch.contexts.push(Context::new(&self.engine.system, Mode::default()));
        batch.task.get_mut().replace(task)
    }

    /// Closes a batch and gives it its place in the order. [`Worker::drive`] must follow without
    /// delay. A batch that needs no shard comes straight back, already run.
    pub fn submit(&mut self, mut batch: Box<Batch>, clock: &dyn Clock) -> Option<Box<Batch>> {
        let (engine, rules) = (&*self.engine, &self.rules);
        let has_parts = !batch.touched.is_clear();
        let has_commands = batch.ops.iter().any(|op| op.command.is_some()) && self.busy.is_none();
        self.count_lends(&batch);
        batch.arrange_rounds();
        if batch.is_barrier
            || rules.monitoring && has_commands
            || has_parts && engine.memory.is_overrun(rules)
        {
            batch.lend_whole(ShardSet::ALL, true);
        } else if batch.is_worth_lending(batch.touched.count_ones(..)) {
            batch.lend_whole(ShardSet::default(), false);
        }
        let has_parts = has_parts || !batch.lends.is_empty();
        batch.uses_globals |= has_parts && (rules.logging || rules.has_events());
        if !has_parts && !batch.uses_globals {
            self.presence.leave();
            batch.stamp.number = u64::MAX - 1;
            return Some(batch);
        }
        if batch.contexts.is_empty() {
            batch.contexts.push(Context::new(&engine.system, Mode::default()));
        }
        batch.share_long_argument();

        let (number, now_ms) = engine.sequencer.stamp(&mut batch, clock, &mut self.turns);
        self.presence.leave();
        batch.stamp = Stamp::new(number, now_ms, clock.nanos(), engine.hasher.seed());
        if !batch.lends.is_empty() {
            batch.arrange_lends();
        }
        if self.turns.is_empty() || batch.first_global_lend().is_some() {
            self.turns.extend(batch.global_turn.map(|turn| (engine.shards, turn)));
        }
        let shares = std::iter::repeat_n(Share::new(batch), self.turns.len());
        for ((queue, number), share) in self.turns.drain(..).zip(shares) {
            self.driver.carry(Turn { queue, number, share });
        }
        None
    }

    fn count_lends(&self, batch: &Batch) {
        for lend in &batch.lends {
            let ops = &batch.ops[lend.ops.start as usize..lend.ops.end as usize];
            for stats in ops.iter().filter_map(|op| Some(&self.stats.commands[op.command?.id])) {
                if lend.takes_globals { &stats.held_all } else { &stats.held_several }.add(1);
            }
        }
    }
}

/// Starts a context for the session's next ops.
fn push_context(batch: &mut Batch, session: &Session) {
    batch.db = session.mode.db() as u16;
    batch.local.reply.set_resp3(session.mode.is(Is::Resp3));
    batch.contexts.push(Context {
        watch: session.watch.clone(),
        ..Context::new(&session.client, session.mode)
    });
}
