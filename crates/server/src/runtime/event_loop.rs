//! One core's loop: it serves its connections, and looks after its shard.
//!
//! Invariant: the loop waits only in `poll`. Whatever it cannot finish now is parked as state, and
//! a message or an event brings it back.

mod bursts;
mod delivery;
mod intake;
mod limits;
mod linger;
mod slots;
mod timers;

use crate::net::connection::Parked;
use crate::net::loops::{LoopHandle, Message};
use crate::net::transport::Ring;
use crate::observe::Recorder;
use crate::observe::now_ms;
use crate::runtime::Runtime;
use crate::runtime::host::ServerSink;
use crate::settings::Settings;
use bursts::Bursts;
use core_affinity::CoreId;
use linger::Linger;
use mio::{Events, Poll};
use shardwell_engine::{Batch, Reach, Task, Worker};
use shardwell_resp::Reply;
use slots::Slots;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use timers::Timers;

/// With few batches in flight, requests gather meanwhile and batches grow.
const MAX_IN_FLIGHT: usize = 2;
const EVENTS_PER_POLL: usize = 512;
/// How many parts, beyond one for each shard, the loop runs before it sees to its own clients.
const EXTRA_TURNS: usize = 32;

pub struct EventLoop {
    runtime: &'static Runtime,
    handle: &'static LoopHandle,
    index: usize,
    recorder: &'static Recorder,
    settings: Arc<Settings>,
    poll: Poll,
    events: Events,
    worker: Box<Worker>,
    /// Stands in while the other is running parts, which a busy script may interrupt with a turn of the loop.
    spare: Option<Box<Worker>>,
    slots: Slots,
    /// Absent without io_uring.
    bursts: Option<Bursts>,
    timers: Timers,
    for_requests: Linger,
    for_turns: Linger,
    keeps_core_until: Instant,
    /// Whether this turn has run a long part or a slice, which more are likely to follow.
    is_amid_long_work: bool,
    /// Connections with input to read or plan.
    ready: VecDeque<usize>,
    /// Connections whose next request is a barrier, or is held.
    barriers: VecDeque<usize>,
    held: Vec<usize>,
    /// Connections with pushes that may wait for more to gather.
    gathering: VecDeque<usize>,
    tasks: VecDeque<(Reach, Task)>,
    in_flight: usize,
    /// A barrier or a busy script is in the way of connections, or of tasks and barriers.
    intake_stalled: bool,
    tasks_stalled: bool,
    /// Batches that have run, and connections with pushes, that wait for the log.
    #[expect(clippy::vec_box, reason = "batches travel between threads in their boxes")]
    undurable_batches: Vec<Box<Batch>>,
    undurable_pushes: Vec<usize>,
    scratch: Reply,
    now_ms: i64,
}

impl EventLoop {
    pub fn run(runtime: &'static Runtime, index: usize, poll: Poll, core: Option<CoreId>) {
        if core.is_some_and(|core| !core_affinity::set_for_current(core)) {
            log::warn!("Could not pin loop {index} to its core");
        }
        runtime.loops[index].publish_cpu_clock();
        let home = move |batch| runtime.loops[index].send(Message::Finished(batch));
        let worker = || Box::new(Worker::new(&runtime.engine, home));
        let ring = runtime.settings.get().io_uring.then(Ring::new);
        if let (0, Some(Err(error))) = (index, &ring) {
            log::info!("Without io_uring, each read and write takes a system call: {error}");
        }
        let mut event_loop = Self {
            runtime,
            handle: &runtime.loops[index],
            index,
            recorder: runtime.observer.new_recorder(),
            settings: runtime.settings.get(),
            poll,
            events: Events::with_capacity(EVENTS_PER_POLL),
            worker: worker(),
            spare: Some(worker()),
            slots: Slots::default(),
            bursts: ring.and_then(Result::ok).map(Bursts::new),
            timers: Timers::default(),
            for_requests: Linger::new(linger::FOR_REQUESTS),
            for_turns: Linger::new(linger::FOR_TURNS),
            keeps_core_until: Instant::now(),
            is_amid_long_work: false,
            ready: VecDeque::new(),
            barriers: VecDeque::new(),
            held: Vec::new(),
            gathering: VecDeque::new(),
            tasks: VecDeque::new(),
            in_flight: 0,
            intake_stalled: false,
            tasks_stalled: false,
            undurable_batches: Vec::new(),
            undurable_pushes: Vec::new(),
            scratch: Reply::default(),
            now_ms: now_ms(),
        };
        loop {
            event_loop.turn();
        }
    }

