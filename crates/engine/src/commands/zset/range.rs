//! Reading, counting, copying and removing ranges of a sorted set.
//!
//! Where scores differ, a range of names is unspecified, and each server has its own answer. So a
//! write by names is logged by ranks.

use std::ops::Range;

use super::bounds::{Bounds, By};
use super::{store_as_result, write_range};
use crate::commands::prelude::*;
use crate::commands::set::elements::Shape;
use crate::data::types::zset::Order::{self, Ascending, Descending};
use crate::data::types::zset::SortedSet;
use crate::exec::command::Handler;

pub const COMMANDS: &[Command] = &[
    ZRANGE,
    ZREVRANGE,
    ZRANGEBYSCORE,
    ZREVRANGEBYSCORE,
    ZRANGEBYLEX,
    ZREVRANGEBYLEX,
    ZRANGESTORE,
    ZCOUNT,
    ZLEXCOUNT,
    ZREMRANGEBYRANK,
    ZREMRANGEBYSCORE,
    ZREMRANGEBYLEX,
];

struct Query<'a> {
    by: By,
    bounds: Bounds<'a>,
    order: Order,
    offset: usize,
    count: usize,
    shape: Shape,
}

impl<'a> Query<'a> {
    /// The older commands fix the kind and the order by their names.
    fn parse(args: &mut Args<'a>, fixed: Option<(By, Order)>, may_pair: bool) -> Result<Self> {
        let (from, to) = (args.bytes()?, args.bytes()?);
        let (mut by, mut order) = fixed.unzip();
        let (mut offset, mut count, mut shape) = (0, -1, Shape::Names);
        while let Some(word) = args.keyword() {
            match &*word {
                b"WITHSCORES" if may_pair => shape = Shape::Pairs,
                b"LIMIT" if args.remaining() >= 2 => (offset, count) = (args.int()?, args.int()?),
                b"REV" if order.is_none() => order = Some(Descending),
                b"BYSCORE" if by.is_none() => by = Some(By::Score),
                b"BYLEX" if by.is_none() => by = Some(By::Lex),
                _ => return Err(Error::SYNTAX),
            }
        }
        let (by, order) = (by.unwrap_or(By::Rank), order.unwrap_or(Ascending));
        if by == By::Rank && count != -1 {
            return Err(Error::fixed(
                "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            ));
        }
        if by == By::Lex && shape == Shape::Pairs {
            return Err(Error::fixed(
                "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
            ));
        }
        // A negative offset skips everything, and a negative count takes everything.
        let unsigned = |number| usize::try_from(number).unwrap_or(usize::MAX);
        let offset = if by == By::Rank { 0 } else { unsigned(offset) };
        let bounds = Bounds::parse(by, from, to, order)?;
        Ok(Self { by, bounds, order, offset, count: unsigned(count), shape })
    }

    fn ranks(&self, set: &SortedSet) -> Range<usize> {
        self.order.limit(self.bounds.ranks(set), self.offset, self.count)
    }
}

const fn reader(name: &'static str, run: Handler) -> Command {
    Command::new(name, -4, run).flags(&[ReadOnly]).keys(&const { [Keys::at(1, Access::READ)] })
}

const ZRANGE: Command = reader("zrange", |db, args, reply| show(db, args, reply, None)).doc(
    "1.2.0",
    "key start stop [BYSCORE|BYLEX] [REV] [LIMIT offset count] [WITHSCORES]",
    "Returns a range of members by rank, score or name.",
);

const ZREVRANGE: Command =
    reader("zrevrange", |db, args, reply| show(db, args, reply, Some((By::Rank, Descending)))).doc(
        "1.2.0",
        "key start stop [WITHSCORES]",
        "Returns a range of members by rank, from the highest score.",
    );

const ZRANGEBYSCORE: Command =
    reader("zrangebyscore", |db, args, reply| show(db, args, reply, Some((By::Score, Ascending))))
        .doc(
            "1.0.5",
            "key min max [WITHSCORES] [LIMIT offset count]",
            "Returns the members between two scores.",
        );

const ZREVRANGEBYSCORE: Command = reader("zrevrangebyscore", |db, args, reply| {
    show(db, args, reply, Some((By::Score, Descending)))
})
.doc(
    "2.2.0",
    "key max min [WITHSCORES] [LIMIT offset count]",
    "Returns the members between two scores, highest first.",
);

const ZRANGEBYLEX: Command =
    reader("zrangebylex", |db, args, reply| show(db, args, reply, Some((By::Lex, Ascending)))).doc(
        "2.8.9",
        "key min max [LIMIT offset count]",
        "Returns the members between two names.",
    );

const ZREVRANGEBYLEX: Command =
    reader("zrevrangebylex", |db, args, reply| show(db, args, reply, Some((By::Lex, Descending))))
        .doc(
            "2.8.9",
            "key max min [LIMIT offset count]",
            "Returns the members between two names, last first.",
        );

fn show(
    db: &mut Keyspace,
    args: &mut Args,
    reply: &mut Reply,
    fixed: Option<(By, Order)>,
) -> Result<()> {
    let (key, query) = (args.key()?, Query::parse(args, fixed, true)?);
    let missing = SortedSet::default();
    let set = db.read::<SortedSet>(key)?.unwrap_or(&missing);
    let ranks = query.ranks(set);
    query.shape.begin(reply, ranks.len());
    write_range(reply, query.shape, set, ranks, query.order);
    Ok(())
}

const ZRANGESTORE: Command = Command::new("zrangestore", -5, zrangestore)
    .flags(&[Write, DenyOom])
    .keys(&[Keys::at(1, Access::OVERWRITE), Keys::at(2, Access::READ)])
    .doc(
        "6.2.0",
        "destination source min max [BYSCORE|BYLEX] [REV] [LIMIT offset count]",
        "Stores a range of members as a sorted set.",
    );

fn zrangestore(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    db.count_lookups(true);
    let (destination, key, limits) = (args.key()?, args.key()?, db.limits());
    let query = Query::parse(args, None, false)?;
    let source = db.read::<SortedSet>(key)?;
    let ranks = source.map_or(0..0, |set| query.ranks(set));
    let members = source.into_iter().flat_map(|set| set.range(ranks.clone(), Ascending));
    let members: Vec<_> = members.map(|(member, score)| (member.element(), score)).collect();
    let set = SortedSet::from_scored(&members, &limits).expect("a range holds no member twice");
    reply.count(members.len());
    match (query.by, ranks.is_empty()) {
        (By::Lex, true) => store_as_result(db, destination, set, "zrangestore"),
        (By::Lex, false) => {
            db.store(destination, set, "zrangestore");
            log_ranks(db, &[b"ZRANGESTORE", destination.bytes, key.bytes], ranks);
        }
        _ => db.store(destination, set, "zrangestore"),
    }
    Ok(())
}

const ZCOUNT: Command =
    Command::new("zcount", 4, |db, args, reply| count(db, args, reply, By::Score))
        .flags(&[ReadOnly, Fast])
        .keys(&[Keys::at(1, Access::READ)])
        .doc("2.0.0", "key min max", "Counts the members between two scores.");

const ZLEXCOUNT: Command =
    Command::new("zlexcount", 4, |db, args, reply| count(db, args, reply, By::Lex))
        .flags(&[ReadOnly, Fast])
        .keys(&[Keys::at(1, Access::READ)])
        .doc("2.8.9", "key min max", "Counts the members between two names.");

fn count(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, by: By) -> Result<()> {
    let (key, bounds) = (args.key()?, Bounds::parse(by, args.bytes()?, args.bytes()?, Ascending)?);
    reply.count(db.read::<SortedSet>(key)?.map_or(0, |set| bounds.ranks(set).len()));
    Ok(())
}

const fn remover(name: &'static str, run: Handler) -> Command {
    Command::new(name, 4, run).flags(&[Write]).keys(&const { [Keys::at(1, Access::DELETE)] })
}

const ZREMRANGEBYRANK: Command =
    remover("zremrangebyrank", |db, args, reply| remove(db, args, reply, By::Rank)).doc(
        "2.0.0",
        "key start stop",
        "Removes the members between two ranks.",
    );

const ZREMRANGEBYSCORE: Command =
    remover("zremrangebyscore", |db, args, reply| remove(db, args, reply, By::Score)).doc(
        "1.2.0",
        "key min max",
        "Removes the members between two scores.",
    );

const ZREMRANGEBYLEX: Command =
    remover("zremrangebylex", |db, args, reply| remove(db, args, reply, By::Lex)).doc(
        "2.8.9",
        "key min max",
        "Removes the members between two names.",
    );

fn remove(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, by: By) -> Result<()> {
    let (key, bounds) = (args.key()?, Bounds::parse(by, args.bytes()?, args.bytes()?, Ascending)?);
    let Some(mut set) = db.edit::<SortedSet>(key)? else {
        reply.int(0);
        return Ok(());
    };
    let ranks = bounds.ranks(&set);
    reply.count(ranks.len());
    if !ranks.is_empty() {
        set.remove_ranks(ranks.clone());
        set.changed_by(
            ranks.len(),
            match by {
                By::Rank => "zremrangebyrank",
                By::Score => "zremrangebyscore",
                By::Lex => "zremrangebylex",
            },
        );
        drop(set);
        if by == By::Lex {
            log_ranks(db, &[b"ZREMRANGEBYRANK", key.bytes], ranks);
        }
    }
    Ok(())
}

/// Logs `head` with the first and the last of `ranks`, which is not empty.
fn log_ranks(db: &mut Keyspace, head: &[&[u8]], ranks: Range<usize>) {
    if db.is_logging() {
        let (first, last) = (ranks.start.to_string(), (ranks.end - 1).to_string());
        db.log_as(&[head, &[first.as_bytes(), last.as_bytes()]].concat());
    }
}
