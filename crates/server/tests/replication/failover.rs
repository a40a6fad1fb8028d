//! Changes of role.

use crate::{await_info, catch_up, content, fill, follow, info, pair, point_at, start, syncs};
use std::net::TcpListener;
use std::time::Duration;

#[test]
fn the_others_resume_from_a_promoted_replica() {
    let ((old, new), sibling) = (pair("--repl-ping-replica-period 3600"), start(""));
    follow(&sibling, &old);
    let mut client = old.client();
    fill(&mut client, 100);
    assert_eq!(client.call("WAIT 2 0"), 2);
    catch_up(&new, &old);

    new.client().must("REPLICAOF NO ONE");
    assert_eq!(info(&new, "master_replid2"), info(&old, "master_replid"));
    new.client().must("SET after 1");
    for replica in [&sibling, &old] {
        follow(replica, &new);
        catch_up(replica, &new);
        content(&new).assert_same(&content(replica));
    }
    assert_eq!(syncs(&new), [0, 2]);
}

#[test]
fn a_primary_that_went_on_alone_loses_its_own_writes() {
    let (old, new) = pair("");
    new.client().must("REPLICAOF NO ONE");
    old.client().must("SET lost 1");
    new.client().must("SET kept 1");
    follow(&old, &new);
    assert_eq!(old.client().call("KEYS *"), ["kept"]);
    assert_eq!(syncs(&new), [1, 0]);
}

#[test]
fn becoming_a_replica_ends_blocked_commands() {
    let (server, primary) = (start(""), start(""));
    let mut waiter = server.client();
    waiter.send("BLPOP queue 0");
    await_info(&server, "blocked_clients", "1");
    point_at(&server, primary.port());
    assert!(waiter.read().is_error("UNBLOCKED force unblock from blocking operation"));
}

#[test]
fn failover_swaps_roles_without_losing_a_write() {
    let (old, new) = pair("");
    let mut writer = old.client();
    assert_eq!(writer.pipeline(["INCR count", "WAIT 1 0"])[1], 1);
    let writes = std::thread::spawn(move || {
        1 + (0..).take_while(|_| !writer.call("INCR count").is_error("READONLY")).count()
    });
    old.client().must(format!("FAILOVER TO 127.0.0.1 {}", new.port()));
    let writes = writes.join().unwrap();
    assert_eq!(new.client().call("INCR count"), writes as i64 + 1);
    catch_up(&old, &new);
    assert_eq!(info(&old, "master_failover_state"), "no-failover");
    assert_eq!(syncs(&new), [0, 1]);
}

#[test]
fn a_failover_that_cannot_finish_lets_writes_go_on() {
    let (primary, mut replica) = pair("");
    let (mut admin, mut writer) = (primary.client(), primary.client());
    assert!(admin.call("FAILOVER ABORT").is_error("ERR No failover in progress."));
    assert!(admin.call("FAILOVER FORCE").is_error("ERR FAILOVER with force option requires"));
    assert!(
        admin.call("FAILOVER TO 127.0.0.1 1").is_error("ERR FAILOVER target HOST and PORT is not")
    );
    assert_eq!(admin.pipeline(["SET a 0", "WAIT 1 0"])[1], 1);
    replica.signal("STOP");

    admin.pipeline(["SET a 1", "FAILOVER"]);
    writer.send("INCR a");
    assert!(writer.read_within(Duration::from_millis(100)).is_none());
    assert_eq!(info(&primary, "master_failover_state"), "waiting-for-sync");
    assert!(
        admin.call("REPLICAOF NO ONE").is_error("ERR REPLICAOF not allowed while failing over.")
    );
    admin.must("FAILOVER ABORT");
    assert_eq!(writer.read(), 2);

    admin.must("FAILOVER TIMEOUT 50");
    assert_eq!(writer.call("INCR a"), 3);

    admin.must(format!("FAILOVER TO 127.0.0.1 {} TIMEOUT 50 FORCE", replica.port()));
    await_info(&primary, "master_failover_state", "failover-in-progress");
    replica.kill();
    assert_eq!(writer.call("INCR a"), 4);
    assert_eq!(info(&primary, "role"), "master");
}

#[test]
fn shutdown_waits_for_a_replica_that_lags() {
    let (mut primary, mut replica) = pair("");
    let mut client = primary.client();
    assert_eq!(client.call("WAIT 1 0"), 1);
    replica.signal("STOP");
    (0..200).for_each(|key| drop(client.command(&["SET", &key.to_string(), &"x".repeat(100_000)])));
    primary.signal("TERM");
    replica.signal("CONT");
    assert!(primary.wait_exit().success());
    assert_eq!(replica.client().call("DBSIZE"), 200);
}

#[test]
fn writes_in_the_transaction_that_demotes_a_primary_rule_out_resuming() {
    let (old, new) = pair("--repl-ping-replica-period 3600 --enable-debug-command yes");
    new.client().must("REPLICAOF NO ONE");
    let demote = format!("REPLICAOF 127.0.0.1 {}", new.port());
    // The link has time to come up before the transaction ends.
    old.client().pipeline(["MULTI", "SET lost 1", &demote, "DEBUG SLEEP 0.2", "EXEC"]);
    await_info(&old, "master_link_status", "up");
    assert_eq!((old.client().call("DBSIZE").int(), syncs(&new)), (0, [1, 0]));
}

#[test]
fn a_stale_replica_refuses_a_queued_transaction_as_a_whole() {
    let (server, silent) =
        (start("--replica-serve-stale-data no"), TcpListener::bind("127.0.0.1:0"));
    let (mut reader, mut inspector) = (server.client(), server.client());
    reader.pipeline(["MULTI", "ROLE", "GET a"]);
    inspector.pipeline(["MULTI", "ROLE"]);
    point_at(&server, silent.as_ref().unwrap().local_addr().unwrap().port());
    assert!(reader.call("EXEC").is_error("EXECABORT Transaction discarded because of: MASTERDOWN"));
    assert_eq!(inspector.call("EXEC")[0][0], "slave");
}
