//! What a server knows of its replicas.
//!
//! Invariant: the backlog keeps every byte that a listed replica has yet to take. So a replica that
//! falls too far behind must be dropped, and is, by the batch that puts it over its limit.

use super::State;
use crate::net::peer::Peer;
use crate::replication::Replication;
use mio::Waker;
use shardwell_engine::Client;
use shardwell_repl::Ack;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// What a connection asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wants {
    /// PSYNC: the stream, which it acknowledges.
    Psync,
    /// SYNC: the stream, in silence.
    Sync,
    /// `redis-cli --rdb`.
    Snapshot,
    /// `redis-cli --functions-rdb`: a snapshot without keys.
    Keyless { has_functions: bool },
}

pub enum Phase {
    AwaitingCut,
    AwaitingFile,
    /// The snapshot, which several replicas may share, and its length.
    Transfer(Arc<File>, u64),
    Online,
}

pub struct Replica {
    pub client: Arc<Client>,
    /// Where it says that it listens.
    pub ip: String,
    pub port: u16,
    pub wants: Wants,
    /// Whether it sent PSYNC, and so expects to be told where its snapshot lies.
    pub expects_point: bool,
    pub phase: Phase,
    /// Lines that go out before anything else.
    pub notice: Vec<u8>,
    /// How much of the stream has left the backlog for it, once it has a place there.
    pub taken: Option<u64>,
    /// The part of that which waits on disk, or in its thread's buffer.
    pub held_bytes: u64,
    pub ack: Option<Ack>,
    /// Its last sign of life.
    pub heard: Instant,
    pub over_soft_limit: Option<Instant>,
    /// Wakes its thread, and whether that is needed for new bytes to be noticed.
    pub waker: Option<Arc<Waker>>,
    pub is_asleep: bool,
}

impl Replica {
    pub fn name(&self) -> String {
        format!("{}:{}", self.ip, self.port)
    }

    pub fn takes_stream(&self) -> bool {
        matches!(self.wants, Wants::Psync | Wants::Sync)
    }

    pub fn is_online(&self) -> bool {
        matches!(self.phase, Phase::Online) && !self.client.is_closed()
    }

    pub fn has_applied(&self, offset: u64) -> bool {
        self.is_online() && self.ack.is_some_and(|ack| ack.applied >= offset)
    }

    pub fn has_synced(&self, offset: u64) -> bool {
        self.is_online() && self.ack.is_some_and(|ack| ack.synced >= Some(offset))
    }

    /// As `has_applied`, but for a replica that never says so, it is enough to have sent the bytes.
    pub fn has_been_given(&self, offset: u64) -> bool {
        let was_sent = self.is_online() && self.held_bytes == 0 && self.taken >= Some(offset);
        self.has_applied(offset) || self.wants == Wants::Sync && was_sent
    }

    pub fn applied(&self) -> u64 {
        self.ack.map_or(0, |ack| ack.applied)
    }

    pub fn wake(&mut self) {
        self.is_asleep = false;
        // If this fails, the thread wakes within a second anyway.
        self.waker.iter().for_each(|waker| _ = waker.wake());
    }

    fn unsent_bytes(&self, end: u64) -> u64 {
        self.taken.map_or(0, |taken| end - taken) + self.held_bytes
    }
}

impl State {
    pub fn good_replicas(&self) -> usize {
        let is_recent = |it: &Replica| it.heard.elapsed().as_secs() <= self.tuning.max_lag_seconds;
        self.replicas.iter().filter(|it| it.is_online() && is_recent(it)).count()
    }

    /// Called for each batch that adds to the stream.
    pub(super) fn stream_has_grown(&mut self, replication: &Replication) {
        let end = self.history.end().offset;
        let (limit, backlog_bytes) = (self.tuning.output_limit, self.tuning.backlog_bytes);
        // A replica that resumes may lack the whole backlog, so no limit is lower than that.
        let is_over = |replica: &Replica| {
            limit.hard_bytes > 0 && replica.unsent_bytes(end) > limit.hard_bytes.max(backlog_bytes)
        };
        if self.replicas.iter().any(is_over) {
            self.drop_for_output(replication, is_over);
        }
        self.replicas.iter_mut().filter(|replica| replica.is_asleep).for_each(Replica::wake);
        self.trim();
    }

    pub(super) fn trim(&mut self) {
        let needed = self.replicas.iter().filter_map(|replica| replica.taken).min();
        self.history.trim(self.tuning.backlog_bytes, needed);
    }

    /// Has replicas say at once how far they have come.
    pub(super) fn ask_for_acks(&mut self) {
        // A replica adds nothing to its primary's stream, and a failover needs it to stand still.
        let may_add = self.following.is_none() && self.failover.is_none();
        let is_asked = self.asked_at == Some(self.history.end().offset);
        if may_add && !is_asked && self.replicas.iter().any(|it| it.wants == Wants::Psync) {
            self.history.ask_for_acks();
            self.asked_at = Some(self.history.end().offset);
            self.replicas.iter_mut().for_each(Replica::wake);
        }
    }

    /// Applies the limits that only time can breach, and forgets replicas that have been killed.
    pub fn check_replicas(&mut self, replication: &Replication) {
        let (end, tuning) = (self.history.end().offset, self.tuning);
        let limit = tuning.output_limit;
        for replica in &mut self.replicas {
            let unsent = replica.unsent_bytes(end);
            Peer::of(&replica.client).output_bytes.store(unsent as usize, Relaxed);
            replica.over_soft_limit = (1..=unsent)
                .contains(&limit.soft_bytes)
                .then(|| replica.over_soft_limit.unwrap_or_else(Instant::now));
        }
        let has_lingered = |since: Instant| since.elapsed().as_secs() > limit.soft_seconds;
        self.drop_for_output(replication, |replica| {
            replica.over_soft_limit.is_some_and(has_lingered)
        });
        self.drop_replicas(replication, "it timed out", |replica| {
            let should_stir = match replica.phase {
                Phase::AwaitingCut | Phase::AwaitingFile => false,
                Phase::Transfer(..) => true,
                Phase::Online => replica.wants == Wants::Psync,
            };
            should_stir && replica.heard.elapsed() > tuning.timeout
        });
        self.drop_replicas(replication, "it was killed", |replica| replica.client.is_closed());
        replication.publish(self);
    }

    fn drop_for_output(&mut self, replication: &Replication, is_over: impl Fn(&Replica) -> bool) {
        let dropped =
            self.drop_replicas(replication, "it is over client-output-buffer-limit", is_over);
        replication.clients.stats.over_output_limit.fetch_add(dropped as u64, Relaxed);
    }

    /// Returns how many there were.
    pub(super) fn drop_replicas(
        &mut self,
        replication: &Replication,
        cause: &str,
        goes: impl Fn(&Replica) -> bool,
    ) -> usize {
        let before = self.replicas.len();
        for replica in self.replicas.extract_if(.., |replica| goes(replica)) {
            log::warn!("Closing the link to the replica {}: {cause}", replica.name());
            replication.clients.kill(&replica.client);
        }
        self.trim();
        before - self.replicas.len()
    }
}
