//! Writes a standard RDB file.
//!
//! The version depends on the values, so the header is written last, and its checksum is combined
//! with that of the rest.

use crate::disk::DiskFile;
use crc_fast::{CrcAlgorithm::Crc64Redis, Digest};
use shardwell_engine::SavedKey;
use shardwell_engine::rdb::{self, Output, Version, opcode};
use std::io;

const HEADER_BYTES: u64 = 9;

/// What a file holds besides keys.
#[derive(Clone, Debug, Default)]
pub struct Preface {
    pub aux: Vec<(Vec<u8>, Vec<u8>)>,
    /// The sources of the function libraries.
    pub libraries: Vec<Vec<u8>>,
}

/// Records that can stand anywhere in a file, since they select their own database.
pub(crate) struct Records {
    pub out: Output,
    db: Option<usize>,
    version: Version,
}

impl Records {
    pub fn new(compress: bool) -> Self {
        Self { out: Output::new(compress), db: None, version: Version::PLAIN }
    }

    /// For a replica that loads `reader`, in no older version than `least`.
    pub fn for_replica(compress: bool, reader: Version, least: Version) -> Self {
        let mut records = Self { version: least, ..Self::new(compress) };
        records.out.reader = reader;
        records
    }

    pub fn aux(&mut self, preface: &Preface) {
        for (name, value) in &preface.aux {
            self.out.byte(opcode::AUX);
            self.out.string(name);
            self.out.string(value);
        }
    }

    pub fn libraries(&mut self, preface: &Preface) {
        for source in &preface.libraries {
            self.out.byte(opcode::FUNCTION);
            self.out.string(source);
            self.version = self.version.max(Version::PORTABLE);
        }
    }

    /// Writes everything that comes before a key's value.
    pub fn start_key(&mut self, SavedKey { db, key, deadline, value }: SavedKey) {
        if self.db.replace(db) != Some(db) {
            self.out.byte(opcode::SELECT_DB);
            self.out.count(db);
        }
        if let Some(deadline) = deadline {
            self.out.byte(opcode::DEADLINE_MS);
            self.out.time(deadline);
        }
        self.version = self.version.max(rdb::write_tag(&mut self.out, value));
        self.out.string(key);
    }

    /// Takes the bytes so far, and the version that they need.
    pub fn take(&mut self, empty: Vec<u8>) -> (Vec<u8>, Version) {
        self.db = None;
        (std::mem::replace(&mut self.out.bytes, empty), self.version)
    }
}

pub(crate) struct RdbWriter<'a> {
    file: &'a dyn DiskFile,
    body: Digest,
    version: Version,
}

impl<'a> RdbWriter<'a> {
    pub fn new(file: &'a dyn DiskFile) -> Self {
        Self { file, body: Digest::new(Crc64Redis), version: Version::PLAIN }
    }

    fn len(&self) -> u64 {
        HEADER_BYTES + self.body.get_amount()
    }

    pub fn write(&mut self, bytes: &[u8], version: Version) -> io::Result<()> {
        self.file.write_to(self.len(), bytes)?;
        self.body.update(bytes);
        self.version = self.version.max(version);
        Ok(())
    }

    pub fn write_records(&mut self, records: &mut Records) -> io::Result<()> {
        let (bytes, version) = records.take(Vec::new());
        self.write(&bytes, version)
    }

    /// Completes the file, without syncing it, and returns its length.
    pub fn finish(mut self) -> io::Result<u64> {
        self.write(&[opcode::END], self.version)?;
        let header = match self.version {
            Version::VALKEY => format!("VALKEY{:03}", self.version.0),
            Version(number) => format!("REDIS{number:04}"),
        };
        let mut whole = Digest::new(Crc64Redis);
        whole.update(header.as_bytes());
        whole.combine(&self.body);
        self.file.write_to(0, header.as_bytes())?;
        self.file.write_to(self.len(), &whole.finalize().to_le_bytes())?;
        Ok(self.len() + 8)
    }
}
