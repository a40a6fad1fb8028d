//! Sends the same seeded commands to Shardwell and to Redis 8.8, and compares what they do.
//!
//! Each distinct mismatch is printed once, with its seed and the fewest commands that show it.
//! `bench/README.md` lists the environment variables that choose seeds and families.

#[path = "differential/episode.rs"]
mod episode;
#[path = "differential/session.rs"]
mod session;

use std::collections::BTreeSet;
use std::env;
use std::ops::Range;

use episode::Episode;
use shardwell_rig::{Generator, Peer, Server, Value};

const SHARDWELL: &str = env!("CARGO_BIN_EXE_shardwell");

fn redis() -> Server {
    // Redis ends blocking commands on its timer, and sorts by the locale of its environment.
    Peer::Redis88.start("--hz 500 --locale-collate C")
}

fn number_from_env(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("expected a number"))
}

/// A report for each distinct mismatch in `count` episodes, from the seed `first` on.
fn mismatches(subject: Server, first: u64, count: u64) -> Vec<String> {
    let families =
        env::var("DIFF_FAMILIES").unwrap_or(Generator::family_names().join(",") + ",redis8,array");
    mismatches_with(redis(), subject, &Vec::from_iter(families.split(',')), first..first + count)
}

fn mismatches_with(
    reference: Server,
    mut subject: Server,
    families: &[&str],
    seeds: Range<u64>,
) -> Vec<String> {
    let (mut seen, mut reports) = (BTreeSet::new(), Vec::new());
    for seed in seeds {
        let episode = Episode::new(seed, families);
        for mismatch in episode.run(&reference, &mut subject) {
            if seen.insert(mismatch.kind.clone()) {
                let report = episode.report(mismatch, &reference, &mut subject);
                eprintln!("seed {seed}: {report}");
                reports.push(report);
            }
        }
    }
    reports
}

fn assert_behaves_as_redis(subject: Server, first_seed: u64, episodes: u64) {
    let first_seed = number_from_env("DIFF_SEED", first_seed);
    let reports = mismatches(subject, first_seed, number_from_env("DIFF_EPISODES", episodes));
    assert!(reports.is_empty(), "{} mismatches, printed above", reports.len());
}

#[test]
#[ignore = "needs a peer"]
fn one_shard_behaves_as_redis() {
    assert_behaves_as_redis(Server::start(SHARDWELL, "--shards 1"), 0, 100);
}

#[test]
#[ignore = "needs a peer"]
fn four_shards_behave_as_redis() {
    assert_behaves_as_redis(Server::start(SHARDWELL, "--shards 4 --pin-threads no"), 1000, 100);
}

#[test]
#[ignore = "needs a peer"]
fn a_server_that_compresses_every_value_behaves_as_redis() {
    let flags = "--shards 2 --pin-threads no --value-compression forced --list-compress-depth 1";
    assert_behaves_as_redis(Server::start(SHARDWELL, flags), 3000, 12);
}

#[test]
#[ignore = "needs a peer"]
fn additions_of_valkey_behave_as_there() {
    let subject = Server::start(SHARDWELL, "--shards 4 --pin-threads no");
    let reports = mismatches_with(Peer::Valkey91.start(""), subject, &["valkey9"], 0..4);
    assert!(reports.is_empty(), "{} mismatches, printed above", reports.len());
}

/// A mismatch here is a fault of the generator or the comparison.
#[test]
#[ignore = "needs a peer"]
fn redis_behaves_as_itself() {
    assert_behaves_as_redis(redis(), 2000, 30);
}

#[test]
#[ignore = "needs a peer"]
fn a_server_that_differs_is_caught() {
    let reports = mismatches(Peer::Redis88.start("--hz 500 --rename-command INCRBY ''"), 0, 10);
    assert!(reports.iter().any(|report| report.contains("INCRBY")), "{reports:?}");
}

/// The server's data commands for which the generator makes no call that succeeds.
fn never_generated(server: &Server) -> Vec<String> {
    let mut client = server.client();
    let mut missing = BTreeSet::new();
    for category in ["keyspace", "read", "write", "transaction"] {
        let names = client.must(format!("COMMAND LIST FILTERBY ACLCAT {category}"));
        missing.extend(names.items().iter().map(Value::text));
    }
    assert!(missing.len() > 150, "too few commands are listed: {missing:?}");
    // These need a second server, an LFU policy or a look at internals, or hold no data.
    let elsewhere = ["migrate", "restore-asking", "object|freq", "pfdebug", "function|", "lolwut"];
    // These belong to Redis's vector sets, to a cluster, or to no peer.
    let foreign = ["v", "cluster", "trimslots", "sflush", "memory|ttl-report", "hotkeys|sampled"];
    missing.retain(|name| !elsewhere.iter().chain(&foreign).any(|it| name.starts_with(it)));
    let mut generator = Generator::new(1).blocking(true).scripts(true).later_commands();
    for _ in 0..2000 {
        if missing.is_empty() {
            break;
        }
        let commands = generator.batch(200);
        for (command, reply) in commands.iter().zip(client.commands(&commands)) {
            if !reply.is_error("") && reply != "QUEUED" {
                for length in 1..=command.len().min(2) {
                    let name = command[..length].join(&b'|').to_ascii_lowercase();
                    missing.remove(&*String::from_utf8_lossy(&name));
                }
            }
        }
        client.must("FLUSHALL");
    }
    missing.into_iter().collect()
}

#[test]
#[ignore = "needs a peer"]
fn the_generator_covers_the_data_commands_of_redis() {
    assert_eq!(never_generated(&redis()), [""; 0]);
}

#[test]
fn the_generator_covers_the_data_commands_of_shardwell() {
    assert_eq!(never_generated(&Server::start(SHARDWELL, "--shards 2")), [""; 0]);
}

#[test]
fn the_generator_reaches_every_encoding_at_the_default_thresholds() {
    let server = Server::start(SHARDWELL, "--shards 2");
    let (mut client, mut generator, mut seen) =
        (server.client(), Generator::new(1), BTreeSet::new());
    for _ in 0..200 {
        client.commands(&generator.batch(50));
        for key in client.must("KEYS *:*").items() {
            let kind = client.command(&[b"TYPE", key.bytes()]).text();
            let encoding = client.command(&[&b"OBJECT"[..], b"ENCODING", key.bytes()]).text();
            seen.insert(format!("{kind} {encoding}"));
        }
    }
    let all = "hash hashtable, hash listpack, hash listpackex, list listpack, list quicklist, \
               set hashtable, set intset, set listpack, stream stream, string embstr, string int, \
               string raw, zset listpack, zset skiplist";
    assert_eq!(Vec::from_iter(seen).join(", "), all);
}
