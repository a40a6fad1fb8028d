//! The commands that combine sets.

use super::algebra::Operation::{self, Difference, Intersection, Union};
use super::algebra::{Aggregate, Members, Operand, count_common};
use crate::commands::prelude::*;
use crate::data::types::set::Set;
use crate::exec::command::Handler;

pub const COMMANDS: &[Command] =
    &[SUNION, SINTER, SDIFF, SUNIONSTORE, SINTERSTORE, SDIFFSTORE, SINTERCARD];

const SOURCES: &[Keys] = &[Keys::range(1, -1, 1, Access::READ)];
const TARGET_AND_SOURCES: &[Keys] =
    &[Keys::at(1, Access::OVERWRITE), Keys::range(2, -1, 1, Access::READ)];

const fn reader(name: &'static str, run: Handler) -> Command {
    Command::new(name, -2, run).flags(&[ReadOnly]).keys(SOURCES)
}

const SUNION: Command = reader("sunion", |db, args, reply| show(db, args, reply, Union)).doc(
    "1.0.0",
    "key [key ...]",
    "Returns the members that are in any of the sets.",
);

const SINTER: Command = reader("sinter", |db, args, reply| show(db, args, reply, Intersection))
    .doc("1.0.0", "key [key ...]", "Returns the members that are in all of the sets.");

const SDIFF: Command = reader("sdiff", |db, args, reply| show(db, args, reply, Difference)).doc(
    "1.0.0",
    "key [key ...]",
    "Returns the members that are only in the first set.",
);

fn show(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, operation: Operation) -> Result<()> {
    let members = operation.apply(operands(db, &args.keys(args.remaining())?)?, Aggregate::Sum);
    reply.set(members.len());
    members.into_iter().for_each(|(member, _)| reply.bulk(member.item()));
    Ok(())
}

const fn storer(name: &'static str, run: Handler) -> Command {
    Command::new(name, -3, run).flags(&[Write, DenyOom]).keys(TARGET_AND_SOURCES)
}

const SUNIONSTORE: Command =
    storer("sunionstore", |db, args, reply| store(db, args, reply, Union, "sunionstore")).doc(
        "1.0.0",
        "destination key [key ...]",
        "Stores the members that are in any of the sets.",
    );

const SINTERSTORE: Command =
    storer("sinterstore", |db, args, reply| store(db, args, reply, Intersection, "sinterstore"))
        .doc(
            "1.0.0",
            "destination key [key ...]",
            "Stores the members that are in all of the sets.",
        );

const SDIFFSTORE: Command =
    storer("sdiffstore", |db, args, reply| store(db, args, reply, Difference, "sdiffstore")).doc(
        "1.0.0",
        "destination key [key ...]",
        "Stores the members that are only in the first set.",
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
    let members = operation.apply(operands(db, &args.keys(args.remaining())?)?, Aggregate::Sum);
    let members: Vec<_> = members.into_iter().map(|(member, _)| member).collect();
    let set = Set::from_elements(&members, &limits).expect("a result holds no member twice");
    reply.count(members.len());
    db.store(destination, set, event);
    Ok(())
}

const SINTERCARD: Command = Command::new("sintercard", -3, sintercard)
    .flags(&[ReadOnly])
    .keys(&[Keys::counted(1, Access::READ)])
    .doc(
        "7.0.0",
        "numkeys key [key ...] [LIMIT limit]",
        "Counts the members that are in all of the sets.",
    );

fn sintercard(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let count = args.at_least(1, Error::fixed("ERR numkeys should be greater than 0"))?;
    let too_many = Error::fixed("ERR Number of keys can't be greater than number of args");
    let keys = args.keys(count).map_err(|_| too_many)?;
    let limit = parse_limit(args)?;
    reply.count(count_common(operands(db, &keys)?, limit));
    Ok(())
}

/// The options of SINTERCARD and ZINTERCARD.
pub fn parse_limit(args: &mut Args) -> Result<usize> {
    let mut limit = 0;
    while args.eat("LIMIT") {
        limit = args.at_least(0, Error::fixed("ERR LIMIT can't be negative"))?;
    }
    args.end().map(|()| limit)
}

fn operands<'a>(db: &'a mut Keyspace, keys: &[Key]) -> Result<Vec<Operand<'a>>> {
    let sets = db.read_many::<Set>(keys)?.into_iter();
    Ok(sets.map(|set| Operand::new(set.map_or(Members::Missing, Members::Set))).collect())
}
