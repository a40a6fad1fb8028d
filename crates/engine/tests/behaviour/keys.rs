use crate::cli::Cli;
use std::collections::BTreeMap;

#[test]
fn a_key_takes_its_ttl_or_its_lack_wherever_it_goes() {
    for (command, db) in
        [("RENAME from to", 0), ("COPY from to REPLACE", 0), ("COPY from to DB 2 REPLACE", 2)]
    {
        for (source_ttl, expected) in [("EX 70", "(integer) 70"), ("", "(integer) -1")] {
            let mut cli = Cli::new();
            for line in [
                &format!("SELECT {db}"),
                "SET to old EX 5",
                "SELECT 0",
                &format!("SET from new {source_ttl}"),
                command,
            ] {
                cli.call(line);
            }
            cli.call(format!("SELECT {db}"));
            assert_eq!(
                (cli.call("GET to"), cli.call("TTL to")),
                ("\"new\"".into(), expected.into()),
                "{command}"
            );
        }
    }
}

#[test]
fn databases_are_separate_until_swapped() {
    Cli::new().check(
        r#"
        > MSET a 1 b 2 c 3
        OK
        > MOVE a 1
        (integer) 1
        > MOVE b 16
        (error) ERR DB index is out of range
        > SWAPDB 0 1
        OK
        > KEYS *
        ["a"]
        > FLUSHDB
        OK
        > RANDOMKEY
        (nil)
        > SELECT 1
        OK
        > DBSIZE
        (integer) 2
        "#,
    );
}

#[test]
fn a_scan_returns_each_lasting_key_once_while_tables_grow_and_shrink() {
    let mut cli = Cli::new();
    let pairs = |prefix: &str, round: usize| {
        (0..400).map(|i| format!("{prefix}:{round}:{i} v ")).collect::<String>()
    };
    cli.call(format!("MSET {}", pairs("lasting", 0)));
    let (mut cursor, mut seen) = ("0".to_string(), BTreeMap::new());
    for round in 0.. {
        let page = cli.call(format!("SCAN {cursor} MATCH lasting:* COUNT 40"));
        let mut strings = page.split('"').skip(1).step_by(2);
        cursor = strings.next().unwrap().into();
        strings.for_each(|key| *seen.entry(key.to_string()).or_insert(0) += 1);
        if cursor == "0" {
            assert!(round > 30, "the scan ended before the tables shrank");
            break;
        }
        match round {
            0..20 => cli.call(format!("MSET {}", pairs("passing", round))),
            _ => cli.call(format!("DEL {}", pairs("passing", round - 20))),
        };
    }
    assert_eq!(seen.len(), 400);
    assert!(seen.values().all(|times| *times == 1));
}

#[test]
fn an_unknown_subcommand_is_only_an_error() {
    Cli::new().check(
        r#"
        > OBJECT SHAPE k
        (error) ERR unknown subcommand 'SHAPE'. Try OBJECT HELP.
        > "FLY\r\n+OK" away
        (error) ERR unknown command 'FLY  +OK', with args beginning...
        > PING
        PONG
        "#,
    );
}
