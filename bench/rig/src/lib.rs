//! What tests and benchmarks share: a client, server processes and a command generator.
//!
//! Invariant: nothing here uses a Shardwell crate, so a fault in the server's protocol code cannot
//! hide itself. Everything talks to loopback only. Failures panic with their cause, as suits a
//! test; the `try_` functions are for failures that a test expects.

mod agree;
mod client;
mod cluster;
mod content;
mod generator;
mod peer;
mod port;
mod process;
pub mod samples;
mod server;
mod value;
mod wait;

pub use agree::{CLOCK_SLACK_MS, agree, cursor_position};
pub use client::{Client, encode, words};
pub use cluster::{Node, SLOTS, cluster_flags};
pub use content::{Connection, Content, Entry, contrast};
pub use generator::{Command, Generator, keys_of, show};
pub use peer::Peer;
pub use port::free_port;
pub use process::{cpu_seconds, resident_bytes};
pub use server::{Launch, Server};
pub use value::Value;
pub use wait::{wait_until, wait_within};
