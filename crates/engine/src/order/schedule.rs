//! Arranges a planned batch so that its lends hold up as little as they can.
//!
//! Invariant: each connection's ops keep their order, a unit stays in one piece, and the order does
//! not depend on the number of shards.
//!
//! Commands of different connections are concurrent, so any order among them is right. A batch
//! runs in rounds: each connection's commands up to its first wide one, then those wide ones, and so on.

use super::batch::{Arrivals, Batch, Lend, Op, Step};
use super::shard_set::ShardSet;

/// With more than one lend in this many ops, and more than a few, one lend of all costs less.
const OPS_PER_LEND: usize = 8;
const FEW_LENDS: usize = 4;

impl Batch {
    /// Puts the ops into rounds, until [`Batch::restore_planned_order`].
    pub(super) fn arrange_rounds(&mut self) {
        if !self.has_wide_ops || self.segments.len() < 2 {
            return;
        }
        // Even phases are narrow, and odd ones wide.
        let mut phases = vec![0u32; self.ops.len()];
        for segment in &self.segments {
            let (mut phase, mut at) = (0, segment.ops.start);
            for unit in self.ops[segment.ops.clone()].chunk_by(|op, next| op.unit == next.unit) {
                let is_local = unit.iter().all(|op| op.part == Op::LOCAL);
                phase +=
                    u32::from(!is_local && unit.iter().any(|op| op.is_wide) != (phase % 2 == 1));
                phases[at..at + unit.len()].fill(phase);
                at += unit.len();
            }
        }
        if phases.is_sorted() {
            return;
        }
        let mut order: Vec<u32> = (0..self.ops.len() as u32).collect();
        order.sort_by_key(|op| phases[*op as usize]);
        self.ranks.resize(order.len(), 0);
        (0..).zip(&order).for_each(|(rank, op)| self.ranks[*op as usize] = rank);

        self.gather_steps();
        let rank_of = |op: u32| self.ranks[op as usize];
        let steps =
            order.iter().map(|op| Step { op: rank_of(*op), ..self.local.steps[*op as usize] });
        self.local.steps = steps.collect();
        let ops = order.iter().map(|op| &self.ops[*op as usize]);
        self.spare_ops.clear();
        self.spare_ops.extend(ops.map(|op| Op { unit: rank_of(op.unit), ..op.clone() }));
        std::mem::swap(&mut self.ops, &mut self.spare_ops);
        self.other_writes.iter_mut().for_each(|(op, _)| *op = rank_of(*op));
        for lend in &mut self.lends {
            lend.ops = rank_of(lend.ops.start)..rank_of(lend.ops.end - 1) + 1;
        }
        self.deal_steps(false);
    }

    /// Segments refer to ops as they were planned.
    pub(super) fn restore_planned_order(&mut self) {
        if !self.ranks.is_empty() {
            self.spare_ops.clear();
            self.spare_ops.extend(self.ranks.iter().map(|rank| self.ops[*rank as usize].clone()));
            std::mem::swap(&mut self.ops, &mut self.spare_ops);
        }
    }

    /// Has one thread run all of it, with at least these shards.
    pub(super) fn lend_whole(&mut self, shards: ShardSet, takes_globals: bool) {
        let shards = shards.union(self.touched.ones().collect());
        let whole = Lend { ops: 0..self.ops.len() as u32, shards, takes_globals };
        let whole = self.lends.drain(..).fold(whole, |whole, lend| Lend {
            shards: whole.shards.union(lend.shards),
            takes_globals: whole.takes_globals || lend.takes_globals,
            ..whole
        });
        self.lends.push(whole);
    }

