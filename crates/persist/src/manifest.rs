//! The manifest: the one file that says which other files hold the data.
//!
//! The data is the snapshot, if there is one, and then each log segment in turn.

use crate::disk::{Disk, FileReader, if_found};
use crate::error::{Error, Result, WayOut};
use crc_fast::{CrcAlgorithm::Crc64Redis, checksum, crc32_iscsi};
use std::io::Read;

pub(crate) const MANIFEST: &str = "MANIFEST";
const FORMAT_VERSION: u64 = 2;
const MAX_COUNT: u64 = 1 << 16;
const NUMBER_BITS: u32 = 62;
const MAX_SEEN: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Manifest {
    /// How many databases the files may use.
    pub databases: usize,
    pub snapshot: Option<FileSet>,
    pub segments: Vec<Segment>,
    /// `None` in a new folder, and in one of version 1.
    pub owner: Option<Owner>,
    /// The snapshot's copy at `dbfilename`, if it has one.
    pub merged: Option<Merged>,
    /// The snapshot is no save: it was taken only to shorten or start the log.
    pub is_log_base: bool,
    /// A power cut may have torn the snapshot's files, though not its copy.
    pub is_unsynced: bool,
    /// The log was switched off, so the data may have moved on without it.
    pub is_retired: bool,
    /// Files that may be at `dbfilename` without holding anything newer than this folder does.
    pub seen: Vec<Fingerprint>,
    /// Files of earlier generations than this, if they are not named, belong in `aside-N`.
    pub aside: u64,
}

/// Hashes of the names by which a server knows its folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner {
    /// `dbfilename`.
    pub dump: u64,
    /// `appenddirname/appendfilename`.
    pub log: u64,
    /// The folder's own.
    pub folder: u64,
}

impl Owner {
    /// Stands for a name that is not known.
    pub const ANY: u64 = 0;
}

/// Tells RDB files apart by their content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Merged {
    pub fingerprint: Fingerprint,
    /// The [identity](Disk::identity) of the data folder that it was put beside.
    pub folder: u64,
}

/// A number that a manifest can hold.
pub(crate) fn hash_of(bytes: &[u8]) -> u64 {
    checksum(Crc64Redis, &[b"#", bytes].concat()) >> (64 - NUMBER_BITS)
}

/// One file per shard, made together. A later set has a higher generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileSet {
    pub(crate) generation: u64,
    pub(crate) files: usize,
}

/// A stretch of the log. It ends just before the next one's first ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment {
    pub set: FileSet,
    pub first_ticket: u64,
}

impl FileSet {
    pub(crate) fn snapshot_names(self) -> impl Iterator<Item = String> {
        (0..self.files).map(move |shard| format!("snapshot-{}-{shard}.rdb", self.generation))
    }

    pub(crate) fn log_names(self) -> impl Iterator<Item = String> {
        (0..self.files).map(move |shard| format!("log-{}-{shard}.aof", self.generation))
    }
}

/// The generation in a file's name, if the name is one of ours.
pub(crate) fn generation_of(name: &str) -> Option<u64> {
    let between = |prefix, suffix| name.strip_prefix(prefix)?.strip_suffix(suffix);
    let numbers = between("snapshot-", ".rdb").or_else(|| between("log-", ".aof"))?;
    let (generation, shard) = numbers.split_once('-')?;
    shard.parse::<usize>().ok().and(generation.parse().ok())
}

impl Manifest {
    /// `None` if the folder has no manifest.
    pub fn read(disk: &dyn Disk) -> Result<Option<Self>> {
        let (path, mut text) = (disk.path(MANIFEST), Vec::new());
        let Some(mut file) = if_found(FileReader::open(disk, MANIFEST, &Default::default()))?
        else {
            return Ok(None);
        };
        file.read_to_end(&mut text).map_err(Error::io(&path))?;
        Self::parse(&String::from_utf8_lossy(&text))
            .map(Some)
            .map_err(|(offset, problem, way_out)| Error::at(&path, offset as u64, problem, way_out))
    }

