mod producers;

use crate::cli::Cli;
use std::time::Duration;

/// A stream `s` with the entries 1-0 to `count`-0, in nodes of three.
fn with_entries(count: u32) -> Cli {
    let mut cli = Cli::new();
    cli.configure(|rules| rules.limits.stream_node_max_entries = 3);
    (1..=count).for_each(|ms| drop(cli.call(format!("XADD s {ms} n {ms}"))));
    cli
}

#[test]
fn ids_only_grow_even_when_the_clock_is_behind() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        > XADD s 0-0 a b
        (error) ERR The ID specified in XADD must be greater than 0-0
        > XADD s NOMKSTREAM * a b
        (nil)
        > XADD s 0-* a b
        "0-1"
        > XADD s 5 a b
        "5-0"
        > XADD s 5-* a b
        "5-1"
        > XADD s 4-* a b
        (error) ERR The ID specified in XADD is equal or smaller than the target stream top item
        > XADD s 9999999999999-18446744073709551615 a b
        "9999999999999-18446744073709551615"
        > XADD s 9999999999999-* a b
        (error) ERR The ID specified in XADD is equal or smaller than the target stream top item
        > XADD s * a b
        "10000000000000-0"
        > XSETID s 7
        (error) ERR The ID specified in XSETID is smaller than the target stream top item
        > XSETID s 18446744073709551615-18446744073709551615
        OK
        > XADD s * a b
        (error) ERR The stream has exhausted the last possible ID, unable to add more items
        "#,
    );
    cli.check("> XADD t * a b\n\"1700000000000-0\"\n> XADD t * a b\n\"1700000000000-1\"");
}

