//! A primary with one replica of its own kind.

use std::time::Instant;

use anyhow::{Result, ensure};
use shardwell_rig::{Client, Server};

use super::{Figure, ONE_CORE, Scenario, lower, per_cpu_second};
use crate::load::{Keys, Load, only, set_line};
use crate::trial::{Layout, MILLION, Trial, VALUE_BYTES, peak_until, resting_bytes, time_until};

const NO_DELAY: &str = "--repl-diskless-sync-delay 0";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("full-sync-5m", Layout::Shared, full_sync).long(),
        Scenario::new("set-with-replica", ONE_CORE, set_with_replica),
    ]
}

fn follow(replica: &Server, primary: &Server) -> Client {
    let mut client = replica.client();
    client.must(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    client
}

fn is_linked(replica: &mut Client) -> bool {
    replica.call("INFO replication").text().contains("master_link_status:up")
}

fn full_sync(trial: &Trial) -> Result<Vec<Figure>> {
    let (primary, replica) = (trial.start(NO_DELAY), trial.start_second(""));
    let keys = trial.scaled(5 * MILLION);
    trial.fill(&primary, keys, "")?;
    let before = resting_bytes(&primary);
    let writes = trial.probe(only(&set_line(""), VALUE_BYTES), 50_000.0);
    let writes =
        Load { keys: Keys::Uniform(keys), pipeline: 50, ..writes }.start(primary.port())?;
    let mut client = follow(&replica, &primary);
    let (seconds, peak) = peak_until(&primary, "the link is up", || is_linked(&mut client))?;
    writes.stop()?;
    ensure!(client.call("DBSIZE") == keys as i64, "the replica lacks keys");
    Ok(vec![
        lower("sync time, s", seconds),
        lower("primary's peak over resting memory", peak / before),
    ])
}

fn set_with_replica(trial: &Trial) -> Result<Vec<Figure>> {
    let (primary, replica) = (trial.start(NO_DELAY), trial.start_second(""));
    trial.fill(&primary, trial.scaled(MILLION), "")?;
    let mut link = follow(&replica, &primary);
    time_until("the link is up", || is_linked(&mut link))?;
    let mut client = primary.client();
    let mut caught_up = || client.pipeline(["INCR mark", "WAIT 1 30000"])[1] == 1;
    ensure!(caught_up(), "the replica does not follow");

    // The replica shares the load's core, so it gets to catch up between bursts.
    let load = trial.load(only(&set_line(""), VALUE_BYTES), 16);
    let burst = Load { operations: 300_000, spin: false, ..load };
    let (start, before, mut operations) = (Instant::now(), primary.cpu_seconds(), 0);
    while start.elapsed() < trial.duration {
        operations += burst.run(primary.port())?.operations;
        ensure!(caught_up(), "the replica fell behind");
    }
    Ok(per_cpu_second(operations as f64 / (primary.cpu_seconds() - before)))
}
