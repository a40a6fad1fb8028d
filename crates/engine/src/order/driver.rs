//! Runs a thread's own parts as their turns come, and whatever mail is due where it passes.
//!
//! A part is cheapest on the core that planned it. So a thread carries its parcels from queue to
//! queue, always upwards, and follows the thread before it. If it has to wait for long, all
//! parcels go by mail instead, and are run by whoever finds their queue free. No thread is woken
//! for that: waking costs more than running a part.
//!
//! Invariant: a parcel is never left behind. None stays in a pocket once `drive` returns. Whoever
//! mails one visits its queue afterwards; if the queue is taken, the thread that has it looks in
//! the inbox again after letting go.

use super::batch::Batch;
use super::local_turns::LocalTurns;
use super::run::Runner;
use super::turn_queue::{Resident, Share, Turn, Visit};
use crate::exec::host::Host;
use crate::order::engine::Engine;
use crate::state::stats::Stats;
use std::collections::VecDeque;
use std::sync::Arc;

/// How often a thread looks for its turns, at about 30 ns a look. It waits about as long as another
/// core would lose on the batch's cache lines.
const LOOKS_PER_BATCH: usize = 64;
const LOOKS_PER_OP: usize = 4;
const MOST_LOOKS: usize = 2048;

pub struct Driver {
    engine: Arc<Engine>,
    errands: Errands,
}

struct Errands {
    stats: Arc<Stats>,
    pocket: Arc<LocalTurns>,
    /// The queues of what was put in the pocket. Other threads may have taken the first ones.
    route: VecDeque<usize>,
    looks_left: usize,
    /// TurnQueues that may have mail.
    to_visit: VecDeque<usize>,
    is_listed: Vec<bool>,
    /// Scratch space.
    unpocketed: Vec<Turn>,
}

impl Driver {
    pub(super) fn new(engine: &Arc<Engine>, stats: &Arc<Stats>) -> Self {
        let errands = Errands {
            stats: Arc::clone(stats),
            pocket: engine.pockets.add(),
            route: VecDeque::new(),
            looks_left: 0,
            to_visit: VecDeque::new(),
            is_listed: vec![false; engine.shards + 1],
            unpocketed: Vec::new(),
        };
        Self { engine: Arc::clone(engine), errands }
    }

    /// Takes charge of a parcel. [`Driver::drive`] must follow without delay.
    pub fn send(&mut self, parcel: Turn) {
        self.errands.carry(parcel);
    }

    /// Leaves the parcels sent so far to whichever thread comes first.
    pub fn invite_help(&mut self) {
        self.errands.mail_own(&self.engine);
    }

    /// Puts a shard first in line, if it has mail. A loop does this for its own.
    pub fn favour(&mut self, shard: usize) {
        let Errands { to_visit, is_listed, .. } = &mut self.errands;
        if is_listed[shard] {
            let at = to_visit.iter().position(|queue| *queue == shard);
            to_visit.rotate_left(at.unwrap_or(0));
        } else if self.engine.queues.0[shard].has_mail() {
            is_listed[shard] = true;
            to_visit.push_front(shard);
        }
    }

    /// Whether [`Driver::drive`] must be called again before the thread sleeps.
    pub fn has_work(&self) -> bool {
        !(self.errands.to_visit.is_empty() && self.errands.route.is_empty())
    }

    /// Takes at most `turns` turns, so that a hot shard cannot keep a thread from its own clients.
    pub fn drive(&mut self, host: &mut dyn Host, mut turns: usize) {
        while turns > 0 && self.has_work() {
            let (engine, errands) = (&*self.engine, &mut self.errands);
            let turn = match errands.to_visit.pop_front() {
                Some(number) => errands.turn_of_mail(engine, number),
                None => errands.own_turn(engine),
            };
            if let Some(turn) = turn {
                errands.take(turn, engine, host);
                turns -= 1;
            }
        }
        self.invite_help();
    }
}

struct Due<'a> {
    queue: usize,
    visit: Visit<'a>,
    share: Share,
}

