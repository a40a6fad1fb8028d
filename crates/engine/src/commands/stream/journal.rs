//! One consumer's visit to its group, and how that is logged.
//!
//! Invariant: every change to the group is logged as an XCLAIM, XACK or XGROUP command that states
//! its result, so replaying it depends on neither the clock nor how long entries have been idle.

use super::no_key_or_group;
use crate::commands::prelude::*;
use crate::data::types::stream::{Entries, Group, Stream, StreamId};

/// Who visits which group.
#[derive(Clone, Copy)]
pub struct Visitor<'a> {
    pub key: Key<'a>,
    pub group: &'a [u8],
    pub consumer: &'a [u8],
}

pub struct Visit<'a> {
    /// Move it freely, but change its pending entries through the visit.
    pub group: &'a mut Group,
    pub now: i64,
    /// How many changes this counts as, towards the next save.
    pub changes: usize,
    consumer: &'a [u8],
    steps: Vec<Step>,
}

enum Step {
    Joined,
    Took { id: StreamId, time: i64, count: u64 },
    Dropped(StreamId),
    Moved { last_id: StreamId, entries_read: Option<u64> },
}

impl Visit<'_> {
    /// Makes an entry, which must exist, pending for the consumer.
    pub fn take(&mut self, id: StreamId, time: i64, count: u64) {
        let count = count.min(i64::MAX as u64);
        self.group.assign(id, Some(self.consumer), time, count);
        self.steps.push(Step::Took { id, time, count });
    }

    /// Forgets a pending entry that the stream no longer has.
    pub fn drop_pending(&mut self, id: StreamId) {
        if self.group.acknowledge(id) {
            self.steps.push(Step::Dropped(id));
            self.changes += 1;
        }
    }

    pub fn mark_active(&mut self) {
        if let Some(consumer) = self.group.consumer_mut(self.consumer) {
            consumer.active_time = Some(self.now);
        }
    }
}

impl Visitor<'_> {
    /// Runs `act` after creating the consumer if it is new, then logs what changed.
    pub fn visit<R>(
        self,
        db: &mut Keyspace,
        act: impl FnOnce(&mut Visit, &Entries) -> R,
    ) -> Result<R> {
        let missing = || no_key_or_group(self.key.bytes, self.group, "");
        let now = db.now();
        let mut stream = db.edit::<Stream>(self.key)?.ok_or_else(missing)?;
        let visited = stream.edit_group(self.group, |group, entries| {
            let mut steps = Vec::new();
            if let Some(consumer) = group.consumer_mut(self.consumer) {
                consumer.seen_time = now;
            } else {
                group.add_consumer(self.consumer, now, None);
                steps.push(Step::Joined);
            }
            let last_id_before = group.last_id;
            let mut visit =
                Visit { group, now, changes: steps.len(), consumer: self.consumer, steps };
            let result = act(&mut visit, entries);
            let Group { last_id, entries_read, .. } = *visit.group;
            if last_id != last_id_before {
                visit.steps.push(Step::Moved { last_id, entries_read });
                visit.changes += 1;
            }
            (result, visit.steps, visit.changes)
        });
        let (result, steps, changes) = visited.ok_or_else(missing)?;
        if matches!(steps.first(), Some(Step::Joined)) {
            stream.notify("xgroup-createconsumer");
        }
        // A reader that waits with CLAIM may now be served sooner.
        if steps.iter().any(|step| matches!(step, Step::Took { time, .. } if *time < now)) {
            stream.amended();
        }
        drop(stream);
        if changes > 0 {
            db.mark_changed(changes);
        }
        if db.is_logging() {
            steps.into_iter().for_each(|step| self.log(db, step));
        }
        Ok(result)
    }

    fn log(self, db: &mut Keyspace, step: Step) {
        let Self { key: Key { bytes: key, .. }, group, consumer } = self;
        let (mut first, mut second) = (itoa::Buffer::new(), itoa::Buffer::new());
        match step {
            Step::Joined => {
                db.log_as::<&[u8]>(&[b"XGROUP", b"CREATECONSUMER", key, group, consumer])
            }
            Step::Took { id, time, count } => {
                let (time, count) =
                    (first.format(time).as_bytes(), second.format(count).as_bytes());
                let id = &*id.text();
                let claim = [b"XCLAIM", key, group, consumer, b"0", id];
                let state = [b"TIME", time, b"RETRYCOUNT", count, b"FORCE", b"JUSTID"];
                db.log_as([claim, state].as_flattened());
            }
            Step::Dropped(id) => db.log_as(&[b"XACK", key, group, &id.text()]),
            Step::Moved { last_id, entries_read } => {
                let read = entries_read.map_or(-1, |read| read.min(i64::MAX as u64) as i64);
                let read = first.format(read).as_bytes();
                db.log_as::<&[u8]>(&[
                    b"XGROUP",
                    b"SETID",
                    key,
                    group,
                    &last_id.text(),
                    b"ENTRIESREAD",
                    read,
                ]);
            }
        }
    }
}