    fn turn(&mut self) {
        let has_work = self.worker.has_work()
            || !self.gathering.is_empty()
            || !self.ready.is_empty() && self.may_plan_connections()
            || !(self.tasks_stalled || self.tasks.is_empty() && self.barriers.is_empty());
        self.wait(if has_work { Duration::ZERO } else { self.time_to_next_timer() });
        let began = Instant::now();
        self.drive();
        self.fire_timers(began);
        self.plan_connections();
        self.plan_tasks();
        self.send_gathered();
        self.handle.busy_nanos.add(began.elapsed().as_nanos() as u64);
        if self.is_amid_long_work {
            self.give_way();
        }
    }

    /// Answers clients from within a script that has this thread. No batch is stamped meanwhile.
    fn turn_while_busy(&mut self) {
        self.wait(Duration::ZERO);
        self.read_messages();
        self.plan_connections();
        self.send_gathered();
    }

    fn wait(&mut self, timeout: Duration) {
        // An interrupted wait is a wait with no events.
        let mut poll = |timeout| {
            self.poll.poll(&mut self.events, Some(timeout)).is_ok() && !self.events.is_empty()
        };
        let helps = std::mem::take(&mut self.is_amid_long_work) || self.in_flight > 0;
        let linger = if helps { &mut self.for_turns } else { &mut self.for_requests };
        let look =
            || poll(Duration::ZERO) || self.handle.has_messages() || helps && self.worker.help();
        if timeout.is_zero() || !linger.finds_work(look) {
            self.handle.sleep(timeout, poll);
        }
        self.now_ms = now_ms();
        let events = std::mem::replace(&mut self.events, Events::with_capacity(0));
        for event in &events {
            let token = event.token().0;
            let Some(connection) = self.slots.get_mut(token) else { continue };
            if event.is_readable() || event.is_error() || event.is_read_closed() {
                connection.input.signal(event.is_error() || event.is_read_closed());
            }
            if connection.has_unsent() {
                connection.output.flush(&mut connection.link);
                self.attend(token);
            } else if !std::mem::replace(&mut connection.is_queued, true) {
                self.ready.push_back(token);
            }
        }
        self.events = events;
    }

    /// Runs the parts that are due, this loop's shard first, and delivers what has finished.
    fn drive(&mut self) {
        self.worker.favour(self.index);
        if self.worker.has_work()
            && let Some(spare) = self.spare.take()
        {
            let mut worker = std::mem::replace(&mut self.worker, spare);
            let (runtime, recorder) = (self.runtime, self.recorder);
            let while_busy: Option<&mut dyn FnMut()> = Some(&mut || self.turn_while_busy());
            let turns = 2 * runtime.loops.len() + EXTRA_TURNS;
            worker.drive(&mut ServerSink { runtime, recorder, while_busy }.host(), turns);
            self.spare = Some(std::mem::replace(&mut self.worker, worker));
            // The time that a slow command took is not its client's idle time.
            self.now_ms = now_ms();
        }
        self.read_messages();
    }

    fn read_messages(&mut self) {
        // Replies go first, so that a publisher's next requests gather while its messages are sent.
        let mut with_pushes = Vec::new();
        for message in self.handle.take_messages() {
            match message {
                Message::Finished(batch) => {
                    self.in_flight -= 1;
                    self.deliver(batch);
                }
                Message::Attend(token) => with_pushes.push(token),
                Message::Arrive(connection) => self.slot(connection),
                Message::Shed { to, share } => self.shed(to, share),
                Message::Task(reach, task) => self.tasks.push_back((reach, task)),
                Message::Upkept { again_after } => self.upkept(again_after),
                Message::Summons(queue) if self.spare.is_some() => {
                    self.is_amid_long_work = true;
                    self.worker.attend(queue);
                }
                // This thread is inside a script, and the one that called it will get there itself.
                Message::Summons(_) => {}
                Message::Resume => self.resume(),
            }
        }
        self.send_pushes(with_pushes);
    }

    fn resume(&mut self) {
        (self.intake_stalled, self.tasks_stalled) = (false, false);
        self.settings = self.runtime.settings.get();
        let mut parked = std::mem::take(&mut self.held);
        // Under a busy script a barrier is refused like any other command.
        if self.runtime.engine.is_busy() {
            parked.extend(self.barriers.drain(..));
        }
        for token in parked {
            if let Some(connection) = self.slots.get_mut(token) {
                connection.parked = Parked::No;
                connection.peer().is_held.store(false, Relaxed);
                self.attend(token);
            }
        }
        std::mem::take(&mut self.undurable_batches)
            .into_iter()
            .for_each(|batch| self.deliver(batch));
        std::mem::take(&mut self.undurable_pushes).into_iter().for_each(|token| self.attend(token));
    }
}
