//! Stream commands, and the syntax of ids and entries that they share.

mod add;
mod claim;
mod delete;
mod groups;
mod info;
mod journal;
mod pending;
mod producers;
mod read;

use super::prelude::*;
use crate::data::types::stream::{Entry, References, Released, StreamId};

pub const FAMILY: Family = Family {
    group: Group::Stream,
    commands: &[
        add::COMMANDS,
        producers::COMMANDS,
        delete::COMMANDS,
        read::COMMANDS,
        groups::COMMANDS,
        pending::COMMANDS,
        claim::COMMANDS,
        info::COMMANDS,
    ],
};

const ITEMS_PER_EFFECT: usize = 1024;

const INVALID_ID: Error =
    Error::fixed("ERR Invalid stream ID specified as stream command argument");

fn no_key_or_group(key: &[u8], group: &[u8], context: &str) -> Error {
    let parts = [b"NOGROUP No such key '", key, b"' or consumer group '", group, b"'"];
    Error::new([&parts.concat(), context.as_bytes()].concat())
}

fn no_group(key: &[u8], group: &[u8]) -> Error {
    Error::new(
        [b"NOGROUP No such consumer group '", group, b"' for key name '", key, b"'"].concat(),
    )
}

fn bad_subcommand(args: &Args, container: &str) -> Error {
    let before = "ERR unknown subcommand or wrong number of arguments for '";
    Error::quoting(before, &args[1], &format!("'. Try {container} HELP."))
}

/// Like C's parsers, this allows leading spaces, a plus sign and zeros.
fn parse_number(text: &[u8]) -> Result<u64> {
    let text = str::from_utf8(text.trim_ascii_start()).or(Err(INVALID_ID))?;
    text.parse().or(Err(INVALID_ID))
}

/// The milliseconds of `ms` or `ms-seq`, and the text after the dash.
fn split_id(text: &[u8]) -> Result<(u64, Option<&[u8]>)> {
    if text.len() > 127 {
        return Err(INVALID_ID);
    }
    let mut parts = text.splitn(2, |byte| *byte == b'-');
    Ok((parse_number(parts.next().unwrap_or_default())?, parts.next()))
}

fn parse_id_or_ms(text: &[u8], default_seq: u64) -> Result<StreamId> {
    let (ms, seq) = split_id(text)?;
    Ok(StreamId::new(ms, seq.map_or(Ok(default_seq), parse_number)?))
}

fn parse_id(text: &[u8]) -> Result<StreamId> {
    parse_id_or_ms(text, 0)
}

/// An id, or `-` or `+` for the least and the greatest.
fn parse_bound(text: &[u8], default_seq: u64) -> Result<StreamId> {
    match text {
        b"-" => Ok(StreamId::MIN),
        b"+" => Ok(StreamId::MAX),
        _ => parse_id_or_ms(text, default_seq),
    }
}

/// The first id of a range. A leading `(` leaves out the id that is named.
fn parse_start(text: &[u8]) -> Result<StreamId> {
    let Some(id) = text.strip_prefix(b"(") else { return parse_bound(text, 0) };
    parse_id(id)?.next().ok_or(Error::fixed("ERR invalid start ID for the interval"))
}

fn parse_end(text: &[u8]) -> Result<StreamId> {
    let Some(id) = text.strip_prefix(b"(") else { return parse_bound(text, u64::MAX) };
    let id = parse_id_or_ms(id, u64::MAX)?;
    id.previous().ok_or(Error::fixed("ERR invalid end ID for the interval"))
}

const REFERENCE_KEYWORDS: [(&str, References); 3] =
    [("KEEPREF", References::Keep), ("DELREF", References::Delete), ("ACKED", References::Respect)];

/// Takes KEEPREF, DELREF or ACKED if it is next, and the first such.
fn eat_references(args: &mut Args, references: &mut Option<References>) -> bool {
    if references.is_some() {
        return false;
    }
    *references = REFERENCE_KEYWORDS.into_iter().find(|(word, _)| args.eat(word)).map(|(_, it)| it);
    references.is_some()
}

/// Logs `head` with the ids after it, in as many commands as that takes.
fn log_ids(db: &mut Keyspace, head: &[&[u8]], ids: &[StreamId]) {
    for ids in ids.chunks(ITEMS_PER_EFFECT) {
        let texts: Vec<_> = ids.iter().map(|id| id.text()).collect();
        db.log_as(&Vec::from_iter(head.iter().copied().chain(texts.iter().map(|text| &**text))));
    }
}

fn log_released(db: &mut Keyspace, key: Key, released: &Released) {
    released.iter().for_each(|(group, ids)| log_ids(db, &[b"XACK", key.bytes, group], ids));
}

#[inline]
fn reply_id(reply: &mut Reply, id: StreamId) {
    reply.bulk(&*id.text());
}

fn reply_entry(reply: &mut Reply, entry: Entry) {
    reply.array(2);
    reply_id_and_fields(reply, entry);
}

fn reply_id_and_fields(reply: &mut Reply, entry: Entry) {
    let fields = entry.fields();
    reply_id(reply, entry.id);
    reply.array(2 * fields.len());
    for (name, value) in fields {
        reply.bulk(name);
        reply.bulk(value);
    }
}

/// Replies with an array whose length is known only at the end.
fn reply_each<T>(
    reply: &mut Reply,
    items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Reply, T),
) {
    let open = reply.open();
    let count = items.fold(0, |count, item| {
        write(reply, item);
        count + 1
    });
    reply.close_array(open, count);
}
