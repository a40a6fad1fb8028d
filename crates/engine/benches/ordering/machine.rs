//! Simulated cores, each with a time of its own, and what the engine's calls to its host cost them.
//!
//! Invariant: before a core does anything that others can see, it lets every core with an earlier
//! time run. It does so while it still holds its queue, so others find that taken for the whole part.

use crate::costs::Costs;
use crate::stopwatch::Stopwatch;
use crate::timings::{Activity, Timings};
use corosensei::Yielder;
use crossbeam_channel::{Receiver, Sender};
use shardwell_engine::{Batch, Call, Clock, Commit, Measured, Sink, Training};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::hint::black_box;

pub const NOW_MS: i64 = 1_700_000_000_000;

/// The cache lines that move, one after another: for a shard (its queue, its header, its table's
/// header and its counters), for the head of another core's batch, and for a commit (the global
/// queue, the log's lock and the replication lock).
const SHARD_LINES: u64 = 4;
const BATCH_LINES: u64 = 4;
const COMMIT_LINES: u64 = 3;
/// Those that move in bulk: for a step of another core's batch (its step, op, spans and request,
/// and two of its reply, there and back), and for a log's buffer, apart from what is added to it.
const STEP_LINES: u64 = 8;
const BUFFER_LINES: u64 = 2;
/// One look at the queues, and how many of them pass while another core's write is on its way.
const LOOK_NANOS: u64 = 30;
const LOOKS_PER_SWITCH: u64 = 8;

pub enum Message {
    Finished(Box<Batch>),
    Summons(usize),
}

/// A message, and the core that it is for.
type Addressed = (usize, Message);

/// What a core's time goes to.
#[derive(Clone, Copy)]
pub enum Account {
    Engine,
    Kernel,
    CacheLines,
    Waiting,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub requests: u64,
    pub batches: u64,
    pub steps: u64,
    /// Those that ran on another core than the one that planned them.
    pub foreign_steps: u64,
    /// By [`Account`].
    pub nanos: [u64; 4],
}

struct Schedule {
    /// When it runs next.
    due: Cell<u64>,
    is_asleep: Cell<bool>,
}

pub struct Machine {
    pub costs: Costs,
    pub totals: RefCell<Totals>,
    schedules: Box<[Schedule]>,
    inboxes: Box<[RefCell<VecDeque<Message>>]>,
    /// What the running core has sent.
    posted: (Sender<Addressed>, Receiver<Addressed>),
    /// Present while the first core runs alone, and is timed.
    stopwatch: RefCell<Option<Stopwatch>>,
    pub timings: RefCell<Timings>,
    stamps: Cell<u64>,
    stamp_lock_free_at: Cell<u64>,
    log: RefCell<Vec<u8>>,
}

impl Machine {
    pub fn new(cores: usize, costs: Costs) -> Self {
        let schedule = |core| Schedule {
            due: Cell::new(if core == 0 { 0 } else { u64::MAX }),
            is_asleep: false.into(),
        };
        Self {
            costs,
            totals: RefCell::default(),
            schedules: (0..cores).map(schedule).collect(),
            inboxes: (0..cores).map(|_| RefCell::default()).collect(),
            posted: crossbeam_channel::unbounded(),
            stopwatch: Some(Stopwatch::start()).into(),
            timings: Timings::new().into(),
            stamps: 0.into(),
            stamp_lock_free_at: 0.into(),
            log: RefCell::default(),
        }
    }

    /// The least time of any core, and that core.
    pub fn next_due(&self) -> (u64, usize) {
        let due = self.schedules.iter().map(|schedule| schedule.due.get());
        let next = due.enumerate().min_by_key(|(_, due)| *due).filter(|(_, due)| *due < u64::MAX);
        next.map(|(core, due)| (due, core)).expect("every core sleeps, so a turn was left behind")
    }

    /// From here on all cores run, and their work takes the times that the first one's took.
    pub fn start_other_cores(&self) {
        self.stopwatch.take();
        self.timings.borrow_mut().sort();
        let now = self.next_due().0;
        self.schedules[1..].iter().for_each(|schedule| schedule.due.set(now));
    }

