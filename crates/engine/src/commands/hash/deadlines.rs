//! Deadlines on the fields of a hash.
//!
//! Invariant: what is logged names an absolute time and only the fields that changed, so replaying
//! it later needs neither the clock nor the condition.

use crate::commands::expire::TimeUnit::{self, Millis, Seconds, UnixMillis, UnixSeconds};
use crate::commands::expire::invalid_time;
use crate::commands::prelude::*;
use crate::data::types::hash::Hash;
use crate::exec::command::Handler;

pub const COMMANDS: &[Command] =
    &[HEXPIRE, HPEXPIRE, HEXPIREAT, HPEXPIREAT, HTTL, HPTTL, HEXPIRETIME, HPEXPIRETIME, HPERSIST];

const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const NOT_MET: i64 = 0;
const DONE: i64 = 1;
const DELETED: i64 = 2;

pub const BAD_COUNT: Error = Error::fixed("ERR Number of fields must be a positive integer");

/// Redis's latest deadline, in the year 4199. A Valkey primary may send any.
const MAX_DEADLINE: i64 = (1 << 46) - 1;

pub fn parse_deadline(args: &mut Args, unit: TimeUnit, db: &Keyspace) -> Result<i64> {
    let time @ 0.. = args.int()? else {
        return Err(Error::fixed("ERR invalid expire time, must be >= 0"));
    };
    unit.deadline(time, db.now())
        .filter(|&at| at <= MAX_DEADLINE || db.is_replay())
        .ok_or_else(|| invalid_time(args))
}

/// Reads `FIELDS numfields`, which must be followed by just that many arguments.
pub fn expect_fields(args: &mut Args, bad_count: Error) -> Result<()> {
    if !args.eat("FIELDS") {
        return Err(Error::fixed(
            "ERR Mandatory argument FIELDS is missing or not at the right position",
        ));
    }
    if args.at_least(1, bad_count)? != args.remaining() {
        return Err(Error::fixed(
            "ERR The `numfields` parameter must match the number of arguments",
        ));
    }
    Ok(())
}

/// A change to the lifetime of fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Persist,
    ExpireAt(i64),
    Delete,
}

impl Fate {
    pub fn at(deadline: i64, db: &Keyspace) -> Self {
        if db.is_past(deadline) { Self::Delete } else { Self::ExpireAt(deadline) }
    }

    /// Shows `choose` the hash and each field in turn, and applies itself to those chosen.
    pub fn apply<'a>(
        self,
        db: &mut Keyspace,
        key: Key,
        fields: impl Iterator<Item = &'a [u8]>,
        mut choose: impl FnMut(&Hash, &[u8]) -> bool,
    ) -> Result<()> {
        let Some(mut hash) = db.edit::<Hash>(key)? else {
            fields.for_each(|field| _ = choose(&Hash::default(), field));
            return Ok(());
        };
        let changed: Vec<_> =
            fields.filter(|field| choose(&hash, field) && self.befall(&mut hash, field)).collect();
        if changed.is_empty() {
            return Ok(());
        }
        hash.fields_changed(&changed, self.event());
        drop(hash);
        self.log(db, key, &changed);
        Ok(())
    }

    /// Returns whether that changed anything. The field must exist.
    fn befall(self, hash: &mut Hash, field: &[u8]) -> bool {
        match self {
            Self::Persist => hash.clear_deadline(field),
            Self::Delete => hash.remove(field),
            Self::ExpireAt(deadline) => {
                hash.set_deadline(field, deadline);
                true
            }
        }
    }

    fn event(self) -> &'static str {
        match self {
            Self::Persist => "hpersist",
            Self::ExpireAt(_) => "hexpire",
            Self::Delete => "hdel",
        }
    }

    pub fn log(self, db: &mut Keyspace, key: Key, fields: &[&[u8]]) {
        let (mut count, mut time) = (itoa::Buffer::new(), itoa::Buffer::new());
        let count = count.format(fields.len()).as_bytes();
        let head: &[&[u8]] = match self {
            Self::Persist => &[b"HPERSIST", key.bytes, b"FIELDS", count],
            Self::ExpireAt(deadline) => {
                &[b"HPEXPIREAT", key.bytes, time.format(deadline).as_bytes(), b"FIELDS", count]
            }
            Self::Delete => &[b"HDEL", key.bytes],
        };
        db.log_as(&[head, fields].concat());
    }
}

const fn setter(name: &'static str, run: Handler) -> Command {
    Command::new(name, -6, run).flags(&[Write, Fast]).keys(&const { [Keys::at(1, Access::UPDATE)] })
}

const HEXPIRE: Command = setter("hexpire", |db, args, reply| expire(db, args, reply, Seconds)).doc(
    "7.4.0",
    "key seconds [NX|XX|GT|LT] FIELDS numfields field [field ...]",
    "Gives fields a time to live in seconds.",
);

const HPEXPIRE: Command = setter("hpexpire", |db, args, reply| expire(db, args, reply, Millis))
    .doc(
        "7.4.0",
        "key milliseconds [NX|XX|GT|LT] FIELDS numfields field [field ...]",
        "Gives fields a time to live in milliseconds.",
    );

const HEXPIREAT: Command =
    setter("hexpireat", |db, args, reply| expire(db, args, reply, UnixSeconds)).doc(
        "7.4.0",
        "key unix-time-seconds [NX|XX|GT|LT] FIELDS numfields field [field ...]",
        "Gives fields a deadline in Unix seconds.",
    );

