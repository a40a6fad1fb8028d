//! INFO. The metrics port serves the same figures.
//!
//! Invariant: what it says of keys and their memory is of one instant, and a field is one line
//! whatever text went into it.

mod activity;
mod keys;
mod replication;
mod state;
mod usage;

pub use activity::totals;
pub use state::lru_clock;
pub use usage::Usage;

use super::{AdminCommand, Server};
use std::fmt::Display;

use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Executor, Result, Scope};
use shardwell_resp::Reply;

/// The version whose behaviour clients may count on. They parse it, so it has no suffix.
pub const REDIS_VERSION: &str = "8.8.0";
/// The Valkey whose additions clients may count on.
const VALKEY_VERSION: &str = "9.1.0";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub const INFO: AdminCommand = Command::bound("info", -1, info)
    .flags(&[Loading, Stale, Dangerous])
    .scope(Scope::Survey)
    .doc("1.0.0", "[section [section ...]]", "Reports the server's state and statistics.");

/// Fields by name, in order.
pub struct Section {
    pub fields: Vec<(String, String)>,
    /// Whether it was asked for by its own name.
    is_named: bool,
}

impl Section {
    pub fn field(&mut self, name: impl Display, value: impl Display) {
        self.fields.push((name.to_string(), value.to_string().replace(['\r', '\n'], " ")));
    }

    /// A size, and the same for people to read.
    fn size(&mut self, name: &str, bytes: usize) {
        self.field(name, bytes);
        self.field(format_args!("{name}_human"), human(bytes));
    }
}

type Fill = fn(&Server, &mut Executor, &mut Section);

/// Each with its title, and whether a plain INFO shows it.
const SECTIONS: &[(&str, bool, Fill)] = &[
    ("Server", true, state::server),
    ("TLS", false, state::tls),
    ("Clients", true, state::clients),
    ("Memory", true, state::memory),
    ("Persistence", true, state::persistence),
    ("Threads", true, activity::threads),
    ("Stats", true, activity::stats),
    ("Replication", true, replication::info),
    ("CPU", true, activity::cpu),
    ("Hotkeys", true, activity::hot_keys),
    ("Modules", true, |_, _, _| {}),
    ("Commandstats", false, activity::commands),
    ("Errorstats", true, activity::errors),
    ("Latencystats", false, activity::latencies),
    ("Cluster", true, |server, _, out| {
        out.field("cluster_enabled", u8::from(server.cluster.is_some()))
    }),
    ("Cluster Info", false, |server, _, out| {
        let fields = server.cluster.into_iter().flat_map(|cluster| cluster.lock().fields());
        fields.for_each(|(name, value)| out.field(name, value));
    }),
    ("Scripting Engines", false, state::scripting_engines),
    ("Shards", true, |server, db, out| {
        state::shards(server, db, out);
        activity::holds(server, db, out);
    }),
    ("Keyspace", true, keys::counts),
    ("Keysizes", true, keys::sizes),
];

/// The sections that any of `names` asks for, with their titles. Needs everything, or a survey.
pub fn sections(
    server: &Server,
    db: &mut Executor,
    names: &[&[u8]],
) -> Vec<(&'static str, Section)> {
    let asks = |title: &str| {
        let word = title.replace(' ', "");
        names.iter().any(|name| name.eq_ignore_ascii_case(word.as_bytes()))
    };
    let (all, defaults) = (asks("all") || asks("everything"), names.is_empty() || asks("default"));
    let wanted = SECTIONS
        .iter()
        .filter(|(title, is_default, _)| all || defaults && *is_default || asks(title));
    let filled = wanted.map(|(title, _, fill)| {
        let mut section = Section { fields: Vec::new(), is_named: asks(title) };
        fill(server, db, &mut section);
        (*title, section)
    });
    filled.collect()
}

fn info(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut text = String::new();
    for (title, section) in sections(server, db, &args.collect::<Vec<_>>()) {
        text.extend([if text.is_empty() { "# " } else { "\r\n# " }, title, "\r\n"]);
        section.fields.iter().for_each(|(name, value)| text.extend([name, ":", value, "\r\n"]));
    }
    reply.verbatim(text);
    Ok(())
}

pub fn human(bytes: usize) -> String {
    match bytes.max(1).ilog(1024) as usize {
        0 => format!("{bytes}B"),
        power => {
            let unit = char::from(b"BKMGTPE"[power]);
            format!("{:.2}{unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
        }
    }
}
