//! What one node knows of another.
//!
//! Invariant: hosts and names hold no space, comma or control character, so a peer cannot break the
//! lines of CLUSTER NODES, nodes.conf or a redirect.

use crate::id::NodeId;
use crate::slots::SlotSet;
use std::collections::BTreeMap;

/// The size of a host on the bus, with its closing zero.
pub(crate) const HOST_BYTES: usize = 46;

/// An IP address, or a name that is announced in its place.
pub fn is_host(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(&byte);
    text.len() < HOST_BYTES && text.bytes().all(allowed)
}

pub fn is_hostname(text: &str) -> bool {
    text.len() < 256
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
}

pub fn is_node_name(text: &str) -> bool {
    let allowed =
        |byte: u8| byte.is_ascii_graphic() && !br##"!"#$%&'()*+,;<=>?@[\]^{|}~"##.contains(&byte);
    text.bytes().all(allowed)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// Empty while it is unknown.
    pub host: String,
    pub tcp_port: u16,
    pub tls_port: u16,
    pub bus_port: u16,
}

impl Address {
    pub fn client_port(&self, tls: bool) -> u16 {
        if tls { self.tls_port } else { self.tcp_port }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Primary,
    /// Gossip tells that a node is a replica, but not whose.
    Replica(Option<NodeId>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Reachable,
    /// It has not answered this node in time: `fail?`.
    Suspected,
    /// A majority of the primaries has suspected it: `fail`.
    Failed,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub id: NodeId,
    pub shard: NodeId,
    pub address: Address,
    pub hostname: String,
    pub human_name: String,
    pub role: Role,
    pub health: Health,
    /// The version of its claim to its slots. Of two claims the higher wins.
    pub config_epoch: u64,
    pub slots: SlotSet,
    pub offset: u64,
    pub no_failover: bool,
    /// When CLUSTER MEET named its address. Until it answers, its id is made up.
    pub handshake_since: Option<u64>,
    /// When the oldest unanswered ping was sent, or zero.
    pub ping_sent_at: u64,
    pub pong_received_at: u64,
    pub(crate) heard_at: u64,
    pub(crate) failed_at: u64,
    /// The primaries that suspect it, and when each last said so.
    pub(crate) reports: BTreeMap<NodeId, u64>,
    /// When this node last voted for one of its replicas.
    pub(crate) voted_at: Option<u64>,
    /// Whether it is meant to have replicas, so that one should move to it if it has none.
    pub(crate) wants_replicas: bool,
    pub(crate) orphaned_at: Option<u64>,
}

impl Member {
    pub(crate) fn new(id: NodeId, address: Address) -> Self {
        Self {
            id,
            // Until it tells its shard, it is taken to be alone in one.
            shard: id,
            address,
            hostname: String::new(),
            human_name: String::new(),
            role: Role::Primary,
            health: Health::Reachable,
            config_epoch: 0,
            slots: SlotSet::default(),
            offset: 0,
            no_failover: false,
            handshake_since: None,
            ping_sent_at: 0,
            pong_received_at: 0,
            heard_at: 0,
            failed_at: 0,
            reports: BTreeMap::new(),
            voted_at: None,
            wants_replicas: false,
            orphaned_at: None,
        }
    }

    pub fn is_primary(&self) -> bool {
        self.role == Role::Primary
    }

    pub fn primary(&self) -> Option<NodeId> {
        match self.role {
            Role::Primary => None,
            Role::Replica(primary) => primary,
        }
    }

    /// Only primaries that own slots count towards a majority.
    pub fn is_voter(&self) -> bool {
        !self.slots.is_empty()
    }
}
