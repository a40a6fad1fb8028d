//! Both sides of Redis's replication protocol, without sockets, threads or clocks.
//!
//! A server's [`History`] is the stream of commands that made its data. A primary writes it, and a
//! replica copies it byte for byte, so one id and offset name the same data on every server.
//! A [`Node`] holds it, with the role, the replicas and the link to the primary.

mod ack;
mod announcement;
mod backlog;
mod config;
mod dialect;
mod evidence;
mod following;
mod handshake;
mod history;
mod id;
mod node;
mod payload;
mod replica;
mod screen;
mod upstream;

pub use ack::{Ack, AckReader, Acknowledger};
pub use announcement::{Announcement, parse_host};
pub use backlog::Backlog;
pub use config::Config;
pub use dialect::{Dialect, Format, Release};
pub use following::{Address, Following, LinkId, LinkState};
pub use handshake::{Greeting, Handshake, Progress};
pub use history::{Change, Cut, Fields, History, Point};
pub use id::StreamId;
pub use node::{Action, Demand, Failover, Link, LogState, Node, Psync, Restrictions, Stats};
pub use payload::Payload;
pub use replica::{CHUNK_BYTES, KEEPALIVE_INTERVAL, Output, Replica, Wants};
pub use screen::{Screen, Unfit};
pub use upstream::{Run, Upstream};

/// Why a link cannot go on.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the primary answered {request} with: {reply}")]
    Refused { request: &'static str, reply: String },
    #[error("protocol error: {0}")]
    Protocol(String),
    #[error("cannot apply '{command}' from the primary: {cause}")]
    Inapplicable { command: String, cause: String },
}

impl From<shardwell_resp::ProtocolError> for Error {
    fn from(error: shardwell_resp::ProtocolError) -> Self {
        Self::Protocol(printable(error.to_string().as_bytes()))
    }
}

/// The start of a peer's text, fit for one line of the log or of INFO.
fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(200)]).replace(char::is_control, " ")
}
