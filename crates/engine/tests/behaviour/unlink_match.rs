use crate::cli::Cli;
use std::time::Duration;

#[test]
fn it_counts_the_live_keys_that_match_in_the_selected_database() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        > MSET user:1 a user:2 b users c "" d
        OK
        > RPUSH user:3 x
        (integer) 1
        > SET user:4 brief PX 10
        OK
        > COPY user:1 user:1 DB 1
        (integer) 1
        "#,
    );
    cli.advance(Duration::from_millis(11));
    cli.check(
        r#"
        > UNLINKMATCH "user:*"
        (integer) 3
        > UNLINKMATCH user:*
        (integer) 0
        > DBSIZE
        (integer) 2
        > UNLINKMATCH *
        (integer) 2
        > UNLINKMATCH a b
        (error) ERR wrong number of arguments for 'unlinkmatch' command
        > SELECT 1
        OK
        > GET user:1
        "a"
        "#,
    );
}

#[test]
fn it_is_logged_and_seen_as_plain_deletions() {
    let mut cli = Cli::new();
    cli.call("MSET a1 x a2 x b x");
    cli.configure(|rules| rules.events = "Eg".parse().unwrap());
    cli.effects();
    cli.check(
        r#"
        watcher> WATCH a1
        OK
        listener> SUBSCRIBE __keyevent@0__:del
        ["subscribe", "__keyevent@0__:del", (integer) 1]
        > UNLINKMATCH ?1
        (integer) 1
        listener>
        ["message", "__keyevent@0__:del", "a1"]
        watcher> MULTI
        OK
        watcher> EXEC
        (nil array)
        > UNLINKMATCH none*
        (integer) 0
        "#,
    );
    assert_eq!(cli.effects(), ["DEL a1"]);
}

#[test]
fn a_transaction_or_a_script_runs_it_to_its_end() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        > MSET a1 x a2 x a3 x b1 x b2 x c x
        OK
        > MULTI
        OK
        > UNLINKMATCH a*
        QUEUED
        > SET a1 new
        QUEUED
        > EXEC
        [(integer) 3, OK]
        > EVAL_RO "return redis.call('UNLINKMATCH', 'b*')" 0
        (error) ERR Write commands are not allowed from read-only scripts...
        > EVAL "return {redis.call('UNLINKMATCH', 'b*'), redis.call('DBSIZE')}" 0
        [(integer) 2, (integer) 2]
        "#,
    );
    assert_eq!(cli.replica().call("MGET a1 a2 b1 c"), r#"["new", (nil), (nil), "x"]"#);
}
