//! Commands that replace a string. They drop its TTL unless told otherwise.

use super::compare::Comparison;
use crate::commands::expire::{TimeUnit, expire_at_once, invalid_time};
use crate::commands::prelude::*;
use crate::data::args::Keyword;
use crate::data::value::{Str, Type, Value};
use shardwell_resp::parse_int;

pub const COMMANDS: &[Command] = &[SET, SETNX, SETEX, PSETEX, GETSET, MSET, MSETNX, MSETEX];

/// The deadline for a time that must be positive.
#[inline]
pub fn deadline(unit: TimeUnit, time: &[u8], now: i64, args: &Args) -> Result<i64> {
    let Some(time) = parse_int(time) else { return Err(Error::NOT_INTEGER) };
    unit.deadline(time, now).filter(|_| time > 0).ok_or_else(|| invalid_time(args))
}

#[inline(always)]
fn write(db: &mut Keyspace, key: Key, value: &[u8], ttl: Ttl) {
    if let Ttl::At(deadline) = ttl
        && db.is_past(deadline)
    {
        return expire_at_once(db, key);
    }
    db.notify_overwrite(key, Type::String);
    db.set_string(key, Value::string(value), ttl, "set");
    if let Ttl::At(_) = ttl {
        db.notify(Class::Generic, "expire", key);
    }
    log_write(db, key, value, ttl);
}

/// A TTL is logged as a deadline, and a condition not at all, so that a replay does the same.
#[inline]
pub fn log_write(db: &mut Keyspace, key: Key, value: &[u8], ttl: Ttl) {
    match ttl {
        _ if !db.is_logging() => {}
        Ttl::Clear => db.log_as(&[b"SET", key.bytes, value]),
        Ttl::Keep => db.log_as(&[b"SET", key.bytes, value, b"KEEPTTL"]),
        Ttl::At(deadline) => db.log_as(&[
            b"SET",
            key.bytes,
            value,
            b"PXAT",
            itoa::Buffer::new().format(deadline).as_bytes(),
        ]),
    }
}

struct Options<'a> {
    /// XX or NX.
    must_exist: Option<bool>,
    comparison: Option<(Comparison, &'a [u8])>,
    get: bool,
    ttl: Ttl,
}

impl<'a> Options<'a> {
    #[inline(always)]
    fn parse(args: &mut Args<'a>, db: &Keyspace) -> Result<Self> {
        let (mut options, mut time) =
            (Self { must_exist: None, comparison: None, get: false, ttl: Ttl::Clear }, None);
        while let Some(keyword) = args.keyword() {
            match (&*keyword, TimeUnit::of_option(&keyword)) {
                (_, Some(unit))
                    if options.ttl != Ttl::Keep
                        && time.is_none_or(|(earlier, _)| earlier == unit) =>
                {
                    time = Some((unit, args.bytes()?));
                }
                (b"NX", _) if options.must_exist != Some(true) => options.must_exist = Some(false),
                (b"XX", _) if options.must_exist != Some(false) => options.must_exist = Some(true),
                (b"GET", _) => options.get = true,
                (b"KEEPTTL", _) if time.is_none() => options.ttl = Ttl::Keep,
                (word, _)
                    if let Some(comparison) = Comparison::of_option(word)
                        && options.must_exist.is_none()
                        && options.comparison.is_none_or(|(earlier, _)| earlier == comparison) =>
                {
                    options.comparison = Some((comparison, args.bytes()?));
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        if let Some((unit, time)) = time {
            options.ttl = Ttl::At(deadline(unit, time, db.now(), args)?);
        }
        Ok(options)
    }
}

const SET: Command = Command::new("set", -3, set).flags(&[Write, DenyOom, Brief]).keys(&[Keys::at(1, Access::EXCHANGE).narrowed_by(set_access)]).doc(
    "1.0.0",
    "key value [NX|XX|IFEQ value|IFNE value|IFDEQ digest|IFDNE digest] [GET] [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT unix-time-milliseconds|KEEPTTL]",
    "Gives a key a string, whatever it held.",
);

fn set_access(args: &Args) -> Access {
    let options = || args.whole().skip(3).map(Keyword::new);
    if options().any(|option| *option == *b"GET") {
        Access::EXCHANGE
    } else if options().any(|option| Comparison::of_option(&option).is_some()) {
        Access::UPDATE
    } else {
        Access::OVERWRITE
    }
}

/// The usual SETs have no option, or a good EX or PX, and are spared the search for keywords.
#[inline(always)]
fn sole_ttl(args: &Args, now: i64) -> Option<Ttl> {
    let unit = match (args.remaining(), args.peek()) {
        (0, _) => return Some(Ttl::Clear),
        (2, Some(b"EX" | b"ex")) => TimeUnit::Seconds,
        (2, Some(b"PX" | b"px")) => TimeUnit::Millis,
        _ => return None,
    };
    unit.deadline(parse_int(&args[4]).filter(|time| *time > 0)?, now).map(Ttl::At)
}

fn set(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, value) = (args.key()?, args.bytes()?);
    if let Some(ttl) = sole_ttl(args, db.now()) {
        write(db, key, value, ttl);
        reply.ok();
        return Ok(());
    }
    let options = Options::parse(args, db)?;
    let mut applies = options.must_exist.is_none_or(|must_exist| db.exists(key) == must_exist);
    // A primary passes a comparison on only if it held.
    if let Some((comparison, operand)) = options.comparison.filter(|_| applies && !db.is_replay()) {
        let holds = db.string(key)?.map(|string| comparison.holds(&string, operand));
        applies = holds.unwrap_or(Ok(!comparison.wants_equal))?;
    }
    if options.get {
        db.count_lookups(true);
        Str::reply(db.string(key)?, reply);
        db.count_lookups(false);
    }
    if applies {
        write(db, key, value, options.ttl);
    }
    match (options.get, applies) {
        (true, _) => {}
        (false, true) => reply.ok(),
        (false, false) => reply.null(),
    }
    Ok(())
}

const SETNX: Command = Command::new("setnx", 3, setnx)
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::CREATE)])
    .doc("1.0.0", "key value", "Gives a key a string, if the key is missing.");

