//! One replica, as its primary knows it.
//!
//! Invariant: bytes leave in this order: notices, the snapshot, the spool, the backlog.

use crate::ack::{Ack, AckReader};
use crate::announcement::Announcement;
use crate::backlog::Backlog;
use crate::dialect::{Dialect, Format};
use crate::history::Point;
use shardwell_engine::Client;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

/// The most that is handed out at once. The spool is written and read in exactly such pieces.
pub const CHUNK_BYTES: usize = 256 << 10;
/// A replica that waits for its snapshot is sent an empty line this often.
pub const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// During a full sync, the backlog is moved to the spool while a replica lacks this much of it.
const SPILL_FROM_BYTES: u64 = 1 << 20;

/// What a connection asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wants {
    /// PSYNC: the stream, which it acknowledges.
    Psync,
    /// SYNC: the stream, in silence.
    Sync,
    /// `redis-cli --rdb`.
    Snapshot,
    /// `redis-cli --functions-rdb`: a snapshot without keys.
    Keyless { has_functions: bool },
}

pub(crate) enum Phase<F> {
    AwaitingCut(Format),
    AwaitingFile,
    /// Several replicas may share the file.
    Transfer {
        file: F,
        unsent: Range<u64>,
    },
    Online,
}

/// What to send a replica next.
pub enum Output<F> {
    /// The bytes in the buffer, which are no part of the snapshot or the stream.
    Notice,
    /// Nothing yet.
    Waiting,
    /// These bytes of a file.
    Snapshot(F, Range<u64>),
    /// The oldest piece in its spool, through its [`Screen`](crate::Screen).
    Spooled(Dialect),
    /// The bytes in the buffer, likewise. If there are none, it is woken for the next.
    Stream(Dialect),
    /// It has all that it asked for.
    Finished,
}

/// `F` is a handle on a snapshot's file.
pub struct Replica<F> {
    pub client: Arc<Client>,
    /// Where it says that it listens.
    pub ip: String,
    pub port: u16,
    pub wants: Wants,
    pub dialect: Dialect,
    /// See [`Announcement`].
    pub(crate) compresses: bool,
    pub(crate) inherited_limit: Option<usize>,
    /// Whether it sent PSYNC, and so expects to be told where its snapshot lies.
    expects_point: bool,
    pub(crate) phase: Phase<F>,
    notice: Vec<u8>,
    /// How much of the stream has left the backlog for it, once it has a place there.
    pub(crate) taken: Option<u64>,
    /// The parts of that which wait in its spool, and in its buffer.
    spooled_bytes: u64,
    buffered_bytes: u64,
    /// From the start of a full sync until it has loaded the snapshot.
    spills: bool,
    pub(crate) acks: AckReader,
    pub(crate) ack: Option<Ack>,
    /// Its last sign of life.
    pub(crate) heard: Instant,
    reassured: Instant,
    pub(crate) over_soft_limit: Option<Instant>,
    waker: Option<Waker>,
    /// Whether it must be woken for new bytes to be noticed.
    pub(crate) is_asleep: bool,
}

impl<F: Clone> Replica<F> {
    pub(crate) fn new(
        client: Arc<Client>,
        ip: &str,
        announced: &Announcement,
        is_psync: bool,
        now: Instant,
    ) -> Self {
        let wants = match announced.keyless_has_functions {
            Some(has_functions) => Wants::Keyless { has_functions },
            None if announced.is_snapshot_only => Wants::Snapshot,
            None if is_psync => Wants::Psync,
            None => Wants::Sync,
        };
        let dialect = if wants == Wants::Psync { announced.dialect() } else { Dialect::Tool };
        Self {
            client,
            ip: announced.ip.clone().unwrap_or_else(|| ip.into()),
            port: announced.port,
            wants,
            dialect,
            compresses: announced.compresses,
            inherited_limit: announced.inherited_limit,
            expects_point: is_psync,
            phase: Phase::AwaitingCut(dialect.format()),
            notice: Vec::new(),
            taken: None,
            spooled_bytes: 0,
            buffered_bytes: 0,
            spills: matches!(wants, Wants::Psync | Wants::Sync),
            acks: AckReader::default(),
            ack: None,
            heard: now,
            reassured: now,
            over_soft_limit: None,
            waker: None,
            is_asleep: false,
        }
    }

    pub(crate) fn name(&self) -> String {
        format!("{}:{}", self.ip, self.port)
    }

    pub(crate) fn takes_stream(&self) -> bool {
        matches!(self.wants, Wants::Psync | Wants::Sync)
    }

    pub fn is_online(&self) -> bool {
        matches!(self.phase, Phase::Online) && !self.client.is_closed()
    }

    /// How far it has said that it has come.
    pub fn applied(&self) -> u64 {
        self.ack.map_or(0, |ack| ack.applied)
    }

    pub(crate) fn has_applied(&self, offset: u64) -> bool {
        self.is_online() && self.ack.is_some_and(|ack| ack.applied >= offset)
    }

