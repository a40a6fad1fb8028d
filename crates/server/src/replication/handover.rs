//! Starts a failover, and switches roles once its replica is ready.

use super::failover::{Failover, Step, abort};
use super::{State, uplink};
use crate::net::pause::{Paused, Purpose};
use crate::replication::Replication;
use shardwell_engine::{Error, Keyspace, Reach, Result};

/// Only a barrier may call this.
pub fn begin(
    replication: &'static Replication,
    db: &mut Keyspace,
    failover: Failover,
) -> Result<()> {
    let mut state = replication.lock();
    if let Some(obstacle) = state.obstacle_to(&failover) {
        return Err(Error::fixed(obstacle));
    }
    log::info!("Failing over: writes are paused until a replica has caught up");
    state.failover = Some(failover);
    check(replication, &mut state);
    drop(state);
    replication.pause.start(db, Purpose::Failover, Paused::Writes, i64::MAX);
    Ok(())
}

/// Moves a waiting failover on, if its replica has caught up or its time is over.
pub(super) fn check(replication: &'static Replication, state: &mut State) {
    if state.next_step().is_some()
        && let Some(failover) = &mut state.failover
        && !std::mem::replace(&mut failover.is_step_pending, true)
    {
        replication.loops.submit(Reach::Barrier, Box::new(move |db| take_step(replication, db)));
    }
}

fn take_step(replication: &'static Replication, db: &mut Keyspace) {
    let mut state = replication.lock();
    state.failover.iter_mut().for_each(|failover| failover.is_step_pending = false);
    let step = state.next_step();
    drop(state);
    match step {
        Some(Step::Switch(primary)) => uplink::follow(replication, db, primary)
            .unwrap_or_else(|error| abort(replication, db, &error.to_string())),
        Some(Step::GiveUp) => abort(replication, db, "no replica caught up in time"),
        None => {}
    }
}
