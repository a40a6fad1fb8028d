//! What links that have ended showed of their replicas.
//!
//! Redis never says its version, and 7.0 greets exactly as 7.4 does. The one proof of a later release
//! is that it has loaded a snapshot in that release's format.

use crate::dialect::{Dialect, Format, Needs, Release};
use shardwell_engine::rdb::Version;
use std::collections::VecDeque;

const MAX_ADDRESSES: usize = 256;
/// A Redis that fails to load a snapshot has lost its data by then. So one is made newer than its
/// values need only for a replica that has been stopped this often and is still not known better.
const STOPS_BEFORE_TRIAL: u32 = 2;

#[derive(Default)]
pub(crate) struct Evidence {
    by_address: VecDeque<(String, Record)>,
    /// For each kind of command that has stopped a replica, an offset after the last one met.
    obstacles: Vec<(Needs, u64)>,
}

#[derive(Default)]
struct Record {
    shown: Option<Release>,
    stops: u32,
    trial_format: Option<Version>,
}

impl Evidence {
    fn record(&mut self, address: String) -> &mut Record {
        let found = self.by_address.iter().position(|(known, _)| *known == address);
        let entry = found.and_then(|at| self.by_address.remove(at));
        self.by_address.truncate(MAX_ADDRESSES - 1);
        self.by_address.push_front(entry.unwrap_or((address, Record::default())));
        &mut self.by_address[0].1
    }

    /// A replica has acknowledged the stream, so it has loaded whatever snapshot it was sent.
    pub fn confirm(&mut self, address: String, dialect: Dialect) {
        if let Dialect::Redis(release) = dialect {
            self.record(address).shown = Some(release);
        }
    }

    /// A replica was stopped, somewhere before the offset `end`.
    pub fn note_stop(&mut self, address: String, needs: Needs, end: u64) {
        self.obstacles.retain(|(known, _)| *known != needs);
        self.obstacles.push((needs, end));
        let record = self.record(address);
        record.stops += 1;
        record.trial_format = record.trial_format.max(needs.proving_format());
    }

    /// The offsets so far belong to another stream.
    pub fn forget_offsets(&mut self) {
        self.obstacles.clear();
    }

    /// What a replica that resumes from `offset` is known to be, unless it would be stopped again.
    pub fn on_resume(&mut self, address: String, said: Dialect, offset: u64) -> Option<Dialect> {
        let dialect = match said {
            Dialect::Redis(said) => {
                Dialect::Redis(self.record(address).shown.unwrap_or(said).max(said))
            }
            other => other,
        };
        let is_clear = |(needs, end): &(Needs, u64)| *end <= offset || dialect.meets(*needs);
        self.obstacles.iter().all(is_clear).then_some(dialect)
    }

    /// How to write the snapshot for a replica that needs a full sync.
    pub fn on_full_sync(&mut self, address: String, said: Dialect) -> Format {
        let (Dialect::Redis(release), usual) = (said, said.format()) else { return said.format() };
        let record = self.record(address);
        record.shown = None;
        let is_due = record.stops >= STOPS_BEFORE_TRIAL;
        let trial = is_due.then(|| std::mem::take(record).trial_format).flatten();
        // Redis 8 says that it is, unless it has been told not to.
        let trial =
            trial.filter(|trial| release >= Release(8, 0) || *trial <= Version::FIELD_DEADLINES);
        trial.map_or(usual, |least| Format { reader: usual.reader.max(least), least })
    }
}
