//! A real server's files: restarts, faults, and moving to and from Redis and Valkey.

mod dump;
mod faults;
mod peers;
mod restarts;

use shardwell_rig::{Client, Content, Generator, Server, wait_until};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const SHARDWELL: &str = env!("CARGO_BIN_EXE_shardwell");
const LOGGING: &str = "--shards 4 --appendonly yes --appendfsync always";

fn start(flags: &str) -> Server {
    Server::start(SHARDWELL, flags)
}

/// Runs commands of every kind, and returns the data once its short deadlines have passed.
fn churn(server: &Server, generator: &mut Generator) -> Content {
    let mut client = server.client();
    for _ in 0..15 {
        client.commands(&generator.batch(100));
    }
    std::thread::sleep(Duration::from_millis(60));
    let content = content(server);
    assert!(!content.is_empty(), "the commands ended with a flush; choose another seed");
    content
}

fn content(server: &Server) -> Content {
    Content::read(&mut server.client())
}

fn await_snapshots(client: &mut Client) {
    let jobs = ["rdb_bgsave_in_progress", "aof_rewrite_scheduled", "aof_rewrite_in_progress"];
    wait_until("the snapshots are done", || jobs.iter().all(|job| client.info_int(job) == 0));
}

/// The files in the data folder with this extension, largest first.
fn files(server: &Server, extension: &str) -> Vec<PathBuf> {
    let entries = server.dir().join("shardwell-data").read_dir().unwrap();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    files.sort_by_key(|file| std::cmp::Reverse(file.metadata().map_or(0, |file| file.len())));
    files
}

/// What a program prints, as an error if it fails.
fn run(program: impl AsRef<Path>, words: &str, paths: &[&Path]) -> Result<String, String> {
    let mut command = Command::new(program.as_ref());
    let output = command.args(words.split_whitespace()).args(paths).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
    if output.status.success() { Ok(text) } else { Err(text) }
}

/// A new directory that holds a server's exported data as `dump.rdb`.
fn export(server: &Server) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    run(SHARDWELL, "export", &[server.dir(), &dir.path().join("dump.rdb")]).unwrap();
    dir
}
