//! The Redis Cluster bus, without sockets, files or clocks.
//!
//! A [`Node`] takes messages, ticks and an operator's commands, and returns what to send. Its [`View`]
//! is what it knows of the cluster, and what nodes.conf stores.

mod id;
mod member;
mod message;
mod node;
mod nodes_file;
mod settings;
mod slots;
mod view;

pub use id::NodeId;
pub use member::{Address, Health, Member, Role, is_host, is_hostname, is_node_name};
pub use message::{Body, Flags, Header, Heartbeat, Kind, Malformed, Message, Publication, Rumor};
pub use node::{
    Action, Failover, Link, LinkId, Moment, Node, Refusal, SlotChange, TICK_MS, Traffic,
};
pub use nodes_file::BadNodesFile;
pub use settings::Settings;
pub use slots::{SLOTS, Slot, SlotSet};
pub use view::{Promises, View};
