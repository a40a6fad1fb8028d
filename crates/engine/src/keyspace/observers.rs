//! Clients that monitor commands or track keys. All of this needs the globals.

use super::Keyspace;
use crate::state::client::{Client, Is};
use crate::state::globals::Tracker;
use std::sync::Arc;

impl Keyspace<'_> {
    /// Shows the client every command from here on. Only a barrier may call this.
    pub fn start_monitoring(&mut self) {
        let client = Arc::clone(self.client());
        self.globals().monitors.insert(client.id, client);
        self.set_mode(self.mode().with(Is::Monitor, true));
        self.change_rules(|rules| rules.monitoring = true);
    }

    /// Turns tracking on for the client, or changes its options. Only a barrier may call this.
    pub fn start_tracking(&mut self, tracker: Tracker) {
        let client = Arc::clone(self.client());
        self.globals().tracking.start(client, tracker);
        self.set_mode(self.mode().with(Is::Tracking, true));
        self.change_rules(|rules| rules.tracking = true);
    }

    pub fn stop_tracking(&mut self) {
        let id = self.client().id;
        self.globals().tracking.stop(id);
        self.set_mode(self.mode().with(Is::Tracking, false).with(Is::Caching, false));
        self.relax_rules();
    }

    /// Ends a client's subscriptions, tracking and monitoring.
    pub fn forget_client(&mut self, client: &Client) {
        let globals = self.globals();
        globals.subscriptions.forget(client.id);
        globals.tracking.stop(client.id);
        globals.monitors.remove(&client.id);
        self.relax_rules();
    }

    fn relax_rules(&mut self) {
        let globals = self.globals();
        let needed = (globals.tracking.clients() > 0, !globals.monitors.is_empty());
        if needed != (self.rules().tracking, self.rules().monitoring) {
            self.change_rules(|rules| (rules.tracking, rules.monitoring) = needed);
        }
    }
}
