//! Reads an RDB file from any Redis up to 8.8, from Valkey up to 9.1, or from Shardwell.
//!
//! Invariant: every key is either handed on or ends the read with an error that names it.

use crate::error::{Error, Result, WayOut};
use crate::rdb_writer::Preface;
use shardwell_engine::rdb::{self, Decoder, Input, Version, opcode};
use shardwell_engine::{Limits, Value};
use std::path::Path;

pub const BUFFER_BYTES: usize = 256 << 10;

pub struct Key<'a> {
    pub db: usize,
    pub name: &'a [u8],
    pub deadline: Option<i64>,
    pub value: Value<'a>,
}

/// Whether `input` starts like an RDB file.
pub fn has_signature(input: &mut Input, path: &Path) -> Result<bool> {
    let mut starts_with =
        |text| input.starts_with(text).map_err(|error| explain(error, path, 0, ""));
    Ok(starts_with(b"REDIS")? || starts_with(b"VALKEY")?)
}

/// Passes each key to `visit`, with its offset, and returns the rest of what the file holds.
pub fn read(
    input: &mut Input,
    path: &Path,
    limits: &Limits,
    mut visit: impl FnMut(Key, u64) -> Result<()>,
) -> Result<Preface> {
    let version = read_version(input, path)?;
    let mut state = State { path, version, db: 0, offset: 0, preface: Preface::default() };
    let (mut name, mut decoder) = (Vec::new(), Decoder::default());
    loop {
        let next = state.next_key(input, &mut name);
        let Some((tag, deadline)) = next.map_err(|error| explain(error, path, state.offset, ""))?
        else {
            return Ok(state.preface);
        };
        let State { db, offset, .. } = state;
        let value = decoder.read(input, tag, version, limits);
        let value = value.map_err(|error| explain(error, path, offset, &describe(db, &name)))?;
        if let Some(value) = value {
            visit(Key { db, name: &name, deadline, value }, offset)?;
        }
    }
}

/// Introduces a problem with a key.
pub fn describe(db: usize, name: &[u8]) -> String {
    format!("key \"{}\" in database {db}: ", name[..name.len().min(200)].escape_ascii())
}

fn explain(error: rdb::Error, path: &Path, offset: u64, context: &str) -> Error {
    let way_out = match error {
        rdb::Error::Io(source) => return Error::io(path)(source),
        rdb::Error::Unsupported(_) => WayOut::RemoveAtSource,
        _ => WayOut::Restore,
    };
    Error::at(path, offset, format!("{context}{error}"), way_out)
}

fn read_version(input: &mut Input, path: &Path) -> Result<Version> {
    let header: [u8; 9] = input.array().map_err(|error| explain(error, path, 0, ""))?;
    let digits = header.strip_prefix(b"REDIS").or_else(|| header.strip_prefix(b"VALKEY"));
    match digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()) {
        Some(number) if Version(number).is_known() => Ok(Version(number)),
        Some(number) => {
            Err(Error::at(path, 0, format!("RDB version {number} is unknown"), WayOut::Upgrade))
        }
        None => Err(Error::at(path, 0, "this is not an RDB file", WayOut::Restore)),
    }
}

struct State<'a> {
    path: &'a Path,
    version: Version,
    db: usize,
    /// Where the record being read starts.
    offset: u64,
    preface: Preface,
}

impl State<'_> {
    /// Reads up to the next value, and returns its tag and deadline. `None` is the end.
    fn next_key(
        &mut self,
        input: &mut Input,
        name: &mut Vec<u8>,
    ) -> rdb::Result<Option<(u8, Option<i64>)>> {
        let unsupported = |what: &str| Err(rdb::Error::Unsupported(what.into()));
        let mut deadline = None;
        loop {
            self.offset = input.offset();
            match input.byte()? {
                opcode::END => return self.verify_checksum(input).map(|()| None),
                opcode::SELECT_DB => self.db = input.number()? as usize,
                opcode::DEADLINE_MS => deadline = Some(input.time()?),
                opcode::DEADLINE_SECONDS => {
                    deadline = Some(1000 * i64::from(i32::from_le_bytes(input.array()?)));
                }
                opcode::FREQUENCY => _ = input.byte()?,
                opcode::IDLE => _ = input.number()?,
                opcode::RESIZE_DB => _ = (input.number()?, input.number()?),
                opcode::SLOT_INFO => _ = (input.number()?, input.number()?, input.number()?),
                opcode::AUX => self.preface.aux.push((input.string()?, input.string()?)),
                opcode::FUNCTION => self.preface.libraries.push(input.string()?),
                opcode::FUNCTION_DRAFT => return unsupported("functions from before Redis 7.0.0"),
                opcode::MODULE_AUX => {
                    let (path, module) = (self.path.display(), skip_module_aux(input)?);
                    log::warn!("{path}: leaving out the settings of the module {module}");
                }
                opcode::KEY_META if self.version.is_valkey() => {
                    return unsupported("a slot migration in progress");
                }
                opcode::KEY_META => return unsupported("a module's metadata for a key"),
                tag => return input.string_into(name).map(|()| Some((tag, deadline))),
            }
        }
    }

    fn verify_checksum(&self, input: &mut Input) -> rdb::Result<()> {
        if self.version < Version(5) {
            return Ok(());
        }
        let actual = input.checksum();
        // With `rdbchecksum no`, Redis writes zero.
        match u64::from_le_bytes(input.array()?) {
            stated if stated == actual || stated == 0 => Ok(()),
            _ => Err(rdb::Error::Damaged("the checksum is wrong, so an earlier byte has changed")),
        }
    }
}

/// Redis 8 bundles modules that write this even if they were never used. Returns the module's name.
fn skip_module_aux(input: &mut Input) -> rdb::Result<String> {
    let name = rdb::module_name(input.number()?);
    loop {
        match input.number()? {
            0 => return Ok(name),
            1 | 2 => _ = input.number()?,
            3 => _ = input.array::<4>()?,
            4 => _ = input.array::<8>()?,
            5 => _ = input.string()?,
            _ => return Err(rdb::Error::Damaged("a module's data is malformed")),
        }
    }
}
