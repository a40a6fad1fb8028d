//! Folders written by earlier releases. Add one for each new version of the format, and change none.

use crate::{call, empty, engine};
use shardwell_persist::{Folder, LoadOptions, Store};
use std::fs;
use std::path::Path;

#[test]
fn version_1_opens() {
    let (fixtures, copy) = (Path::new("tests/fixtures"), tempfile::tempdir().unwrap());
    for file in fixtures.join("version-1").read_dir().unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let store = Store::open(Box::new(Folder::locked(copy.path()).unwrap()), 16).unwrap();
    let (data, start) = store.recover(empty(), &LoadOptions::default()).unwrap();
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
