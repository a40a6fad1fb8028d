//! Closes connections that hold too much, or have been silent too long.
//!
//! Invariant: a client's buffers cost that client its connection, never the cache its keys.

use super::EventLoop;
use super::slots::note_dismissal;
use crate::net::connection::{Connection, Parked};
use crate::settings::Settings;
use shardwell_engine::Is;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Spans of a batch are 32 bits wide, whatever `client-query-buffer-limit` allows.
const MAX_QUERY_BYTES: usize = 3 << 30;
/// Until it has logged in, a client may hold only this much of requests, and of replies.
const UNAUTHENTICATED_BYTES: usize = 1 << 20;

/// The most that a connection's replies may take before it is closed, or zero.
#[inline]
pub(super) fn output_limit(settings: &Settings, connection: &Connection) -> usize {
    let (own, of_all) =
        (hard_limit(settings, connection), settings.maxmemory_clients.bytes(settings.maxmemory));
    let counts = of_all > 0 && !connection.peer().no_evict.load(Relaxed);
    (if counts && !(1..of_all).contains(&own) { of_all } else { own }) as usize
}

fn hard_limit(settings: &Settings, connection: &Connection) -> u64 {
    let limits = &settings.client_output_buffer_limit;
    if connection.session.mode().is(Is::Subscribed) { limits.pubsub } else { limits.normal }
        .hard_bytes
}

impl EventLoop {
    /// Closes a connection whose replies went over [`output_limit`] while they were being made.
    pub(super) fn dismiss_overflowed(&mut self, token: usize) {
        let (settings, stats) = (&self.settings, &self.runtime.clients.stats);
        let Some(connection) = self.slots.get_mut(token) else { return };
        if output_limit(settings, connection) as u64 == hard_limit(settings, connection) {
            self.dismiss(token, &stats.over_output_limit, "client-output-buffer-limit");
        } else {
            self.dismiss(token, &stats.evicted, "maxmemory-clients");
        }
    }

    /// Counts a connection's buffers, and closes whoever is over a limit.
    pub(super) fn enforce_limits(&mut self, token: usize) {
        let Some(connection) = self.slots.get_mut(token) else { return };
        let (query_bytes, output_bytes) = (connection.query_bytes(), connection.output.bytes());
        connection.peer().query_bytes.store(query_bytes, Relaxed);
        connection.peer().output_bytes.store(output_bytes, Relaxed);
        let counted = std::mem::replace(&mut connection.counted_bytes, query_bytes + output_bytes);
        self.handle.buffer_bytes.fetch_add(connection.counted_bytes.wrapping_sub(counted), Relaxed);

        let (mode, limits) = (connection.session.mode(), &self.settings.client_output_buffer_limit);
        let limit = if mode.is(Is::Subscribed) { limits.pubsub } else { limits.normal };
        let is_over = |limit: u64| (1..=output_bytes as u64).contains(&limit);
        connection.over_soft_limit_ms =
            is_over(limit.soft_bytes).then(|| connection.over_soft_limit_ms.unwrap_or(self.now_ms));
        let has_lingered = |since_ms: i64| {
            (self.now_ms - since_ms).max(0) as u64 > limit.soft_seconds.saturating_mul(1000)
        };
        let most_bytes =
            if mode.is(Is::Unauthenticated) { UNAUTHENTICATED_BYTES } else { usize::MAX };

        if query_bytes
            > self.settings.client_query_buffer_limit.min(MAX_QUERY_BYTES).min(most_bytes)
        {
            self.dismiss(
                token,
                &self.runtime.clients.stats.over_query_limit,
                "client-query-buffer-limit",
            );
        } else if is_over(limit.hard_bytes)
            || connection.over_soft_limit_ms.is_some_and(has_lingered)
            || output_bytes > most_bytes
        {
            self.dismiss(
                token,
                &self.runtime.clients.stats.over_output_limit,
                "client-output-buffer-limit",
            );
        } else if query_bytes + output_bytes > counted {
            self.evict_clients();
        }
    }

    /// While all clients together are over `maxmemory-clients`, the one that holds most goes.
    pub(super) fn evict_clients(&mut self) {
        let limit = self.settings.maxmemory_clients.bytes(self.settings.maxmemory) as usize;
        let loops = &self.runtime.loops;
        while limit > 0
            && loops.iter().map(|handle| handle.buffer_bytes.load(Relaxed)).sum::<usize>() > limit
        {
            let may_go = |connection: &Connection| {
                !connection.peer().no_evict.load(Relaxed)
                    && !connection.session.client().is_closed()
            };
            let sizes = self
                .slots
                .iter()
                .filter(|(_, connection)| may_go(connection))
                .map(|(token, connection)| (connection.counted_bytes, token));
            let (bytes, token) = sizes.max().unwrap_or_default();
            self.handle.largest_buffer_bytes.store(bytes, Relaxed);
            // Another loop's figure may be stale, but never exceeds what that loop holds now.
            let largest = |handle: &super::LoopHandle| {
                handle.largest_buffer_bytes.load(Relaxed).min(handle.buffer_bytes.load(Relaxed))
            };
            if bytes == 0 || loops.iter().any(|handle| largest(handle) > bytes) {
                return;
            }
            self.dismiss(token, &self.runtime.clients.stats.evicted, "maxmemory-clients");
        }
    }

    /// Applies the limits that only time can breach.
    pub(super) fn sweep_connections(&mut self) {
        let silent_since_ms = self.now_ms.saturating_sub(self.settings.timeout as i64 * 1000);
        let is_silent = |connection: &Connection| {
            let mode = connection.session.mode();
            self.settings.timeout > 0
                && connection.peer().active_ms.load(Relaxed) < silent_since_ms
                && !connection.is_queued
                && connection.session.is_idle()
                && connection.parked == Parked::No
                && !mode.is(Is::Subscribed)
                && !mode.is(Is::Monitor)
        };
        if self.settings.timeout == 0 && self.handle.buffer_bytes.load(Relaxed) == 0 {
            return;
        }
        let due = self.slots.iter().filter(|(_, connection)| {
            connection.over_soft_limit_ms.is_some() || is_silent(connection)
        });
        for (token, is_silent) in
            due.map(|(token, connection)| (token, is_silent(connection))).collect::<Vec<_>>()
        {
            if is_silent { self.close(token) } else { self.attend(token) }
        }
    }

    fn dismiss(&mut self, token: usize, count: &AtomicU64, limit: &str) {
        let Some(connection) = self.slots.get_mut(token) else { return };
        note_dismissal(connection, count, limit);
        connection.session.client().close();
        self.handle.buffer_bytes.fetch_sub(std::mem::take(&mut connection.counted_bytes), Relaxed);
        if !connection.session.is_in_batch() {
            self.close(token);
        }
    }
}
