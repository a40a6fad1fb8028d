//! Messages for a client from other threads: pushes, and the replies of blocked commands.
//!
//! Invariant: a push leaves after the replies to the client's commands that come before it in the
//! order, before those that come after it, and only once the log has caught up with it.

use parking_lot::Mutex;
use shardwell_resp::Reply;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// An emptied queue keeps no more memory than this.
const KEEP_BYTES: usize = 16 << 10;

/// A point in the one order of all commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub batch: u64,
    pub place: u32,
}

impl Position {
    /// After every command that has been stamped, and before [`Position::END`].
    pub const LAST: Self = Self { batch: u64::MAX, place: 0 };
    pub const END: Self = Self { batch: u64::MAX, place: 1 };
}

#[derive(Clone, Copy)]
pub(crate) struct Push {
    pub position: Position,
    pub log_position: u64,
    /// Whether it is the reply that a blocked client waits for.
    pub resumes: bool,
}

#[derive(Default)]
pub(crate) struct PushQueue {
    has_pushes: AtomicBool,
    content: Mutex<Content>,
}

#[derive(Default)]
struct Content {
    bytes: Reply,
    /// Each push with its end in `bytes`. The first starts at `start`.
    pushes: VecDeque<(Push, usize)>,
    start: usize,
    rung: bool,
}

impl PushQueue {
    /// Returns whether the client's loop must be told.
    pub fn post<'a>(
        &self,
        pushes: impl IntoIterator<Item = (Push, &'a Reply, Range<usize>)>,
    ) -> bool {
        let content = &mut *self.content.lock();
        for (push, source, range) in pushes {
            content.bytes.append(source, range);
            content.pushes.push_back((push, content.bytes.position()));
        }
        self.has_pushes.store(true, SeqCst);
        !std::mem::replace(&mut content.rung, true)
    }

    #[inline]
    pub fn has_pushes(&self) -> bool {
        self.has_pushes.load(SeqCst)
    }

    pub fn bytes(&self) -> usize {
        let content = self.content.lock();
        content.bytes.position() - content.start
    }

    /// Moves the pushes that are due to `out`. Returns whether one of them resumes the client.
    pub fn collect(&self, before: Position, durable: u64, out: &mut Reply) -> bool {
        let content = &mut *self.content.lock();
        let (mut end, mut resumed) = (content.start, false);
        let is_due =
            |(push, _): &mut (Push, usize)| push.position < before && push.log_position <= durable;
        while let Some((push, push_end)) = content.pushes.pop_front_if(is_due) {
            (end, resumed) = (push_end, resumed || push.resumes);
        }
        out.append(&content.bytes, content.start..end);
        content.start = end;
        content.rung = false;
        if content.pushes.is_empty() {
            content.start = 0;
            content.bytes.clear(KEEP_BYTES);
            content.pushes.shrink_to(KEEP_BYTES / 64);
            self.has_pushes.store(false, SeqCst);
        } else if end > content.bytes.position() / 2 {
            let old = std::mem::take(&mut content.bytes);
            content.bytes.append(&old, end..old.position());
            content.pushes.iter_mut().for_each(|(_, push_end)| *push_end -= end);
            content.start = 0;
        }
        resumed
    }
}
