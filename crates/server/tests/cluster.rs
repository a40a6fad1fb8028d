//! Clusters of real processes.

use redis::Commands;
use redis::cluster::ClusterClientBuilder;
use shardwell_rig::{
    Client, Launch, Node, Peer, Server, Value, cluster_flags, free_port, wait_until,
};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

const SHARDWELL: &str = env!("CARGO_BIN_EXE_shardwell");
/// The slots of the tags `{b}`, `{c}` and `{a}`: one in each third.
const SLOTS: [usize; 3] = [3300, 7365, 15495];

fn start_as(program: impl AsRef<Path>, flags: &str) -> Server {
    let timing = "--cluster-node-timeout 2000 --cluster-ping-interval 100";
    Server::start(program, &format!("{} {timing} {flags}", cluster_flags()))
}

fn start(count: usize) -> Vec<Server> {
    (0..count).map(|_| start_as(SHARDWELL, "--shards 2")).collect()
}

fn pair(nodes: &mut [Node], indexes: [usize; 2]) -> [&mut Node; 2] {
    nodes.get_disjoint_mut(indexes).unwrap()
}

fn swap_roles(nodes: &mut [Node], replica: usize, primary: usize) {
    nodes[replica].client.must("CLUSTER FAILOVER");
    wait_until("the roles have swapped", || {
        nodes[replica].is_primary() && nodes[primary].is_linked()
    });
    Node::settle(nodes);
}

/// Runs `steps` while the `redis` crate's cluster client counts, and must never skip or repeat.
fn under_load(port: u16, steps: impl FnOnce(&dyn Fn())) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let (stopped, rounds) = (AtomicBool::new(false), AtomicU64::new(0));
    let client = ClusterClientBuilder::new([format!("redis://127.0.0.1:{port}")]).build().unwrap();
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut connection = client.get_connection().unwrap();
            while !stopped.load(SeqCst) {
                for key in (0..30).map(|index| format!("{{{}}}{index}", ["b", "c", "a"][index % 3]))
                {
                    assert_eq!(connection.incr(&key, 1), Ok(rounds.load(SeqCst) + 1), "{key}");
                }
                rounds.fetch_add(1, SeqCst);
            }
        });
        let _stop = Stop(&stopped);
        let catch_up = || {
            let wanted = rounds.load(SeqCst) + 2;
            wait_until("the load goes on", || rounds.load(SeqCst) >= wanted || load.is_finished());
        };
        catch_up();
        steps(&catch_up);
        catch_up();
    });
}

#[test]
fn a_cluster_client_loses_nothing_through_a_reshard_and_failovers() {
    let mut servers = start(4);
    let mut nodes = Node::form(&servers, 3);
    under_load(servers[1].port(), |catch_up| {
        for (slot, indexes) in [(SLOTS[0], [0, 1]), (SLOTS[2], [2, 0])] {
            let [source, target] = pair(&mut nodes, indexes);
            source.move_slot(slot, target, 3);
            Node::settle(&mut nodes);
            catch_up();
        }
        swap_roles(&mut nodes, 3, 0);
    });

    let count = nodes[3].client.pipeline(["INCR {a}2", "WAIT 1 0"]).remove(0).int();
    servers[3].kill();
    wait_until("the replica is elected", || {
        nodes[0].client.call("GET {a}2") == count.to_string().as_str()
    });
    servers[3].restart();
    nodes[3] = Node::of(&servers[3]);
    wait_until("the old primary follows", || nodes[3].is_linked());
    assert!(
        nodes[3]
            .client
            .call("GET {a}2")
            .is_error(&format!("MOVED 15495 127.0.0.1:{}", nodes[0].port))
    );
    assert_eq!(nodes[3].client.pipeline(["READONLY", "GET {a}2"])[1], count.to_string().as_str());
}

/// Stops the first of two primaries, whose replica is the third node.
fn shut_down_with_failover(servers: &[Server]) {
    let mut nodes = Node::form(servers, 2);
    nodes[0].client.must("SET b last");
    nodes[0].client.send("SHUTDOWN FAILOVER");
    // Once the node is gone, no majority is left to elect anyone.
    wait_until("the replica serves", || nodes[2].client.call("GET b") == "last");
    wait_until("the primary has stopped", || Client::try_connect(servers[0].port()).is_err());
}

#[test]
fn shutdown_failover_hands_the_slots_to_a_replica() {
    shut_down_with_failover(&start(3));
}

