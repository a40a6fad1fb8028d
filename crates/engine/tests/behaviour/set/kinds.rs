//! Promises that hold for every hash, set, sorted set and geo command.

use std::collections::BTreeSet;

use shardwell_engine::Rules;

use crate::cli::Cli;

/// Checks a transcript with the usual thresholds, and again with no compact forms at all.
#[track_caller]
pub fn check_both_forms(new: fn() -> Cli, transcript: &str) {
    new().check(transcript);
    let mut cli = new();
    cli.configure(|rules| set_entry_limits(rules, 0));
    cli.check(transcript);
}

/// The quoted strings of a reply.
pub fn words(reply: &str) -> BTreeSet<String> {
    reply.split('"').skip(1).step_by(2).map(String::from).collect()
}

fn set_entry_limits(rules: &mut Rules, entries: usize) {
    rules.limits.hash_max_listpack_entries = entries;
    rules.limits.set_max_intset_entries = entries;
    rules.limits.set_max_listpack_entries = entries;
    rules.limits.zset_max_listpack_entries = entries;
}

/// Keys `h`, `s`, `z` and `g` with the one element `a`, and the string `text`, all with a TTL.
fn fixture() -> Cli {
    let mut cli = Cli::resp3();
    for command in ["HSET h a 1", "SADD s a", "ZADD z 1 a", "GEOADD g 1 1 a", "SET text x"] {
        cli.call(command);
        cli.call(format!("EXPIRE {} 100", key_of(command)));
    }
    cli.effects();
    cli
}

/// The first argument that is not a number.
fn key_of(command: &str) -> &str {
    command.split(' ').skip(1).find(|word| word.parse::<u8>().is_err()).unwrap()
}

/// The reply to `command`, and the names of the notifications that it sends.
fn with_events(cli: &mut Cli, command: &str) -> (String, Vec<String>) {
    cli.configure(|rules| rules.events = "EA".parse().unwrap());
    cli.call("PSUBSCRIBE *");
    let lines = cli.call(command) + "\n" + &cli.call("");
    let (pushes, reply): (Vec<_>, _) = lines.lines().partition(|line| line.starts_with('>'));
    let name = |push: &str| push.split([':', '"']).nth(6).unwrap().to_owned();
    (reply.concat(), pushes.into_iter().map(name).collect())
}

/// Commands on key `h`, `s`, `z` or `g` that change it in place, with their notifications.
const EDITS: &[(&str, &str)] = &[
    ("HSET h b 2", "hset"),
    ("HMSET h b 2", "hset"),
    ("HSETNX h b 2", "hset"),
    ("HINCRBY h a 1", "hincrby"),
    ("HINCRBYFLOAT h a 1", "hincrbyfloat"),
    ("HEXPIRE h 500 FIELDS 1 a", "hexpire"),
    ("HGETEX h EX 500 FIELDS 1 a", "hexpire"),
    ("HSETEX h EX 500 FIELDS 1 a 2", "hset hexpire"),
    ("SADD s b", "sadd"),
    ("ZADD z 2 a", "zadd"),
    ("ZADD z INCR 2 a", "zincr"),
    ("ZINCRBY z 2 a", "zincr"),
    ("GEOADD g 2 2 a", "zadd"),
];

/// Those that remove its last element.
const REMOVALS: &[(&str, &str)] = &[
    ("HDEL h a", "hdel del"),
    ("HEXPIRE h 0 FIELDS 1 a", "hdel del"),
    ("HGETDEL h FIELDS 1 a", "hdel del"),
    ("HGETEX h EXAT 1 FIELDS 1 a", "hdel del"),
    ("HSETEX h EXAT 1 FIELDS 1 a 2", "hset hdel del"),
    ("SREM s a", "srem del"),
    ("SPOP s", "spop del"),
    ("SPOP s 5", "spop del"),
    ("SMOVE s other a", "srem del sadd"),
    ("ZREM z a", "zrem del"),
    ("ZREMRANGEBYRANK z 0 -1", "zremrangebyrank del"),
    ("ZREMRANGEBYSCORE z 1 1", "zremrangebyscore del"),
    ("ZREMRANGEBYLEX z - +", "zremrangebylex del"),
    ("ZPOPMIN z", "zpopmin del"),
    ("ZPOPMAX z 3", "zpopmax del"),
    ("ZMPOP 1 z MAX", "zpopmax del"),
    ("BZPOPMIN z 0", "zpopmin del"),
    ("BZMPOP 0 1 z MIN", "zpopmin del"),
];

