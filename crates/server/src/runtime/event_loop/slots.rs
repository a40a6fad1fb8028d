//! A loop's connections: their coming and going.
//!
//! Invariant: a connection keeps its slot while it has commands in a batch. Elsewhere a token may
//! outlive its connection, so looking at the wrong one, or at none, must be harmless.

use super::{EventLoop, Message};
use crate::net::connection::{Connection, Parked};
use mio::unix::SourceFd;
use mio::{Interest, Token};
use shardwell_engine::Reach;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A connection that has sent something within this time counts as active.
const ACTIVE_MS: i64 = 100;

#[derive(Default)]
pub struct Slots {
    slots: Vec<Option<Box<Connection>>>,
    free: Vec<usize>,
}

impl Slots {
    #[inline]
    pub fn get_mut(&mut self, token: usize) -> Option<&mut Connection> {
        self.slots.get_mut(token)?.as_deref_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Connection)> {
        self.slots.iter().enumerate().filter_map(|(token, slot)| Some((token, slot.as_deref()?)))
    }
}

impl EventLoop {
    pub(super) fn slot(&mut self, connection: Box<Connection>) {
        let token = self.slots.free.pop().unwrap_or_else(|| {
            self.slots.slots.push(None);
            self.slots.slots.len() - 1
        });
        connection.peer().home.set(Some((self.index, token)));
        let interest = Interest::READABLE | Interest::WRITABLE;
        if let Err(error) = self.poll.registry().register(
            &mut SourceFd(&connection.link.fd()),
            Token(token),
            interest,
        ) {
            log::warn!("Cannot watch a client's socket: {error}");
            connection.session.client().close();
        }
        self.slots.slots[token] = Some(connection);
        self.handle.connections.fetch_add(1, Relaxed);
        self.attend(token);
    }

    fn release_slot(&mut self, token: usize) -> Option<Box<Connection>> {
        let mut connection = self.slots.slots[token].take()?;
        self.slots.free.push(token);
        // It fails only if the socket was never registered.
        let _ = self.poll.registry().deregister(&mut SourceFd(&connection.link.fd()));
        connection.peer().home.set(None);
        connection.is_queued = false;
        self.timers.reset(token, &mut connection.timer_ms, None);
        self.handle.buffer_bytes.fetch_sub(std::mem::take(&mut connection.counted_bytes), Relaxed);
        self.handle.connections.fetch_sub(1, Relaxed);
        Some(connection)
    }

    pub(super) fn close(&mut self, token: usize) {
        let Some(mut connection) = self.release_slot(token) else { return };
        self.runtime.clients.unregister(connection.session.client());
        if connection.session.client().has_overflowed() {
            let stats = &self.runtime.clients.stats;
            note_dismissal(&connection, &stats.over_output_limit, "client-output-buffer-limit");
        }
        // Closing a socket with unread bytes resets it, which may cost the client its last replies.
        if connection.input.is_readable() {
            connection.input.absorb(&mut connection.link);
        }
        connection.link.say_goodbye();
        self.tasks.extend(
            connection.session.close(&self.runtime.engine).map(|task| (Reach::Everything, task)),
        );
    }

    /// Moves connections that are between commands: see [`Message::Shed`].
    pub(super) fn shed(&mut self, to: usize, share: Option<f64>) {
        let is_wanted = |connection: &Connection| {
            share.is_none() || connection.peer().active_ms.load(Relaxed) >= self.now_ms - ACTIVE_MS
        };
        let wanted: Vec<_> =
            self.slots.iter().filter(|(_, connection)| is_wanted(connection)).collect();
        let count = (wanted.len() as f64 * share.unwrap_or(1.0) + 0.25) as usize;
        let is_movable = |connection: &Connection| {
            !connection.session.is_in_batch() && connection.parked == Parked::No
        };
        let tokens: Vec<_> = wanted
            .into_iter()
            .filter(|(_, connection)| is_movable(connection))
            .map(|(token, _)| token)
            .take(count)
            .collect();
        for token in tokens {
            if let Some(connection) = self.release_slot(token) {
                self.runtime.loops[to].send(Message::Arrive(connection));
            }
        }
    }

    /// Hands a connection that has asked to become a replica over to replication.
    pub(super) fn detach(&mut self, token: usize) {
        let Some(connection) = self.release_slot(token) else { return };
        let Connection { link, session, input, .. } = *connection;
        self.runtime.replication.adopt(session.client().clone(), link, input.into_leftover());
    }
}

pub(super) fn note_dismissal(connection: &Connection, count: &AtomicU64, limit: &str) {
    let (id, address) = (connection.session.client().id, &connection.peer().address);
    log::warn!("Closing client id={id} addr={address}, which is over {limit}");
    count.fetch_add(1, Relaxed);
}
