//! UNLINKMATCH, which removes the keys that match a pattern.
//!
//! Invariant: to the log, replicas, subscribers and tracking clients, each removal is a DEL of one key.

use super::prelude::*;
use crate::data::glob::glob_matches;

pub const FAMILY: Family<BoundHandler<()>> =
    Family { group: Group::Generic, commands: &[&[UNLINKMATCH]] };

const UNLINKMATCH: Command<BoundHandler<()>> = Command::bound("unlinkmatch", 2, unlink_match)
    .flags(&[Write, Dangerous])
    .scope(Scope::Slices)
    .doc("8.8.0", "pattern", "Removes every key that matches a pattern, and counts them.");

fn unlink_match((): &(), db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (pattern, allowed) = (args.bytes()?, db.writable_keys(args));
    let wanted = |key: &[u8]| {
        (pattern == b"*" || glob_matches(pattern, key))
            && allowed.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob_matches(glob, key)))
    };
    db.count_in_slices(reply, wanted, |db, key| {
        let existed = db.delete(key);
        if existed {
            db.log_as(&[b"DEL", key.bytes]);
        }
        existed
    });
    Ok(())
}
