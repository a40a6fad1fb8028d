//! A primary and its replicas, against each other.

use crate::pair::{Node, Server, Wire, address, session};
use shardwell_engine::Mode;
use shardwell_repl::{Config, Failover};
use std::time::Duration;

const MOMENT: Duration = Duration::from_millis(100);

fn replica_of(primary: &Server, port: u16) -> Server {
    let mut replica = Server::new(port, Config::default());
    replica.barrier(|node| node.follow(address(primary.port)));
    replica
}

fn linked(config: Config) -> (Server, Server, Wire) {
    let mut primary = Server::new(1, config);
    primary.call("SET old 1");
    let mut replica = replica_of(&primary, 2);
    let wire = Wire::synced(&mut primary, &mut replica);
    (primary, replica, wire)
}

/// Full syncs, and partial ones.
fn syncs(primary: &Server) -> [u64; 2] {
    let node = primary.node();
    [node.stats.full_syncs, node.stats.resumed]
}

#[track_caller]
fn assert_same(one: &mut Server, other: &mut Server) {
    assert!(one.contents() == other.contents());
    let end = one.node().history().end();
    assert_eq!(end, other.node().history().end());
}

#[test]
fn a_replica_shows_a_prefix_wherever_its_link_is_cut() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut primary, mut replica, mut wire) = linked(Config::default());
        let mut states = vec![primary.contents()];
        for step in 0..60 {
            let [a, b] = [rng.u8(..4), rng.u8(..4)];
            let write = match rng.u8(..4) {
                0 => format!("MSET {a} {step} {b} {step}"),
                1 => format!("MULTI; INCR {a}; SELECT 1; RPUSH {b} {step}; EXEC"),
                2 => format!("SELECT 1; LMOVE {a} {b} LEFT RIGHT"),
                _ => format!("DEL {a} {b}"),
            };
            primary.call(&write);
            states.push(primary.contents());
            wire.send(&mut primary);
            wire.deliver(&mut primary, &mut replica, rng.usize(..150));
            assert!(states.contains(&replica.contents()), "seed {seed}, step {step}");
            if rng.u8(..6) == 0 {
                wire.cut(&mut primary, &mut replica);
                wire = Wire::connect(&mut primary, &mut replica).unwrap();
            }
        }
        wire.settle(&mut primary, &mut replica);
        assert_same(&mut primary, &mut replica);
        assert_eq!(syncs(&primary)[0], 1, "seed {seed}");
    }
}

#[test]
fn a_replica_that_the_backlog_has_left_behind_starts_again() {
    let (mut primary, mut replica, wire) = linked(Config { backlog_bytes: 1, ..Config::default() });
    wire.cut(&mut primary, &mut replica);
    primary.call(&format!("SET long {}", "x".repeat(40_000)));
    Wire::synced(&mut primary, &mut replica);
    assert_same(&mut primary, &mut replica);
    assert_eq!(syncs(&primary), [2, 0]);
}

#[test]
fn writes_during_a_full_sync_leave_the_backlog_for_the_spool() {
    let mut primary = Server::new(1, Config::default());
    let mut replica = replica_of(&primary, 2);
    let mut wire = Wire::connect(&mut primary, &mut replica).unwrap();
    wire.snapshot(&mut primary);
    (0..20).for_each(|key| {
        _ = primary.call(&format!("SET {} {}", key % 2, "x".repeat(100_000 + key)))
    });
    assert_eq!(wire.spill(&mut primary), 4);
    wire.settle(&mut primary, &mut replica);
    assert_same(&mut primary, &mut replica);
}

#[test]
fn a_replica_is_dropped_over_its_limits_or_when_silent() {
    let long = |bytes| format!("SET long {}", "x".repeat(bytes));
    let (soft_limit_time, timeout) = (Duration::from_secs(2), Duration::from_secs(5));
    let limits = Config { hard_limit_bytes: 9000, soft_limit_bytes: 1000, ..Config::default() };
    let config = Config { backlog_bytes: 1, soft_limit_time, timeout, ..limits };
    for (bytes, seconds) in [(9000, 0), (1000, 4), (1, 6)] {
        let (mut primary, _, _) = linked(config.clone());
        primary.call(&long(bytes));
        for _ in 0..seconds {
            assert_eq!(primary.node().replicas().len(), 1, "{bytes} bytes");
            primary.advance(Duration::from_secs(1));
        }
        assert_eq!(primary.node().replicas().len(), 0, "{bytes} bytes");
    }
}

