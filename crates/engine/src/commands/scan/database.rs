//! SCAN, KEYS and RANDOMKEY. Each shard lists its first keys from a point on, and the lists are merged.

use super::{ScanOptions, Scanned, cursor};
use crate::commands::prelude::*;
use crate::data::key::skew;
use crate::keyspace::{CURSOR_BITS, Met};

/// RANDOMKEY chooses among this many keys after a random point, which evens out the gaps between them.
const CANDIDATES: usize = 8;
/// It looks this many times before it settles for an expired key, as Redis does.
const MOST_LOOKS_AMONG_EXPIRED: usize = 13;

pub const COMMANDS: &[Command] = &[
    Command::by_shard("scan", -2, gather_page, merge_page).flags(&[ReadOnly]).doc(
        "2.8.0",
        "cursor [MATCH pattern] [COUNT count] [TYPE type]",
        "Lists the keys of the database, a page at a time.",
    ),
    Command::by_shard("keys", 2, gather_keys, merge_keys).flags(&[ReadOnly, Dangerous]).doc(
        "1.0.0",
        "pattern",
        "Lists every key that matches a pattern.",
    ),
    Command::by_shard("randomkey", 1, gather_candidates, choose).flags(&[ReadOnly]).doc(
        "1.0.0",
        "",
        "Names one key of the database at random.",
    ),
];

/// A share is a list of these, and then two numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Listed<'a> {
    point: u64,
    /// Absent for a key that only counts towards a page.
    key: Option<&'a [u8]>,
}

fn write_numbers(numbers: [u64; 2], share: &mut Reply) {
    share.raw(numbers.map(u64::to_le_bytes).as_flattened());
}

fn read_numbers(bytes: &[u8; 16]) -> [u64; 2] {
    let (words, _) = bytes.as_chunks();
    [words[0], words[1]].map(u64::from_le_bytes)
}

fn list(point: u64, key: Option<&[u8]>, share: &mut Reply) {
    write_numbers([point, key.map_or(0, |key| key.len() as u64 + 1)], share);
    share.raw(key.unwrap_or_default());
}

/// The keys of all shares in order, and the last two numbers of each.
fn merge<'a>(shares: &[&'a [u8]]) -> (Vec<Listed<'a>>, Vec<[u64; 2]>) {
    let (mut all, mut trailers) = (Vec::new(), Vec::new());
    for (mut rest, trailer) in shares.iter().filter_map(|share| share.split_last_chunk()) {
        trailers.push(read_numbers(trailer));
        while let Some((header, after)) = rest.split_first_chunk() {
            let [point, len] = read_numbers(header);
            let key;
            (key, rest) = after.split_at(len.saturating_sub(1) as usize);
            all.push(Listed { point, key: (len > 0).then_some(key) });
        }
    }
    all.sort();
    (all, trailers)
}

fn reply_keys(listed: &[Listed], reply: &mut Reply) {
    let keys = listed.iter().filter_map(|listed| listed.key);
    reply.array(keys.clone().count());
    keys.for_each(|key| reply.bulk(key));
}

fn gather_page(db: &mut Keyspace, args: &mut Args, share: &mut Reply) -> Result<()> {
    let (cursor, options) = (cursor(args)?, ScanOptions::parse(args, Scanned::Database)?);
    let next = db.scan(cursor, options.count, |Met { point, entry, has_expired }| {
        list(point, (!has_expired && options.admits(entry)).then(|| entry.key()), share);
    });
    write_numbers([options.count as u64, next], share);
    Ok(())
}

fn merge_page(shares: &[&[u8]], reply: &mut Reply) {
    let (all, trailers) = merge(shares);
    let points = all.chunk_by(|one, other| one.point == other.point);
    let (page, rest) = all.split_at(points.take(trailers[0][0] as usize).map(<[_]>::len).sum());
    let unlisted = trailers.iter().map(|[_, next]| *next).filter(|next| *next > 0);
    let next = unlisted.chain(rest.first().map(|listed| listed.point)).min();
    reply.array(2);
    reply.bulk(itoa::Buffer::new().format(next.unwrap_or(0)));
    reply_keys(page, reply);
}

fn gather_keys(db: &mut Keyspace, args: &mut Args, share: &mut Reply) -> Result<()> {
    let pattern = args.next();
    let options = ScanOptions { pattern, ..ScanOptions::parse(args, Scanned::Database)? };
    db.scan(0, usize::MAX, |Met { point, entry, has_expired }| {
        if !has_expired && options.admits(entry) {
            list(point, Some(entry.key()), share);
        }
    });
    write_numbers([0, 0], share);
    Ok(())
}

fn merge_keys(shares: &[&[u8]], reply: &mut Reply) {
    reply_keys(&merge(shares).0, reply);
}

/// Lists keys by their distance from the random point, going round. Expired ones count a round more.
fn gather_candidates(db: &mut Keyspace, _: &mut Args, share: &mut Reply) -> Result<()> {
    let (mut rng, round) = (db.rng(), 1 << CURSOR_BITS);
    let (start, settles) =
        (skew(rng.u64(..)) >> (64 - CURSOR_BITS), db.may_have_only_hidden_keys());
    let (mut live, mut looks) = (0, 0..if settles { MOST_LOOKS_AMONG_EXPIRED } else { usize::MAX });
    for points in [start..round, 0..start] {
        let mut next = Some(points.start);
        while let Some(cursor) = next.filter(|_| live < CANDIDATES && looks.next().is_some()) {
            let after = db.scan(cursor, CANDIDATES, |Met { point, entry, has_expired }| {
                if points.contains(&point) && (settles || !has_expired) {
                    let distance = point.wrapping_sub(start) % round;
                    list(distance + round * u64::from(has_expired), Some(entry.key()), share);
                    live += usize::from(!has_expired);
                }
            });
            next = Some(after).filter(|after| *after > 0 && points.contains(after));
        }
    }
    write_numbers([rng.u64(..), 0], share);
    Ok(())
}

fn choose(shares: &[&[u8]], reply: &mut Reply) {
    let (all, trailers) = merge(shares);
    let live =
        all.iter().take(CANDIDATES).filter(|listed| listed.point >> CURSOR_BITS == 0).count();
    let chosen = all.get(trailers[0][0] as usize % live.max(1));
    reply.bulk_or_null(chosen.and_then(|listed| listed.key));
}
