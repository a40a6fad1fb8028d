use crate::server::Server;
use crate::settings::Settings;
use shardwell_engine::{Call, CommandTable};

pub struct Observer;
pub struct Recorder;

impl Observer {
    pub fn new(_: &Settings, _: &'static CommandTable) -> Self {
        Self
    }
    pub fn new_recorder(&self) -> &'static Recorder {
        &Recorder
    }
    pub fn timed(&self, _: &Recorder, _: &Call, _nanos: u64, _weight: u64) {}
    pub fn reconfigure(&self, _: &Settings) {}
    pub fn reset_stats(&self) {}
    pub fn tick(&self, _: &'static Server) {}
}

pub fn monitor_line(_: &Call) -> Option<Vec<u8>> {
    None
}
