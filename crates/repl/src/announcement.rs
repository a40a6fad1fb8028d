//! What a connection says of itself with REPLCONF, before it becomes a replica.

use crate::dialect::{Dialect, Release};
use shardwell_engine::{Error, Result};
use shardwell_resp::parse_int;

const MAX_HOST_BYTES: usize = 255;

#[derive(Clone, Debug, Default)]
pub struct Announcement {
    pub(crate) ip: Option<String>,
    pub(crate) port: u16,
    pub(crate) takes_new_id: bool,
    pub(crate) is_snapshot_only: bool,
    /// Whether a snapshot without keys has the functions, if that is what it wants.
    pub(crate) keyless_has_functions: Option<bool>,
    pub(crate) compresses: bool,
    /// The limit that it was told to compress within, if it has asked for one.
    pub(crate) inherited_limit: Option<usize>,
    is_shardwell: bool,
    is_redis_8: bool,
    valkey: Option<Release>,
}

impl Announcement {
    /// Takes one option of REPLCONF.
    pub fn hear(&mut self, option: &[u8], value: &[u8]) -> Result<()> {
        match &*option.to_ascii_lowercase() {
            b"listening-port" => self.port = up_to(u16::MAX, value)?,
            b"ip-address" => self.ip = Some(announced_host(value)?),
            b"capa" => match &*value.to_ascii_lowercase() {
                b"psync2" => self.takes_new_id = true,
                b"shardwell" => self.is_shardwell = true,
                b"compression" => self.compresses = true,
                b"inherit-limit" => self.inherited_limit = Some(0),
                b"rdb-channel-repl" => self.is_redis_8 = true,
                _ => {}
            },
            b"version" => self.valkey = Release::parse(value),
            b"rdb-only" => self.is_snapshot_only = up_to(1, value)? == 1,
            b"rdb-filter-only" => self.keyless_has_functions = Some(names_functions(value)?),
            // These only permit a cheaper snapshot.
            b"rdb-no-compress" | b"rdb-no-checksum" => _ = up_to(1, value)?,
            _ => return Err(Error::quoting("ERR Unrecognized REPLCONF option: ", option, "")),
        }
        Ok(())
    }

    /// The status with which to answer REPLCONF. A replica that has asked for the limit within which
    /// this server compresses is told once.
    pub fn answer(&mut self, limit: usize) -> String {
        if self.inherited_limit != Some(0) || limit == 0 {
            return "OK".into();
        }
        self.inherited_limit = Some(limit);
        format!("OK maxmemory={limit}")
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self.valkey {
            _ if self.is_shardwell => Dialect::Shardwell,
            _ if !self.takes_new_id => Dialect::Tool,
            Some(release) => Dialect::Valkey(release),
            None if self.is_redis_8 => Dialect::Redis(Release(8, 0)),
            None => Dialect::Redis(Release::OLDEST),
        }
    }
}

/// A host's name or address. Nothing in it needs quoting in INFO or in a configuration file.
pub fn parse_host(text: &[u8]) -> Option<String> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(byte);
    (!text.is_empty() && text.iter().all(is_plain)).then(|| text.escape_ascii().to_string())
}

fn up_to(max: u16, text: &[u8]) -> Result<u16> {
    let number = u16::try_from(parse_int(text).ok_or(Error::NOT_INTEGER)?).ok();
    let beyond =
        || Error::new(format!("ERR value is out of range, value must between 0 and {max}"));
    number.filter(|number| *number <= max).ok_or_else(beyond)
}

fn announced_host(text: &[u8]) -> Result<String> {
    if text.len() > MAX_HOST_BYTES {
        return Err(Error::new(format!(
            "ERR REPLCONF ip-address provided by replica instance is too long: {} bytes",
            text.len()
        )));
    }
    parse_host(text).ok_or(Error::fixed("ERR REPLCONF ip-address is not a host's name or address"))
}

fn names_functions(text: &[u8]) -> Result<bool> {
    let mut words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let has_any = words.clone().next().is_some();
    match words.find(|word| !word.eq_ignore_ascii_case(b"functions")) {
        Some(word) => Err(Error::quoting("ERR Unsupported rdb-filter-only option: ", word, "")),
        None => Ok(has_any),
    }
}
