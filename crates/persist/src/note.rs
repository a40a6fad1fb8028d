//! Auxiliary fields for the data at the log's end, which a clean stop leaves for the next start.
//!
//! Invariant: a note is believed once at most, and only if the log ends at the ticket that it names.

use crate::disk::{FileReader, if_found};
use crate::load::{Aux, LoadOptions};
use crate::rdb_reader::Reader;
use crate::rdb_writer::{Preface, RdbWriter, Records};
use crate::store::Store;
use shardwell_engine::rdb::Input;
use std::io;

/// It is an RDB file without keys.
const NOTE: &str = "NOTE";

fn ticket_field(ticket: u64) -> (Vec<u8>, Vec<u8>) {
    ("shardwell-ticket".into(), ticket.to_string().into())
}

impl Store {
    /// `aux` describes the data as of `ticket`, up to which the log must be synced.
    pub fn leave_note(&self, ticket: u64, mut aux: Aux) -> io::Result<()> {
        aux.push(ticket_field(ticket));
        let (file, mut records) = (self.disk().create(NOTE)?, Records::new(false));
        records.aux(&Preface { aux, libraries: Vec::new() });
        let mut writer = RdbWriter::new(&*file);
        writer.write_records(&mut records)?;
        writer.finish()?;
        file.sync()
    }

    pub(crate) fn take_note(&self, ticket: u64) -> io::Result<Option<Aux>> {
        let (disk, options) = (self.disk(), LoadOptions::default());
        let Some(mut file) = if_found(FileReader::open(&*disk, NOTE, &options.progress))? else {
            return Ok(None);
        };
        let (path, mut input) = (disk.path(NOTE), Input::new(&mut file, 4096));
        let preface = Reader::new(&mut input, &path, false)
            .and_then(|reader| reader.read_all(&mut input, &options.limits, |_, _| Ok(())));
        disk.remove(NOTE)?;
        disk.sync_names()?;
        let mut aux = preface.unwrap_or_default().aux;
        Ok((aux.pop() == Some(ticket_field(ticket))).then_some(aux))
    }
}
