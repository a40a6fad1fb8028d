//! Expiry, invalidation, eviction, and how much a full cache holds.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use shardwell_rig::samples::{document, profile};
use shardwell_rig::{Client, Server, words};

use super::{Figure, ONE_CORE, Scenario, higher, lower, per_cpu_second};
use crate::load::{Keys, Load, Request, only, set_line};
use crate::trial::{
    Layout, MILLION, Trial, VALUE_BYTES, efficiency, peak_until, resting_bytes, time_until,
};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("expiry-backlog", Layout::Shared, backlog),
        Scenario::new("expiry-rare", Layout::Shared, rare),
        Scenario::new("expiry-100k", ONE_CORE, |trial| all_due(trial, MILLION / 10)),
        Scenario::new("expiry-1m", ONE_CORE, |trial| all_due(trial, MILLION)).long(),
        Scenario::new("unlink-pattern", Layout::Shared, unlink_pattern).long(),
        Scenario::new("evicting", ONE_CORE, evicting),
        Scenario::new("misses-lru", Layout::Shared, |trial| misses(trial, "allkeys-lru")).long(),
        Scenario::new("misses-best-policy", Layout::Shared, |trial| {
            misses(trial, best_policy(trial))
        })
        .long(),
        Scenario::new("capacity-documents", Layout::Shared, |trial| {
            capacity(trial, |n| format!("SET doc:{n} '{}'", document(n)))
        })
        .long(),
        Scenario::new("capacity-hashes", Layout::Shared, |trial| {
            capacity(trial, |n| format!("HSET user:{n} {}", profile(n)))
        })
        .long(),
        Scenario::new("churn-1gb", Layout::Shared, churn).long(),
    ]
}

/// A server whose limit is `megabytes`, scaled, and that limit in bytes.
fn cache(trial: &Trial, megabytes: u64, policy: &str) -> (Server, u64) {
    let limit = trial.scaled(megabytes << 20).max(8 << 20);
    (trial.start(&format!("--maxmemory {limit} --maxmemory-policy {policy}")), limit)
}

/// The same, for values of one repeated byte, which would flatter a server that compresses.
fn plain_cache(trial: &Trial, megabytes: u64, policy: &str) -> (Server, u64) {
    let (server, limit) = cache(trial, megabytes, policy);
    server.client().call("CONFIG SET value-compression no");
    (server, limit)
}

fn best_policy(trial: &Trial) -> &'static str {
    if trial.contender.is_peer { "allkeys-lfu" } else { "allkeys-s3fifo" }
}

/// Writes until the cache has been full for a while.
fn capacity(trial: &Trial, write: impl Fn(u64) -> String) -> Result<Vec<Figure>> {
    let (server, limit) = cache(trial, 64, best_policy(trial));
    let (mut client, empty) = (server.client(), server.resident_bytes());
    for first in (0..limit / 64).step_by(1000) {
        client.pipeline((first..first + 1000).map(&write));
    }
    let megabytes = (resting_bytes(&server) - empty as f64) / f64::from(1 << 20);
    Ok(vec![higher("keys per resident MiB", client.call("DBSIZE").int() as f64 / megabytes)])
}

/// At a steady rate the number of live keys is known, and the rest of DBSIZE is overdue.
fn backlog(trial: &Trial) -> Result<Vec<Figure>> {
    const WRITE: &str = "SET short:{n} v PX 500 ; SET medium:{1} v PX 1500 ; \
        SET long:{1} v EX 3600 ; INCR written";
    let (server, rate) = (trial.start(""), trial.scaled(20_000) as f64);
    let load = Load { keys: Keys::From(0), ..trial.probe(only(WRITE, 0), rate) };
    let running = load.start(server.port())?;
    sleep(Duration::from_secs(2));

    let (mut client, start) = (server.client(), Instant::now());
    let (mut held, mut overdue) = (0.0, 0.0);
    while start.elapsed() < trial.duration {
        let counts = client.pipeline(["MULTI", "DBSIZE", "GET written", "EXEC"]).remove(3);
        let (keys, long_lived) = (counts[0].int() as f64, counts[1].int() as f64 + 1.0);
        held += keys;
        overdue += keys - long_lived - rate * (0.5 + 1.5);
        sleep(Duration::from_millis(17));
    }
    running.stop()?;
    Ok(vec![lower("expired keys held, % of keys", (100.0 * overdue / held).max(0.0))])
}

fn rare(trial: &Trial) -> Result<Vec<Figure>> {
    let (server, lasting) = (trial.start(""), trial.scaled(MILLION));
    trial.fill(&server, lasting, "EX 3600")?;
    trial.sweep(only("SET brief:{n} v PX 100", 0), 0, 2000).run(server.port())?;
    sleep(Duration::from_millis(1100));
    let held = server.client().call("DBSIZE").int() as f64 - lasting as f64;
    Ok(vec![lower("of 2,000 expired keys, held after 1 s", held)])
}

