//! The sections of INFO that count what has happened.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use shardwell_engine::{CommandStats, Counter, Executor, Topic};

use super::Section;
use crate::acl::Reason;
use crate::admin::Server;
use crate::observe::{Excess, Totals, process};

/// They count what only Redis does, and dashboards expect them.
const ALWAYS_ZERO: [&str; 14] = [
    "active_defrag_hits",
    "active_defrag_misses",
    "active_defrag_key_hits",
    "active_defrag_key_misses",
    "total_active_defrag_time",
    "current_active_defrag_time",
    "slave_expires_tracked_keys",
    "unexpected_error_replies",
    "io_threaded_reads_processed",
    "io_threaded_writes_processed",
    "io_threaded_total_prefetch_batches",
    "io_threaded_total_prefetch_entries",
    "reply_buffer_shrinks",
    "reply_buffer_expands",
];

pub fn totals(server: &Server) -> Totals {
    let (thread_stats, loops) = (server.engine.thread_stats(), server.loops);
    let commands = thread_stats.iter().flat_map(|stats| &stats.commands);
    let replication = &server.replication.lock().stats;
    Totals {
        at: Instant::now(),
        commands: commands.map(|command| command.calls.get()).sum(),
        read_bytes: loops.iter().map(|it| it.traffic.read_bytes.get()).sum(),
        written_bytes: loops.iter().map(|it| it.traffic.written_bytes.get()).sum(),
        replication_read_bytes: replication.received_bytes,
        replication_written_bytes: replication.sent_bytes,
        loop_busy_nanos: loops.iter().map(|it| it.busy_nanos.get()).collect(),
    }
}

