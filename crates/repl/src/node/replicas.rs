//! Serving replicas: their output, their acknowledgements and their limits.
//!
//! Invariant: the backlog keeps every byte that a listed replica has yet to take. So a replica that
//! falls too far behind must be dropped, and is, by the batch that puts it over its limit.
//!
//! A replica is named by its client's id. A call for one that is no longer listed does nothing.

use super::{Action, Node};
use crate::dialect::Dialect;
use crate::replica::{Output, Phase, Replica, Wants};
use crate::screen::Unfit;
use std::time::Instant;

pub(super) fn find<F>(replicas: &mut [Replica<F>], id: u64) -> Option<&mut Replica<F>> {
    replicas.iter_mut().find(|replica| replica.client.id == id)
}

impl<F: Clone> Node<F> {
    pub fn replica(&mut self, id: u64) -> Option<&mut Replica<F>> {
        find(&mut self.replicas, id)
    }

    /// What to send a replica, now that its last output has gone. It may fill `out`.
    pub fn next_output(&mut self, id: u64, out: &mut Vec<u8>) -> Option<Output<F>> {
        let output =
            find(&mut self.replicas, id)?.next_output(self.history.backlog(), self.now, out);
        if let Output::Finished = output {
            self.replicas.retain(|replica| replica.client.id != id);
        }
        Some(output)
    }

    /// Copies the next piece for a replica's spool to `out`, if one is due before the offset `until`.
    /// [`Replica::has_spilled`] must follow.
    pub fn next_spill(&mut self, id: u64, until: u64, out: &mut Vec<u8>) -> bool {
        let found = find(&mut self.replicas, id).zip(self.history.backlog());
        found.is_some_and(|(replica, backlog)| replica.next_spill(backlog, until, out))
    }

    /// Takes what a replica has sent.
    pub fn hear(&mut self, id: u64, bytes: &[u8]) {
        let Some(replica) = find(&mut self.replicas, id) else { return };
        let ack = match replica.acks.receive(bytes) {
            Ok(ack) => ack,
            Err(error) => return self.drop_replica(id, &error.to_string()),
        };
        if ack.is_some() && replica.ack.is_none() && replica.is_online() {
            self.evidence.confirm(replica.name(), replica.dialect);
        }
        (replica.heard, replica.ack) = (self.now, ack.or(replica.ack));
        self.settle_waits();
        self.request_step_if_due();
    }

    /// Ends the link of a replica that its screen has stopped. It cannot resume past that command.
    pub fn stop_replica(&mut self, id: u64, Unfit { command, needs }: Unfit) {
        let Some(replica) = find(&mut self.replicas, id) else { return };
        self.evidence.note_stop(replica.name(), needs, self.history.end().offset);
        let command = command.to_uppercase();
        let cause = format!(
            "the next write, with {command}, needs {needs}, and it has not shown that it is as \
             recent; it needs a full sync"
        );
        self.drop_replica(id, &cause);
    }

    pub fn drop_replica(&mut self, id: u64, cause: &str) {
        self.drop_replicas(cause, |replica| replica.client.id == id);
    }

    /// Whether this is a primary with a replica that will hold every value plain.
    pub fn has_plain_replica(&self) -> bool {
        let is_plain = |it: &Replica<F>| it.dialect != Dialect::Tool && !it.compresses;
        self.following.is_none() && self.replicas.iter().any(is_plain)
    }

    /// Values are being compressed to keep within `limit`. Replicas that were told of a higher one,
    /// or of none, are made to ask again, and resume.
    pub fn renew_inherited_limits(&mut self, limit: usize) {
        let is_outdated = |told: usize| told == 0 || told > limit;
        self.drop_replicas("it must be told of a new maxmemory", |replica| {
            replica.ack.is_some() && replica.inherited_limit.is_some_and(is_outdated)
        });
    }

    /// For a shutdown, with writes paused.
    pub fn replicas_have_caught_up(&mut self) -> bool {
        self.check_replicas();
        let last_change = self.history.last_change();
        let lags = |it: &Replica<F>| it.takes_stream() && !it.has_been_given(last_change);
        let has_laggard = self.replicas.iter().any(lags);
        if has_laggard {
            self.ask_for_acks();
        }
        !has_laggard
    }

    pub(super) fn good_replicas(&self) -> usize {
        let is_recent =
            |heard: Instant| (self.now - heard).as_secs() <= self.config.max_lag_seconds;
        self.replicas.iter().filter(|it| it.is_online() && is_recent(it.heard)).count()
    }

    /// Called for each batch that adds to the stream.
    pub(super) fn stream_has_grown(&mut self) {
        if self.config.hard_limit_bytes > 0 {
            // A replica that resumes may lack the whole backlog, so no limit is lower than that.
            let limit = self.config.hard_limit_bytes.max(self.config.backlog_bytes);
            let end = self.history.end().offset;
            self.drop_for_output(|replica| replica.unsent_bytes(end) > limit);
        }
        self.replicas.iter_mut().filter(|replica| replica.is_asleep).for_each(Replica::wake);
        self.trim();
    }

    pub(super) fn trim(&mut self) {
        let needed = self.replicas.iter().filter_map(|replica| replica.taken).min();
        self.history.trim(self.config.backlog_bytes, needed);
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
    pub(super) fn check_replicas(&mut self) {
        let (end, now, timeout) = (self.history.end().offset, self.now, self.config.timeout);
        let (soft_bytes, soft_time) = (self.config.soft_limit_bytes, self.config.soft_limit_time);
        for replica in &mut self.replicas {
            let is_over = (1..=replica.unsent_bytes(end)).contains(&soft_bytes);
            replica.over_soft_limit = is_over.then(|| replica.over_soft_limit.unwrap_or(now));
        }
        let has_lingered = |since: Instant| (now - since).as_secs() > soft_time.as_secs();
        self.drop_for_output(|replica| replica.over_soft_limit.is_some_and(has_lingered));
        self.drop_replicas("it timed out", |replica| {
            let should_stir = match replica.phase {
                Phase::AwaitingCut(_) | Phase::AwaitingFile => false,
                Phase::Transfer { .. } => true,
                Phase::Online => replica.wants == Wants::Psync,
            };
            should_stir && now - replica.heard > timeout
        });
        self.drop_replicas("it was killed", |replica| replica.client.is_closed());
    }

    fn drop_for_output(&mut self, is_over: impl Fn(&Replica<F>) -> bool) {
        self.close_replicas("it is over client-output-buffer-limit", true, is_over);
    }

    pub(super) fn drop_replicas(&mut self, cause: &str, goes: impl Fn(&Replica<F>) -> bool) {
        self.close_replicas(cause, false, goes);
        self.trim();
    }

    fn close_replicas(
        &mut self,
        cause: &str,
        is_over_limit: bool,
        goes: impl Fn(&Replica<F>) -> bool,
    ) {
        for replica in self.replicas.extract_if(.., |replica| goes(replica)) {
            log::warn!("Closing the link to the replica {}: {cause}", replica.name());
            self.actions.push_back(Action::Close { client: replica.client, is_over_limit });
        }
    }
}
