use crate::server::Refused;
use crate::settings::Settings;

pub struct Tls;

impl Tls {
    pub fn new(_: &Settings) -> Result<Self, Refused> {
        Ok(Self)
    }
    pub fn reconfigure(&self, _old: &Settings, _new: &Settings) -> Result<(), Refused> {
        Ok(())
    }
    pub fn accept(&self) -> std::io::Result<rustls::ServerConnection> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