#[test]
fn writes_need_replicas_that_have_been_heard_lately() {
    let (mut primary, mut replica, mut wire) =
        linked(Config { min_replicas: 1, ..Config::default() });
    assert!(!primary.node().restrictions().lacks_replicas);
    primary.advance(Duration::from_secs(11));
    replica.advance(Duration::from_secs(11));
    assert!(primary.node().restrictions().lacks_replicas);
    wire.settle(&mut primary, &mut replica);
    assert!(!primary.node().restrictions().lacks_replicas);
}

#[test]
fn an_unused_backlog_is_freed() {
    let (mut primary, mut replica, wire) = linked(Config::default());
    wire.cut(&mut primary, &mut replica);
    primary.advance(Duration::from_secs(3599));
    assert!(primary.node().needs_effects());
    primary.advance(Duration::from_secs(1));
    assert!(!primary.node().needs_effects());
    Wire::synced(&mut primary, &mut replica);
    assert_eq!(syncs(&primary), [2, 0]);
}

#[test]
fn attempts_to_connect_get_rarer_up_to_one_a_second() {
    let mut replica = replica_of(&Server::new(1, Config::default()), 2);
    let moments = [(); 6].map(|()| {
        replica.refuse_connection();
        (1..).find(|_| {
            replica.advance(MOMENT);
            replica.wants_to_connect()
        })
    });
    assert_eq!(moments, [1, 2, 4, 8, 10, 10].map(Some));
    assert_eq!(replica.info("master_link_error"), "refused");
}

#[test]
fn wait_counts_the_replicas_that_have_its_own_clients_writes() {
    let (mut primary, mut replica, mut wire) = linked(Config::default());
    let client = &mut session(Mode::default());
    assert_eq!(primary.call_as(client, "SET mine 1; WAIT 1 100"), "+OK");
    wire.settle(&mut primary, &mut replica);
    assert_eq!(primary.call_as(client, ""), ":1");

    primary.call("SET another's 1");
    assert_eq!(primary.call_as(client, "GET mine; WAIT 1 100"), "$1 1 :1");

    // A blocked command writes in the batch of the client that serves it.
    primary.call_as(client, "BLPOP jobs 0");
    primary.call("RPUSH jobs a");
    primary.call_as(client, "");
    assert_eq!(primary.call_as(client, "WAIT 1 100"), "");
    primary.advance(MOMENT);
    assert_eq!(primary.call_as(client, ""), ":0");
}

#[test]
fn a_failover_waits_for_the_last_write_and_costs_no_full_sync() {
    let (mut old, mut new, mut wire) = linked(Config::default());
    old.call("SET last 1");
    old.barrier(|node| node.begin_failover(Failover::default())).unwrap();
    old.advance(MOMENT);
    assert_eq!(old.info("master_failover_state"), "waiting-for-sync");
    new.advance(MOMENT);
    wire.settle(&mut old, &mut new);
    assert_eq!(old.info("master_failover_state"), "failover-in-progress");
    assert!(!old.node().restrictions().is_read_only);

    let mut back = Wire::synced(&mut new, &mut old);
    assert_eq!([old.info("role"), new.info("role")], ["slave", "master"]);
    assert!(old.node().restrictions().is_read_only && !old.node().is_failing_over());
    new.call("SET next 1");
    back.settle(&mut new, &mut old);
    assert_same(&mut old, &mut new);
    assert_eq!(syncs(&new), [0, 1]);
}

#[test]
fn a_failover_that_runs_out_of_time_or_is_refused_leaves_the_primary() {
    for is_forced in [false, true] {
        let (mut primary, mut replica, _) = linked(Config::default());
        primary.call("SET unsent 1");
        let target = Some((b"host".to_vec(), 2));
        let failover = Failover { target, timeout: Some(MOMENT), is_forced };
        primary.barrier(|node| node.begin_failover(failover)).unwrap();
        primary.advance(MOMENT);
        if is_forced {
            replica.barrier(Node::promote);
            let refusal = Wire::connect(&mut replica, &mut primary).err().unwrap();
            assert!(refusal.contains("can't be sent to a master"), "{refusal}");
        }
        assert!(!primary.node().is_failing_over());
        assert_eq!(primary.info("role"), "master");
    }
}

