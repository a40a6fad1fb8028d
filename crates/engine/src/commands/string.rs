//! Strings: reading and removing them.

mod compare;
mod edit;
mod increx;
mod lcs;
mod set;

use super::expire::{TimeUnit, expire_at, make_permanent};
use super::prelude::*;
use crate::data::value::Str;

pub const FAMILY: Family = Family {
    group: Group::String,
    commands: &[
        &[GET, MGET, GETDEL, GETEX, STRLEN, GETRANGE, SUBSTR, increx::INCREX, lcs::LCS],
        compare::COMMANDS,
        set::COMMANDS,
        edit::COMMANDS,
    ],
};

const GET: Command = Command::new("get", 2, get)
    .flags(&[ReadOnly, Fast, Fetches])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("1.0.0", "key", "Gives a key's string.");

fn get(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if db.reply_string(args.key()?, reply) { Ok(()) } else { Err(Error::WRONG_TYPE) }
}

const MGET: Command = Command::new("mget", -2, mget)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::range(1, -1, 1, Access::READ)])
    .scope(Scope::EachKey(Join::Array))
    .doc("1.0.0", "key [key ...]", "Gives the strings of several keys.");

fn mget(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    db.prefetch(args, 1);
    reply.array(args.remaining());
    while let Ok(key) = args.key() {
        if !db.reply_string(key, reply) {
            reply.null();
        }
    }
    Ok(())
}

const GETDEL: Command = Command::new("getdel", 2, getdel)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::TAKE)])
    .doc("6.2.0", "key", "Gives a key's string, and removes the key.");

fn getdel(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    db.count_lookups(true);
    let key = args.key()?;
    Str::reply(db.string(key)?, reply);
    if db.delete(key) {
        db.log_as(&[b"DEL", key.bytes]);
    }
    Ok(())
}

const GETEX: Command = Command::new("getex", -2, getex).flags(&[Write, Fast]).keys(&[Keys::at(1, Access::EXCHANGE)]).doc(
    "6.2.0",
    "key [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT unix-time-milliseconds|PERSIST]",
    "Gives a key's string, and sets or removes its deadline.",
);

fn getex(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    db.count_lookups(true);
    let key = args.key()?;
    let (mut time, mut persist) = (None, false);
    while let Some(keyword) = args.keyword() {
        match TimeUnit::of_option(&keyword) {
            Some(unit) if !persist && time.is_none_or(|(earlier, _)| earlier == unit) => {
                time = Some((unit, args.bytes()?))
            }
            None if *keyword == *b"PERSIST" && time.is_none() => persist = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    let now = db.now();
    let Some(string) = db.string(key)? else {
        reply.null();
        return Ok(());
    };
    let deadline = time.map(|(unit, time)| set::deadline(unit, time, now, args)).transpose()?;
    Str::reply(Some(string), reply);
    if let Some(deadline) = deadline {
        expire_at(db, key, deadline);
    } else if persist {
        make_permanent(db, key);
    }
    Ok(())
}

const STRLEN: Command = Command::new("strlen", 2, strlen)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::INSPECT)])
    .doc("2.2.0", "key", "Gives the length of a key's string.");

fn strlen(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.count(db.string(args.key()?)?.map_or(0, |string| string.len()));
    Ok(())
}

const GETRANGE: Command = Command::new("getrange", 4, getrange)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("2.4.0", "key start end", "Gives part of a key's string.");
const SUBSTR: Command = Command::new("substr", 4, getrange)
    .flags(&[ReadOnly])
    .keys(GETRANGE.keys)
    .doc("1.0.0", "key start end", "The old name of GETRANGE.");

fn getrange(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, start, end) = (args.key()?, args.int()?, args.int()?);
    let string = db.string(key)?;
    let bytes = string.as_deref().filter(|_| !(end < start && start < 0)).unwrap_or_default();
    let offset =
        |index: i64| (if index < 0 { index + bytes.len() as i64 } else { index }).max(0) as usize;
    reply.bulk(bytes.get(offset(start)..bytes.len().min(offset(end) + 1)).unwrap_or_default());
    Ok(())
}
