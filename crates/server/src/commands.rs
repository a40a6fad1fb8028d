//! The commands that concern the server rather than the data.

pub mod acl;
mod client;
mod cluster;
mod config;
mod connection;
mod debug;
pub mod info;
mod introspection;
mod latency;
mod memory;
mod migrate;
mod slowlog;

use crate::settings::Settings;
use crate::{persistence, replication, shutdown};
use shardwell_engine::{CommandTable, Family, Group};

const FAMILIES: &[Family] = &[
    Family {
        group: Group::Connection,
        commands: &[acl::AUTH, client::COMMANDS, connection::COMMANDS],
    },
    Family { group: Group::Cluster, commands: &[cluster::COMMANDS] },
    Family { group: Group::Generic, commands: &[migrate::COMMANDS, replication::WAIT_COMMANDS] },
    Family {
        group: Group::Server,
        commands: &[
            acl::ACL,
            config::CONFIG,
            debug::COMMANDS,
            info::COMMANDS,
            introspection::COMMANDS,
            latency::COMMANDS,
            memory::COMMANDS,
            persistence::COMMANDS,
            replication::COMMANDS,
            shutdown::COMMANDS,
            slowlog::COMMANDS,
        ],
    },
];

pub fn table(settings: &Settings) -> Result<&'static CommandTable, String> {
    CommandTable::with(FAMILIES).renamed(&settings.renamed_commands)
}
