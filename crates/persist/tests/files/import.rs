use crate::{call, empty, engine, resp};
use shardwell_engine::Standalone;
use shardwell_persist::{BadTail, LoadOptions, RedisFiles};
use std::fs;

/// An RDB file without a checksum. Its one key, "old", holds 7 and expired in 1970.
const BASE: &[u8] = b"REDIS0009\xFE\0\xFC\x01\0\0\0\0\0\0\0\0\x03old\xC0\x07\xFF\0\0\0\0\0\0\0\0";

fn import(
    files: &[(&str, &[u8])],
    appendonly: bool,
    bad_tail: BadTail,
) -> Result<Standalone, String> {
    import_with(
        files,
        appendonly,
        LoadOptions { bad_tail, expired_before: Some(1000), ..LoadOptions::default() },
    )
}

fn import_with(
    files: &[(&str, &[u8])],
    appendonly: bool,
    options: LoadOptions,
) -> Result<Standalone, String> {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("parts")).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(dir.path().join(name), bytes).unwrap());
    let found = RedisFiles::find(dir.path(), "dump.rdb", "parts", "log", appendonly).unwrap();
    let (data, _) = found[0].load(empty(), &options).map_err(|error| error.to_string())?;
    Ok(engine(data.dataset))
}

pub fn import_log(bytes: &[u8]) -> Result<Standalone, String> {
    import(&[("log", bytes)], true, BadTail::CutTorn)
}

#[test]
fn a_log_cut_anywhere_gives_its_whole_commands_and_transactions() {
    let units =
        [resp("INCR a; INCR b"), b"#TS:1\r\n".to_vec(), resp("MULTI; INCR a; INCR b; exec")];
    let log = units.concat();
    for len in 0..=log.len() {
        let expected = match len {
            _ if len == log.len() => "2 2",
            _ if len >= units[0].len() => "1 1",
            _ if len >= units[0].len() / 2 => "1",
            _ => "",
        };
        assert_eq!(
            call(&mut import_log(&log[..len]).unwrap(), "MGET a b"),
            expected,
            "{len} bytes"
        );
    }
    let refusal = import(&[("log", &log[..log.len() - 1])], true, BadTail::Refuse).err().unwrap();
    assert!(refusal.contains("log at offset 49: the file is cut short"), "{refusal}");
}

#[test]
fn a_key_that_has_expired_since_is_still_there_for_the_commands_that_follow() {
    let log = [BASE, &resp("INCR old; PERSIST old")].concat();
    assert_eq!(call(&mut import_log(&log).unwrap(), "GET old"), "8");
    let mut snapshot = import(&[("dump.rdb", BASE)], true, BadTail::CutTorn).unwrap();
    assert_eq!(call(&mut snapshot, "DBSIZE"), ":0");
}

#[test]
fn parts_load_in_order_and_the_setting_chooses_between_log_and_snapshot() {
    let manifest = b"# note\nfile \"one 1\" seq 1 type i\r\nfile gone seq 1 type h\n\
                     file base seq 2 type b\nfile two seq 2 type i startoffset 5\n";
    let (one, two) = (resp("PERSIST old; SELECT 1; SET k one"), resp("APPEND old !"));
    let mut files = [
        ("parts/log.manifest", &manifest[..]),
        ("parts/base", BASE),
        ("parts/one 1", &one),
        ("parts/two", &two),
        ("dump.rdb", BASE),
    ];
    let mut standalone = import(&files, true, BadTail::CutTorn).unwrap();
    assert_eq!(call(&mut standalone, "GET old; SELECT 1; GET k"), "7! +OK one");
    assert_eq!(call(&mut import(&files, false, BadTail::CutTorn).unwrap(), "DBSIZE"), ":0");
    assert!(import(&files[..3], true, BadTail::CutTorn).err().unwrap().contains("two is missing"));
    files[2].1 = &one[..one.len() - 1];
    assert!(import(&files, true, BadTail::CutTorn).err().unwrap().contains("cut short"));
}

