//! Who listens to which channels.
//!
//! Invariant: the two indexes, by name and by client, hold the same subscriptions.

use super::Outbox;
use crate::data::glob::glob_matches;
use crate::data::slot::key_slot;
use crate::state::client::{Client, Is};
use hashbrown::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

impl Topic {
    const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::ShardChannel];
}

type Listeners = BTreeMap<u64, Arc<Client>>;

#[derive(Default)]
pub struct Subscriptions {
    by_name: [BTreeMap<Vec<u8>, Listeners>; 3],
    by_client: HashMap<u64, [BTreeSet<Vec<u8>>; 3]>,
    bytes: usize,
}

/// About what one subscription takes in both indexes.
fn cost(name: &[u8]) -> usize {
    2 * name.len() + 256
}

impl Subscriptions {
    /// The memory that they would take, along with subscriptions to `names`.
    pub(crate) fn bytes_with<'a>(&self, names: impl Iterator<Item = &'a [u8]>) -> usize {
        self.bytes + names.map(cost).sum::<usize>()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_client.is_empty()
    }

    /// The number of clients that have any subscription.
    pub fn clients(&self) -> usize {
        self.by_client.len()
    }

    /// The channels or patterns that have a subscriber.
    pub fn names(&self, topic: Topic) -> impl ExactSizeIterator<Item = &[u8]> {
        self.by_name[topic as usize].keys().map(Vec::as_slice)
    }

    pub(crate) fn listeners(&self, topic: Topic, name: &[u8]) -> usize {
        self.by_name[topic as usize].get(name).map_or(0, Listeners::len)
    }

    pub fn of_client(&self, id: u64, topic: Topic) -> impl Iterator<Item = &[u8]> {
        self.by_client
            .get(&id)
            .into_iter()
            .flat_map(move |names| &names[topic as usize])
            .map(Vec::as_slice)
    }

    pub fn count(&self, id: u64, topic: Topic) -> usize {
        self.by_client.get(&id).map_or(0, |names| names[topic as usize].len())
    }

    pub(crate) fn has_any(&self, id: u64) -> bool {
        self.by_client.contains_key(&id)
    }

    pub(crate) fn subscribe(&mut self, client: &Arc<Client>, topic: Topic, name: &[u8]) {
        if self.by_client.entry(client.id).or_default()[topic as usize].insert(name.to_vec()) {
            self.bytes += cost(name);
        }
        self.by_name[topic as usize]
            .entry(name.to_vec())
            .or_default()
            .insert(client.id, Arc::clone(client));
    }

    pub(crate) fn unsubscribe(&mut self, id: u64, topic: Topic, name: &[u8]) {
        if let Some(names) = self.by_client.get_mut(&id)
            && names[topic as usize].remove(name)
            && names.iter().all(BTreeSet::is_empty)
        {
            self.by_client.remove(&id);
        }
        if let Some(listeners) = self.by_name[topic as usize].get_mut(name)
            && listeners.remove(&id).is_some()
        {
            self.bytes -= cost(name);
            if listeners.is_empty() {
                self.by_name[topic as usize].remove(name);
            }
        }
    }

    pub(crate) fn forget(&mut self, id: u64) {
        for (topic, names) in
            Topic::ALL.into_iter().zip(self.by_client.remove(&id).unwrap_or_default())
        {
            names.iter().for_each(|name| self.unsubscribe(id, topic, name));
        }
    }

    /// Unsubscribes the listeners to shard channels whose slots have gone, and tells them. Only a
    /// barrier may call this, since it changes their modes.
    pub(crate) fn end_shard_channels(
        &mut self,
        is_kept: impl Fn(u16) -> bool,
        outbox: &mut Outbox,
    ) {
        let topic = Topic::ShardChannel;
        let gone = self.by_name[topic as usize].iter().filter(|(name, _)| !is_kept(key_slot(name)));
        let gone: Vec<_> =
            gone.map(|(name, listeners)| (name.clone(), listeners.clone())).collect();
        for (name, listeners) in gone {
            for client in listeners.values() {
                self.unsubscribe(client.id, topic, &name);
                client.set_mode(client.mode().with(Is::Subscribed, self.has_any(client.id)));
                outbox.send([client], |reply| {
                    reply.push(3);
                    reply.bulk("sunsubscribe");
                    reply.bulk(&name);
                    reply.count(self.count(client.id, topic));
                });
            }
        }
    }

    /// Returns the number of deliveries.
    pub(crate) fn publish(
        &self,
        topic: Topic,
        channel: &[u8],
        message: &[u8],
        outbox: &mut Outbox,
    ) -> usize {
        let mut send = |listeners: &Listeners, parts: &[&[u8]]| {
            outbox.send(listeners.values(), |reply| {
                reply.push(parts.len());
                parts.iter().for_each(|part| reply.bulk(part));
            })
        };
        let kind: &[u8] = if topic == Topic::Channel { b"message" } else { b"smessage" };
        let direct = self.by_name[topic as usize]
            .get(channel)
            .map_or(0, |listeners| send(listeners, &[kind, channel, message]));
        let patterns =
            self.by_name[Topic::Pattern as usize].iter().take_while(|_| topic == Topic::Channel);
        let matching = patterns.filter(|(pattern, _)| glob_matches(pattern, channel));
        direct
            + matching
                .map(|(pattern, listeners)| {
                    send(listeners, &[b"pmessage", pattern, channel, message])
                })
                .sum::<usize>()
    }
}
