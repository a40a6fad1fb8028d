//! Runs whatever has its turn at the stations that this thread has reason to visit.
//!
//! Invariant: a parcel is never left behind. Whoever sends one visits its station afterwards; if
//! the station is taken, the thread that has it looks in the inbox again after letting go.
//!
//! So no thread is woken to run a part: waking costs more than running it.

use super::batch::Batch;
use super::run::Runner;
use super::station::{Parcel, Resident, Share};
use crate::engine::Engine;
use crate::host::Host;
use crate::tally::Tally;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};

pub struct Driver {
    engine: Arc<Engine>,
    tally: Arc<Tally>,
    to_visit: VecDeque<usize>,
    is_listed: Vec<bool>,
}

impl Driver {
    pub(super) fn new(engine: &Arc<Engine>, tally: &Arc<Tally>) -> Self {
        let is_listed = vec![false; engine.shards + 1];
        Self {
            engine: Arc::clone(engine),
            tally: Arc::clone(tally),
            to_visit: VecDeque::new(),
            is_listed,
        }
    }

    pub fn send(&mut self, parcel: Parcel) {
        let station = parcel.station;
        self.engine.stations.0[station].sender.send(parcel).expect("a station keeps its inbox");
        self.list(station);
    }

    /// Puts a shard first in line, if it has mail. A loop does this for its own.
    pub fn favour(&mut self, shard: usize) {
        if self.is_listed[shard] {
            let at = self.to_visit.iter().position(|station| *station == shard);
            self.to_visit.rotate_left(at.unwrap_or(0));
        } else if !self.engine.stations.0[shard].inbox.is_empty() {
            self.is_listed[shard] = true;
            self.to_visit.push_front(shard);
        }
    }

    /// Whether [`Driver::drive`] must be called again before the thread sleeps.
    pub fn has_work(&self) -> bool {
        !self.to_visit.is_empty()
    }

    /// Takes at most `turns` turns, so that a hot shard cannot keep a thread from its own clients.
    pub fn drive(&mut self, host: &mut dyn Host, mut turns: usize) {
        let engine = Arc::clone(&self.engine);
        while turns > 0
            && let Some(&station) = self.to_visit.front()
        {
            if self.take_turn(&engine, station, host) {
                turns -= 1;
            } else {
                self.to_visit.pop_front();
                self.is_listed[station] = false;
            }
        }
    }

    fn list(&mut self, station: usize) {
        if !std::mem::replace(&mut self.is_listed[station], true) {
            self.to_visit.push_back(station);
        }
    }

    /// Returns false once this thread has nothing more to do at the station.
    fn take_turn(&mut self, engine: &Engine, number: usize, host: &mut dyn Host) -> bool {
        let station = &engine.stations.0[number];
        let (mut desk, share) = loop {
            fence(SeqCst);
            let Some(mut desk) = station.desk.try_lock() else { return false };
            station.inbox.try_iter().for_each(|parcel| desk.file(parcel));
            if let Some(share) = desk.take_turn() {
                break (desk, share);
            }
            drop(desk);
            fence(SeqCst);
            if station.inbox.is_empty() {
                return false;
            }
        };

        let mut runner = Runner { engine, host, tally: &self.tally };
        match &mut desk.resident {
            resident if share.lends => {
                share.lent.lock().extend(resident.take());
                drop(desk);
                if let Some(mut batch) = Arc::into_inner(share) {
                    let residents = runner.run_lent(&mut batch);
                    for (station, resident) in engine.stations.0.iter().zip(residents) {
                        station.desk.lock().resident = Some(resident);
                    }
                    (0..=engine.shards).for_each(|station| self.list(station));
                    finish(engine, batch, host);
                }
            }
            Some(Resident::Shard(shard)) => {
                runner.run_part(&share, shard);
                drop(desk);
                if let Some(mut batch) = Arc::into_inner(share) {
                    match batch.hub_turn {
                        Some(turn) => self.send(Parcel {
                            station: engine.shards,
                            turn,
                            share: Share::new(batch),
                        }),
                        None => {
                            super::run::post_letters(&mut batch);
                            finish(engine, batch, host);
                        }
                    }
                }
            }
            Some(Resident::Hub(hub)) => {
                let mut batch =
                    Arc::into_inner(share).expect("the hub's turn comes after all parts");
                runner.run_hub_part(&mut batch, hub);
                drop(desk);
                finish(engine, batch, host);
            }
            None => unreachable!("a turn is taken only when the resident is there"),
        }
        true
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
