//! XGROUP: creating and removing groups and their consumers.

use super::{bad_subcommand, no_group, parse_bound, parse_id};
use crate::commands::prelude::*;
use crate::data::types::stream::{Group, Stream};

pub const COMMANDS: &[Command] = &[Command::container(
    "xgroup",
    &[CREATE, SETID, DESTROY, CREATECONSUMER, DELCONSUMER],
)
.doc("5.0.0", "", "Manages a stream's consumer groups.")];

const NO_STREAM: Error = Error::fixed(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use \
     the MKSTREAM option to create an empty stream automatically.",
);

/// Returns whether MKSTREAM was given, and the value of ENTRIESREAD.
fn parse_options(args: &mut Args, may_create: bool) -> Result<(bool, Option<u64>)> {
    let (mut creates, mut entries_read) = (false, None);
    while args.remaining() > 0 {
        if may_create && args.eat("MKSTREAM") {
            creates = true;
        } else if args.remaining() > 1 && args.eat("ENTRIESREAD") {
            entries_read = match args.int()? {
                ..-1 => {
                    return Err(Error::fixed("ERR value for ENTRIESREAD must be positive or -1"));
                }
                count => u64::try_from(count).ok(),
            };
        } else {
            return Err(bad_subcommand(args, "XGROUP"));
        }
    }
    Ok((creates, entries_read))
}

const CREATE: Command = Command::new("xgroup|create", -5, create)
    .flags(&[Write, DenyOom])
    .keys(&[Keys::at(2, Access::INSERT)])
    .doc("5.0.0", "key group id|$ [MKSTREAM] [ENTRIESREAD entries-read]", "Creates a group.");

fn create(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, name, id) = (args.key()?, args.bytes()?, args.bytes()?);
    let (creates, entries_read) = parse_options(args, true)?;
    let stream_last_id = db.read::<Stream>(key)?.map(|stream| stream.entries().last_id());
    if stream_last_id.is_none() && !creates {
        return Err(NO_STREAM);
    }
    if args.total() > 8 {
        return Err(bad_subcommand(args, "XGROUP"));
    }
    let last_id = if id == b"$" { stream_last_id.unwrap_or_default() } else { parse_id(id)? };

    let limits = db.limits();
    let mut stream = db.edit_or_create::<Stream>(key)?;
    if stream_last_id.is_none() {
        stream.adopt_window(&limits);
    }
    let entries_read = entries_read.map(|count| count.min(stream.entries().added()));
    if !stream.add_group(name, Group::new(last_id, entries_read)) {
        return Err(Error::fixed("BUSYGROUP Consumer Group name already exists"));
    }
    stream.amended();
    stream.notify("xgroup-create");
    reply.ok();
    Ok(())
}

const SETID: Command = Command::new("xgroup|setid", -5, set_id)
    .flags(&[Write])
    .keys(&[Keys::at(2, Access::UPDATE)])
    .doc("5.0.0", "key group id|$ [ENTRIESREAD entries-read]", "Sets how far a group has read.");

fn set_id(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, name, id) = (args.key()?, args.bytes()?, args.bytes()?);
    let (_, entries_read) = parse_options(args, false)?;
    let mut stream = db.edit::<Stream>(key)?.ok_or(NO_STREAM)?;
    let moved = stream.edit_group(name, |group, entries| {
        if args.total() > 7 {
            return Err(bad_subcommand(args, "XGROUP"));
        }
        group.last_id = if id == b"$" { entries.last_id() } else { parse_bound(id, 0)? };
        group.entries_read = entries_read.map(|count| count.min(entries.added()));
        Ok(())
    });
    moved.ok_or_else(|| no_group(key.bytes, name))??;
    stream.notify("xgroup-setid");
    drop(stream);
    db.mark_changed(1);
    reply.ok();
    Ok(())
}

const DESTROY: Command = Command::new("xgroup|destroy", 4, destroy)
    .flags(&[Write])
    .keys(&[Keys::at(2, Access::DELETE)])
    .doc("5.0.0", "key group", "Removes a group, with its consumers and pending entries.");

/// A group with more pending entries and consumers is freed off the loop.
const FREE_IN_PLACE_ITEMS: usize = 1000;

fn destroy(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut stream = db.edit::<Stream>(args.key()?)?.ok_or(NO_STREAM)?;
    let removed = stream.remove_group(args.bytes()?);
    let existed = removed.is_some();
    if let Some(group) = removed {
        stream.amended();
        stream.notify("xgroup-destroy");
        drop(stream);
        if group.pending_count() + group.consumers().len() > FREE_IN_PLACE_ITEMS {
            db.dispose(Box::new(group));
        }
    }
    reply.int(existed.into());
    Ok(())
}

const CREATECONSUMER: Command = Command::new("xgroup|createconsumer", 5, create_consumer)
    .flags(&[Write, DenyOom])
    .keys(&[Keys::at(2, Access::INSERT)])
    .doc("6.2.0", "key group consumer", "Adds a consumer to a group.");

fn create_consumer(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let now = db.now();
    edit_consumers(db, args, reply, "xgroup-createconsumer", |group, name| {
        group.add_consumer(name, now, None).then_some(1)
    })
}

const DELCONSUMER: Command = Command::new("xgroup|delconsumer", 5, delete_consumer)
    .flags(&[Write])
    .keys(&[Keys::at(2, Access::DELETE)])
    .doc("5.0.0", "key group consumer", "Removes a consumer, with its pending entries.");

fn delete_consumer(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    edit_consumers(db, args, reply, "xgroup-delconsumer", Group::remove_consumer)
}

/// `edit` gives the number to reply with, or `None` if it changed nothing.
fn edit_consumers(
    db: &mut Keyspace,
    args: &mut Args,
    reply: &mut Reply,
    event: &'static str,
    edit: impl FnOnce(&mut Group, &[u8]) -> Option<usize>,
) -> Result<()> {
    let (key, name, consumer) = (args.key()?, args.bytes()?, args.bytes()?);
    let mut stream = db.edit::<Stream>(key)?.ok_or(NO_STREAM)?;
    let outcome = stream.edit_group(name, |group, _| edit(group, consumer));
    let outcome = outcome.ok_or_else(|| no_group(key.bytes, name))?;
    if outcome.is_some() {
        stream.notify(event);
        drop(stream);
        db.mark_changed(1);
    }
    reply.count(outcome.unwrap_or(0));
    Ok(())
}