    /// The real time since the last reading, less that reading's own.
    fn lap(&self) -> Option<u64> {
        Some(self.stopwatch.borrow_mut().as_mut()?.lap().saturating_sub(self.costs.clock))
    }
}

/// One core, from inside its coroutine.
pub struct Core<'a> {
    pub machine: &'a Machine,
    pub index: usize,
    /// The numbers of its batches in flight.
    pub in_flight: RefCell<Vec<u64>>,
    yielder: &'a Yielder<(), ()>,
    now: Cell<u64>,
    /// The real time of the activity under way, so far.
    uncharged: Cell<u64>,
}

impl<'a> Core<'a> {
    pub fn new(machine: &'a Machine, index: usize, yielder: &'a Yielder<(), ()>) -> Self {
        machine.lap();
        let now = machine.schedules[index].due.clone();
        Self { machine, index, in_flight: RefCell::default(), yielder, now, uncharged: 0.into() }
    }

    pub fn now(&self) -> u64 {
        self.now.get()
    }

    pub fn spend(&self, account: Account, nanos: u64) {
        self.now.set(self.now() + nanos);
        self.machine.totals.borrow_mut().nanos[account as usize] += nanos;
    }

    /// The engine has just done this.
    pub fn charge(&self, activity: Activity, size: usize) {
        let taken = self.machine.lap().map(|lap| lap + self.uncharged.take());
        let mut timings = self.machine.timings.borrow_mut();
        taken.into_iter().for_each(|nanos| timings.record(activity, size, nanos));
        self.spend(Account::Engine, taken.unwrap_or_else(|| timings.draw(activity, size)));
        self.machine.lap();
    }

    /// Does the simulation's own work, which takes a core no time.
    pub fn untimed<T>(&self, work: impl FnOnce() -> T) -> T {
        self.uncharged.update(|nanos| nanos + self.machine.lap().unwrap_or(0));
        let result = work();
        self.machine.lap();
        result
    }

    /// A line is already here if this core was the last to use it.
    pub fn fetch(&self, lines: u64, bulk_lines: u64) {
        let (costs, cores) = (self.machine.costs, self.machine.schedules.len() as u64);
        let nanos = lines * costs.handover + bulk_lines * costs.bulk_line;
        self.spend(Account::CacheLines, nanos * (cores - 1) / cores);
    }

    pub fn home(&self) -> impl Fn(Box<Batch>) + Send + Sync + 'static {
        let (sender, index) = (self.machine.posted.0.clone(), self.index);
        move |batch| drop(sender.send((index, Message::Finished(batch))))
    }

    pub fn has_messages(&self) -> bool {
        !self.machine.inboxes[self.index].borrow().is_empty()
    }

    pub fn next_message(&self) -> Option<Message> {
        self.machine.inboxes[self.index].borrow_mut().pop_front()
    }

    /// The engine sends straight after a switch, so a message leaves at the time of that.
    fn pass_on_messages(&self) {
        let Machine { schedules, inboxes, posted, costs, .. } = self.machine;
        let mut sent_at = schedules[self.index].due.get();
        while !posted.1.is_empty()
            && let Ok((to, message)) = posted.1.try_recv()
        {
            inboxes[to].borrow_mut().push_back(message);
            if to != self.index {
                self.spend(Account::CacheLines, costs.handover);
            }
            if schedules[to].is_asleep.replace(false) {
                schedules[to].due.update(|due| due.min(sent_at + costs.wake_up));
                self.spend(Account::Kernel, costs.signal);
                sent_at += costs.signal;
            }
        }
    }

    fn suspend_until(&self, time: u64) {
        let due = &self.machine.schedules[self.index].due;
        due.set(time);
        self.yielder.suspend(());
        self.spend(Account::Waiting, due.get().saturating_sub(self.now()));
    }

    /// Lets the other cores reach this one's time.
    pub fn synchronise(&self) {
        self.untimed(|| {
            self.pass_on_messages();
            self.suspend_until(self.now());
        });
    }

    /// Sleeps until a message comes, or until a request that arrives at `until` has woken it.
    pub fn sleep(&self, until: Option<u64>) {
        self.synchronise();
        if self.has_messages() || until.is_some_and(|until| until <= self.now()) {
            return;
        }
        let is_asleep = &self.machine.schedules[self.index].is_asleep;
        is_asleep.set(true);
        let woken_at = until.map_or(u64::MAX, |until| until + self.machine.costs.wake_up);
        self.untimed(|| self.suspend_until(woken_at));
        is_asleep.set(false);
    }
}

