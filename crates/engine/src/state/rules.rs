//! The settings that commands run under.
//!
//! Invariant: a batch runs under one copy of the rules. Whatever makes them stricter is a barrier,
//! so no batch that was planned before it runs after it.

use crate::data::notify::EventClasses;
use crate::data::types::Limits;
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub limits: Limits,
    /// Zero for no limit.
    pub maxmemory: usize,
    pub policy: Policy,
    pub compression: Compression,
    /// Without a limit of its own, compression keeps within this one, for which the data was written.
    pub inherited_limit: usize,
    pub maxmemory_samples: usize,
    pub lfu_log_factor: u32,
    pub lfu_decay_minutes: u32,
    pub events: EventClasses,
    /// Zero for no limit.
    pub tracking_table_max_keys: usize,
    /// Whether even quick commands are timed on every call, and not just on a sample.
    pub time_every_call: bool,
    /// The hard output limits of other clients and of subscribers, in that order. Zero for none.
    pub output_limits: [u64; 2],
    /// After this long a script is busy. Zero for never.
    pub busy_reply_threshold_ms: u64,
    /// Whether effects are recorded and passed to [`Sink::commit`](crate::Sink::commit).
    pub logging: bool,
    /// A replica hides expired keys, but leaves deleting them to its primary.
    pub replica: bool,
    /// Whether a replica evicts by itself, and not only as its primary says.
    pub replica_evicts: bool,
    /// While writes are paused, nothing is deleted for expiry or evicted.
    pub paused: bool,
    /// The same holds in import mode, in which a full server refuses writes.
    pub importing: bool,
    pub active_expiry: bool,
    /// Whether RESTORE tries payloads of unknown versions.
    pub tries_any_version: bool,
    /// Whether any client tracks keys, or monitors commands. The engine sets these.
    pub tracking: bool,
    pub monitoring: bool,
    /// Set for a batch on a cluster node that names a slot which is moving or is not served here. Each
    /// of its commands is then routed as it runs.
    pub checks_slots: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            maxmemory: 0,
            policy: Policy::NoEviction,
            compression: Compression::default(),
            inherited_limit: 0,
            maxmemory_samples: 5,
            lfu_log_factor: 10,
            lfu_decay_minutes: 1,
            events: EventClasses::default(),
            tracking_table_max_keys: 1_000_000,
            time_every_call: false,
            output_limits: [0; 2],
            busy_reply_threshold_ms: 5000,
            logging: false,
            replica: false,
            replica_evicts: false,
            paused: false,
            importing: false,
            active_expiry: true,
            tries_any_version: false,
            tracking: false,
            monitoring: false,
            checks_slots: false,
        }
    }
}

impl Rules {
    /// Whether changes to keys are reported to the globals.
    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        self.tracking || self.events.are_published()
    }

    /// The limit that values are compressed to keep within, or zero.
    pub fn compression_limit(&self) -> usize {
        Some(self.compression_goal()).filter(|goal| goal.is_set()).map_or(0, |goal| goal.limit)
    }

    #[inline]
    pub(crate) fn compression_goal(&self) -> Goal {
        let limit = if self.maxmemory > 0 { self.maxmemory } else { self.inherited_limit };
        Goal { compression: self.compression, limit }
    }
}

/// When values are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    Never,
    /// As memory nears its limit.
    #[default]
    WhenFull,
    Always,
    /// For tests: at once, even those that are in use or gain nothing.
    Forced,
}

/// How badly memory is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Not yet, but soon enough to have a dictionary ready.
    Dictionary,
    Room,
    /// Values in use are compressed too.
    Urgent,
    /// So are those that gain nothing.
    Forced,
}

/// What compression is to achieve.
#[derive(Clone, Copy, Default)]
pub struct Goal {
    pub compression: Compression,
    /// Zero for none.
    pub limit: usize,
}

impl Goal {
    #[inline]
    pub fn is_set(self) -> bool {
        match self.compression {
            Compression::Never => false,
            Compression::WhenFull => self.limit > 0,
            Compression::Always | Compression::Forced => true,
        }
    }

    pub fn need(self, used_bytes: usize) -> Option<Need> {
        match self.compression {
            _ if !self.is_set() => None,
            Compression::Forced => Some(Need::Forced),
            _ if (1..used_bytes).contains(&self.limit) => Some(Need::Urgent),
            Compression::Always => Some(Need::Room),
            _ if used_bytes > self.limit - self.limit / 8 => Some(Need::Room),
            _ => (used_bytes > self.limit / 2).then_some(Need::Dictionary),
        }
    }
}

/// What goes when memory is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Policy {
    VolatileLru,
    VolatileLfu,
    VolatileRandom,
    VolatileTtl,
    VolatileLrm,
    AllKeysLru,
    AllKeysLfu,
    AllKeysRandom,
    AllKeysLrm,
    #[default]
    NoEviction,
    AllKeysS3Fifo,
}

impl Policy {
    pub const NAMES: [(&str, Self); 11] = [
        ("volatile-lru", Self::VolatileLru),
        ("volatile-lfu", Self::VolatileLfu),
        ("volatile-random", Self::VolatileRandom),
        ("volatile-ttl", Self::VolatileTtl),
        ("volatile-lrm", Self::VolatileLrm),
        ("allkeys-lru", Self::AllKeysLru),
        ("allkeys-lfu", Self::AllKeysLfu),
        ("allkeys-random", Self::AllKeysRandom),
        ("allkeys-lrm", Self::AllKeysLrm),
        ("noeviction", Self::NoEviction),
        ("allkeys-s3fifo", Self::AllKeysS3Fifo),
    ];

    #[inline]
    pub fn is_lfu(self) -> bool {
        matches!(self, Self::VolatileLfu | Self::AllKeysLfu)
    }

    /// Whether keys may remain that it does not evict.
    pub(crate) fn may_run_out(self) -> bool {
        self == Self::NoEviction || self.is_volatile()
    }

    #[inline]
    pub(crate) fn is_lrm(self) -> bool {
        matches!(self, Self::VolatileLrm | Self::AllKeysLrm)
    }

    pub(crate) fn is_volatile(self) -> bool {
        matches!(
            self,
            Self::VolatileLru
                | Self::VolatileLfu
                | Self::VolatileRandom
                | Self::VolatileTtl
                | Self::VolatileLrm
        )
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        found.map(|(_, policy)| *policy).ok_or_else(|| {
            format!(
                "argument(s) must be one of the following: {}",
                Self::NAMES.map(|(name, _)| name).join(", ")
            )
        })
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(Self::NAMES[*self as usize].0)
    }
}