#[test]
fn what_cannot_be_replayed_is_named_with_its_place() {
    let start = resp("SET a 1; LRANGE l 0 1");
    for (rest, complaint) in [
        (resp("JSON.SET doc . 1"), "cannot replay \"JSON.SET doc\": ERR unknown command"),
        (resp("SELECT 16"), "Raise the `databases` setting"),
        (resp("EXEC"), "EXEC comes without MULTI"),
        (b"SET b 2\r\n".to_vec(), "a command should start here"),
        (b"*1\r\n$-5\r\nPING\r\n".to_vec(), "invalid bulk length"),
    ] {
        let refusal = import_log(&[start.clone(), rest].concat()).err().unwrap();
        let place = format!("log at offset {}: ", start.len());
        assert!(refusal.contains(&place) && refusal.contains(complaint), "{refusal}");
    }
}

#[test]
fn a_value_that_cannot_be_held_stops_the_load_with_its_key() {
    let file = b"REDIS0014\xFE\x02\x07\x03doc\x81\x45\xE2\x52\x38\xDF\x91\x2C\x03";
    let refusal = import(&[("dump.rdb", file)], false, BadTail::CutTorn).err().unwrap();
    let expected =
        "offset 11: key \"doc\" in database 2: Shardwell cannot hold a value of the module";
    assert!(refusal.contains(expected), "{refusal}");
}

#[test]
fn a_log_is_read_under_its_renames_and_past_what_only_the_data_refuses() {
    let log = resp("SET a 1; wipe; MULTI; GET b 2; RENAME none c; EXEC; LPUSH b x; SET d 4");
    let renames = [("flushall", "WIPE"), ("set", "get"), ("get", "")];
    let renames = renames.map(|(old, new)| (old.into(), new.into())).into();
    let options = LoadOptions { renames, ..LoadOptions::default() };
    let mut standalone = import_with(&[("log", &log)], true, options).unwrap();
    assert_eq!(call(&mut standalone, "DBSIZE; MGET b d"), ":2 2 4");
}

#[test]
fn a_corrupt_tail_is_left_out_if_it_is_shorter_than_the_setting() {
    let log = [resp("SET a 1"), b"corruption".to_vec()].concat();
    let load = |corrupt_tail_bytes| {
        import_with(
            &[("log", &log)],
            true,
            LoadOptions { corrupt_tail_bytes, ..Default::default() },
        )
    };
    assert!(load(10).is_err());
    assert_eq!(call(&mut load(11).unwrap(), "GET a"), "1");
}

#[test]
fn the_header_decides_what_opcode_243_means_and_whether_a_file_is_tried() {
    let load = |start: &[u8], tries_any_version| {
        let file = [start, b"\0\x01k\x01v\xFF\0\0\0\0\0\0\0\0"].concat();
        let options = LoadOptions { tries_any_version, ..LoadOptions::default() };
        import_with(&[("dump.rdb", &file)], false, options).map(|mut data| call(&mut data, "GET k"))
    };
    // Slots 5 to 9 are being imported; and one class of metadata, "AAAB", may be left out or not.
    assert_eq!(load(b"VALKEY080\xF3\x03job\x01\x05\x09", false).unwrap(), "v");
    assert_eq!(load(b"REDIS0013\xF3\x01\x01\x01\0\0\x02\x07\0", false).unwrap(), "v");
    let refusal = load(b"REDIS0013\xF3\x01\x00\x01\0\0\x02\x07\0", false).unwrap_err();
    assert!(refusal.contains("key \"k\"") && refusal.contains("class AAAB"), "{refusal}");

    assert!(load(b"REDIS0040", false).unwrap_err().contains("rdb-version-check"));
    assert_eq!(load(b"REDIS0040", true).unwrap(), "v");
    assert!(load(b"REDIS0080", true).is_err() && load(b"VALKEY011", true).is_err());
}

