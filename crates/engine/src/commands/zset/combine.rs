//! The commands that combine sorted sets, and sets with them.

use super::{store_as_result, write_member};
use crate::commands::prelude::*;
use crate::commands::set::algebra::Operation::{self, Difference, Intersection, Union};
use crate::commands::set::algebra::{Aggregate, Members, Operand, count_common};
use crate::commands::set::combine::parse_limit;
use crate::commands::set::elements::Shape;
use crate::data::types::packed::Element;
use crate::data::types::zset::SortedSet;
use crate::data::value::ValueRef;
use crate::exec::command::Handler;

pub const COMMANDS: &[Command] =
    &[ZUNION, ZINTER, ZDIFF, ZUNIONSTORE, ZINTERSTORE, ZDIFFSTORE, ZINTERCARD];

const SOURCES: &[Keys] = &[Keys::counted(1, Access::READ)];
const TARGET_AND_SOURCES: &[Keys] =
    &[Keys::at(1, Access::OVERWRITE), Keys::counted(2, Access::READ)];

const fn reader(name: &'static str, run: Handler) -> Command {
    Command::new(name, -3, run).flags(&[ReadOnly]).keys(SOURCES)
}

const ZUNION: Command = reader("zunion", |db, args, reply| show(db, args, reply, Union)).doc(
    "6.2.0",
    "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE SUM|MIN|MAX|COUNT] [WITHSCORES]",
    "Returns the members that are in any of the sorted sets.",
);

const ZINTER: Command = reader("zinter", |db, args, reply| show(db, args, reply, Intersection))
    .doc(
        "6.2.0",
        "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE SUM|MIN|MAX|COUNT] [WITHSCORES]",
        "Returns the members that are in all of the sorted sets.",
    );

const ZDIFF: Command = reader("zdiff", |db, args, reply| show(db, args, reply, Difference)).doc(
    "6.2.0",
    "numkeys key [key ...] [WITHSCORES]",
    "Returns the members that are only in the first sorted set.",
);

fn show(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, operation: Operation) -> Result<()> {
    let (mut members, shape, _) = combine(db, args, operation, true)?;
    SortedSet::sort(&mut members);
    shape.begin(reply, members.len());
    members
        .into_iter()
        .for_each(|(member, score)| write_member(reply, shape, &member.item(), score));
    Ok(())
}

const fn storer(name: &'static str, run: Handler) -> Command {
    Command::new(name, -4, run).flags(&[Write, DenyOom]).keys(TARGET_AND_SOURCES)
}

const ZUNIONSTORE: Command = storer("zunionstore", |db, args, reply| {
    store(db, args, reply, Union, "zunionstore")
})
.doc(
    "2.0.0",
    "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE SUM|MIN|MAX|COUNT]",
    "Stores the members that are in any of the sorted sets.",
);

const ZINTERSTORE: Command = storer("zinterstore", |db, args, reply| {
    store(db, args, reply, Intersection, "zinterstore")
})
.doc(
    "2.0.0",
    "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE SUM|MIN|MAX|COUNT]",
    "Stores the members that are in all of the sorted sets.",
);

const ZDIFFSTORE: Command =
    storer("zdiffstore", |db, args, reply| store(db, args, reply, Difference, "zdiffstore")).doc(
        "6.2.0",
        "destination numkeys key [key ...]",
        "Stores the members that are only in the first sorted set.",
    );

fn store(
    db: &mut Keyspace,
    args: &mut Args,
    reply: &mut Reply,
    operation: Operation,
    event: &'static str,
) -> Result<()> {
    db.count_lookups(true);
    let (destination, limits) = (args.key()?, db.limits());
    let (members, _, aggregate) = combine(db, args, operation, false)?;
    let set = SortedSet::from_scored(&members, &limits).expect("a result holds no member twice");
    reply.count(members.len());
    match aggregate {
        // Older replicas do not know it.
        Aggregate::Count => store_as_result(db, destination, set, event),
        _ => db.store(destination, set, event),
    }
    Ok(())
}

const ZINTERCARD: Command =
    Command::new("zintercard", -3, zintercard).flags(&[ReadOnly]).keys(SOURCES).doc(
        "7.0.0",
        "numkeys key [key ...] [LIMIT limit]",
        "Counts the members that are in all of the sorted sets.",
    );

fn zintercard(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let operands = operands(db, args)?;
    reply.count(count_common(operands, parse_limit(args)?));
    Ok(())
}

type Scored<'a> = Vec<(Element<'a>, f64)>;

fn combine<'a>(
    db: &'a mut Keyspace,
    args: &mut Args,
    operation: Operation,
    may_pair: bool,
) -> Result<(Scored<'a>, Shape, Aggregate)> {
    let mut operands = operands(db, args)?;
    let (mut aggregate, mut shape) = (Aggregate::Sum, Shape::Names);
    while let Some(word) = args.keyword() {
        match &*word {
            b"WEIGHTS" if operation != Difference && args.remaining() >= operands.len() => {
                for operand in &mut operands {
                    let not_float = |_| Error::fixed("ERR weight value is not a float");
                    operand.weight = args.float().map_err(not_float)?;
                }
            }
            b"AGGREGATE" if operation != Difference => {
                aggregate = match args.keyword().as_deref() {
                    Some(b"SUM") => Aggregate::Sum,
                    Some(b"MIN") => Aggregate::Min,
                    Some(b"MAX") => Aggregate::Max,
                    Some(b"COUNT") => Aggregate::Count,
                    _ => return Err(Error::SYNTAX),
                }
            }
            b"WITHSCORES" if may_pair => shape = Shape::Pairs,
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok((operation.apply(operands, aggregate), shape, aggregate))
}

/// Reads `numkeys` and looks those keys up.
fn operands<'a>(db: &'a mut Keyspace, args: &mut Args) -> Result<Vec<Operand<'a>>> {
    let count @ 1.. = args.int()? else {
        let name = args[0].to_ascii_lowercase();
        return Err(Error::quoting("ERR at least 1 input key is needed for '", &name, "' command"));
    };
    let values = db.values(&args.keys(count as usize)?);
    let members = values.into_iter().map(|value| match value {
        None => Ok(Members::Missing),
        Some(ValueRef::Set(set)) => Ok(Members::Set(set)),
        Some(ValueRef::SortedSet(set)) => Ok(Members::Sorted(set)),
        Some(_) => Err(Error::WRONG_TYPE),
    });
    members.map(|members| members.map(Operand::new)).collect()
}
