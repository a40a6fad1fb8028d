//! The server's commands, by the group that COMMAND DOCS gives them.

use super::{Handler, Server};
use super::{acl, client, cluster, config, connection, debug, info, introspection, latency};
use super::{
    command_log, hotkeys, memory, migrate, module, persistence, replication, shutdown, wait,
};
use crate::settings::Settings;
use shardwell_engine::{CommandTable, Family, Group, command_table};

const FAMILIES: &[Family<Handler>] = &[
    Family {
        group: Group::Connection,
        commands: &[acl::AUTH, &[client::CLIENT, connection::HELLO, connection::RESET]],
    },
    Family { group: Group::Cluster, commands: &[cluster::COMMANDS] },
    Family { group: Group::Generic, commands: &[migrate::COMMANDS, wait::COMMANDS] },
    Family {
        group: Group::Server,
        commands: &[
            acl::ACL,
            config::CONFIG,
            &[module::MODULE, connection::LOLWUT, connection::MONITOR, connection::TIME],
            &[debug::DEBUG, info::INFO, introspection::COMMAND],
            &[latency::LATENCY, memory::MEMORY, hotkeys::HOTKEYS],
            &[command_log::COMMANDLOG, command_log::SLOWLOG],
            persistence::COMMANDS,
            replication::COMMANDS,
            shutdown::COMMANDS,
        ],
    },
];

pub fn table(settings: &Settings) -> Result<&'static CommandTable, String> {
    let table =
        command_table().without("flushall").with(FAMILIES).renamed(&settings.renamed_commands)?;
    Ok(Box::leak(Box::new(table)))
}

/// Gives the engine the handlers of the server's commands.
pub fn bind(server: &'static Server) {
    server.engine.bind(FAMILIES, server);
}
