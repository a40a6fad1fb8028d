//! FUNCTION: manages libraries of functions.

use super::{ScriptCommand, ends_with_flush_mode, kill};
use crate::commands::prelude::*;
use crate::data::glob::glob_matches_ignoring_case;
use crate::data::rdb::{self, Input, Output, Version, opcode};
use crate::script::{Library, Policy, Scripts, parse_library};

/// How long the bodies of libraries may run, unless they were accepted before.
const LOAD_NANOS: u64 = 500_000_000;

pub const FUNCTION: ScriptCommand = Command::container(
    "function",
    &[
        changing("function|delete", 3, delete).doc("7.0.0", "library-name", "Removes a library."),
        Command::bound("function|dump", 2, dump).flags(&[NoScript]).scope(Scope::Globals).doc(
            "7.0.0",
            "",
            "Returns all libraries, for FUNCTION RESTORE.",
        ),
        changing("function|flush", -2, flush).doc(
            "7.0.0",
            "[ASYNC|SYNC]",
            "Removes all libraries.",
        ),
        Command::bound("function|kill", 2, kill::<true>)
            .flags(&[NoScript, AllowBusy])
            .scope(Scope::Connection)
            .doc("7.0.0", "", "Stops a busy function that has not written."),
        Command::bound("function|list", -2, list).flags(&[NoScript]).scope(Scope::Globals).doc(
            "7.0.0",
            "[LIBRARYNAME pattern] [WITHCODE]",
            "Describes libraries and their functions.",
        ),
        changing("function|load", -3, load).flags(&[DenyOom]).doc(
            "7.0.0",
            "[REPLACE] function-code",
            "Adds a library.",
        ),
        changing("function|restore", -3, restore).flags(&[DenyOom]).doc(
            "7.0.0",
            "serialized-value [FLUSH|APPEND|REPLACE]",
            "Adds the libraries from a FUNCTION DUMP.",
        ),
        Command::bound("function|stats", 2, stats)
            .flags(&[NoScript, AllowBusy])
            .scope(Scope::Connection)
            .doc("7.0.0", "", "Shows the busy function, and counts libraries and functions."),
    ],
)
.doc("7.0.0", "", "Manages libraries of functions.");

/// Planning reads what functions declare, and whether they are confined.
const fn changing(name: &'static str, arity: i32, handler: BoundHandler<Scripts>) -> ScriptCommand {
    Command::bound(name, arity, handler).flags(&[Write, NoScript]).scope(Scope::Barrier)
}

fn note_change(db: &mut Keyspace, args: &Args) {
    db.stats().changes.add(1);
    db.log_as(&Vec::from_iter(args.whole()));
}

fn load_libraries(
    scripts: &Scripts,
    db: &Executor,
    sources: &[Vec<u8>],
    policy: Policy,
) -> Result<()> {
    let limit = (db.host.clock, LOAD_NANOS * sources.len() as u64);
    scripts.load_libraries(sources, policy, (!db.is_replay()).then_some(limit))
}

fn load(scripts: &Scripts, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut policy = Policy::Append;
    while args.remaining() > 1 {
        if !args.eat("REPLACE") {
            return Err(Error::quoting("ERR Unknown option given: ", args.bytes()?, ""));
        }
        policy = Policy::Replace;
    }
    let source = args.bytes()?;
    let (name, _) = parse_library(source)?;
    if policy == Policy::Append && scripts.functions().libraries().contains_key(&name) {
        return Err(Error::quoting("ERR Library '", &name, "' already exists"));
    }
    load_libraries(scripts, db, &[source.to_vec()], policy)?;
    reply.bulk(name);
    note_change(db, args);
    Ok(())
}

fn delete(scripts: &Scripts, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if !scripts.delete_library(args.bytes()?) {
        return Err(Error::fixed("ERR Library not found"));
    }
    note_change(db, args);
    reply.ok();
    Ok(())
}

fn flush(scripts: &Scripts, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.remaining() > 1 {
        return Err(Command::bad_subcommand(args));
    } else if !ends_with_flush_mode(args) {
        return Err(Error::fixed("ERR FUNCTION FLUSH only supports SYNC|ASYNC option"));
    }
    scripts.replace_libraries(&[])?;
    note_change(db, args);
    reply.ok();
    Ok(())
}

