//! OBJECT: how a key is stored and used.

use crate::commands::prelude::*;
use crate::exec::command::Handler;

const fn subcommand(name: &'static str, run: Handler) -> Command {
    Command::new(name, 3, run).flags(&[ReadOnly]).keys(&const { [Keys::at(2, Access::INSPECT)] })
}

pub const OBJECT: Command = Command::container(
    "object",
    &[
        subcommand("object|encoding", encoding).doc(
            "2.2.3",
            "key",
            "Names the form in which a value is stored.",
        ),
        subcommand("object|refcount", refcount).doc(
            "2.2.3",
            "key",
            "Gives the number of references to a value, which is one.",
        ),
        subcommand("object|idletime", |db, args, reply| usage(db, args, reply, false)).doc(
            "2.2.3",
            "key",
            "Gives the seconds since a key was last used.",
        ),
        subcommand("object|freq", |db, args, reply| usage(db, args, reply, true)).doc(
            "4.0.0",
            "key",
            "Gives a key's logarithmic counter of uses, under an LFU policy.",
        ),
    ],
)
.doc("2.2.3", "", "Reports how a key is stored and used.");

fn encoding(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.bulk_or_null(db.inspect(args.key()?).map(|entry| entry.encoding()));
    Ok(())
}

/// No value is shared.
fn refcount(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    match db.inspect(args.key()?) {
        Some(_) => reply.int(1),
        None => reply.null(),
    }
    Ok(())
}

fn usage(
    db: &mut Keyspace,
    args: &mut Args,
    reply: &mut Reply,
    wants_frequency: bool,
) -> Result<()> {
    const NOTE: &str = "Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust.";
    match (db.usage(args.key()?), wants_frequency, db.rules().policy.is_lfu()) {
        (None, ..) => reply.null(),
        (_, true, false) => {
            return Err(Error::new(format!(
                "ERR An LFU maxmemory policy is not selected, access frequency not tracked. {NOTE}"
            )));
        }
        (_, false, true) => {
            return Err(Error::new(format!(
                "ERR An LFU maxmemory policy is selected, idle time not tracked. {NOTE}"
            )));
        }
        (Some(usage), ..) => reply.int(usage.into()),
    }
    Ok(())
}
