//! Seeing inside a running server: CLIENT, INFO, COMMAND, SLOWLOG, LATENCY, MEMORY and metrics.

mod inspect {
    mod clients;
    mod commands;
    mod hot_keys;
    mod sizes;
    mod statistics;
}

use shardwell_rig::Server;

fn start(flags: &str) -> Server {
    let flags = format!("--shards 4 --spread-connections yes --enable-debug-command yes {flags}");
    Server::start(env!("CARGO_BIN_EXE_shardwell"), &flags)
}