#[test]
#[ignore = "needs the peers"]
fn shutdown_failover_hands_the_slots_to_a_peers_replica() {
    for peer in Peer::ALL {
        let mut servers = start(1);
        servers.extend((0..2).map(|_| start_as(peer.binary(), "")));
        shut_down_with_failover(&servers);
    }
}

#[test]
fn a_hotkeys_session_keeps_to_its_slots() {
    let servers = start(1);
    let mut client = Node::form(&servers, 1).remove(0).client;
    let begin = "HOTKEYS START METRICS 1 NET SLOTS";
    assert!(client.call(format!("{begin} 2 7 7")).is_error("ERR duplicate slot number"));
    client.must(format!("{begin} 3 {} 8 7", SLOTS[2]));
    client.pipeline(["SET a 1", "SET b 1"]);
    let session = client.call("HOTKEYS GET")[0].clone();
    let ranges = session.field("selected-slots").items().iter();
    let ranges: Vec<Vec<_>> =
        ranges.map(|it| it.items().iter().map(Value::int).collect()).collect();
    assert_eq!(ranges, [vec![7, 8], vec![SLOTS[2] as i64]]);
    assert_eq!(*session.field("net-bytes-all-commands-selected-slots"), 32);
    assert!(session.field("net-bytes-all-commands-all-slots").int() >= 64);
    assert_eq!(session.field("by-net-bytes").items().len(), 2);
    assert_eq!(session.field("by-net-bytes")[0], "a");
    assert_eq!(client.info("cluster_state").unwrap(), "ok");
}

#[test]
fn messages_cross_the_bus_and_a_malformed_one_closes_only_its_link() {
    let servers = start(2);
    let mut nodes = Node::form(&servers, 2);
    let mut listener = servers[1].client();
    listener.must("SUBSCRIBE news");

    let mut stranger = TcpStream::connect(("127.0.0.1", nodes[1].bus_port())).unwrap();
    stranger.write_all(b"RCmb\0\0\0\x10\0\x01\0\0\0\0\0\0").unwrap();
    assert_eq!(stranger.read(&mut [0]).unwrap(), 0);

    let messages = ["x".repeat(1 << 20), "last".into()];
    messages.iter().for_each(|message| _ = nodes[0].client.must(format!("PUBLISH news {message}")));
    messages.iter().for_each(|message| assert_eq!(listener.read().items()[2].text(), *message));
}

#[test]
fn migrate_holds_back_only_writes_to_its_slot() {
    let servers = start(1);
    let mut other = Node::form(&servers, 1).remove(0).client;
    let (mut mover, mut writer) = (servers[0].client(), servers[0].client());
    let target = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    mover.must("SET b old");
    mover.send(format!("MIGRATE 127.0.0.1 {} b 0 60000", target.local_addr().unwrap().port()));
    let mut link = target.accept().unwrap().0;

    writer.send("APPEND b new");
    assert_eq!(other.pipeline(["GET b", "SET c 1"]), ["old", "OK"]);
    assert_eq!(writer.read_within(Duration::from_millis(100)), None);
    link.write_all(b"+OK\r\n+OK\r\n").unwrap();
    assert_eq!(mover.read(), "OK");
    assert_eq!(writer.read(), 3);
}

#[test]
fn a_node_keeps_its_file_to_itself_and_serves_nothing_while_it_cannot_write_it() {
    let metrics_port = free_port();
    let mut servers = [start_as(SHARDWELL, &format!("--metrics-port {metrics_port}"))];
    let get = |path: &str| {
        let mut stream = TcpStream::connect(("127.0.0.1", metrics_port)).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\n\r\n").unwrap();
        std::io::read_to_string(stream).unwrap()
    };
    let mut node = Node::form(&servers, 1).remove(0);
    let file = servers[0].dir().join("nodes.conf");
    let twin = Launch::new(SHARDWELL)
        .flags(&cluster_flags())
        .flags(&format!("--cluster-config-file {}", file.display()));
    assert!(twin.try_start().err().unwrap().contains("another node has it"));

    let obstacle = file.with_extension("conf.tmp");
    wait_until("the file is idle", || std::fs::create_dir(&obstacle).is_ok());
    node.client.pipeline(["CLUSTER RESET HARD", "CLUSTER ADDSLOTSRANGE 0 16383"]);
    assert!(node.client.call("SET a 1").is_error("CLUSTERDOWN"));
    assert!(
        get("/health").ends_with("cluster down\n")
            && get("/metrics").contains("\nshardwell_cluster_up 0")
    );
    std::fs::remove_dir(&obstacle).unwrap();
    wait_until("it serves again", || node.client.call("SET a 1") == "OK");

    assert!(node.client.call("SHUTDOWN SAFE").is_error("ERR Errors trying to SHUTDOWN"));
    let id = Node::of(&servers[0]).id;
    servers[0].restart();
    assert_eq!(Node::of(&servers[0]).id, id);
    assert!(get("/health").ends_with("ok\n"));
}

