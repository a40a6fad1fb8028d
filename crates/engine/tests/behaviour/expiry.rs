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

/// A hash whose fields `f0` to `f999` are due, with these others.
fn with_many_due_fields(others: &str) -> Cli {
    let (mut cli, fields) = (Cli::new(), (0..1000).map(|n| format!("f{n} ")));
    cli.call(format!("HSET h {others} {}", fields.clone().map(|f| f + "7 ").collect::<String>()));
    cli.call(format!("HPEXPIRE h 10 FIELDS 1000 {}", fields.collect::<String>()));
    cli.advance(Duration::from_millis(11));
    cli
}

const ONLY_LASTING: &str = r#"
    > HLEN h
    (integer) 1
    > HMGET h f1 lasting
    [(nil), "v"]
    > HGETALL h
    ["lasting", "v"]
    > HRANDFIELD h -2
    ["lasting", "lasting"]
    > HSCAN h 0 COUNT 5000
    ["0", ["lasting", "v"]]
    > HTTL h FIELDS 1 f1
    [(integer) -2]
"#;

#[test]
fn many_due_fields_are_hidden_at_once_and_removed_in_slices() {
    let mut cli = with_many_due_fields("lasting v");
    cli.effects();
    cli.check(ONLY_LASTING);
    assert!(cli.effects().is_empty());
    cli.upkeep();
    let removed: Vec<_> = cli.effects().iter().map(|hdel| hdel.matches(" f").count()).collect();
    assert!(removed.iter().sum::<usize>() == 1000 && removed.iter().all(|count| *count <= 64));
    cli.check(ONLY_LASTING);

    let mut cli = with_many_due_fields("");
    cli.effects();
    assert_eq!((cli.call("EXISTS h"), cli.effects()), ("(integer) 0".into(), vec!["DEL h".into()]));
}

#[test]
fn a_replica_follows_writes_to_a_hash_that_hides_due_fields() {
    for (writes, fields) in [
        ("HSETNX h f1 new;HINCRBY h f2 1;HPERSIST h FIELDS 1 f3", r#"["v", "new", "1", (nil)]"#),
        ("HDEL h f1 lasting;HSETNX h f2 new", r#"[(nil), (nil), "new", (nil)]"#),
    ] {
        let mut cli = with_many_due_fields("lasting v");
        writes.split(';').for_each(|write| drop(cli.call(write)));
        let mut replica = cli.replica();
        for cli in [&mut cli, &mut replica] {
            assert_eq!(cli.call("HMGET h lasting f1 f2 f3"), fields, "{writes}");
        }
    }
}

#[test]
fn a_replica_stores_the_same_sort_although_it_still_has_the_hidden_fields() {
    let mut cli = with_many_due_fields("lasting v");
    cli.call("RPUSH names h");
    cli.call("SORT names BY nosort GET *->f1 GET *->lasting STORE sorted");
    assert_eq!(cli.replica().call("LRANGE sorted 0 -1"), r#"["", "v"]"#);
}

#[test]
fn under_a_pause_due_fields_and_keys_are_hidden_and_nothing_is_removed() {
    let (mut cli, mut all_due) = (with_many_due_fields("lasting v"), with_many_due_fields(""));
    all_due.call("SET k v PX 1");
    for cli in [&mut cli, &mut all_due] {
        cli.configure(|rules| rules.paused = true);
        cli.advance(Duration::from_millis(2));
        cli.effects();
    }
    cli.check(ONLY_LASTING);
    all_due.check("> EXISTS h k\n(integer) 0\n> HLEN h\n(integer) 0\n> DBSIZE\n(integer) 2");
    assert!(cli.effects().is_empty() && all_due.effects().is_empty());
}

#[test]
fn randomkey_settles_for_an_expired_key_only_if_it_may_not_remove_them() {
    for keys in [1, 500] {
        let mut cli = Cli::new();
        (0..keys).for_each(|n| drop(cli.call(format!("SET k{n} v PX 1"))));
        cli.advance(Duration::from_millis(2));
        cli.configure(|rules| rules.paused = true);
        assert!(cli.call("RANDOMKEY").starts_with("\"k"));
        cli.configure(|rules| rules.paused = false);
        assert_eq!(cli.call("RANDOMKEY"), "(nil)");
    }
}

#[test]
fn a_replica_reclaims_what_its_own_clients_gave_a_deadline_and_nothing_else() {
    let mut cli = Cli::new();
    cli.call("MSET source v persisted v");
    cli.call("PEXPIRE source 5");
    cli.configure(|rules| rules.replica = true);
    let fields: Vec<_> = (0..100).map(|field| field.to_string()).collect();
    fields.iter().for_each(|field| _ = cli.call(format!("HSET h {field} v kept v")));
    cli.call(format!("HPEXPIRE h 5 FIELDS 100 {}", fields.join(" ")));
    for line in [
        "SET own v PX 5",
        "COPY source copied",
        "SET later v PX 5",
        "PEXPIRE later 5000",
        "PEXPIRE persisted 5",
        "PERSIST persisted",
    ] {
        cli.call(line);
    }
    cli.advance(Duration::from_secs(1));
    cli.upkeep();
    assert_eq!(cli.call("DBSIZE"), "(integer) 4");
    cli.advance(Duration::from_secs(5));
    cli.upkeep();
    assert_eq!(cli.call("DBSIZE"), "(integer) 3");
    cli.configure(|rules| rules.replica = false);
    cli.effects();
    cli.upkeep();
    assert_eq!(cli.effects(), ["DEL source"]);
}

#[test]
fn an_import_keeps_expired_keys_until_a_write_depends_on_their_absence() {
    let mut cli = Cli::new();
    cli.configure(|rules| rules.importing = true);
    cli.call("SADD source a");
    cli.call("PEXPIREAT source 1");
    cli.upkeep();
    assert_eq!([cli.call("EXISTS source"), cli.call("DBSIZE")], ["(integer) 0", "(integer) 1"]);
    cli.effects();
    assert_eq!(cli.call("SUNIONSTORE copy source"), "(integer) 0");
    assert_eq!(cli.effects(), ["DEL source"]);
}
