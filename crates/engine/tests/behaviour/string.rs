use crate::cli::Cli;
use std::time::Duration;

#[test]
fn a_counter_keeps_its_deadline_and_restarts_after_it() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        > SET hits 9 EX 10
        OK
        > INCRBY hits 4294967296
        (integer) 4294967305
        > INCRBY hits many
        (error) ERR value is not an integer or out of range
        > TTL hits
        (integer) 10
        "#,
    );
    cli.advance(Duration::from_secs(11));
    assert_eq!(cli.call("DECR hits"), "(integer) -1");
    assert_eq!(cli.call("TTL hits"), "(integer) -1");
}

#[test]
fn replacing_a_value_drops_its_ttl_and_editing_keeps_it() {
    let replacing =
        ["SET k 2", "GETSET k 2", "MSET other 1 k 2", "GETEX k PERSIST", "SET k 2 XX GET"];
    let editing = [
        "APPEND k 0",
        "SETRANGE k 20000 x",
        "INCR k",
        "INCRBYFLOAT k 0.5",
        "SET k 2 KEEPTTL",
        "GETEX k",
        "SETNX k 2",
    ];
    for (commands, ttl) in [(&replacing[..], "(integer) -1"), (&editing[..], "(integer) 50")] {
        for command in commands {
            let mut cli = Cli::new();
            cli.call("SET k 1 EX 50");
            cli.call(command);
            assert_eq!(cli.call("TTL k"), ttl, "{command}");
            assert_eq!(cli.replica().call("TTL k"), ttl, "{command}, replayed");
        }
    }
}

#[test]
fn commands_over_several_shards_answer_as_one() {
    Cli::new().check(
        r#"
        > MSET a 1 b 2 c 3 d 4 a 5
        OK
        > MGET a missing b c d
        ["5", (nil), "2", "3", "4"]
        > MSET a 1 b
        (error) ERR wrong number of arguments for 'mset' command
        > MSETNX e 1 f 2 d 3
        (integer) 0
        > EXISTS a a b e f
        (integer) 3
        > DEL a a b c e
        (integer) 3
        "#,
    );
}

#[test]
fn floats_add_up_as_long_doubles() {
    Cli::new().check(
        r#"
        > INCRBYFLOAT n 0.1
        "0.1"
        > INCRBYFLOAT n 0.2
        "0.3"
        > INCRBYFLOAT n -0.3
        "0"
        > INCRBYFLOAT n 1e25
        "10000000000000000000000000"
        > INCRBYFLOAT n inf
        (error) ERR increment would produce NaN or Infinity
        > INCRBYFLOAT n 1e99999
        (error) ERR value is not a valid float
        "#,
    );
}

#[test]
fn absurd_strings_are_refused_and_change_nothing() {
    Cli::new().check(
        r#"
        > SETRANGE k 9223372036854775807 x
        (error) ERR string exceeds maximum allowed size (proto-max-bulk-len)
        > SET k v EX 9223372036854775807
        (error) ERR invalid expire time in 'set' command
        > EXISTS k
        (integer) 0
        "#,
    );
}

#[test]
fn lcs_reports_its_runs_from_the_end() {
    Cli::new().check(
        r#"
        > MSET a shardwell b hardsell
        OK
        > LCS a b
        "hardell"
        > LCS a b IDX MINMATCHLEN 4 WITHMATCHLEN
        ["matches", [[[(integer) 1, (integer) 4], [(integer) 0, (integer) 3], (integer) 4]], "len", (integer) 7]
        "#,
    );
}

#[test]
fn a_newer_primarys_condition_on_set_is_taken_as_met() {
    assert_eq!(Cli::new().call("SET k new IFEQ old"), "(nil)");
    let mut replica = Cli::replaying();
    assert_eq!(replica.call("SET k new IFDNE 0123456789abcdef"), "OK");
    assert_eq!(replica.effects(), ["SET k new"]);
}

#[test]
fn a_set_may_depend_on_the_old_string_and_is_logged_without_its_condition() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        > SET k x IFEQ x
        (nil)
        > SET k a IFNE x
        OK
        > DIGEST k
        "e6c632b61e964e1f"
        > SET k b IFDNE E6C632B61E964E1F GET
        "a"
        > SET k c IFDEQ e6c632b61e964e1f
        OK
        > SET k d IFDEQ short GET
        (error) ERR must be exactly 16 hexadecimal characters
        > SET k d XX IFEQ c
        (error) ERR syntax error
        > SET k d IFEQ c PXAT 1
        OK
        "#,
    );
    assert_eq!(cli.effects(), ["SET k a", "SET k c", "DEL k"]);
}

#[test]
fn a_bounded_counter_refuses_or_saturates_and_is_logged_as_its_result() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        > INCREX n BYINT 8 UBOUND 10 PXAT 4102444800000
        [(integer) 8, (integer) 8]
        > INCREX n BYINT 8 UBOUND 10 PERSIST
        [(integer) 8, (integer) 0]
        > INCREX n BYINT 8 UBOUND 10 SATURATE EX 5 ENX
        [(integer) 10, (integer) 2]
        > INCREX n BYFLOAT inf NONSENSE
        (error) ERR BYFLOAT increment cannot be Infinity
        > INCREX n BYINT 9223372036854775807
        [(integer) 10, (integer) 0]
        > INCREX n UBOUND -9223372036854775808 SATURATE
        (error) ERR applied increment would overflow
        > INCREX n BYFLOAT -20 LBOUND 0.25 SATURATE PERSIST
        ["0.25", "-9.75"]
        "#,
    );
    assert_eq!(cli.effects(), ["SET n 8 PXAT 4102444800000", "SET n 10 KEEPTTL", "SET n 0.25"]);
}
