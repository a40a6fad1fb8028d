//! INFO's fields in Prometheus's text format.
//!
//! Invariant: a sample is a number, and a label comes from the name of a field, in which INFO lets
//! nothing stand that would need escaping.

use crate::admin::info::VERSION;

/// A field of INFO, the metric's name, and its help. A name that ends in `_total` is a counter's.
type Metric = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
const PLAIN: &[Metric] = &[
    ("uptime_in_seconds", "uptime_seconds", "Time since the server started."),
    ("used_cpu_sys", "cpu_system_seconds_total", "Processor time in the kernel."),
    ("used_cpu_user", "cpu_user_seconds_total", "Processor time outside the kernel."),
    ("connected_clients", "connected_clients", "Open connections, without replicas."),
    ("blocked_clients", "blocked_clients", "Clients in a blocking command or held by a pause."),
    ("maxclients", "max_clients", "The maxclients setting."),
    ("total_connections_received", "connections_total", "Connections accepted."),
    ("rejected_connections", "rejected_connections_total", "Connections turned away."),
    ("evicted_clients", "evicted_clients_total", "Clients closed by maxmemory-clients."),
    ("client_output_buffer_limit_disconnections", "output_limit_disconnections_total", "Clients closed for unread output."),
    ("total_net_input_bytes", "received_bytes_total", "Bytes read from clients."),
    ("total_net_output_bytes", "sent_bytes_total", "Bytes written to clients."),
    ("used_memory", "memory_used_bytes", "Memory that counts against maxmemory."),
    ("used_memory_rss", "memory_resident_bytes", "Resident memory of the process."),
    ("maxmemory", "memory_max_bytes", "The maxmemory setting, or 0."),
    ("used_memory_plain", "memory_plain_bytes", "Memory that would be in use with no value compressed."),
    ("compressed_values", "compressed_values", "Values that are stored compressed."),
    ("compression_saved_bytes", "compression_saved_bytes", "Memory that compression saves."),
    ("compressions", "compressions_total", "Values compressed."),
    ("expansions", "expansions_total", "Compressed values expanded for a command."),
    ("compression_seconds", "compression_seconds_total", "Time that the loops spent compressing."),
    ("compression_training_seconds", "compression_training_seconds_total", "Time spent training dictionaries."),
    ("mem_clients_normal", "memory_clients_bytes", "Memory in client buffers."),
    ("keyspace_hits", "keyspace_hits_total", "Reads that found their key."),
    ("keyspace_misses", "keyspace_misses_total", "Reads that did not find their key."),
    ("expired_keys", "expired_keys_total", "Keys removed at their deadline."),
    ("evicted_keys", "evicted_keys_total", "Keys removed for maxmemory."),
    ("ttl_overwrites", "ttl_overwrites_total", "Expiring keys that a plain SET made permanent."),
    ("pubsub_channels", "pubsub_channels", "Channels that have a subscriber."),
    ("tracking_total_keys", "tracked_keys", "Keys tracked for client-side caches."),
    ("acl_access_denied_auth", "failed_logins_total", "Logins refused."),
    ("loading", "loading", "Whether data is being loaded."),
    ("rdb_changes_since_last_save", "unsaved_changes", "Changes since the last snapshot."),
    ("rdb_bgsave_in_progress", "snapshot_in_progress", "Whether a snapshot is being written."),
    ("rdb_last_save_time", "last_snapshot_timestamp_seconds", "Unix time of the last snapshot."),
    ("rdb_last_bgsave_status", "last_snapshot_ok", "Whether the last snapshot succeeded."),
    ("aof_enabled", "aof_enabled", "Whether the append-only log is on."),
    ("aof_last_write_status", "aof_last_write_ok", "Whether the last write to the log succeeded."),
    ("aof_current_size", "aof_size_bytes", "Size of the append-only log."),
    ("role", "is_primary", "Whether this server is a primary."),
    ("connected_slaves", "connected_replicas", "Replicas of this server."),
    ("master_link_status", "primary_link_up", "Whether this replica's link is up."),
    ("master_repl_offset", "replication_offset_bytes", "Position in the replication stream."),
    ("sync_full", "full_syncs_total", "Full synchronisations served."),
    ("cluster_state", "cluster_up", "Whether the cluster serves keys, as this node sees it."),
    ("cluster_slots_assigned", "cluster_assigned_slots", "Slots that have an owner."),
    ("cluster_slots_pfail", "cluster_suspected_slots", "Slots whose owner this node cannot reach."),
    ("cluster_slots_fail", "cluster_failed_slots", "Slots whose owner has failed."),
    ("cluster_known_nodes", "cluster_nodes", "Nodes that this node knows, itself included."),
    ("cluster_size", "cluster_primaries", "Primaries that own slots."),
    ("cluster_current_epoch", "cluster_epoch", "The highest epoch that this node has seen."),
    ("cluster_stats_messages_sent", "cluster_sent_messages_total", "Messages sent on the cluster bus."),
    ("cluster_stats_messages_received", "cluster_received_messages_total", "Messages received on the cluster bus."),
];

