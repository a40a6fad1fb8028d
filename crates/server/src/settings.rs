//! Settings: one table, shared by the command line, the file reader and CONFIG.
//!
//! Invariant: whatever `Setting::get` shows, `Setting::set` accepts and stores as the same value.
//! CONFIG REWRITE relies on that, and so do tools that save and restore settings.

mod declare;
mod host;
mod live;
mod parse;
mod reader;
mod rewrite;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use shardwell_engine::{Compression, Limits, Rules};

pub use host::{AVAILABLE_SHARDS, MAX_SHARDS, SHARES_CORES};
pub use live::{LiveSettings, Refused};
pub use parse::words;
pub use reader::{Reader, UserLine, lines, read_text};
pub use rewrite::{replace_file, rewrite};
pub use table::Settings;
pub use values::*;

/// The configuration file that the server started with.
#[derive(Clone, Debug)]
pub struct ConfigFile {
    /// An absolute path.
    pub path: PathBuf,
    /// The directory against which the file's relative paths were resolved.
    start_dir: PathBuf,
}

impl Settings {
    /// The sizes at which compact encodings convert.
    pub fn limits(&self) -> Limits {
        Limits {
            hash_max_listpack_entries: self.hash_max_listpack_entries,
            hash_max_listpack_value: self.hash_max_listpack_value,
            set_max_intset_entries: self.set_max_intset_entries,
            set_max_listpack_entries: self.set_max_listpack_entries,
            set_max_listpack_value: self.set_max_listpack_value,
            zset_max_listpack_entries: self.zset_max_listpack_entries,
            zset_max_listpack_value: self.zset_max_listpack_value,
            list_max_listpack_size: self.list_max_listpack_size,
            list_compress_depth: self.list_compress_depth,
            stream_node_max_entries: self.stream_node_max_entries,
            stream_node_max_bytes: self.stream_node_max_bytes,
            stream_idmp_duration: self.stream_idmp_duration,
            stream_idmp_maxsize: self.stream_idmp_maxsize,
            array_slice_size: self.array_slice_size,
            array_sparse_kmax: self.array_sparse_kmax,
            array_sparse_kmin: self.array_sparse_kmin,
            hll_sparse_max_bytes: self.hll_sparse_max_bytes,
            proto_max_bulk_len: self.proto_max_bulk_len,
        }
    }

    /// Sets those of the engine's rules that settings decide.
    pub fn apply_to(&self, rules: &mut Rules) {
        rules.limits = self.limits();
        rules.importing = self.import_mode;
        rules.tries_any_version = self.rdb_version_check == VersionCheck::Relaxed;
        rules.maxmemory = self.maxmemory as usize;
        rules.replica_evicts = !self.replica_ignore_maxmemory;
        rules.policy = self.maxmemory_policy;
        rules.compression = match self.value_compression {
            ValueCompression::No => Compression::Never,
            ValueCompression::WhenFull => Compression::WhenFull,
            ValueCompression::Always => Compression::Always,
            ValueCompression::Forced => Compression::Forced,
        };
        rules.maxmemory_samples = self.maxmemory_samples;
        rules.lfu_log_factor = self.lfu_log_factor;
        rules.lfu_decay_minutes = self.lfu_decay_time;
        let limits = &self.client_output_buffer_limit;
        rules.output_limits = [limits.normal.hard_bytes, limits.pubsub.hard_bytes];
        rules.busy_reply_threshold_ms = self.busy_reply_threshold;
        rules.events = self.notify_keyspace_events;
        rules.tracking_table_max_keys = self.tracking_table_max_keys;
    }

    /// Logs the settings without effect that were given here and not yet in `before`.
    pub fn log_inert(&self, before: &Settings) {
        let fresh = self.inert.keys().filter(|name| !before.inert.contains_key(*name));
        let names: Vec<_> = fresh.map(|field| field.replace('_', "-")).collect();
        if !names.is_empty() {
            log::info!("Accepted, but without effect in Shardwell: {}", names.join(", "));
        }
    }
}

/// What sets a setting apart from the ordinary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    /// CONFIG SET refuses it.
    Immutable,
    /// CONFIG SET accepts only its current value, so that tools which write back everything they
    /// read, and know only Redis's immutable settings, keep working.
    Fixed,
    /// CONFIG SET needs `enable-protected-configs`.
    Protected,
    /// Its value stays out of messages, SLOWLOG and MONITOR.
    Sensitive,
    /// Redis does not list it, so only its exact name finds it in CONFIG GET.
    Hidden,
    /// Its value is a list of words.
    Words,
    /// A new value amends the current one.
    Amends,
    /// It is stored and shown, and does nothing.
    Inert,
}

/// One row of the table.
pub struct Setting {
    pub name: String,
    pub aliases: &'static [&'static str],
    /// As the manual gives it.
    #[cfg(test)]
    default: &'static str,
    flags: Vec<Flag>,
    store: fn(&mut Settings, &[u8]) -> Result<(), String>,
    show: fn(&Settings) -> Vec<u8>,
}

impl Setting {
    /// Every setting, in the table's order.
    pub fn all() -> &'static [Setting] {
        static ALL: LazyLock<Vec<Setting>> = LazyLock::new(table::rows);
        &ALL
    }

    /// Looks up a name or an alias, in any letter case.
    pub fn find(name: &[u8]) -> Option<&'static Setting> {
        static BY_NAME: LazyLock<HashMap<&[u8], &Setting>> = LazyLock::new(|| {
            let rows = Setting::all().iter();
            rows.flat_map(|row| row.names().map(move |name| (name.as_bytes(), row))).collect()
        });
        BY_NAME.get(name.to_ascii_lowercase().as_slice()).copied()
    }

    /// The name, then the aliases.
    fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.name.as_str()).chain(self.aliases.iter().copied())
    }

    /// The names that a pattern finds: Redis's and our own. Valkey's aliases stay out, since
    /// tools that publish `CONFIG GET *` know to withhold `masterauth`, but not `primaryauth`.
    pub fn listed_names(&self) -> impl Iterator<Item = &str> {
        let is_valkeys = |name: &str| name.starts_with("primary") || name.starts_with("commandlog");
        self.names().filter(move |name| !self.is(Flag::Hidden) && !is_valkeys(name))
    }

    pub fn is(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    /// The value as CONFIG GET shows it.
    pub fn get(&self, settings: &Settings) -> Vec<u8> {
        (self.show)(settings)
    }

    /// Stores a value, or says why not and changes nothing.
    pub fn set(&self, settings: &mut Settings, text: &[u8]) -> Result<(), String> {
        if self.is(Flag::Amends) {
            return self.append(settings, text);
        }
        (self.store)(settings, text)
    }

    fn append(&self, settings: &mut Settings, text: &[u8]) -> Result<(), String> {
        (self.store)(settings, &[&self.get(settings), text].join(&b' '))
    }
}
