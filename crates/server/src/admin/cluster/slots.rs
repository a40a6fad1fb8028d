//! The CLUSTER subcommands that assign slots and epochs.

use super::{change, refused, slot, slot_range};
use crate::admin::{AdminCommand, Server};
use shardwell_cluster::{Slot, SlotChange};
use shardwell_engine::{Args, Error, Executor, Result};
use shardwell_resp::Reply;
use std::ops::RangeInclusive;

pub const ADDSLOTS: AdminCommand = change("cluster|addslots", -3, |server, db, args, reply| {
    assign(server, db, listed(server, args)?, true, reply)
})
.doc("3.0.0", "slot [slot ...]", "Gives this node slots that have no owner.");
pub const ADDSLOTSRANGE: AdminCommand =
    change("cluster|addslotsrange", -4, |server, db, args, reply| {
        assign(server, db, ranges(server, args, "cluster|addslotsrange")?, true, reply)
    })
    .doc("7.0.0", RANGES, "Gives this node ranges of slots that have no owner.");
pub const DELSLOTS: AdminCommand = change("cluster|delslots", -3, |server, db, args, reply| {
    assign(server, db, listed(server, args)?, false, reply)
})
.doc("3.0.0", "slot [slot ...]", "Makes this node forget who owns some slots.");
pub const DELSLOTSRANGE: AdminCommand =
    change("cluster|delslotsrange", -4, |server, db, args, reply| {
        assign(server, db, ranges(server, args, "cluster|delslotsrange")?, false, reply)
    })
    .doc("7.0.0", RANGES, "Makes this node forget who owns some ranges of slots.");

const RANGES: &str = "start-slot end-slot [start-slot end-slot ...]";
type Ranges = Vec<RangeInclusive<Slot>>;

fn listed(server: &Server, args: &mut Args) -> Result<Ranges> {
    server.cluster()?;
    (0..args.remaining()).map(|_| slot(args).map(|slot| slot..=slot)).collect()
}

fn ranges(server: &Server, args: &mut Args, name: &str) -> Result<Ranges> {
    server.cluster()?;
    if args.remaining() % 2 == 1 {
        return Err(Error::arity(name));
    }
    (0..args.remaining() / 2).map(|_| slot_range(args)).collect()
}

fn assign(
    server: &Server,
    db: &mut Executor,
    ranges: Ranges,
    adds: bool,
    reply: &mut Reply,
) -> Result<()> {
    let slots = ranges.into_iter().flatten();
    let outcome = server
        .cluster()?
        .change(db, |node, _| if adds { node.add_slots(slots) } else { node.delete_slots(slots) });
    outcome.map(|()| reply.ok()).map_err(refused)
}

pub const FLUSHSLOTS: AdminCommand = change("cluster|flushslots", 2, flush_slots).doc(
    "3.0.0",
    "",
    "Has an empty node give up all of its slots.",
);

fn flush_slots(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let mine = server.cluster()?.lock().node.view().myself().slots.runs().collect();
    if db.db_size() > 0 {
        return Err(Error::fixed("ERR DB must be empty to perform CLUSTER FLUSHSLOTS."));
    }
    assign(server, db, mine, false, reply)
}

pub const SETSLOT: AdminCommand = change("cluster|setslot", -4, set_slot).doc(
    "3.0.0",
    "slot <IMPORTING node-id|MIGRATING node-id|NODE node-id|STABLE> [TIMEOUT timeout]",
    "Opens a slot for moving, or gives it to a node.",
);

fn set_slot(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    // A Valkey primary passes these on. A replica learns the outcome from the bus.
    if db.is_replay() {
        reply.ok();
        return Ok(());
    }
    let (cluster, slot) = (server.cluster()?, slot(args)?);
    let change = match args.keyword().as_deref() {
        Some(b"MIGRATING") => args.next().map(SlotChange::Migrating),
        Some(b"IMPORTING") => args.next().map(SlotChange::Importing),
        Some(b"STABLE") => Some(SlotChange::Stable),
        Some(b"NODE") => args
            .next()
            .map(|id| SlotChange::Owner { id, has_keys: db.count_keys_in_slot(slot) > 0 }),
        _ => None,
    };
    // That is how long Valkey waits for its replicas, which are not waited for here.
    if args.eat("TIMEOUT") {
        args.timeout_millis(db.now())?;
    }
    let change = change.filter(|_| args.remaining() == 0).ok_or(Error::fixed(
        "ERR Invalid CLUSTER SETSLOT action or number of arguments. Try CLUSTER HELP",
    ))?;
    cluster.change(db, |node, _| node.set_slot(slot, change)).map(|()| reply.ok()).map_err(refused)
}

pub const BUMPEPOCH: AdminCommand = change("cluster|bumpepoch", 2, bump_epoch).doc(
    "3.0.0",
    "",
    "Gives this node the highest config epoch.",
);

fn bump_epoch(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let (bumped, epoch) = server
        .cluster()?
        .change(db, |node, _| (node.bump_epoch(), node.view().myself().config_epoch));
    reply.status(format!("{} {epoch}", if bumped { "BUMPED" } else { "STILL" }));
    Ok(())
}

pub const SET_CONFIG_EPOCH: AdminCommand = change("cluster|set-config-epoch", 3, set_config_epoch)
    .doc("3.0.0", "config-epoch", "Sets the config epoch of a new node.");

fn set_config_epoch(
    server: &Server,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    let (cluster, epoch) = (server.cluster()?, args.int()?);
    let invalid = |_| Error::new(format!("ERR Invalid config epoch specified: {epoch}"));
    let epoch = epoch.try_into().map_err(invalid)?;
    cluster.change(db, |node, _| node.set_config_epoch(epoch)).map(|()| reply.ok()).map_err(refused)
}

pub const MIGRATION: AdminCommand =
    change("cluster|migration", -4, atomic_migration).doc("8.4.0", "", REFUSED);
pub const MIGRATESLOTS: AdminCommand =
    change("cluster|migrateslots", -4, atomic_migration).doc("9.0.0", "", REFUSED);
pub const SYNCSLOTS: AdminCommand =
    change("cluster|syncslots", -3, atomic_migration).doc("8.4.0", "", REFUSED);

const REFUSED: &str = "Is refused, because slots move by SETSLOT and MIGRATE.";

/// A primary's stream has these around the keys that it takes in. The keys themselves are ordinary writes.
fn atomic_migration(
    server: &Server,
    db: &mut Executor,
    _: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    if !db.is_replay() {
        server.cluster()?;
        return Err(Error::fixed(
            "ERR Shardwell takes no part in atomic slot migration. Use CLUSTER SETSLOT and MIGRATE, or \
             redis-cli --cluster reshard",
        ));
    }
    reply.ok();
    Ok(())
}
