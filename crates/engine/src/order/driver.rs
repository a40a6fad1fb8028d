//! Takes a thread's own turns as they come, and any others that are due where it passes.
//!
//! A part is cheapest on the core that planned it. So a thread goes from queue to queue, the
//! lowest that is due first, and follows the thread before it. If it has to wait for long, all threads'
//! turns go into the queues' channels instead, and are taken by whoever finds their queue free.
//! Waking a thread for that costs more than most parts, so it is done only before a long one.
//!
//! A shard's turn is interrupted by each lend that takes it. The thread that brings a lend its last
//! shard runs it, and lets each shard go on.
//!
//! Invariant: no turn is left behind. None stays local once `drive` returns. Whoever sends one
//! visits its queue afterwards; if the queue is taken, the thread that has it looks in the channel
//! again after letting go.

use super::batch::{Batch, Resident, Share};
use super::engine::Engine;
use super::local_turns::{LocalTurns, Turn};
use super::run::Runner;
use super::shard_set::ShardSet;
use super::turn_queue::Visit;
use crate::exec::host::Clock;
use fixedbitset::FixedBitSet;
use std::collections::VecDeque;
use std::sync::Arc;

/// How often a thread looks for its turns, at about 30 ns a look. It waits about as long as another
/// core would lose on the batch's cache lines.
const LOOKS_PER_BATCH: usize = 64;
const LOOKS_PER_OP: usize = 4;
const MOST_LOOKS: usize = 2048;
/// A look counts once more for each this many queues.
const QUEUES_PER_LOOK: usize = 16;
/// A part that should take longer than this is worth waking other threads for.
const LONG_PART_NANOS: u64 = 100_000;

pub(super) struct Driver {
    local: Arc<LocalTurns>,
    /// The queues of its local turns. Other threads may have stolen the first ones.
    route: VecDeque<usize>,
    looks_left: usize,
    /// Queues in whose channels a turn may be due.
    to_visit: VecDeque<usize>,
    is_listed: Vec<bool>,
    /// Those of them that were found due, and have not been offered to other threads.
    due: ShardSet,
    /// The queues that another thread has been called to since this one was last there.
    is_summoned: FixedBitSet,
    /// The shard that this thread looks after, if any.
    pub own_shard: Option<usize>,
    /// Scratch space.
    stolen: Vec<Turn>,
}

/// A turn that this thread has begun.
struct Taken<'a> {
    queue: usize,
    visit: Visit<'a, Resident, Share>,
    share: Share,
}

impl Driver {
    pub fn new(engine: &Engine) -> Self {
        Self {
            local: engine.local_turns.add(),
            route: VecDeque::new(),
            looks_left: 0,
            to_visit: VecDeque::new(),
            due: ShardSet::default(),
            is_listed: vec![false; engine.shards + 1],
            is_summoned: FixedBitSet::with_capacity(engine.shards + 1),
            own_shard: None,
            stolen: Vec::new(),
        }
    }

    /// Takes charge of a turn. [`Driver::drive`] must follow without delay.
    pub fn carry(&mut self, turn: Turn) {
        self.looks_left = MOST_LOOKS.min(LOOKS_PER_BATCH + LOOKS_PER_OP * turn.share.weight());
        self.route.push_back(turn.queue);
        self.local.0.lock().push_back(turn);
    }

    pub fn favour(&mut self, engine: &Engine) {
        let Some(shard) = self.own_shard else { return };
        if self.is_listed[shard] {
            let at = self.to_visit.iter().position(|queue| *queue == shard);
            self.to_visit.rotate_left(at.unwrap_or(0));
        } else if engine.queues[shard].has_new_turns() {
            self.stay(shard);
        }
    }

    /// Takes up a turn that another thread has offered. Returns whether there was one.
    pub fn help(&mut self, engine: &Engine) -> bool {
        let offer = engine.offers.take(self.own_shard.unwrap_or(0));
        if !offer.is_empty() {
            offer.iter(engine.shards + 1).for_each(|queue| self.stay(queue));
        }
        !offer.is_empty()
    }

