//! The manifest: the one file that says which other files hold the data.
//!
//! The data is the snapshot, if there is one, and then each log segment in turn.

use crate::disk::{Disk, FileReader};
use crate::error::{Error, Result, WayOut};
use crc_fast::crc32_iscsi;
use std::io::{self, Read};

pub(crate) const MANIFEST: &str = "MANIFEST";
const FORMAT_VERSION: u64 = 1;
const MAX_COUNT: u64 = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Manifest {
    /// How many databases the files may use.
    pub databases: usize,
    pub snapshot: Option<FileSet>,
    pub segments: Vec<Segment>,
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
        match FileReader::open(disk, MANIFEST, &Default::default())
            .and_then(|mut file| file.read_to_end(&mut text))
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(Error::io(&path))?,
        };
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
            let number = |word: &str| word.parse().ok().filter(|number| *number < 1 << 62);
            let numbers = words.map(number).collect::<Option<Vec<u64>>>().ok_or(malformed)?;
            let set = |generation, files| FileSet { generation, files: files as usize };
            match (offset, kind, &numbers[..]) {
                (0, "shardwell", [FORMAT_VERSION]) => {}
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
        let checksum = crc32_iscsi(text.as_bytes());
        text + &format!("checksum {checksum}\n")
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
        assert_eq!(Manifest::parse("shardwell 2\nanything").unwrap_err().2, WayOut::Upgrade);
    }
}
