//! FAILOVER: a primary hands its role to one of its replicas.
//!
//! Invariant: writes are paused from the command until one of the two is known to be the primary.
//! Unless forced, the roles change only once the replica has the whole stream, so no write is lost.

use super::replicas::{Replica, Wants};
use super::{State, role};
use crate::net::pause::Purpose;
use crate::observe::now_ms;
use crate::replication::Replication;
use crate::settings::Primary;
use shardwell_engine::{Keyspace, Reach};

#[derive(Default)]
pub struct Failover {
    /// Without one, the first replica that catches up.
    pub target: Option<(Vec<u8>, i64)>,
    pub deadline_ms: Option<i64>,
    pub is_forced: bool,
    /// Whether a task is on its way to take the next step.
    pub(super) is_step_pending: bool,
}

pub(super) enum Step {
    Switch(Primary),
    GiveUp,
}

impl Failover {
    fn may_choose(&self, replica: &Replica) -> bool {
        let is_named = |(host, port): &(Vec<u8>, i64)| {
            host.eq_ignore_ascii_case(replica.ip.as_bytes()) && *port == i64::from(replica.port)
        };
        replica.wants == Wants::Psync && self.target.as_ref().is_none_or(is_named)
    }
}

impl State {
    pub(super) fn obstacle_to(&self, failover: &Failover) -> Option<&'static str> {
        let chosen = self.replicas.iter().rfind(|replica| failover.may_choose(replica));
        let is_named = failover.target.is_some();
        Some(match () {
            () if self.failover.is_some() => "ERR FAILOVER already in progress.",
            () if self.following.is_some() => "ERR FAILOVER is not valid when server is a replica.",
            () if self.replicas.is_empty() => "ERR FAILOVER requires connected replicas.",
            () if failover.is_forced && !(is_named && failover.deadline_ms.is_some()) => {
                "ERR FAILOVER with force option requires both a timeout and target HOST and IP."
            }
            () if is_named && chosen.is_none() => {
                "ERR FAILOVER target HOST and PORT is not a replica."
            }
            () if is_named && !chosen.is_some_and(Replica::is_online) => {
                "ERR FAILOVER target replica is not online."
            }
            () => return None,
        })
    }

    pub(super) fn next_step(&self) -> Option<Step> {
        let failover = self.failover.as_ref().filter(|_| self.following.is_none())?;
        let end = self.history.end().offset;
        if let Some(ready) =
            self.replicas.iter().find(|it| failover.may_choose(it) && it.has_applied(end))
        {
            return Some(Step::Switch(Primary { host: ready.ip.clone(), port: ready.port }));
        }
        failover.deadline_ms.filter(|deadline_ms| *deadline_ms <= now_ms())?;
        Some(match failover.target.as_ref().filter(|_| failover.is_forced) {
            Some((host, port)) => {
                Step::Switch(Primary { host: host.escape_ascii().to_string(), port: *port as u16 })
            }
            None => Step::GiveUp,
        })
    }

    pub fn failover_state(&self) -> &'static str {
        match (&self.failover, &self.following) {
            (None, _) => "no-failover",
            (Some(_), None) => "waiting-for-sync",
            (Some(_), Some(_)) => "failover-in-progress",
        }
    }
}

/// Ends the failover, if this following belongs to one, now that its target has answered or failed.
pub fn conclude(replication: &'static Replication, following_id: u64, has_succeeded: bool) {
    let is_concerned = move || {
        let state = replication.lock();
        state.failover.is_some() && state.following.as_ref().is_some_and(|it| it.id == following_id)
    };
    if is_concerned() {
        replication.loops.run(Reach::Barrier, move |db| match is_concerned() {
            true if has_succeeded => end(replication, db),
            true => abort(replication, db, "the replica did not take over"),
            false => {}
        });
    }
}

pub fn abort(replication: &Replication, db: &mut Keyspace, cause: &str) {
    log::warn!("The failover is called off: {cause}");
    role::promote(replication, db);
    end(replication, db);
}

fn end(replication: &Replication, db: &mut Keyspace) {
    let mut state = replication.lock();
    state.failover = None;
    replication.publish(&state);
    drop(state);
    replication.pause.end(db, Purpose::Failover);
}