impl Clock for Core<'_> {
    fn now_ms(&self) -> i64 {
        NOW_MS
    }

    fn nanos(&self) -> u64 {
        self.now()
    }

    fn nanos_after_steps(&self, batch: u64, shards: usize, steps: usize) -> u64 {
        let activities = [Activity::GlobalPart, Activity::ShardPart, Activity::Lend];
        self.charge(activities[shards.min(2)], steps);
        let (costs, steps) = (self.machine.costs, steps as u64);
        self.untimed(|| {
            // The server reads its clock before and after.
            self.spend(Account::Engine, 2 * costs.clock);
            self.fetch(SHARD_LINES * shards.max(1) as u64, 0);
            self.machine.totals.borrow_mut().steps += steps;
            if !self.in_flight.borrow().contains(&batch) {
                let nanos = BATCH_LINES * costs.handover + steps * STEP_LINES * costs.bulk_line;
                self.spend(Account::CacheLines, nanos);
                self.machine.totals.borrow_mut().foreign_steps += steps;
            }
            self.pass_on_messages();
            self.suspend_until(self.now());
        });
        self.now()
    }

    fn pause(&self) {
        self.spend(Account::Waiting, LOOK_NANOS);
        if (self.now() / LOOK_NANOS).is_multiple_of(LOOKS_PER_SWITCH) {
            self.synchronise();
        }
    }
}

/// The clock for `Worker::submit`, which reads the date just before it takes the stamp's lock and
/// the time just after it lets go.
pub struct StampClock<'a> {
    pub core: &'a Core<'a>,
    pub ops: usize,
}

impl Clock for StampClock<'_> {
    fn now_ms(&self) -> i64 {
        self.core.charge(Activity::Arrange, self.ops);
        self.core.synchronise();
        NOW_MS
    }

    fn nanos(&self) -> u64 {
        let (core, machine) = (self.core, self.core.machine);
        core.spend(Account::Waiting, machine.stamp_lock_free_at.get().saturating_sub(core.now()));
        core.charge(Activity::Stamp, self.ops);
        // The lock's own line, and then a counter for each queue.
        core.fetch(2, (machine.schedules.len() as u64 + 1).div_ceil(8));
        machine.stamp_lock_free_at.set(core.now());
        machine.stamps.update(|stamps| stamps + 1);
        core.in_flight.borrow_mut().push(machine.stamps.get());
        core.now()
    }
}

impl Sink for &Core<'_> {
    fn commit(&mut self, commit: &Commit) -> u64 {
        let mut log = self.machine.log.take();
        log.clear();
        for (_, effects) in &commit.parts {
            let start = log.len();
            effects.iter().for_each(|effect| log.extend_from_slice(effect.command));
            black_box(crc_fast::crc32_iscsi(&log[start..]));
        }
        self.charge(Activity::Commit, commit.parts.len());
        self.fetch(COMMIT_LINES, BUFFER_LINES * commit.parts.len() as u64 + log.len() as u64 / 64);
        self.machine.log.replace(log);
        self.synchronise();
        0
    }

    fn dispose(&mut self, _: Box<dyn Send>) {}

    fn train(&mut self, training: Training) {
        training.run();
    }

    fn timed(&mut self, _: &Call, _: Measured) {}

    fn monitor_line(&self, _: &Call) -> Option<Vec<u8>> {
        None
    }

    fn serve_while_busy(&mut self) {}

    fn summon(&mut self, owner_of: usize, queue: usize) {
        if self.machine.stopwatch.borrow().is_none() {
            drop(self.machine.posted.0.send((owner_of, Message::Summons(queue))));
        }
    }

    fn resume_planning(&mut self) {}
}
