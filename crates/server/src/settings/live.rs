//! The settings in force.

use super::Settings;
use parking_lot::RwLock;
use std::sync::Arc;

/// A setting that could not be applied, and why.
pub type Refused = (&'static str, String);

pub struct LiveSettings(RwLock<Arc<Settings>>);

impl LiveSettings {
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(settings).into())
    }

    pub fn get(&self) -> Arc<Settings> {
        Arc::clone(&self.0.read())
    }

    /// Records a change that the caller has put into effect.
    pub fn record(&self, change: impl FnOnce(&mut Settings)) {
        change(Arc::make_mut(&mut self.0.write()));
    }
}
