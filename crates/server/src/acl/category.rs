//! ACL categories. A command's follow from its flags and its group.

use shardwell_engine::{Command, Flag, Group};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Category(&'static str);

impl Category {
    #[rustfmt::skip]
    const NAMES: [&str; 22] = [
        "keyspace", "read", "write", "set", "sortedset", "list", "hash", "string", "array",
        "bitmap", "hyperloglog", "geo", "stream", "pubsub", "admin", "fast", "slow", "blocking",
        "dangerous", "connection", "transaction", "scripting",
    ];

    /// In Redis's order.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::NAMES.into_iter().map(Self)
    }

    /// By its name without the `@`, in any letter case.
    pub fn find(name: &[u8]) -> Option<Self> {
        Self::all().find(|category| category.0.as_bytes().eq_ignore_ascii_case(name))
    }

    pub fn of(command: &Command) -> impl Iterator<Item = Self> {
        Self::all().filter(|category| category.contains(command))
    }

    pub fn name(self) -> &'static str {
        self.0
    }

    pub fn contains(self, command: &Command) -> bool {
        match self.0 {
            "read" => command.has(Flag::ReadOnly) && command.group != Group::Scripting,
            "write" => command.has(Flag::Write),
            "admin" => command.has(Flag::Admin) || matches!(command.name, "lastsave" | "role"),
            "dangerous" => command.has(Flag::Admin) || command.has(Flag::Dangerous),
            "pubsub" => command.has(Flag::PubSub),
            "fast" => command.has(Flag::Fast),
            "slow" => !command.has(Flag::Fast),
            "blocking" => command.has(Flag::Blocking),
            subject => subjects(command).contains(&subject),
        }
    }
}

/// The categories that say what a command works on.
fn subjects(command: &Command) -> &'static [&'static str] {
    let container = command.name.split('|').next().unwrap_or_default();
    match (container, command.group) {
        ("sort" | "sort_ro", _) => &["set", "sortedset", "list"],
        ("dbsize" | "flushall" | "flushdb" | "swapdb" | "restore-asking" | "trimslots", _) => {
            &["keyspace"]
        }
        ("clusterscan", _) => &["keyspace"],
        ("command" | "wait" | "waitaof" | "asking" | "readonly" | "readwrite", _) => {
            &["connection"]
        }
        _ if !command.subcommands.is_empty() => &[],
        (_, Group::Generic) => &["keyspace"],
        (_, Group::String) => &["string"],
        (_, Group::List) => &["list"],
        (_, Group::Set) => &["set"],
        (_, Group::SortedSet) => &["sortedset"],
        (_, Group::Hash) => &["hash"],
        (_, Group::Transactions) => &["transaction"],
        (_, Group::Connection) => &["connection"],
        (_, Group::Scripting) => &["scripting"],
        (_, Group::HyperLogLog) => &["hyperloglog"],
        (_, Group::Geo) => &["geo"],
        (_, Group::Stream) => &["stream"],
        (_, Group::Bitmap) => &["bitmap"],
        (_, Group::Array) => &["array"],
        (_, Group::PubSub | Group::Server | Group::Cluster) => &[],
    }
}
