//! Deadlines of whole keys.

use super::prelude::*;
use crate::exec::command::Handler;

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[&[
        EXPIRE,
        PEXPIRE,
        EXPIREAT,
        PEXPIREAT,
        TTL,
        PTTL,
        EXPIRETIME,
        PEXPIRETIME,
        PERSIST,
    ]],
};

/// How a command spells a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}
use TimeUnit::*;

impl TimeUnit {
    /// The unit of EX, PX, EXAT or PXAT.
    #[inline]
    pub fn of_option(keyword: &[u8]) -> Option<Self> {
        match keyword {
            b"EX" => Some(Seconds),
            b"PX" => Some(Millis),
            b"EXAT" => Some(UnixSeconds),
            b"PXAT" => Some(UnixMillis),
            _ => None,
        }
    }

    /// The deadline that `time` stands for, unless it overflows.
    #[inline]
    pub fn deadline(self, time: i64, now: i64) -> Option<i64> {
        let millis =
            if matches!(self, Seconds | UnixSeconds) { time.checked_mul(1000)? } else { time };
        if matches!(self, Seconds | Millis) { millis.checked_add(now) } else { Some(millis) }
    }

    fn spell(self, deadline: i64, now: i64) -> i64 {
        let millis = if matches!(self, Seconds | Millis) {
            deadline.saturating_sub(now).max(0)
        } else {
            deadline
        };
        if matches!(self, Seconds | UnixSeconds) {
            millis.saturating_add(500) / 1000
        } else {
            millis
        }
    }
}

#[cold]
pub fn invalid_time(args: &Args) -> Error {
    Error::quoting("ERR invalid expire time in '", &args[0].to_ascii_lowercase(), "' command")
}

/// Gives an existing key a deadline, or deletes it if that has passed.
pub fn expire_at(db: &mut Keyspace, key: Key, deadline: i64) {
    if db.is_past(deadline) {
        db.delete(key);
        db.log_as(&[b"DEL", key.bytes]);
    } else {
        db.set_deadline(key, Some(deadline));
        db.notify(Class::Generic, "expire", key);
        db.log_as(&[b"PEXPIREAT", key.bytes, itoa::Buffer::new().format(deadline).as_bytes()]);
    }
}

/// Stands in for a write whose deadline has passed already: the key ends up expired.
#[cold]
pub fn expire_at_once(db: &mut Keyspace, key: Key) {
    db.stats().expired_keys.add(1);
    if db.delete(key) {
        db.log_as(&[b"DEL", key.bytes]);
    }
}

/// Returns whether the key had a deadline.
pub fn make_permanent(db: &mut Keyspace, key: Key) -> bool {
    let had_deadline = db.inspect(key).is_some_and(|entry| entry.deadline().is_some());
    if had_deadline {
        db.set_deadline(key, None);
        db.notify(Class::Generic, "persist", key);
        db.log_as(&[b"PERSIST", key.bytes]);
    }
    had_deadline
}

const fn setter(name: &'static str, run: Handler) -> Command {
    Command::new(name, -3, run).flags(&[Write, Fast]).keys(&const { [Keys::at(1, Access::UPDATE)] })
}

const EXPIRE: Command = setter("expire", |db, args, reply| expire(db, args, reply, Seconds)).doc(
    "1.0.0",
    "key seconds [NX|XX|GT|LT]",
    "Makes a key expire after some seconds.",
);
const PEXPIRE: Command = setter("pexpire", |db, args, reply| expire(db, args, reply, Millis)).doc(
    "2.6.0",
    "key milliseconds [NX|XX|GT|LT]",
    "Makes a key expire after some milliseconds.",
);
const EXPIREAT: Command =
    setter("expireat", |db, args, reply| expire(db, args, reply, UnixSeconds)).doc(
        "1.2.0",
        "key unix-time-seconds [NX|XX|GT|LT]",
        "Makes a key expire at a Unix time in seconds.",
    );
const PEXPIREAT: Command =
    setter("pexpireat", |db, args, reply| expire(db, args, reply, UnixMillis)).doc(
        "2.6.0",
        "key unix-time-milliseconds [NX|XX|GT|LT]",
        "Makes a key expire at a Unix time in milliseconds.",
    );

fn expire(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, unit: TimeUnit) -> Result<()> {
    let (key, time) = (args.key()?, args.int());
    let (mut nx, mut xx, mut gt, mut lt) = (false, false, false, false);
    while let Some(keyword) = args.keyword() {
        match &*keyword {
            b"NX" => nx = true,
            b"XX" => xx = true,
            b"GT" => gt = true,
            b"LT" => lt = true,
            _ => {
                return Err(Error::quoting(
                    "ERR Unsupported option ",
                    &args[args.cursor() - 1],
                    "",
                ));
            }
        }
    }
    if nx && (xx || gt || lt) {
        return Err(Error::fixed(
            "ERR NX and XX, GT or LT options at the same time are not compatible",
        ));
    }
    if gt && lt {
        return Err(Error::fixed("ERR GT and LT options at the same time are not compatible"));
    }
    let deadline = unit.deadline(time?, db.now()).ok_or_else(|| invalid_time(args))?;

    let applies = db.inspect(key).is_some_and(|entry| match entry.deadline() {
        None => !xx && !gt,
        Some(current) => !nx && (!gt || deadline > current) && (!lt || deadline < current),
    });
    if applies {
        expire_at(db, key, deadline);
    }
    reply.int(applies.into());
    Ok(())
}

const fn getter(name: &'static str, run: Handler) -> Command {
    Command::new(name, 2, run).flags(&[ReadOnly, Fast]).keys(&const { [Keys::at(1, Access::READ)] })
}

const TTL: Command = getter("ttl", |db, args, reply| ttl(db, args, reply, Seconds)).doc(
    "1.0.0",
    "key",
    "Gives the seconds until a key expires.",
);
const PTTL: Command = getter("pttl", |db, args, reply| ttl(db, args, reply, Millis)).doc(
    "2.6.0",
    "key",
    "Gives the milliseconds until a key expires.",
);
const EXPIRETIME: Command =
    getter("expiretime", |db, args, reply| ttl(db, args, reply, UnixSeconds)).doc(
        "7.0.0",
        "key",
        "Gives the Unix time in seconds at which a key expires.",
    );
const PEXPIRETIME: Command =
    getter("pexpiretime", |db, args, reply| ttl(db, args, reply, UnixMillis)).doc(
        "7.0.0",
        "key",
        "Gives the Unix time in milliseconds at which a key expires.",
    );

fn ttl(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, unit: TimeUnit) -> Result<()> {
    reply.int(match db.inspect(args.key()?).map(|entry| entry.deadline()) {
        None => -2,
        Some(None) => -1,
        Some(Some(deadline)) => unit.spell(deadline, db.now()),
    });
    Ok(())
}

const PERSIST: Command = Command::new("persist", 2, persist)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::UPDATE)])
    .doc("2.2.0", "key", "Removes a key's deadline.");

fn persist(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.int(make_permanent(db, args.key()?).into());
    Ok(())
}
