//! The settings that replication obeys.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Config {
    pub backlog_bytes: u64,
    /// Zero keeps an unused backlog for ever.
    pub backlog_ttl: Duration,
    /// What a replica may lack: at any time, and for longer than `soft_limit_time`. Zero is no limit.
    pub hard_limit_bytes: u64,
    pub soft_limit_bytes: u64,
    pub soft_limit_time: Duration,
    pub timeout: Duration,
    pub ping_period: Duration,
    /// Zero if writes do not depend on replicas.
    pub min_replicas: usize,
    pub max_lag_seconds: u64,
    pub is_read_only: bool,
    pub serves_stale_data: bool,
    /// For Sentinel.
    pub priority: u32,
    pub is_announced: bool,
    /// The `rename-command` lines, in order.
    pub renames: Vec<(String, String)>,
}

/// Redis's defaults.
impl Default for Config {
    fn default() -> Self {
        Self {
            backlog_bytes: 1 << 20,
            backlog_ttl: Duration::from_secs(3600),
            hard_limit_bytes: 256 << 20,
            soft_limit_bytes: 64 << 20,
            soft_limit_time: Duration::from_secs(60),
            timeout: Duration::from_secs(60),
            ping_period: Duration::from_secs(10),
            min_replicas: 0,
            max_lag_seconds: 10,
            is_read_only: true,
            serves_stale_data: true,
            priority: 100,
            is_announced: true,
            renames: Vec::new(),
        }
    }
}

impl Config {
    /// A command in RESP under the name that clients use for it, if that is another. A command that
    /// has been taken from clients keeps its name.
    pub(crate) fn renamed(&self, command: &[u8]) -> Option<Vec<u8>> {
        let mut lines = command.splitn(4, |byte| *byte == b'\n');
        let (count, _, name, rest) = (lines.next()?, lines.next()?, lines.next()?, lines.next()?);
        let new = self.renames.iter().fold(None, |current: Option<&str>, (old, new)| {
            let name = current.map_or(name.trim_ascii_end(), str::as_bytes);
            if name.eq_ignore_ascii_case(old.as_bytes()) { Some(new) } else { current }
        });
        let new = new.filter(|new| !new.is_empty())?;
        Some([count, format!("\n${}\r\n{new}\r\n", new.len()).as_bytes(), rest].concat())
    }
}
