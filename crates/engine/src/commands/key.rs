//! Commands on keys of any type.

mod databases;
mod object;

use super::prelude::*;
use crate::exec::command::Handler;

pub const FAMILY: Family = Family {
    group: Group::Generic,
    commands: &[
        &[DEL, UNLINK, EXISTS, TOUCH, TYPE, RENAME, RENAMENX, COPY, MOVE, object::OBJECT],
        databases::COMMANDS,
    ],
};

const SAME_OBJECT: Error = Error::fixed("ERR source and destination objects are the same");

pub fn database(db: &Keyspace, index: i64) -> Result<usize> {
    usize::try_from(index)
        .ok()
        .filter(|index| *index < db.common().databases)
        .ok_or(Error::DB_OUT_OF_RANGE)
}

/// Replies with the number of keys for which `test` holds.
fn count_keys<'a>(
    db: &mut Keyspace<'a>,
    args: &mut Args,
    reply: &mut Reply,
    test: impl Fn(&mut Keyspace<'a>, Key) -> bool,
) -> Result<()> {
    db.prefetch(args, 1);
    reply.count(std::iter::from_fn(|| args.key().ok()).filter(|key| test(db, *key)).count());
    Ok(())
}

const fn counting(name: &'static str, run: Handler) -> Command {
    Command::new(name, -2, run).scope(Scope::EachKey(Join::Sum))
}

const DEL: Command = counting("del", del)
    .flags(&[Write, Brief])
    .keys(&[Keys::range(1, -1, 1, Access::REMOVE)])
    .doc("1.0.0", "key [key ...]", "Removes keys.");
const UNLINK: Command = counting("unlink", del).flags(&[Write, Fast]).keys(DEL.keys).doc(
    "4.0.0",
    "key [key ...]",
    "Removes keys, as DEL does: both free large values in the background.",
);

fn del(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    count_keys(db, args, reply, Keyspace::delete)
}

const EXISTS: Command =
    counting("exists", |db, args, reply| count_keys(db, args, reply, Keyspace::exists))
        .flags(&[ReadOnly, Fast])
        .keys(&[Keys::range(1, -1, 1, Access::INSPECT)])
        .doc("1.0.0", "key [key ...]", "Counts how many of the keys exist.");
const TOUCH: Command =
    counting("touch", |db, args, reply| count_keys(db, args, reply, Keyspace::refresh))
        .flags(&[ReadOnly, Fast])
        .keys(EXISTS.keys)
        .doc("3.2.1", "key [key ...]", "Marks keys as just used, and counts those that exist.");

const TYPE: Command = Command::new("type", 2, type_of)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::INSPECT)])
    .doc("1.0.0", "key", "Names the type of a key's value.");

fn type_of(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.status(db.inspect(args.key()?).map_or("none", |entry| entry.type_of().name()));
    Ok(())
}

const RENAME: Command = Command::new("rename", 3, rename)
    .flags(&[Write])
    .keys(&[Keys::at(1, Access::TAKE), Keys::at(2, Access::OVERWRITE)])
    .doc("1.0.0", "key newkey", "Gives a key another name, replacing any key of that name.");

fn rename(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    rename_key(db, args, true)?;
    reply.ok();
    Ok(())
}

const RENAMENX: Command = Command::new("renamenx", 3, renamenx)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::TAKE), Keys::at(2, Access::CREATE)])
    .doc("1.0.0", "key newkey", "Gives a key another name, unless that name is taken.");

fn renamenx(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.int(rename_key(db, args, false)?.into());
    Ok(())
}

fn rename_key(db: &mut Keyspace, args: &mut Args, replace: bool) -> Result<bool> {
    let (source, target) = (args.key()?, args.key()?);
    if !db.exists(source) {
        return Err(Error::NO_SUCH_KEY);
    }
    if source == target || !replace && db.exists(target) {
        return Ok(false);
    }
    let (value, deadline) = db.take(source).ok_or(Error::NO_SUCH_KEY)?;
    let (old, new) = (db.type_to_overwrite(target), value.as_ref().type_of());
    db.set_anew(target, value, deadline);
    db.notify(Class::Generic, "rename_from", source);
    db.notify(Class::Generic, "rename_to", target);
    db.notify_overwritten(target, old, new);
    Ok(true)
}

const COPY: Command = Command::new("copy", -3, copy)
    .flags(&[Write, DenyOom])
    .keys(&[Keys::at(1, Access::READ), Keys::at(2, Access::OVERWRITE)])
    .doc(
        "6.2.0",
        "source destination [DB destination-db] [REPLACE]",
        "Copies a key's value and deadline to another key.",
    );

fn copy(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (source, target) = (args.key()?, args.key()?);
    let (mut target_db, mut replace) = (db.mode().db(), false);
    while let Some(keyword) = args.keyword() {
        match &*keyword {
            b"REPLACE" => replace = true,
            b"DB" => {
                let index = args.between(i32::MIN.into(), i32::MAX.into())?;
                if index != 0 {
                    db.refuse_in_cluster("Copying to another database")?;
                }
                target_db = database(db, index)?;
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    if source == target && target_db == db.mode().db() {
        return Err(SAME_OBJECT);
    }

    db.count_lookups(true);
    let has_source = db.exists(source);
    db.count_lookups(false);
    let may_copy = has_source && (replace || !db.in_db(target_db, |db| db.exists(target)));
    let copied = if may_copy { db.copy_of(source) } else { None };
    reply.int(copied.is_some().into());
    if let Some((value, deadline)) = copied {
        db.in_db(target_db, |db| {
            let (old, new) = (db.type_to_overwrite(target), value.as_ref().type_of());
            db.set_anew(target, value, deadline);
            db.notify(Class::Generic, "copy_to", target);
            db.notify_overwritten(target, old, new);
        });
    }
    Ok(())
}

const MOVE: Command = Command::new("move", 3, move_key)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::EXCHANGE)])
    .doc("1.0.0", "key db", "Moves a key to another database, unless it exists there.");

fn move_key(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    db.refuse_in_cluster("MOVE")?;
    let key = args.key()?;
    let target_db = database(db, args.between(i32::MIN.into(), i32::MAX.into())?)?;
    if target_db == db.mode().db() {
        return Err(SAME_OBJECT);
    }

    let may_move = db.exists(key) && !db.in_db(target_db, |db| db.exists(key));
    let moved = may_move.then(|| db.take(key)).flatten();
    reply.int(moved.is_some().into());
    if let Some((value, deadline)) = moved {
        db.in_db(target_db, |db| db.set_anew(key, value, deadline));
        db.notify(Class::Generic, "move_from", key);
        db.in_db(target_db, |db| db.notify(Class::Generic, "move_to", key));
    }
    Ok(())
}
