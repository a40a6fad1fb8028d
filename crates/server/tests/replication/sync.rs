//! Full and partial syncs between Shardwell servers.

use crate::{await_info, catch_up, content, fill, follow, info, mix, pair, point_at, start, syncs};
use shardwell_rig::{Client, Server, Value, wait_until};
use std::fs::read_to_string;
use std::io::{BufRead, Read};

/// Connects as a replica that never acknowledges, and skips the snapshot.
fn tap(primary: &Server, request: &str) -> Client {
    let (mut client, mut header) = (primary.client(), String::new());
    client.send(request);
    while !header.starts_with('$') {
        header.clear();
        client.stream().read_line(&mut header).unwrap();
    }
    let mut snapshot = vec![0; header.trim()[1..].parse().unwrap()];
    client.stream().read_exact(&mut snapshot).unwrap();
    assert!(snapshot.starts_with(b"REDIS0010"));
    client
}

fn next_commands(tap: &mut Client, count: usize) -> Vec<String> {
    let line =
        |command: Value| command.items().iter().map(Value::text).collect::<Vec<_>>().join(" ");
    (0..count).map(|_| line(tap.read())).collect()
}

#[test]
fn a_chain_of_three_equals_its_primary_after_the_whole_command_mix() {
    let [primary, middle, last] = ["--shards 4", "--shards 3", "--shards 1"].map(start);
    let mut writers = [1, 2].map(|seed| (primary.client(), mix(seed)));
    for round in 0..12 {
        // Two connections at once, so that one wakes the other's blocking commands.
        std::thread::scope(|scope| {
            for (client, mix) in &mut writers {
                scope.spawn(|| client.commands(&mix.batch(600)));
            }
            match round {
                1 => follow(&middle, &primary),
                3 => follow(&last, &middle),
                _ => {}
            }
        });
        if round >= 3 {
            let expected = content(&primary);
            for replica in [&middle, &last] {
                catch_up(replica, &primary);
                expected.assert_same(&content(replica));
            }
        }
    }
    assert_eq!(info(&last, "master_replid"), info(&primary, "master_replid"));
    assert_eq!((syncs(&primary), syncs(&middle)), ([1, 0], [1, 0]));
}

#[test]
fn the_stream_holds_effects_and_keeps_transactions_whole() {
    let primary = start("--repl-ping-replica-period 3600");
    let (mut tap, mut client, mut waiter) =
        (tap(&primary, "SYNC"), primary.client(), primary.client());
    client.pipeline(["SADD s only", "GET nothing", "SPOP s", "MULTI", "INCR a", "INCR b", "EXEC"]);
    let expected = ["SELECT 0", "SADD s only", "SREM s only", "MULTI", "INCR a", "INCR b", "EXEC"];
    assert_eq!(next_commands(&mut tap, 7), expected);

    waiter.send("BLPOP queue 0");
    await_info(&primary, "blocked_clients", "1");
    client.pipeline(["RPUSH queue job", "SELECT 2", "PUBLISH news hello"]);
    let expected =
        ["MULTI", "RPUSH queue job", "lpop queue", "EXEC", "SELECT 2", "PUBLISH news hello"];
    assert_eq!(next_commands(&mut tap, 6), expected);

    client.must("SET brief 1 PX 20");
    assert!(next_commands(&mut tap, 1)[0].starts_with("SET brief 1 PXAT "));
    assert_eq!(next_commands(&mut tap, 1), ["DEL brief"]);
}

#[test]
fn nothing_is_recorded_without_replicas() {
    let primary = start("--repl-backlog-ttl 1");
    primary.client().must("SET a 1");
    assert_eq!(info(&primary, "master_repl_offset"), "0");
    let tap = tap(&primary, "SYNC");
    assert_eq!(info(&primary, "repl_backlog_active"), "1");
    drop(tap);
    await_info(&primary, "repl_backlog_active", "0");
}

#[test]
fn a_replica_resumes_while_the_backlog_reaches_back_far_enough() {
    let (primary, mut replica) = pair("--repl-backlog-size 64kb");
    let mut client = primary.client();
    client.must("SELECT 5");
    for (keys, expected) in [(10, [1, 1]), (2000, [2, 1])] {
        client.must("INCR rounds");
        catch_up(&replica, &primary);
        replica.signal("STOP");
        assert_eq!(client.call("CLIENT KILL TYPE replica"), 1);
        await_info(&primary, "connected_slaves", "0");
        fill(&mut client, keys);
        replica.signal("CONT");
        catch_up(&replica, &primary);
        assert_eq!(syncs(&primary), expected);
        content(&primary).assert_same(&content(&replica));
    }
    assert_eq!(replica.client().call("CLIENT KILL TYPE master"), 1);
    wait_until("it resumes", || syncs(&primary) == [2, 2]);
}

