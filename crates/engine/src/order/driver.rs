//! Runs a thread's own parts as their turns come, and whatever mail is due where it passes.
//!
//! A part is cheapest on the core that planned it. So a thread carries its parcels from station to
//! station, always upwards, and follows the thread before it. If it has to wait for long, all
//! parcels go by mail instead, and are run by whoever finds their station free. No thread is woken
//! for that: waking costs more than running a part.
//!
//! Invariant: a parcel is never left behind. None stays in a pocket once `drive` returns. Whoever
//! mails one visits its station afterwards; if the station is taken, the thread that has it looks in
//! the inbox again after letting go.

use super::batch::Batch;
use super::pocket::Pocket;
use super::run::Runner;
use super::station::{Parcel, Resident, Share, Visit};
use crate::engine::Engine;
use crate::host::Host;
use crate::tally::Tally;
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
    tally: Arc<Tally>,
    pocket: Arc<Pocket>,
    /// The stations of what was put in the pocket. Other threads may have taken the first ones.
    route: VecDeque<usize>,
    looks_left: usize,
    /// Stations that may have mail.
    to_visit: VecDeque<usize>,
    is_listed: Vec<bool>,
    /// Scratch space.
    unpocketed: Vec<Parcel>,
}

impl Driver {
    pub(super) fn new(engine: &Arc<Engine>, tally: &Arc<Tally>) -> Self {
        let errands = Errands {
            tally: Arc::clone(tally),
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
    pub fn send(&mut self, parcel: Parcel) {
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
            let at = to_visit.iter().position(|station| *station == shard);
            to_visit.rotate_left(at.unwrap_or(0));
        } else if self.engine.stations.0[shard].has_mail() {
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

struct Turn<'a> {
    station: usize,
    visit: Visit<'a>,
    share: Share,
}

impl Errands {
    fn carry(&mut self, parcel: Parcel) {
        self.looks_left = MOST_LOOKS.min(LOOKS_PER_BATCH + LOOKS_PER_OP * parcel.share.weight());
        self.route.push_back(parcel.station);
        self.pocket.0.lock().push_back(parcel);
    }

    fn mail(&mut self, engine: &Engine, parcel: Parcel) {
        self.list(parcel.station);
        engine.stations.0[parcel.station].mail(parcel);
    }

    /// Mails this thread's parcels, and any others that it has unpocketed.
    fn mail_own(&mut self, engine: &Engine) {
        if self.route.is_empty() {
            return;
        }
        let mut parcels = std::mem::take(&mut self.unpocketed);
        parcels.extend(self.pocket.0.lock().drain(..));
        while let Some(station) = self.route.pop_front() {
            self.list(station);
        }
        parcels.drain(..).for_each(|parcel| self.mail(engine, parcel));
        self.unpocketed = parcels;
    }

    fn list(&mut self, station: usize) {
        if !std::mem::replace(&mut self.is_listed[station], true) {
            self.to_visit.push_back(station);
        }
    }

    /// Keeps this thread at a station, whose lines it now has.
    fn stay(&mut self, station: usize) {
        if !std::mem::replace(&mut self.is_listed[station], true) {
            self.to_visit.push_front(station);
        }
    }

    fn turn_of_mail<'a>(&mut self, engine: &'a Engine, station: usize) -> Option<Turn<'a>> {
        self.is_listed[station] = false;
        let mut visit = engine.stations.0[station].try_enter()?;
        let Some(share) = visit.take_due() else {
            if visit.leave() {
                self.stay(station);
            }
            return None;
        };
        Some(Turn { station, visit, share })
    }

    /// Looks once whether the first parcel in the pocket is due.
    fn own_turn<'a>(&mut self, engine: &'a Engine) -> Option<Turn<'a>> {
        let (stations, mut pocket) = (&engine.stations.0, self.pocket.0.lock());
        let is_whole = pocket.len() == self.route.len();
        let due = pocket.pop_front_if(|own| is_whole && stations[own.station].is_due(own.turn));
        drop(pocket);
        if let Some(parcel) = due {
            self.route.pop_front();
            if let Some(visit) = stations[parcel.station].try_enter() {
                return Some(Turn { station: parcel.station, visit, share: parcel.share });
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

    fn take(&mut self, turn: Turn, engine: &Engine, host: &mut dyn Host) {
        let Turn { station, mut visit, share } = turn;
        let mut runner = Runner { engine, host, tally: &self.tally };
        match visit.resident() {
            resident if share.lends => {
                share.lent.lock().extend(resident.take());
                // Nothing is due here before the resident is given back.
                drop(visit);
                let Some(mut batch) = Arc::into_inner(share) else { return };
                for (station, resident) in runner.run_lent(&mut batch).enumerate() {
                    if engine.stations.0[station].give_back(resident) {
                        self.list(station);
                    }
                }
                finish(engine, batch, host);
            }
            Some(Resident::Shard(shard)) => {
                runner.run_part(&share, shard);
                if visit.end_turn() {
                    self.stay(station);
                }
                let Some(mut batch) = Arc::into_inner(share) else { return };
                if let Some(turn) = batch.hub_turn {
                    return self.carry(Parcel {
                        station: engine.shards,
                        turn,
                        share: Share::new(batch),
                    });
                }
                super::run::post_letters(&mut batch);
                finish(engine, batch, host);
            }
            Some(Resident::Hub(hub)) => {
                let mut batch =
                    Arc::into_inner(share).expect("the hub's turn comes after all parts");
                runner.run_hub_part(&mut batch, hub);
                if visit.end_turn() {
                    self.stay(station);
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
