//! `redis-benchmark` itself with its defaults, on the same two cores as the server.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use shardwell_rig::Peer;

use super::{Figure, Scenario, higher};
use crate::trial::{Layout, Trial};

const TESTS: &str = "ping_inline ping_mbulk set get incr lpush rpush lpop rpop sadd hset spop zadd \
    zpopmin lrange_100 lrange_300 lrange_500 lrange_600 mset xadd";
/// The default of `--seconds` then gives the tool's own default.
const REQUESTS_PER_SECOND: f64 = 50_000.0;

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |test: &'static str| {
        let name = format!("stock-{}", test.replace('_', "-"));
        Scenario::new(name, Layout::Shared, move |trial| run(trial, test))
    };
    TESTS.split(' ').map(scenario).collect()
}

fn run(trial: &Trial, test: &str) -> Result<Vec<Figure>> {
    let server = trial.start("");
    let requests = (REQUESTS_PER_SECOND * trial.duration.as_secs_f64()).ceil();
    // In a whole run, the pops find what earlier tests have pushed.
    if let "lpop" | "rpop" = test {
        server.client().must(format!("RPUSH mylist{}", " xxx".repeat(requests as usize)));
    }
    let output = Command::new("taskset")
        .args(["-c", &format!("{},{}", trial.cores[0].id, trial.cores[1].id)])
        .arg(Peer::Redis88.program("redis-benchmark"))
        .args(["--csv", "-t", test, "-n", &requests.to_string(), "-p", &server.port().to_string()])
        .output()
        .context("cannot run taskset")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // The last row is the test's own, with the rate after its name.
    let table = String::from_utf8_lossy(&output.stdout);
    let rate = table.lines().last().and_then(|row| row.split("\",\"").nth(1)?.parse().ok());
    Ok(vec![higher("ops per second", rate.context("redis-benchmark gave no rate")?)])
}
