//! ROLE, and replication's section of INFO. Sentinel reads these, so their forms are Redis's.

use super::Node;
use crate::following::{Following, LinkState};
use crate::id::StreamId;
use crate::replica::Phase;
use shardwell_resp::Reply;
use std::fmt::Display;

impl<F: Clone> Node<F> {
    pub fn reply_role(&self, reply: &mut Reply) {
        let offset = self.history.end().offset as i64;
        if let Some(Following { primary, state, .. }) = &self.following {
            reply.array(5);
            reply.bulk("slave");
            reply.bulk(&primary.host);
            reply.int(primary.port.into());
            reply.bulk(match state {
                LinkState::Down => "connect",
                LinkState::Handshake => "handshake",
                LinkState::Loading { .. } => "sync",
                LinkState::Streaming => "connected",
            });
            return reply.int(if *state == LinkState::Streaming { offset } else { -1 });
        }
        let online: Vec<_> = self.replicas.iter().filter(|replica| replica.is_online()).collect();
        reply.array(3);
        reply.bulk("master");
        reply.int(offset);
        reply.array(online.len());
        for replica in online {
            reply.bulks([
                replica.ip.clone(),
                replica.port.to_string(),
                replica.applied().to_string(),
            ]);
        }
    }

    /// Calls `field` with each name and value.
    pub fn info(&mut self, field: &mut dyn FnMut(&str, &dyn Display)) {
        self.check_replicas();
        let (end, origin) = (self.history.end(), self.history.origin());
        field("role", if self.following.is_some() { &"slave" } else { &"master" });
        if let Some(following) = &self.following {
            self.link_info(following, field);
        }

        field("connected_slaves", &self.replicas.len());
        if self.config.min_replicas > 0 {
            field("min_slaves_good_slaves", &self.good_replicas());
        }
        for (index, replica) in self.replicas.iter().enumerate() {
            let (phase, lag) = match replica.phase {
                Phase::AwaitingCut(_) | Phase::AwaitingFile => ("wait_bgsave", 0),
                Phase::Transfer { .. } => ("send_bulk", 0),
                Phase::Online => ("online", (self.now - replica.heard).as_secs()),
            };
            let (ip, port, offset) = (&replica.ip, replica.port, replica.applied());
            let value = format!("ip={ip},port={port},state={phase},offset={offset},lag={lag}");
            field(&format!("slave{index}"), &value);
        }

        let failover_state = match (&self.failover, &self.following) {
            (None, _) => "no-failover",
            (Some(_), None) => "waiting-for-sync",
            (Some(_), Some(_)) => "failover-in-progress",
        };
        field("master_failover_state", &failover_state);
        field("master_replid", &end.id);
        field("master_replid2", &origin.map_or(StreamId::NONE, |origin| origin.id));
        field("master_repl_offset", &end.offset);
        field("second_repl_offset", &origin.map_or(-1, |origin| i128::from(origin.offset) + 1));
        let start = self.history.backlog().map(|backlog| backlog.start());
        field("repl_backlog_active", &u8::from(start.is_some()));
        field("repl_backlog_size", &self.config.backlog_bytes);
        field("repl_backlog_first_byte_offset", &start.map_or(0, |start| start + 1));
        field("repl_backlog_histlen", &start.map_or(0, |start| end.offset - start));
    }

    fn link_info(&self, following: &Following, field: &mut dyn FnMut(&str, &dyn Display)) {
        let (is_up, offset) = (following.state == LinkState::Streaming, self.history.end().offset);
        let seconds_since = |then| self.now.duration_since(then).as_secs() as i64;
        let silent_seconds = seconds_since(following.heard);
        field("master_host", &following.primary.host);
        field("master_port", &following.primary.port);
        field("master_link_status", if is_up { &"up" } else { &"down" });
        field("master_last_io_seconds_ago", if is_up { &silent_seconds } else { &-1 });
        let is_loading = matches!(following.state, LinkState::Loading { .. });
        field("master_sync_in_progress", &u8::from(is_loading));
        field("slave_read_repl_offset", &offset);
        field("slave_repl_offset", &offset);
        if let LinkState::Loading { total_bytes, read_bytes } = following.state {
            let done = total_bytes.map_or(0, |total| read_bytes.min(total));
            let total = total_bytes.unwrap_or(0);
            field("master_sync_total_bytes", &total);
            field("master_sync_read_bytes", &read_bytes);
            field("master_sync_left_bytes", &(total - done));
            field("master_sync_perc", &format!("{:.2}", 100.0 * done as f64 / total.max(1) as f64));
            field("master_sync_last_io_seconds_ago", &silent_seconds);
        }
        if !is_up {
            field(
                "master_link_down_since_seconds",
                &following.down_since.map_or(-1, seconds_since),
            );
        }
        if let Some(error) = &following.error {
            field("master_link_error", error);
        }
        field("slave_priority", &self.config.priority);
        field("slave_read_only", &u8::from(self.config.is_read_only));
        field("replica_announced", &u8::from(self.config.is_announced));
    }
}
