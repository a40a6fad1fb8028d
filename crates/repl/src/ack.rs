//! How a replica tells its primary how far it has come.

use crate::Error;
use shardwell_resp::{Parsed, RequestLimits, parse_int, parse_request, write_command};
use std::collections::VecDeque;

/// A replica only sends a few short words.
const LIMITS: RequestLimits = RequestLimits { max_bulk_bytes: 1 << 10, authenticated: false };
/// If the log is never synced, later checkpoints replace each other.
const MAX_CHECKPOINTS: usize = 1024;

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

/// Translates a replica's positions in its own log into offsets in the stream.
#[derive(Default)]
pub struct Checkpoints {
    unsynced: VecDeque<(u64, u64)>,
    synced: Option<u64>,
}

impl Checkpoints {
    /// The log up to `log_position` holds the stream up to `offset`.
    pub fn add(&mut self, log_position: u64, offset: u64) {
        let is_full = self.unsynced.len() == MAX_CHECKPOINTS;
        self.unsynced.pop_back_if(|(last, _)| is_full || *last == log_position);
        self.unsynced.push_back((log_position, offset));
    }

    /// The offset that is on disk, now that the log is up to `log_position`.
    pub fn synced(&mut self, log_position: u64) -> Option<u64> {
        while let Some((_, offset)) = self.unsynced.pop_front_if(|(at, _)| *at <= log_position) {
            self.synced = Some(offset);
        }
        self.synced
    }
}
