//! Commands on whole databases.

use crate::commands::prelude::*;
use std::ops::Range;

pub const COMMANDS: &[Command] = &[DBSIZE, FLUSHDB, FLUSHALL, SWAPDB];

const DBSIZE: Command = Command::by_shard("dbsize", 1, count_keys, add_counts)
    .flags(&[ReadOnly, Fast])
    .doc("1.0.0", "", "Counts the keys of the database.");

fn count_keys(db: &mut Keyspace, _: &mut Args, share: &mut Reply) -> Result<()> {
    share.raw(&db.db_size().to_le_bytes());
    Ok(())
}

fn add_counts(shares: &[&[u8]], reply: &mut Reply) {
    reply.count(
        shares
            .iter()
            .filter_map(|share| share.first_chunk())
            .map(|count| usize::from_le_bytes(*count))
            .sum(),
    );
}

const FLUSHDB: Command = Command::new("flushdb", -1, |db, args, reply| {
    flush(db.mode().db()..db.mode().db() + 1, db, args, reply)
})
.flags(&[Write, Dangerous])
.scope(Scope::Everything)
.doc("1.0.0", "[ASYNC|SYNC]", "Removes every key of the database.");
const FLUSHALL: Command = Command::new("flushall", -1, |db, args, reply| {
    flush(0..db.common().databases, db, args, reply)
})
.flags(&[Write, Dangerous])
.scope(Scope::Everything)
.doc("1.0.0", "[ASYNC|SYNC]", "Removes every key of every database.");

/// The memory is always freed in the background.
fn flush(dbs: Range<usize>, db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let _ = args.eat("ASYNC") || args.eat("SYNC");
    args.end()?;
    db.flush(dbs);
    reply.ok();
    Ok(())
}

const SWAPDB: Command = Command::new("swapdb", 3, swapdb)
    .flags(&[Write, Fast, Dangerous])
    .scope(Scope::Everything)
    .doc("4.0.0", "index1 index2", "Exchanges the contents of two databases.");

fn swapdb(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    db.refuse_in_cluster("SWAPDB")?;
    let mut index =
        |error| args.between(i32::MIN.into(), i32::MAX.into()).or(Err(Error::fixed(error)));
    let (first, second) =
        (index("ERR invalid first DB index")?, index("ERR invalid second DB index")?);
    db.swap_dbs(super::database(db, first)?, super::database(db, second)?);
    reply.ok();
    Ok(())
}