fn all_due(trial: &Trial, keys: u64) -> Result<Vec<Figure>> {
    let (server, keys) = (trial.start(""), trial.scaled(keys));
    // The first pass shows how far ahead the deadline must lie for the second to finish.
    let lead = trial.fill(&server, keys, "EX 3600")?.elapsed * 2 + Duration::from_millis(300);
    let deadline = SystemTime::now() + lead;
    let deadline_ms = deadline.duration_since(UNIX_EPOCH)?.as_millis();
    trial.fill(&server, keys, &format!("PXAT {deadline_ms}"))?;
    let mut client = server.client();
    let wait = deadline.duration_since(SystemTime::now());
    ensure!(wait.is_ok(), "the keys were due before all were written");
    sleep(wait?);

    let probe = trial.probe(only("GET other", 0), 10_000.0).start(server.port())?;
    time_until("the keys are gone", || client.call("DBSIZE") == 0)?;
    let gone_ms = deadline.elapsed()?.as_secs_f64() * 1e3;
    Ok(vec![
        lower("ms until all are gone", gone_ms),
        lower("another client's p99.9, ms", probe.stop()?.latency_ms(99.9)),
    ])
}

/// A million of five million keys go, by UNLINKMATCH or by the quickest loop that a peer allows.
fn unlink_pattern(trial: &Trial) -> Result<Vec<Figure>> {
    let (server, doomed) = (trial.start(""), trial.scaled(MILLION));
    trial.fill(&server, 4 * doomed, "")?;
    trial.sweep(only("SET old:{n} {value}", VALUE_BYTES), 0, doomed).run(server.port())?;
    let mut client = server.client();

    let probe = trial.probe(only("GET other", 0), 10_000.0).start(server.port())?;
    let start = Instant::now();
    let removed = if trial.contender.is_peer {
        scan_and_unlink(&mut client, "old:*")
    } else {
        client.must("UNLINKMATCH old:*").int()
    };
    let (took, report) = (start.elapsed(), probe.stop()?);
    ensure!(removed == doomed as i64, "{removed} keys were removed");
    Ok(vec![
        lower("ms to remove 1M of 5M keys", took.as_secs_f64() * 1e3),
        lower("another client's p99.9, ms", report.latency_ms(99.9)),
    ])
}

/// Each page's UNLINK goes out together with the next SCAN.
fn scan_and_unlink(client: &mut Client, pattern: &str) -> i64 {
    let scan = |cursor: &str| words(&format!("SCAN {cursor} MATCH {pattern} COUNT 1000"));
    let (mut removed, mut next) = (0, vec![scan("0")]);
    while !next.is_empty() {
        for reply in client.commands(&std::mem::take(&mut next)) {
            let Some([cursor, keys]) = reply.as_items() else {
                removed += reply.int();
                continue;
            };
            if !keys.items().is_empty() {
                let keys = keys.items().iter().map(|key| key.bytes().to_vec());
                next.push([b"UNLINK".to_vec()].into_iter().chain(keys).collect());
            }
            next.extend((*cursor != "0").then(|| scan(&cursor.text())));
        }
    }
    removed
}

fn evicting(trial: &Trial) -> Result<Vec<Figure>> {
    let (server, limit) = plain_cache(trial, 64, "allkeys-lru");
    let enough = limit / VALUE_BYTES as u64;
    trial.fill(&server, enough, "")?;
    let load = trial.load(only(&set_line(""), VALUE_BYTES), 16);
    Ok(per_cpu_second(efficiency(&server, &Load { keys: Keys::From(enough), ..load })?.0))
}

/// An application that fills the cache on each miss, while a scan passes through it.
fn misses(trial: &Trial, policy: &str) -> Result<Vec<Figure>> {
    const WANTED: usize = 400;
    const SCANNED: usize = 100;
    let (server, _) = plain_cache(trial, 16, policy);
    let (mut client, value) = (server.client(), "v".repeat(VALUE_BYTES));
    let mut popular = Keys::Zipf(MILLION).source(0, 1);
    let (half, mut missed) = (trial.scaled(1200), 0);
    for step in 0..2 * half {
        let mut keys: Vec<_> = (0..WANTED).map(|_| format!("key:{}", popular())).collect();
        keys.extend((0..SCANNED).map(|index| format!("scan:{step}:{index}")));
        let found = client.pipeline(keys.iter().map(|key| format!("GET {key}")));
        let absent = keys.iter().zip(&found).filter(|(_, reply)| reply.is_null());
        client.pipeline(absent.map(|(key, _)| format!("SET {key} {value}")));
        if step >= half {
            missed += found[..WANTED].iter().filter(|reply| reply.is_null()).count();
        }
    }
    Ok(vec![lower("misses, %", 100.0 * missed as f64 / (half as f64 * WANTED as f64))])
}

/// Each phase replaces the whole cache with values of another size, which strands freed memory.
fn churn(trial: &Trial) -> Result<Vec<Figure>> {
    let (server, limit) = plain_cache(trial, 1024, "allkeys-lru");
    let (mut written, mut peak) = (0, 0.0_f64);
    for largest in [400, 8000, 1500] {
        let sizes = (largest / 2..=largest).step_by(largest / 50);
        let mix = sizes.map(|size| (1, Request::new(&set_line(""), size))).collect();
        let count = 2 * limit / (largest as u64 * 3 / 4);
        let sweep = trial.sweep(mix, written, written + count);
        let running = Load { pipeline: 16, ..sweep }.start(server.port())?;
        peak = peak.max(peak_until(&server, "the phase ends", || running.is_finished())?.1);
        written += running.wait()?.operations;
    }
    Ok(vec![lower("peak memory over maxmemory", peak / limit as f64)])
}