    fn parse(text: &str) -> std::result::Result<Self, (usize, &'static str, WayOut)> {
        let (mut manifest, mut offset) = (Self::default(), 0);
        for line in text.split_inclusive('\n') {
            let malformed = (offset, "this line is malformed", WayOut::Restore);
            let mut words = line.split_ascii_whitespace();
            let kind = words.next().ok_or(malformed)?;
            let number = |word: &str| word.parse().ok().filter(|number| *number < 1 << NUMBER_BITS);
            let numbers = words.map(number).collect::<Option<Vec<u64>>>().ok_or(malformed)?;
            let set = |generation, files| FileSet { generation, files: files as usize };
            match (offset, kind, &numbers[..]) {
                (0, "shardwell", [1..=FORMAT_VERSION]) => {}
                (0, "shardwell", [_]) => {
                    return Err((0, "the format's version is unknown", WayOut::Upgrade));
                }
                (1.., "databases", &[count @ ..=MAX_COUNT]) => manifest.databases = count as usize,
                (1.., "snapshot", &[generation, files @ 1..=MAX_COUNT]) => {
                    manifest.snapshot = Some(set(generation, files));
                }
                (1.., "log", &[generation, files @ 1..=MAX_COUNT, first_ticket @ 1..=u64::MAX]) => {
                    manifest.segments.push(Segment { set: set(generation, files), first_ticket });
                }
                (1.., "owner", &[dump, log, folder]) => {
                    manifest.owner = Some(Owner { dump, log, folder })
                }
                (1.., "merged", &[file, folder]) => {
                    manifest.merged = Some(Merged { fingerprint: Fingerprint(file), folder });
                }
                (1.., "base", []) => manifest.is_log_base = true,
                (1.., "unsynced", []) => manifest.is_unsynced = true,
                (1.., "retired", []) => manifest.is_retired = true,
                (1.., "seen", &[file]) => manifest.seen.push(Fingerprint(file)),
                (1.., "aside", &[generation]) => manifest.aside = generation,
                (1.., "checksum", &[checksum]) => {
                    let intact = checksum == crc32_iscsi(&text.as_bytes()[..offset]).into();
                    let wrong = (offset, "the checksum is wrong", WayOut::Restore);
                    return intact.then_some(manifest).ok_or(wrong);
                }
                _ => return Err(malformed),
            }
            offset += line.len();
        }
        Err((offset, "the file ends early", WayOut::Restore))
    }

    pub fn to_text(&self) -> String {
        let mut text = format!("shardwell {FORMAT_VERSION}\ndatabases {}\n", self.databases);
        if let Some(FileSet { generation, files }) = self.snapshot {
            text += &format!("snapshot {generation} {files}\n");
        }
        for Segment { set: FileSet { generation, files }, first_ticket } in &self.segments {
            text += &format!("log {generation} {files} {first_ticket}\n");
        }
        let facts = [
            self.owner.map(|Owner { dump, log, folder }| format!("owner {dump} {log} {folder}\n")),
            self.merged
                .map(|merged| format!("merged {} {}\n", merged.fingerprint.0, merged.folder)),
            self.is_log_base.then(|| "base\n".into()),
            self.is_unsynced.then(|| "unsynced\n".into()),
            self.is_retired.then(|| "retired\n".into()),
            (self.aside > 0).then(|| format!("aside {}\n", self.aside)),
        ];
        text.extend(facts.into_iter().flatten());
        text.extend(self.seen.iter().map(|file| format!("seen {}\n", file.0)));
        let checksum = crc32_iscsi(text.as_bytes());
        text + &format!("checksum {checksum}\n")
    }

    /// Whether anything has been saved or logged, even if that was no key at all.
    pub fn has_data(&self) -> bool {
        self.snapshot.is_some() || !self.segments.is_empty()
    }

    pub fn has_log(&self) -> bool {
        self.is_log_base || !self.segments.is_empty()
    }

    pub fn has_live_log(&self) -> bool {
        self.has_log() && !self.is_retired
    }

    /// The list grows only while no save succeeds. Its first and last entries matter most.
    pub fn see(&mut self, file: Fingerprint) {
        if self.seen.len() >= MAX_SEEN {
            self.seen.remove(MAX_SEEN / 2);
        }
        self.seen.push(file);
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        let logs = self.segments.iter().flat_map(|segment| segment.set.log_names());
        self.snapshot.into_iter().flat_map(FileSet::snapshot_names).chain(logs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Manifest {
        let set = FileSet { generation: 7, files: 4 };
        Manifest {
            databases: 16,
            snapshot: Some(set),
            segments: vec![Segment { set, first_ticket: 12 }],
            owner: Some(Owner { dump: hash_of(b""), log: Owner::ANY, folder: 3 }),
            merged: Some(Merged { fingerprint: Fingerprint(4), folder: 5 }),
            is_log_base: true,
            is_unsynced: true,
            is_retired: true,
            seen: vec![Fingerprint(4), Fingerprint(6)],
            aside: 2,
        }
    }

    #[test]
    fn a_manifest_reads_back() {
        assert_eq!(Manifest::parse(&sample().to_text()), Ok(sample()));
        assert!(sample().names().all(|name| generation_of(&name) == Some(7)));
        assert_eq!(generation_of("log-7-0.aof.bak"), None);
    }

    #[test]
    fn any_changed_or_lost_byte_is_noticed() {
        let text = sample().to_text();
        for at in 0..text.len() - 1 {
            let mut changed = text.clone().into_bytes();
            changed[at] ^= 1;
            assert!(Manifest::parse(str::from_utf8(&changed).unwrap()).is_err(), "byte {at}");
            assert!(Manifest::parse(&text[..at]).is_err(), "{at} bytes");
        }
    }

    #[test]
    fn a_later_format_asks_for_a_later_release() {
        assert_eq!(Manifest::parse("shardwell 3\nanything").unwrap_err().2, WayOut::Upgrade);
    }
}
