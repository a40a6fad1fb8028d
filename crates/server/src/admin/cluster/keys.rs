//! The commands that count, list and delete keys by slot.

use super::{slot, slot_range};
use crate::admin::{AdminCommand, Handler, Server};
use shardwell_cluster::{SLOTS, Slot, SlotSet};
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Error, Executor, Result, Scope, key_slot};
use shardwell_resp::Reply;

const fn query(name: &'static str, arity: i32, run: Handler) -> AdminCommand {
    Command::bound(name, arity, run).flags(&[Stale]).scope(Scope::Everything)
}

pub const KEYSLOT: AdminCommand = query("cluster|keyslot", 3, |server, _, args, reply| {
    server.cluster().map(|_| reply.int(key_slot(&args[2]).into()))
})
.flags(&[Loading])
.scope(Scope::Connection)
.doc("3.0.0", "key", "Returns a key's slot.");

pub const COUNTKEYSINSLOT: AdminCommand = query("cluster|countkeysinslot", 3, count_keys).doc(
    "3.0.0",
    "slot",
    "Counts this node's keys in a slot.",
);

fn count_keys(
    server: &Server,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    server.cluster()?;
    let slot = in_range(args.int()?).ok_or(Error::fixed("ERR Invalid slot"))?;
    reply.count(db.count_keys_in_slot(slot));
    Ok(())
}

pub const GETKEYSINSLOT: AdminCommand = query("cluster|getkeysinslot", 4, get_keys).doc(
    "3.0.0",
    "slot count",
    "Lists some of this node's keys in a slot.",
);

fn get_keys(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    server.cluster()?;
    let (Some(slot), Ok(count)) = (in_range(args.int()?), usize::try_from(args.int()?)) else {
        return Err(Error::fixed("ERR Invalid slot or number of keys"));
    };
    reply.bulks(db.keys_in_slot(slot).take(count).collect::<Vec<_>>());
    Ok(())
}

fn in_range(slot: i64) -> Option<Slot> {
    Slot::try_from(slot).ok().filter(|slot| usize::from(*slot) < SLOTS)
}

pub const SLOT_STATS: AdminCommand =
    query("cluster|slot-stats", -4, slot_stats).flags(&[Loading]).doc(
        "8.2.0",
        "<SLOTSRANGE start-slot end-slot|ORDERBY metric [LIMIT limit] [ASC|DESC]>",
        "Counts the keys in each of this shard's slots.",
    );

fn slot_stats(
    server: &Server,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    let state = server.cluster()?.lock();
    let served = &state.node.view().head_of(state.node.view().myself()).slots;
    let mut rows: Vec<_> = served.iter().map(|slot| (slot, db.count_keys_in_slot(slot))).collect();
    if args.remaining() == 3 && args.eat("SLOTSRANGE") {
        let (first, last) = (slot(args)?, slot(args)?);
        if first > last {
            return Err(Error::new(format!(
                "ERR Start slot number {first} is greater than end slot number {last}"
            )));
        }
        rows.retain(|(slot, _)| (first..=last).contains(slot));
    } else if args.eat("ORDERBY") {
        let (limit, ascends) = order(args)?;
        rows.sort_by(
            |(_, left), (_, right)| if ascends { left.cmp(right) } else { right.cmp(left) },
        );
        rows.truncate(limit);
    } else {
        return Err(Command::bad_subcommand(args));
    }
    reply.array(rows.len());
    for (slot, count) in rows {
        reply.array(2);
        reply.int(slot.into());
        reply.map(1);
        reply.bulk("key-count");
        reply.count(count);
    }
    Ok(())
}

/// The limit, and whether the order is ascending.
fn order(args: &mut Args) -> Result<(usize, bool)> {
    const BAD_LIMIT: Error =
        Error::fixed("ERR Limit has to lie in between 1 and 16384 (maximum number of slots).");
    if !args.eat("KEY-COUNT") {
        return Err(Error::fixed("ERR Unrecognized sort metric for ORDERBY."));
    }
    let (mut limit, mut ascends) = (None, None);
    while let Some(option) = args.keyword() {
        let is_repeated = match &*option {
            b"LIMIT" if args.remaining() > 0 => {
                limit.replace(args.at_least(1, BAD_LIMIT)?).is_some()
            }
            b"ASC" | b"DESC" => ascends.replace(&*option == b"ASC").is_some(),
            _ => return Err(Error::SYNTAX),
        };
        if is_repeated {
            return Err(Error::fixed("ERR Multiple filters of the same type are disallowed."));
        }
    }
    Ok((
        Some(limit.unwrap_or(16)).filter(|limit| *limit <= SLOTS).ok_or(BAD_LIMIT)?,
        ascends == Some(true),
    ))
}

pub const FLUSHSLOT: AdminCommand = Command::bound("cluster|flushslot", -3, flush_slot)
    .flags(&[Admin, Write, NoAsyncLoading])
    .scope(Scope::Everything)
    .doc("9.0.0", "slot [ASYNC|SYNC]", "Deletes this node's keys in a slot.");

fn flush_slot(
    server: &Server,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    server.cluster()?;
    let slot = slot(args)?;
    _ = args.eat("ASYNC") || args.eat("SYNC");
    args.end()?;
    db.delete_slot(slot);
    reply.ok();
    Ok(())
}

pub const TRIMSLOTS: AdminCommand = Command::bound("trimslots", -5, trim_slots)
    .flags(&[Write, Dangerous])
    .scope(Scope::Everything)
    .doc(
        "8.4.0",
        "RANGES numranges start-slot end-slot [start-slot end-slot ...]",
        "Deletes the keys of slots that this node does not own.",
    );

fn trim_slots(
    server: &Server,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    let cluster = server.cluster()?;
    if !args.eat("RANGES") {
        return Err(Error::fixed("ERR missing ranges argument"));
    }
    let count = args.int()?;
    if !(1..=SLOTS as i64).contains(&count) || args.remaining() as i64 != 2 * count {
        return Err(Error::fixed("ERR invalid number of ranges"));
    }
    let mut slots = SlotSet::default();
    while args.remaining() > 0 {
        let (first, last) = slot_range(args)?.into_inner();
        slots = &slots | &SlotSet::run(first, last).unwrap_or_default();
    }
    let served = (&slots & &cluster.lock().node.view().myself().slots).iter().next();
    if let Some(slot) = served.filter(|_| !db.is_replay()) {
        return Err(Error::new(format!("ERR the slot {slot} is served by this node")));
    }
    slots.iter().for_each(|slot| db.delete_slot(slot));
    reply.ok();
    Ok(())
}