pub fn stats(server: &Server, db: &mut Executor, out: &mut Section) {
    let (engine, shards) = (&server.engine, db.shard_stats());
    let (totals, stats, rates) =
        (totals(server), &server.clients.stats, server.observer.rates.lock());
    let kbps = |bytes: fn(&Totals) -> u64| format!("{:.2}", rates.per_second(bytes) / 1024.0);
    out.field("total_connections_received", stats.accepted.load(Relaxed));
    out.field("total_commands_processed", totals.commands);
    out.field("instantaneous_ops_per_sec", rates.per_second(|totals| totals.commands).round());
    out.field("total_net_input_bytes", totals.read_bytes);
    out.field("total_net_output_bytes", totals.written_bytes);
    out.field("instantaneous_input_kbps", kbps(|totals| totals.read_bytes));
    out.field("instantaneous_output_kbps", kbps(|totals| totals.written_bytes));
    out.field("instantaneous_input_repl_kbps", kbps(|totals| totals.replication_read_bytes));
    out.field("instantaneous_output_repl_kbps", kbps(|totals| totals.replication_written_bytes));
    out.field("rejected_connections", stats.rejected.load(Relaxed));
    super::replication::stats(server, out);

    let due: usize = shards.iter().map(|shard| shard.found_due).sum();
    let unexpired: usize = shards.iter().map(|shard| shard.expires).sum();
    let stale_percent = 100.0 * due as f64 / (due + unexpired).max(1) as f64;
    out.field("expired_subkeys", engine.total(|stats| &stats.expired_fields));
    out.field("expired_fields", engine.total(|stats| &stats.expired_fields));
    out.field("expired_subkeys_active", engine.total(|stats| &stats.swept_fields));
    out.field("expired_keys_active", engine.total(|stats| &stats.swept_keys));
    out.field("expired_keys", engine.total(|stats| &stats.expired_keys));
    out.field("expired_stale_perc", format_args!("{stale_percent:.2}"));
    out.field("ttl_overwrites", engine.total(|stats| &stats.ttl_overwrites));
    out.field("evicted_keys", engine.total(|stats| &stats.evicted_keys));
    out.field("evicted_clients", stats.evicted.load(Relaxed));
    out.field("evicted_scripts", server.engine.scripts.stats().evicted_scripts);
    out.field("compressions", engine.total(|stats| &stats.compressions));
    out.field("expansions", engine.total(|stats| &stats.expansions));
    let seconds = engine.total(|stats| &stats.compression_nanos) as f64 / 1e9;
    out.field("compression_seconds", format_args!("{seconds:.6}"));
    out.field("compression_trainings", server.trainer.trainings());
    let seconds = server.trainer.micros() as f64 / 1e6;
    out.field("compression_training_seconds", format_args!("{seconds:.6}"));
    out.field("keyspace_hits", engine.total(|stats| &stats.hits));
    out.field("keyspace_misses", engine.total(|stats| &stats.misses));

    let globals = db.globals();
    out.field("pubsub_channels", globals.subscriptions.names(Topic::Channel).len());
    out.field("pubsub_patterns", globals.subscriptions.names(Topic::Pattern).len());
    out.field("pubsubshard_channels", globals.subscriptions.names(Topic::ShardChannel).len());
    out.field("tracking_total_keys", globals.tracking.keys());
    out.field("tracking_total_items", globals.tracking.items());
    out.field("tracking_total_prefixes", globals.tracking.prefixes());
    // Snapshots do not fork.
    out.field("latest_fork_usec", 0);
    out.field("total_forks", 0);
    out.field("migrate_cached_sockets", server.migrator.targets.count());

    let traffic = || server.loops.iter().map(|handle| &handle.traffic);
    out.field("total_error_replies", engine.total(|stats| &stats.error_replies));
    out.field("total_reads_processed", traffic().map(|it| it.reads.get()).sum::<u64>());
    out.field("total_writes_processed", traffic().map(|it| it.writes.get()).sum::<u64>());
    out.field("client_query_buffer_limit_disconnections", stats.over_query_limit.load(Relaxed));
    out.field("client_output_buffer_limit_disconnections", stats.over_output_limit.load(Relaxed));
    out.field("eventloop_duration_sum", totals.loop_busy_nanos.iter().sum::<u64>() / 1000);
    let at_work: u64 = shards.iter().map(|shard| shard.busy_nanos).sum();
    out.field("eventloop_duration_cmd_sum", at_work / 1000);
    ALWAYS_ZERO.iter().for_each(|name| out.field(name, 0));
    let requests: u64 = traffic().map(|it| it.requests.get()).sum();
    let pipelines: u64 = traffic().map(|it| it.pipelines.get()).sum();
    out.field("avg_pipeline_length_sum", requests);
    out.field("avg_pipeline_length_cnt", pipelines);
    out.field(
        "avg_pipeline_length",
        format_args!("{:.2}", requests as f64 / pipelines.max(1) as f64),
    );
    let slow =
        server.observer.slow_calls.kept.lock().excess.values().fold(Excess::default(), Excess::and);
    out.field("slowlog_commands_count", slow.count);
    out.field("slowlog_commands_time_ms_max", millis(slow.max));
    out.field("slowlog_commands_time_ms_sum", millis(slow.sum));
    out.field("acl_access_denied_auth", server.acl.denials.total(Reason::Auth));
    out.field("acl_access_denied_cmd", server.acl.denials.total(Reason::Command));
    out.field("acl_access_denied_key", server.acl.denials.total(Reason::Key));
    out.field("acl_access_denied_channel", server.acl.denials.total(Reason::Channel));
    out.field("acl_access_denied_db", server.acl.denials.total(Reason::Database));
    out.field("acl_access_denied_tls_cert", server.acl.denials.total(Reason::TlsCert));
}

fn millis(micros: u64) -> String {
    format!("{:.2}", micros as f64 / 1e3)
}

pub fn threads(server: &Server, _: &mut Executor, out: &mut Section) {
    for (index, handle) in server.loops.iter().enumerate() {
        let (clients, reads, writes) = (
            handle.connections.load(Relaxed),
            handle.traffic.reads.get(),
            handle.traffic.writes.get(),
        );
        out.field(
            format_args!("io_thread_{index}"),
            format_args!("clients={clients},reads={reads},writes={writes}"),
        );
    }
}

pub fn hot_keys(server: &Server, _: &mut Executor, out: &mut Section) {
    if let Some(session) = server.observer.hot_keys() {
        out.field("hotkeys-tracking-active", u8::from(session.is_active()));
    }
}