/// Commands that store from `<` into `>`, with a source that suits them.
const STORES: &[(&str, &str, &str)] = &[
    ("SUNIONSTORE > <", "s", "sunionstore"),
    ("SINTERSTORE > <", "s", "sinterstore"),
    ("SDIFFSTORE > <", "s", "sdiffstore"),
    ("ZUNIONSTORE > 1 <", "s", "zunionstore"),
    ("ZINTERSTORE > 1 <", "z", "zinterstore"),
    ("ZDIFFSTORE > 1 <", "z", "zdiffstore"),
    ("ZRANGESTORE > < 0 -1", "z", "zrangestore"),
    ("GEOSEARCHSTORE > < FROMMEMBER a BYRADIUS 1 km", "g", "geosearchstore"),
    ("GEORADIUS < 1 1 1 km STORE >", "g", "georadiusstore"),
    ("GEORADIUSBYMEMBER < a 1 km STOREDIST >", "g", "georadiusstore"),
];

#[test]
fn an_edit_keeps_the_ttl_and_removing_the_last_element_removes_the_key() {
    for (commands, ttl) in [(EDITS, "(integer) 100"), (REMOVALS, "(integer) -2")] {
        for (command, events) in commands {
            let mut cli = fixture();
            assert_eq!(with_events(&mut cli, command).1.join(" "), *events, "{command}");
            assert_eq!(cli.call(format!("TTL {}", key_of(command))), ttl, "{command}");
        }
    }
}

#[test]
fn a_store_replaces_any_key_and_its_ttl_and_an_empty_result_deletes_it() {
    for &(command, source, event) in STORES {
        for (from, to, count, ttl, event) in [
            (source, "text", 1, -1, event),
            (source, source, 1, -1, event),
            ("missing", "text", 0, -2, "del"),
        ] {
            let (mut cli, command) = (fixture(), fill(command, from, to));
            let expected = (format!("(integer) {count}"), vec![event.to_owned()]);
            assert_eq!(with_events(&mut cli, &command), expected, "{command}");
            assert_eq!(cli.call(format!("TTL {to}")), format!("(integer) {ttl}"), "{command}");
        }
    }
}

fn fill(command: &str, from: &str, to: &str) -> String {
    command.replace('<', from).replace('>', to)
}

#[test]
fn a_wrong_type_is_an_error_that_changes_nothing() {
    let reads = "HGET h a,HMGET h a,HLEN h,HSTRLEN h a,HEXISTS h a,HGETALL h,HKEYS h,HVALS h,\
        HRANDFIELD h 0,HSCAN h 0,HTTL h FIELDS 1 a,HPERSIST h FIELDS 1 a,SCARD s,SISMEMBER s a,\
        SMISMEMBER s a,SMEMBERS s,SRANDMEMBER s,SSCAN s 0,SUNION s,SINTER s,SDIFF s,\
        SINTERCARD 1 s,ZCARD z,ZSCORE z a,ZMSCORE z a,ZRANK z a,ZRANDMEMBER z,ZSCAN z 0,\
        ZRANGE z 1 0,ZCOUNT z 1 0,ZLEXCOUNT z + -,ZUNION 1 z,ZINTERCARD 1 z,ZPOPMIN z 0,\
        GEOPOS g,GEOHASH g a,GEODIST g a a,GEORADIUS_RO g 1 1 1 m";
    let in_place =
        EDITS.iter().chain(REMOVALS).map(|(command, _)| *command).chain(reads.split(','));
    let in_place = in_place.map(|line| line.replacen(&format!(" {}", key_of(line)), " text", 1));
    let mut cli = fixture();
    for command in in_place.chain(STORES.iter().map(|(command, ..)| fill(command, "text", "h"))) {
        assert!(cli.call(&command).starts_with("(error) WRONGTYPE"), "{command}");
        assert_eq!(cli.effects(), [""; 0], "{command}");
    }
}

