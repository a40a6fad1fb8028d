//! The reference servers that `scripts/install-peers` installs.

use std::env;
use std::path::PathBuf;

use crate::Server;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Redis74,
    /// Redis 8.8, whose behaviour Shardwell matches.
    Redis88,
    Valkey91,
}

impl Peer {
    pub const ALL: [Peer; 3] = [Peer::Redis74, Peer::Redis88, Peer::Valkey91];

    /// One of this peer's programs, such as `redis-cli`, under `$SHARDWELL_PEERS` (by default
    /// `~/.cache/shardwell-peers`). Panics if it is missing: a test never skips its peer.
    #[track_caller]
    pub fn program(self, name: &str) -> PathBuf {
        let default = || env::home_dir().unwrap_or_default().join(".cache/shardwell-peers");
        let root = env::var_os("SHARDWELL_PEERS").map_or_else(default, PathBuf::from);
        let folder = match self {
            Peer::Redis74 => "redis74",
            Peer::Redis88 => "redis",
            Peer::Valkey91 => "valkey",
        };
        let path = root.join(folder).join("bin").join(name);
        assert!(path.exists(), "{} is missing: run scripts/install-peers", path.display());
        path
    }

    #[track_caller]
    pub fn binary(self) -> PathBuf {
        self.program("redis-server")
    }

    #[track_caller]
    pub fn start(self, flags: &str) -> Server {
        Server::start(self.binary(), flags)
    }
}
