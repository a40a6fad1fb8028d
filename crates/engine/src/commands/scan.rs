//! What the scans of databases and of collections share.

pub mod cluster;
mod database;

use super::prelude::*;
use crate::data::glob::glob_matches;
use crate::data::slot::SLOTS;
use crate::data::store::Entry;
use crate::data::value::Stored;

pub const FAMILY: Family = Family { group: Group::Generic, commands: &[database::COMMANDS] };

/// The cursor comes before the options, and for collections before the key's type is checked.
fn cursor(args: &mut Args) -> Result<u64> {
    let text = std::str::from_utf8(args.bytes()?).ok();
    text.and_then(|text| text.parse().ok()).ok_or(Error::fixed("ERR invalid cursor"))
}

/// What is being scanned, which decides the options that apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scanned {
    Database,
    Cluster,
    Hash,
    Members,
    SortedSet,
}

struct ScanOptions<'a> {
    count: usize,
    no_values: bool,
    pattern: Option<&'a [u8]>,
    type_name: Option<&'a [u8]>,
    slot: Option<u16>,
}

impl<'a> ScanOptions<'a> {
    fn parse(args: &mut Args<'a>, scanned: Scanned) -> Result<Self> {
        let mut options =
            Self { count: 10, no_values: false, pattern: None, type_name: None, slot: None };
        while let Some(keyword) = args.keyword() {
            match &*keyword {
                b"COUNT" => {
                    options.count = usize::try_from(args.int()?)
                        .ok()
                        .filter(|count| *count > 0)
                        .ok_or(Error::SYNTAX)?
                }
                b"MATCH" => options.pattern = Some(args.bytes()?),
                b"TYPE" if matches!(scanned, Scanned::Database | Scanned::Cluster) => {
                    options.type_name = Some(args.bytes()?)
                }
                b"SLOT" if scanned == Scanned::Cluster => {
                    const BAD_SLOT: Error = Error::fixed("ERR Invalid or out of range slot");
                    let slot = Some(args.at_least(0, BAD_SLOT)?).filter(|slot| *slot < SLOTS);
                    if options.slot.replace(slot.ok_or(BAD_SLOT)? as u16).is_some() {
                        return Err(Error::fixed("ERR SLOT option can only be specified once"));
                    }
                }
                b"NOVALUES" if scanned == Scanned::Hash => options.no_values = true,
                b"NOSCORES" if scanned == Scanned::SortedSet => options.no_values = true,
                b"NOSCORES" => {
                    return Err(Error::fixed("ERR NOSCORES option can only be used in ZSCAN"));
                }
                b"NOVALUES" => {
                    return Err(Error::fixed("ERR NOVALUES option can only be used in HSCAN"));
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }

    fn admits(&self, entry: Entry) -> bool {
        let has_type = |name: &[u8]| name.eq_ignore_ascii_case(entry.type_of().name().as_bytes());
        self.matches(entry.key()) && self.type_name.is_none_or(has_type)
    }

    fn matches(&self, name: &[u8]) -> bool {
        self.pattern.is_none_or(|pattern| pattern == b"*" || glob_matches(pattern, name))
    }
}

/// Writes a scan's reply. `step` writes the elements, and returns the next cursor and their number.
fn reply_with_page(reply: &mut Reply, step: impl FnOnce(&mut Reply) -> (u64, usize)) {
    let mut page = Reply::new(reply.is_resp3());
    let (cursor, count) = step(&mut page);
    reply.array(2);
    reply.bulk(itoa::Buffer::new().format(cursor));
    reply.array(count);
    reply.append(&page, 0..page.position());
}

/// One step of a collection's scan: where to start, how far to go, and the reply so far.
pub struct Page<'a> {
    pub cursor: u64,
    pub count: usize,
    options: ScanOptions<'a>,
    reply: &'a mut Reply,
    len: usize,
}

impl Page<'_> {
    pub fn add(&mut self, name: &[u8], value: Option<&[u8]>) {
        if self.options.matches(name) {
            for bytes in [name].into_iter().chain(value.filter(|_| !self.options.no_values)) {
                self.reply.bulk(bytes);
                self.len += 1;
            }
        }
    }
}

/// HSCAN, SSCAN and ZSCAN. `step` fills the page and returns the next cursor.
pub fn scan_collection<T: Stored>(
    db: &mut Keyspace,
    args: &mut Args,
    reply: &mut Reply,
    scanned: Scanned,
    step: impl FnOnce(&T, &mut Page) -> u64,
) -> Result<()> {
    let (key, cursor) = (args.key()?, cursor(args)?);
    let Some(collection) = db.read::<T>(key)? else {
        reply_with_page(reply, |_| (0, 0));
        return Ok(());
    };
    let options = ScanOptions::parse(args, scanned)?;
    reply_with_page(reply, |reply| {
        let mut page = Page { cursor, count: options.count, options, reply, len: 0 };
        (step(collection, &mut page), page.len)
    });
    Ok(())
}
