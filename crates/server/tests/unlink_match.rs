//! UNLINKMATCH where it meets users, pauses, roles, the log and tracking.

use shardwell_rig::{Client, Node, Server, Value, cluster_flags, wait_until};
use std::time::Duration;

/// Enough for many slices.
const MANY: i64 = 20_000;

fn start(flags: &str) -> Server {
    Server::start(env!("CARGO_BIN_EXE_shardwell"), &format!("--shards 3 --pin-threads no {flags}"))
}

fn fill(client: &mut Client) {
    let pairs = String::from_iter((0..MANY).map(|number| format!(" old:{number} v")));
    client.must(format!("MSET kept v{pairs}"));
}

/// Starts it on many keys, and pauses writes once some are gone.
fn pause_midway(server: &Server) -> (Client, Client) {
    let (mut remover, mut admin) = (server.client(), server.client());
    loop {
        fill(&mut admin);
        remover.send("UNLINKMATCH old:*");
        while admin.call("DBSIZE").int() > MANY {}
        admin.must("CLIENT PAUSE 60000 WRITE");
        if admin.call("DBSIZE").int() > 1 {
            return (remover, admin);
        }
        admin.must("CLIENT UNPAUSE");
        remover.read();
    }
}

#[test]
fn a_user_removes_only_the_keys_that_it_may_write() {
    let server = start("");
    let (mut admin, mut user) = (server.client(), server.client());
    admin.must(
        "ACL SETUSER app on >secret +@all ~own:* %R~read:* %W~write:* \
         (+unlinkmatch ~also:*) (+get ~other:*)",
    );
    user.must("AUTH app secret");
    let script = "EVAL 'return redis.call(\"UNLINKMATCH\", \"*\")' 0";
    for lines in [&["UNLINKMATCH *"][..], &["MULTI", "UNLINKMATCH *", "EXEC"], &[script]] {
        admin.must("MSET own:1 v read:1 v write:1 v also:1 v other:1 v");
        let reply = user.pipeline(lines).pop().unwrap();
        assert_eq!(*reply.as_items().map_or(&reply, |items| &items[0]), 3, "{lines:?}");
        assert_eq!(admin.pipeline(["DBSIZE", "EXISTS read:1 other:1"]), [2, 2]);
    }
    admin.must("ACL SETUSER app clearselectors -@dangerous");
    assert!(user.call("UNLINKMATCH own:*").is_error("NOPERM"));
}

#[test]
fn a_pause_holds_it_between_two_slices() {
    let server = start("");
    let (mut remover, mut admin) = pause_midway(&server);
    let keys = admin.call("DBSIZE");
    assert!(remover.read_within(Duration::from_millis(50)).is_none());
    assert_eq!(admin.call("DBSIZE"), keys);
    admin.must("CLIENT UNPAUSE");
    assert_eq!(remover.read(), MANY);
    assert_eq!(admin.call("DBSIZE"), 1);
}

#[test]
fn it_stops_with_an_error_when_its_server_becomes_a_replica() {
    let (server, closed) = (start(""), start("--requirepass secret"));
    let (mut remover, mut admin) = pause_midway(&server);
    admin.must(format!("REPLICAOF 127.0.0.1 {}", closed.port()));
    let keys = admin.call("DBSIZE").int();
    admin.must("CLIENT UNPAUSE");
    assert!(remover.read().is_error("READONLY"));
    assert_eq!(admin.call("DBSIZE"), keys);

    admin.must("REPLICAOF NO ONE");
    assert_eq!(remover.call("UNLINKMATCH *"), keys);
}

#[test]
fn a_replica_and_the_log_have_every_deletion_at_its_reply() {
    let mut primary = start("--appendonly yes --appendfsync always");
    let replica = start(&format!("--replicaof 127.0.0.1 {}", primary.port()));
    let mut client = primary.client();
    fill(&mut client);
    assert_eq!(client.call("WAIT 1 0"), 1);
    assert_eq!(client.pipeline(["UNLINKMATCH old:*", "WAIT 1 0"]), [MANY, 1]);
    assert_eq!(replica.client().call("DBSIZE"), 1);
    assert!(replica.client().call("UNLINKMATCH *").is_error("READONLY"));
    primary.kill();
    primary.restart();
    assert_eq!(primary.client().call("DBSIZE"), 1);
}

#[test]
fn a_tracking_client_and_a_monitor_hear_of_it_once() {
    let server = start("");
    let (mut reader, mut monitor, mut writer) =
        (server.client().resp3(), server.client(), server.client());
    fill(&mut writer);
    reader.pipeline(["CLIENT TRACKING ON", "MGET old:7 kept"]);
    monitor.must("MONITOR");
    writer.send("CLIENT REPLY SKIP");
    writer.send("UNLINKMATCH old:*");
    assert_eq!(writer.call("DBSIZE"), 1);

    let Value::Push(push) = reader.read() else { panic!("not a push") };
    assert_eq!(push[1].items(), ["old:7"]);
    let lines = std::iter::repeat_with(|| monitor.read().text());
    let lines = lines.take_while(|line| !line.contains("DBSIZE"));
    assert_eq!(lines.filter(|line| line.contains("UNLINKMATCH")).count(), 1);
    assert_eq!(reader.call("PING"), "PONG");
}

#[test]
fn a_cluster_node_removes_its_own_keys_whatever_their_slots() {
    let servers = [start(&cluster_flags()), start(&cluster_flags())];
    let mut nodes = Node::form(&servers, 1);
    let sets = (0..100).map(|number| format!("SET old:{number} v"));
    assert!(nodes[0].client.pipeline(sets).iter().all(|reply| *reply == "OK"));
    wait_until("the replica has the keys", || nodes[1].client.call("DBSIZE") == 100);
    assert!(nodes[1].client.call("UNLINKMATCH *").is_error("READONLY"));
    assert_eq!(nodes[0].client.pipeline(["UNLINKMATCH old:?", "WAIT 1 0"]), [10, 1]);
    assert_eq!(nodes[1].client.call("DBSIZE"), 90);
}
