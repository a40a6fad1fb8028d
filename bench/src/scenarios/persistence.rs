//! Snapshots and the append-only log.

use std::time::Instant;

use anyhow::{Result, ensure};
use shardwell_rig::{Client, Server};

use super::{Figure, ONE_CORE, Scenario, lower, per_cpu_second};
use crate::load::{Keys, Load, get_and_set, only, set_line};
use crate::trial::{
    Layout, MILLION, Trial, VALUE_BYTES, efficiency, peak_until, resting_bytes, time_until,
};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("snapshot-1m", Layout::Shared, |trial| save_and_load(trial, MILLION)),
        Scenario::new("snapshot-10m", Layout::Shared, |trial| save_and_load(trial, 10 * MILLION))
            .long(),
        Scenario::new("snapshot-memory", Layout::Shared, memory_while_saving).long(),
        Scenario::new("everysec", ONE_CORE, |trial| {
            let server = trial.start("--appendonly yes --auto-aof-rewrite-percentage 0");
            trial.fill(&server, trial.scaled(MILLION), "")?;
            let load = trial.load(only(&set_line(""), VALUE_BYTES), 16);
            Ok(per_cpu_second(efficiency(&server, &load)?.0))
        }),
    ]
}

fn begin_saving(server: &Server) -> Client {
    let mut client = server.client();
    client.must("BGSAVE");
    client
}

fn has_saved(client: &mut Client) -> bool {
    client.call("INFO persistence").text().contains("rdb_bgsave_in_progress:0")
}

fn save_and_load(trial: &Trial, keys: u64) -> Result<Vec<Figure>> {
    // Redis notices that its child has finished on its timer.
    let (mut server, keys) = (trial.start("--hz 100"), trial.scaled(keys));
    trial.fill(&server, keys, "")?;
    let probe = trial.probe(get_and_set(50, VALUE_BYTES, ""), 1000.0);
    let probe = Load { keys: Keys::Uniform(keys), ..probe }.start(server.port())?;
    let start = Instant::now();
    let mut client = begin_saving(&server);
    time_until("the snapshot is saved", || has_saved(&mut client))?;
    let (saving, stall_ms) = (start.elapsed(), probe.stop()?.latency_ms(100.0));

    server.kill();
    let start = Instant::now();
    server.restart();
    let loading = start.elapsed();
    ensure!(server.client().call("DBSIZE") == keys as i64, "the snapshot lost keys");
    Ok(vec![
        lower("worst wait during BGSAVE, ms", stall_ms),
        lower("save time, s", saving.as_secs_f64()),
        lower("load time, s", loading.as_secs_f64()),
    ])
}

fn memory_while_saving(trial: &Trial) -> Result<Vec<Figure>> {
    let (server, keys) = (trial.start(""), trial.scaled(3 * MILLION));
    trial.fill(&server, keys, "")?;
    let before = resting_bytes(&server);
    let writes = trial.load(only(&set_line(""), VALUE_BYTES), 16).untimed();
    let writes = Load { keys: Keys::Uniform(keys), ..writes }.start(server.port())?;
    let mut client = begin_saving(&server);
    let (_, peak) = peak_until(&server, "the snapshot is saved", || has_saved(&mut client))?;
    writes.stop()?;
    Ok(vec![lower("peak over resting memory", peak / before)])
}
