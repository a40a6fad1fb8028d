//! Taking members from either end of a sorted set, at once or when there are some.

use super::write_range;
use crate::commands::prelude::*;
use crate::commands::set::elements::{Shape, parse_pop_count};
use crate::data::types::zset::Order::{self, Ascending, Descending};
use crate::data::types::zset::SortedSet;
use crate::data::value::Type;
use crate::keyspace::{Block, Edit};

pub const COMMANDS: &[Command] = &[ZPOPMIN, ZPOPMAX, BZPOPMIN, BZPOPMAX, ZMPOP, BZMPOP];

const ZPOPMIN: Command =
    Command::new("zpopmin", -2, |db, args, reply| pop(db, args, reply, Ascending))
        .flags(&[Write, Fast])
        .keys(&[Keys::at(1, Access::TAKE)])
        .doc("5.0.0", "key [count]", "Takes the members with the lowest scores.");

const ZPOPMAX: Command =
    Command::new("zpopmax", -2, |db, args, reply| pop(db, args, reply, Descending))
        .flags(&[Write, Fast])
        .keys(&[Keys::at(1, Access::TAKE)])
        .doc("5.0.0", "key [count]", "Takes the members with the highest scores.");

fn pop(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, order: Order) -> Result<()> {
    let (key, count) = (args.key()?, parse_pop_count(args)?);
    let shape = if count.is_some() { Shape::Pairs } else { Shape::Flat };
    match db.edit::<SortedSet>(key)? {
        Some(set) if count != Some(0) => {
            let count = count.unwrap_or(1).min(set.len());
            shape.begin(reply, count);
            take(set, order, count, shape, reply);
        }
        _ => reply.array(0),
    }
    Ok(())
}

const BZPOPMIN: Command =
    Command::new("bzpopmin", -3, |db, args, reply| wait(db, args, reply, Ascending))
        .flags(&[Write, Blocking, Fast])
        .keys(&[Keys::range(1, -2, 1, Access::TAKE)])
        .doc(
            "5.0.0",
            "key [key ...] timeout",
            "Takes the lowest member of the first sorted set that has one, or waits.",
        );

const BZPOPMAX: Command =
    Command::new("bzpopmax", -3, |db, args, reply| wait(db, args, reply, Descending))
        .flags(&[Write, Blocking, Fast])
        .keys(&[Keys::range(1, -2, 1, Access::TAKE)])
        .doc(
            "5.0.0",
            "key [key ...] timeout",
            "Takes the highest member of the first sorted set that has one, or waits.",
        );

fn wait(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, order: Order) -> Result<()> {
    let keys = args.keys(args.remaining() - 1)?;
    let deadline = args.timeout_seconds(db.now())?;
    for &key in &keys {
        let Some(set) = db.edit::<SortedSet>(key)? else { continue };
        reply.array(3);
        reply.bulk(key.bytes);
        take(set, order, 1, Shape::Flat, reply);
        db.log_as(&[command_name(order), key.bytes]);
        return Ok(());
    }
    block(db, args, reply, &keys, deadline);
    Ok(())
}

const ZMPOP: Command =
    Command::new("zmpop", -4, zmpop).flags(&[Write]).keys(&[Keys::counted(1, Access::TAKE)]).doc(
        "7.0.0",
        "numkeys key [key ...] MIN|MAX [COUNT count]",
        "Takes members from one end of the first sorted set that has any.",
    );

fn zmpop(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if !MultiPop::parse(args)?.serve(db, reply)? {
        reply.null_array();
    }
    Ok(())
}

const BZMPOP: Command = Command::new("bzmpop", -5, bzmpop)
    .flags(&[Write, Blocking])
    .keys(&[Keys::counted(2, Access::TAKE)])
    .doc(
        "7.0.0",
        "timeout numkeys key [key ...] MIN|MAX [COUNT count]",
        "Takes members from one end of the first sorted set that has any, or waits.",
    );

fn bzmpop(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    // The timeout comes first but is checked last.
    let mut timeout = args.clone();
    args.next();
    let pop = MultiPop::parse(args)?;
    let deadline = timeout.timeout_seconds(db.now())?;
    if !pop.serve(db, reply)? {
        block(db, args, reply, &pop.keys, deadline);
    }
    Ok(())
}

fn block(db: &mut Keyspace, args: &Args, reply: &mut Reply, keys: &[Key], deadline: Option<i64>) {
    if db.may_block() {
        db.block(args, Block::until(Type::SortedSet, keys, deadline));
    } else {
        reply.null_array();
    }
}

struct MultiPop<'a> {
    keys: Vec<Key<'a>>,
    order: Order,
    count: usize,
}

impl<'a> MultiPop<'a> {
    fn parse(args: &mut Args<'a>) -> Result<Self> {
        let (keys, is_max, count) = args.multi_pop(["MIN", "MAX"])?;
        Ok(Self { keys, order: if is_max { Descending } else { Ascending }, count })
    }

    /// Returns whether any key had members.
    fn serve(&self, db: &mut Keyspace, reply: &mut Reply) -> Result<bool> {
        for &key in &self.keys {
            let Some(set) = db.edit::<SortedSet>(key)? else { continue };
            let count = self.count.min(set.len());
            reply.array(2);
            reply.bulk(key.bytes);
            reply.array(count);
            take(set, self.order, count, Shape::Nested, reply);
            db.log_as(&[command_name(self.order), key.bytes, count.to_string().as_bytes()]);
            return Ok(true);
        }
        Ok(false)
    }
}

/// Moves `count` members into an array that has been started.
fn take(mut set: Edit<SortedSet>, order: Order, count: usize, shape: Shape, reply: &mut Reply) {
    let ranks = order.limit(0..set.len(), 0, count);
    write_range(reply, shape, &set, ranks.clone(), order);
    set.remove_ranks(ranks);
    set.changed_by(count, if order == Ascending { "zpopmin" } else { "zpopmax" });
}

fn command_name(order: Order) -> &'static [u8] {
    if order == Ascending { b"ZPOPMIN" } else { b"ZPOPMAX" }
}