    pub fn has_work(&self) -> bool {
        !(self.to_visit.is_empty() && self.route.is_empty())
    }

    pub fn drive(&mut self, runner: &mut Runner, mut turns: usize) {
        let engine = runner.engine;
        while turns > 0 && self.has_work() {
            let taken = match self.to_visit.pop_front() {
                Some(queue) => self.visit(engine, queue),
                None => self.look_for_own_turn(engine, runner.host.clock),
            };
            if let Some(taken) = taken {
                self.run(taken, runner);
                turns -= 1;
            }
        }
        self.share_turns(engine);
    }

    fn send(&mut self, engine: &Engine, turn: Turn) {
        if engine.queues[turn.queue].is_due(turn.number) {
            self.list_as_due(turn.queue);
        } else {
            self.list(turn.queue);
        }
        engine.queues[turn.queue].send(turn.number, turn.share);
    }

    /// Leaves this thread's turns, and any that it has stolen, to whichever thread comes first.
    pub fn share_turns(&mut self, engine: &Engine) {
        if self.route.is_empty() {
            return;
        }
        let mut turns = std::mem::take(&mut self.stolen);
        turns.extend(self.local.0.lock().drain(..));
        while let Some(queue) = self.route.pop_front() {
            self.list(queue);
        }
        turns.drain(..).for_each(|turn| self.send(engine, turn));
        self.stolen = turns;
    }

    fn list(&mut self, queue: usize) {
        if !std::mem::replace(&mut self.is_listed[queue], true) {
            self.to_visit.push_back(queue);
        }
    }

    fn list_as_due(&mut self, queue: usize) {
        self.list(queue);
        self.due = self.due.union(ShardSet::of(queue));
        // A thread that was called there earlier may have come in vain, and gone to sleep.
        self.is_summoned.remove(queue);
    }

    /// Keeps this thread at a queue, whose cache lines it now has.
    pub fn stay(&mut self, queue: usize) {
        if !std::mem::replace(&mut self.is_listed[queue], true) {
            self.to_visit.push_front(queue);
        }
    }