fn setnx(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, value) = (args.key()?, args.bytes()?);
    let is_missing = !db.exists(key);
    if is_missing {
        write(db, key, value, Ttl::Clear);
    }
    reply.int(is_missing.into());
    Ok(())
}

const SETEX: Command =
    Command::new("setex", 4, |db, args, reply| setex(db, args, reply, TimeUnit::Seconds))
        .flags(&[Write, DenyOom, Brief])
        .keys(&[Keys::at(1, Access::OVERWRITE)])
        .doc("2.0.0", "key seconds value", "Gives a key a string that expires after some seconds.");
const PSETEX: Command =
    Command::new("psetex", 4, |db, args, reply| setex(db, args, reply, TimeUnit::Millis))
        .flags(&[Write, DenyOom, Brief])
        .keys(SETEX.keys)
        .doc(
            "2.6.0",
            "key milliseconds value",
            "Gives a key a string that expires after some milliseconds.",
        );

fn setex(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, unit: TimeUnit) -> Result<()> {
    let (key, time, value) = (args.key()?, args.bytes()?, args.bytes()?);
    write(db, key, value, Ttl::At(deadline(unit, time, db.now(), args)?));
    reply.ok();
    Ok(())
}

const GETSET: Command = Command::new("getset", 3, getset)
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::EXCHANGE)])
    .doc("1.0.0", "key value", "Replaces a key's string, and gives the old one.");

fn getset(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    db.count_lookups(true);
    let (key, value) = (args.key()?, args.bytes()?);
    Str::reply(db.string(key)?, reply);
    write(db, key, value, Ttl::Clear);
    Ok(())
}

const MSET: Command = Command::new("mset", -3, mset)
    .flags(&[Write, DenyOom, Brief])
    .keys(&[Keys::range(1, -1, 2, Access::OVERWRITE)])
    .scope(Scope::EachKey(Join::Same))
    .doc("1.0.1", "key value [key value ...]", "Gives several keys strings, in one step.");

fn mset(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.remaining() % 2 == 1 {
        return Err(Error::arity("mset"));
    }
    set_pairs(db, args);
    reply.ok();
    Ok(())
}

fn set_pairs(db: &mut Keyspace, args: &mut Args) {
    db.prefetch(args, 2);
    while let (Ok(key), Some(value)) = (args.key(), args.next()) {
        db.notify_overwrite(key, Type::String);
        db.set_string(key, Value::string(value), Ttl::Clear, "set");
    }
}

const MSETNX: Command = Command::new("msetnx", -3, msetnx)
    .flags(&[Write, DenyOom])
    .keys(&[Keys::range(1, -1, 2, Access::CREATE)])
    .doc(
        "1.0.1",
        "key value [key value ...]",
        "Gives several keys strings, if all of them are missing.",
    );

fn msetnx(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.remaining() % 2 == 1 {
        return Err(Error::arity("msetnx"));
    }
    let all_missing = args.clone().step_by(2).all(|key| !db.exists(args.key_from(key)));
    if all_missing {
        set_pairs(db, args);
    }
    reply.int(all_missing.into());
    Ok(())
}

const MSETEX: Command = Command::new("msetex", -4, msetex).flags(&[Write, DenyOom]).keys(&[Keys::found_by(msetex_keys, Access::OVERWRITE)]).doc(
    "8.4.0",
    "numkeys key value [key value ...] [NX|XX] [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT unix-time-milliseconds|KEEPTTL]",
    "Gives several keys strings and one deadline, in one step.",
);

fn msetex_keys(args: &Args, visit: &mut dyn FnMut(usize)) -> bool {
    let pairs = parse_int(&args[1])
        .and_then(|pairs| usize::try_from(pairs).ok())
        .filter(|pairs| *pairs <= (args.total() - 2) / 2);
    pairs.inspect(|pairs| (0..*pairs).for_each(|pair| visit(2 + 2 * pair))).is_some()
}

fn msetex(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let count = args.int().ok().filter(|count| (1..=i32::MAX.into()).contains(count));
    let count = count.ok_or(Error::fixed("ERR invalid numkeys value"))? as usize;
    if count > args.remaining() / 2 {
        return Err(Error::fixed("ERR wrong number of key-value pairs"));
    }
    let pairs: Vec<_> =
        (0..count).map(|_| Ok((args.key()?, args.bytes()?))).collect::<Result<_>>()?;
    let options = Some(Options::parse(args, db)?)
        .filter(|it| !it.get && it.comparison.is_none())
        .ok_or(Error::SYNTAX)?;
    let applies = options
        .must_exist
        .is_none_or(|must_exist| pairs.iter().all(|(key, _)| db.exists(*key) == must_exist));
    for (key, value) in pairs.into_iter().filter(|_| applies) {
        if let Ttl::At(_) = options.ttl {
            // Redis sends these two in the opposite order to SET's.
            db.notify_overwrite(key, Type::String);
            db.set(key, Value::string(value), options.ttl);
            db.notify(Class::Generic, "expire", key);
            db.notify(Class::String, "set", key);
            log_write(db, key, value, options.ttl);
        } else {
            write(db, key, value, options.ttl);
        }
    }
    reply.int(applies.into());
    Ok(())
}
