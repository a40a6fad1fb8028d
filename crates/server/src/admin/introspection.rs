//! COMMAND: the command table, as clients ask about it.

mod docs;
mod syntax;

use shardwell_engine::Flag::{self, *};
use shardwell_engine::{
    Access, Args, Command, Error, Executor, Keys, OwnedArgs, Result, Scope, Search,
    glob_matches_ignoring_case,
};
use shardwell_resp::Reply;

use super::{AdminCommand, Handler, Server};
use crate::acl::Category;

const fn entry(name: &'static str, arity: i32, run: Handler) -> AdminCommand {
    Command::bound(name, arity, run).flags(&[Loading, Stale]).scope(Scope::Connection)
}

pub const COMMAND: AdminCommand = entry("command", -1, info)
    .subcommands(&[
        entry("command|count", 2, count).doc("2.8.13", "", "Counts the commands."),
        entry("command|docs", -2, docs::docs).doc(
            "7.0.0",
            "[command-name [command-name ...]]",
            "Gives the summary and the arguments of some commands, or of all.",
        ),
        entry("command|getkeys", -3, |server, db, args, reply| {
            get_keys(server, db, args, reply, false)
        })
        .doc("2.8.13", "command [arg [arg ...]]", "Picks the keys out of a command line."),
        entry("command|getkeysandflags", -3, |server, db, args, reply| {
            get_keys(server, db, args, reply, true)
        })
        .doc(
            "7.0.0",
            "command [arg [arg ...]]",
            "Picks the keys out of a command line, and says what it does to each.",
        ),
        entry("command|info", -2, info).doc(
            "2.8.13",
            "[command-name [command-name ...]]",
            "Gives the arity, flags and key positions of some commands, or of all.",
        ),
        entry("command|list", -2, list).doc(
            "7.0.0",
            "[FILTERBY <MODULE module-name|ACLCAT category|PATTERN pattern>]",
            "Names the commands and subcommands.",
        ),
    ])
    .doc("2.8.13", "", "Gives the arity, flags and key positions of every command.");

/// The flags that Redis shows, in its order.
const FLAG_NAMES: [(Flag, &str); 17] = [
    (Write, "write"),
    (ReadOnly, "readonly"),
    (DenyOom, "denyoom"),
    (Admin, "admin"),
    (PubSub, "pubsub"),
    (NoScript, "noscript"),
    (Blocking, "blocking"),
    (Loading, "loading"),
    (Stale, "stale"),
    (SkipMonitor, "skip_monitor"),
    (SkipSlowlog, "skip_slowlog"),
    (Fast, "fast"),
    (NoAuth, "no_auth"),
    (NoMandatoryKeys, "no_mandatory_keys"),
    (NoAsyncLoading, "no_async_loading"),
    (NoMulti, "no_multi"),
    (AllowBusy, "allow_busy"),
];

fn top_level<'a>(db: &Executor<'a>) -> impl Iterator<Item = &'static Command> + use<'a> {
    db.commands().all().iter().copied().filter(|command| !command.is_subcommand)
}

/// The commands that the remaining arguments name, or all of them if none remains.
fn named(db: &Executor, args: &mut Args) -> Vec<Option<&'static Command>> {
    if args.remaining() == 0 {
        return top_level(db).map(Some).collect();
    }
    args.map(|name| db.commands().find_full(name)).collect()
}

fn count(_: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.count(top_level(db).count());
    Ok(())
}

fn list(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut commands = db.commands().all().to_vec();
    if args.eat("FILTERBY") {
        match (args.keyword().as_deref(), args.next()) {
            (Some(b"MODULE"), Some(_)) => commands.clear(),
            (Some(b"ACLCAT"), Some(name)) => {
                let category = Category::find(name);
                commands.retain(|command| category.is_some_and(|it| it.contains(command)));
            }
            (Some(b"PATTERN"), Some(pattern)) => commands
                .retain(|command| glob_matches_ignoring_case(pattern, command.name.as_bytes())),
            _ => return Err(Error::SYNTAX),
        }
    }
    args.end()?;
    reply.bulks(commands.iter().map(|command| command.name));
    Ok(())
}

fn get_keys(
    _: &Server,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
    with_flags: bool,
) -> Result<()> {
    let line: OwnedArgs = args.collect();
    let line = db.args(&line);
    let found = db.commands().lookup(&line);
    let command = found.map_err(|_| Error::fixed("ERR Invalid command specified"))?;
    if command.keys.is_empty() {
        return Err(Error::fixed("ERR The command has no key arguments"));
    }
    if !command.takes(line.total()) {
        return Err(Error::fixed("ERR Invalid number of arguments specified for command"));
    }
    let mut keys = Vec::new();
    if !command.find_keys(&line, |at, access| keys.push((&line[at], access))) {
        keys.clear();
    }
    if keys.is_empty() && !command.has(NoMandatoryKeys) {
        return Err(Error::fixed("ERR Invalid arguments specified for command"));
    }
    reply.array(keys.len());
    for (key, access) in keys {
        if with_flags {
            reply.array(2);
        }
        reply.bulk(key);
        if with_flags {
            status_set(reply, access.names());
        }
    }
    Ok(())
}

