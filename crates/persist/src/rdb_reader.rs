//! Reads an RDB file from any Redis up to 8.10, from Valkey up to 9.1, or from Shardwell.
//!
//! Invariant: every key is either handed on or ends the read with an error that names it.

use crate::error::{Error, Result, WayOut};
use crate::rdb_writer::Preface;
use shardwell_engine::rdb::{self, Decoder, Input, Version, opcode};
use shardwell_engine::{Limits, Value};
use std::path::Path;

pub const BUFFER_BYTES: usize = 1 << 20;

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

/// Where a read has come to.
pub struct Reader<'a> {
    path: &'a Path,
    version: Version,
    db: usize,
    /// Where the input starts in the file.
    base: u64,
    /// Where the record being read starts.
    offset: u64,
    /// What the file holds besides keys, so far.
    pub preface: Preface,
    name: Vec<u8>,
    decoder: Decoder,
}

/// Whole records of keys, which can be read apart from their file.
pub struct Run {
    version: Version,
    db: usize,
    pub offset: u64,
    bytes: Vec<u8>,
}

impl Run {
    pub fn read(
        &self,
        path: &Path,
        limits: &Limits,
        mut visit: impl FnMut(Key, u64) -> Result<()>,
    ) -> Result<()> {
        let (mut bytes, len) = (&self.bytes[..], self.bytes.len());
        let mut input = Input::new(&mut bytes, len.min(16 << 10));
        let mut reader =
            Reader { db: self.db, base: self.offset, ..Reader::at_start(path, self.version) };
        while input.offset() < len as u64 && reader.next(&mut input, limits, &mut visit)? {}
        Ok(())
    }
}

/// Introduces a problem with a key.
pub fn describe(db: usize, name: &[u8]) -> String {
    format!("key \"{}\" in database {db}: ", crate::user_data(name))
}

fn explain(error: rdb::Error, path: &Path, offset: u64, context: &str) -> Error {
    let way_out = match error {
        rdb::Error::Io(source) => return Error::io(path)(source),
        rdb::Error::Unsupported(_) => WayOut::RemoveAtSource,
        _ => WayOut::Restore,
    };
    Error::at(path, offset, format!("{context}{error}"), way_out)
}

fn read_version(input: &mut Input, path: &Path, tries_any: bool) -> Result<Version> {
    let header: [u8; 9] = input.array().map_err(|error| explain(error, path, 0, ""))?;
    let digits = header.strip_prefix(b"REDIS").or_else(|| header.strip_prefix(b"VALKEY"));
    let version = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).map(Version);
    // The same numbers mean other things to each, so the name and the version must agree.
    let is_valkey = header.starts_with(b"VALKEY");
    match version.filter(|version| version.0 > 0 && version.is_valkey() == is_valkey) {
        Some(version) if version.is_known() || tries_any => Ok(version),
        Some(Version(number)) => {
            let problem =
                format!("RDB version {number} is unknown; `rdb-version-check relaxed` tries it");
            Err(Error::at(path, 0, problem, WayOut::Upgrade))
        }
        None => Err(Error::at(path, 0, "this is not an RDB file", WayOut::Restore)),
    }
}

impl<'a> Reader<'a> {
    /// Reads the header and the auxiliary fields after it.
    pub fn new(input: &mut Input, path: &'a Path, tries_any_version: bool) -> Result<Self> {
        let mut reader = Self::at_start(path, read_version(input, path, tries_any_version)?);
        reader.read_leading_aux(input).map_err(|error| explain(error, path, reader.offset, ""))?;
        Ok(reader)
    }

    fn at_start(path: &'a Path, version: Version) -> Self {
        let (preface, name, decoder) = Default::default();
        Self { path, version, db: 0, base: 0, offset: 0, preface, name, decoder }
    }

    fn read_leading_aux(&mut self, input: &mut Input) -> rdb::Result<()> {
        while input.starts_with(&[opcode::AUX])? {
            self.offset = input.offset();
            input.byte()?;
            self.preface.aux.push((input.string()?, input.string()?));
        }
        Ok(())
    }

    /// Passes each key to `visit`, with its offset, and returns the rest of what the file holds.
    pub fn read_all(
        mut self,
        input: &mut Input,
        limits: &Limits,
        mut visit: impl FnMut(Key, u64) -> Result<()>,
    ) -> Result<Preface> {
        while self.next(input, limits, &mut visit)? {}
        Ok(self.preface)
    }

