//! How a replica tells its primary how far it has come.

use crate::Error;
use crate::upstream::Run;
use shardwell_resp::{Parsed, RequestLimits, parse_int, parse_request, write_command};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A replica only sends a few short words.
const LIMITS: RequestLimits = RequestLimits { max_bulk_bytes: 1 << 10, authenticated: false };
/// If the log is never synced, later checkpoints replace each other.
const MAX_CHECKPOINTS: usize = 1024;
/// Progress is reported this often, and a sign of life is given at the longer interval.
const ACK_INTERVAL: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(1);
/// After the primary has asked, the log is watched this closely, in case that was for WAITAOF.
const SYNC_WATCH_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ack {
    pub applied: u64,
    /// How far its append-only log is on disk, if it keeps one.
    pub synced: Option<u64>,
}

impl Ack {
    pub fn encode(self) -> Vec<u8> {
        let (applied, synced) = (self.applied.to_string(), self.synced.map(|at| at.to_string()));
        let mut words = vec!["REPLCONF", "ACK", &applied];
        words.extend(synced.iter().flat_map(|synced| ["FACK", synced]));
        let mut bytes = Vec::new();
        write_command(&mut bytes, words);
        bytes
    }

    fn decode(words: &[&[u8]]) -> Option<Self> {
        let field = |at: usize, name: &str| {
            let is_named = words.get(at)?.eq_ignore_ascii_case(name.as_bytes());
            parse_int(words.get(at + 1).filter(|_| is_named)?)?.try_into().ok()
        };
        words.first().filter(|name| name.eq_ignore_ascii_case(b"replconf"))?;
        Some(Self { applied: field(1, "ack")?, synced: field(3, "fack") })
    }
}

/// Reads what a replica sends after PSYNC. Anything but an acknowledgement is only a sign of life.
#[derive(Default)]
pub struct AckReader {
    pending: Vec<u8>,
}

impl AckReader {
    /// Returns the last acknowledgement that these bytes complete.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<Option<Ack>, Error> {
        self.pending.extend_from_slice(bytes);
        let (mut at, mut last, mut spans) = (0, None, Vec::new());
        while let Parsed::Array { end } | Parsed::Inline { end, .. } =
            parse_request(&self.pending, at, LIMITS, &mut spans)?
        {
            let words: Vec<_> = spans.drain(..).map(|span| span.of(&self.pending)).collect();
            (at, last) = (end, Ack::decode(&words).or(last));
        }
        self.pending.drain(..at);
        Ok(last)
    }
}

/// Decides when a replica acknowledges, and what.
pub struct Acknowledger {
    applied: u64,
    /// Positions in its own log that are not yet on disk, each with the offset that it holds.
    unsynced: VecDeque<(u64, u64)>,
    synced: Option<u64>,
    began: Instant,
    last: Option<(Ack, Instant)>,
    asked: Option<Instant>,
    is_answer_due: bool,
}

impl Acknowledger {
    /// The stream begins at `offset`, and the log up to `log_position` holds what came before.
    pub fn new(offset: u64, log_position: u64, now: Instant) -> Self {
        Self {
            applied: offset,
            unsynced: [(log_position, offset)].into(),
            synced: None,
            began: now,
            last: None,
            asked: None,
            is_answer_due: false,
        }
    }

    /// A run has been applied, and the log up to `log_position` holds it.
    pub fn has_applied(&mut self, run: &Run, log_position: u64, now: Instant) {
        self.applied += run.bytes.len() as u64;
        let is_full = self.unsynced.len() == MAX_CHECKPOINTS;
        self.unsynced.pop_back_if(|(last, _)| is_full || *last == log_position);
        self.unsynced.push_back((log_position, self.applied));
        if run.wants_ack {
            (self.asked, self.is_answer_due) = (Some(now), true);
        }
    }

    /// The acknowledgement to send, if one is due. `on_disk` is how far the log is synced, if there
    /// is one.
    pub fn poll(&mut self, on_disk: Option<u64>, now: Instant) -> Option<Ack> {
        while let Some((_, offset)) = self.unsynced.pop_front_if(|(at, _)| Some(*at) <= on_disk) {
            self.synced = Some(offset);
        }
        let ack = Ack { applied: self.applied, synced: on_disk.and(self.synced) };
        let is_due = self.last.is_none_or(|(last, sent)| {
            // After a diskless sync Redis streams only once it has an acknowledgement, and may
            // overlook the first.
            let is_news = ack != last || now - self.began < HEARTBEAT;
            now - sent >= if is_news { ACK_INTERVAL } else { HEARTBEAT }
                || ack.synced != last.synced && self.is_watching_log(now)
        });
        (std::mem::take(&mut self.is_answer_due) || is_due).then(|| self.last.insert((ack, now)).0)
    }

    /// How long it may be until the next `poll`.
    pub fn patience(&self, now: Instant) -> Duration {
        if self.is_watching_log(now) { SYNC_WATCH_INTERVAL } else { ACK_INTERVAL }
    }

    fn is_watching_log(&self, now: Instant) -> bool {
        let is_unsynced = |(ack, _): (Ack, _)| ack.synced.is_some_and(|at| at < ack.applied);
        self.last.is_some_and(is_unsynced)
            && self.asked.is_some_and(|asked| now - asked < ACK_INTERVAL)
    }
}
