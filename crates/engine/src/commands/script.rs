//! Commands that run and manage Lua scripts.

mod function;

use super::prelude::*;
use crate::script::{Inputs, Invocation, NO_SCRIPT, Name, Scripts, Verdict, parse_digest};
use crate::state::client::Is;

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
        .scope(Scope::Script)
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
    run_script(
        scripts,
        db,
        Name::Source(source),
        invocation(args, READ_ONLY, Error::NOT_INTEGER)?,
        reply,
    )
}

fn evalsha<const READ_ONLY: bool>(
    scripts: &Scripts,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    let digest = parse_digest(args.bytes()?).ok_or(NO_SCRIPT)?;
    run_script(
        scripts,
        db,
        Name::Digest(&digest),
        invocation(args, READ_ONLY, Error::NOT_INTEGER)?,
        reply,
    )
}

#[inline]
fn run_script(
    scripts: &Scripts,
    db: &mut Executor,
    name: Name,
    call: Invocation,
    reply: &mut Reply,
) -> Result<()> {
    if db.mode().is(Is::Debugging) {
        return Err(Error::fixed(
            "ERR Shardwell has no Lua debugger. Send SCRIPT DEBUG NO to run scripts.",
        ));
    }
    scripts.run_script(db, name, &call, reply)
}

fn fcall<const READ_ONLY: bool>(
    scripts: &Scripts,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    let name = args.bytes()?;
    let call = || invocation(args, READ_ONLY, Error::fixed("ERR Bad number of keys provided"));
    scripts.run_function(db, name, call, reply)
}

const SCRIPT: ScriptCommand =
    Command::container("script", SUBCOMMANDS).doc("2.6.0", "", "Manages Lua scripts.");

const SUBCOMMANDS: &[ScriptCommand] = &[
    Command::bound("script|debug", -3, debug)
        .flags(&[NoScript, AltersMode])
        .scope(Scope::Connection)
        .doc("3.2.0", "YES|SYNC|NO [engine-name]", "Accepts only NO: there is no debugger."),
    Command::bound("script|exists", -3, exists).flags(&[NoScript]).scope(Scope::Globals).doc(
        "2.6.0",
        "sha1 [sha1 ...]",
        "Tells which scripts are cached.",
    ),
    Command::bound("script|explain", -2, explain)
        .flags(&[NoScript, Stale])
        .scope(Scope::Globals)
        .doc(
            "8.8.0",
            "[name [name ...]]",
            "Tells which scripts and functions run in parallel, and why others do not.",
        ),
    Command::bound("script|flush", -2, flush).flags(&[NoScript]).scope(Scope::Barrier).doc(
        "2.6.0",
        "[ASYNC|SYNC]",
        "Empties the cache of scripts.",
    ),
    Command::bound("script|kill", 2, kill::<false>)
        .flags(&[NoScript, AllowBusy])
        .scope(Scope::Connection)
        .doc("2.6.0", "", "Stops a busy script that has not written."),
    Command::bound("script|load", 3, load).flags(&[NoScript, Stale]).scope(Scope::Globals).doc(
        "2.6.0",
        "script",
        "Caches a script without running it.",
    ),
    Command::bound("script|show", 3, show).flags(&[NoScript, Stale]).scope(Scope::Globals).doc(
        "8.0.0",
        "sha1",
        "Gives the source of a cached script.",
    ),
];

/// A debugger would undo a script's writes. `redis-cli --ldb` overlooks the refusal and sends its
/// script anyway, so the connection's scripts are refused too.
fn debug(_: &Scripts, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.remaining() > 2 {
        return Err(Command::bad_subcommand(args));
    } else if let Some(engine) = args.get(3).filter(|name| !name.eq_ignore_ascii_case(b"lua")) {
        let before = "ERR No scripting engine found with name '";
        return Err(Error::quoting(before, engine, "' to enable debug"));
    }
    let is_wanted = args.eat("YES") || args.eat("SYNC");
    if !is_wanted && !args.eat("NO") {
        return Err(Error::fixed("ERR Use SCRIPT DEBUG YES/SYNC/NO"));
    }
    let mode = db.mode().with(Is::Debugging, is_wanted);
    db.set_mode(mode);
    if is_wanted {
        return Err(Error::fixed("ERR Shardwell has no Lua debugger"));
    }
    reply.ok();
    Ok(())
}

fn exists(scripts: &Scripts, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.array(args.remaining());
    for text in args {
        reply.int(
            parse_digest(text).and_then(|digest| scripts.cache().get(&digest)).is_some().into(),
        );
    }
    Ok(())
}

fn show(scripts: &Scripts, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let script = parse_digest(args.bytes()?).and_then(|digest| scripts.cache().get(&digest));
    reply.bulk(&script.ok_or(Error::fixed("NOSCRIPT No matching script."))?.source);
    Ok(())
}

/// Takes digests and names of functions. With none, it describes all that there are.
fn explain(scripts: &Scripts, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut functions = scripts.functions();
    if args.remaining() == 0 {
        let mut cached = scripts.cache().all();
        cached.sort_by_key(|script| script.digest);
        let named = functions.libraries().values().flat_map(|library| &library.functions);
        reply.array(cached.len() + named.clone().count());
        cached.iter().for_each(|script| describe("script", &script.digest, &script.verdict, reply));
        named.for_each(|named| describe("function", &named.0, &named.1.verdict, reply));
        return Ok(());
    }
    reply.array(args.remaining());
    for name in args {
        if let Some(script) = parse_digest(name).and_then(|digest| scripts.cache().get(&digest)) {
            describe("script", &script.digest, &script.verdict, reply);
        } else if let Some(found) = functions.find(&name.to_ascii_lowercase()) {
            describe("function", &found.named.0, &found.named.1.verdict, reply);
        } else {
            reply.null();
        }
    }
    Ok(())
}

fn describe(kind: &str, name: &[u8], verdict: &Verdict, reply: &mut Reply) {
    reply.map(3);
    [kind.as_bytes(), name, b"confined"].iter().for_each(|text| reply.bulk(text));
    reply.int(verdict.is_ok().into());
    reply.bulk("reason");
    reply.bulk_or_null(verdict.as_ref().err());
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
    scripts.busy.kill(FUNCTION).map(|()| reply.ok())
}

fn load(scripts: &Scripts, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.bulk(scripts.load_script(args.bytes()?)?);
    Ok(())
}