#[test]
fn ranges_have_open_closed_and_partial_ends() {
    Cli::new().check(
        r#"
        > XADD s 1-0 a 1
        "1-0"
        > XADD s 1-1 a 2 a 3
        "1-1"
        > XADD s 2-0 b ""
        "2-0"
        > XRANGE s 1 1
        [["1-0", ["a", "1"]], ["1-1", ["a", "2", "a", "3"]]]
        > XRANGE s (1 (2-0
        [["1-1", ["a", "2", "a", "3"]]]
        > XREVRANGE s + - COUNT 1
        [["2-0", ["b", ""]]]
        > XRANGE s 2 1
        []
        > XRANGE s - + COUNT 0
        (nil array)
        > XRANGE none - + COUNT 0
        []
        > XRANGE s - (0-0
        (error) ERR invalid end ID for the interval
        > XRANGE s (- +
        (error) ERR Invalid stream ID specified as stream command argument
        > XREAD COUNT 1 STREAMS s none s 1-0 0 +
        [["s", [["1-1", ["a", "2", "a", "3"]]]], ["s", [["2-0", ["b", ""]]]]]
        > XREAD STREAMS s $
        (nil array)
        "#,
    );
}

#[test]
fn an_emptied_stream_keeps_its_key_ttl_and_last_id() {
    for command in ["XDEL s 1 1 2", "XTRIM s MAXLEN 0", "XTRIM s MINID 3", "XDELEX s IDS 2 1 2"] {
        let mut cli = with_entries(2);
        cli.call("EXPIRE s 100");
        cli.call(command);
        cli.check("> XLEN s\n(integer) 0\n> TTL s\n(integer) 100\n> XADD s 2-* a b\n\"2-1\"");
    }
}

#[test]
fn approximate_trimming_takes_whole_nodes_and_is_logged_exactly() {
    let mut cli = with_entries(10);
    cli.effects();
    cli.check(
        r#"
        > XTRIM s MAXLEN ~ 8
        (integer) 0
        > XTRIM s MAXLEN ~ 0 LIMIT 5
        (integer) 3
        > XADD s MINID ~ 9 * a b
        "1700000000000-0"
        > XTRIM s MAXLEN 4
        (integer) 1
        > XTRIM s MAXLEN 1 LIMIT 5
        (error) ERR syntax error, LIMIT cannot be used without the special ~ option
        "#,
    );
    assert_eq!(
        cli.effects(),
        ["XTRIM s MINID 3-1", "XADD s MINID 6-1 1700000000000-0 a b", "XTRIM s MINID 7-1"]
    );
}

#[test]
fn what_only_a_redis_primary_sends_is_applied() {
    Cli::replaying().check(
        r#"
        > XADD s IDMP producer message 1-0 a b
        "1-0"
        > XADD s IDMP producer message * a b
        (nil)
        > XCFGSET s IDMP-DURATION 10
        OK
        > XADD s KEEPREF IDMPAUTO producer MAXLEN = 2 LIMIT 1 2-0 a b
        "2-0"
        > XTRIM s MAXLEN = 0 LIMIT 1
        (integer) 2
        "#,
    );
}

#[test]
fn a_group_delivers_each_entry_once_and_knows_its_lag() {
    Cli::resp3().check(r#"
        > XGROUP CREATE s g 0
        (error) ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you...
        > XGROUP CREATE s g $ MKSTREAM
        OK
        > XGROUP CREATE s g 0
        (error) BUSYGROUP Consumer Group name already exists
        > XADD s 1 a b
        "1-0"
        > XADD s 2 c d
        "2-0"
        > XADD s 3 e f
        "3-0"
        > XREADGROUP GROUP g ann COUNT 1 STREAMS s >
        {"s": [["1-0", ["a", "b"]]]}
        > XINFO GROUPS s
        [{"name": "g", "consumers": (integer) 1, "pending": (integer) 1, "last-delivered-id": "1-0", "entries-read": (integer) 1, "lag": (integer) 2}]
        > XDEL s 1 2
        (integer) 2
        > XINFO GROUPS s
        [{"name": "g", "consumers": (integer) 1, "pending": (integer) 1, "last-delivered-id": "1-0", "entries-read": (integer) 1, "lag": (integer) 1}]
        > XREADGROUP GROUP g bob STREAMS s >
        {"s": [["3-0", ["e", "f"]]]}
        > XREADGROUP GROUP g bob STREAMS s >
        (nil)
        > XREADGROUP GROUP g ann STREAMS s 0
        {"s": [["1-0", (nil)]]}
        > XPENDING s g
        [(integer) 2, "1-0", "3-0", [["ann", "1"], ["bob", "1"]]]
        > XACK s g 1 1 9
        (integer) 1
        > XGROUP DELCONSUMER s g bob
        (integer) 1
        > XPENDING s g
        [(integer) 0, (nil), (nil), (nil)]
        > XINFO GROUPS s
        [{"name": "g", "consumers": (integer) 1, "pending": (integer) 0, "last-delivered-id": "3-0", "entries-read": (integer) 3, "lag": (integer) 0}]
        "#);
}

#[test]
fn only_idle_entries_are_claimed_and_deleted_ones_are_dropped() {
    let mut cli = with_entries(4);
    cli.call("XGROUP CREATE s g 0");
    cli.call("XREADGROUP GROUP g ann STREAMS s >");
    cli.advance(Duration::from_millis(50));
    cli.check(r#"
        > XCLAIM s g bob 51 1
        []
        > XCLAIM s g bob 50 1 1
        [["1-0", ["n", "1"]]]
        > XDEL s 2
        (integer) 1
        > XAUTOCLAIM s g cat 10 - COUNT 2 JUSTID
        ["4-0", ["3-0"], ["2-0"]]
        > XPENDING s g - + 9
        [["1-0", "bob", (integer) 0, (integer) 2], ["3-0", "cat", (integer) 0, (integer) 1], ...
        > XPENDING s g IDLE 50 - + 9
        [["4-0", "ann", (integer) 50, (integer) 1]]
        > XINFO CONSUMERS s g
        [["name", "ann", "pending", (integer) 1, "idle", (integer) 50, "inactive", (integer) 50], ...
        "#);
}

#[test]
fn deleting_can_respect_or_remove_a_groups_references() {
    Cli::new().check(
        r#"
        > XADD s 1 a b
        "1-0"
        > XADD s 2 a b
        "2-0"
        > XADD s 3 a b
        "3-0"
        > XADD s 4 a b
        "4-0"
        > XGROUP CREATE s g 0
        OK
        > XREADGROUP GROUP g ann COUNT 3 STREAMS s >
        [["s", [["1-0", ["a", "b"]], ["2-0", ["a", "b"]], ["3-0", ["a", "b"]]]]]
        > XACK s g 2
        (integer) 1
        > XTRIM s MAXLEN 0 ACKED
        (integer) 1
        > XDELEX s ACKED IDS 3 1 2 4
        [(integer) 2, (integer) -1, (integer) 2]
        > XACKDEL s g ACKED IDS 2 1 4
        [(integer) 1, (integer) -1]
        > XNACK s g FATAL IDS 1 3
        (integer) 1
        > XPENDING s g - + 9
        [["3-0", "", (integer) -1, (integer) 9223372036854775807]]
        > XDELEX s DELREF IDS 1 3
        [(integer) 1]
        > XPENDING s g
        [(integer) 0, (nil), (nil), (nil array)]
        > XRANGE s - +
        [["4-0", ["a", "b"]]]
        "#,
    );
}

#[test]
fn a_replica_ends_up_with_the_same_entries_and_groups() {
    let mut cli = with_entries(12);
    for command in [
        "XGROUP CREATE s g 0",
        "XGROUP CREATE s h $",
        "XREADGROUP GROUP g ann COUNT 6 STREAMS s >",
        "XREADGROUP GROUP g ann COUNT 2 STREAMS s 0",
        "XREADGROUP GROUP g bob COUNT 2 NOACK STREAMS s >",
        "XREADGROUP GROUP h idle STREAMS s >",
        "XDEL s 2",
        "XAUTOCLAIM s g cat 1 0 COUNT 3",
        "XCLAIM s h dan 0 9 2 FORCE IDLE 3 LASTID 99",
        "XACK s g 5",
        "XNACK s g SILENT IDS 1 6",
        "XADD s ACKED MAXLEN ~ 4 * a b",
        "XTRIM s MAXLEN ~ 8 DELREF",
    ] {
        cli.advance(Duration::from_millis(7));
        assert!(!cli.call(command).starts_with("(error)"), "{command}");
    }
    let mut replica = cli.replica();
    for query in ["XRANGE s - +", "XINFO GROUPS s", "XPENDING s g - + 99", "XPENDING s h - + 99"] {
        assert_eq!(replica.call(query), cli.call(query));
    }
}

#[test]
fn deletions_that_mind_groups_are_logged_in_commands_that_every_replica_knows() {
    let mut cli = with_entries(9);
    for group in ["g", "h"] {
        cli.call(format!("XGROUP CREATE s {group} 0"));
        cli.call(format!("XREADGROUP GROUP {group} ann STREAMS s >"));
    }
    let mut check = |command, expected: &[&str]| {
        cli.effects();
        cli.call(command);
        let mut logged = cli.effects();
        logged.retain(|line| !matches!(&**line, "MULTI" | "EXEC"));
        assert_eq!(logged, expected, "{command}");
    };
    check("XDELEX s IDS 2 1 77", &["XDEL s 1-0"]);
    check("XDELEX s DELREF IDS 2 1 2", &["XACK s g 1-0 2-0", "XACK s h 1-0 2-0", "XDEL s 2-0"]);
    check("XDELEX s ACKED IDS 1 3", &[]);
    check("XACKDEL s g ACKED IDS 1 3", &["XACK s g 3-0"]);
    check("XACKDEL s h ACKED IDS 1 3", &["XACK s h 3-0", "XDEL s 3-0"]);
    check("XTRIM s MINID 5 DELREF", &["XACK s g 4-0", "XACK s h 4-0", "XTRIM s MINID 4-1"]);
    check("XACK s g 5 7", &["XACK s g 5 7"]);
    check("XACK s h 5 7", &["XACK s h 5 7"]);
    check("XADD s ACKED MINID 7 10 a b", &["XADD s MINID 5-1 10-0 a b"]);
    check("XTRIM s MINID 9 ACKED", &["XTRIM s MINID 7-1 ACKED"]);
}

#[test]
fn readers_wait_for_what_is_added_after_they_ask() {
    let mut cli = with_entries(1);
    cli.check(
        r#"
        > XGROUP CREATE s g $
        OK
        reader> XREAD BLOCK 0 STREAMS other s $ $
        ann> XREADGROUP GROUP g ann BLOCK 0 STREAMS s >
        bob> XREADGROUP GROUP g bob BLOCK 0 STREAMS s >
        > XADD s 2 a b
        "2-0"
        reader>
        [["s", [["2-0", ["a", "b"]]]]]
        ann>
        [["s", [["2-0", ["a", "b"]]]]]
        bob>
        "#,
    );
}

#[test]
fn a_waiting_consumer_is_told_when_its_group_is_gone() {
    for (command, error) in [
        ("XGROUP DESTROY s g", "NOGROUP"),
        ("DEL s", "NOGROUP"),
        ("FLUSHALL", "NOGROUP"),
        ("SET s text", "WRONGTYPE"),
    ] {
        let mut cli = Cli::new();
        cli.call("XGROUP CREATE s g $ MKSTREAM");
        cli.check(
            "ann> XREADGROUP GROUP g ann BLOCK 0 STREAMS s >\nreader> XREAD BLOCK 0 STREAMS s $",
        );
        cli.call(command);
        cli.check(&format!("ann>\n(error) {error}...\nreader>"));
    }
}

#[test]
fn a_refused_command_changes_nothing() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        > XADD s 1 a b
        "1-0"
        > XGROUP CREATE s g 0
        OK
        > XADD new 1 a b c
        (error) ERR wrong number of arguments for 'xadd' command
        > XADD new MAXLEN -1 * a b
        (error) ERR The MAXLEN argument must be >= 0.
        > XGROUP CREATE new g bad MKSTREAM
        (error) ERR Invalid stream ID specified as stream command argument
        > XDEL s 1 bad
        (error) ERR Invalid stream ID specified as stream command argument
        > XCLAIM s g ann 0 1 FORCE WHAT
        (error) ERR Unrecognized XCLAIM option 'WHAT'
        > XREADGROUP GROUP g ann STREAMS s new > >
        (error) NOGROUP No such key 'new' or consumer group 'g' in XREADGROUP with GROUP option
        > XREADGROUP GROUP g ann STREAMS s s >
        (error) ERR Unbalanced 'xreadgroup' list of streams: for each stream key an ID or '>'...
        > XAUTOCLAIM s g ann 0 0 COUNT 9223372036854775807
        (error) ERR COUNT must be > 0
        > XINFO CONSUMERS s g
        []
        > DBSIZE
        (integer) 1
        "#,
    );
    assert_eq!(cli.effects(), ["XADD s 1-0 a b", "XGROUP CREATE s g 0"]);
}

#[test]
fn a_reader_claims_what_has_waited_longest_before_it_takes_new_entries() {
    let mut cli = Cli::new();
    (1..=5).for_each(|n| _ = cli.call(format!("XADD s {n}-1 f v")));
    cli.call("XGROUP CREATE s g 0");
    cli.call("XREADGROUP GROUP g ann COUNT 4 STREAMS s >");
    cli.advance(Duration::from_millis(50));
    cli.call("XCLAIM s g ann 0 1-1");
    cli.call("XNACK s g FAIL IDS 1 4-1");
    cli.call("XDEL s 2-1");
    cli.check(
        r#"
        > XREADGROUP GROUP g bob CLAIM 50 STREAMS s >
        [["s", [["4-1", ["f", "v"], (integer) 1700000000050, (integer) 1], ["3-1", ["f", "v"], (integer) 50, (integer) 1], ["5-1", ["f", "v"], (integer) 0, (integer) 0]]]]
        > XREADGROUP GROUP g bob CLAIM 50 STREAMS s >
        (nil array)
        "#,
    );
    assert_eq!(cli.replica().call("XPENDING s g - + 9"), cli.call("XPENDING s g - + 9"));
}

#[test]
fn a_waiting_reader_claims_an_entry_once_it_is_idle_or_handed_back() {
    let mut cli = Cli::new();
    cli.call("XADD s 1-1 f v");
    cli.call("XGROUP CREATE s g 0");
    cli.call("XREADGROUP GROUP g ann STREAMS s >");
    cli.check("bob> XREADGROUP GROUP g bob CLAIM 100 BLOCK 0 STREAMS s >");
    cli.advance(Duration::from_millis(99));
    cli.upkeep();
    cli.check("bob>");
    cli.advance(Duration::from_millis(1));
    cli.upkeep();
    cli.check(
        r#"
        bob>
        [["s", [["1-1", ["f", "v"], (integer) 100, (integer) 1]]]]
        cat> XREADGROUP GROUP g cat CLAIM 100 BLOCK 0 STREAMS s >
        > XNACK s g SILENT IDS 1 1-1
        (integer) 1
        cat>
        [["s", [["1-1", ["f", "v"], (integer) 1700000000100, (integer) 1]]]]
        "#,
    );
}
