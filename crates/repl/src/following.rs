//! The primary that a replica follows, and when to connect to it again.

use shardwell_engine::Client;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The wait before the next attempt doubles, up to a limit. The limit is higher once attempts have
/// cost the primary a snapshot, and a link that has lasted that long starts the count again.
const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(1);
const MAX_COSTLY_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

/// Tells one attempt to follow a primary from all others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkId(pub(crate) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    Down,
    Handshake,
    /// The snapshot's length, if the primary has said, and how much of it has come.
    Loading {
        total_bytes: Option<u64>,
        read_bytes: u64,
    },
    Streaming,
}

pub struct Following {
    pub primary: Address,
    pub state: LinkState,
    /// The primary's last sign of life.
    pub heard: Instant,
    /// When the link was last up. `None` if it never was.
    pub down_since: Option<Instant>,
    /// Why the last attempt failed.
    pub(crate) error: Option<String>,
    /// The running attempt, if any.
    pub(crate) link: Option<LinkId>,
    /// The primary as a client, while it streams.
    pub(crate) client: Option<Arc<Client>>,
    /// When the running attempt began, or else when the next will.
    pub(crate) attempt_at: Instant,
    delay: Duration,
    costly_delay: Duration,
}

impl Following {
    pub(crate) fn new(primary: Address, now: Instant) -> Self {
        Self {
            primary,
            state: LinkState::Down,
            heard: now,
            down_since: None,
            error: None,
            link: None,
            client: None,
            attempt_at: now,
            delay: Duration::ZERO,
            costly_delay: Duration::ZERO,
        }
    }

    /// The running attempt is over. If the data has diverged, the next one costs a snapshot.
    pub(crate) fn back_off(&mut self, has_diverged: bool, now: Instant) {
        let longer = |delay: Duration, most| (delay * 2).clamp(FIRST_DELAY, most);
        let was_streaming = self.state == LinkState::Streaming;
        if was_streaming {
            self.down_since = Some(now);
            if now - self.attempt_at > MAX_COSTLY_DELAY {
                self.costly_delay = Duration::ZERO;
            }
        }
        self.delay = if was_streaming { FIRST_DELAY } else { longer(self.delay, MAX_DELAY) };
        self.attempt_at = now + self.delay;
        if matches!(self.state, LinkState::Loading { .. }) || was_streaming && has_diverged {
            self.costly_delay = longer(self.costly_delay, MAX_COSTLY_DELAY);
            self.attempt_at = now + self.costly_delay;
        }
        (self.state, self.link) = (LinkState::Down, None);
    }
}