#[test]
fn a_change_of_slots_outlives_a_kill_before_it_is_synced_but_not_another_file() {
    let mut servers = start(1);
    let mut node = Node::form(&servers, 1).remove(0);
    let file = servers[0].dir().join("nodes.conf");
    let obstacle = file.with_extension("conf.tmp");
    let mut change_and_restart = |servers: &mut [Server], command: &str, addition: &str| {
        node.client.must("CLUSTER SAVECONFIG");
        wait_until("the file is idle", || std::fs::create_dir(&obstacle).is_ok());
        node.client.must(command);
        servers[0].kill();
        std::fs::remove_dir(&obstacle).unwrap();
        std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + addition).unwrap();
        servers[0].restart();
        node = Node::of(&servers[0]);
        node.client.must("CLUSTER NODES").text()
    };
    assert!(change_and_restart(&mut servers, "CLUSTER DELSLOTS 0", "").ends_with(" 1-16383\n"));
    assert!(change_and_restart(&mut servers, "CLUSTER DELSLOTS 1", "\n").ends_with(" 1-16383\n"));
}

#[test]
fn the_script_starts_a_cluster() {
    // The nodes take six ports in a row, and those 10000 above: all below the ports of the rig.
    let first = 8100 + 6 * (std::process::id() % 300) as u16;
    let mut script =
        std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/cluster"))
            .arg(first.to_string())
            .env("SHARDWELL", SHARDWELL)
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap();
    let mut lines = BufReader::new(script.stdout.take().unwrap()).lines();
    let nodes = lines.nth(1).map(|_| Client::connect(first + 5).must("CLUSTER NODES").text());
    std::process::Command::new("kill").arg(script.id().to_string()).status().unwrap();
    script.wait().unwrap();
    assert_eq!(nodes.unwrap().lines().count(), 6);
    assert!(Client::try_connect(first).is_err());
}

#[test]
#[ignore = "needs the peers"]
fn each_peers_cluster_is_taken_over_and_handed_back() {
    for peer in Peer::ALL {
        let mut servers: Vec<_> = (0..2).map(|_| start_as(peer.binary(), "")).collect();
        servers.extend(start(1));
        let mut nodes = Node::form(&servers, 2);
        under_load(servers[1].port(), |catch_up| {
            swap_roles(&mut nodes, 2, 0);
            for (slot, indexes) in [(SLOTS[1], [2, 1]), (SLOTS[2], [1, 2])] {
                let [source, target] = pair(&mut nodes, indexes);
                source.move_slot(slot, target, 3);
                Node::settle(&mut nodes);
                catch_up();
            }
            swap_roles(&mut nodes, 0, 2);
        });
    }
}

#[test]
#[ignore = "needs the peers"]
fn a_replica_follows_both_peers_atomic_migrations() {
    for peer in [Peer::Redis88, Peer::Valkey91] {
        let mut servers: Vec<_> = (0..2).map(|_| start_as(peer.binary(), "")).collect();
        servers.extend(start(2));
        let mut nodes = Node::form(&servers, 2);
        nodes[0].client.pipeline(["SET b 1 EX 1000", "RPUSH {b}list x y", "SET c 3", "WAIT 1 0"]);
        let (slot, target) = (SLOTS[0], nodes[1].id.clone());
        match peer {
            Peer::Redis88 => {
                nodes[1].client.must(format!("CLUSTER MIGRATION IMPORT {slot} {slot}"))
            }
            _ => nodes[0]
                .client
                .must(format!("CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {target}")),
        };
        wait_until("the keys have moved", || {
            nodes[2].client.call("DBSIZE") == 1 && nodes[3].client.call("DBSIZE") == 2
        });
        Node::settle(&mut nodes);
        assert_eq!(nodes[3].client.pipeline(["READONLY", "LLEN {b}list"])[1], 2);
        for index in 0..2 {
            assert_eq!(nodes[index].client.info_int("sync_full"), 1, "{peer:?}");
            assert!(nodes[index + 2].is_linked());
        }
    }
}
