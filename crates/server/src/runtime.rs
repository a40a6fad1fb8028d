//! The event loops, and all that a command meets on its way through one.

pub mod access;
pub mod applier;
pub mod balance;
pub mod event_loop;
mod host;
pub mod lazy_free;
pub mod trainer;
pub mod welcome;

use crate::acl::Acl;
use crate::net::clients::Clients;
use crate::net::loops::Loops;
use crate::net::pause::Pause;
use crate::net::transit::Transit;
use crate::observe::Observer;
use crate::persistence::Persistence;
use crate::replication::Replication;
use crate::settings::LiveSettings;
use lazy_free::LazyFree;
use shardwell_engine::{Engine, Peer};
use std::sync::Arc;
use trainer::Trainer;

/// What a thread needs to run commands.
pub struct Runtime {
    pub engine: Arc<Engine>,
    pub settings: &'static LiveSettings,
    pub acl: &'static Acl,
    pub observer: &'static Observer,
    pub loops: &'static Loops,
    pub clients: &'static Clients,
    pub pause: &'static Pause,
    pub transit: &'static Transit,
    pub persistence: &'static Persistence,
    pub replication: &'static Replication,
    pub lazy_free: &'static LazyFree,
    pub trainer: &'static Trainer,
}

impl Runtime {
    /// Whether any command of this connection might be refused or held.
    fn restricts(&self, peer: &Peer) -> bool {
        !self.acl.is_unrestricted(&peer.login)
            || self.pause.is_on()
            || self.transit.is_on()
            || self.persistence.is_restricting()
            || self.replication.is_restricting()
            || self.replication.may_redirect(peer)
    }
}