const HPEXPIREAT: Command =
    setter("hpexpireat", |db, args, reply| expire(db, args, reply, UnixMillis)).doc(
        "7.4.0",
        "key unix-time-milliseconds [NX|XX|GT|LT] FIELDS numfields field [field ...]",
        "Gives fields a deadline in Unix milliseconds.",
    );

fn expire(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, unit: TimeUnit) -> Result<()> {
    let key = args.key()?;
    db.read::<Hash>(key)?;
    let new = parse_deadline(args, unit, db)?;
    let (conditions, fields) = conditions_and_fields(args)?;
    // A Valkey primary may send several.
    if conditions.len() > 1 && !db.is_replay() {
        return Err(Error::fixed("ERR Multiple condition flags specified"));
    }

    let fate = Fate::at(new, db);
    reply.array(fields.len());
    fate.apply(db, key, fields.into_iter(), |hash, field| {
        let old = hash.deadline(field);
        let is_met = conditions.iter().all(|condition| match *condition {
            "NX" => old.is_none(),
            "XX" => old.is_some(),
            "GT" => old.is_some_and(|old| new > old),
            _ => old.is_none_or(|old| new < old),
        });
        let outcome = match hash.get(field) {
            None => NO_FIELD,
            Some(_) if !is_met => NOT_MET,
            Some(_) if fate == Fate::Delete => DELETED,
            Some(_) => DONE,
        };
        reply.int(outcome);
        outcome > NOT_MET
    })
}

/// Conditions may come on either side of the fields.
fn conditions_and_fields<'a>(args: &mut Args<'a>) -> Result<(Vec<&'static str>, Vec<&'a [u8]>)> {
    const NO_FIELDS: Error = Error::fixed("ERR Parameter `numFields` should be greater than 0");
    let (mut conditions, mut fields) = (Vec::new(), Vec::new());
    while let Some(word) = args.peek() {
        if let Some(condition) = ["NX", "XX", "GT", "LT"].into_iter().find(|it| args.eat(it)) {
            conditions.push(condition);
        } else if !args.eat("FIELDS") {
            return Err(Error::quoting("ERR unknown argument: ", word, ""));
        } else if !fields.is_empty() {
            return Err(Error::fixed("ERR FIELDS keyword specified multiple times"));
        } else if args.remaining() < 2 {
            return Err(Error::fixed(
                "ERR FIELDS requires at least numfields and one field argument",
            ));
        } else {
            let count = args.at_least(1, NO_FIELDS)?;
            if count > args.remaining() {
                return Err(Error::fixed("ERR wrong number of arguments"));
            }
            fields.extend(args.take(count));
        }
    }
    if fields.is_empty() {
        return Err(Error::fixed("ERR missing FIELDS argument"));
    }
    conditions.dedup();
    Ok((conditions, fields))
}

const fn getter(name: &'static str, run: Handler) -> Command {
    Command::new(name, -5, run)
        .flags(&[ReadOnly, Fast])
        .keys(&const { [Keys::at(1, Access::READ)] })
}

const HTTL: Command = getter("httl", |db, args, reply| show(db, args, reply, Seconds)).doc(
    "7.4.0",
    "key FIELDS numfields field [field ...]",
    "Returns how many seconds fields have left.",
);

const HPTTL: Command = getter("hpttl", |db, args, reply| show(db, args, reply, Millis)).doc(
    "7.4.0",
    "key FIELDS numfields field [field ...]",
    "Returns how many milliseconds fields have left.",
);

const HEXPIRETIME: Command =
    getter("hexpiretime", |db, args, reply| show(db, args, reply, UnixSeconds)).doc(
        "7.4.0",
        "key FIELDS numfields field [field ...]",
        "Returns the deadlines of fields in Unix seconds.",
    );

const HPEXPIRETIME: Command =
    getter("hpexpiretime", |db, args, reply| show(db, args, reply, UnixMillis)).doc(
        "7.4.0",
        "key FIELDS numfields field [field ...]",
        "Returns the deadlines of fields in Unix milliseconds.",
    );

fn show(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, unit: TimeUnit) -> Result<()> {
    let now = db.now();
    let hash = db.read::<Hash>(args.key()?)?;
    expect_fields(args, BAD_COUNT)?;
    reply.array(args.remaining());
    for field in args {
        reply.int(match hash.map_or(Err(NO_FIELD), |hash| deadline_or_code(hash, field)) {
            Ok(deadline) if deadline <= now => NO_FIELD,
            // Unlike a key's, a field's seconds are rounded up.
            Ok(deadline) => match unit {
                Seconds => (deadline - now - 1) / 1000 + 1,
                Millis => deadline - now,
                UnixSeconds => (deadline - 1) / 1000 + 1,
                UnixMillis => deadline,
            },
            Err(code) => code,
        });
    }
    Ok(())
}

const HPERSIST: Command = Command::new("hpersist", -5, hpersist)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::UPDATE)])
    .doc("7.4.0", "key FIELDS numfields field [field ...]", "Removes the deadlines of fields.");

fn hpersist(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let key = args.key()?;
    db.read::<Hash>(key)?;
    expect_fields(args, BAD_COUNT)?;
    reply.array(args.remaining());
    Fate::Persist.apply(db, key, args, |hash, field| {
        let deadline = deadline_or_code(hash, field);
        reply.int(deadline.err().unwrap_or(DONE));
        deadline.is_ok()
    })
}

fn deadline_or_code(hash: &Hash, field: &[u8]) -> Result<i64, i64> {
    hash.deadline(field).ok_or_else(|| hash.get(field).map_or(NO_FIELD, |_| NO_DEADLINE))
}