#[test]
fn a_command_that_fails_or_has_nothing_to_do_leaves_no_trace() {
    let commands = "HSET new a 1 b,HSETNX h a 2,HDEL h b,HINCRBYFLOAT new a x,HPERSIST h FIELDS 1 a,\
        HEXPIRE h 5 XX FIELDS 1 a,HSETEX new FXX FIELDS 1 a 1,SADD s a,SREM s b,SPOP s 0,\
        SMOVE s new b,SMOVE s s a,SUNIONSTORE new missing,ZADD new XX 1 a,ZADD new 1 a x b,\
        ZADD z 1 a,ZADD z GT 0 a,ZINCRBY z 0 a,ZREMRANGEBYSCORE z (1 2,ZPOPMIN z 0,\
        ZUNIONSTORE z 1 s WEIGHTS x,GEOADD new 1 1 a 1 90 b,GEOADD new XX 1 1 a";
    for command in commands.split(',') {
        let mut cli = fixture();
        assert_eq!(with_events(&mut cli, command).1, [""; 0], "{command}");
        assert_eq!(cli.effects(), [""; 0], "{command}");
        assert_eq!(cli.call("DBSIZE"), "(integer) 5", "{command}");
    }
}

#[test]
fn an_absurd_count_is_refused_or_clamped() {
    let mut cli = fixture();
    for command in ["HRANDFIELD h", "SRANDMEMBER s", "ZRANDMEMBER z"] {
        for count in [-1_000_000_000, -i64::MAX, i64::MIN] {
            let reply = cli.call(format!("{command} {count}"));
            assert!(reply.starts_with("(error) ERR value is out of range"), "{command}: {reply}");
        }
        assert_eq!(cli.call(format!("{command} {}", i64::MAX)), r#"["a"]"#);
    }
}

#[test]
fn forms_convert_just_past_their_limits() {
    let long = |len| "x".repeat(len);
    for (add, small, large) in [
        ("HSET k m# v", "listpack", "hashtable"),
        ("HSETEX k EX 9 FIELDS 1 m# v", "listpackex", "hashtable"),
        ("SADD k #", "intset", "hashtable"),
        ("SADD k m#", "listpack", "hashtable"),
        ("ZADD k 1 m#", "listpack", "skiplist"),
    ] {
        let mut cli = Cli::new();
        cli.configure(|rules| set_entry_limits(rules, 3));
        let mut encoding_after = |command: String| {
            cli.call(command);
            cli.call("OBJECT ENCODING k").replace('"', "")
        };
        for (n, encoding) in [(1, small), (2, small), (3, small), (3, small), (4, large)] {
            assert_eq!(encoding_after(add.replace('#', &n.to_string())), encoding, "{add}");
        }
        if add.contains("m#") {
            encoding_after("DEL k".into());
            assert_eq!(encoding_after(add.replace("m#", &long(64))), small, "{add}");
            assert_eq!(encoding_after(add.replace("m#", &long(65))), large, "{add}");
        }
    }
}

#[test]
fn a_scan_of_a_large_collection_finds_every_match() {
    for (add, scan) in [("HSET k m# 0", "HSCAN"), ("SADD k m#", "SSCAN"), ("ZADD k 0 m#", "ZSCAN")]
    {
        let (mut cli, mut seen, mut cursor) = (Cli::new(), BTreeSet::new(), "0".to_owned());
        (0..600).for_each(|n| _ = cli.call(add.replace('#', &n.to_string())));
        for page in 1.. {
            let reply = cli.call(format!("{scan} k {cursor} MATCH m*7"));
            seen.extend(words(&reply).into_iter().filter(|word| word.starts_with('m')));
            cursor = reply.split('"').nth(1).unwrap().into();
            cli.call(add.replace("m#", &format!("extra{page}")));
            if cursor == "0" {
                assert!(page > 10, "{scan}");
                break;
            }
        }
        assert_eq!(seen, (0..60).map(|n| format!("m{}", n * 10 + 7)).collect(), "{scan}");
    }
}
