//! Commands that run and manage Lua scripts.

mod function;

use super::prelude::*;
use crate::script::{self, Inputs, Invocation, NO_SCRIPT, Scripts, parse_digest};

type ScriptCommand = Command<BoundHandler<Scripts>>;

pub const FAMILY: Family<BoundHandler<Scripts>> =
    Family { group: Group::Scripting, commands: &[RUNNING, &[SCRIPT, function::FUNCTION]] };

const SCRIPT_SYNTAX: &str = "script numkeys [key [key ...]] [arg [arg ...]]";
const DIGEST_SYNTAX: &str = "sha1 numkeys [key [key ...]] [arg [arg ...]]";
const FUNCTION_SYNTAX: &str = "function numkeys [key [key ...]] [arg [arg ...]]";

const RUNNING: &[ScriptCommand] = &[
    writing("eval", eval::<false>).doc("2.6.0", SCRIPT_SYNTAX, "Runs a Lua script."),
    reading("eval_ro", eval::<true>).doc(
        "7.0.0",
        SCRIPT_SYNTAX,
        "Runs a Lua script that only reads.",
    ),
    writing("evalsha", evalsha::<false>).doc("2.6.0", DIGEST_SYNTAX, "Runs a cached script."),
    reading("evalsha_ro", evalsha::<true>).doc(
        "7.0.0",
        DIGEST_SYNTAX,
        "Runs a cached script that only reads.",
    ),
    writing("fcall", fcall::<false>).doc("7.0.0", FUNCTION_SYNTAX, "Calls a function."),
    reading("fcall_ro", fcall::<true>).doc(
        "7.0.0",
        FUNCTION_SYNTAX,
        "Calls a function that only reads.",
    ),
];

const fn running(name: &'static str, handler: BoundHandler<Scripts>) -> ScriptCommand {
    Command::bound(name, -3, handler)
        .flags(&[NoScript, Stale, SkipMonitor, NoMandatoryKeys])
        .scope(Scope::Everything)
}

const fn writing(name: &'static str, handler: BoundHandler<Scripts>) -> ScriptCommand {
    running(name, handler)
        .flags(&[MayReplicate])
        .keys(&const { [Keys::counted(2, Access::EXCHANGE)] })
}

const fn reading(name: &'static str, handler: BoundHandler<Scripts>) -> ScriptCommand {
    running(name, handler).flags(&[ReadOnly]).keys(&const { [Keys::counted(2, Access::READ)] })
}

fn invocation<'a>(
    args: &mut Args<'a>,
    is_read_only: bool,
    bad_count: Error,
) -> Result<Invocation<'a>> {
    let key_count = usize::try_from(args.int_or(bad_count)?)
        .map_err(|_| Error::fixed("ERR Number of keys can't be negative"))?;
    if key_count > args.remaining() {
        return Err(Error::fixed("ERR Number of keys can't be greater than number of args"));
    }
    Ok(Invocation { inputs: Inputs { args: args.clone(), key_count }, is_read_only })
}

fn eval<const READ_ONLY: bool>(
    scripts: &Scripts,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    let source = args.bytes()?;
    let call = invocation(args, READ_ONLY, Error::NOT_INTEGER)?;
    let digest = scripts.add_script(source, false)?;
    script::run_script(scripts, db, &digest, call, reply)
}

fn evalsha<const READ_ONLY: bool>(
    scripts: &Scripts,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    let digest = parse_digest(args.bytes()?).ok_or(NO_SCRIPT)?;
    script::run_script(
        scripts,
        db,
        &digest,
        invocation(args, READ_ONLY, Error::NOT_INTEGER)?,
        reply,
    )
}

fn fcall<const READ_ONLY: bool>(
    scripts: &Scripts,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    let name = args.bytes()?;
    let call = || invocation(args, READ_ONLY, Error::fixed("ERR Bad number of keys provided"));
    script::run_function(scripts, db, name, call, reply)
}

const SCRIPT: ScriptCommand =
    Command::container(
        "script",
        &[
            Command::bound("script|debug", 3, debug)
                .flags(&[NoScript])
                .scope(Scope::Connection)
                .doc("3.2.0", "YES|SYNC|NO", "Accepts only NO: there is no debugger."),
            Command::bound("script|exists", -3, exists)
                .flags(&[NoScript])
                .scope(Scope::Globals)
                .doc("2.6.0", "sha1 [sha1 ...]", "Tells which scripts are cached."),
            Command::bound("script|flush", -2, flush).flags(&[NoScript]).scope(Scope::Globals).doc(
                "2.6.0",
                "[ASYNC|SYNC]",
                "Empties the cache of scripts.",
            ),
            Command::bound("script|kill", 2, kill::<false>)
                .flags(&[NoScript, AllowBusy])
                .scope(Scope::Connection)
                .doc("2.6.0", "", "Stops a busy script that has not written."),
            Command::bound("script|load", 3, load)
                .flags(&[NoScript, Stale])
                .scope(Scope::Globals)
                .doc("2.6.0", "script", "Caches a script without running it."),
        ],
    )
    .doc("2.6.0", "", "Manages Lua scripts.");

fn debug(_: &Scripts, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.eat("YES") || args.eat("SYNC") {
        return Err(Error::fixed("ERR Shardwell has no Lua debugger"));
    } else if !args.eat("NO") {
        return Err(Error::fixed("ERR Use SCRIPT DEBUG YES/SYNC/NO"));
    }
    reply.ok();
    Ok(())
}

fn exists(scripts: &Scripts, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.array(args.remaining());
    for text in args {
        reply.int(
            parse_digest(text).is_some_and(|digest| scripts.compiled().has_script(&digest)).into(),
        );
    }
    Ok(())
}

/// Whether nothing is left but a choice between SYNC and ASYNC, which clients cannot tell apart.
fn ends_with_flush_mode(args: &mut Args) -> bool {
    args.remaining() == 0 || (args.eat("SYNC") || args.eat("ASYNC")) && args.remaining() == 0
}

fn flush(scripts: &Scripts, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if !ends_with_flush_mode(args) {
        return Err(Error::fixed("ERR SCRIPT FLUSH only support SYNC|ASYNC option"));
    }
    scripts.flush_scripts(db);
    reply.ok();
    Ok(())
}

fn kill<const FUNCTION: bool>(
    scripts: &Scripts,
    _: &mut Executor,
    _: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    scripts.with_busy_script(|script| match script {
        None => Err(Error::fixed("NOTBUSY No scripts in execution right now.")),
        Some(script) if script.is_from_primary => Err(Error::fixed(
            "UNKILLABLE The busy script was sent by a master instance in the context of \
             replication and cannot be killed.",
        )),
        Some(script) if script.has_written => Err(Error::fixed(
            "UNKILLABLE Sorry the script already executed write commands against the dataset. You \
             can either wait the script termination or kill the server in a hard way using the \
             SHUTDOWN NOSAVE command.",
        )),
        Some(script) if script.function.is_some() != FUNCTION => Err(script.error()),
        Some(script) => {
            script.killed = true;
            reply.ok();
            Ok(())
        }
    })
}

fn load(scripts: &Scripts, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.bulk(scripts.add_script(args.bytes()?, true)?);
    Ok(())
}
