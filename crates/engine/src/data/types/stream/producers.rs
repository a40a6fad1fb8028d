//! What a stream remembers of idempotent producers: the entry that each recent message became.
//!
//! Invariant: a message is forgotten once its entry's id is older than the window. That follows from
//! the time alone, so it does not matter when the record is really removed.

use std::collections::VecDeque;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::RangeInclusive;

use foldhash::HashMap;
use imbl::OrdMap;
use triomphe::Arc;

use super::{StreamId, tree_bytes};
use crate::data::memory::allocated;
use crate::data::types::Limits;

/// For how long, and how many of each producer's messages are remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub seconds: usize,
    pub messages: usize,
}

impl Window {
    pub const SECONDS: RangeInclusive<usize> = 1..=86_400;
    pub const MESSAGES: RangeInclusive<usize> = 1..=10_000;

    pub fn of(limits: &Limits) -> Self {
        Self { seconds: limits.stream_idmp_duration, messages: limits.stream_idmp_maxsize }
    }

    fn covers(self, id: StreamId, now: i64) -> bool {
        id.ms.saturating_add(1000 * self.seconds as u64) > now as u64
    }
}

impl Default for Window {
    fn default() -> Self {
        Self::of(&Limits::default())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Producers {
    window: Window,
    /// How many messages were ever recorded, and how many were refused as duplicates.
    pub added: u64,
    pub duplicates: u64,
    by_name: OrdMap<Arc<[u8]>, Arc<Producer>>,
    /// The producer that was last looked over for old records.
    swept: Option<Arc<[u8]>>,
    record_bytes: usize,
}

/// It has at least one record.
#[derive(Clone, Debug, Default)]
pub struct Producer {
    oldest_first: VecDeque<(Arc<[u8]>, StreamId)>,
    by_message: HashMap<Arc<[u8]>, StreamId>,
    heap_bytes: usize,
}

impl Producer {
    /// Each message's name and its entry's id, oldest first.
    pub fn records(&self) -> impl ExactSizeIterator<Item = (&[u8], StreamId)> {
        self.oldest_first.iter().map(|(message, id)| (&**message, *id))
    }

    fn forget_at(&mut self, place: usize) {
        if let Some((message, _)) = self.oldest_first.remove(place) {
            self.by_message.remove(&message);
            self.heap_bytes -= record_bytes(&message);
        }
    }
}

/// Both lists are about two thirds full.
fn record_bytes(message: &[u8]) -> usize {
    allocated(size_of::<usize>() + message.len()) + 3 * size_of::<(Arc<[u8]>, StreamId)>()
}

fn name_bytes(name: &[u8]) -> usize {
    allocated(size_of::<usize>() + name.len()) + allocated(size_of::<(usize, Producer)>())
}

impl Producers {
    pub fn window(&self) -> Window {
        self.window
    }

    /// Another window forgets every message.
    pub fn set_window(&mut self, window: Window) {
        if window != self.window {
            *self =
                Self { window, added: self.added, duplicates: self.duplicates, ..Self::default() };
        }
    }

    /// The entry that a message became, if that is remembered.
    pub fn find(&self, producer: &[u8], message: &[u8], now: i64) -> Option<StreamId> {
        let id = *self.by_name.get(producer)?.by_message.get(message)?;
        self.window.covers(id, now).then_some(id)
    }

    pub fn record(&mut self, name: &[u8], message: &[u8], id: StreamId) {
        if !self.by_name.contains_key(name) {
            self.record_bytes += name_bytes(name);
            self.by_name.insert(name.into(), Arc::default());
        }
        let (message, most) = (Arc::<[u8]>::from(message), self.window.messages);
        self.edit(name, |producer| {
            if producer.by_message.contains_key(&message) {
                let place = producer.records().position(|(known, _)| *known == *message);
                producer.forget_at(place.unwrap_or_default());
            } else if producer.oldest_first.len() >= most {
                producer.forget_at(0);
            }
            producer.heap_bytes += record_bytes(&message);
            producer.by_message.insert(message.clone(), id);
            producer.oldest_first.push_back((message, id));
        });
        self.added = self.added.saturating_add(1);
    }

    /// Removes the old records of the next two producers. A write adds at most one, so doing this
    /// with each write keeps those that have gone from piling up.
    pub fn sweep(&mut self, now: i64) {
        let window = self.window;
        for _ in 0..self.by_name.len().min(2) {
            let after = self.swept.as_deref().map_or(Unbounded, Excluded);
            let next = self.by_name.range::<_, [u8]>((after, Unbounded)).next();
            let is_old = |producer: &Producer| {
                producer.records().next().is_some_and(|(_, id)| !window.covers(id, now))
            };
            let due = next.filter(|(_, producer)| is_old(producer)).map(|(name, _)| name.clone());
            self.swept = next.map(|(name, _)| name.clone());
            if let Some(name) = due {
                self.edit(&name, |producer| {
                    while is_old(producer) {
                        producer.forget_at(0);
                    }
                });
            }
        }
    }

    /// How many producers and how many messages are remembered.
    pub fn tracked(&self, now: i64) -> (usize, usize) {
        let counts = self.by_name.values().map(|producer| {
            let records = &producer.oldest_first;
            records.len() - records.partition_point(|(_, id)| !self.window.covers(*id, now))
        });
        counts.fold((0, 0), |(producers, messages), n| (producers + n.min(1), messages + n))
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    /// The producers whose names do not sort before `first`.
    pub fn iter_from(&self, first: &[u8]) -> impl Iterator<Item = (&[u8], &Producer)> + use<'_> {
        let producers = self.by_name.range::<_, [u8]>((Included(first), Unbounded));
        producers.map(|(name, producer)| (&**name, &**producer))
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let tree = tree_bytes::<Arc<[u8]>, Arc<Producer>>(self.by_name.len());
        allocated(size_of::<Self>()) + tree + self.record_bytes
    }

    /// Changes a producer, which must exist, and keeps the sum right.
    fn edit(&mut self, name: &[u8], change: impl FnOnce(&mut Producer)) {
        let producer = Arc::make_mut(&mut self.by_name[name]);
        self.record_bytes -= producer.heap_bytes;
        change(producer);
        self.record_bytes += producer.heap_bytes;
        if producer.oldest_first.is_empty() {
            self.record_bytes -= name_bytes(name);
            self.by_name.remove(name);
        }
    }
}

#[test]
fn producers_that_have_gone_leave_nothing_behind() {
    let mut producers = Producers::default();
    for second in 0..1000 {
        producers.record(second.to_string().as_bytes(), b"m", StreamId::new(second * 1000, 0));
        producers.sweep(second as i64 * 1000);
    }
    assert_eq!(producers.tracked(999_000), (100, 100));
    assert!(producers.len() < 400, "{}", producers.len());
    (0..400).for_each(|_| producers.sweep(2_000_000));
    assert_eq!(producers.heap_bytes(), Producers::default().heap_bytes());
}
