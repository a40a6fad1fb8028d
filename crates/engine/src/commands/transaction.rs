//! Transactions. The planner keeps the queue and answers MULTI, DISCARD and UNWATCH itself.

use super::prelude::*;
use crate::exec::command::Control;
use crate::state::client::Caller;

pub const FAMILY: Family<BoundHandler<()>> =
    Family { group: Group::Transactions, commands: &[&[MULTI, DISCARD, UNWATCH, WATCH, EXEC]] };

const fn control(name: &'static str, control: Control) -> Command<BoundHandler<()>> {
    Command::bound(name, 1, acknowledge)
        .flags(&[NoScript, Loading, Stale, Fast, AllowBusy])
        .scope(Scope::Control(control))
}

const MULTI: Command<BoundHandler<()>> = control("multi", Control::Multi).doc(
    "1.2.0",
    "",
    "Starts queueing commands for a transaction.",
);
const DISCARD: Command<BoundHandler<()>> = control("discard", Control::Discard).doc(
    "2.0.0",
    "",
    "Drops the queued commands and all watches.",
);
const UNWATCH: Command<BoundHandler<()>> =
    control("unwatch", Control::Unwatch).doc("2.2.0", "", "Stops watching all keys.");

/// Only an UNWATCH inside a transaction gets here, and by then EXEC has ended the watch.
fn acknowledge((): &(), _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.ok();
    Ok(())
}

const WATCH: Command<BoundHandler<()>> = Command::bound("watch", -2, watch)
    .flags(&[NoScript, Loading, Stale, Fast, AllowBusy])
    .keys(&[Keys::range(1, -1, 1, Access::INSPECT)])
    .scope(Scope::Control(Control::Watch))
    .doc("2.2.0", "key [key ...]", "Makes the next EXEC fail if any of these keys changes first.");

fn watch((): &(), db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    while let Ok(key) = args.key() {
        db.watch(key);
    }
    reply.ok();
    Ok(())
}

const EXEC: Command<BoundHandler<()>> = Command::bound("exec", 1, exec)
    .flags(&[NoScript, Loading, Stale, SkipSlowlog])
    .scope(Scope::Control(Control::Exec))
    .doc("1.2.0", "", "Runs the queued commands as one step.");

/// A command that fails leaves its error in the reply, and the others run all the same.
fn exec((): &(), db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let context = db.context();
    let is_spoiled = context.watch.as_ref().is_some_and(|watch| watch.is_spoiled(db.expiry_time()));
    let (Some(transaction), false) = (&context.transaction, is_spoiled) else {
        reply.null_array();
        return Ok(());
    };
    let commands = db.commands().queued(transaction, &db.common().hasher);
    reply.array(commands.len());
    for (command, args) in commands {
        db.admit_and_execute(command, &args, reply, Caller::Exec);
    }
    Ok(())
}
