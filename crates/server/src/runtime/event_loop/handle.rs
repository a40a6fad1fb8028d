//! How other threads reach a loop.
//!
//! Invariant: a loop is woken only if it sleeps, and never sleeps with a message waiting. It says
//! that it sleeps and then looks for messages; a sender sends and then looks whether it sleeps.

use crate::net::connection::Connection;
use crossbeam_channel::{Receiver, Sender};
use mio::{Poll, Token, Waker};
use shardwell_engine::{Batch, Counter, Reach, Task};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::time::Duration;

/// No connection has this token.
const WAKE: Token = Token(usize::MAX);

pub enum Message {
    /// One of its batches has run.
    Finished(Box<Batch>),
    /// The connection with this token has mail, or has been killed.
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
    /// A barrier, pause or busy script is over, or the log has moved on.
    Resume,
}

/// What a loop has read and written.
#[derive(Default)]
pub struct Traffic {
    pub reads: Counter,
    pub read_bytes: Counter,
    pub writes: Counter,
    pub written_bytes: Counter,
}

impl Traffic {
    pub fn reset(&self) {
        [&self.reads, &self.read_bytes, &self.writes, &self.written_bytes]
            .into_iter()
            .for_each(Counter::reset);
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
    pub(super) largest_buffer_bytes: AtomicUsize,
}

impl LoopHandle {
    pub fn new() -> std::io::Result<(Self, Poll)> {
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
    pub(super) fn publish_cpu_clock(&self) {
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

    pub(super) fn has_messages(&self) -> bool {
        !self.inbox.is_empty()
    }

    /// The messages that are there now, and not those that keep coming.
    pub(super) fn take_messages(&self) -> impl Iterator<Item = Message> {
        self.inbox.try_iter().take(self.inbox.len())
    }

    /// Calls `poll` with `timeout`, or with none if a message is waiting.
    pub(super) fn sleep<T>(&self, timeout: Duration, poll: impl FnOnce(Duration) -> T) -> T {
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
