//! What running a part leaves behind, apart from replies: effects for the log, events for the globals,
//! and pushes for clients.
//!
//! Invariant: each carries its place in the batch, so that the side effects of a batch's parts merge into
//! the order in which one thread would have produced them.

mod outgoing;

pub(crate) use outgoing::Outgoing;

use crate::state::client::Client;
use shardwell_resp::write_command;
use std::ops::Range;
use std::sync::Arc;

/// A pooled buffer that has grown past this is freed.
pub(crate) const KEEP_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct SideEffects {
    pub effects: Effects,
    pub events: Vec<Event>,
    pub event_keys: Vec<u8>,
    pub outgoing: Outgoing,
    /// Whether earlier parts of the batch have effects. Only a part with everything knows.
    pub follows_effects: bool,
}

impl SideEffects {
    pub fn clear(&mut self) {
        self.effects.clear();
        self.events.clear();
        self.outgoing.clear();
        self.event_keys.clear();
        self.event_keys.shrink_to(KEEP_BYTES);
        self.events.shrink_to(KEEP_BYTES / 64);
    }
}

/// Something that happened to a key, for notifications and tracking.
pub(crate) struct Event {
    pub place: u32,
    pub db: usize,
    pub client_id: u64,
    pub key: Range<usize>,
    pub kind: EventKind,
}

#[derive(Clone, Copy)]
pub(crate) enum EventKind {
    Notify(&'static str),
    /// A notification that is spelled out: the event's key is a channel and then its message.
    Message {
        channel_len: usize,
    },
    Changed,
    /// A tracking client read it, with or without CLIENT CACHING.
    Read {
        caching: bool,
    },
}

/// Which logs an effect goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Targets {
    pub aof: bool,
    pub replicas: bool,
}

impl Targets {
    pub const BOTH: Self = Self { aof: true, replicas: true };
}

#[derive(Clone, Copy)]
pub(crate) struct EffectMark {
    pub place: u32,
    pub unit: u32,
    pub db: u16,
    pub targets: Targets,
    pub end: usize,
}

/// One part's effects: commands that repeat its changes, whenever and wherever they run.
#[derive(Default)]
pub struct Effects {
    bytes: Vec<u8>,
    marks: Vec<EffectMark>,
    /// The clients whose commands caused them.
    writers: Vec<Arc<Client>>,
}

#[derive(Clone, Copy)]
pub struct Effect<'a> {
    pub db: usize,
    /// One command, in RESP.
    pub command: &'a [u8],
    pub targets: Targets,
    /// The same for all effects of one command, transaction or script in the batch.
    pub unit: u32,
    place: u32,
}

impl Effects {
    #[inline]
    pub(crate) fn push<T: AsRef<[u8]>>(
        &mut self,
        mark: EffectMark,
        args: impl ExactSizeIterator<Item = T>,
    ) {
        write_command(&mut self.bytes, args);
        self.marks.push(EffectMark { end: self.bytes.len(), ..mark });
    }

    #[inline]
    pub(crate) fn add_writer(&mut self, client: &Arc<Client>) {
        if self.writers.last().is_none_or(|last| !Arc::ptr_eq(last, client)) {
            self.writers.push(Arc::clone(client));
        }
    }

    /// Takes all of a commit's effects, in order.
    pub(crate) fn merge(&mut self, commit: &Commit) {
        self.writers.extend(commit.parts.iter().flat_map(|(_, part)| &part.writers).cloned());
        for Effect { db, command, targets, unit, place } in commit.merged() {
            self.bytes.extend_from_slice(command);
            self.marks.push(EffectMark {
                place,
                unit,
                db: db as u16,
                targets,
                end: self.bytes.len(),
            });
        }
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEEP_BYTES);
        self.marks.clear();
        self.writers.clear();
        self.marks.shrink_to(KEEP_BYTES / 16);
    }

    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Effect<'_>> {
        self.marks.iter().scan(0, |start, mark| {
            let command = &self.bytes[std::mem::replace(start, mark.end)..mark.end];
            Some(Effect {
                db: mark.db.into(),
                command,
                targets: mark.targets,
                unit: mark.unit,
                place: mark.place,
            })
        })
    }
}

/// A batch's effects, as [`Sink::commit`](crate::Sink::commit) gets them.
pub struct Commit<'a> {
    /// Each part that has effects, with the shard whose log it belongs in. Parts touch different
    /// keys, so if all are applied together, their order does not matter.
    pub parts: Vec<(usize, &'a Effects)>,
    /// The requests that clients in [`Is::Primary`](crate::Is::Primary) mode sent, verbatim.
    pub upstream: Vec<&'a [u8]>,
}

impl Commit<'_> {
    /// The clients whose commands had effects, some perhaps several times.
    pub fn writers(&self) -> impl Iterator<Item = &Client> {
        self.parts.iter().flat_map(|(_, effects)| &effects.writers).map(Arc::as_ref)
    }

    /// All effects, in the order in which one thread would have produced them.
    pub fn merged(&self) -> Vec<Effect<'_>> {
        let mut effects =
            Vec::with_capacity(self.parts.iter().map(|(_, effects)| effects.marks.len()).sum());
        effects.extend(self.parts.iter().flat_map(|(_, effects)| effects.iter()));
        effects.sort_by_key(|effect| effect.place);
        effects
    }
}
