//! Takes a thread's own turns as they come, and any others that are due where it passes.
//!
//! A part is cheapest on the core that planned it. So a thread goes from queue to queue, always
//! upwards, and follows the thread before it. If it has to wait for long, all threads' turns go into
//! the queues' channels instead, and are taken by whoever finds their queue free.
//!
//! Invariant: no turn is left behind. None stays local once `drive` returns. Whoever sends one
//! visits its queue afterwards; if the queue is taken, the thread that has it looks in the channel
//! again after letting go.

use super::batch::{Batch, Resident};
use super::engine::Engine;
use super::local_turns::LocalTurns;
use super::run::Runner;
use super::turn_queue::{Share, Turn, Visit};
use std::collections::VecDeque;
use std::sync::Arc;

/// How often a thread looks for its turns, at about 30 ns a look. It waits about as long as another
/// core would lose on the batch's cache lines.
const LOOKS_PER_BATCH: usize = 64;
const LOOKS_PER_OP: usize = 4;
const MOST_LOOKS: usize = 2048;

pub(super) struct Driver {
    local: Arc<LocalTurns>,
    /// The queues of its local turns. Other threads may have stolen the first ones.
    route: VecDeque<usize>,
    looks_left: usize,
    /// Queues in whose channels a turn may be due.
    to_visit: VecDeque<usize>,
    is_listed: Vec<bool>,
    /// Scratch space.
    stolen: Vec<Turn>,
}

/// A turn that this thread has begun.
struct Taken<'a> {
    queue: usize,
    visit: Visit<'a>,
    share: Share,
}

impl Driver {
    pub fn new(engine: &Engine) -> Self {
        Self {
            local: engine.local_turns.add(),
            route: VecDeque::new(),
            looks_left: 0,
            to_visit: VecDeque::new(),
            is_listed: vec![false; engine.shards + 1],
            stolen: Vec::new(),
        }
    }

    /// Takes charge of a turn. [`Driver::drive`] must follow without delay.
    pub fn carry(&mut self, turn: Turn) {
        self.looks_left = MOST_LOOKS.min(LOOKS_PER_BATCH + LOOKS_PER_OP * turn.share.weight());
        self.route.push_back(turn.queue);
        self.local.0.lock().push_back(turn);
    }

    pub fn favour(&mut self, engine: &Engine, shard: usize) {
        if self.is_listed[shard] {
            let at = self.to_visit.iter().position(|queue| *queue == shard);
            self.to_visit.rotate_left(at.unwrap_or(0));
        } else if engine.queues.0[shard].has_new_turns() {
            self.stay(shard);
        }
    }

    pub fn has_work(&self) -> bool {
        !(self.to_visit.is_empty() && self.route.is_empty())
    }

    pub fn drive(&mut self, runner: &mut Runner, mut turns: usize) {
        let engine = runner.engine;
        while turns > 0 && self.has_work() {
            let taken = match self.to_visit.pop_front() {
                Some(queue) => self.visit(engine, queue),
                None => self.look_for_own_turn(engine),
            };
            if let Some(taken) = taken {
                self.run(taken, runner);
                turns -= 1;
            }
        }
        self.share_turns(engine);
    }

    fn send(&mut self, engine: &Engine, turn: Turn) {
        self.list(turn.queue);
        engine.queues.0[turn.queue].send(turn);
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

    /// Keeps this thread at a queue, whose cache lines it now has.
    fn stay(&mut self, queue: usize) {
        if !std::mem::replace(&mut self.is_listed[queue], true) {
            self.to_visit.push_front(queue);
        }
    }

    fn visit<'a>(&mut self, engine: &'a Engine, queue: usize) -> Option<Taken<'a>> {
        self.is_listed[queue] = false;
        let mut visit = engine.queues.0[queue].try_enter()?;
        let Some(share) = visit.take_due() else {
            if visit.leave() {
                self.stay(queue);
            }
            return None;
        };
        Some(Taken { queue, visit, share })
    }

    /// Looks once whether the first local turn is due.
    fn look_for_own_turn<'a>(&mut self, engine: &'a Engine) -> Option<Taken<'a>> {
        let (queues, mut local) = (&engine.queues.0, self.local.0.lock());
        let is_whole = local.len() == self.route.len();
        let due = local.pop_front_if(|own| is_whole && queues[own.queue].is_due(own));
        drop(local);
        if let Some(turn) = due {
            self.route.pop_front();
            if let Some(visit) = queues[turn.queue].try_enter() {
                return Some(Taken { queue: turn.queue, visit, share: turn.share });
            }
            self.send(engine, turn);
        } else if !is_whole {
            self.share_turns(engine);
        } else if self.looks_left > 0 {
            self.looks_left -= 1;
            std::hint::spin_loop();
        } else {
            engine.local_turns.steal_into(&mut self.stolen);
            self.share_turns(engine);
        }
        None
    }

    fn run(&mut self, Taken { queue, mut visit, share }: Taken, runner: &mut Runner) {
        let engine = runner.engine;
        match visit.resident() {
            resident if share.lends => {
                share.lent.lock().extend(resident.take());
                // Nothing is due here before the resident is given back.
                drop(visit);
                let Some(mut batch) = Arc::into_inner(share) else { return };
                for (queue, resident) in runner.run_lent(&mut batch).enumerate() {
                    if engine.queues.0[queue].give_back(resident) {
                        self.list(queue);
                    }
                }
                finish(batch, runner);
            }
            Some(Resident::Shard(shard)) => {
                runner.run_part(&share, shard);
                if visit.end_turn() {
                    self.stay(queue);
                }
                let Some(mut batch) = Arc::into_inner(share) else { return };
                if let Some(number) = batch.global_turn {
                    return self.carry(Turn {
                        queue: engine.shards,
                        number,
                        share: Share::new(batch),
                    });
                }
                super::run::deliver_pushes(&mut batch);
                finish(batch, runner);
            }
            Some(Resident::Globals(globals)) => {
                let mut batch = Arc::into_inner(share).expect("this turn comes after all parts");
                runner.run_global_part(&mut batch, globals);
                if visit.end_turn() {
                    self.stay(queue);
                }
                finish(batch, runner);
            }
            None => unreachable!("no turn follows a lend before the resident is back"),
        }
    }
}

fn finish(batch: Box<Batch>, runner: &mut Runner) {
    let is_barrier = batch.is_barrier;
    if is_barrier {
        runner.engine.gate.open();
    }
    batch.home.clone().expect("a worker made it")(batch);
    if is_barrier {
        runner.host.sink.resume_planning();
    }
}