#[test]
fn either_side_resumes_after_a_restart() {
    let (mut primary, mut replica, mut wire) = linked(Config::default());
    let client = &mut session(Mode::default().with_db(1));
    primary.call_as(client, "SET first 1");
    wire.settle(&mut primary, &mut replica);
    wire.cut(&mut primary, &mut replica);
    let mut replica = replica.restarted(Some(1));
    primary.call_as(client, "SET second 1");
    let wire = Wire::synced(&mut primary, &mut replica);
    assert_eq!(syncs(&primary), [1, 1]);

    wire.cut(&mut primary, &mut replica);
    let mut primary = primary.restarted(None);
    primary.call("SET third 1");
    Wire::synced(&mut primary, &mut replica);
    assert_same(&mut primary, &mut replica);
    assert_eq!(syncs(&primary), [0, 1]);
}

#[test]
fn a_replica_that_is_ahead_of_its_restarted_primary_starts_again() {
    let (mut primary, mut replica, mut wire) = linked(Config::default());
    let mut from_older_files = primary.restarted(None);
    primary.call("SET lost 1");
    wire.settle(&mut primary, &mut replica);
    wire.cut(&mut primary, &mut replica);
    from_older_files.call("SET kept 1");
    Wire::synced(&mut from_older_files, &mut replica);
    assert_same(&mut from_older_files, &mut replica);
    assert_eq!(syncs(&from_older_files), [1, 0]);
}

#[test]
fn the_stream_uses_the_names_that_clients_use() {
    let renames = [("del", "DROP"), ("drop", "unlink"), ("SET", "")];
    let renames = renames.map(|(old, new)| (old.into(), new.into())).into();
    let (mut primary, ..) = linked(Config { renames, ..Config::default() });
    primary.call("SET a 1; DEL a");
    let mut stream = Vec::new();
    primary.node().history().backlog().unwrap().read(0, usize::MAX, &mut stream);
    assert_eq!(stream, crate::resp("SELECT 0; SET a 1; unlink a"));
}

fn disguised(primary: &mut Server, disguise: &'static str) -> (Server, Wire) {
    let mut replica = replica_of(primary, 2);
    replica.disguise = Some(disguise);
    let wire = Wire::synced(primary, &mut replica);
    (replica, wire)
}

#[test]
fn a_redis_is_sent_a_field_deadline_only_once_it_has_loaded_one() {
    let mut primary = Server::new(1, Config::default());
    let (mut replica, mut wire) = disguised(&mut primary, "");
    primary.call("MULTI; HSET h f v; HPEXPIRE h 1000 FIELDS 1 f; EXEC");
    wire.settle(&mut primary, &mut replica);
    assert!(wire.is_closed());
    assert_eq!(replica.call("EXISTS h"), ":0");

    wire.cut(&mut primary, &mut replica);
    primary.format = 12;
    let wire = Wire::synced(&mut primary, &mut replica);
    wire.cut(&mut primary, &mut replica);
    primary.call("HPERSIST h FIELDS 1 f");
    assert!(!Wire::synced(&mut primary, &mut replica).is_closed());
    assert_same(&mut primary, &mut replica);
    assert_eq!(syncs(&primary), [2, 1]);
}

#[test]
fn a_redis_that_is_stopped_again_is_tried_with_a_later_format() {
    let mut primary = Server::new(1, Config::default());
    let (mut replica, mut wire) = disguised(&mut primary, "");
    let brief_deadline = "HSET h f v; HPEXPIRE h 1000 FIELDS 1 f; DEL h";
    for expected in ["REDIS0010", "REDIS0012"] {
        primary.call(brief_deadline);
        wire.settle(&mut primary, &mut replica);
        wire.cut(&mut primary, &mut replica);
        wire = Wire::synced(&mut primary, &mut replica);
        assert_eq!(replica.loaded, expected);
    }
    primary.call(brief_deadline);
    wire.settle(&mut primary, &mut replica);
    assert!(!wire.is_closed());
}

#[test]
fn a_valkey_is_sent_what_its_version_knows_and_no_snapshot_that_it_cannot_load() {
    for (disguise, knows_deadlines) in [("version 8.1.3", false), ("version 9.1.0", true)] {
        let mut primary = Server::new(1, Config::default());
        let (mut replica, mut wire) = disguised(&mut primary, disguise);
        primary.call("HSET h f v; HPEXPIRE h 1000 FIELDS 1 f");
        wire.settle(&mut primary, &mut replica);
        assert_eq!(wire.is_closed(), !knows_deadlines);

        let mut late = replica_of(&primary, 3);
        (late.disguise, primary.format) = (Some(disguise), 12);
        assert!(Wire::synced(&mut primary, &mut late).is_closed());
        assert_eq!(late.loaded, "");
    }
}