impl Errands {
    fn carry(&mut self, parcel: Turn) {
        self.looks_left = MOST_LOOKS.min(LOOKS_PER_BATCH + LOOKS_PER_OP * parcel.share.weight());
        self.route.push_back(parcel.queue);
        self.pocket.0.lock().push_back(parcel);
    }

    fn mail(&mut self, engine: &Engine, parcel: Turn) {
        self.list(parcel.queue);
        engine.queues.0[parcel.queue].mail(parcel);
    }

    /// Mails this thread's parcels, and any others that it has unpocketed.
    fn mail_own(&mut self, engine: &Engine) {
        if self.route.is_empty() {
            return;
        }
        let mut parcels = std::mem::take(&mut self.unpocketed);
        parcels.extend(self.pocket.0.lock().drain(..));
        while let Some(queue) = self.route.pop_front() {
            self.list(queue);
        }
        parcels.drain(..).for_each(|parcel| self.mail(engine, parcel));
        self.unpocketed = parcels;
    }

    fn list(&mut self, queue: usize) {
        if !std::mem::replace(&mut self.is_listed[queue], true) {
            self.to_visit.push_back(queue);
        }
    }

    /// Keeps this thread at a queue, whose lines it now has.
    fn stay(&mut self, queue: usize) {
        if !std::mem::replace(&mut self.is_listed[queue], true) {
            self.to_visit.push_front(queue);
        }
    }

    fn turn_of_mail<'a>(&mut self, engine: &'a Engine, queue: usize) -> Option<Due<'a>> {
        self.is_listed[queue] = false;
        let mut visit = engine.queues.0[queue].try_enter()?;
        let Some(share) = visit.take_due() else {
            if visit.leave() {
                self.stay(queue);
            }
            return None;
        };
        Some(Due { queue, visit, share })
    }

    /// Looks once whether the first parcel in the pocket is due.
    fn own_turn<'a>(&mut self, engine: &'a Engine) -> Option<Due<'a>> {
        let (queues, mut pocket) = (&engine.queues.0, self.pocket.0.lock());
        let is_whole = pocket.len() == self.route.len();
        let due = pocket.pop_front_if(|own| is_whole && queues[own.queue].is_due(own.turn));
        drop(pocket);
        if let Some(parcel) = due {
            self.route.pop_front();
            if let Some(visit) = queues[parcel.queue].try_enter() {
                return Some(Due { queue: parcel.queue, visit, share: parcel.share });
            }
            self.mail(engine, parcel);
        } else if !is_whole {
            self.mail_own(engine);
        } else if self.looks_left > 0 {
            self.looks_left -= 1;
            std::hint::spin_loop();
        } else {
            engine.pockets.empty_into(&mut self.unpocketed);
            self.mail_own(engine);
        }
        None
    }

    fn take(&mut self, turn: Due, engine: &Engine, host: &mut dyn Host) {
        let Due { queue, mut visit, share } = turn;
        let mut runner = Runner { engine, host, stats: &self.stats };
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
                finish(engine, batch, host);
            }
            Some(Resident::Shard(shard)) => {
                runner.run_part(&share, shard);
                if visit.end_turn() {
                    self.stay(queue);
                }
                let Some(mut batch) = Arc::into_inner(share) else { return };
                if let Some(turn) = batch.global_turn {
                    return self.carry(Turn {
                        queue: engine.shards,
                        turn,
                        share: Share::new(batch),
                    });
                }
                super::run::deliver_pushes(&mut batch);
                finish(engine, batch, host);
            }
            Some(Resident::Globals(globals)) => {
                let mut batch =
                    Arc::into_inner(share).expect("the hub's turn comes after all parts");
                runner.run_global_part(&mut batch, globals);
                if visit.end_turn() {
                    self.stay(queue);
                }
                finish(engine, batch, host);
            }
            None => unreachable!("no turn follows a lend before the resident is back"),
        }
    }
}

fn finish(engine: &Engine, batch: Box<Batch>, host: &mut dyn Host) {
    let is_barrier = batch.is_barrier;
    if is_barrier {
        engine.gate.open();
    }
    host.finished(batch);
    if is_barrier {
        host.resume_planning();
    }
}
