//! Deleting a stream's entries by id.
//!
//! Invariant: it is logged as XDEL and XACK, which every replica knows.

use super::{eat_references, log_ids, log_released, parse_id};
use crate::commands::prelude::*;
use crate::data::types::stream::{Deletion, References, Released, Stream, StreamId};

pub const COMMANDS: &[Command] = &[XDEL, XDELEX, XACKDEL];

const DELETES: &[Keys] = &[Keys::at(1, Access::DELETE)];

const XDEL: Command = Command::new("xdel", -3, xdel).flags(&[Write, Fast]).keys(DELETES).doc(
    "5.0.0",
    "key id [id ...]",
    "Deletes entries from a stream.",
);

fn xdel(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut deleted = 0;
    if let Some(mut stream) = db.edit::<Stream>(args.key()?)? {
        for id in args.map(parse_id).collect::<Result<Vec<_>>>()? {
            let outcome = stream.delete(id, References::Keep, &mut Released::new());
            deleted += usize::from(outcome == Deletion::Done);
        }
        stream.changed_by(deleted, "xdel");
    }
    reply.count(deleted);
    Ok(())
}

const XDELEX: Command = Command::new("xdelex", -5, xdelex).flags(&[Write, Fast]).keys(DELETES).doc(
    "8.2.0",
    "key [KEEPREF|DELREF|ACKED] IDS numids id [id ...]",
    "Deletes entries from a stream, minding the groups that refer to them.",
);

fn xdelex(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    delete_each(db, args, reply, false)
}

const XACKDEL: Command =
    Command::new("xackdel", -6, xackdel).flags(&[Write, Fast]).keys(DELETES).doc(
        "8.2.0",
        "key group [KEEPREF|DELREF|ACKED] IDS numids id [id ...]",
        "Acknowledges a group's pending entries and deletes them from the stream.",
    );

fn xackdel(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    delete_each(db, args, reply, true)
}

/// Replies for each id with 1 if it is gone now, 2 if some group still needs it, and -1 if there
/// was nothing to do.
fn delete_each(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, acks: bool) -> Result<()> {
    let (key, group) = (args.key()?, if acks { args.next() } else { None });
    let has_group = |stream: &Stream| group.is_none_or(|name| stream.group(name).is_some());
    let exists = db.read::<Stream>(key)?.is_some_and(has_group);
    let (references, ids) = parse_options(args)?;
    if !exists {
        reply.array(ids.len());
        ids.iter().for_each(|_| reply.int(-1));
        return Ok(());
    }
    let ids: Vec<StreamId> = ids.into_iter().map(parse_id).collect::<Result<_>>()?;

    let mut stream = db.edit_or_create::<Stream>(key)?;
    let (mut deleted, mut acknowledged, mut released) = (Vec::new(), Vec::new(), Released::new());
    reply.array(ids.len());
    for id in ids {
        let acked =
            group.and_then(|name| stream.edit_group(name, |group, _| group.acknowledge(id)));
        if acked == Some(false) {
            reply.int(-1);
            continue;
        }
        acknowledged.extend(acks.then_some(id));
        let outcome = stream.delete(id, references, &mut released);
        deleted.extend((outcome == Deletion::Done).then_some(id));
        reply.int(match outcome {
            Deletion::StillReferenced => 2,
            Deletion::NoSuchEntry | Deletion::OnlyReferences if !acks => -1,
            _ => 1,
        });
    }
    stream.changed_by(deleted.len(), "xdel");
    drop(stream);
    if let Some(name) = group.filter(|_| !acknowledged.is_empty()) {
        released.entry(name.into()).or_default().extend(acknowledged);
    }
    if deleted.is_empty() && !released.is_empty() {
        db.mark_changed(released.values().map(Vec::len).max().unwrap_or_default());
    }
    if db.is_logging() {
        log_released(db, key, &released);
        log_ids(db, &[b"XDEL", key.bytes], &deleted);
    }
    Ok(())
}

fn parse_options<'a>(args: &mut Args<'a>) -> Result<(References, Vec<&'a [u8]>)> {
    let (mut references, mut ids) = (None, None);
    while args.remaining() > 0 {
        if args.eat("IDS") {
            let count =
                args.at_least(1, Error::fixed("ERR Number of IDs must be a positive integer"))?;
            if count > args.remaining() {
                return Err(Error::fixed(
                    "ERR The `numids` parameter must match the number of arguments",
                ));
            }
            ids = Some(args.take(count).collect());
        } else if !eat_references(args, &mut references) {
            return Err(Error::SYNTAX);
        }
    }
    Ok((references.unwrap_or_default(), ids.ok_or(Error::SYNTAX)?))
}
