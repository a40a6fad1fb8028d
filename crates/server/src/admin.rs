//! The commands that concern the server rather than the data.

pub mod acl;
pub mod client;
mod cluster;
mod config;
mod connection;
mod debug;
pub mod info;
mod introspection;
mod latency;
mod memory;
pub mod metrics;
pub mod migrate;
mod slowlog;

use crate::persistence;
use crate::process::shutdown;
use crate::replication;
use crate::settings::Settings;
use shardwell_engine::{Args, CommandTable, Family, Group, Keyspace};
use shardwell_resp::Reply;

type Handler = fn(&mut Keyspace, &mut Args, &mut Reply) -> shardwell_engine::Result<()>;

const FAMILIES: &[Family] = &[
    Family {
        group: Group::Connection,
        commands: &[acl::AUTH, &[client::CLIENT, connection::HELLO, connection::RESET]],
    },
    Family { group: Group::Cluster, commands: &[cluster::COMMANDS] },
    Family { group: Group::Generic, commands: &[migrate::COMMANDS, replication::WAIT_COMMANDS] },
    Family {
        group: Group::Server,
        commands: &[
            acl::ACL,
            config::CONFIG,
            &[cluster::MODULE, connection::LOLWUT, connection::MONITOR, connection::TIME],
            &[debug::DEBUG, info::INFO, introspection::COMMAND],
            &[latency::LATENCY, memory::MEMORY, slowlog::SLOWLOG],
            persistence::COMMANDS,
            replication::COMMANDS,
            shutdown::COMMANDS,
        ],
    },
];

pub fn table(settings: &Settings) -> Result<&'static CommandTable, String> {
    CommandTable::with(FAMILIES).renamed(&settings.renamed_commands)
}
