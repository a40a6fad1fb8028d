//! FAILOVER: a primary hands its role to one of its replicas.
//!
//! Invariant: writes are paused from the command until one of the two is known to be the primary.
//! Unless forced, the roles change only once the replica has the whole stream, so no write is lost.

use super::replicas::{Replica, Wants};
use super::{State, role};
use crate::runtime::pause::{Paused, Purpose};
use crate::server::{Server, now_ms};
use crate::settings::Primary;
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Error, Keyspace, Reach, Result, Scope};
use shardwell_resp::Reply;

#[derive(Default)]
pub struct Failover {
    /// Without one, the first replica that catches up.
    target: Option<(Vec<u8>, i64)>,
    deadline_ms: Option<i64>,
    is_forced: bool,
    /// Whether a task is on its way to take the next step.
    is_step_pending: bool,
}

enum Step {
    Switch(Primary),
    GiveUp,
}

impl Failover {
    fn parse(args: &mut Args, now_ms: i64) -> Result<Self> {
        let mut failover = Self::default();
        while let Some(option) = args.keyword() {
            match &*option {
                b"TIMEOUT" if failover.deadline_ms.is_none() => {
                    let timeout_ms @ 1.. = args.int()? else {
                        return Err(Error::fixed("ERR FAILOVER timeout must be greater than 0"));
                    };
                    failover.deadline_ms = Some(now_ms.saturating_add(timeout_ms));
                }
                b"TO" if failover.target.is_none() => {
                    failover.target = Some((args.bytes()?.to_vec(), args.int()?));
                }
                b"FORCE" if !failover.is_forced => failover.is_forced = true,
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(failover)
    }

    fn may_choose(&self, replica: &Replica) -> bool {
        let is_named = |(host, port): &(Vec<u8>, i64)| {
            host.eq_ignore_ascii_case(replica.ip.as_bytes()) && *port == i64::from(replica.port)
        };
        replica.wants == Wants::Psync && self.target.as_ref().is_none_or(is_named)
    }
}

pub const FAILOVER: Command = Command::new("failover", -1, failover)
    .flags(&[Admin, NoScript, Stale])
    .scope(Scope::Barrier)
    .doc(
        "6.2.0",
        "[TO host port [FORCE]] [ABORT] [TIMEOUT milliseconds]",
        "Swaps roles with a replica, without losing a write.",
    );

fn failover(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let server = Server::of(db);
    if args.remaining() == 1 && args.eat("ABORT") {
        if server.replication.lock().failover.is_none() {
            return Err(Error::fixed("ERR No failover in progress."));
        }
        abort(db, "FAILOVER ABORT");
    } else {
        let (failover, mut state) = (Failover::parse(args, db.now())?, server.replication.lock());
        if let Some(obstacle) = state.obstacle_to(&failover) {
            return Err(Error::fixed(obstacle));
        }
        log::info!("Failing over: writes are paused until a replica has caught up");
        state.failover = Some(failover);
        check(server, &mut state);
        drop(state);
        server.pause.start(db, Purpose::Failover, Paused::Writes, i64::MAX);
    }
    reply.ok();
    Ok(())
}

impl State {
    fn obstacle_to(&self, failover: &Failover) -> Option<&'static str> {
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

    fn next_step(&self) -> Option<Step> {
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

    pub(super) fn failover_state(&self) -> &'static str {
        match (&self.failover, &self.following) {
            (None, _) => "no-failover",
            (Some(_), None) => "waiting-for-sync",
            (Some(_), Some(_)) => "failover-in-progress",
        }
    }
}

/// Moves a waiting failover on, if its replica has caught up or its time is over.
pub(super) fn check(server: &Server, state: &mut State) {
    if state.next_step().is_some()
        && let Some(failover) = &mut state.failover
        && !std::mem::replace(&mut failover.is_step_pending, true)
    {
        server.submit(Reach::Barrier, Box::new(take_step));
    }
}

fn take_step(db: &mut Keyspace) {
    let mut state = Server::of(db).replication.lock();
    state.failover.iter_mut().for_each(|failover| failover.is_step_pending = false);
    let step = state.next_step();
    drop(state);
    match step {
        Some(Step::Switch(primary)) => {
            role::follow(db, primary).unwrap_or_else(|error| abort(db, &error.to_string()))
        }
        Some(Step::GiveUp) => abort(db, "no replica caught up in time"),
        None => {}
    }
}

/// Ends the failover, if this following belongs to one, now that its target has answered or failed.
pub fn conclude(server: &'static Server, following_id: u64, has_succeeded: bool) {
    let is_concerned = move || {
        let state = server.replication.lock();
        state.failover.is_some() && state.following.as_ref().is_some_and(|it| it.id == following_id)
    };
    if is_concerned() {
        server.run(Reach::Barrier, move |db| match is_concerned() {
            true if has_succeeded => end(db),
            true => abort(db, "the replica did not take over"),
            false => {}
        });
    }
}

fn abort(db: &mut Keyspace, cause: &str) {
    log::warn!("The failover is called off: {cause}");
    role::promote(db);
    end(db);
}

fn end(db: &mut Keyspace) {
    let server = Server::of(db);
    let mut state = server.replication.lock();
    state.failover = None;
    server.replication.publish(&state);
    drop(state);
    server.pause.end(db, Purpose::Failover);
}