/// Fields such as `db0:keys=1,expires=0`: their prefix, the label for the rest of the name, and a
/// metric for each part of the value.
#[rustfmt::skip]
const LABELLED: &[(&str, &str, &[Metric])] = &[
    ("db", "db", &[
        ("keys", "db_keys", "Keys in a database."),
        ("expires", "db_expiring_keys", "Keys with a TTL in a database."),
    ]),
    ("shard", "shard", &[
        ("keys", "shard_keys", "Keys in a shard."),
        ("memory", "shard_memory_bytes", "Memory of a shard's keys, values and tables."),
        ("commands", "shard_commands_total", "Commands run on a shard."),
        ("busy_usec", "shard_busy_seconds_total", "Time spent working on a shard."),
        ("loop_busy_share", "shard_loop_busy_ratio", "Recent busy share of a shard's thread."),
        ("connections", "shard_connections", "Connections on a shard's thread."),
    ]),
    ("cmdstat_", "command", &[
        ("calls", "commands_total", "Calls of a command."),
        ("usec", "command_seconds_total", "Time spent in a command."),
        ("rejected_calls", "rejected_commands_total", "Calls refused before they ran."),
        ("failed_calls", "failed_commands_total", "Calls that ended in an error."),
    ]),
    ("errorstat_", "code", &[("count", "errors_total", "Error replies, by their first word.")]),
];

pub fn render(fields: &[(String, String)]) -> String {
    let mut out = String::new();
    let version = (format!("{{version=\"{VERSION}\"}}"), "1");
    write(&mut out, &("", "build_info", "The server's version."), [version].into_iter());
    for metric in PLAIN {
        let named = fields.iter().filter(|(name, _)| name == metric.0);
        write(&mut out, metric, named.map(|(_, value)| (String::new(), &**value)));
    }
    for (prefix, label, metrics) in LABELLED {
        for metric in *metrics {
            let samples = fields.iter().filter_map(|(name, parts)| {
                let rest = name.strip_prefix(prefix)?;
                let value = parts
                    .split(',')
                    .find_map(|part| part.strip_prefix(metric.0)?.strip_prefix('='))?;
                Some((format!("{{{label}=\"{rest}\"}}"), value))
            });
            write(&mut out, metric, samples);
        }
    }
    out
}

fn write<'a>(
    out: &mut String,
    (field, name, help): &Metric,
    samples: impl Iterator<Item = (String, &'a str)>,
) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let per_unit = if field.ends_with("usec") { 1e6 } else { 1.0 };
    for (index, (labels, text)) in samples.enumerate() {
        if index == 0 {
            *out += &format!("# HELP shardwell_{name} {help}\n# TYPE shardwell_{name} {kind}\n");
        }
        let is_good = matches!(text, "ok" | "up" | "master");
        let value = text.parse().unwrap_or(f64::from(is_good)) / per_unit;
        *out += &format!("shardwell_{name}{labels} {value}\n");
    }
}
