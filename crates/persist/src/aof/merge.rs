//! Merges the files of a log segment back into one order.
//!
//! Invariant: a batch comes out only if all of its records are intact and every earlier ticket has
//! come out. So what is replayed is a prefix, wherever each file happens to end.

use super::record::{HEADER_BYTES, Header};
use crate::disk::FileReader;
use crate::error::{Error, Result, WayOut};
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

const BAD_CHECKSUM: &str = "a record's checksum is wrong";

/// One file, and the header of the record at its front.
pub struct LogFile {
    reader: BufReader<FileReader>,
    /// The length of the records that have come out.
    pub used: u64,
    /// Where the front record starts.
    offset: u64,
    front: Option<Header>,
    /// Why nothing more can be read, if that is neither the end nor a torn tail.
    damage: Option<&'static str>,
}

impl LogFile {
    pub fn path(&self) -> &Arc<Path> {
        &self.reader.get_ref().path
    }

    pub fn size(&self) -> u64 {
        self.reader.get_ref().size
    }

    fn read_header(&mut self) -> io::Result<()> {
        self.front = None;
        let Some(left) = (self.size() - self.offset).checked_sub(HEADER_BYTES as u64) else {
            return Ok(());
        };
        let mut bytes = [0; HEADER_BYTES];
        self.reader.read_exact(&mut bytes)?;
        match Header::parse(&bytes) {
            Some(header) => self.front = Some(header).filter(|_| header.payload_bytes <= left),
            None => self.judge(bytes.last())?,
        }
        Ok(())
    }

    /// Appends the front record's payload to `out`, and returns whether it is intact.
    fn read_payload(&mut self, header: Header, out: &mut Vec<u8>) -> io::Result<bool> {
        let start = out.len();
        out.resize(start + header.payload_bytes as usize, 0);
        self.reader.read_exact(&mut out[start..])?;
        Ok(crc_fast::crc32_iscsi(&out[start..]) == header.payload_checksum)
    }

    fn advance(&mut self, header: Header) -> io::Result<()> {
        self.offset += HEADER_BYTES as u64 + header.payload_bytes;
        self.read_header()
    }

    /// After a power cut a file may be longer than what reached the disk, and end in zeros. A bad
    /// record is torn if those zeros reach back into it, as far as its `last` byte.
    fn judge(&mut self, last: Option<&u8>) -> io::Result<()> {
        let mut is_torn = last.is_none_or(|&byte| byte == 0);
        let mut passed = 0;
        while is_torn && let bytes @ [_, ..] = self.reader.fill_buf()? {
            is_torn = bytes.iter().all(|&byte| byte == 0);
            let count = bytes.len();
            self.reader.consume(count);
            passed += count;
        }
        self.damage = (!is_torn).then_some(BAD_CHECKSUM);
        self.front = self.front.filter(|_| passed == 0);
        Ok(())
    }

    /// Reads on to the end, or to a header that is damaged, and counts the intact records.
    fn count_rest(&mut self) -> io::Result<u64> {
        let (mut count, mut payload) = (0, Vec::new());
        if let Some(header) = self.front.filter(|_| self.damage == Some(BAD_CHECKSUM)) {
            self.advance(header)?;
        }
        while let Some(header) = self.front {
            payload.clear();
            count += u64::from(self.read_payload(header, &mut payload)?);
            self.advance(header)?;
        }
        Ok(count)
    }
}

struct Record {
    file: usize,
    offset: u64,
    payload: Range<usize>,
}

pub struct Merge {
    pub files: Vec<LogFile>,
    pub next_ticket: u64,
    /// What has been read of the next ticket.
    records: Vec<Record>,
    payloads: Vec<u8>,
}

impl Merge {
    pub fn new(files: Vec<FileReader>, first_ticket: u64) -> Result<Self> {
        let open = |file: FileReader| {
            let reader = BufReader::with_capacity(file.size.min(256 << 10) as usize, file);
            let mut file = LogFile { reader, used: 0, offset: 0, front: None, damage: None };
            file.read_header().map_err(Error::io(file.path())).map(|()| file)
        };
        let files = files.into_iter().map(open).collect::<Result<_>>()?;
        Ok(Self { files, next_ticket: first_ticket, records: Vec::new(), payloads: Vec::new() })
    }

    /// Passes on the payload, file and offset of each record of the whole batches before
    /// `end_ticket`, in order.
    pub fn run(
        &mut self,
        end_ticket: u64,
        mut visit: impl FnMut(&[u8], &Arc<Path>, u64) -> Result<()>,
    ) -> Result<()> {
        while self.next_ticket < end_ticket && self.read_batch()? {
            for Record { file, offset, payload } in self.records.drain(..) {
                let file = &mut self.files[file];
                file.used = file.offset;
                visit(&self.payloads[payload], file.path(), offset)?;
            }
            self.payloads.clear();
            self.next_ticket += 1;
        }
        Ok(())
    }

    /// Returns whether the next ticket has all of its records. A file may hold any number of them.
    fn read_batch(&mut self) -> Result<bool> {
        let (ticket, mut expected) = (self.next_ticket, None);
        for (index, file) in self.files.iter_mut().enumerate() {
            while let Some(header) = file.front.filter(|header| header.ticket <= ticket) {
                let count = *expected.get_or_insert(header.records as usize);
                if header.ticket < ticket
                    || header.records as usize != count
                    || self.records.len() == count
                {
                    file.damage = Some("a record does not belong here");
                    return Ok(false);
                }
                let (start, offset) = (self.payloads.len(), file.offset);
                let is_intact =
                    file.read_payload(header, &mut self.payloads).and_then(|is_intact| {
                        match is_intact {
                            true => file.advance(header)?,
                            false => file.judge(self.payloads[start..].last())?,
                        }
                        Ok(is_intact)
                    });
                if !is_intact.map_err(Error::io(file.path()))? {
                    file.front = file.front.filter(|_| file.damage.is_some());
                    return Ok(false);
                }
                self.records.push(Record {
                    file: index,
                    offset,
                    payload: start..self.payloads.len(),
                });
            }
        }
        Ok(expected == Some(self.records.len()))
    }

    /// What a crash cannot have done, if that is why the merge stopped.
    pub fn damage(&self) -> Option<Error> {
        self.files.iter().find_map(|file| {
            Some(Error::at(file.path(), file.offset, file.damage?, WayOut::FixLog))
        })
    }

    /// The file that most likely stopped the merge: one with half a record, or else with no more.
    pub fn suspect(&self) -> (&Path, u64) {
        let rank = |file: &&LogFile| {
            (file.front.is_some(), file.offset == file.size(), file.used < file.offset)
        };
        let file = self.files.iter().min_by_key(rank).expect("a segment has files");
        (file.path(), file.offset)
    }

    /// Counts the intact records that did not come out.
    pub fn count_rest(mut self) -> Result<u64> {
        let count = |file: &mut LogFile| file.count_rest().map_err(Error::io(file.path()));
        Ok(self.records.len() as u64 + self.files.iter_mut().map(count).sum::<Result<u64>>()?)
    }
}
