//! What the operator has chosen for this node.

use crate::member::Address;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Where others reach this node. With an empty host, they use the source of its connections.
    pub address: Address,
    pub hostname: String,
    pub human_name: String,
    /// Whether the bus uses TLS, in which case messages give the TLS port first.
    pub tls: bool,
    pub node_timeout_ms: u64,
    /// The longest time without a pong before a node is pinged. Zero means half the node timeout.
    pub ping_interval_ms: u64,
    /// A replica whose data is older than this does not stand for election on its own.
    pub max_data_age_ms: Option<u64>,
    pub no_failover: bool,
    pub require_full_coverage: bool,
    pub allow_replica_migration: bool,
    /// How many replicas must stay with a primary for another to leave it.
    pub migration_barrier: usize,
}
