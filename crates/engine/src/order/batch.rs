//! The requests that one thread read in one turn of its loop, and their replies.
//!
//! Invariant: once stamped, a batch is read-only apart from its parts, and each part is used by the
//! one thread that holds its shard.

use crate::data::args::Args;
use crate::data::key::KeyHasher;
use crate::exec::command::Command;
use crate::exec::executor::Executor;
use crate::state::client::Context;
use crate::state::globals::Globals;
use crate::state::rules::Rules;
use crate::state::shard::Shard;
use crate::state::side_effects::{KEEP_BYTES, SideEffects};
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

/// What a task needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Shard(usize),
    Everything,
    /// Everything, while no command is being planned. The planner must have closed the gate.
    Barrier,
}

/// Work of the server's own that takes a place in the order. With every shard it also has the globals,
/// so all earlier batches have committed when it runs, and no later one has.
pub type Task = Box<dyn FnOnce(&mut Executor) + Send>;

/// Takes a batch that has run back to the thread that planned it.
pub(super) type Home = Arc<dyn Fn(Box<Batch>) + Send + Sync>;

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
}

/// One command, or one key's share of it.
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
}

impl Op {
    pub const LOCAL: u16 = u16::MAX;
}

/// An op's index, with all that prefetching its key needs.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub hash: u64,
    pub op: u32,
    pub db: u16,
    /// Whether `hash` is that of its first argument, which is a key.
    pub is_keyed: bool,
}

/// The ops of one shard, or of the globals.
#[derive(Default)]
pub(super) struct Part {
    pub steps: Vec<Step>,
    pub reply: Reply,
    /// Where each step's reply ends.
    pub ends: Vec<usize>,
    pub side_effects: SideEffects,
}

impl Part {
    #[inline]
    pub fn reply_range(&self, step: usize) -> Range<usize> {
        step.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[step]
    }

    fn clear(&mut self) {
        self.steps.clear();
        self.ends.clear();
        self.reply.clear(KEEP_BUFFER_BYTES);
        self.side_effects.clear();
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
    /// One for each shard, then the globals's. A batch that borrows everything uses only the last.
    pub(super) parts: Vec<Mutex<Part>>,
    pub(super) local: Part,
    /// The database of the latest context.
    pub(super) db: u16,
    /// The shards whose parts have work.
    pub(super) touched: FixedBitSet,
    pub(super) uses_globals: bool,
    pub(super) lends: bool,
    pub(super) is_barrier: bool,
    is_alone: bool,
    /// Whether an op writes keys other than its first argument.
    pub(super) has_hidden_writes: bool,
    /// The keys of its blocking commands that have several.
    pub(super) awaits: Vec<u64>,
    pub(super) task: Mutex<Option<Task>>,
    pub(super) rules: Rules,
    pub(super) stamp: Stamp,
    pub(super) global_turn: Option<u64>,
    pub(super) lent: Mutex<Vec<Resident>>,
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
        self.is_alone && parts > 1 && parts * 2 > self.global_part()
    }

    #[inline]
    pub(super) fn global_part(&self) -> usize {
        self.parts.len() - 1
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

    /// Gives the globals's part a step for every op, in order.
    pub(super) fn gather_steps(&mut self) {
        let global_part = self.global_part();
        let steps = &mut self.local.steps;
        steps.extend((0..self.ops.len() as u32).map(|op| Step {
            hash: 0,
            op,
            db: 0,
            is_keyed: false,
        }));
        for part in self.touched.ones().chain([global_part]) {
            self.parts[part]
                .get_mut()
                .steps
                .drain(..)
                .for_each(|step| steps[step.op as usize] = step);
        }
        std::mem::swap(steps, &mut self.parts[global_part].get_mut().steps);
    }

    pub(super) fn clear(&mut self) {
        let global_part = self.global_part();
        for part in self.touched.ones().chain([global_part]) {
            self.parts[part].get_mut().clear();
        }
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
        (self.uses_globals, self.lends, self.is_barrier, self.has_hidden_writes) =
            (false, false, false, false);
        (self.global_turn, self.log_position, self.is_alone) = (None, 0, false);
    }
}
