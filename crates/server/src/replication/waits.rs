//! The clients that are in WAIT or WAITAOF.
//!
//! Invariant: a wait covers every write up to and including those of its own batch. Those have
//! their place in the stream and the log only when the batch commits, so the wait gets its goal then.

use super::State;
use crate::observe::now_ms;
use crate::replication::Replication;
use shardwell_engine::{Client, Error, Is, Keyspace, Result};
use shardwell_resp::Reply;
use std::sync::Arc;
use std::time::Duration;

/// How often the log is looked at while a client waits for it.
const SYNC_POLL_MS: i64 = 1;
pub const NO_LOG: Error =
    Error::fixed("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.");

#[derive(Default)]
pub struct Waits {
    list: Vec<Wait>,
    has_unplaced: bool,
    /// When the clock's thread will next look.
    alarm_ms: Option<i64>,
}

struct Wait {
    client: Arc<Client>,
    is_silent: bool,
    demand: Demand,
    goal: Option<Goal>,
    deadline_ms: Option<i64>,
}

#[derive(Clone, Copy)]
pub struct Demand {
    pub replicas: i64,
    /// WAITAOF counts what is on disk, and may need this server's own log.
    pub counts_disks: bool,
    pub needs_own_log: bool,
}

#[derive(Clone, Copy)]
struct Goal {
    offset: u64,
    log_position: u64,
}

/// Who has reached a goal.
#[derive(Clone, Copy, Default)]
struct Count {
    own_log: bool,
    replicas: i64,
}

pub fn begin(
    replication: &Replication,
    db: &mut Keyspace,
    demand: Demand,
    deadline_ms: Option<i64>,
    reply: &mut Reply,
) {
    let state = &mut *replication.lock();
    if !db.may_block() {
        let count = state.count(replication, demand, state.goal(replication));
        return demand
            .answer(if db.has_uncommitted_effects() { Count::default() } else { count }, reply);
    }
    let is_silent = db.mode().is(Is::RepliesOff) || db.mode().is(Is::SkippingReply);
    state.waits.list.push(Wait {
        client: db.suspend(),
        is_silent,
        demand,
        goal: None,
        deadline_ms,
    });
    state.waits.has_unplaced = true;
    // No commit follows then.
    if !db.rules().logging {
        state.place_waits(replication);
    }
}

impl Demand {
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

impl State {
    fn goal(&self, replication: &Replication) -> Goal {
        Goal {
            offset: self.history.last_change(),
            log_position: replication.persistence.log_position(),
        }
    }

    fn count(&self, replication: &Replication, demand: Demand, goal: Goal) -> Count {
        let has_it = self.replicas.iter().filter(|replica| match demand.counts_disks {
            true => replica.has_synced(goal.offset),
            false => replica.has_applied(goal.offset),
        });
        let own_log = demand.counts_disks
            && replication.persistence.synced_position() >= Some(goal.log_position);
        Count { own_log, replicas: has_it.count() as i64 }
    }

    /// Gives new waits their goal, now that their batch has committed.
    pub(super) fn place_waits(&mut self, replication: &Replication) {
        if !std::mem::take(&mut self.waits.has_unplaced) {
            return;
        }
        let goal = self.goal(replication);
        self.waits.list.iter_mut().for_each(|wait| _ = wait.goal.get_or_insert(goal));
        self.settle_waits(replication);
        if self.waits.list.iter().any(|wait| wait.demand.needs_own_log) {
            replication.persistence.request_sync();
        }
        // Whoever pauses writes may be waiting for the offsets to meet.
        if self.waits.list.iter().any(|wait| wait.demand.replicas > 0) && !replication.pause.is_on()
        {
            self.ask_for_acks();
        }
        if let Some(due_ms) = self.waits.next_due_ms()
            && self.waits.alarm_ms.is_none_or(|alarm_ms| due_ms < alarm_ms)
        {
            replication.alarm.notify_one();
        }
    }

    /// Answers the waits that are satisfied or out of time.
    pub(super) fn settle_waits(&mut self, replication: &Replication) {
        let (mut list, now) = (std::mem::take(&mut self.waits.list), now_ms());
        list.retain(|wait| {
            let (Some(goal), demand) = (wait.goal, wait.demand) else { return true };
            let count = self.count(replication, demand, goal);
            let is_met = count.replicas >= demand.replicas && count.own_log >= demand.needs_own_log;
            if demand.needs_own_log && !replication.persistence.needs_effects() {
                wait.end(Err(&NO_LOG));
            } else if is_met || wait.deadline_ms.is_some_and(|deadline_ms| deadline_ms < now) {
                wait.end(Ok(count));
            } else {
                return !wait.client.is_closed();
            }
            false
        });
        self.waits.list = list;
    }

    pub(super) fn fail_waits(&mut self, error: &Error) {
        self.waits.list.drain(..).for_each(|wait| wait.end(Err(error)));
    }
}

impl Waits {
    fn next_due_ms(&self) -> Option<i64> {
        let watches_log = self.list.iter().any(|wait| wait.demand.needs_own_log);
        let deadlines = self.list.iter().filter_map(|wait| wait.deadline_ms?.checked_add(1));
        deadlines.chain(watches_log.then(|| now_ms() + SYNC_POLL_MS)).min()
    }
}

impl Replication {
    /// CLIENT UNBLOCK. Returns whether the client was in one of these commands.
    pub fn unblock(&self, client: &Client, error: Option<&Error>) -> bool {
        let state = &mut *self.lock();
        let Some(at) = state.waits.list.iter().position(|wait| wait.client.id == client.id) else {
            return false;
        };
        let wait = state.waits.list.swap_remove(at);
        let count = wait.goal.map(|goal| state.count(self, wait.demand, goal)).unwrap_or_default();
        wait.end(error.map_or(Ok(count), Err));
        true
    }
}

/// The thread that ends waits when their time is up, or the log has been synced.
pub fn keep_time(replication: &Replication) {
    let (alarm, mut state) = (&replication.alarm, replication.lock());
    loop {
        state.settle_waits(replication);
        state.waits.alarm_ms = state.waits.next_due_ms();
        match state.waits.alarm_ms.map(|alarm_ms| (alarm_ms - now_ms()).max(1)) {
            Some(left_ms) => _ = alarm.wait_for(&mut state, Duration::from_millis(left_ms as u64)),
            None => alarm.wait(&mut state),
        }
    }
}