    /// Passes on the next key, unless it is an empty collection. Returns false at the end.
    #[inline]
    pub fn next(
        &mut self,
        input: &mut Input,
        limits: &Limits,
        visit: impl FnOnce(Key, u64) -> Result<()>,
    ) -> Result<bool> {
        let next = self.next_key(input);
        let Some((tag, deadline)) =
            next.map_err(|error| explain(error, self.path, self.offset, ""))?
        else {
            return Ok(false);
        };
        let (path, db, offset, name) = (self.path, self.db, self.offset, &self.name);
        let value = self.decoder.read(input, tag, self.version, limits);
        let value = value.map_err(|error| explain(error, path, offset, &describe(db, name)))?;
        value.map(|value| visit(Key { db, name, deadline, value }, offset)).transpose()?;
        Ok(true)
    }

    /// How many of the buffered bytes can go into a [`Run`]: whole records, up to about `enough`.
    pub fn measure_run(input: &Input, enough: usize) -> usize {
        let (bytes, mut len) = (input.buffered(), 0);
        while len < enough
            && let Some(record) = rdb::record_len(&bytes[len..])
        {
            len += record;
        }
        len
    }

    pub fn run(&self, input: &Input, len: usize) -> Run {
        let bytes = input.buffered()[..len].to_vec();
        Run { version: self.version, db: self.db, offset: input.offset(), bytes }
    }

    /// Reads up to the next value, and returns its tag and deadline. `None` is the end.
    fn next_key(&mut self, input: &mut Input) -> rdb::Result<Option<(u8, Option<i64>)>> {
        let unsupported = |what: &str| Err(rdb::Error::Unsupported(what.into()));
        let mut needed_class = None;
        let mut deadline = None;
        loop {
            self.offset = self.base + input.offset();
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
                opcode::HASH_TEMPLATE if self.version.reads(Version::NEWEST) => {
                    self.decoder.read_template(input)?;
                }
                opcode::FUNCTION_DRAFT => return unsupported("functions from before Redis 7.0.0"),
                opcode::MODULE_AUX => {
                    let (path, module) = (self.path.display(), skip_module_aux(input)?);
                    log::warn!("{path}: leaving out the settings of the module {module}");
                }
                opcode::KEY_META if self.version.is_valkey() => {
                    let (path, slots) = (self.path.display(), skip_slot_import(input)?);
                    log::warn!(
                        "{path}: the slots{slots} were being imported, so it has only some of their keys"
                    );
                }
                opcode::KEY_META => needed_class = skip_key_meta(input)?,
                tag => {
                    input.string_into(&mut self.name)?;
                    let Some(class) = needed_class else { return Ok(Some((tag, deadline))) };
                    let key = describe(self.db, &self.name);
                    return unsupported(&format!(
                        "{key}it has a module's metadata, of class {class}"
                    ));
                }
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

/// Returns the ranges of slots, each after a space.
fn skip_slot_import(input: &mut Input) -> rdb::Result<String> {
    let _job = input.string()?;
    (0..input.number()?).map(|_| Ok(format!(" {}-{}", input.number()?, input.number()?))).collect()
}

/// Returns the name of a class of metadata that its module does not allow to be left out.
fn skip_key_meta(input: &mut Input) -> rdb::Result<Option<String>> {
    let mut needed = None;
    for _ in 0..input.number()? {
        // Four characters as in a module's name, five bits of version and three flags.
        let class = u32::from_le_bytes(input.array()?);
        if class & 1 == 0 {
            needed = Some(rdb::module_name(u64::from(class) << 32)[..4].to_owned());
        }
        skip_module_data(input)?;
    }
    Ok(needed)
}

/// Redis 8 bundles modules that write this even if they were never used. Returns the module's name.
fn skip_module_aux(input: &mut Input) -> rdb::Result<String> {
    let name = rdb::module_name(input.number()?);
    skip_module_data(input).map(|()| name)
}

fn skip_module_data(input: &mut Input) -> rdb::Result<()> {
    loop {
        match input.number()? {
            0 => return Ok(()),
            1 | 2 => _ = input.number()?,
            3 => _ = input.array::<4>()?,
            4 => _ = input.array::<8>()?,
            5 => _ = input.string()?,
            _ => return Err(rdb::Error::Damaged("a module's data is malformed")),
        }
    }
}
