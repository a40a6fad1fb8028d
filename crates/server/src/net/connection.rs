//! A client's socket and buffers.
//!
//! Invariant: an idle connection holds no buffer. Requests are read straight into the loop's batch
//! and replies written straight from it; only what is left over is kept here.

mod input;
mod output;

pub use input::Input;
pub use output::Output;

use crate::net::transport::Link;
use shardwell_engine::{Client, Is, Peer, Session};
use std::sync::Arc;

/// While this much of its replies is unsent, a connection's requests are read but not run.
const HOLD_FROM_OUTPUT_BYTES: usize = 8 << 20;

/// What a connection's next request is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parked {
    No,
    /// A batch of its own, with the gate closed.
    Barrier,
    /// The end of a pause or a busy script.
    Held,
}

pub struct Connection {
    pub link: Link,
    pub session: Session,
    pub input: Input,
    pub output: Output,
    pub parked: Parked,
    /// Whether its certificate is to name its user, and the handshake is not over yet.
    pub awaits_certificate: bool,
    /// Whether it is in its loop's queue of connections with something to do.
    pub is_queued: bool,
    /// Whether its loop holds a reply for it, to send along with others.
    pub is_staged: bool,
    /// When its blocked command times out.
    pub timer_ms: Option<i64>,
    /// Since when its output has been over the soft limit.
    pub over_soft_limit_ms: Option<i64>,
    /// The buffer memory that its loop has counted for it.
    pub counted_bytes: usize,
}

impl Connection {
    #[inline]
    pub fn peer(&self) -> &Peer {
        &self.session.client().peer
    }

    pub fn new(link: Link, client: Arc<Client>) -> Self {
        Self {
            link,
            session: Session::new(client),
            input: Input::default(),
            output: Output::default(),
            parked: Parked::No,
            awaits_certificate: false,
            is_queued: false,
            is_staged: false,
            timer_ms: None,
            over_soft_limit_ms: None,
            counted_bytes: 0,
        }
    }

    /// Whether it takes no more requests, and only has replies left to send.
    #[inline]
    pub fn is_leaving(&self) -> bool {
        self.session.mode().is(Is::Closing) || self.session.mode().is(Is::Detaching)
    }

    #[inline]
    pub fn may_plan(&self) -> bool {
        self.session.is_idle()
            && self.parked == Parked::No
            && self.output.bytes() < HOLD_FROM_OUTPUT_BYTES
            && !self.is_leaving()
            && !self.session.client().is_closed()
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.output.bytes() > 0 || self.link.has_unsent() && !self.output.is_broken()
    }

    /// The requests that have arrived and not run.
    #[inline]
    pub fn query_bytes(&self) -> usize {
        self.input.bytes() + self.session.queued_bytes()
    }
}