    /// Once the batch has its turns: settles what each lend covers, and gives it its steps.
    pub(super) fn arrange_lends(&mut self) {
        self.widen_and_merge_lends();
        if self.lends.len() > FEW_LENDS.max(self.ops.len() / OPS_PER_LEND) {
            self.lend_whole(ShardSet::default(), false);
        }
        let parts = self.lend_part(self.lends.len()).max(self.parts.len());
        self.parts.resize_with(parts, Default::default);
        let first_global_lend = self.first_global_lend();
        for (index, lend) in self.lends.iter().enumerate() {
            let shards = lend.shards.iter(self.shards).filter(|shard| self.touched[*shard]).count();
            let missing = shards + usize::from(first_global_lend == Some(index));
            self.arrivals.push(Arrivals { shards: Vec::with_capacity(shards), missing }.into());
        }
        self.gather_steps();
        self.deal_steps(true);
    }

    /// A lend covers whole units, since waiters are served after a unit, with all that it wrote.
    fn widen_and_merge_lends(&mut self) {
        let (ops, shards) = (&self.ops[..], self.shards);
        self.lends.sort_unstable_by_key(|lend| (lend.ops.start, std::cmp::Reverse(lend.ops.end)));
        let mut merged: Vec<Lend> = Vec::with_capacity(self.lends.len());
        for mut lend in self.lends.drain(..) {
            let is_covered = merged.last().is_some_and(|last| last.ops.end > lend.ops.start);
            if !is_covered && !lend.ops.is_empty() {
                let (start, end) = (lend.ops.start as usize, lend.ops.end as usize);
                let before = ops[..start].iter().rev().take_while(|op| op.unit >= lend.ops.start);
                lend.ops = (start - before.count()) as u32..ops[end - 1].unit + 1;
                let parts = ops[lend.ops.start as usize..lend.ops.end as usize].iter();
                let parts = parts.map(|op| usize::from(op.part)).filter(|part| *part < shards);
                lend.shards = lend.shards.union(parts.collect());
            }
            let follows = |last: &Lend| {
                let between = || &ops[last.ops.end as usize..lend.ops.start as usize];
                is_covered
                    || last.shards.overlaps(lend.shards)
                        && between().iter().all(|op| op.part == Op::LOCAL)
            };
            match merged.last_mut().filter(|last| follows(last)) {
                Some(last) => {
                    last.ops.end = last.ops.end.max(lend.ops.end);
                    last.shards = last.shards.union(lend.shards);
                    last.takes_globals |= lend.takes_globals;
                }
                None => merged.push(lend),
            }
        }
        self.lends = merged;
    }

    /// Moves all steps to the local part, one for each op.
    fn gather_steps(&mut self) {
        let steps = &mut self.local.steps;
        steps.clear();
        steps.extend((0..self.ops.len() as u32).map(|op| Step { op, ..Step::default() }));
        for part in self.touched.ones().chain([self.shards]) {
            let own = self.parts[part].get_mut().steps.drain(..);
            own.for_each(|step| steps[step.op as usize] = step);
        }
    }

    /// Moves the gathered steps to the parts of their ops, or of the lends that cover those.
    fn deal_steps(&mut self, to_lends: bool) {
        let (global_part, mut at) = (self.global_part(), 0);
        let lends = if to_lends { &self.lends[..] } else { &[] };
        let (ops, parts, gathered) =
            (&mut self.ops[..], &mut self.parts[..], &self.local.steps[..]);
        let mut deal = |range: std::ops::Range<usize>, lend: Option<(usize, bool)>| {
            for (op, step) in ops[range.clone()].iter_mut().zip(&gathered[range]) {
                let part = match (usize::from(op.part), lend) {
                    (own, Some((part, takes_globals))) if own < global_part || takes_globals => {
                        part
                    }
                    _ if op.part == Op::LOCAL => continue,
                    (own, _) => own,
                };
                // A local op has a step only so that monitors see it.
                let steps = &mut parts[part].get_mut().steps;
                if op.part != Op::LOCAL {
                    (op.part, op.step) = (part as u16, steps.len() as u32);
                }
                steps.push(*step);
            }
        };
        for (part, lend) in (global_part + 1..).zip(lends) {
            let (start, end) = (lend.ops.start as usize, lend.ops.end as usize);
            deal(at..start, None);
            deal(start..end, Some((part, lend.takes_globals)));
            at = end;
        }
        deal(at..gathered.len(), None);
    }
}
