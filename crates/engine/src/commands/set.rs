//! Set commands.

pub(super) mod algebra;
pub(super) mod combine;
pub(super) mod elements;

use self::elements::{Request, parse_pop_count, remove_each};
use super::prelude::*;
use super::scan::{Scanned, scan_collection};
use crate::data::types::set::Set;

pub const FAMILY: Family = Family { group: Group::Set, commands: &[COMMANDS, combine::COMMANDS] };

const COMMANDS: &[Command] =
    &[SADD, SREM, SMOVE, SCARD, SISMEMBER, SMISMEMBER, SMEMBERS, SPOP, SRANDMEMBER, SSCAN];

/// SPOP is logged as SREMs of at most this many members.
const MEMBERS_PER_EFFECT: usize = 1024;

const SADD: Command = Command::new("sadd", -3, sadd)
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::INSERT)])
    .doc("1.0.0", "key member [member ...]", "Adds members to a set.");

fn sadd(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let limits = db.limits();
    let mut set = db.edit_or_create::<Set>(args.key()?)?;
    set.prepare_for(&args[2], args.remaining(), &limits);
    let added = args.filter(|member| set.insert(member, &limits)).count();
    set.changed_by(added, "sadd");
    reply.count(added);
    Ok(())
}

const SREM: Command = Command::new("srem", -3, srem)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::DELETE)])
    .doc("1.0.0", "key member [member ...]", "Removes members from a set.");

fn srem(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    remove_each(db, args, reply, Set::remove, "srem")
}

const SMOVE: Command = Command::new("smove", 4, smove)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::TAKE), Keys::at(2, Access::INSERT)])
    .doc("1.0.0", "source destination member", "Moves a member from one set to another.");

fn smove(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (source, destination, member) = (args.key()?, args.key()?, args.bytes()?);
    let Some(is_member) = db.read::<Set>(source)?.map(|set| set.contains(member)) else {
        reply.int(0);
        return Ok(());
    };
    db.read::<Set>(destination)?;

    if is_member && source.bytes != destination.bytes {
        if let Some(mut set) = db.edit::<Set>(source)? {
            set.remove(member);
            set.changed("srem");
        }
        let limits = db.limits();
        let mut set = db.edit_or_create::<Set>(destination)?;
        if set.insert(member, &limits) {
            set.changed("sadd");
        }
    }
    reply.int(is_member.into());
    Ok(())
}

const SCARD: Command = Command::new("scard", 2, scard)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::INSPECT)])
    .doc("1.0.0", "key", "Counts the members of a set.");

fn scard(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.count(db.read::<Set>(args.key()?)?.map_or(0, Set::len));
    Ok(())
}

const SISMEMBER: Command = Command::new("sismember", 3, sismember)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::INSPECT)])
    .doc("1.0.0", "key member", "Tells whether a set has a member.");

fn sismember(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (set, member) = (db.read::<Set>(args.key()?)?, args.bytes()?);
    reply.int(set.is_some_and(|set| set.contains(member)).into());
    Ok(())
}

const SMISMEMBER: Command = Command::new("smismember", -3, smismember)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("6.2.0", "key member [member ...]", "Tells which of several members a set has.");

fn smismember(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let set = db.read::<Set>(args.key()?)?;
    reply.array(args.remaining());
    args.for_each(|member| reply.int(set.is_some_and(|set| set.contains(member)).into()));
    Ok(())
}

const SMEMBERS: Command = Command::new("smembers", 2, smembers)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("1.0.0", "key", "Returns all members of a set.");

fn smembers(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let set = db.read::<Set>(args.key()?)?;
    reply.set(set.map_or(0, Set::len));
    set.into_iter().flat_map(Set::iter).for_each(|member| reply.bulk(member));
    Ok(())
}

const SPOP: Command = Command::new("spop", -2, spop)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::TAKE)])
    .doc("1.0.0", "key [count]", "Takes random members from a set.");

fn spop(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, mut rng) = (args.key()?, db.rng());
    let count = parse_pop_count(args)?;
    let Some(mut set) = db.edit::<Set>(key)? else {
        if count.is_some() {
            reply.set(0)
        } else {
            reply.null()
        }
        return Ok(());
    };
    let taken = count.unwrap_or(1).min(set.len());
    if count.is_some() {
        reply.set(taken);
    }

    if count.is_some() && taken == set.len() {
        set.iter().for_each(|member| reply.bulk(member));
        set.changed_by(taken, "spop");
        set.discard();
        db.log_as(&[b"DEL", key.bytes]);
        return Ok(());
    }
    let (is_logging, mut members) = (set.is_logging(), Vec::new());
    for _ in 0..taken {
        set.pop(&mut rng, |member| {
            reply.bulk(member);
            members.extend(is_logging.then(|| member.to_vec()));
        });
    }
    set.changed_by(taken, "spop");
    for members in members.chunks(MEMBERS_PER_EFFECT) {
        let effect = [b"SREM", key.bytes].into_iter().chain(members.iter().map(Vec::as_slice));
        set.log_as(&effect.collect::<Vec<_>>());
    }
    Ok(())
}

const SRANDMEMBER: Command = Command::new("srandmember", -2, srandmember)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("1.0.0", "key [count]", "Returns random members of a set.");

fn srandmember(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, mut rng) = (args.key()?, db.rng());
    if args.remaining() > 1 {
        return Err(Error::SYNTAX);
    }
    if let Some((set, draw)) =
        Request::parse(args, "")?.begin(db.read(key)?, Set::heap_bytes, reply)?
    {
        set.draw(draw, &mut rng, |member| reply.bulk(member));
    }
    Ok(())
}

const SSCAN: Command =
    Command::new("sscan", -3, sscan).flags(&[ReadOnly]).keys(&[Keys::at(1, Access::READ)]).doc(
        "2.8.0",
        "key cursor [MATCH pattern] [COUNT count]",
        "Walks the members of a set, a few at a time.",
    );

fn sscan(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    scan_collection(db, args, reply, Scanned::Members, |set: &Set, page| {
        set.scan(page.cursor, page.count, |member| page.add(member, None))
    })
}
