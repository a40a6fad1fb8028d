//! SLOWLOG.

use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Error, Executor, Result, Scope};
use shardwell_resp::{Reply, parse_int};

use super::{AdminCommand, Handler};
use crate::admin::Server;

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

fn get(server: &Server, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.remaining() > 1 {
        return Err(Command::bad_subcommand(args));
    }
    let count = match args.next().map_or(Some(10), parse_int) {
        Some(-1) => usize::MAX,
        Some(count @ 0..) => count as usize,
        _ => return Err(Error::fixed("ERR count should be greater than or equal to -1")),
    };
    let slowlog = server.observer.slowlog.lock();
    reply.array(slowlog.calls.len().min(count));
    for call in slowlog.calls.iter().take(count) {
        reply.array(6);
        reply.int(call.id as i64);
        reply.int(call.unix_seconds);
        reply.int(call.micros as i64);
        reply.bulks(&call.args);
        reply.bulk(&*call.address);
        reply.bulk(&call.client_name);
    }
    Ok(())
}

fn len(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.count(server.observer.slowlog.lock().calls.len());
    Ok(())
}

fn reset(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    server.observer.slowlog.lock().calls.clear();
    reply.ok();
    Ok(())
}
