//! Links that break, primaries that send what they should not, and replicas that do not read.

use crate::{await_info, content, fill, follow, info, pair, point_at, start};
use shardwell_rig::{Server, Value, encode, wait_until, words};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

/// A primary whose every byte the test chooses.
struct Impostor {
    listener: TcpListener,
}

impl Impostor {
    fn followed_by(replica: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        point_at(replica, listener.local_addr().unwrap().port());
        Self { listener }
    }

    /// Takes the next link through its handshake, and returns it with its PSYNC.
    fn accept(&self) -> (TcpStream, Value) {
        let mut link = BufReader::new(self.listener.accept().unwrap().0);
        loop {
            let request = Value::read(&mut link).unwrap();
            if request[0] == "PSYNC" {
                return (link.into_inner(), request);
            }
            link.get_mut().write_all(b"+OK\r\n").unwrap();
        }
    }

    /// Starts a full sync from offset 0, and sends `sent` of a snapshot of `len` bytes.
    fn sync(&self, len: usize, sent: &[u8]) -> TcpStream {
        let (mut link, _) = self.accept();
        write!(link, "\n+FULLRESYNC {} 0\r\n\n${len}\r\n", "a".repeat(40)).unwrap();
        link.write_all(sent).unwrap();
        link
    }
}

fn snapshot_of(server: &Server) -> Vec<u8> {
    let (mut client, mut rest) = (server.client(), Vec::new());
    client.must("REPLCONF rdb-only 1");
    client.send("SYNC");
    client.stream().skip_until(b'$').unwrap();
    client.stream().skip_until(b'\n').unwrap();
    client.stream().read_to_end(&mut rest).unwrap();
    rest
}

fn send(link: &mut TcpStream, lines: &[&str]) -> usize {
    let bytes: Vec<_> = lines.iter().flat_map(|line| encode(&words(line))).collect();
    link.write_all(&bytes).unwrap();
    bytes.len()
}

fn await_error(replica: &Server, cause: &str) {
    wait_until(cause, || info(replica, "master_link_error").contains(cause));
    await_info(replica, "master_link_status", "down");
    wait_until("the log says why", || replica.log().contains(cause));
}

#[test]
fn a_sync_that_is_cut_or_damaged_leaves_the_old_data() {
    let (source, replica) = (start(""), start(""));
    fill(&mut source.client(), 5000);
    replica.client().must("SET old 1");
    let (snapshot, impostor) = (snapshot_of(&source), Impostor::followed_by(&replica));

    let link = impostor.sync(snapshot.len(), &snapshot[..snapshot.len() / 2]);
    await_info(&replica, "master_sync_in_progress", "1");
    assert_eq!(replica.client().call("KEYS *"), ["old"]);
    drop(link);
    await_error(&replica, "closed the link during the transfer");
    assert_eq!(replica.client().call("KEYS *"), ["old"]);

    let mut damaged = snapshot.clone();
    *damaged.last_mut().unwrap() ^= 1;
    let _link = impostor.sync(damaged.len(), &damaged);
    await_error(&replica, "checksum");
    assert_eq!(replica.client().call("KEYS *"), ["old"]);

    let _link = impostor.sync(snapshot.len(), &snapshot);
    await_info(&replica, "master_link_status", "up");
    content(&source).assert_same(&content(&replica));
}

#[test]
fn half_a_transaction_is_neither_shown_nor_counted() {
    let replica = start("");
    let (snapshot, impostor) = (snapshot_of(&replica), Impostor::followed_by(&replica));
    let mut link = impostor.sync(snapshot.len(), &snapshot);
    let whole = send(&mut link, &["SELECT 3", "SET a 1"]);
    send(&mut link, &["MULTI", "SELECT 4", "SET b 1"]);
    await_info(&replica, "slave_repl_offset", &whole.to_string());
    drop(link);

    let (mut link, psync) = impostor.accept();
    assert_eq!(psync[2].text(), (whole + 1).to_string());
    link.write_all(b"+CONTINUE\r\n").unwrap();
    let rest = send(&mut link, &["SET c 1"]);
    await_info(&replica, "slave_repl_offset", &(whole + rest).to_string());
    assert!(info(&replica, "db3").starts_with("keys=2,"));
    assert_eq!(info(&replica, "db4"), "");
}

#[test]
fn a_command_that_cannot_be_applied_breaks_the_link() {
    for (bad, cause) in [
        ("FROBNICATE a", "cannot apply 'FROBNICATE' from the primary: unknown command"),
        ("LPUSH a x", "cannot apply 'LPUSH' from the primary: WRONGTYPE"),
    ] {
        let replica = start("");
        let (snapshot, impostor) = (snapshot_of(&replica), Impostor::followed_by(&replica));
        let mut link = impostor.sync(snapshot.len(), &snapshot);
        send(&mut link, &["SET a 1", bad, "SET later 1"]);
        await_error(&replica, cause);
        assert_eq!(replica.client().call("KEYS *"), ["a"]);
        assert_ne!(impostor.accept().1[1].text(), "a".repeat(40), "it must not resume");
    }
}

#[test]
fn a_replica_that_does_not_read_is_cut_off_at_its_limit() {
    let (primary, mut replica) = pair("--client-output-buffer-limit 'replica 2mb 0 0'");
    let (mut client, value) = (primary.client(), "x".repeat(100_000));
    replica.signal("STOP");
    wait_until("the replica is dropped", || {
        client.command(&["SET", "large", &value]);
        client.info_int("connected_slaves") == 0
    });
    assert!(client.info_int("repl_backlog_histlen") < 3 << 20);
    replica.signal("CONT");
    assert_eq!(client.pipeline(["SET last 1", "WAIT 1 0"])[1], 1);
    content(&primary).assert_same(&content(&replica));
}

#[test]
fn each_side_gives_up_on_a_silent_one() {
    let (mut primary, mut replica) = pair("--repl-timeout 2 --repl-ping-replica-period 1");
    replica.signal("STOP");
    await_info(&primary, "connected_slaves", "0");
    replica.signal("CONT");
    assert_eq!(primary.client().pipeline(["SET a 1", "WAIT 1 0"])[1], 1);
    primary.signal("STOP");
    await_error(&replica, "timed out");
    assert!(replica.client().info_int("master_link_down_since_seconds") >= 0);
}

#[test]
fn a_replica_without_its_primary_serves_no_replicas() {
    let (primary, middle, last) = (start(""), start(""), start(""));
    let _silent = Impostor::followed_by(&middle);
    point_at(&last, middle.port());
    await_error(&last, "NOMASTERLINK");
    primary.client().must("SET a 1");
    follow(&middle, &primary);
    wait_until("the data arrives", || last.client().call("GET a") == "1");
}

#[test]
fn a_replica_whose_log_fails_stops_taking_the_stream() {
    let launch = shardwell_rig::Launch::new(crate::BINARY).wrapper("prlimit --fsize=100000");
    let (primary, replica) = (start(""), launch.flags("--shards 1 --appendonly yes").start());
    crate::follow(&replica, &primary);
    await_info(&replica, "aof_rewrite_in_progress", "0");
    fill(&mut primary.client(), 5000);
    await_info(&replica, "aof_last_write_status", "err");
    let mut client = primary.client();
    client.must("SET later 1");
    assert_eq!(client.call("WAIT 1 300"), 0);
    assert_eq!(replica.client().call("EXISTS later"), 0);
}