#[test]
fn several_threads_load_what_one_does_and_find_the_same_faults() {
    let mut saved = engine(empty());
    let writes = |n: usize| {
        let word = "ab".repeat(n % 40 + 1);
        format!(
            "SELECT {}; SET s{n} {word} PXAT 4000000000000; SET i{n} {}; RPUSH l{n} {n} {word}; \
             SADD t{n} {word}; ZADD z{n} 1 {word}; HSET h{n} f {word}; XADD x{} * f v",
            n / 700,
            n * n,
            n / 500
        )
    };
    call(&mut saved, &(0..1500).map(writes).collect::<Vec<_>>().join(";"));
    let file = crate::snapshot::save(&mut saved, |_| {}).unwrap();
    let load = |file: &[u8], threads| {
        import_with(
            &[("dump.rdb", file)],
            false,
            LoadOptions { threads: Some(threads), ..Default::default() },
        )
    };
    let reads = |n: usize| {
        format!(
            "SELECT {}; DBSIZE; MGET s{n} i{n}; PEXPIRETIME s{n}; DUMP l{n}; DUMP z{n}",
            n / 700
        )
    };
    let reads = (0..1500).map(reads).collect::<Vec<_>>().join(";");
    assert!(call(&mut load(&file, 3).unwrap(), &reads) == call(&mut saved, &reads));

    let strings = (0..20_000).chain([7]).map(|n| format!("\0\x05{n:05}\x01v")).collect::<String>();
    let twice = [b"REDIS0009", strings.as_bytes(), b"\xFF\0\0\0\0\0\0\0\0"].concat();
    assert!(load(&twice, 3).err().unwrap().contains("\"00007\" appears twice"));
}

#[test]
fn several_threads_replay_in_the_order_of_the_log_and_blame_the_first_fault() {
    let writes = |n: usize| {
        let rare = ["", "; RENAME copy moved; SELECT 1", "; SELECT 0"]
            [if n % 1000 < 2 { 1 + n % 1000 } else { 0 }];
        format!("APPEND a{} {n},; COPY a{} copy REPLACE{rare}", n % 7, n % 7)
    };
    let commands = format!("SET long {}; ", "x".repeat(300_000))
        + &(0..12_000).map(writes).collect::<Vec<_>>().join(";");
    let load = |log: &[u8]| {
        import_with(&[("log", log)], true, LoadOptions { threads: Some(3), ..Default::default() })
    };
    let (mut expected, mut log) = (engine(empty()), Vec::new());
    for commands in commands.split_inclusive("SELECT 0;") {
        // This one is a barrier.
        log.extend(resp(&format!("FUNCTION FLUSH; {}", commands.trim_end_matches(';'))));
    }
    call(&mut expected, &commands);
    let reads = "MGET long a0 a3 a6 copy moved; SELECT 1; MGET a0 a3 a6 copy moved";
    assert!(call(&mut load(&log).unwrap(), reads) == call(&mut expected, reads));

    let refusal = load(&[&log[..], &resp("FIRST"), &log, &resp("SECOND")].concat()).err().unwrap();
    assert!(
        refusal.contains(&format!("offset {}: cannot replay \"FIRST\"", log.len())),
        "{refusal}"
    );
}

#[test]
fn a_mangled_log_loads_or_is_refused() {
    let log = [BASE, &resp("SELECT 2; MULTI; SET a 1; RPUSH l x; EXEC; HSET h f v")].concat();
    let mut rng = fastrand::Rng::with_seed(0);
    let refusals = (0..400).filter(|_| {
        let mut log = log.clone();
        let at = rng.usize(..log.len());
        log[at] = *rng.choice(b"*$#\r\n-09\xFF").unwrap();
        import_log(&log).is_err()
    });
    assert!((100..400).contains(&refusals.count()));
}
