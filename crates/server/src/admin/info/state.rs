//! The sections of INFO that say how things stand.

use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use shardwell_engine::{Client, Executor, Peer, ShardStats};

use super::{REDIS_VERSION, Section, Usage, VALKEY_VERSION, VERSION};
use crate::admin::Server;
use crate::net::clients::{is_blocked, is_replica};
use crate::net::pause::{Paused, Purpose};
use crate::observe::{TICK, now_ms, process};

/// Redis's clock of 24 bits, as it stood some seconds ago.
pub fn lru_clock(seconds_ago: u32) -> i64 {
    (now_ms() / 1000 - i64::from(seconds_ago)) & 0xff_ffff
}

/// A client counts as active for this long after a request or a reply.
const ACTIVE_MS: i64 = 512;

pub fn server(server: &Server, _: &mut Executor, out: &mut Section) {
    let (settings, uptime) = (server.settings.get(), server.observer.started.elapsed().as_secs());
    let config_file = settings.config_file.as_ref().map(|file| file.path.clone());
    out.field("redis_version", REDIS_VERSION);
    out.field("server_name", "shardwell");
    out.field("valkey_version", VALKEY_VERSION);
    out.field("shardwell_version", VERSION);
    out.field("redis_git_sha1", "00000000");
    out.field("redis_git_dirty", 0);
    out.field("redis_build_id", format_args!("shardwell-{VERSION}"));
    out.field("redis_mode", server.mode());
    out.field("server_mode", server.mode());
    out.field("os", process::operating_system());
    out.field("arch_bits", usize::BITS);
    out.field("multiplexing_api", "epoll");
    out.field("process_id", std::process::id());
    out.field("process_supervised", settings.supervised);
    out.field("run_id", &server.observer.run_id);
    out.field("tcp_port", if settings.port == 0 { settings.tls_port } else { settings.port });
    out.field("server_time_usec", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros());
    out.field("uptime_in_seconds", uptime);
    out.field("uptime_in_days", uptime / (24 * 60 * 60));
    out.field("hz", 1000 / TICK.as_millis());
    out.field("configured_hz", 1000 / TICK.as_millis());
    out.field("lru_clock", lru_clock(0));
    out.field("executable", std::env::current_exe().unwrap_or_default().display());
    out.field("config_file", config_file.unwrap_or_default().display());
    out.field("io_threads_active", 0);
    out.field("availability_zone", &settings.availability_zone);
    out.field("shards", settings.shards);
}

pub fn tls(server: &Server, _: &mut Executor, out: &mut Section) {
    for (whose, validity) in ["server", "client", "ca"].into_iter().zip(server.tls.validities()) {
        let seconds = validity.as_ref().map_or(0, |it| (it.ends_at - now_ms() / 1000).max(0));
        let serial = validity.as_ref().map_or("none", |it| &it.serial);
        out.field(format_args!("tls_{whose}_cert_serial"), serial);
        out.field(format_args!("tls_{whose}_cert_expires_in_seconds"), seconds);
    }
}

pub fn clients(server: &Server, db: &mut Executor, out: &mut Section) {
    let shards = db.shard_stats();
    let clients = server.clients.all();
    let count = |holds: fn(&Client) -> bool| clients.iter().filter(|client| holds(client)).count();
    let most =
        |bytes: fn(&Peer) -> usize| clients.iter().map(|it| bytes(&it.peer)).max().unwrap_or(0);
    let total = |keys: fn(&ShardStats) -> usize| shards.iter().map(keys).sum::<usize>();
    out.field("connected_clients", count(|client| !is_replica(client)));
    out.field("cluster_connections", server.cluster.map_or(0, |it| it.lock().node.links().count()));
    out.field("maxclients", server.settings.get().maxclients);
    out.field("client_recent_max_input_buffer", most(|peer| peer.query_bytes.load(Relaxed)));
    out.field("client_recent_max_output_buffer", most(|peer| peer.output_bytes.load(Relaxed)));
    out.field("blocked_clients", count(is_blocked));
    out.field("tracking_clients", db.globals().tracking.clients());
    out.field("pubsub_clients", db.globals().subscriptions.clients());
    out.field(
        "active_clients",
        count(|client| now_ms() - client.peer.active_ms.load(Relaxed) < ACTIVE_MS),
    );
    out.field("watching_clients", count(|client| client.watched_keys() > 0));
    out.field("clients_in_timeout_table", count(|client| client.blocked_until().is_some()));
    out.field("total_watched_keys", total(|shard| shard.watched_keys));
    out.field("total_blocking_keys", total(|shard| shard.blocking_keys));
    out.field("total_blocking_keys_on_nokey", total(|shard| shard.blocking_keys_minding_removal));
    let pause = server.pause.strictest();
    out.field(
        "paused_reason",
        pause.map_or("none", |(purpose, ..)| match purpose {
            Purpose::Client => "client_pause",
            Purpose::Failover => "failover_in_progress",
            Purpose::Shutdown => "shutdown_in_progress",
        }),
    );
    out.field(
        "paused_actions",
        pause.map_or(
            "none",
            |(_, paused, _)| if paused == Paused::Writes { "write" } else { "all" },
        ),
    );
    out.field(
        "paused_timeout_milliseconds",
        pause.map_or(0, |(.., until_ms)| (until_ms - now_ms()).max(0)),
    );
}

