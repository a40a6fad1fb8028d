//! Resident memory, less that of the empty server.

use anyhow::Result;
use shardwell_rig::Server;

use super::{Figure, ONE_CORE, Scenario, lower};
use crate::load::{Load, only, set_line};
use crate::trial::{Layout, MILLION, Trial, VALUE_BYTES, resting_bytes};

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = vec![
        Scenario::new("keys", Layout::Shared, |trial| strings(trial, &trial.start(""), "")).long(),
        Scenario::new("keys-with-ttl", Layout::Shared, |trial| {
            strings(trial, &trial.start(""), "EX 3600")
        })
        .long(),
        Scenario::new("idle-connections", Layout::Shared, idle_connections).long(),
        Scenario::new("growth", ONE_CORE, growth).long(),
    ];
    // Each `#` is an element's number.
    for (small, large, command, element) in [
        ("small-hashes", "large-hash", "HSET", "field:# value:#"),
        ("small-sets", "large-set", "SADD", "member:#"),
        ("small-zsets", "large-zset", "ZADD", "# member:#"),
        ("small-lists", "large-list", "RPUSH", "item:#"),
    ] {
        let ten = (0..10).map(|number| element.replace('#', &number.to_string()));
        let many = format!("{command} key:{{n}} {}", ten.collect::<Vec<_>>().join(" "));
        let one = format!("{command} key {}", element.replacen('#', "{n}", 1).replace('#', "{1}"));
        scenarios.push(collections(small, many, 100_000, "bytes per key of 10 elements"));
        scenarios.push(collections(large, one, MILLION, "bytes per element"));
    }
    scenarios
}

fn collections(name: &str, line: String, count: u64, label: &'static str) -> Scenario {
    Scenario::new(name, Layout::Shared, move |trial| {
        let (server, count) = (trial.start(""), trial.scaled(count));
        let empty = server.resident_bytes() as f64;
        trial.sweep(only(&line, 0), 0, count).run(server.port())?;
        Ok(vec![lower(label, (resting_bytes(&server) - empty) / count as f64)])
    })
}

/// Bytes per key at each of these sizes, and the worst wait in milliseconds on the way.
fn grow(
    trial: &Trial,
    server: &Server,
    options: &str,
    sizes: &[u64],
    pipeline: usize,
) -> Result<(Vec<f64>, f64)> {
    let empty = server.resident_bytes() as f64;
    let (mut keys, mut figures, mut worst_ms) = (0, Vec::new(), 0.0_f64);
    for size in sizes.iter().map(|&size| trial.scaled(size)) {
        let sweep = trial.sweep(only(&set_line(options), VALUE_BYTES), keys, size);
        let report = Load { pipeline, ..sweep }.run(server.port())?;
        (keys, worst_ms) = (size, worst_ms.max(report.latency_ms(100.0)));
        figures.push((resting_bytes(server) - empty) / keys as f64);
    }
    Ok((figures, worst_ms))
}

/// A mean over one doubling, since a table's share depends on how recently it grew.
pub fn strings(trial: &Trial, server: &Server, options: &str) -> Result<Vec<Figure>> {
    let sizes = [MILLION, 4 * MILLION / 3, 5 * MILLION / 3];
    let (figures, _) = grow(trial, server, options, &sizes, 64)?;
    Ok(vec![lower("bytes per key", figures.iter().sum::<f64>() / figures.len() as f64)])
}

fn growth(trial: &Trial) -> Result<Vec<Figure>> {
    let (server, sizes) = (trial.start(""), [1, 2, 5, 10, 20].map(|count| count * MILLION));
    let (figures, worst_ms) = grow(trial, &server, "", &sizes, 32)?;
    // Nothing grows now, so what remains of the worst wait is the host's.
    let (_, resting_ms) = grow(trial, &server, "", &sizes[4..], 32)?;
    let extreme = |pick: fn(f64, f64) -> f64| figures.iter().copied().fold(figures[0], pick);
    Ok(vec![
        lower("bytes per key at 1M keys", figures[0]),
        lower("bytes per key at 20M keys", figures[4]),
        lower("most over least bytes per key", extreme(f64::max) / extreme(f64::min)),
        lower("worst wait, ms", worst_ms),
        lower("worst wait when all are set again, ms", resting_ms),
    ])
}

fn idle_connections(trial: &Trial) -> Result<Vec<Figure>> {
    let (server, count) = (trial.start("--maxclients 11000"), trial.scaled(10_000));
    let empty = server.resident_bytes() as f64;
    let mut clients: Vec<_> = (0..count).map(|_| server.client()).collect();
    for client in &mut clients {
        client.must("PING");
    }
    Ok(vec![lower("bytes per connection", (resting_bytes(&server) - empty) / count as f64)])
}