#[test]
fn a_replica_is_read_only_and_describes_its_role() {
    let (primary, replica) = pair("");
    let mut client = replica.client();
    assert!(
        client.call("SET a 1").is_error("READONLY You can't write against a read only replica.")
    );
    assert!(client.call("WAIT 1 1").is_error("ERR WAIT cannot be used with replica instances"));
    let again = client.call(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    assert_eq!(again, "OK Already connected to specified master");
    assert_eq!(
        client.call("CONFIG GET replicaof")[1].text(),
        format!("127.0.0.1 {}", primary.port())
    );

    let role = client.call("ROLE");
    assert_eq!(
        [&role[0], &role[1], &role[3]].map(Value::text),
        ["slave", "127.0.0.1", "connected"]
    );
    assert_eq!(role[2], i64::from(primary.port()));
    assert_eq!(primary.client().call("ROLE")[2][0][1].text(), replica.port().to_string());
    assert!(
        info(&primary, "slave0")
            .starts_with(&format!("ip=127.0.0.1,port={},state=", replica.port()))
    );

    client.must("CONFIG SET replica-read-only no");
    assert_eq!(client.call("SET a 1"), "OK");
}

#[test]
fn a_replica_hides_an_expired_key_until_its_primary_deletes_it() {
    let (mut primary, replica) = pair("");
    let mut client = replica.client();
    primary.client().pipeline(["SET brief 1 PX 500", "WAIT 1 0"]);
    primary.signal("STOP");
    wait_until("the key is hidden", || client.call("GET brief").is_null());
    assert_eq!(client.call("DBSIZE"), 1);
    primary.signal("CONT");
    wait_until("the key is deleted", || client.call("DBSIZE") == 0);
}

#[test]
fn a_full_sync_replaces_data_functions_and_the_log() {
    let (primary, mut replica) = (start(""), start("--appendonly yes"));
    let library = "#!lua name=lib\nredis.register_function('one', function() return 1 end)";
    assert_eq!(primary.client().command(&["FUNCTION", "LOAD", library]), "lib");
    primary.client().must("SET before 1");
    replica.client().must("SET stale 1");
    follow(&replica, &primary);
    assert_eq!(primary.client().pipeline(["SET after 2", "WAITAOF 0 1 0"])[1][1], 1);
    replica.restart();
    content(&primary).assert_same(&content(&replica));
    assert_eq!(replica.client().call("FCALL one 0"), 1);
}

#[test]
fn a_replica_logs_in_and_says_why_it_cannot() {
    let (primary, replica) = (start(""), start("--replica-serve-stale-data no"));
    let mut admin = primary.client();
    admin.pipeline(["ACL SETUSER copy on >secret +psync +replconf +ping", "SET a 1"]);
    admin.must("CONFIG SET requirepass other");
    let mut client = replica.client();
    point_at(&replica, primary.port());
    wait_until("it is refused", || info(&replica, "master_link_error").contains("NOAUTH"));
    assert!(client.call("GET a").is_error("MASTERDOWN"));
    client.must("CONFIG SET masteruser copy masterauth secret");
    wait_until("it has the data", || client.call("GET a") == "1");
}

#[test]
fn a_server_can_start_as_a_replica() {
    let primary = start("");
    fill(&mut primary.client(), 100);
    let replicas = [(); 3].map(|()| start(&format!("--replicaof 127.0.0.1 {}", primary.port())));
    for replica in &replicas {
        await_info(replica, "master_link_status", "up");
        assert_eq!(replica.client().call("DBSIZE"), 100);
    }
}

#[test]
fn changes_wait_on_disk_until_a_new_replica_reads_them() {
    let primary = start("--repl-ping-replica-period 3600");
    let (mut tap, mut client) = (tap(&primary, "PSYNC ? -1"), primary.client());
    let value = |round: usize| format!("{round:0>100}").repeat(1000);
    (0..500).for_each(|round| drop(client.command(&["SET", "large", &value(round)])));
    wait_until("the backlog is small", || client.info_int("repl_backlog_histlen") < 3 << 20);
    assert_eq!(tap.read(), ["SELECT", "0"]);
    (0..500).for_each(|round| assert!(tap.read()[2].text() == value(round), "round {round}"));
}

#[test]
fn a_replica_applies_long_transactions_and_commands_that_it_has_renamed() {
    let (primary, replica) = (start(""), start("--rename-command APPEND hidden"));
    follow(&replica, &primary);
    let mut client = primary.client();
    client.must("MULTI");
    client.command(&["SET", "large", &"x".repeat(3 << 20)]);
    client.pipeline((0..5000).map(|round| format!("APPEND text {round:0>100}")));
    client.must("EXEC");
    catch_up(&replica, &primary);
    content(&primary).assert_same(&content(&replica));
}

#[test]
fn a_paused_replica_holds_its_primarys_writes_back() {
    let (primary, replica) = pair("");
    let (mut writer, mut reader) = (primary.client(), replica.client());
    reader.must("CLIENT PAUSE 100000 WRITE");
    assert_eq!(writer.pipeline(["SET a 1", "WAIT 1 200"])[1], 0);
    assert!(reader.call("GET a").is_null());
    reader.must("CLIENT UNPAUSE");
    assert_eq!(writer.call("WAIT 1 0"), 1);
    assert_eq!(reader.call("GET a"), "1");
}

#[test]
fn a_link_is_not_confined_to_the_core_of_the_loop_that_set_it_up() {
    let (primary, replica) = pair("--pin-threads yes");
    let cores = |status: &str| {
        status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap().to_owned()
    };
    for (server, name) in [(&primary, "Name:\treplica\n"), (&replica, "Name:\tprimary\n")] {
        let process = std::path::PathBuf::from(format!("/proc/{}", server.pid()));
        let tasks = process.join("task").read_dir().unwrap().flatten();
        let mut threads = tasks.flat_map(|task| read_to_string(task.path().join("status")));
        let link = threads.find(|status| status.starts_with(name)).unwrap();
        assert_eq!(cores(&link), cores(&read_to_string(process.join("status")).unwrap()));
    }
}