fn dump(scripts: &Scripts, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut out = Output::new(true);
    for source in scripts.libraries() {
        out.byte(opcode::FUNCTION);
        out.string(&source);
    }
    reply.bulk(rdb::seal(out.bytes, Version::PORTABLE));
    Ok(())
}

fn restore(scripts: &Scripts, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.remaining() > 2 {
        return Err(Command::bad_subcommand(args));
    }
    let payload = args.bytes()?;
    let policy = match args.keyword().as_deref() {
        None | Some(b"APPEND") => Policy::Append,
        Some(b"REPLACE") => Policy::Replace,
        Some(b"FLUSH") => Policy::Flush,
        Some(_) => {
            return Err(Error::fixed(
                "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.",
            ));
        }
    };
    load_libraries(scripts, db, &read_sources(payload)?, policy)?;
    note_change(db, args);
    reply.ok();
    Ok(())
}

fn read_sources(payload: &[u8]) -> Result<Vec<Vec<u8>>> {
    let (mut data, _) = rdb::unseal(payload, false)
        .ok_or(Error::fixed("ERR DUMP payload version or checksum are wrong"))?;
    let mut input = Input::new(&mut data, 16 << 10);
    let mut sources = Vec::new();
    while let Ok(tag) = input.byte() {
        sources.push(match tag {
            opcode::FUNCTION => {
                input.string().map_err(|_| Error::fixed("ERR Failed loading library payload"))
            }
            opcode::FUNCTION_DRAFT => Err(Error::fixed("ERR Pre-GA function format not supported")),
            _ => Err(Error::fixed("ERR given type is not a function")),
        }?);
    }
    Ok(sources)
}

fn list(scripts: &Scripts, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (mut with_code, mut pattern) = (false, None);
    while let Some(option) = args.peek() {
        if !with_code && args.eat("WITHCODE") {
            with_code = true;
        } else if pattern.is_none() && args.eat("LIBRARYNAME") {
            pattern =
                Some(args.next().ok_or(Error::fixed("ERR library name argument was not given"))?);
        } else {
            return Err(Error::quoting("ERR Unknown argument ", option, ""));
        }
    }
    let functions = scripts.functions();
    let libraries = functions.libraries().iter().filter(|(name, _)| {
        pattern.is_none_or(|pattern| glob_matches_ignoring_case(pattern, name))
    });
    reply.array(libraries.clone().count());
    libraries.for_each(|(name, library)| describe(name, library, with_code, reply));
    Ok(())
}

fn describe(name: &[u8], library: &Library, with_code: bool, reply: &mut Reply) {
    reply.map(3 + usize::from(with_code));
    [b"library_name", name, b"engine", b"LUA", b"functions"]
        .iter()
        .for_each(|text| reply.bulk(text));
    reply.array(library.functions.len());
    for (name, function) in library.functions.iter().map(AsRef::as_ref) {
        reply.map(3);
        [b"name", &name[..], b"description"].iter().for_each(|text| reply.bulk(text));
        reply.bulk_or_null(function.description.as_ref());
        reply.bulk("flags");
        reply.set(function.flags.names().count());
        function.flags.names().for_each(|flag| reply.status(flag));
    }
    if with_code {
        reply.bulk("library_code");
        reply.bulk(&library.source);
    }
}

fn stats(scripts: &Scripts, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.map(2);
    reply.bulk("running_script");
    match scripts.busy.first() {
        None => reply.null(),
        Some(script) => {
            let name = script.function.as_ref().ok_or_else(|| script.error())?;
            reply.map(3);
            [b"name", &name[..], b"command"].iter().for_each(|text| reply.bulk(text));
            reply.bulks(script.command.iter());
            reply.bulk("duration_ms");
            reply.count((script.running_nanos / 1_000_000) as usize);
        }
    }
    let (libraries, functions) = scripts.declarations.counts();
    reply.bulk("engines");
    reply.map(1);
    reply.bulk("LUA");
    reply.map(2);
    for (name, count) in [("libraries_count", libraries), ("functions_count", functions)] {
        reply.bulk(name);
        reply.count(count);
    }
    Ok(())
}
