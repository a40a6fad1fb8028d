//! An engine with one loop for each shard, as coroutines on this thread.

use crate::costs::Costs;
use crate::event_loop::EventLoop;
use crate::loads::Traffic;
use crate::machine::{Core, Machine, Totals};
use crate::timings::Timings;
use corosensei::{Coroutine, Yielder};
use shardwell_engine::Engine;
use std::rc::Rc;
use std::sync::Arc;

pub struct Simulation {
    machine: Rc<Machine>,
    loops: Vec<Coroutine<(), (), ()>>,
    /// The requests of one pipeline from each of a loop's clients.
    round: u64,
    counted_from: u64,
}

impl Simulation {
    /// Each loop has this many clients.
    pub fn new(engine: &Arc<Engine>, traffic: &Rc<Traffic>, clients: usize, costs: Costs) -> Self {
        let machine = Rc::new(Machine::new(engine.shards, costs));
        let start = |index| {
            let (machine, engine, traffic) = (machine.clone(), engine.clone(), traffic.clone());
            Coroutine::new(move |yielder: &Yielder<(), ()>, ()| {
                EventLoop::run(&Core::new(&machine, index, yielder), &engine, &traffic, clients)
            })
        };
        let (loops, round) = ((0..engine.shards).map(start).collect(), clients * traffic.depth);
        Self { loops, machine, round: round as u64, counted_from: 0 }
    }

    /// Has the first loop alone serve this many pipelines of each client, and times its work.
    pub fn record(&mut self, rounds: u64) {
        self.serve(rounds * self.round);
    }

    /// Drops the times of a loop that was still cold.
    pub fn forget(&mut self) {
        self.machine.timings.replace(Timings::new());
    }

    /// Has every loop serve about this many pipelines of each client, after a quarter as many more.
    pub fn run(&mut self, rounds: u64) {
        let requests = rounds * self.round * self.loops.len() as u64;
        self.machine.start_other_cores();
        self.serve(requests / 4);
        self.machine.totals.take();
        self.counted_from = self.machine.next_due().0;
        self.serve(requests);
    }

    fn serve(&mut self, requests: u64) {
        let until = self.totals().requests + requests;
        while self.machine.totals.borrow().requests < until {
            self.loops[self.machine.next_due().1].resume(());
        }
    }

    pub fn totals(&self) -> Totals {
        *self.machine.totals.borrow()
    }

    /// Requests in a second of virtual time.
    pub fn rate(&self) -> f64 {
        self.totals().requests as f64 * 1e9 / (self.machine.next_due().0 - self.counted_from) as f64
    }
}
