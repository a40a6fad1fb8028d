//! How other threads reach the loops.
//!
//! Invariant: a loop is woken only if it sleeps, and never sleeps with a message waiting. It says
//! that it sleeps and then looks for messages; a sender sends and then looks whether it sleeps.

use crate::net::connection::Connection;
use crossbeam_channel::{Receiver, Sender};
use mio::{Poll, Token, Waker};
use shardwell_engine::{Batch, Counter, Executor, Homes, Reach, Task, Traffic};
use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::time::Duration;

/// No connection has this token.
const WAKE: Token = Token(usize::MAX);

pub enum Message {
    /// One of its batches has run.
    Finished(Box<Batch>),
    /// The connection with this token has pushes, or has been killed.
    Attend(usize),
    Arrive(Box<Connection>),
    /// Gives this share of its active connections to another loop, or all of its connections.
    Shed {
        to: usize,
        share: Option<f64>,
    },
    Task(Reach, Task),
    /// A slice of its shard's upkeep has run.
    Upkept {
        again_after: Duration,
    },
    /// Turns may be due at this queue.
    Summons(usize),
    /// A barrier, pause or busy script is over, or the log has moved on.
    Resume,
}

/// The handle of each loop, by the index of its shard.
pub struct Loops {
    handles: Box<[LoopHandle]>,
    /// A replica's link runs its primary's commands on a thread of its own. This brings it the
    /// cue that loops get as [`Message::Resume`].
    pub link_cues: (Sender<()>, Receiver<()>),
}

impl Loops {
    pub fn new(count: usize) -> std::io::Result<(Self, Vec<Poll>)> {
        let (handles, polls): (Vec<_>, _) =
            (0..count).map(|_| LoopHandle::new()).collect::<Result<_, _>>()?;
        Ok((Self { handles: handles.into(), link_cues: crossbeam_channel::bounded(1) }, polls))
    }

    /// Has a loop run `task` at its place in the order. Tasks from one thread with one reach run in
    /// the order submitted.
    pub fn submit(&self, reach: Reach, task: Task) {
        let owner = if let Reach::Shard(shard) = reach { shard } else { 0 };
        self[owner].send(Message::Task(reach, task));
    }

    /// As [`Loops::submit`], and waits for the result. Loops, commands and tasks must not call it.
    pub fn run<T: Send + 'static>(
        &self,
        reach: Reach,
        task: impl FnOnce(&mut Executor) -> T + Send + 'static,
    ) -> T {
        let (sender, result) = crossbeam_channel::bounded(1);
        self.submit(reach, Box::new(move |db| drop(sender.send(task(db)))));
        result.recv().expect("a task always runs")
    }

    /// Has every loop look again at what it holds back: for a pause, a barrier or the log.
    pub fn wake(&self) {
        self.iter().for_each(|handle| handle.send(Message::Resume));
        // If the channel is full, the link already has its cue.
        let _ = self.link_cues.0.try_send(());
    }
}

impl Homes for Loops {
    fn call(&self, home: usize, token: usize) {
        self[home].send(Message::Attend(token));
    }
}

impl Deref for Loops {
    type Target = [LoopHandle];

    fn deref(&self) -> &[LoopHandle] {
        &self.handles
    }
}

#[repr(align(128))]
pub struct LoopHandle {
    sender: Sender<Message>,
    inbox: Receiver<Message>,
    waker: Waker,
    is_asleep: AtomicBool,
    pub traffic: Traffic,
    /// The time spent outside `poll`.
    pub busy_nanos: Counter,
    cpu_clock: OnceLock<libc::clockid_t>,
    pub connections: AtomicUsize,
    /// Whether the other loops have next to nothing to do.
    pub is_alone: AtomicBool,
    /// The requests and replies that its connections hold, and the most that one of them holds.
    pub buffer_bytes: AtomicUsize,
    pub largest_buffer_bytes: AtomicUsize,
}

impl LoopHandle {
    fn new() -> std::io::Result<(Self, Poll)> {
        let (poll, (sender, inbox)) = (Poll::new()?, crossbeam_channel::unbounded());
        let handle = Self {
            sender,
            inbox,
            waker: Waker::new(poll.registry(), WAKE)?,
            is_asleep: false.into(),
            traffic: Traffic::default(),
            busy_nanos: Counter::default(),
            cpu_clock: OnceLock::new(),
            connections: 0.into(),
            is_alone: false.into(),
            buffer_bytes: 0.into(),
            largest_buffer_bytes: 0.into(),
        };
        Ok((handle, poll))
    }

    /// Called by the loop's own thread, so that others can read its processor time.
    #[allow(unsafe_code)]
    pub fn publish_cpu_clock(&self) {
        let mut clock = 0;
        // SAFETY: the thread is this one, and the pointer is to a live `clockid_t`.
        if unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0 {
            self.cpu_clock.get_or_init(|| clock);
        }
    }

    #[allow(unsafe_code)]
    pub fn cpu_nanos(&self) -> u64 {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a live `timespec`.
        self.cpu_clock.get().map(|clock| unsafe { libc::clock_gettime(*clock, &mut time) });
        time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
    }

    pub fn send(&self, message: Message) {
        self.sender.send(message).expect("a handle keeps its inbox");
        fence(SeqCst);
        if self.is_asleep.load(SeqCst) && self.is_asleep.swap(false, SeqCst) {
            self.waker.wake().expect("a loop's waker is never closed");
        }
    }

    pub fn has_messages(&self) -> bool {
        !self.inbox.is_empty()
    }

    /// The messages that are there now, and not those that keep coming.
    pub fn take_messages(&self) -> impl Iterator<Item = Message> {
        self.inbox.try_iter().take(self.inbox.len())
    }

    /// Calls `poll` with `timeout`, or with none if a message is waiting.
    pub fn sleep<T>(&self, timeout: Duration, poll: impl FnOnce(Duration) -> T) -> T {
        if timeout.is_zero() {
            return poll(timeout);
        }
        self.is_asleep.store(true, SeqCst);
        fence(SeqCst);
        let result = poll(if self.inbox.is_empty() { timeout } else { Duration::ZERO });
        self.is_asleep.store(false, SeqCst);
        result
    }
}