pub fn cpu(server: &Server, _: &mut Executor, out: &mut Section) {
    let [system, user] = process::cpu_seconds();
    for (name, seconds) in
        [("sys", system), ("user", user), ("sys_children", 0.0), ("user_children", 0.0)]
    {
        out.field(format_args!("used_cpu_{name}"), format_args!("{seconds:.6}"));
    }
    let busy_seconds = server.loops[0].busy_nanos.get() as f64 / 1e9;
    out.field("used_active_time_main_thread", format_args!("{busy_seconds:.6}"));
}

pub fn commands(server: &Server, db: &mut Executor, out: &mut Section) {
    let thread_stats = server.engine.thread_stats();
    for command in db.commands().all() {
        let total = |counter: fn(&CommandStats) -> &Counter| -> u64 {
            thread_stats.iter().map(|stats| counter(&stats.commands[command.id]).get()).sum()
        };
        let (calls, micros) = (total(|it| &it.calls), total(|it| &it.nanos) / 1000);
        let (rejected, failed) = (total(|it| &it.rejected), total(|it| &it.failed));
        if calls + rejected + failed > 0 {
            let slow = server.observer.slow_calls.kept.lock().excess.get(&command.id).map(|slow| {
                let (count, sum, max) = (slow.count, millis(slow.sum), millis(slow.max));
                format!(
                    ",slowlog_count={count},slowlog_time_ms_sum={sum},slowlog_time_ms_max={max}"
                )
            });
            let slow = slow.unwrap_or_default();
            let value = format_args!(
                "calls={calls},usec={micros},usec_per_call={:.2},rejected_calls={rejected},\
                 failed_calls={failed}{slow}",
                micros as f64 / calls.max(1) as f64
            );
            out.field(format_args!("cmdstat_{}", command.name), value);
        }
    }
}

/// How many shards the calls have held at once.
pub fn holds(server: &Server, db: &mut Executor, out: &mut Section) {
    let thread_stats = server.engine.thread_stats();
    let (mut calls, mut on_several, mut on_all) = (0, 0, 0);
    for command in db.commands().all() {
        let total = |counter: fn(&CommandStats) -> &Counter| -> u64 {
            thread_stats.iter().map(|stats| counter(&stats.commands[command.id]).get()).sum()
        };
        let (several, all) = (total(|it| &it.held_several), total(|it| &it.held_all));
        (calls, on_several, on_all) =
            (calls + total(|it| &it.calls), on_several + several, on_all + all);
        if several + all > 0 {
            out.field(
                format_args!("held_{}", command.name),
                format_args!("several={several},all={all}"),
            );
        }
    }
    out.field("commands_on_one_shard", calls.saturating_sub(on_several + on_all));
    out.field("commands_on_several_shards", on_several);
    out.field("commands_on_all_shards", on_all);
}

pub fn errors(server: &Server, _: &mut Executor, out: &mut Section) {
    // A script may put anything into a code.
    let safe =
        |byte: &u8| if byte.is_ascii_alphanumeric() || *byte == b'-' { *byte as char } else { '_' };
    let mut counts = BTreeMap::<String, u64>::new();
    for stats in server.engine.thread_stats() {
        for (code, count) in stats.error_codes.lock().iter() {
            *counts.entry(code.iter().map(safe).collect()).or_default() += count;
        }
    }
    for (code, count) in counts {
        out.field(format_args!("errorstat_{code}"), format_args!("count={count}"));
    }
}

pub fn latencies(server: &Server, db: &mut Executor, out: &mut Section) {
    let settings = server.settings.get();
    let percentiles = &settings.latency_tracking_info_percentiles;
    if !settings.latency_tracking || percentiles.is_empty() {
        return;
    }
    for command in db.commands().all() {
        let Some(histogram) = server.observer.recorders.timings(command.id) else { continue };
        let shown = percentiles.iter().map(|percentile| {
            format!("p{percentile}={:.3}", histogram.value_at_percentile(*percentile) as f64 / 1e3)
        });
        let name = format_args!("latency_percentiles_usec_{}", command.name);
        out.field(name, shown.collect::<Vec<_>>().join(","));
    }
}
