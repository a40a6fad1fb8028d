use crate::cli::Cli;
use std::time::Duration;

#[test]
fn a_runtime_error_rolls_nothing_back_but_a_queueing_error_runs_nothing() {
    Cli::new().check(
        r#"
        > MULTI
        OK
        > MSET a x b y c z
        QUEUED
        > INCR a
        QUEUED
        > DEL b c
        QUEUED
        > EXEC
        [OK, (error) ERR value is not an integer or out of range, (integer) 2]
        > MULTI
        OK
        > DEL a
        QUEUED
        > GET
        (error) ERR wrong number of arguments for 'get' command
        > EXEC
        (error) EXECABORT Transaction discarded because of previous errors.
        > GET a
        "x"
        "#,
    );
}

#[test]
fn any_change_to_a_watched_key_fails_the_transaction() {
    let spoilers = [
        "MSET k 2 k 1",
        "PERSIST k",
        "RENAME k j",
        "MOVE k 1",
        "FLUSHALL",
        "SWAPDB 0 5",
        "SET absent 1",
        "(expiry)",
    ];
    let harmless = ["GET k", "SET other 1", "DEL absent", "SET k 2 NX", "SWAPDB 1 2"];
    for (commands, outcome) in [(&spoilers[..], "(nil array)"), (&harmless[..], "[PONG]")] {
        for command in commands {
            let mut cli = Cli::new();
            cli.check("> SET k 1 EX 5\nOK\nwatcher> WATCH k absent a b\nOK");
            if *command == "(expiry)" {
                cli.advance(Duration::from_secs(6))
            } else {
                drop(cli.call(command))
            }
            cli.check(&format!(
                "watcher> MULTI\nOK\nwatcher> PING\nQUEUED\nwatcher> EXEC\n{outcome}"
            ));
        }
    }
}

#[test]
fn a_pipelined_watch_belongs_to_its_own_transaction() {
    let pipeline =
        "WATCH a\nSET a 1\nMULTI\nEXEC\nWATCH b\nSET a 2\nMULTI\nSELECT 3\nSET b 1\nEXEC\nGET b";
    let replies = "OK|OK|OK|(nil array)|OK|OK|OK|QUEUED|QUEUED|[OK, OK]|\"1\"";
    assert_eq!(Cli::new().call(pipeline).replace('\n', "|"), replies);
}

#[test]
fn swapping_in_an_expired_key_does_not_spoil_a_watch() {
    for (lifetime_ms, outcome) in [(10, "[PONG]"), (1000, "(nil array)")] {
        let mut cli = Cli::new();
        cli.call(format!("SET k v PX {lifetime_ms}"));
        cli.advance(Duration::from_millis(20));
        for command in ["SELECT 1", "WATCH k", "SWAPDB 0 1", "MULTI", "PING"] {
            cli.call(command);
        }
        assert_eq!(cli.call("EXEC"), outcome);
    }
}
