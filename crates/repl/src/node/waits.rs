//! WAIT and WAITAOF.
//!
//! Invariant: a wait covers its client's writes so far, and no later batch of another client. Those
//! of its own batch have their place in the stream and the log only when that commits, so the wait
//! starts then.

use super::{Action, Node};
use shardwell_engine::{Client, Error, Is, Result};
use shardwell_resp::Reply;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often the log is looked at while a client waits for it.
const SYNC_POLL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub struct Demand {
    pub replicas: i64,
    /// WAITAOF counts what is on disk, and may need this server's own log.
    pub counts_disks: bool,
    pub needs_own_log: bool,
}

#[derive(Default)]
pub(super) struct Waits {
    list: Vec<Wait>,
    has_unplaced: bool,
    /// When the owner will next settle them.
    alarm: Option<Instant>,
}

struct Wait {
    client: Arc<Client>,
    is_silent: bool,
    demand: Demand,
    is_placed: bool,
    deadline: Option<Instant>,
}

/// Who has a client's writes.
#[derive(Clone, Copy, Default)]
struct Count {
    own_log: bool,
    replicas: i64,
}

impl Demand {
    pub const NO_LOG: Error =
        Error::fixed("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.");

    fn answer(self, count: Count, reply: &mut Reply) {
        if self.counts_disks {
            reply.array(2);
            reply.int(count.own_log.into());
        }
        reply.int(count.replicas);
    }
}

impl Wait {
    fn end(&self, outcome: Result<Count, &Error>) {
        self.client.resume(|reply| match outcome {
            _ if self.is_silent => {}
            Ok(count) => self.demand.answer(count, reply),
            Err(error) => reply.error(error.as_bytes()),
        });
    }
}

impl<F: Clone> Node<F> {
    pub fn has_waits(&self) -> bool {
        !self.waits.list.is_empty()
    }

    /// Answers a client that may not block. Nobody has writes that are not yet committed.
    pub fn answer_now(
        &self,
        client: &Client,
        demand: Demand,
        is_committed: bool,
        reply: &mut Reply,
    ) {
        demand.answer(
            if is_committed { self.count(client, demand) } else { Count::default() },
            reply,
        );
    }

    /// Takes a suspended client, and resumes it later. If its batch does not commit,
    /// [`Node::place_waits`] must follow.
    pub fn wait(&mut self, client: Arc<Client>, demand: Demand, timeout: Option<Duration>) {
        let is_silent = client.mode().is(Is::RepliesOff) || client.mode().is(Is::SkippingReply);
        let deadline = timeout.and_then(|timeout| self.now.checked_add(timeout));
        self.waits.list.push(Wait { client, is_silent, demand, is_placed: false, deadline });
        self.waits.has_unplaced = true;
    }

    fn count(&self, client: &Client, demand: Demand) -> Count {
        let (offset, log_position) = client.last_write();
        // Its last write may date from before the data came from another primary.
        let offset = offset.min(self.history.last_change());
        let has_it = self.replicas.iter().filter(|replica| match demand.counts_disks {
            true => replica.has_synced(offset),
            false => replica.has_applied(offset),
        });
        let own_log = demand.counts_disks && self.log.synced >= Some(log_position);
        Count { own_log, replicas: has_it.count() as i64 }
    }

    /// Starts the new waits, now that the writes before them have committed.
    pub fn place_waits(&mut self) {
        if !std::mem::take(&mut self.waits.has_unplaced) {
            return;
        }
        self.waits.list.iter_mut().for_each(|wait| wait.is_placed = true);
        self.settle_waits();
        if self.waits.list.iter().any(|wait| wait.demand.needs_own_log) {
            self.actions.push_back(Action::SyncLog);
        }
        if self.waits.list.iter().any(|wait| wait.demand.replicas > 0) && !self.is_paused {
            self.ask_for_acks();
        }
        if self.next_due().is_some_and(|due| self.waits.alarm.is_none_or(|alarm| due < alarm)) {
            self.actions.push_back(Action::Alarm);
        }
    }

    pub(super) fn settle_waits(&mut self) {
        let mut list = std::mem::take(&mut self.waits.list);
        list.retain(|wait| {
            if !wait.is_placed {
                return true;
            }
            let (demand, count) = (wait.demand, self.count(&wait.client, wait.demand));
            let is_met = count.replicas >= demand.replicas && count.own_log >= demand.needs_own_log;
            if demand.needs_own_log && !self.log.is_on {
                wait.end(Err(&Demand::NO_LOG));
            } else if is_met || wait.deadline.is_some_and(|deadline| deadline <= self.now) {
                wait.end(Ok(count));
            } else {
                return !wait.client.is_closed();
            }
            false
        });
        self.waits.list = list;
    }

    /// Answers the waits that are out of time or have their log, and says when to call again.
    pub fn ring_alarm(&mut self) -> Option<Instant> {
        self.settle_waits();
        self.waits.alarm = self.next_due();
        self.waits.alarm
    }

    fn next_due(&self) -> Option<Instant> {
        let placed = self.waits.list.iter().filter(|wait| wait.is_placed);
        let watches_log = placed.clone().any(|wait| wait.demand.needs_own_log);
        let deadlines = placed.filter_map(|wait| wait.deadline);
        deadlines.chain(watches_log.then_some(self.now + SYNC_POLL)).min()
    }

    pub(super) fn fail_waits(&mut self, error: &Error) {
        self.waits.list.drain(..).for_each(|wait| wait.end(Err(error)));
    }

    /// CLIENT UNBLOCK. Returns whether the client was waiting.
    pub fn unblock(&mut self, client: &Client, error: Option<&Error>) -> bool {
        let Some(at) = self.waits.list.iter().position(|wait| wait.client.id == client.id) else {
            return false;
        };
        let wait = self.waits.list.swap_remove(at);
        let count = if wait.is_placed { self.count(client, wait.demand) } else { Count::default() };
        wait.end(error.map_or(Ok(count), Err));
        true
    }
}
