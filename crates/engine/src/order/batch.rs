//! The requests that one thread read in one turn of its loop, and their replies.
//!
//! Invariant: once stamped, a batch is read-only apart from its parts, and each part is used by the
//! one thread that holds its shard.

use super::shard_set::ShardSet;
use crate::data::args::Args;
use crate::data::key::KeyHasher;
use crate::exec::command::Command;
use crate::exec::executor::Executor;
use crate::keyspace::Survey;
use crate::state::client::Context;
use crate::state::globals::Globals;
use crate::state::rules::Rules;
use crate::state::shard::Shard;
use crate::state::side_effects::{Effects, KEEP_BYTES, SideEffects};
use crate::state::stamp::Stamp;
use fixedbitset::FixedBitSet;
use parking_lot::Mutex;
use shardwell_resp::{Excerpt, Reply, Shared, Span};
use std::ops::Range;
use std::sync::Arc;

/// A pooled batch keeps input and reply buffers up to this size.
const KEEP_BUFFER_BYTES: usize = 2 << 20;
/// A shorter argument is copied, and the input's buffer is used again.
const LONG_ARGUMENT_BYTES: usize = 64 << 10;

const KEEP_LEND_PARTS: usize = 8;
const FULL_OPS: usize = 256;
const FULL_OPS_PER_SHARD: usize = 32;

/// What a task needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Shard(usize),
    Shards(ShardSet),
    /// Every shard, and the globals.
    Everything,
    /// Everything, while no command is being planned.
    Barrier,
}

/// Work of the server's own that takes a place in the order. With every shard it also has the globals,
/// so all earlier batches have committed when it runs, and no later one has.
pub type Task = Box<dyn FnOnce(&mut Executor) + Send>;

/// Takes a batch that has run back to the thread that planned it.
pub(super) type Home = Arc<dyn Fn(Box<Batch>) + Send + Sync>;

/// A share of a batch. Whoever gives up the last share goes on with the whole batch.
pub(super) type Share = Arc<Box<Batch>>;

/// What a turn gives its thread.
pub(super) enum Resident {
    Shard(Box<Shard>),
    Globals(Box<Globals>),
}

/// How much of an op's reply the client gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keep {
    Whole,
    Nothing,
    /// The one element of its array.
    Element,
    /// Its 0 or 1 is added to a sum, which the last addend sends.
    Addend,
    LastAddend,
    /// One shard's share of a reply, which the last of them merges. Those of slices and surveys are empty.
    Share,
    LastShare,
}

/// One command, or one key's or shard's share of it.
#[derive(Clone)]
pub(super) struct Op {
    /// Absent for a reply that stands for no command.
    pub command: Option<&'static Command>,
    pub spans: Range<u32>,
    pub context: u32,
    /// The last op of the command or transaction that this one belongs to.
    pub unit: u32,
    /// Its part, or [`Op::LOCAL`] if it ran when it was planned, and its index there.
    pub part: u16,
    pub step: u32,
    pub keep: Keep,
    /// False for the later keys of a split command.
    pub counts: bool,
    /// Whether it would need a lend if there were enough shards.
    pub is_wide: bool,
}

impl Op {
    pub const LOCAL: u16 = u16::MAX;
}

/// An op's index, with all that prefetching its key needs.
#[derive(Clone, Copy, Default)]
pub(super) struct Step {
    pub hash: u64,
    pub op: u32,
    pub db: u16,
    /// Whether `hash` is that of its first argument, which is a key.
    pub is_keyed: bool,
}

/// A run of ops that one thread runs while it holds several shards.
#[derive(Clone)]
pub(super) struct Lend {
    pub ops: Range<u32>,
    pub shards: ShardSet,
    /// If so, it has every shard.
    pub takes_globals: bool,
}

impl Lend {
    pub fn of_everything(ops: Range<u32>) -> Self {
        Self { ops, shards: ShardSet::ALL, takes_globals: true }
    }
}

/// A key that a blocking command waits for, if serving it takes more than that key.
#[derive(Clone, Copy)]
pub(super) struct Awaited {
    pub hash: u64,
    /// The shards of all the command's keys.
    pub shards: ShardSet,
    /// The key that the command adds to, which may wake another.
    pub feeds: Option<u64>,
}

