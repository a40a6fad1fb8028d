//! The node, and what the bus and the server have made of it.

use super::duties::Duties;
use shardwell_cluster::{Health, Kind, LinkId, Node};
use std::collections::HashMap;

pub struct State {
    pub node: Node,
    /// The bytes that wait on each link that has any.
    pub unsent_bytes: HashMap<LinkId, usize>,
    pub links_over_limit: u64,
    /// What the engine, the role and the pause follow.
    pub(super) applied: Duties,
}

impl State {
    /// Whether keys are being served.
    pub fn is_up(&self) -> bool {
        self.applied.layout.is_up
    }

    /// The lines of CLUSTER INFO.
    pub fn fields(&self) -> Vec<(String, String)> {
        let (view, traffic) = (self.node.view(), &self.node.traffic);
        let [ok, suspected, failed] =
            [Health::Reachable, Health::Suspected, Health::Failed].map(|health| {
                view.voters()
                    .filter(|owner| owner.health == health)
                    .map(|owner| owner.slots.len() as u64)
                    .sum()
            });
        let mut counts: Vec<(String, u64)> = [
            ("slots_assigned", ok + suspected + failed),
            ("slots_ok", ok),
            ("slots_pfail", suspected),
            ("slots_fail", failed),
            ("known_nodes", view.members().len() as u64),
            ("size", view.voters().count() as u64),
            ("current_epoch", view.current_epoch),
            ("my_epoch", view.head_of(view.myself()).config_epoch),
        ]
        .map(|(name, count)| (format!("cluster_{name}"), count))
        .into();
        for (verb, by_kind) in [("sent", traffic.sent), ("received", traffic.received)] {
            let seen = Kind::ALL.iter().zip(by_kind).filter(|(_, count)| *count > 0);
            counts.extend(seen.map(|((_, kind), count)| {
                (format!("cluster_stats_messages_{kind}_{verb}"), count)
            }));
            counts.push((format!("cluster_stats_messages_{verb}"), by_kind.iter().sum()));
        }
        counts.push(("total_cluster_links_buffer_limit_exceeded".into(), self.links_over_limit));
        let state = ("cluster_state".into(), if self.is_up() { "ok" } else { "fail" }.into());
        [state]
            .into_iter()
            .chain(counts.into_iter().map(|(name, count)| (name, count.to_string())))
            .collect()
    }
}
