//! What any thread may know of a connection.

mod context;
mod peer;
mod pushes;
mod traffic;
mod waiter;
mod walk;
mod watch;

pub use context::Caller;
pub(crate) use context::{Context, SharedUnit, Transaction};
pub use peer::{Homes, Login, Names, Peer};
pub(crate) use pushes::{Position, Push, PushQueue};
pub use traffic::Traffic;
pub(crate) use waiter::{Waiter, Waiters};
pub(crate) use walk::{Progress, Walk};
pub(crate) use watch::Watch;

use parking_lot::Mutex;
use shardwell_resp::Reply;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, AtomicUsize};

/// One fact about a connection.
#[derive(Clone, Copy, Debug)]
pub enum Is {
    Resp3,
    /// It has not logged in, and must.
    Unauthenticated,
    Subscribed,
    Monitor,
    Tracking,
    /// CLIENT CACHING was sent, for the next command or transaction.
    Caching,
    NoTouch,
    /// It copies data from another server: in import mode no key is expired for it.
    ImportSource,
    RepliesOff,
    /// CLIENT REPLY SKIP was the last command.
    SkippingReply,
    /// Its commands were already decided, by a primary or in a log: no key is expired for it, and
    /// no limit applies.
    Primary,
    /// It is closed once its replies are sent.
    Closing,
    /// It leaves its loop once its replies are sent, to become a replica's link.
    Detaching,
    /// It asked for the Lua debugger, so its scripts are not meant to take effect.
    Debugging,
    /// ASKING was sent, for the next command or transaction.
    Asking,
    /// READONLY was sent, so a replica serves its reads and does not redirect them.
    ReadOnly,
}

/// The state of a connection that its commands run under.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode(u32);

impl Mode {
    #[inline]
    pub fn db(self) -> usize {
        (self.0 >> 16) as usize
    }

    #[inline]
    pub fn with_db(self, db: usize) -> Self {
        Self(self.0 & 0xffff | (db as u32) << 16)
    }

    #[inline]
    pub fn is(self, fact: Is) -> bool {
        self.0 >> fact as u32 & 1 == 1
    }

    #[inline]
    pub fn with(self, fact: Is, holds: bool) -> Self {
        Self(self.0 & !(1 << fact as u32) | u32::from(holds) << fact as u32)
    }
}

/// Why a client is waiting.
pub(crate) enum Wait {
    Keys(Arc<Waiter>),
    /// For the server, which will call [`Client::resume`].
    Server,
}

pub struct Client {
    pub id: u64,
    mode: AtomicU32,
    closed: AtomicBool,
    overflowed: AtomicBool,
    last_write: [AtomicU64; 2],
    pub(crate) pushes: PushQueue,
    pub(crate) wait: Mutex<Option<Wait>>,
    /// For CLIENT LIST: the id of the last command, the queued commands or -1, the watched keys.
    pub(crate) last_command: AtomicI32,
    pub(crate) queued: AtomicI32,
    pub(crate) watched: AtomicU32,
    /// The commands that its scripts have run.
    pub script_calls: AtomicU64,
    /// The most that its replies may take in one batch, and what they have been charged.
    pub(crate) output_limit: AtomicUsize,
    pub(crate) reply_bytes: AtomicUsize,
    pub peer: Peer,
}

impl Client {
    /// One that has no connection.
    pub fn new(id: u64, mode: Mode) -> Arc<Self> {
        Self::with_peer(id, mode, Peer::default())
    }

    pub fn with_peer(id: u64, mode: Mode, peer: Peer) -> Arc<Self> {
        Arc::new(Self {
            id,
            mode: mode.0.into(),
            closed: false.into(),
            overflowed: false.into(),
            last_write: Default::default(),
            pushes: PushQueue::default(),
            wait: None.into(),
            last_command: (-1).into(),
            queued: (-1).into(),
            watched: 0.into(),
            script_calls: 0.into(),
            output_limit: 0.into(),
            reply_bytes: 0.into(),
            peer,
        })
    }

    #[inline]
    pub fn mode(&self) -> Mode {
        Mode(self.mode.load(Acquire))
    }

    pub(crate) fn set_mode(&self, mode: Mode) {
        self.mode.store(mode.0, Release);
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }

    /// From here on it is sent nothing, and takes nothing that it was blocked for.
    pub fn close(&self) {
        self.closed.store(true, Release);
    }

    /// Closes it because its pushes are over its output limit.
    pub(crate) fn overflow(&self) {
        self.overflowed.store(true, Relaxed);
        self.close();
        self.peer.ring();
    }

    pub fn has_overflowed(&self) -> bool {
        self.overflowed.load(Relaxed)
    }

    /// Where its last write ends: in the replication stream, and in the log. The sink keeps it,
    /// under a lock of its own.
    pub fn last_write(&self) -> (u64, u64) {
        (self.last_write[0].load(Relaxed), self.last_write[1].load(Relaxed))
    }

    pub fn set_last_write(&self, offset: u64, log_position: u64) {
        self.last_write[0].store(offset, Relaxed);
        self.last_write[1].store(log_position, Relaxed);
    }

    /// Returns whether it is over its output limit.
    pub(crate) fn charge_replies(&self, bytes: usize) -> bool {
        let limit = self.output_limit.load(Relaxed);
        limit > 0 && self.reply_bytes.fetch_add(bytes, Relaxed) + bytes > limit
    }

    pub fn is_blocked(&self) -> bool {
        self.wait.lock().is_some()
    }

    /// When its blocked command times out, if it is blocked on keys and has a timeout.
    pub fn blocked_until(&self) -> Option<i64> {
        match &*self.wait.lock() {
            Some(Wait::Keys(waiter)) => waiter.deadline,
            _ => None,
        }
    }

    pub fn last_command_id(&self) -> Option<usize> {
        self.last_command.load(Relaxed).try_into().ok()
    }

    /// The length of its open transaction.
    pub fn queued_commands(&self) -> Option<usize> {
        self.queued.load(Relaxed).try_into().ok()
    }

    pub fn watched_keys(&self) -> usize {
        self.watched.load(Relaxed) as usize
    }

    /// The bytes of pushes that its loop has not collected.
    pub fn push_bytes(&self) -> usize {
        self.pushes.bytes()
    }

    /// Answers a command that called [`Keyspace::suspend`](crate::Keyspace::suspend), from any
    /// thread. Returns false, and does nothing, if the client is not waiting for the server.
    pub fn resume(&self, write: impl FnOnce(&mut Reply)) -> bool {
        if self.wait.lock().take_if(|wait| matches!(wait, Wait::Server)).is_none() {
            return false;
        }
        let mut reply = Reply::new(self.mode().is(Is::Resp3));
        write(&mut reply);
        self.post([(
            Push { position: Position::LAST, log_position: 0, resumes: true },
            &reply,
            0..reply.position(),
        )]);
        true
    }

    pub(crate) fn post<'a>(
        &self,
        pushes: impl IntoIterator<Item = (Push, &'a Reply, std::ops::Range<usize>)>,
    ) {
        if !self.is_closed() && self.pushes.post(pushes) {
            self.peer.ring();
        }
    }
}
