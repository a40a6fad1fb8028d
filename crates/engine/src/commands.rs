//! The data commands. Each is written once, beside its table entry.

mod array;
mod bitmap;
mod connection;
mod dump;
mod expire;
mod geo;
mod hash;
mod hyperloglog;
mod key;
mod list;
mod long_double;
mod pubsub;
mod scan;
mod script;
mod set;
mod sort;
mod stream;
mod string;
mod transaction;
mod unlink_match;
mod zset;

use crate::exec::command::Family;
use crate::exec::executor::{BoundHandler, Handlers};
use crate::exec::table::CommandTable;
use crate::script::Scripts;
use std::sync::Arc;

const FAMILIES: &[Family] = &[
    array::FAMILY,
    bitmap::FAMILY,
    connection::FAMILY,
    dump::FAMILY,
    expire::FAMILY,
    geo::FAMILY,
    hash::FAMILY,
    hyperloglog::FAMILY,
    key::FAMILY,
    list::FAMILY,
    pubsub::FAMILY,
    scan::FAMILY,
    scan::cluster::FAMILY,
    set::FAMILY,
    stream::FAMILY,
    string::FAMILY,
    zset::FAMILY,
];

/// Those that run other commands, or ask the host what their client may do.
const BOUND_FAMILIES: &[Family<BoundHandler<()>>] =
    &[sort::FAMILY, transaction::FAMILY, unlink_match::FAMILY];

/// The engine's commands.
pub fn command_table() -> CommandTable {
    CommandTable::of(FAMILIES).with(BOUND_FAMILIES).with(&[script::FAMILY])
}

pub(crate) fn bind(handlers: &Handlers, scripts: &Arc<Scripts>) {
    handlers.bind(BOUND_FAMILIES, &());
    handlers.bind(&[script::FAMILY], Arc::clone(scripts));
}

/// What every command file uses.
mod prelude {
    pub(crate) use crate::data::args::Args;
    pub(crate) use crate::data::error::{Error, Result};
    pub(crate) use crate::data::key::Key;
    pub(crate) use crate::data::notify::Class;
    pub(crate) use crate::data::types::Collection;
    pub(crate) use crate::exec::command::Flag::*;
    pub(crate) use crate::exec::command::{Access, Command, Family, Group, Join, Keys, Scope};
    pub(crate) use crate::exec::executor::{BoundHandler, Executor};
    pub(crate) use crate::keyspace::{Keyspace, Ttl};
    pub(crate) use shardwell_resp::Reply;
}
