//! Hash commands. The view removes fields that are due, so none is ever seen here.

mod combined;
mod deadlines;

use shardwell_resp::parse_int;

use super::long_double::LongDouble;
use super::prelude::*;
use super::scan::{Scanned, scan_collection};
use super::set::elements::{Request, Shape, remove_each};
use crate::data::types::hash::Hash;

pub const FAMILY: Family =
    Family { group: Group::Hash, commands: &[COMMANDS, deadlines::COMMANDS, combined::COMMANDS] };

const COMMANDS: &[Command] = &[
    HSET,
    HMSET,
    HSETNX,
    HGET,
    HMGET,
    HDEL,
    HLEN,
    HSTRLEN,
    HEXISTS,
    HINCRBY,
    HINCRBYFLOAT,
    HGETALL,
    HKEYS,
    HVALS,
    HRANDFIELD,
    HSCAN,
];

const HSET: Command = Command::new("hset", -4, hset)
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::UPDATE)])
    .doc(
        "2.0.0",
        "key field value [field value ...]",
        "Sets fields of a hash, and counts the new ones.",
    );

fn hset(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.count(set_fields(db, args, "hset")?);
    Ok(())
}

const HMSET: Command = Command::new("hmset", -4, hmset)
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::UPDATE)])
    .doc("2.0.0", "key field value [field value ...]", "Sets fields of a hash.");

fn hmset(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    set_fields(db, args, "hmset")?;
    reply.ok();
    Ok(())
}

fn set_fields(db: &mut Keyspace, args: &mut Args, name: &str) -> Result<usize> {
    let (key, limits) = (args.key()?, db.limits());
    if args.remaining() % 2 == 1 {
        return Err(Error::arity(name));
    }
    let mut hash = db.edit_or_create::<Hash>(key)?;
    let mut added = 0;
    let fields = args.clone().step_by(2);
    hash.prepare_for(fields.len(), &limits);
    while let (Some(field), Some(value)) = (args.next(), args.next()) {
        added += usize::from(hash.insert(field, value, &limits));
    }
    hash.fields_changed(fields, "hset");
    Ok(added)
}

const HSETNX: Command = Command::new("hsetnx", 4, hsetnx)
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::INSERT)])
    .doc("2.0.0", "key field value", "Sets a field of a hash unless it exists.");

fn hsetnx(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, field, value, limits) = (args.key()?, args.bytes()?, args.bytes()?, db.limits());
    let mut hash = db.edit_or_create::<Hash>(key)?;
    let is_new = hash.get(field).is_none();
    if is_new {
        hash.insert(field, value, &limits);
        hash.fields_changed([field], "hset");
    }
    reply.int(is_new.into());
    Ok(())
}

const HGET: Command = Command::new("hget", 3, hget)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("2.0.0", "key field", "Returns the value of a field.");

fn hget(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (hash, field) = (db.read::<Hash>(args.key()?)?, args.bytes()?);
    reply.bulk_or_null(hash.and_then(|hash| hash.get(field)));
    Ok(())
}

const HMGET: Command = Command::new("hmget", -3, hmget)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("2.0.0", "key field [field ...]", "Returns the values of several fields.");

fn hmget(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let hash = db.read::<Hash>(args.key()?)?;
    reply.array(args.remaining());
    args.for_each(|field| reply.bulk_or_null(hash.and_then(|hash| hash.get(field))));
    Ok(())
}

const HDEL: Command = Command::new("hdel", -3, hdel)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::DELETE)])
    .doc("2.0.0", "key field [field ...]", "Removes fields from a hash.");

fn hdel(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if !db.notifies_fields() {
        return remove_each(db, args, reply, Hash::remove, "hdel");
    }
    let mut removed = Vec::new();
    if let Some(mut hash) = db.edit::<Hash>(args.key()?)? {
        removed.extend(args.filter(|field| hash.remove(field)));
        hash.fields_changed(&removed, "hdel");
    }
    reply.count(removed.len());
    Ok(())
}

const HLEN: Command = Command::new("hlen", 2, hlen)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::INSPECT)])
    .doc("2.0.0", "key", "Counts the fields of a hash.");

fn hlen(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.count(db.read::<Hash>(args.key()?)?.map_or(0, Hash::len));
    Ok(())
}

const HSTRLEN: Command = Command::new("hstrlen", 3, hstrlen)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::INSPECT)])
    .doc("3.2.0", "key field", "Returns the length of a field's value.");

fn hstrlen(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (hash, field) = (db.read::<Hash>(args.key()?)?, args.bytes()?);
    reply.count(hash.and_then(|hash| hash.get(field)).map_or(0, |value| value.len()));
    Ok(())
}

const HEXISTS: Command = Command::new("hexists", 3, hexists)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::INSPECT)])
    .doc("2.0.0", "key field", "Tells whether a hash has a field.");

