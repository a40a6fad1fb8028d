//! CLUSTERSCAN, which walks a whole cluster, slot by slot.
//!
//! Invariant: a cursor, `node-{tag}-position`, hashes to the slot that it is in, so clients route it
//! as a key. Its position means something only to the node that gave it; any other starts the slot anew.

use super::{ScanOptions, Scanned};
use crate::commands::prelude::*;
use crate::data::slot::{SLOTS, key_slot, tag_of};
use shardwell_resp::parse_int;
use std::sync::LazyLock;

pub const FAMILY: Family = Family { group: Group::Cluster, commands: &[&[CLUSTERSCAN]] };

const CLUSTERSCAN: Command =
    Command::new("clusterscan", -2, clusterscan).flags(&[ReadOnly]).scope(Scope::Everything).doc(
        "9.1.0",
        "cursor [MATCH pattern] [COUNT count] [TYPE type] [SLOT slot]",
        "Lists the keys of the whole cluster, a page at a time.",
    );

/// A position is the part of a hash by which a slot's keys are ordered.
const POSITION_SHIFT: u32 = 40;
const BAD_CURSOR: Error = Error::fixed("ERR Invalid cursor");

/// For each slot, a short tag that hashes to it.
static TAGS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let digits = || ('0'..='9').chain('A'..='Z').chain('a'..='z');
    let mut tags = vec![String::new(); SLOTS];
    for first in digits().rev() {
        for second in digits().rev() {
            for tag in digits().rev().map(|third| [first as u8, second as u8, third as u8]) {
                let known = &mut tags[usize::from(key_slot(&tag))];
                known.clear();
                known.extend(tag.map(char::from));
            }
        }
    }
    tags
});

fn clusterscan(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let map = db.common().slots.as_ref();
    let map = map.ok_or(Error::fixed("ERR This instance has cluster support disabled"))?;
    let (cursor, options) = (args.bytes()?, ScanOptions::parse(args, Scanned::Cluster)?);
    let matched = options.pattern.and_then(slot_of_pattern);
    let only = options.slot.or(matched);
    let node = format!("{:x}", db.key(b"cursor").hash >> 32);
    let start_of = |slot: u16| format!("0-{{{}}}-0", TAGS[usize::from(slot)]);

    let mut keys = Vec::new();
    let next = if matched.is_some() && matched != only {
        "0".into()
    } else if cursor == b"0" {
        start_of(only.unwrap_or(0))
    } else {
        let (mut slot, mut position) = (key_slot(cursor), parse_position(cursor, &node)?);
        if options.slot.is_some_and(|wanted| wanted != slot) {
            return Err(Error::fixed("ERR Cursor slot mismatch with SLOT argument"));
        }
        let mut budget = options.count;
        loop {
            if let Some(wanted) = only.filter(|wanted| *wanted != slot) {
                break if wanted > slot { start_of(wanted) } else { "0".into() };
            }
            if let Some(rest) = scan_slot(db, (slot, position), &options, &mut budget, &mut keys) {
                break format!("{node}-{{{}}}-{rest}", TAGS[usize::from(slot)]);
            }
            (slot, position) = (slot + 1, 0);
            if only.is_some() || usize::from(slot) == SLOTS {
                break "0".into();
            } else if budget == 0 || !map.is_in_my_shard(slot) {
                break start_of(slot);
            }
        }
    };
    reply.array(2);
    reply.bulk(next);
    reply.bulks(keys);
    Ok(())
}

/// Looks at about `budget` keys. Returns the position of the next, unless the slot has no more.
fn scan_slot<'k>(
    db: &'k Keyspace,
    (slot, first): (u16, u64),
    options: &ScanOptions,
    budget: &mut usize,
    keys: &mut Vec<&'k [u8]>,
) -> Option<u64> {
    let mut last = None;
    for (key, entry) in db.entries_in_slot(slot, first << POSITION_SHIFT) {
        let position = key.hash >> POSITION_SHIFT;
        if last.replace(position) != Some(position) && *budget == 0 {
            return Some(position);
        }
        *budget = budget.saturating_sub(1);
        if options.admits(entry) && entry.deadline().is_none_or(|deadline| deadline >= db.now()) {
            keys.push(key.bytes);
        }
    }
    None
}

fn parse_position(cursor: &[u8], node: &str) -> Result<u64> {
    let (issuer, rest) = cursor.split_at(memchr::memchr(b'-', cursor).ok_or(BAD_CURSOR)?);
    let tag = tag_of(rest).filter(|_| rest.starts_with(b"-{")).ok_or(BAD_CURSOR)?;
    let number = rest[tag.len() + 2..].strip_prefix(b"}-").and_then(parse_int);
    let position = number.and_then(|number| u64::try_from(number).ok()).ok_or(BAD_CURSOR)?;
    Ok(if issuer == node.as_bytes() { position } else { 0 })
}

/// The slot of all keys that match, if the pattern spells out their tag.
fn slot_of_pattern(pattern: &[u8]) -> Option<u16> {
    let literal = pattern.split(|byte| b"*?[\\".contains(byte)).next()?;
    tag_of(literal).map(|_| key_slot(literal))
}
