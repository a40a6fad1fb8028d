use crate::cli::{Cli, START_MS};
use std::time::Duration;

#[test]
fn conditions_treat_no_ttl_as_the_longest() {
    Cli::new().check(
        r#"
        > SET k v
        OK
        > EXPIRE k 100 GT
        (integer) 0
        > EXPIRE k 100 LT
        (integer) 1
        > EXPIRE k 50 NX
        (integer) 0
        > PEXPIRE k 200499 XX GT
        (integer) 1
        > TTL k
        (integer) 200
        > EXPIRE k -1
        (integer) 1
        > TTL k
        (integer) -2
        "#,
    );
}

#[test]
fn the_sampler_finds_a_few_due_keys_among_many() {
    let mut cli = Cli::new();
    for i in 0..3000 {
        cli.call(format!("SET key:{i} v PX {}", if i % 500 == 0 { 10 } else { 3_600_000 }));
    }
    cli.call("HSET fields short 1 long 2");
    cli.call("HPEXPIRE fields 10 FIELDS 1 short");
    cli.call("PEXPIRE fields 500");
    cli.effects();
    cli.advance(Duration::from_millis(11));
    cli.upkeep();
    assert_eq!(cli.call("DBSIZE"), "(integer) 2995");
    assert_eq!(cli.effects().len(), 7);

    cli.advance(Duration::from_secs(1));
    cli.upkeep();
    assert_eq!(cli.effects(), ["DEL fields"]);
}

#[test]
fn deadlines_are_logged_as_times_and_expiry_before_the_next_write() {
    let mut cli = Cli::new();
    cli.call("SETEX n 1 5");
    cli.advance(Duration::from_secs(2));
    cli.call("INCR n");
    assert_eq!(cli.effects(), [&format!("SET n 5 PXAT {}", START_MS + 1000), "DEL n", "INCR n"]);
}

#[test]
fn a_replica_hides_what_has_expired_but_keeps_it() {
    let mut cli = Cli::new();
    for line in ["SET k v PX 5", "HSET h due 1 kept 2", "HPEXPIRE h 5 FIELDS 1 due"] {
        cli.call(line);
    }
    cli.configure(|rules| rules.replica = true);
    cli.effects();
    cli.advance(Duration::from_secs(1));
    cli.upkeep();
    cli.check(
        r#"
        > GET k
        (nil)
        > KEYS k*
        []
        > HKEYS h
        ["kept"]
        > DBSIZE
        (integer) 2
        "#,
    );
    assert!(cli.effects().is_empty());
}

#[test]
fn making_an_expiring_key_permanent_by_overwriting_is_counted() {
    let mut cli = Cli::new();
    for line in ["SET k 1 EX 9", "SET k 2 KEEPTTL", "SET k 3 EX 9", "SET k 4", "SET k 5"] {
        cli.call(line);
    }
    assert_eq!(cli.task(|db| db.stats().ttl_overwrites.get()), 1);
}
