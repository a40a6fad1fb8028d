//! MODULE, which answers as a Redis without modules does.

use super::{AdminCommand, Server};
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Error, Executor, Result, Scope};
use shardwell_resp::Reply;

const fn module_change(name: &'static str, arity: i32) -> AdminCommand {
    Command::bound(name, arity, |_, _, _, _| {
        Err(Error::fixed("ERR MODULE command not allowed. Shardwell does not load modules."))
    })
    .flags(&[Admin, NoScript, NoAsyncLoading])
    .scope(Scope::Connection)
    .doc("4.0.0", "", "Is refused, because modules are not supported.")
}

pub const MODULE: AdminCommand = Command::container(
    "module",
    &[
        Command::bound("module|list", 2, list_modules)
            .flags(&[Admin, NoScript])
            .scope(Scope::Connection)
            .doc("4.0.0", "", "Lists the loaded modules, of which there are none."),
        module_change("module|load", -3),
        module_change("module|loadex", -3),
        module_change("module|unload", 3),
    ],
)
.doc("4.0.0", "", "Reports that there are no modules.");

fn list_modules(_: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.array(0);
    Ok(())
}