pub fn memory(server: &Server, db: &mut Executor, out: &mut Section) {
    let (usage, lua) = (Usage::of(server, db), server.engine.scripts.stats());
    let settings = server.settings.get();
    out.size("used_memory", usage.used);
    out.size("used_memory_rss", usage.resident);
    out.field("used_memory_rss_startup", usage.resident_at_start);
    out.size("used_memory_peak", usage.peak);
    out.field("used_memory_peak_time", server.observer.peak_memory_ms() / 1000);
    out.field("used_memory_peak_perc", format_args!("{:.2}%", usage.peak_percent()));
    out.field("used_memory_overhead", usage.overhead());
    // An empty server has nothing that `used_memory` counts.
    out.field("used_memory_startup", 0);
    out.field("used_memory_dataset", usage.dataset);
    out.field("used_memory_dataset_perc", format_args!("{:.2}%", usage.dataset_percent()));
    let [allocated, active, resident] = usage.of_allocator();
    out.field("allocator_allocated", allocated);
    out.field("allocator_active", active);
    out.field("allocator_resident", resident);
    out.field("allocator_muzzy", 0);
    out.size("total_system_memory", process::system_bytes());
    out.size("used_memory_lua", usage.scripts);
    out.field("used_memory_vm_eval", usage.scripts);
    out.field("used_memory_vm_functions", usage.functions);
    out.size("used_memory_vm_total", usage.scripts + usage.functions);
    out.field("used_memory_scripts_eval", usage.scripts);
    out.field("used_memory_functions", usage.functions);
    out.size("used_memory_scripts", usage.scripts + usage.functions);
    out.field("number_of_cached_scripts", lua.cached_scripts);
    out.field("number_of_functions", lua.functions);
    out.field("number_of_libraries", lua.libraries);
    out.size("maxmemory", settings.maxmemory as usize);
    out.field("maxmemory_policy", settings.maxmemory_policy);
    let shards = db.shard_stats();
    let saved: usize = shards.iter().map(|shard| shard.saved_bytes).sum();
    out.size("used_memory_plain", usage.used + saved);
    out.field("maxmemory_limits_plain", u8::from(server.engine.memory.limits_plain_size()));
    out.field("compressed_values", shards.iter().map(|shard| shard.compressed).sum::<usize>());
    out.field("compression_saved_bytes", saved);
    out.field("compression_dictionary_bytes", server.engine.memory.dictionary_bytes());
    for (name, larger, smaller) in [
        ("allocator_frag", active, allocated),
        ("allocator_rss", resident, active),
        ("rss_overhead", usage.resident, resident),
    ] {
        let ratio = larger.max(1) as f64 / smaller.max(1) as f64;
        out.field(format_args!("{name}_ratio"), format_args!("{ratio:.2}"));
        out.field(format_args!("{name}_bytes"), larger.saturating_sub(smaller));
    }
    out.field("mem_fragmentation_ratio", format_args!("{:.2}", usage.fragmentation()));
    out.field("mem_fragmentation_bytes", usage.unexplained());
    // All of `used_memory` counts against the limit.
    out.field("mem_not_counted_for_evict", 0);
    out.field("mem_replication_backlog", usage.backlog);
    let replicas = server.clients.all().into_iter().filter(|client| is_replica(client));
    let unsent: usize = replicas.map(|it| it.peer.output_bytes.load(Relaxed)).sum();
    out.field("mem_total_replication_buffers", usage.backlog + unsent);
    out.field("mem_clients_slaves", unsent);
    out.field("mem_clients_normal", usage.clients);
    let on_bus = server.cluster.map_or(0, |cluster| cluster.lock().unsent_bytes.values().sum());
    out.field("mem_cluster_links", on_bus);
    // They belong to Redis's second replication channel, and to its atomic slot migration.
    for buffer in [
        "replica_full_sync_buffer",
        "cluster_slot_migration_output_buffer",
        "cluster_slot_migration_input_buffer",
        "cluster_slot_migration_input_buffer_peak",
    ] {
        out.field(format_args!("mem_{buffer}"), 0);
    }
    out.field("mem_aof_buffer", server.persistence.unwritten_bytes());
    out.field("mem_clients_normal_shared", 0);
    out.field("mem_clients_normal_unshared", usage.clients);
    out.field("mem_allocator", "mimalloc");
    // Tables grow and compact a piece at a time, so no such phase is ever under way.
    out.field("mem_overhead_db_hashtable_rehashing", 0);
    out.field("active_defrag_running", 0);
    out.field("lazyfree_pending_objects", server.lazy_free.pending());
    out.field("lazyfreed_objects", server.lazy_free.freed());
}

pub fn persistence(server: &Server, _: &mut Executor, out: &mut Section) {
    crate::persistence::info(server.persistence, &mut |name, value| out.field(name, value));
}

pub fn shards(server: &Server, db: &mut Executor, out: &mut Section) {
    let shards = db.shard_stats();
    let mut rates = server.observer.rates.lock();
    let busy_nanos = shards.iter().map(|shard| shard.busy_nanos).collect();
    let shares = rates.shard_busy_shares(server.observer.started.elapsed(), busy_nanos);
    for (index, ShardStats { keys, expires, bytes, commands, busy_nanos, .. }) in
        shards.iter().enumerate()
    {
        let value = format_args!(
            "keys={keys},expires={expires},memory={bytes},commands={commands},busy_usec={},\
             busy_share={:.3},loop_busy_share={:.3},connections={}",
            busy_nanos / 1000,
            shares[index],
            rates.per_second(|totals| totals.loop_busy_nanos[index]) / 1e9,
            server.loops[index].connections.load(Relaxed),
        );
        out.field(format_args!("shard{index}"), value);
    }
}

pub fn scripting_engines(server: &Server, db: &mut Executor, out: &mut Section) {
    let usage = Usage::of(server, db);
    let bytes = usage.scripts + usage.functions;
    out.field("engines_count", 1);
    out.field("engines_total_used_memory", bytes);
    out.field("engines_total_memory_overhead", 0);
    out.field(
        "engine_0",
        format_args!("name=LUA,module=built-in,used_memory={bytes},memory_overhead=0"),
    );
}