fn hexists(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (hash, field) = (db.read::<Hash>(args.key()?)?, args.bytes()?);
    reply.int(hash.is_some_and(|hash| hash.get(field).is_some()).into());
    Ok(())
}

const HINCRBY: Command = Command::new("hincrby", 4, hincrby)
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::EXCHANGE)])
    .doc("2.0.0", "key field increment", "Adds an integer to a field, which starts at zero.");

fn hincrby(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, field, increment, limits) = (args.key()?, args.bytes()?, args.int()?, db.limits());
    let mut hash = db.edit_or_create::<Hash>(key)?;
    let current = hash.get(field).map_or(Some(0), |value| parse_int(&value));
    let current = current.ok_or(Error::fixed("ERR hash value is not an integer"))?;
    let sum = current.checked_add(increment).ok_or(Error::OVERFLOW)?;

    hash.insert_keeping_deadline(field, itoa::Buffer::new().format(sum).as_bytes(), &limits);
    hash.fields_changed([field], "hincrby");
    reply.int(sum);
    Ok(())
}

const HINCRBYFLOAT: Command = Command::new("hincrbyfloat", 4, hincrbyfloat)
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::EXCHANGE)])
    .doc("2.6.0", "key field increment", "Adds a number to a field, which starts at zero.");

fn hincrbyfloat(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, field, limits) = (args.key()?, args.bytes()?, db.limits());
    let increment = LongDouble::parse(args.bytes()?).ok_or(Error::NOT_FLOAT)?;
    if !increment.is_finite() {
        return Err(Error::fixed("ERR value is NaN or Infinity"));
    }
    let mut hash = db.edit_or_create::<Hash>(key)?;
    let current = LongDouble::parse(hash.get(field).as_deref().unwrap_or(b"0"));
    let current = current.ok_or(Error::fixed("ERR hash value is not a float"))?;
    let sum = (current + increment).counter_text()?;

    hash.insert_keeping_deadline(field, sum.as_bytes(), &limits);
    hash.fields_changed([field], "hincrbyfloat");
    let deadline = hash.deadline(field);
    drop(hash);
    db.log_as(&[b"HSET", key.bytes, field, sum.as_bytes()]);
    if let Some(deadline) = deadline {
        deadlines::Fate::ExpireAt(deadline).log(db, key, &[field]);
    }
    reply.bulk(sum);
    Ok(())
}

const HGETALL: Command = Command::new("hgetall", 2, hgetall)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("2.0.0", "key", "Returns all fields of a hash with their values.");

fn hgetall(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let hash = db.read::<Hash>(args.key()?)?;
    reply.map(hash.map_or(0, Hash::len));
    for (field, value) in hash.into_iter().flat_map(Hash::iter) {
        reply.bulk(field);
        reply.bulk(value);
    }
    Ok(())
}

const HKEYS: Command = Command::new("hkeys", 2, hkeys)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("2.0.0", "key", "Returns all fields of a hash.");

fn hkeys(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let hash = db.read::<Hash>(args.key()?)?;
    reply.array(hash.map_or(0, Hash::len));
    hash.into_iter().flat_map(Hash::iter).for_each(|(field, _)| reply.bulk(field));
    Ok(())
}

const HVALS: Command = Command::new("hvals", 2, hvals)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("2.0.0", "key", "Returns all values of a hash.");

fn hvals(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let hash = db.read::<Hash>(args.key()?)?;
    reply.array(hash.map_or(0, Hash::len));
    hash.into_iter().flat_map(Hash::iter).for_each(|(_, value)| reply.bulk(value));
    Ok(())
}

const HRANDFIELD: Command = Command::new("hrandfield", -2, hrandfield)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("6.2.0", "key [count [WITHVALUES]]", "Returns random fields of a hash.");

fn hrandfield(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, mut rng) = (args.key()?, db.rng());
    let request = Request::parse(args, "WITHVALUES")?;
    let bytes = |hash: &Hash| match request.shape {
        Shape::Names => hash.iter().map(|(field, _)| field.len()).sum(),
        _ => hash.heap_bytes(),
    };
    if let Some((hash, draw)) = request.begin(db.read(key)?, bytes, reply)? {
        hash.draw(draw, &mut rng, |field, value| {
            request.shape.write(reply, field, |reply| reply.bulk(value));
        });
    }
    Ok(())
}

const HSCAN: Command =
    Command::new("hscan", -3, hscan).flags(&[ReadOnly]).keys(&[Keys::at(1, Access::READ)]).doc(
        "2.8.0",
        "key cursor [MATCH pattern] [COUNT count] [NOVALUES]",
        "Walks the fields of a hash, a few at a time.",
    );

fn hscan(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    scan_collection(db, args, reply, Scanned::Hash, |hash: &Hash, page| {
        hash.scan(page.cursor, page.count, |field, value| page.add(field, Some(value)))
    })
}
