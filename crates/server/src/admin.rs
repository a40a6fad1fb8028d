//! The commands that concern the server rather than the data.

mod acl;
mod client;
mod cluster;
mod command_log;
mod config;
mod connection;
mod debug;
mod hotkeys;
pub mod info;
mod introspection;
mod latency;
mod memory;
pub mod metrics;
pub mod migrate;
mod module;
mod persistence;
mod replication;
pub mod shutdown;
mod table;
mod wait;

pub use table::{bind, table};

use crate::acl::Acl;
use crate::cluster::Cluster;
use crate::net::clients::Clients;
use crate::net::listen::Listeners;
use crate::net::loops::Loops;
use crate::net::pause::Pause;
use crate::net::tls::Tls;
use crate::observe::Observer;
use crate::persistence::Persistence;
use crate::replication::Replication;
use crate::runtime::lazy_free::LazyFree;
use crate::runtime::trainer::Trainer;
use crate::settings::LiveSettings;
use crossbeam_channel::Sender;
use shardwell_engine::{BoundHandler, Command, Engine};
use std::sync::Arc;

type Handler = BoundHandler<Server>;
type AdminCommand = Command<Handler>;

/// The whole server. It lives as long as the process.
pub struct Server {
    pub engine: Arc<Engine>,
    pub settings: &'static LiveSettings,
    pub acl: &'static Acl,
    pub observer: &'static Observer,
    pub loops: &'static Loops,
    pub clients: &'static Clients,
    pub pause: &'static Pause,
    pub tls: &'static Tls,
    pub persistence: &'static Persistence,
    pub replication: &'static Replication,
    pub cluster: Option<&'static Cluster>,
    pub lazy_free: &'static LazyFree,
    pub trainer: &'static Trainer,
    pub listeners: Listeners,
    pub migrator: &'static migrate::Migrator,
    pub shutdown: Sender<shutdown::Request>,
}