    fn visit<'a>(&mut self, engine: &'a Engine, queue: usize) -> Option<Taken<'a>> {
        self.is_listed[queue] = false;
        self.is_summoned.remove(queue);
        let mut visit = engine.queues[queue].try_enter()?;
        let Some(share) = visit.take_due() else {
            if visit.leave() {
                self.stay(queue);
            }
            return None;
        };
        Some(Taken { queue, visit, share })
    }

    /// Looks once for a local turn that is due. It need not be the first, or a shard that waits for
    /// a lend would keep every later batch from the shards above it.
    fn look_for_own_turn<'a>(
        &mut self,
        engine: &'a Engine,
        clock: &dyn Clock,
    ) -> Option<Taken<'a>> {
        let (queues, mut local) = (&engine.queues, self.local.0.lock());
        let is_whole = local.len() == self.route.len();
        let at = local.iter().position(|own| is_whole && queues[own.queue].is_due(own.number));
        let due = at.and_then(|at| self.route.remove(at).and(local.remove(at)));
        drop(local);
        if let Some(turn) = due {
            if let Some(visit) = queues[turn.queue].try_enter() {
                return Some(Taken { queue: turn.queue, visit, share: turn.share });
            }
            self.send(engine, turn);
        } else if !is_whole {
            self.share_turns(engine);
        } else if self.looks_left > 0 {
            self.looks_left =
                self.looks_left.saturating_sub(1 + self.route.len() / QUEUES_PER_LOOK);
            clock.pause();
        } else {
            engine.local_turns.steal_into(&mut self.stolen);
            self.share_turns(engine);
        }
        None
    }

    /// Calls other threads to the queues that this one is about to neglect.
    fn summon_to_other_turns(&mut self, runner: &mut Runner, busy_at: usize) {
        self.share_turns(runner.engine);
        for &queue in self.to_visit.iter().filter(|queue| **queue < runner.engine.shards) {
            let thread = if Some(queue) == self.own_shard { busy_at } else { queue };
            if queue != busy_at && !self.is_summoned.put(queue) {
                runner.host.sink.summon(thread, queue);
            }
        }
    }

    fn run(&mut self, Taken { queue, mut visit, share }: Taken, runner: &mut Runner) {
        runner.engine.offers.add(std::mem::take(&mut self.due).without(queue));
        let lend = match visit.resident() {
            Some(Resident::Shard(shard)) => {
                if self.has_work()
                    && !share.is_alone
                    && runner.expected_nanos(&share, shard) > LONG_PART_NANOS
                {
                    self.summon_to_other_turns(runner, queue);
                }
                runner.run_part(&share, shard)
            }
            Some(Resident::Globals(_)) if let Some(lend) = share.first_global_lend() => Some(lend),
            Some(Resident::Globals(globals)) => {
                let mut batch = Arc::into_inner(share).expect("this turn comes after all parts");
                runner.commit(&mut batch, globals);
                if visit.end_turn() {
                    self.stay(queue);
                }
                return finish(batch, runner);
            }
            None => unreachable!("no turn is due while the resident is lent"),
        };
        match lend.and_then(|lend| Some((lend, visit.resident().take()?))) {
            Some((lend, resident)) => {
                drop(visit);
                self.bring(&share, lend, resident, runner);
            }
            None if visit.end_turn() => self.stay(queue),
            None => {}
        }
        if let Some(batch) = Arc::into_inner(share) {
            self.complete(batch, runner);
        }
    }

    /// Brings a lend one of the things that it waits for, and runs it if that was the last.
    fn bring(&mut self, share: &Share, lend: usize, resident: Resident, runner: &mut Runner) {
        let mut arrivals = share.arrivals[lend].lock();
        match resident {
            Resident::Shard(shard) => arrivals.shards.push(shard),
            Resident::Globals(globals) => *share.globals.lock() = Some(globals),
        }
        arrivals.missing -= 1;
        if arrivals.missing > 0 {
            return;
        }
        let mut shards = std::mem::take(&mut arrivals.shards);
        drop(arrivals);
        runner.run_lend(share, lend, &mut shards);
        for shard in shards {
            let (number, queue) = (shard.number, &runner.engine.queues[shard.number]);
            let has_more = share.next_lend(number, lend + 1).is_some() || {
                let part = share.parts[number].lock();
                part.done < part.steps.len()
            };
            if has_more {
                queue.resume(Resident::Shard(shard), Arc::clone(share));
            } else if !queue.give_back(Resident::Shard(shard)) {
                continue;
            }
            self.list_as_due(number);
        }
    }

    /// Goes on with a batch whose shards have all run their parts.
    fn complete(&mut self, mut batch: Box<Batch>, runner: &mut Runner) {
        let queue = batch.global_part();
        if let Some(mut globals) = batch.globals.get_mut().take() {
            runner.commit(&mut batch, &mut globals);
            if runner.engine.queues[queue].give_back(Resident::Globals(globals)) {
                self.list_as_due(queue);
            }
        } else if let Some(number) = batch.global_turn {
            return self.carry(Turn { queue, number, share: Share::new(batch) });
        } else {
            batch.deliver_pushes();
        }
        finish(batch, runner);
    }
}

fn finish(mut batch: Box<Batch>, runner: &mut Runner) {
    batch.restore_planned_order();
    let is_barrier = batch.is_barrier;
    if is_barrier {
        runner.engine.gate.open();
    }
    batch.home.clone().expect("a worker made it")(batch);
    if is_barrier {
        runner.host.sink.resume_planning();
    }
}
