//! Replication's fields in INFO. Sentinel reads these, so their names and forms are Redis's.

use super::Section;
use crate::admin::Server;
use crate::replication::replicas::Phase;
use crate::replication::role::{Following, Progress};
use crate::settings::Settings;
use shardwell_engine::Executor;
use shardwell_repl::StreamId;

pub fn info(server: &Server, _: &mut Executor, out: &mut Section) {
    let (settings, state) = (server.settings.get(), &mut *server.replication.lock());
    state.check_replicas(server.replication);
    let (end, origin) = (state.history.end(), state.history.origin());
    out.field("role", if state.following.is_some() { "slave" } else { "master" });
    if let Some(following) = &state.following {
        link(following, end.offset, &settings, out);
    }

    out.field("connected_slaves", state.replicas.len());
    if state.tuning.min_replicas > 0 {
        out.field("min_slaves_good_slaves", state.good_replicas());
    }
    for (index, replica) in state.replicas.iter().enumerate() {
        let (phase, lag) = match replica.phase {
            Phase::AwaitingCut | Phase::AwaitingFile => ("wait_bgsave", 0),
            Phase::Transfer(..) => ("send_bulk", 0),
            Phase::Online => ("online", replica.heard.elapsed().as_secs()),
        };
        let (ip, port, offset) = (&replica.ip, replica.port, replica.applied());
        let value = format_args!("ip={ip},port={port},state={phase},offset={offset},lag={lag}");
        out.field(format_args!("slave{index}"), value);
    }

    out.field("master_failover_state", state.failover_state());
    out.field("master_replid", end.id);
    out.field("master_replid2", origin.map_or(StreamId::NONE, |origin| origin.id));
    out.field("master_repl_offset", end.offset);
    out.field("second_repl_offset", origin.map_or(-1, |origin| i128::from(origin.offset) + 1));
    let start = state.history.backlog().map(|backlog| backlog.start());
    out.field("repl_backlog_active", u8::from(start.is_some()));
    out.field("repl_backlog_size", settings.repl_backlog_size);
    out.field("repl_backlog_first_byte_offset", start.map_or(0, |start| start + 1));
    out.field("repl_backlog_histlen", start.map_or(0, |start| end.offset - start));
}

fn link(following: &Following, offset: u64, settings: &Settings, out: &mut Section) {
    let is_up = following.progress == Progress::Streaming;
    let silent_seconds = following.heard.elapsed().as_secs() as i64;
    out.field("master_host", &following.primary.host);
    out.field("master_port", following.primary.port);
    out.field("master_link_status", if is_up { "up" } else { "down" });
    out.field("master_last_io_seconds_ago", if is_up { silent_seconds } else { -1 });
    let is_loading = matches!(following.progress, Progress::Loading { .. });
    out.field("master_sync_in_progress", u8::from(is_loading));
    out.field("slave_read_repl_offset", offset);
    out.field("slave_repl_offset", offset);
    if let Progress::Loading { total_bytes, read_bytes } = following.progress {
        let done = total_bytes.map_or(0, |total| read_bytes.min(total));
        let total = total_bytes.unwrap_or(0);
        out.field("master_sync_total_bytes", total);
        out.field("master_sync_read_bytes", read_bytes);
        out.field("master_sync_left_bytes", total - done);
        out.field(
            "master_sync_perc",
            format_args!("{:.2}", 100.0 * done as f64 / total.max(1) as f64),
        );
        out.field("master_sync_last_io_seconds_ago", silent_seconds);
    }
    if !is_up {
        let seconds = following.down_since.map_or(-1, |since| since.elapsed().as_secs() as i64);
        out.field("master_link_down_since_seconds", seconds);
    }
    if let Some(error) = &following.error {
        out.field("master_link_error", error);
    }
    out.field("slave_priority", settings.replica_priority);
    out.field("slave_read_only", u8::from(settings.replica_read_only));
    out.field("replica_announced", u8::from(settings.replica_announced));
}

/// Its part of the Stats section.
pub fn stats(server: &Server, out: &mut Section) {
    let stats = &server.replication.lock().stats;
    out.field("total_net_repl_input_bytes", stats.received_bytes);
    out.field("total_net_repl_output_bytes", stats.sent_bytes);
    out.field("sync_full", stats.full_syncs);
    out.field("sync_partial_ok", stats.resumed);
    out.field("sync_partial_err", stats.not_resumed);
}
