//! The state that belongs to no shard: subscriptions, tracking and monitors.
//!
//! Invariant: batches take their turns at the globals in stamp order, so messages, notifications and
//! invalidations leave in the order of the commands that caused them.

mod subscriptions;
mod tracking;

pub use subscriptions::{Subscriptions, Topic};
pub use tracking::{Tracker, Tracking};

use crate::data::notify::Class;
use crate::state::client::{Client, Is};
use crate::state::rules::Rules;
use crate::state::side_effects::{Event, EventKind, Outgoing};
use shardwell_resp::Reply;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Globals {
    pub subscriptions: Subscriptions,
    pub tracking: Tracking,
    pub(crate) monitors: BTreeMap<u64, Arc<Client>>,
}

/// Sends pushes from one place in the order.
pub(crate) struct Outbox<'a> {
    pub outgoing: &'a mut Outgoing,
    pub place: u32,
    pub rules: &'a Rules,
}

impl Outbox<'_> {
    /// Sends one message to each client, encoding it once for each protocol version. A client's
    /// loop sees none of them until the batch ends, so its output limit is applied here.
    fn send<'c>(
        &mut self,
        clients: impl IntoIterator<Item = &'c Arc<Client>>,
        write: impl Fn(&mut Reply),
    ) -> usize {
        let (mut encoded, mut count) = ([None, None], 0);
        for client in clients.into_iter().filter(|client| !client.is_closed()) {
            let resp3 = client.mode().is(Is::Resp3);
            let message = *encoded[usize::from(resp3)]
                .get_or_insert_with(|| self.outgoing.compose(self.place, resp3, &write));
            let bytes = self.outgoing.push(client, message);
            count += 1;
            let limit = self.rules.output_limits[usize::from(client.mode().is(Is::Subscribed))];
            if limit > 0 && bytes >= limit as usize {
                client.overflow();
            }
        }
        count
    }
}

impl Globals {
    pub(crate) fn report(
        &mut self,
        event: &Event,
        key: &[u8],
        rules: &Rules,
        outgoing: &mut Outgoing,
    ) {
        let outbox = &mut Outbox { outgoing, place: event.place, rules };
        match event.kind {
            EventKind::Changed => self.tracking.invalidate(key, event.client_id, outbox),
            EventKind::Read { caching } => self.tracking.remember(key, event.client_id, caching),
            EventKind::Notify(..) if self.subscriptions.is_empty() => {}
            EventKind::Message { channel_len } => {
                let (channel, message) = key.split_at(channel_len);
                self.subscriptions.publish(Topic::Channel, channel, message, outbox);
            }
            EventKind::Notify(name) => {
                let name = name.as_bytes();
                for (class, kind, subject, message) in
                    [(Class::Keyspace, "space", key, name), (Class::Keyevent, "event", name, key)]
                {
                    if rules.events.has(class) {
                        let channel =
                            [format!("__key{kind}@{}__:", event.db).as_bytes(), subject].concat();
                        self.subscriptions.publish(Topic::Channel, &channel, message, outbox);
                    }
                }
            }
        }
    }

    pub(crate) fn show_to_monitors(&self, line: &[u8], outbox: &mut Outbox) {
        outbox.send(self.monitors.values(), |reply| reply.status(line));
    }
}
