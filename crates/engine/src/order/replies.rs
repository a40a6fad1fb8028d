//! Joins the replies of a batch's parts into each connection's answer.

use super::batch::{Batch, Keep, Op};
use super::engine::Engine;
use super::session::{Session, State};
use crate::data::args::Args;
use crate::data::error::Error;
use crate::exec::admission::Call;
use crate::exec::command::{Control, Scope};
use crate::state::client::{Caller, Is, Position};
use shardwell_resp::Reply;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

const ARRAY_OF_ONE: usize = b"*1\r\n".len();

impl Batch {
    /// The reply of an op, as a part's buffer and a range of it.
    #[inline(always)]
    fn reply_of(&mut self, index: usize) -> (&Reply, Range<usize>) {
        let (part, step) = match self.ops[index] {
            Op { part: Op::LOCAL, step, .. } => (&mut self.local, step as usize),
            Op { part, step, .. } => (self.parts[usize::from(part)].get_mut(), step as usize),
        };
        (&part.reply, part.reply_range(step))
    }

    /// The segment just planned, if planning has answered all of it. Its replies need not wait for
    /// the batch, in which another client's script may never end. Follow with `drop_last_segment`.
    pub fn answered_segment(&self, session: &Session) -> Option<usize> {
        let segment = self.segments.last()?;
        let is_answered = self.ops[segment.ops.clone()].iter().all(|op| op.part == Op::LOCAL);
        // Pushes, monitors and a primary's bytes need the batch's place in the order.
        let needs_stamp =
            session.has_pushes() || self.rules.monitoring || segment.upstream.is_some();
        (is_answered && !needs_stamp && !segment.may_wait).then(|| self.segments.len() - 1)
    }

    /// The bytes of all its requests.
    pub fn request_bytes(&self) -> usize {
        self.requests().len()
    }

    /// Visits each command of a segment that has run, with the length of its reply. A command that
    /// was split is put together again.
    #[cold]
    pub fn review(&mut self, segment: usize, engine: &Engine, mut visit: impl FnMut(&Call, usize)) {
        let ops = self.segments[segment].ops.clone();
        let lengths: Vec<_> = ops
            .clone()
            .map(|index| {
                let (reply, range) = self.reply_of(index);
                reply.len_of(range)
            })
            .collect();
        let mut lengths = lengths.into_iter();
        let header = |count: usize| count.ilog10() as usize + ARRAY_OF_ONE;
        for pieces in self.ops[ops].chunk_by(|_, next| next.command.is_some() && !next.counts) {
            let (first, sum): (_, usize) = (&pieces[0], lengths.by_ref().take(pieces.len()).sum());
            let Some(command) = first.command.filter(|_| first.counts) else { continue };
            let reply_bytes = match first.keep {
                Keep::Element => header(pieces.len()) + sum - pieces.len() * ARRAY_OF_ONE,
                _ if pieces.iter().any(|piece| piece.keep == Keep::Share) => sum,
                _ => sum / pieces.len(),
            };
            // Each shard's share has all the arguments.
            let pieces =
                if pieces[pieces.len() - 1].spans == first.spans { &pieces[..1] } else { pieces };
            let after_name = |op: &Op| op.spans.start + 1..op.spans.end;
            let spans =
                std::iter::once(first.spans.start).chain(pieces.iter().flat_map(after_name));
            let spans: Vec<_> = spans.map(|at| self.spans[at as usize]).collect();
            let (args, context) = (
                Args::new(self.requests(), &spans, &engine.hasher),
                &self.contexts[first.context as usize],
            );
            visit(
                &Call::new(&context.client, context.mode, Caller::Client, command, &args),
                reply_bytes,
            );
        }
    }

    pub fn drop_last_segment(&mut self) {
        self.segments.pop();
    }