    pub(crate) fn has_synced(&self, offset: u64) -> bool {
        self.is_online() && self.ack.is_some_and(|ack| ack.synced >= Some(offset))
    }

    /// As `has_applied`, but for a replica that never says so, it is enough to have sent the bytes.
    pub(crate) fn has_been_given(&self, offset: u64) -> bool {
        let is_drained = self.spooled_bytes + self.buffered_bytes == 0;
        let was_sent = self.is_online() && is_drained && self.taken >= Some(offset);
        self.has_applied(offset) || self.wants == Wants::Sync && was_sent
    }

    /// What it lacks of a stream that ends at `end`.
    pub fn unsent_bytes(&self, end: u64) -> u64 {
        self.taken.map_or(0, |taken| end - taken) + self.spooled_bytes + self.buffered_bytes
    }

    /// Has `waker` called when there is something new to send.
    pub fn wake_with(&mut self, waker: Waker) {
        self.waker = Some(waker);
    }

    pub(crate) fn wake(&mut self) {
        self.is_asleep = false;
        self.waker.iter().for_each(Waker::wake_by_ref);
    }

    pub(crate) fn resume(&mut self, offset: u64, notice: String) {
        self.notice = notice.into();
        (self.phase, self.taken, self.spills) = (Phase::Online, Some(offset), false);
    }

    pub(crate) fn announce_cut(&mut self, Point { id, offset }: Point) {
        if self.expects_point {
            self.notice.extend(format!("+FULLRESYNC {id} {offset}\r\n").bytes());
        }
        (self.phase, self.taken) = (Phase::AwaitingFile, self.takes_stream().then_some(offset));
        self.wake();
    }

    pub(crate) fn begin_transfer(&mut self, file: F, length: u64, now: Instant) {
        self.notice.extend(format!("${length}\r\n").bytes());
        self.phase = Phase::Transfer { file, unsent: 0..length };
        self.heard = now;
        self.wake();
    }

    /// Whether what it lacks of the backlog belongs in a spool on disk, and not in memory.
    pub fn spills(&self) -> bool {
        self.spills
    }

    /// Copies the next piece for its spool to `out`, if one is due before the offset `until`.
    pub(crate) fn next_spill(&self, backlog: &Backlog, until: u64, out: &mut Vec<u8>) -> bool {
        out.clear();
        let due = self.taken.filter(|taken| self.spills && taken + SPILL_FROM_BYTES <= until);
        due.is_some_and(|taken| backlog.read(taken, CHUNK_BYTES, out))
    }

    /// Says whether the last piece is safely in its spool. If not, the rest stays in memory.
    pub fn has_spilled(&mut self, has_succeeded: bool) {
        self.spills &= has_succeeded;
        if let Some(taken) = self.taken.as_mut().filter(|_| has_succeeded) {
            *taken += CHUNK_BYTES as u64;
            self.spooled_bytes += CHUNK_BYTES as u64;
        }
    }

    /// The last output has gone.
    pub(crate) fn next_output(
        &mut self,
        backlog: Option<&Backlog>,
        now: Instant,
        out: &mut Vec<u8>,
    ) -> Output<F> {
        (self.buffered_bytes, self.is_asleep) = (0, false);
        out.clear();
        if !self.notice.is_empty() {
            out.append(&mut self.notice);
            return Output::Notice;
        }
        match &mut self.phase {
            Phase::AwaitingCut(_) | Phase::AwaitingFile => {
                if now - self.reassured < KEEPALIVE_INTERVAL {
                    return Output::Waiting;
                }
                self.reassured = now;
                out.push(b'\n');
                Output::Notice
            }
            Phase::Transfer { file, unsent } if !unsent.is_empty() => {
                let piece = unsent.start..unsent.end.min(unsent.start + CHUNK_BYTES as u64);
                (unsent.start, self.heard) = (piece.end, now);
                Output::Snapshot(file.clone(), piece)
            }
            Phase::Transfer { .. } => {
                log::info!("The replica {} has been sent its snapshot", self.name());
                self.phase = Phase::Online;
                if self.takes_stream() { Output::Notice } else { Output::Finished }
            }
            Phase::Online if self.spooled_bytes > 0 => {
                self.buffered_bytes = CHUNK_BYTES as u64;
                self.spooled_bytes -= self.buffered_bytes;
                Output::Spooled(self.dialect)
            }
            Phase::Online => {
                // Until it speaks, a replica may still be loading the snapshot.
                self.spills &= self.ack.is_none() && self.wants == Wants::Psync;
                let Some((taken, backlog)) = self.taken.as_mut().zip(backlog) else {
                    return Output::Finished;
                };
                backlog.read(*taken, CHUNK_BYTES, out);
                (self.buffered_bytes, self.is_asleep) = (out.len() as u64, out.is_empty());
                *taken += self.buffered_bytes;
                Output::Stream(self.dialect)
            }
        }
    }
}