/// What a lend has been brought so far.
pub(super) struct Arrivals {
    #[expect(clippy::vec_box, reason = "shards travel between threads in their boxes")]
    pub shards: Vec<Box<Shard>>,
    /// The number of queues that it still waits for.
    pub missing: usize,
}

/// The ops of one shard, of one lend, or of the globals.
#[derive(Default)]
pub(super) struct Part {
    pub steps: Vec<Step>,
    pub reply: Reply,
    /// Where each step's reply ends.
    pub ends: Vec<usize>,
    pub side_effects: SideEffects,
    /// The steps that have run.
    pub done: usize,
    /// For a shard, the batch's first lend that it has not yet reached.
    pub next_lend: usize,
}

impl Part {
    #[inline]
    pub fn reply_range(&self, step: usize) -> Range<usize> {
        step.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[step]
    }

    /// How many of its steps come before an op.
    pub fn steps_before(&self, op: u32) -> usize {
        match op {
            u32::MAX => self.steps.len(),
            _ => self.steps.partition_point(|step| step.op < op),
        }
    }

    fn clear(&mut self) {
        self.steps.clear();
        self.ends.clear();
        self.reply.clear(KEEP_BUFFER_BYTES);
        self.side_effects.clear();
        (self.done, self.next_lend) = (0, 0);
    }
}

/// The commands of one connection.
pub(super) struct Segment {
    pub token: usize,
    pub ops: Range<usize>,
    /// For a primary, where its requests lie in the input.
    pub upstream: Option<Range<usize>>,
    /// Whether its last command may go unanswered for now.
    pub may_wait: bool,
}

#[derive(Default)]
pub struct Batch {
    /// The requests. Whoever plans the batch adds them here, under 4 GiB in all.
    pub input: Vec<u8>,
    /// If the input is little but one argument, this takes it over at the stamp.
    pub(super) long_argument: Option<Shared>,
    pub(super) spans: Vec<Span>,
    pub(super) ops: Vec<Op>,
    pub(super) contexts: Vec<Context>,
    pub(super) segments: Vec<Segment>,
    pub(super) shards: usize,
    /// One for each shard, then that of the globals, then one for each lend.
    pub(super) parts: Vec<Mutex<Part>>,
    pub(super) local: Part,
    /// The database of the latest context.
    pub(super) db: u16,
    /// The shards at which it takes a turn.
    pub(super) touched: FixedBitSet,
    /// In the order of their ops.
    pub(super) lends: Vec<Lend>,
    pub(super) arrivals: Vec<Mutex<Arrivals>>,
    pub(super) has_wide_ops: bool,
    pub(super) has_slices: bool,
    /// Where each op stands in the order, if that is not as planned.
    pub(super) ranks: Vec<u32>,
    pub(super) uses_globals: bool,
    pub(super) is_barrier: bool,
    pub(super) is_alone: bool,
    pub(super) has_output_limits: bool,
    /// The keys that ops may write and that their steps do not show, as an op and a hash.
    pub(super) other_writes: Vec<(u32, u64)>,
    pub(super) awaits: Vec<Awaited>,
    /// Scratch space.
    pub(super) spare_ops: Vec<Op>,
    pub(super) merged_effects: Effects,
    pub(super) survey: Mutex<Survey>,
    pub(super) task: Mutex<Option<Task>>,
    pub(super) rules: Rules,
    pub(super) stamp: Stamp,
    pub(super) global_turn: Option<u64>,
    /// The globals, from the first lend that takes them until the commit.
    pub(super) globals: Mutex<Option<Box<Globals>>>,
    pub(super) home: Option<Home>,
    pub(super) log_position: u64,
}

impl Batch {
    /// Its place in the order. A batch that needed no shard has the highest.
    pub fn number(&self) -> u64 {
        self.stamp.number
    }

    /// Its replies may leave once the log is durable up to here.
    pub fn log_position(&self) -> u64 {
        self.log_position
    }

    /// The number of commands, with a split command counted once for each key.
    pub fn weight(&self) -> usize {
        self.ops.len()
    }

    /// The number of connections that it has commands of.
    pub fn segments(&self) -> usize {
        self.segments.len()
    }

    /// What the planner was given to tell a segment's connection by.
    pub fn token(&self, segment: usize) -> usize {
        self.segments[segment].token
    }

