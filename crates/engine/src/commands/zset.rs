//! Sorted set commands.

pub(super) mod add;
mod bounds;
mod combine;
mod pop;
mod range;

use std::ops::Range;

use shardwell_resp::format_double;

use super::prelude::*;
use super::scan::{Scanned, scan_collection};
use super::set::elements::{Request, Shape, remove_each};
use crate::data::types::zset::{Order, SortedSet};

pub const FAMILY: Family = Family {
    group: Group::SortedSet,
    commands: &[COMMANDS, add::COMMANDS, range::COMMANDS, pop::COMMANDS, combine::COMMANDS],
};

const COMMANDS: &[Command] = &[ZREM, ZCARD, ZSCORE, ZMSCORE, ZRANK, ZREVRANK, ZRANDMEMBER, ZSCAN];

const ZREM: Command = Command::new("zrem", -3, zrem)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::DELETE)])
    .doc("1.2.0", "key member [member ...]", "Removes members from a sorted set.");

fn zrem(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    remove_each(db, args, reply, SortedSet::remove, "zrem")
}

const ZCARD: Command = Command::new("zcard", 2, zcard)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::INSPECT)])
    .doc("1.2.0", "key", "Counts the members of a sorted set.");

fn zcard(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.count(db.read::<SortedSet>(args.key()?)?.map_or(0, SortedSet::len));
    Ok(())
}

const ZSCORE: Command = Command::new("zscore", 3, zscore)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("1.2.0", "key member", "Returns the score of a member.");

fn zscore(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (set, member) = (db.read::<SortedSet>(args.key()?)?, args.bytes()?);
    write_score(reply, set.and_then(|set| set.score(member)));
    Ok(())
}

const ZMSCORE: Command = Command::new("zmscore", -3, zmscore)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("6.2.0", "key member [member ...]", "Returns the scores of several members.");

fn zmscore(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let set = db.read::<SortedSet>(args.key()?)?;
    reply.array(args.remaining());
    args.for_each(|member| write_score(reply, set.and_then(|set| set.score(member))));
    Ok(())
}

const ZRANK: Command =
    Command::new("zrank", -3, |db, args, reply| rank(db, args, reply, Order::Ascending))
        .flags(&[ReadOnly, Fast])
        .keys(&[Keys::at(1, Access::READ)])
        .doc(
            "2.0.0",
            "key member [WITHSCORE]",
            "Returns a member's position, from the lowest score.",
        );

const ZREVRANK: Command =
    Command::new("zrevrank", -3, |db, args, reply| rank(db, args, reply, Order::Descending))
        .flags(&[ReadOnly, Fast])
        .keys(&[Keys::at(1, Access::READ)])
        .doc(
            "2.0.0",
            "key member [WITHSCORE]",
            "Returns a member's position, from the highest score.",
        );

fn rank(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, order: Order) -> Result<()> {
    let (key, member) = (args.key()?, args.bytes()?);
    if args.remaining() > 1 {
        return Err(Error::arity(if order == Order::Ascending { "zrank" } else { "zrevrank" }));
    }
    let with_score = args.eat("WITHSCORE");
    args.end()?;
    let found = db.read::<SortedSet>(key)?.and_then(|set| {
        let (rank, score) = set.rank(member)?;
        Some((if order == Order::Ascending { rank } else { set.len() - 1 - rank }, score))
    });
    match found {
        Some((rank, score)) if with_score => {
            reply.array(2);
            reply.count(rank);
            reply.double(score);
        }
        Some((rank, _)) => reply.count(rank),
        None if with_score => reply.null_array(),
        None => reply.null(),
    }
    Ok(())
}

const ZRANDMEMBER: Command = Command::new("zrandmember", -2, zrandmember)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("6.2.0", "key [count [WITHSCORES]]", "Returns random members of a sorted set.");

fn zrandmember(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, mut rng) = (args.key()?, db.rng());
    let request = Request::parse(args, "WITHSCORES")?;
    if let Some((set, draw)) = request.begin(db.read(key)?, SortedSet::heap_bytes, reply)? {
        set.draw(draw, &mut rng, |member, score| write_member(reply, request.shape, member, score));
    }
    Ok(())
}

const ZSCAN: Command =
    Command::new("zscan", -3, zscan).flags(&[ReadOnly]).keys(&[Keys::at(1, Access::READ)]).doc(
        "2.8.0",
        "key cursor [MATCH pattern] [COUNT count] [NOSCORES]",
        "Walks the members of a sorted set, a few at a time.",
    );

fn zscan(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    scan_collection(db, args, reply, Scanned::SortedSet, |set: &SortedSet, page| {
        let (cursor, count) = (page.cursor, page.count);
        // Redis spells a score in full here, but only if the set is large.
        let is_large = set.encoding() == "skiplist";
        set.scan(cursor, count, |member, score| match is_large && score.is_finite() {
            true => page.add(member, Some(with_17_digits(score).as_bytes())),
            false => page.add(member, Some(&format_double(score))),
        })
    })
}

/// C's `%.17g`.
fn with_17_digits(score: f64) -> String {
    let trim = |text: &str| text.trim_end_matches('0').trim_end_matches('.').to_owned();
    let scientific = format!("{score:.16e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    match exponent.parse().unwrap_or(0) {
        16 => format!("{score:.0}"),
        exponent @ -4..16 => trim(&format!("{score:.*}", (16 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trim(digits)),
    }
}

fn write_score(reply: &mut Reply, score: Option<f64>) {
    match score {
        Some(score) => reply.double(score),
        None => reply.null(),
    }
}

fn write_member(reply: &mut Reply, shape: Shape, member: &[u8], score: f64) {
    shape.write(reply, member, |reply| reply.double(score));
}

/// Writes the members at `ranks` into an array that has been started.
fn write_range(
    reply: &mut Reply,
    shape: Shape,
    set: &SortedSet,
    ranks: Range<usize>,
    order: Order,
) {
    set.range(ranks, order).for_each(|(member, score)| write_member(reply, shape, &member, score));
}

/// Stores a set, and logs its members in place of a command whose result differs between servers.
pub(super) fn store_as_result(db: &mut Keyspace, key: Key, set: SortedSet, event: &'static str) {
    const MEMBERS_PER_EFFECT: usize = 512;
    if set.len() == 0 {
        if db.delete(key) {
            db.log_as(&[b"DEL", key.bytes]);
        }
        return;
    }
    let logged = db.is_logging().then(|| set.clone());
    db.store(key, set, event);
    let Some(set) = logged else { return };
    db.log_as(&[b"DEL", key.bytes]);
    let members: Vec<_> = set.iter().map(|(name, score)| (format_double(score), name)).collect();
    for members in members.chunks(MEMBERS_PER_EFFECT) {
        let pairs = members.iter().flat_map(|(score, name)| [score.as_ref(), &**name]);
        db.log_as(&Vec::from_iter([b"ZADD", key.bytes].into_iter().chain(pairs)));
    }
}
