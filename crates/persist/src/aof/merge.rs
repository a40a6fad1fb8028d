//! Merges the files of a log segment back into one order.
//!
//! Invariant: a batch comes out only if all of its parts are intact and every earlier ticket has
//! come out. So what is replayed is a prefix, wherever each file happens to end.

use super::record::{HEADER_BYTES, Header};
use crate::disk::FileReader;
use crate::error::{Error, Result, WayOut};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

/// One file, and the record at its front.
pub struct LogFile {
    reader: BufReader<FileReader>,
    /// Where the front record starts: the length of what has been used.
    pub offset: u64,
    front: Option<Header>,
    pub payload: Vec<u8>,
}

impl LogFile {
    pub fn path(&self) -> &Arc<Path> {
        &self.reader.get_ref().path
    }

    pub fn size(&self) -> u64 {
        self.reader.get_ref().size
    }

    fn damage(&self, problem: &str) -> Error {
        Error::at(self.path(), self.offset, problem, WayOut::FixLog)
    }

    fn read_front(&mut self) -> Result<()> {
        self.front = None;
        let record = self.read_record();
        match record.map_err(Error::io(self.path()))? {
            Record::Intact(header) => self.front = Some(header),
            Record::Torn => {}
            Record::Damaged => return Err(self.damage("a record's checksum is wrong")),
        }
        Ok(())
    }

    fn read_record(&mut self) -> io::Result<Record> {
        let Some(left) = (self.size() - self.offset).checked_sub(HEADER_BYTES as u64) else {
            return Ok(Record::Torn);
        };
        let mut bytes = [0; HEADER_BYTES];
        self.reader.read_exact(&mut bytes)?;
        let Some(header) = Header::parse(&bytes) else {
            return self.judge(&bytes[HEADER_BYTES - 1..]);
        };
        if header.payload_bytes > left {
            return Ok(Record::Torn);
        }
        self.payload.resize(header.payload_bytes as usize, 0);
        self.reader.read_exact(&mut self.payload)?;
        if crc_fast::crc32_iscsi(&self.payload) == header.payload_checksum {
            return Ok(Record::Intact(header));
        }
        let last = self.payload.last().copied();
        self.judge(last.as_slice())
    }

    /// After a power cut a file may be longer than what reached the disk, and end in zeros. A bad
    /// record is torn if those zeros reach back into it, as far as its `last` byte.
    fn judge(&mut self, last: &[u8]) -> io::Result<Record> {
        let mut rest = last.chain(&mut self.reader);
        loop {
            let count = match rest.fill_buf()? {
                [] => return Ok(Record::Torn),
                bytes if bytes.iter().any(|&byte| byte != 0) => return Ok(Record::Damaged),
                zeros => zeros.len(),
            };
            rest.consume(count);
        }
    }
}

enum Record {
    Intact(Header),
    Torn,
    Damaged,
}

pub struct Merge {
    pub files: Vec<LogFile>,
    pub next_ticket: u64,
}

impl Merge {
    pub fn new(files: Vec<FileReader>, first_ticket: u64) -> Self {
        let open = |file: FileReader| LogFile {
            reader: BufReader::with_capacity(file.size.min(256 << 10) as usize, file),
            offset: 0,
            front: None,
            payload: Vec::new(),
        };
        Self { files: files.into_iter().map(open).collect(), next_ticket: first_ticket }
    }

    /// Passes on the parts of each complete batch before `end_ticket`, in order. With
    /// `ends_at_damage`, a file is taken to end where it is damaged.
    pub fn run(
        &mut self,
        end_ticket: u64,
        ends_at_damage: bool,
        mut visit: impl FnMut(&LogFile) -> Result<()>,
    ) -> Result<()> {
        let tolerate = |result| match result {
            Err(Error::Content { .. }) if ends_at_damage => Ok(()),
            result => result,
        };
        self.files.iter_mut().try_for_each(|file| tolerate(file.read_front()))?;
        while self.next_ticket < end_ticket {
            let ticket = self.next_ticket;
            match self.is_complete(ticket) {
                Ok(true) => {}
                other => return tolerate(other.map(drop)),
            }
            for file in &mut self.files {
                if file.front.is_some_and(|header| header.ticket == ticket) {
                    visit(file)?;
                    file.offset += (HEADER_BYTES + file.payload.len()) as u64;
                    tolerate(file.read_front())?;
                }
            }
            self.next_ticket += 1;
        }
        Ok(())
    }

    /// The file that most likely stopped the merge: one with half a record, or else with no more.
    pub fn suspect(&self) -> &LogFile {
        let rank = |file: &&LogFile| (file.front.is_some(), file.offset == file.size());
        self.files.iter().min_by_key(rank).expect("a segment has files")
    }

    pub fn blame(&self, problem: &str) -> Error {
        self.suspect().damage(problem)
    }

    fn is_complete(&self, ticket: u64) -> Result<bool> {
        let (mut found, mut expected) = (0, None);
        for file in &self.files {
            let Some(header) = file.front.filter(|header| header.ticket <= ticket) else {
                continue;
            };
            found += 1;
            let parts = *expected.get_or_insert(header.parts);
            if header.ticket < ticket || header.parts != parts || found > parts {
                return Err(file.damage("a record does not belong here"));
            }
        }
        Ok(expected == Some(found))
    }
}