    /// Says that no other thread has much to do, so that nothing is gained by running in parts.
    pub fn set_alone(&mut self, is_alone: bool) {
        self.is_alone = is_alone;
    }

    /// Whether borrowing every shard is cheaper than making this many parts and joining their replies.
    pub(super) fn is_worth_lending(&self, parts: usize) -> bool {
        self.is_alone && parts > 1 && parts * 2 > self.shards
    }

    #[inline]
    pub(super) fn global_part(&self) -> usize {
        self.shards
    }

    pub(super) fn lend_part(&self, lend: usize) -> usize {
        self.shards + 1 + lend
    }

    /// The parts that may have work.
    pub(super) fn used_parts(&self) -> impl Iterator<Item = usize> {
        self.touched.ones().chain(self.global_part()..self.lend_part(self.lends.len()))
    }

    /// The first lend, from this one on, that takes the shard.
    pub(super) fn next_lend(&self, shard: usize, from: usize) -> Option<usize> {
        (from..self.lends.len()).find(|lend| self.lends[*lend].shards.contains(shard))
    }

    /// The op at which a shard's part has to stop next.
    pub(super) fn next_lend_op(&self, shard: usize, part: &Part) -> u32 {
        self.next_lend(shard, part.next_lend).map_or(u32::MAX, |lend| self.lends[lend].ops.start)
    }

    pub(super) fn first_global_lend(&self) -> Option<usize> {
        self.lends.iter().position(|lend| lend.takes_globals)
    }

    /// Whether it is time to submit it. Its data then stays in the core's cache, and the first
    /// clients have their replies while the loop reads the others. With more shards it grows,
    /// since parts of a few commands cost more than they save.
    pub fn is_full(&self) -> bool {
        let ops = FULL_OPS.max(FULL_OPS_PER_SHARD * self.shards);
        self.ops.len() >= ops || self.input.len() >= ops * 256 || self.segments.len() >= ops / 8
    }

    /// The bytes that spans refer to.
    #[inline]
    pub(super) fn requests(&self) -> &[u8] {
        self.long_argument.as_ref().map_or(&self.input, |long| long.buffer())
    }

    /// Lets commands keep the input's buffer, if one argument nearly fills it.
    pub(super) fn share_long_argument(&mut self) {
        let least = self.input.capacity() - self.input.capacity() / 16;
        if self.input.len() >= least.max(LONG_ARGUMENT_BYTES)
            && let Some(span) = self.spans.iter().find(|span| span.len as usize >= least)
        {
            let range = span.start as usize..span.start as usize + span.len as usize;
            let long = Excerpt::new(std::mem::take(&mut self.input), range);
            self.long_argument = Some(Arc::new(long));
        }
    }

    #[inline]
    pub(super) fn args<'a>(&'a self, spans: Range<u32>, hasher: &'a KeyHasher) -> Args<'a> {
        Args::new(self.requests(), &self.spans[spans.start as usize..spans.end as usize], hasher)
    }

    pub(super) fn clear(&mut self) {
        let (parts, global_part) = (&mut self.parts, self.shards);
        for part in self.touched.ones().chain(global_part..parts.len()) {
            parts[part].get_mut().clear();
        }
        parts.truncate(global_part + 1 + KEEP_LEND_PARTS);
        self.touched.clear();
        self.local.clear();
        self.long_argument = None;
        self.input.clear();
        self.input.shrink_to(KEEP_BUFFER_BYTES);
        self.spans.clear();
        self.spans.shrink_to(KEEP_BYTES / size_of::<Span>());
        self.ops.clear();
        self.ops.shrink_to(KEEP_BYTES / size_of::<Op>());
        self.contexts.clear();
        self.segments.clear();
        self.awaits.clear();
        self.lends.clear();
        self.arrivals.clear();
        self.ranks.clear();
        (self.has_output_limits, self.has_slices) = (false, false);
        self.other_writes.clear();
        self.other_writes.shrink_to(KEEP_BYTES / 16);
        self.merged_effects.clear();
        (self.uses_globals, self.has_wide_ops, self.is_barrier) = (false, false, false);
        (self.global_turn, self.log_position, self.is_alone) = (None, 0, false);
    }
}
