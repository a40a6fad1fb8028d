//! Joins the replies of a batch's parts into each connection's answer.

use super::batch::{Batch, Keep, Op};
use super::engine::Engine;
use super::session::{Session, State};
use crate::data::args::Args;
use crate::exec::admission::Call;
use crate::state::client::{Caller, Position};
use shardwell_resp::Reply;
use std::ops::Range;

const ARRAY_OF_ONE: usize = b"*1\r\n".len();

impl Batch {
    /// The reply of an op, as a part's buffer and a range of it.
    #[inline(always)]
    fn reply_of(&mut self, index: usize) -> (&Reply, Range<usize>) {
        let (op, global_part) = (&self.ops[index], self.global_part());
        let (part, step) = match op.part {
            Op::LOCAL => (&mut self.local, op.step as usize),
            _ if self.lends => (self.parts[global_part].get_mut(), index),
            part => (self.parts[usize::from(part)].get_mut(), op.step as usize),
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
        let lengths: Vec<_> = ops.clone().map(|index| self.reply_of(index).1.len()).collect();
        let mut lengths = lengths.into_iter();
        let header = |count: usize| count.ilog10() as usize + ARRAY_OF_ONE;
        for pieces in self.ops[ops].chunk_by(|_, next| next.command.is_some() && !next.counts) {
            let (first, sum): (_, usize) = (&pieces[0], lengths.by_ref().take(pieces.len()).sum());
            let Some(command) = first.command else { continue };
            let reply_bytes = match first.keep {
                Keep::Element => header(pieces.len()) + sum - pieces.len() * ARRAY_OF_ONE,
                _ => sum / pieces.len(),
            };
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
        if may_wait && self.reply_of(last).1.is_empty() {
            session.state = State::Waiting;
        } else {
            session.state = State::Idle;
            engine.sequencer.release(&mut session.awaits);
        }

        let has_pushes = session.has_pushes();
        let (first_part, lends) = (self.ops[first].part, self.lends);
        let in_first_buffer = |op: &Op| {
            op.part == first_part || lends && op.part != Op::LOCAL && first_part != Op::LOCAL
        };
        if !has_pushes
            && self.ops[ops.clone()].iter().all(|op| op.keep == Keep::Whole && in_first_buffer(op))
        {
            let range = self.reply_of(first).1.start..self.reply_of(last).1.end;
            let source = self.reply_of(first).0;
            if !source.has_shared() {
                return Some(&source.unshared()[range]);
            }
            out.append(source, range);
            return None;
        }

        let (mut sum, mut unit) = (0, None);
        for index in ops {
            let Op { keep, unit: op_unit, .. } = self.ops[index];
            if has_pushes && unit.replace(op_unit) != Some(op_unit) {
                let position = Position { batch: self.stamp.number, place: index as u32 * 2 + 1 };
                session.client.pushes.collect(position, durable, out);
            }
            let (source, range) = self.reply_of(index);
            match keep {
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
}
