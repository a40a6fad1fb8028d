//! Commands that edit a string. They keep its TTL.

use crate::commands::long_double::LongDouble;
use crate::commands::prelude::*;
use crate::data::value::{Value, ValueRef};
use crate::exec::command::Handler;
use shardwell_resp::parse_int;

pub const COMMANDS: &[Command] = &[INCR, DECR, INCRBY, DECRBY, INCRBYFLOAT, APPEND, SETRANGE];

const fn counter(name: &'static str, arity: i32, run: Handler) -> Command {
    Command::new(name, arity, run)
        .flags(&[Write, DenyOom, Fast])
        .keys(&const { [Keys::at(1, Access::EXCHANGE)] })
}

const INCR: Command = counter("incr", 2, |db, args, reply| add(db, args.key()?, 1, reply)).doc(
    "1.0.0",
    "key",
    "Adds one to a counter.",
);
const DECR: Command = counter("decr", 2, |db, args, reply| add(db, args.key()?, -1, reply)).doc(
    "1.0.0",
    "key",
    "Takes one from a counter.",
);
const INCRBY: Command =
    counter("incrby", 3, |db, args, reply| add(db, args.key()?, args.int()?, reply)).doc(
        "1.0.0",
        "key increment",
        "Adds an integer to a counter.",
    );
const DECRBY: Command =
    counter("decrby", 3, decrby).doc("1.0.0", "key decrement", "Takes an integer from a counter.");

fn decrby(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    add(
        db,
        args.key()?,
        args.int()?.checked_neg().ok_or(Error::fixed("ERR decrement would overflow"))?,
        reply,
    )
}

/// A missing key counts as zero.
fn add(db: &mut Keyspace, key: Key, increment: i64, reply: &mut Reply) -> Result<()> {
    let sum = db.set_int(key, |value| {
        let current = match value {
            None => 0,
            Some(ValueRef::Int(int)) => int,
            Some(value) => {
                parse_int(&value.as_string().ok_or(Error::WRONG_TYPE)?).ok_or(Error::NOT_INTEGER)?
            }
        };
        current.checked_add(increment).ok_or(Error::OVERFLOW)
    })?;
    db.notify(Class::String, "incrby", key);
    reply.int(sum);
    Ok(())
}

const INCRBYFLOAT: Command = counter("incrbyfloat", 3, incrbyfloat).doc(
    "2.6.0",
    "key increment",
    "Adds a number with a fraction to a counter.",
);

fn incrbyfloat(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, increment) = (args.key()?, args.bytes()?);
    let current =
        db.string(key)?.map_or(Some(LongDouble::default()), |text| LongDouble::parse(&text));
    let (current, increment) = current.zip(LongDouble::parse(increment)).ok_or(Error::NOT_FLOAT)?;
    let sum = (current + increment).counter_text()?;
    db.set_string(key, Value::Text(sum.as_bytes().into()), Ttl::Keep, "incrbyfloat");
    db.log_as(&[b"SET", key.bytes, sum.as_bytes(), b"KEEPTTL"]);
    reply.bulk(sum);
    Ok(())
}

const APPEND: Command = Command::new("append", 3, append)
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::INSERT)])
    .doc("2.0.0", "key value", "Adds bytes to the end of a key's string.");

fn append(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, bytes) = (args.key()?, args.bytes()?);
    match db.string(key)?.map(|string| string.len()) {
        Some(len) => reply.count(write_at(db, key, len, bytes, "append")?),
        None => {
            db.set_string(key, Value::string(bytes), Ttl::Keep, "append");
            reply.count(bytes.len());
        }
    }
    Ok(())
}

const SETRANGE: Command = Command::new("setrange", 4, setrange)
    .flags(&[Write, DenyOom])
    .keys(&[Keys::at(1, Access::UPDATE)])
    .doc(
        "2.2.0",
        "key offset value",
        "Overwrites part of a key's string, padding it with zeros if need be.",
    );

fn setrange(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, offset, bytes) = (args.key()?, args.int()?, args.bytes()?);
    let offset = usize::try_from(offset).or(Err(Error::fixed("ERR offset is out of range")))?;
    let len = db.string(key)?.map_or(0, |string| string.len());
    reply.count(if bytes.is_empty() { len } else { write_at(db, key, offset, bytes, "setrange")? });
    Ok(())
}

/// Returns the string's new length.
fn write_at(
    db: &mut Keyspace,
    key: Key,
    offset: usize,
    bytes: &[u8],
    event: &'static str,
) -> Result<usize> {
    let end = offset + bytes.len();
    if end > db.limits().proto_max_bulk_len && !db.is_replay() {
        return Err(Error::STRING_TOO_LONG);
    }
    let mut string = db.edit_string(key)?;
    string.overwrite(offset..end)[offset..end].copy_from_slice(bytes);
    string.changed(event);
    Ok(string.len())
}
