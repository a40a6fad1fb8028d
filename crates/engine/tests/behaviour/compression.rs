use crate::cli::{Cli, FORCE_COMPRESSION};
use shardwell_engine::{Compression, Policy, ShardStats};
use shardwell_rig::samples::{document, profile};
use std::ops::Range;
use std::time::Duration;

const LIMIT: usize = 2 << 20;

fn engine(compression: Compression, maxmemory: usize, policy: Policy) -> Cli {
    let mut cli = Cli::new();
    cli.configure(move |rules| {
        (rules.compression, rules.maxmemory) = (compression, maxmemory);
        (rules.policy, rules.logging) = (policy, false);
    });
    cli
}

fn cache(policy: Policy) -> Cli {
    engine(Compression::WhenFull, LIMIT, policy)
}

/// Returns how many were refused.
fn store(cli: &mut Cli, numbers: Range<u64>, value: impl Fn(u64) -> Vec<u8>) -> usize {
    let mut set = |n| cli.raw(&[b"SET", format!("doc:{n}").as_bytes(), &value(n)]);
    numbers.filter(|n| set(*n) != b"+OK\r\n").count()
}

fn documents(number: u64) -> Vec<u8> {
    document(number).into()
}

fn noise(number: u64) -> Vec<u8> {
    let mut bytes = vec![0; 300];
    fastrand::Rng::with_seed(number).fill(&mut bytes);
    bytes
}

fn total(cli: &mut Cli, figure: fn(&ShardStats) -> usize) -> usize {
    cli.task(move |db| db.shard_stats().iter().map(figure).sum())
}

fn evicted(cli: &mut Cli) -> u64 {
    cli.engine().total(|stats| &stats.evicted_keys)
}

/// Reads those documents, and returns how many are there.
fn read(cli: &mut Cli, numbers: Range<u64>) -> usize {
    let is_there = |n: &u64| {
        let (reply, value) = (cli.raw(&[b"GET", format!("doc:{n}").as_bytes()]), document(*n));
        assert!(reply == b"$-1\r\n" || reply.ends_with(format!("\n{value}\r\n").as_bytes()));
        reply != b"$-1\r\n"
    };
    numbers.filter(is_there).count()
}

#[test]
fn every_other_test_passes_with_every_value_compressed() {
    let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
    // These are about memory.
    tests.args(["--skip", "compression::", "--skip", "eviction::"]).env(FORCE_COMPRESSION, "1");
    let output = tests.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("hash::"), "{report}");
}

#[test]
fn nothing_about_a_key_shows_whether_it_is_compressed() {
    let (long, longer) = (document(1).repeat(60), (0..220).map(document).collect::<String>());
    let writes = [
        "SET k short".into(),
        format!("SET k '{}' EX 100", document(1)),
        format!("SET k '{long}'"),
        format!("SET k '{longer}' EX 100"),
        "APPEND k a\nAPPEND k edited".into(),
        format!("HSET k {}", profile(1)),
        format!("SADD k {}", profile(1)),
        "SADD k 1 2 70000".into(),
        "ZADD k 1.5 a 2 b".into(),
        format!("RPUSH k {}\nLPOP k 2", profile(1)),
    ];
    for write in writes {
        let [plain, compressed] = [Compression::Never, Compression::Forced].map(|compression| {
            let mut cli = engine(compression, 0, Policy::NoEviction);
            cli.call(&write);
            let is_compressed = total(&mut cli, |shard| shard.compressed) == 1;
            assert_eq!(is_compressed, compression == Compression::Forced, "{write}");
            let asks = ["TYPE k", "OBJECT ENCODING k", "DUMP k", "PTTL k", "EXPIRE k 5", "DUMP k"];
            let replies = asks.map(|ask| cli.call(ask));
            let (bytes, sizes) = cli.task(|db| {
                let mut bytes = 0;
                db.sample_keys(1, |_, usage, _| bytes = usage);
                (bytes, db.databases_in_use()[0].1.sizes.histograms().collect::<Vec<_>>())
            });
            (replies, bytes, sizes)
        });
        assert!(plain == compressed, "{write}");
    }
}

#[test]
fn a_full_cache_compresses_before_it_evicts_or_refuses() {
    for policy in [Policy::AllKeysS3Fifo, Policy::NoEviction] {
        let mut cli = cache(policy);
        store(&mut cli, 0..2500, documents);
        assert_eq!(total(&mut cli, |shard| shard.compressed), 0, "memory is plentiful");
        for first in (2500..14_000).step_by(50) {
            cli.advance(Duration::from_secs(1));
            assert_eq!((store(&mut cli, first..first + 50, documents), evicted(&mut cli)), (0, 0));
        }
        assert!(total(&mut cli, |shard| shard.bytes + shard.saved_bytes) > 2 * LIMIT);
        assert_eq!((read(&mut cli, 0..14_000), evicted(&mut cli)), (14_000, 0));

        let refused = store(&mut cli, 14_000..20_000, documents);
        assert_eq!(refused > 0, policy == Policy::NoEviction);
        assert!(cli.task(|db| db.used_memory()) < LIMIT * 101 / 100);
        let held = total(&mut cli, |shard| shard.keys);
        assert_eq!(held + refused + evicted(&mut cli) as usize, 20_000);
    }
}

