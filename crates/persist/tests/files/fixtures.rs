//! Folders written by earlier releases. Add one for each new version of the format, and change none.

use crate::{call, empty, engine, places};
use shardwell_engine::Standalone;
use shardwell_persist::{LoadOptions, Loaded, Places};
use std::fs;
use std::path::Path;

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy(&from, &to) } else { _ = fs::copy(from, to).unwrap() }
    }
}

/// Starts twice on a copy of a fixture, which goes to `inside` the directory.
fn open(fixture: &str, inside: &str, dbfilename: &str, appendonly: bool) -> Loaded {
    let dir = tempfile::tempdir().unwrap();
    copy(&Path::new("tests/fixtures").join(fixture), &dir.path().join(inside));
    let places = Places { dbfilename: dbfilename.into(), appendonly, ..places(dir.path()) };
    let start = || places.recover(Some(&places.open().unwrap()), empty(), &LoadOptions::default());
    start().unwrap();
    start().unwrap()
}

fn released(name: &str, dbfilename: &str, appendonly: bool) -> Standalone {
    engine(open(&format!("0.1.0/{name}"), "", dbfilename, appendonly).data.dataset)
}

#[test]
fn a_log_of_0_1_0_with_two_records_of_a_ticket_in_one_file_loads_whole() {
    let mut standalone = released("publish", "dump.rdb", true);
    assert_eq!(call(&mut standalone, "DBSIZE; MGET k0 k11 d"), ":16 0 11 4");
}

#[test]
fn a_folder_of_0_1_0_wins_over_the_file_that_it_moved_in_from() {
    let mut standalone = released("stale-import", "cache.rdb", false);
    assert_eq!(call(&mut standalone, "DBSIZE; GET k"), ":1 new");
}

#[test]
fn a_log_of_0_1_0_that_renames_a_key_it_never_made_loads() {
    assert_eq!(call(&mut released("unlogged-key", "dump.rdb", true), "DBSIZE; GET k"), ":1 kept");
}

#[test]
fn streams_that_0_1_0_saved_and_could_not_load_open() {
    let mut standalone = released("stream-limits", "dump.rdb", false);
    assert_eq!(call(&mut standalone, "XLEN s; XLEN wide"), ":2 :40");
}

#[test]
fn version_1_opens() {
    let Loaded { data, start, .. } = open("version-1", "shardwell-data", "dump.rdb", true);
    assert_eq!(start.segments, 2);
    assert!(data.libraries.concat().starts_with(b"#!lua name=kept"));
    let mut standalone = engine(data.dataset);
    for (commands, expected) in [
        ("DBSIZE; MGET number a b c d e", ":11 42 2 3 4 1"),
        ("STRLEN text; GETRANGE text -2 -1; PEXPIRETIME text", ":40 aa :4000000000000"),
        ("LRANGE list 0 -1; SMEMBERS set; ZRANGE zset 0 -1 WITHSCORES", "a 1 3 5 m 1.5"),
        ("HMGET hash f g; HPEXPIRETIME hash FIELDS 2 f g", "v w :-1 :4000000000001"),
        ("XRANGE stream - +; XPENDING stream group", "1-1 f v :1 1-1 1-1 ann 1"),
        ("SELECT 2; GET elsewhere", "+OK yes"),
    ] {
        assert_eq!(call(&mut standalone, commands), expected);
    }
}
