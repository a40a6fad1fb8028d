//! FAILOVER: a primary hands its role to one of its replicas.
//!
//! Invariant: the owner keeps writes paused while a failover runs, which is until one of the two is
//! known to be the primary. Unless forced, the roles change only once the replica has the whole
//! stream, so no write is lost.

use super::Node;
use crate::following::Address;
use crate::replica::{Replica, Wants};
use shardwell_engine::{Error, Result};
use std::time::{Duration, Instant};

/// The arguments of FAILOVER.
#[derive(Default)]
pub struct Failover {
    /// A host and a port. Without one, the first replica that catches up.
    pub target: Option<(Vec<u8>, i64)>,
    pub timeout: Option<Duration>,
    pub is_forced: bool,
}

pub(super) struct Running {
    request: Failover,
    began: Instant,
    /// Whether the target took over, once that is known.
    outcome: Option<bool>,
}

pub(super) enum Step {
    Switch(Address),
    Finish,
    Abort(&'static str),
}

impl Failover {
    fn may_choose<F>(&self, replica: &Replica<F>) -> bool {
        let is_named = |(host, port): &(Vec<u8>, i64)| {
            host.eq_ignore_ascii_case(replica.ip.as_bytes()) && *port == i64::from(replica.port)
        };
        replica.wants == Wants::Psync && self.target.as_ref().is_none_or(is_named)
    }
}

impl<F: Clone> Node<F> {
    pub fn is_failing_over(&self) -> bool {
        self.failover.is_some()
    }

    /// Only a barrier may call this.
    pub fn begin_failover(&mut self, request: Failover) -> Result<()> {
        if let Some(obstacle) = self.obstacle_to(&request) {
            return Err(Error::fixed(obstacle));
        }
        log::info!("Failing over: writes are paused until a replica has caught up");
        self.failover = Some(Running { request, began: self.now, outcome: None });
        self.request_step_if_due();
        Ok(())
    }

    /// Leaves this server the primary. Only a barrier may call this.
    pub fn abort_failover(&mut self, cause: &str) -> Result<()> {
        self.failover.take().ok_or(Error::fixed("ERR No failover in progress."))?;
        log::warn!("The failover is called off: {cause}");
        self.promote();
        Ok(())
    }

    fn obstacle_to(&self, request: &Failover) -> Option<&'static str> {
        let chosen = self.replicas.iter().rfind(|replica| request.may_choose(replica));
        let is_named = request.target.is_some();
        Some(match () {
            () if self.failover.is_some() => "ERR FAILOVER already in progress.",
            () if self.following.is_some() => "ERR FAILOVER is not valid when server is a replica.",
            () if self.replicas.is_empty() => "ERR FAILOVER requires connected replicas.",
            () if request.is_forced && !(is_named && request.timeout.is_some()) => {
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

    pub(super) fn next_failover_step(&self) -> Option<Step> {
        let Running { request, began, outcome } = self.failover.as_ref()?;
        if self.following.is_some() {
            let refused = Step::Abort("the replica did not take over");
            return outcome.map(|has_succeeded| if has_succeeded { Step::Finish } else { refused });
        }
        let end = self.history.end().offset;
        if let Some(ready) =
            self.replicas.iter().find(|it| request.may_choose(it) && it.has_applied(end))
        {
            return Some(Step::Switch(Address { host: ready.ip.clone(), port: ready.port }));
        }
        request.timeout.filter(|timeout| self.now - *began >= *timeout)?;
        Some(match request.target.as_ref().filter(|_| request.is_forced) {
            Some((host, port)) => {
                Step::Switch(Address { host: host.escape_ascii().to_string(), port: *port as u16 })
            }
            None => Step::Abort("no replica caught up in time"),
        })
    }

    pub(super) fn advance_failover(&mut self) {
        match self.next_failover_step() {
            Some(Step::Switch(primary)) => self.follow(primary),
            Some(Step::Finish) => self.failover = None,
            Some(Step::Abort(cause)) => _ = self.abort_failover(cause),
            None => {}
        }
    }

    /// The primary has answered PSYNC, or the link has ended. Only the first counts.
    pub(super) fn conclude_failover(&mut self, has_succeeded: bool) {
        self.failover.iter_mut().for_each(|it| _ = it.outcome.get_or_insert(has_succeeded));
        self.request_step_if_due();
    }
}
