//! Replication between real processes: Shardwell, its peers, and their tools.

#[path = "replication/compression.rs"]
mod compression;
#[path = "replication/failover.rs"]
mod failover;
#[path = "replication/faults.rs"]
mod faults;
#[path = "replication/migrate.rs"]
mod migrate;
#[path = "replication/peers.rs"]
mod peers;
#[path = "replication/restarts.rs"]
mod restarts;
#[path = "replication/sync.rs"]
mod sync;
#[path = "replication/waits.rs"]
mod waits;

use shardwell_rig::{Client, Content, Generator, Server, wait_until};
use std::time::Duration;

const BINARY: &str = env!("CARGO_BIN_EXE_shardwell");

fn start(flags: &str) -> Server {
    Server::start(BINARY, &format!("--shards 2 --pin-threads no {flags}"))
}

fn info(server: &Server, field: &str) -> String {
    server.client().info(field).unwrap_or_default()
}

fn await_info(server: &Server, field: &str, value: &str) {
    wait_until(&format!("{field} is {value}"), || info(server, field) == value);
}

/// Full syncs, and partial ones, that a primary has served.
fn syncs(primary: &Server) -> [i64; 2] {
    ["sync_full", "sync_partial_ok"].map(|field| primary.client().info_int(field))
}

fn point_at(replica: &Server, port: u16) {
    replica.client().must(format!("REPLICAOF 127.0.0.1 {port}"));
}

fn follow(replica: &Server, primary: &Server) {
    point_at(replica, primary.port());
    await_info(replica, "master_link_status", "up");
}

/// A primary, and a replica whose link is up.
fn pair(flags: &str) -> (Server, Server) {
    let (primary, replica) = (start(flags), start(flags));
    follow(&replica, &primary);
    (primary, replica)
}

/// Waits until the replica has everything that the primary has done so far.
fn catch_up(replica: &Server, primary: &Server) {
    let offset = primary.client().info_int("master_repl_offset");
    let mut client = replica.client();
    wait_until("the replica catches up", || {
        assert_eq!(client.info("master_link_error"), None);
        client.info("master_link_status").is_some_and(|status| status == "up")
            && client.info_int("master_repl_offset") >= offset
    });
}

/// The content of a server, once the generator's short lifetimes are over.
fn content(server: &Server) -> Content {
    std::thread::sleep(Duration::from_millis(50));
    Content::read(&mut server.client())
}

/// Every kind of command, random and blocking ones and scripts included.
fn mix(seed: u64) -> Generator {
    Generator::new(seed).blocking(true).random(true).scripts(true)
}

/// Stores about 100 bytes under each of `count` keys.
fn fill(client: &mut Client, count: usize) {
    client.pipeline((0..count).map(|key| format!("SET key:{key} {:0>100}", fastrand::u128(..))));
}
