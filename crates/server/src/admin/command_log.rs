//! COMMANDLOG, and SLOWLOG, which is its log of slow commands.

use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Error, Executor, Result, Scope};
use shardwell_resp::{Reply, parse_int};

use super::{AdminCommand, Handler};
use crate::admin::Server;
use crate::observe::CommandLog;

/// It waits for every shard, so that it sees the commands that were sent before it.
const fn entry(name: &'static str, arity: i32, run: Handler) -> AdminCommand {
    Command::bound(name, arity, run).flags(&[Admin, Loading, Stale]).scope(Scope::Everything)
}

pub const SLOWLOG: AdminCommand = Command::container(
    "slowlog",
    &[
        entry("slowlog|get", -2, get).doc(
            "2.2.12",
            "[count]",
            "Gives the latest slow commands: 10 unless told, or all for -1.",
        ),
        entry("slowlog|len", 2, len).doc("2.2.12", "", "Counts the slow commands that are kept."),
        entry("slowlog|reset", 2, reset).doc("2.2.12", "", "Forgets the slow commands."),
    ],
)
.doc("2.2.12", "", "Reports the commands that ran past slowlog-log-slower-than.");

pub const COMMANDLOG: AdminCommand = Command::container(
    "commandlog",
    &[
        entry("commandlog|get", 4, get_named).doc(
            "8.1.0",
            "count <SLOW|LARGE-REQUEST|LARGE-REPLY>",
            "Gives the latest commands of a log, or all for -1.",
        ),
        entry("commandlog|len", 3, len).doc(
            "8.1.0",
            "<SLOW|LARGE-REQUEST|LARGE-REPLY>",
            "Counts the commands that a log keeps.",
        ),
        entry("commandlog|reset", 3, reset).doc(
            "8.1.0",
            "<SLOW|LARGE-REQUEST|LARGE-REPLY>",
            "Empties a log.",
        ),
    ],
)
.doc("8.1.0", "", "Reports the commands that were slow, or whose request or reply was large.");

/// The log that the next argument names. SLOWLOG has no such argument.
fn named(server: &Server, args: &mut Args) -> Result<&'static CommandLog> {
    match args.keyword().as_deref() {
        None | Some(b"SLOW") => Ok(&server.observer.slow_calls),
        Some(b"LARGE-REQUEST") => Ok(&server.observer.large_requests),
        Some(b"LARGE-REPLY") => Ok(&server.observer.large_replies),
        _ => Err(Error::fixed(
            "ERR type should be one of the following: slow, large-request, large-reply",
        )),
    }
}

fn get(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.remaining() > 1 {
        return Err(Command::bad_subcommand(args));
    }
    get_named(server, db, args, reply)
}

fn get_named(server: &Server, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let count = match args.next().map_or(Some(10), parse_int) {
        Some(-1) => usize::MAX,
        Some(count @ 0..) => count as usize,
        _ => return Err(Error::fixed("ERR count should be greater than or equal to -1")),
    };
    let calls = &named(server, args)?.kept.lock().calls;
    reply.array(calls.len().min(count));
    for call in calls.iter().take(count) {
        reply.array(6);
        reply.int(call.id as i64);
        reply.int(call.unix_seconds);
        reply.int(call.amount as i64);
        reply.bulks(&call.args);
        reply.bulk(&*call.address);
        reply.bulk(&call.client_name);
    }
    Ok(())
}

fn len(server: &Server, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.count(named(server, args)?.kept.lock().calls.len());
    Ok(())
}

fn reset(server: &Server, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    named(server, args)?.kept.lock().calls.clear();
    reply.ok();
    Ok(())
}
