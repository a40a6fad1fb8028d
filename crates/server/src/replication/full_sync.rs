//! Replaces a replica's data with its primary's snapshot.
//!
//! Invariant: the old data goes only once the snapshot is known to be whole.

use super::Replication;
use crate::observe::{allocator, now_ms};
use crate::persistence;
use shardwell_engine::Reach;
use shardwell_persist::{Data, LoadOptions, load_rdb};
use shardwell_repl::{Cut, LinkId, Point};
use std::io::{self, Read};
use std::time::Instant;

const NAME: &str = "the primary's snapshot";

pub fn take_snapshot(
    replication: &'static Replication,
    id: LinkId,
    payload: &mut dyn Read,
    point: Point,
) -> Result<(), String> {
    let (engine, began) = (&replication.engine, Instant::now());
    let (dataset, rules) = (engine.empty_dataset(now_ms()), engine.rules());
    let options = LoadOptions { limits: rules.limits, policy: rules.policy, ..Default::default() };
    let preface =
        load_rdb(payload, NAME.as_ref(), &dataset, &options).map_err(|error| error.to_string())?;
    io::copy(payload, &mut io::sink()).map_err(|error| error.to_string())?;

    let (keys, cut) = (dataset.keys(), Cut::at(point, &preface.aux));
    if cut.db >= engine.databases {
        return Err(format!("there is no database {}: raise 'databases'", cut.db));
    }
    let data = Data { dataset, libraries: preface.libraries };
    replication.loops.run(Reach::Barrier, move |db| {
        if replication.lock().link(id).is_none() {
            db.dispose(Box::new(data));
            return Err("the link has been replaced".to_owned());
        }
        persistence::install(replication.persistence, db, data)?;
        replication.in_barrier(db, |node| node.link(id).map(|mut it| it.replace_data(Some(cut))));
        Ok(())
    })?;
    let seconds = began.elapsed().as_secs_f64();
    log::info!("Loaded {keys} keys from the primary in {seconds:.3} seconds");
    allocator::release_unused();
    Ok(())
}