fn info(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let commands = named(db, args);
    reply.array(commands.len());
    for command in commands {
        match command {
            Some(command) => describe(command, reply),
            None => reply.null(),
        }
    }
    Ok(())
}

fn describe(command: &Command, reply: &mut Reply) {
    // Cluster clients route by a shard channel or a cursor as if it were a key.
    let channels = match command.name {
        "clusterscan" => Some([Keys::at(1, Access::INSPECT)]),
        "spublish" => Some([Keys::at(1, Access::INSPECT)]),
        "ssubscribe" | "sunsubscribe" => Some([Keys::range(1, -1, 1, Access::INSPECT)]),
        _ => None,
    };
    let keys = channels.as_ref().map_or(command.keys, |channels| channels);
    // MIGRATE's key has a fixed position, unless KEYS is given.
    let (positions, covers_all) =
        if command.name == "migrate" { ([3, 3, 1], false) } else { fixed_positions(keys) };

    reply.array(10);
    reply.bulk(command.name);
    reply.int(command.arity.into());
    let flags = FLAG_NAMES.iter().filter(|(flag, _)| command.has(*flag)).map(|(_, name)| *name);
    let asking = (command.name == "restore-asking").then_some("asking");
    let reaches_further = !covers_all || matches!(command.scope, Scope::KeysUnless(_));
    status_set(reply, flags.chain(asking).chain(reaches_further.then_some("movablekeys")));
    positions.into_iter().for_each(|position| reply.int(position as i64));
    status_set(reply, Category::of(command).map(|category| format!("@{}", category.name())));
    // Tips are for routing in a cluster.
    reply.set(0);
    reply.set(keys.len());
    keys.iter().for_each(|keys| key_spec(keys, channels.is_some(), reply));
    match command.subcommands.len() {
        0 => reply.set(0),
        len => reply.array(len),
    }
    command.subcommands.iter().for_each(|subcommand| describe(subcommand, reply));
}

/// The first key, last key and step that older clients go by, and whether they find every key.
fn fixed_positions(keys: &[Keys]) -> ([isize; 3], bool) {
    let (mut positions, mut covers_all) = ([0; 3], true);
    for keys in keys {
        match (keys.search, positions) {
            (Search::Range { first, last, step }, [0, ..]) => {
                positions = [first as isize, last, step as isize]
            }
            (Search::Range { first, last, step: 1 }, [_, end, 1]) if first as isize == end + 1 => {
                positions[1] = last
            }
            _ => covers_all = false,
        }
    }
    (positions, covers_all)
}

fn key_spec(keys: &Keys, is_channel: bool, reply: &mut Reply) {
    let step = |reply: &mut Reply, name, kind, keyword: Option<&str>, fields: &[(&str, isize)]| {
        reply.bulk(name);
        reply.map(2);
        ["type", kind, "spec"].iter().for_each(|word| reply.bulk(word));
        reply.map(fields.len() + keyword.iter().len());
        keyword.into_iter().flat_map(|it| ["keyword", it]).for_each(|word| reply.bulk(word));
        for (field, value) in fields {
            reply.bulk(field);
            reply.int(*value as i64);
        }
    };
    let range = |last, step| [("lastkey", last), ("keystep", step as isize), ("limit", 0)];

    reply.map(3);
    reply.bulk("flags");
    if is_channel {
        status_set(reply, ["not_key"]);
    } else {
        status_set(
            reply,
            keys.access.names().chain(keys.is_variable().then_some("variable_flags")),
        );
    }
    match keys.search {
        Search::Range { first, last, step: stride } => {
            let first = first as isize;
            step(reply, "begin_search", "index", None, &[("index", first)]);
            let last = if last < 0 { last } else { last - first };
            step(reply, "find_keys", "range", None, &range(last, stride));
        }
        Search::Counted(at) => {
            step(reply, "begin_search", "index", None, &[("index", at as isize)]);
            let fields = [("keynumidx", 0), ("firstkey", 1), ("keystep", 1)];
            step(reply, "find_keys", "keynum", None, &fields);
        }
        Search::After { keyword, from } => {
            step(reply, "begin_search", "keyword", Some(keyword), &[("startfrom", from as isize)]);
            step(reply, "find_keys", "range", None, &range(0, 1));
        }
        Search::Custom(_) => {
            step(reply, "begin_search", "unknown", None, &[]);
            step(reply, "find_keys", "unknown", None, &[]);
        }
    }
}

fn status_set(reply: &mut Reply, names: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    let open = reply.open();
    let len = names.into_iter().map(|name| reply.status(name)).count();
    reply.close_set(open, len);
}
