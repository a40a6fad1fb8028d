//! Replication's fields in INFO.

use super::Section;
use crate::admin::Server;
use shardwell_engine::Executor;

pub fn info(server: &Server, _: &mut Executor, out: &mut Section) {
    server.replication.lock().info(&mut |name, value| out.field(name, value));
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
