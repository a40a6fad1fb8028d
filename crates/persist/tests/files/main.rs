//! Real files: merged snapshots, Redis's own files, and fixtures of each version of our format.

mod fixtures;
mod import;
mod properties;
mod snapshot;

use shardwell_engine::{Dataset, Mode, Rules, Standalone};
use shardwell_persist::Places;
use shardwell_resp::{Reply, write_command};
use std::path::Path;

fn empty() -> Dataset {
    Dataset::new(3, 16, 1)
}

fn places(dir: &Path) -> Places {
    Places {
        dir: dir.into(),
        dbfilename: "dump.rdb".into(),
        appenddirname: "appendonlydir".into(),
        appendfilename: "appendonly.aof".into(),
        appendonly: false,
        databases: 16,
    }
}

fn engine(dataset: Dataset) -> Standalone {
    Standalone::new(dataset, Rules::default(), 1_700_000_000_000)
}

/// Commands in RESP, from words and semicolons.
fn resp(commands: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for command in commands.split(';') {
        write_command(&mut bytes, command.split_whitespace().collect::<Vec<_>>());
    }
    bytes
}

/// The replies, without the lines that only give a length.
fn call(standalone: &mut Standalone, commands: &str) -> String {
    let (mut session, mut reply) = (standalone.connect(Mode::default()), Reply::default());
    standalone.run(&mut session, &resp(commands), &mut reply);
    let text = String::from_utf8_lossy(reply.flatten());
    text.lines().filter(|line| !line.starts_with(['$', '*'])).collect::<Vec<_>>().join(" ")
}
