//! The readers against any history of commands: what they load is what running it gives.

use crate::import::import_log;
use crate::snapshot::save;
use crate::{call, empty, engine, resp};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use shardwell_engine::{Dataset, Standalone};
use shardwell_persist::{LoadOptions, load_rdb};
use std::io::{self, Read};

const DATABASES: [u8; 2] = [0, 9];
const KEYS_PER_TYPE: u8 = 2;

/// In each, `#` is a key's number, and `@` is a word.
const WRITES: &[&str] = &[
    "SET string# @",
    "SET string# @ PXAT 4000000000000",
    "APPEND string# @",
    "DEL string# list#",
    "RPUSH list# @ @",
    "LPOP list#",
    "PEXPIREAT list# 4000000000001",
    "SADD set# @",
    "ZADD zset# 1# @",
    "HSET hash# f# @",
    "HPEXPIREAT hash# 4000000000002 FIELDS 1 f#",
    "XADD stream# 7-* @ @",
];
const READS: &str = "DBSIZE; GET string#; PEXPIRETIME string#; LRANGE list# 0 -1; \
    PEXPIRETIME list#; SORT set# ALPHA; ZRANGE zset# 0 -1 WITHSCORES; HGETALL hash#; \
    HPEXPIRETIME hash# FIELDS 1 f#; XRANGE stream# - +";

/// A transaction of a few writes in one database. Its words are integers of each width, short
/// text, and text that compresses.
fn transaction() -> impl Strategy<Value = String> {
    let write = (select(WRITES), 0..KEYS_PER_TYPE, "-?[0-9]{1,20}|[a-z]{1,9}|(ab){11,70}")
        .prop_map(|(write, key, word)| write.replace('#', &key.to_string()).replace('@', &word));
    (select(&DATABASES), prop::collection::vec(write, 1..4))
        .prop_map(|(db, writes)| format!("SELECT {db}; MULTI; {}; EXEC", writes.join(";")))
}

fn run(history: &[String]) -> Standalone {
    let mut standalone = engine(empty());
    for commands in history {
        assert!(!call(&mut standalone, commands).contains("ERR"), "{commands}");
    }
    standalone
}

fn content(standalone: &mut Standalone) -> Vec<String> {
    let reads = DATABASES.into_iter().flat_map(|db| {
        (0..KEYS_PER_TYPE)
            .map(move |key| format!("SELECT {db}; {}", READS.replace('#', &key.to_string())))
    });
    reads.map(|reads| call(standalone, &reads)).collect()
}

/// Gives a few bytes for each read, as a socket may.
struct Trickle<'a> {
    bytes: &'a [u8],
    step: u64,
}

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.bytes).take(self.step).read(buffer)
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_snapshot_loads_whole_in_pieces_of_any_size_into_any_number_of_shards(
        history in prop::collection::vec(transaction(), 0..40),
        step in 1..100_u64,
        shards in 1..8_usize,
    ) {
        let (mut saved, dataset) = (run(&history), Dataset::new(shards, 16, 2));
        let mut source = Trickle { bytes: &save(&mut saved, |_| {})?, step };
        load_rdb(&mut source, "test".as_ref(), &dataset, &LoadOptions::default())?;
        prop_assert_eq!(content(&mut engine(dataset)), content(&mut saved));
    }

    #[test]
    fn a_log_cut_anywhere_after_its_snapshot_loads_as_its_whole_transactions(
        history in prop::collection::vec(transaction(), 0..40),
        rewritten in any::<Index>(),
        cut in any::<Index>(),
    ) {
        let rewritten = rewritten.index(history.len() + 1);
        let mut file = save(&mut run(&history[..rewritten]), |_| {})?;
        let mut ends = vec![file.len()];
        for commands in &history[rewritten..] {
            file.extend(resp(commands));
            ends.push(file.len());
        }
        file.truncate(ends[0] + cut.index(file.len() - ends[0] + 1));
        let whole = rewritten + ends.partition_point(|&end| end <= file.len()) - 1;
        let mut loaded = import_log(&file).unwrap();
        prop_assert_eq!(content(&mut loaded), content(&mut run(&history[..whole])));
    }
}