#[test]
fn a_flood_of_keys_that_are_evicted_from_probation_is_not_compressed_first() {
    let mut cli = cache(Policy::AllKeysS3Fifo);
    store(&mut cli, 0..20_000, documents);
    let before = cli.engine().total(|stats| &stats.compressions);
    store(&mut cli, 20_000..24_000, documents);
    assert!(cli.engine().total(|stats| &stats.compressions) - before < 400);
    assert!(total(&mut cli, |shard| shard.keys) > 13_000);
}

#[test]
fn small_hashes_are_compressed_and_can_still_be_edited() {
    let mut cli = cache(Policy::NoEviction);
    for n in 0..14_000 {
        assert_eq!(cli.call(format!("HSET user:{n} {}", profile(n))), "(integer) 8");
    }
    assert!(total(&mut cli, |shard| shard.bytes + shard.saved_bytes) > LIMIT * 3 / 2);
    for n in (0..14_000).step_by(20) {
        assert_eq!(cli.call(format!("HSET user:{n} visits 1")), "(integer) 1");
        let email = profile(n).split(' ').nth(3).unwrap().to_string();
        assert_eq!(cli.call(format!("HGET user:{n} email")), format!("\"{email}\""));
    }
}

#[test]
fn keys_in_use_become_plain_and_stay_so() {
    let mut cli = cache(Policy::AllKeysLru);
    store(&mut cli, 30..20_000, documents);
    cli.advance(Duration::from_secs(10));
    store(&mut cli, 0..30, documents);
    store(&mut cli, 20_000..22_000, documents);
    assert!(evicted(&mut cli) > 0);
    let mut expansions = 0;
    for round in 0..120 {
        store(&mut cli, 22_000 + 20 * round..22_020 + 20 * round, documents);
        let before = cli.engine().total(|stats| &stats.expansions);
        assert_eq!(read(&mut cli, 0..30), 30);
        expansions = cli.engine().total(|stats| &stats.expansions) - before;
    }
    assert_eq!(expansions, 0);
}

#[test]
fn a_limit_that_is_set_late_is_met_by_compression_alone_if_that_is_enough() {
    let mut cli = engine(Compression::WhenFull, 0, Policy::AllKeysLru);
    store(&mut cli, 0..11_000, documents);
    read(&mut cli, 0..11_000);
    cli.configure(|rules| rules.maxmemory = LIMIT);
    cli.call("GET other");
    (0..3).for_each(|_| cli.upkeep());
    assert!(cli.task(|db| db.used_memory()) <= LIMIT);
    assert_eq!(evicted(&mut cli), 0);
}

#[test]
fn data_that_does_not_compress_is_left_alone_until_its_shape_changes() {
    let mut cli = cache(Policy::AllKeysLru);
    store(&mut cli, 0..12_000, noise);
    assert_eq!(total(&mut cli, |shard| shard.compressed), 0);
    assert_eq!(cli.engine().memory.dictionary_bytes(), 0);
    for first in (12_000..40_000).step_by(200) {
        store(&mut cli, first..first + 200, documents);
        cli.advance(Duration::from_secs(1));
        cli.upkeep();
    }
    assert!(total(&mut cli, |shard| shard.keys) > 11_000);
}

#[test]
fn random_text_is_compressed_only_if_that_saves_much() {
    for (letters, is_worth_it) in [(85, false), (64, false), (16, true)] {
        let mut cli = cache(Policy::AllKeysLru);
        store(&mut cli, 0..12_000, |n| noise(n).iter().map(|byte| b'(' + byte % letters).collect());
        let compressed = total(&mut cli, |shard| shard.compressed);
        assert_eq!(compressed > 0, is_worth_it, "{compressed} values of {letters} letters");
    }
}

#[test]
fn another_shape_gets_another_dictionary_and_the_old_one_goes_with_its_last_value() {
    let mut cli = cache(Policy::AllKeysLru);
    store(&mut cli, 0..10_000, documents);
    let one = cli.engine().memory.dictionary_bytes();
    cli.advance(Duration::from_secs(10));
    store(&mut cli, 10_000..22_000, |n| profile(n).into());
    assert!(cli.engine().memory.dictionary_bytes() > one * 5 / 4);
    assert!(read(&mut cli, 0..10_000) > 0);
    (0..10_000).for_each(|n| drop(cli.call(format!("DEL doc:{n}"))));
    // Some were compressed before their own dictionary was trained.
    store(&mut cli, 10_000..22_000, |n| profile(n).into());
    assert!((1..one * 9 / 8).contains(&cli.engine().memory.dictionary_bytes()));
    cli.call("FLUSHALL");
    assert_eq!(cli.engine().memory.dictionary_bytes(), 0);
}

#[test]
fn the_plain_size_can_be_held_to_the_limit() {
    let mut cli = cache(Policy::AllKeysLru);
    store(&mut cli, 0..11_000, documents);
    cli.engine().memory.set_limits_plain_size(true);
    while cli.task(|db| db.catch_up()) {}
    store(&mut cli, 11_000..13_000, documents);
    let plain = total(&mut cli, |shard| shard.bytes + shard.saved_bytes);
    assert!((LIMIT * 85 / 100..LIMIT).contains(&plain), "{plain}");
}

#[test]
fn without_a_limit_values_are_compressed_only_if_asked_for() {
    for compression in [Compression::WhenFull, Compression::Always] {
        let mut cli = engine(compression, 0, Policy::NoEviction);
        store(&mut cli, 0..4000, documents);
        (0..5).for_each(|_| cli.upkeep());
        let expected = if compression == Compression::Always { 3900..4001 } else { 0..1 };
        let compressed = total(&mut cli, |shard| shard.compressed);
        assert!(expected.contains(&compressed), "{compressed}");
    }
}
