//! Client-side caching: which clients may hold which keys.
//!
//! Invariant: after a tracking client reads a key, the next change to that key in any database
//! sends it an invalidation, from that change's place in the order.

use super::Outbox;
use crate::state::client::{Client, Is};
use hashbrown::HashMap;
use shardwell_resp::Reply;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The options of CLIENT TRACKING.
#[derive(Clone, Default)]
pub struct Tracker {
    pub redirect: Option<Arc<Client>>,
    /// In broadcast mode, at least one, which may be empty.
    pub prefixes: BTreeSet<Vec<u8>>,
    pub opt_in: bool,
    pub opt_out: bool,
    pub no_loop: bool,
    /// A message could not be sent, because the client that it is redirected to has left.
    pub broken: bool,
}

impl Tracker {
    pub fn is_broadcast(&self) -> bool {
        !self.prefixes.is_empty()
    }
}

#[derive(Default)]
struct Prefix {
    clients: BTreeSet<u64>,
    /// The keys changed in this batch, each with the client that did it, or 0 for several.
    changed: BTreeMap<Vec<u8>, u64>,
}

#[derive(Default)]
pub struct Tracking {
    trackers: BTreeMap<u64, (Arc<Client>, Tracker)>,
    /// Ids of clients that have stopped tracking are dropped when the key next changes.
    readers: HashMap<Box<[u8]>, BTreeSet<u64>>,
    items: usize,
    prefixes: BTreeMap<Vec<u8>, Prefix>,
}

impl Tracking {
    pub fn of(&self, id: u64) -> Option<&Tracker> {
        self.trackers.get(&id).map(|(_, tracker)| tracker)
    }

    pub fn clients(&self) -> usize {
        self.trackers.len()
    }

    pub fn keys(&self) -> usize {
        self.readers.len()
    }

    /// The pairs of a key and a client.
    pub fn items(&self) -> usize {
        self.items
    }

    pub fn prefixes(&self) -> usize {
        self.prefixes.len()
    }

    /// The prefixes add to any that the client already has.
    pub(crate) fn start(&mut self, client: Arc<Client>, mut tracker: Tracker) {
        tracker
            .prefixes
            .extend(self.of(client.id).into_iter().flat_map(|old| old.prefixes.iter().cloned()));
        for prefix in &tracker.prefixes {
            self.prefixes.entry(prefix.clone()).or_default().clients.insert(client.id);
        }
        self.trackers.insert(client.id, (client, tracker));
    }

    pub(crate) fn stop(&mut self, id: u64) {
        if self.trackers.remove(&id).is_some() {
            self.prefixes.retain(|_, prefix| {
                prefix.clients.remove(&id);
                !prefix.clients.is_empty()
            });
        }
        if self.trackers.is_empty() {
            (self.readers, self.items) = (HashMap::new(), 0);
        }
    }

    pub(super) fn remember(&mut self, key: &[u8], id: u64, caching: bool) {
        let wanted = |tracker: &Tracker| {
            !tracker.is_broadcast() && if caching { !tracker.opt_out } else { !tracker.opt_in }
        };
        if self.of(id).is_some_and(wanted) {
            self.items += usize::from(self.readers.entry_ref(key).or_default().insert(id));
        }
    }

    /// `by` is the client that changed the key, or 0.
    pub(super) fn invalidate(&mut self, key: &[u8], by: u64, outbox: &mut Outbox) {
        for (_, prefix) in self.prefixes.iter_mut().filter(|(prefix, _)| key.starts_with(prefix)) {
            prefix
                .changed
                .entry(key.to_vec())
                .and_modify(|other| *other *= u64::from(*other == by))
                .or_insert(by);
        }
        if let Some(readers) = self.readers.remove(key) {
            self.invalidate_for(readers, key, by, outbox);
        }
    }

    fn invalidate_for(&mut self, readers: BTreeSet<u64>, key: &[u8], by: u64, outbox: &mut Outbox) {
        self.items -= readers.len();
        for id in readers {
            if self
                .of(id)
                .is_some_and(|tracker| !(tracker.is_broadcast() || tracker.no_loop && id == by))
            {
                self.send(id, outbox, |reply| reply.bulks([key]));
            }
        }
    }

    pub(crate) fn invalidate_all(&mut self, outbox: &mut Outbox) {
        (self.readers, self.items) = (HashMap::new(), 0);
        for id in self.trackers.keys().copied().collect::<Vec<_>>() {
            self.send(id, outbox, Reply::null);
        }
    }

    /// Ends a batch: sends its broadcasts, and forgets keys that are over the limit.
    pub(crate) fn end_batch(&mut self, max_keys: usize, outbox: &mut Outbox) {
        let mut prefixes = std::mem::take(&mut self.prefixes);
        for prefix in prefixes.values_mut().filter(|prefix| !prefix.changed.is_empty()) {
            for &id in &prefix.clients {
                let no_loop = self.of(id).is_some_and(|tracker| tracker.no_loop);
                let keys: Vec<_> = prefix
                    .changed
                    .iter()
                    .filter(|(_, by)| !no_loop || **by != id)
                    .map(|(key, _)| key)
                    .collect();
                if !keys.is_empty() {
                    self.send(id, outbox, |reply| reply.bulks(&keys));
                }
            }
            prefix.changed.clear();
        }
        self.prefixes = prefixes;

        if max_keys > 0 && self.readers.len() > max_keys {
            // Going a little under the limit spares the next batches a search of the table.
            let excess = self.readers.len() - max_keys + max_keys / 128;
            let dropped: Vec<_> = self.readers.extract_if(|_, _| true).take(excess).collect();
            dropped
                .into_iter()
                .for_each(|(key, readers)| self.invalidate_for(readers, &key, 0, outbox));
        }
    }

    fn send(&mut self, id: u64, outbox: &mut Outbox, keys: impl Fn(&mut Reply)) {
        let Some((client, tracker)) = self.trackers.get_mut(&id) else { return };
        let target = tracker.redirect.as_ref().unwrap_or(client);
        if tracker.redirect.is_some() && target.is_closed() {
            tracker.broken = true;
            outbox.send(Some(&*client).filter(|client| client.mode().is(Is::Resp3)), |reply| {
                reply.push(2);
                reply.bulk("tracking-redir-broken");
                reply.int(target.id as i64);
            });
        } else if target.mode().is(Is::Resp3)
            || tracker.redirect.is_some() && target.mode().is(Is::Subscribed)
        {
            outbox.send([target], |reply| {
                let head: &[&str] = if reply.is_resp3() {
                    &["invalidate"]
                } else {
                    &["message", "__redis__:invalidate"]
                };
                reply.push(head.len() + 1);
                head.iter().for_each(|word| reply.bulk(word));
                keys(reply);
            });
        }
    }
}