    /// Answers a segment of a batch that has run, with any pushes that fall between its replies.
    ///
    /// If the answer lies in one piece, it is returned. Otherwise it is added to `out`.
    pub fn replies(
        &mut self,
        segment: usize,
        session: &mut Session,
        engine: &Engine,
        durable: u64,
        out: &mut Reply,
    ) -> Option<&[u8]> {
        let (ops, may_wait) = (self.segments[segment].ops.clone(), self.segments[segment].may_wait);
        let (first, last) = (ops.start, ops.end - 1);
        session.mode = session.client.mode();
        if session.output_limit > 0
            && session.client.reply_bytes.swap(0, Relaxed) > session.output_limit
        {
            session.has_overflowed = true;
            session.client.close();
        }
        if may_wait && self.reply_of(last).1.is_empty() {
            session.state = State::Waiting;
        } else {
            session.state = State::Idle;
            engine.sequencer.release(&mut session.awaits);
        }

        if session.has_overflowed {
            return None;
        }

        let has_pushes = session.has_pushes();
        let (head, tail) = (&self.ops[first], &self.ops[last]);
        if !has_pushes
            && tail.step.wrapping_sub(head.step) as usize == last - first
            && self.ops[ops.clone()].iter().all(|op| op.keep == Keep::Whole && op.part == head.part)
        {
            let range = self.reply_of(first).1.start..self.reply_of(last).1.end;
            let source = self.reply_of(first).0;
            if !source.has_shared() {
                return Some(&source.unshared()[range]);
            }
            out.append(source, range);
            return None;
        }

        let (mut sum, mut unit, mut ops) = (0, None, ops);
        if !has_pushes {
            ops.start += self.append_whole_replies(ops.clone(), out);
        }
        while let Some(index) = ops.next() {
            let Op { keep, unit: op_unit, .. } = self.ops[index];
            if has_pushes && unit.replace(op_unit) != Some(op_unit) {
                let rank = self.ranks.get(index).copied().unwrap_or(index as u32);
                let position = Position { batch: self.stamp.number, place: rank * 2 + 1 };
                session.client.pushes.collect(position, durable, out);
            }
            if self.ops[index].part == Op::LOCAL && self.is_refused_exec(index) {
                if keep == Keep::Whole {
                    out.error(Error::OUT_OF_MEMORY.aborting_transaction().as_bytes());
                }
                ops.start +=
                    self.ops[ops.clone()].iter().take_while(|op| op.unit == op_unit).count();
                continue;
            }
            let (source, range) = self.reply_of(index);
            match keep {
                Keep::Share => {}
                Keep::LastShare => self.join_shares(index, out),
                Keep::Whole => out.append(source, range),
                Keep::Nothing => {}
                Keep::Element => out.append(source, range.start + ARRAY_OF_ONE..range.end),
                Keep::Addend | Keep::LastAddend => {
                    sum += usize::from(source.unshared()[range.start + 1] == b'1')
                }
            }
            if keep == Keep::LastAddend {
                out.count(std::mem::take(&mut sum));
            }
        }
        None
    }

    /// Adds the replies of the first ops, as long as they need only be copied. Returns how many.
    #[inline(never)]
    fn append_whole_replies(&mut self, ops: Range<usize>, out: &mut Reply) -> usize {
        let mut count = 0;
        for op in self.ops[ops].iter().take_while(|op| op.keep == Keep::Whole) {
            // The local part is not among these.
            let Some(part) = self.parts.get_mut(usize::from(op.part)) else { break };
            let part = part.get_mut();
            out.append(&part.reply, part.reply_range(op.step as usize));
            count += 1;
        }
        count
    }

    /// Whether an op is the EXEC of a spread transaction for which memory ran out.
    fn is_refused_exec(&self, index: usize) -> bool {
        let op = &self.ops[index];
        let unit = self.contexts[op.context as usize].unit.as_ref();
        unit.is_some_and(|unit| unit.verdict.get() == Some(&None))
            && op
                .command
                .is_some_and(|command| matches!(command.scope, Scope::Control(Control::Exec)))
    }

    #[inline(never)]
    fn join_shares(&mut self, last: usize, out: &mut Reply) {
        let (op, first) = (&self.ops[last], last + 1 - self.shards);
        let Some(Scope::EachShard(by_shard)) = op.command.map(|command| command.scope) else {
            return;
        };
        out.set_resp3(self.contexts[op.context as usize].mode.is(Is::Resp3));
        let copy = |index| {
            let ((source, range), mut share) = (self.reply_of(index), Reply::default());
            share.append(source, range);
            share
        };
        let shares: Vec<_> = (first..=last).map(copy).collect();
        by_shard.join(shares.iter().map(Reply::unshared), out);
    }
}
