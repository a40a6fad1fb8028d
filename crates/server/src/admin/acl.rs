//! AUTH and ACL.
//!
//! Invariant: users change only in a barrier, which also closes the connections that the change
//! leaves without a user, or with a subscription that is no longer allowed.

use std::path::Path;

use shardwell_engine::Flag::{
    Admin, AllowBusy, AltersMode, Fast, Loading, NoAuth, NoScript, Stale,
};
use shardwell_engine::{Args, Command, Error, Executor, Flag, Is, OwnedArgs, Result, Scope, Topic};
use shardwell_resp::Reply;

use crate::acl::{Attempt, Category, DEFAULT_USER, Reason, Selector};
use crate::admin::{AdminCommand, Server};
use crate::observe::now_ms;
use crate::runtime::access;
use crate::settings::Settings;

const OPEN: &[Flag] = &[NoScript, Loading, Stale];
const ADMIN: &[Flag] = &[Admin, NoScript, Loading, Stale];

pub const AUTH: &[AdminCommand] = &[Command::bound("auth", -2, auth)
    .flags(&[NoScript, Loading, Stale, Fast, NoAuth, AllowBusy, AltersMode])
    .scope(Scope::Connection)
    .doc("1.0.0", "[username] password", "Logs the connection in.")];

pub const ACL: &[AdminCommand] =
    &[Command::container("acl", SUBCOMMANDS).doc("6.0.0", "", "Manages users and their rights.")];

const SUBCOMMANDS: &[AdminCommand] = &[
    Command::bound("acl|cat", -2, cat).flags(OPEN).scope(Scope::Connection).doc(
        "6.0.0",
        "[category]",
        "Lists the categories, or the commands in one.",
    ),
    Command::bound("acl|deluser", -3, deluser)
        .flags(ADMIN)
        .flags(&[AltersMode])
        .scope(Scope::Barrier)
        .doc("6.0.0", "username [username ...]", "Deletes users, and closes their connections."),
    Command::bound("acl|dryrun", -4, dryrun).flags(ADMIN).scope(Scope::Globals).doc(
        "7.0.0",
        "username command [arg ...]",
        "Says whether a user may run a command, without running it.",
    ),
    Command::bound("acl|genpass", -2, genpass).flags(OPEN).scope(Scope::Connection).doc(
        "6.0.0",
        "[bits]",
        "Makes a random password, of 256 bits unless told otherwise.",
    ),
    Command::bound("acl|getuser", 3, getuser).flags(ADMIN).scope(Scope::Globals).doc(
        "6.0.0",
        "username",
        "Shows a user's flags, password hashes and rights.",
    ),
    Command::bound("acl|list", 2, list).flags(ADMIN).scope(Scope::Globals).doc(
        "6.0.0",
        "",
        "Shows every user as a line of an ACL file.",
    ),
    Command::bound("acl|load", 2, load)
        .flags(ADMIN)
        .flags(&[AltersMode])
        .scope(Scope::Barrier)
        .doc("6.0.0", "", "Replaces every user with those in the ACL file."),
    Command::bound("acl|log", -2, log).flags(ADMIN).scope(Scope::Globals).doc(
        "6.0.0",
        "[count|RESET]",
        "Shows or forgets the latest refused commands and logins.",
    ),
    Command::bound("acl|save", 2, save).flags(ADMIN).scope(Scope::Globals).doc(
        "6.0.0",
        "",
        "Writes every user to the ACL file.",
    ),
    Command::bound("acl|setuser", -3, setuser)
        .flags(ADMIN)
        .flags(&[AltersMode])
        .scope(Scope::Barrier)
        .doc("6.0.0", "username [rule ...]", "Creates or changes a user."),
    Command::bound("acl|users", 2, users).flags(ADMIN).scope(Scope::Globals).doc(
        "6.0.0",
        "",
        "Lists the users' names.",
    ),
    Command::bound("acl|whoami", 2, whoami).flags(OPEN).scope(Scope::Connection).doc(
        "6.0.0",
        "",
        "Names the connection's user.",
    ),
];

fn auth(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (name, password) = match (args.bytes()?, args.next()) {
        (name, Some(password)) => (name, password),
        (_, None) if server.acl.is_open() => {
            return Err(Error::fixed(
                "ERR AUTH <password> called without any password configured for the default \
                 user. Are you sure your configuration is correct?",
            ));
        }
        (password, None) => (DEFAULT_USER, password),
    };
    args.end()?;
    log_in(server, db, "auth", name, password)?;
    reply.ok();
    Ok(())
}

pub fn log_in(
    server: &Server,
    db: &mut Executor,
    command: &str,
    name: &[u8],
    password: &[u8],
) -> Result<()> {
    let client = db.client();
    if server.acl.log_in(&client.peer.login, name, password) {
        db.set_mode(db.mode().with(Is::Unauthenticated, false));
        return Ok(());
    }
    let (context, object) = (access::context(db.caller()), command.to_ascii_uppercase().into());
    let attempt = Attempt { reason: Reason::Auth, context, object, user_name: name.to_vec() };
    access::record(
        server.acl,
        &server.settings.get(),
        server.engine.commands,
        client,
        attempt,
        Some(command),
    );
    Err(Error::fixed("WRONGPASS invalid username-password pair or user is disabled."))
}

/// The subcommand's one optional argument.
fn at_most_one<'a>(args: &Args<'a>) -> Result<Option<&'a [u8]>> {
    if args.remaining() > 1 { Err(Command::bad_subcommand(args)) } else { Ok(args.peek()) }
}

fn cat(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let names: Vec<_> = match at_most_one(args)? {
        None => Category::all().map(Category::name).collect(),
        Some(name) => {
            let unknown =
                || Error::quoting("ERR Unknown category '", &name[..name.len().min(128)], "'");
            let category = Category::find(name).ok_or_else(unknown)?;
            let commands = db.commands().all().iter();
            commands
                .filter(|command| category.contains(command))
                .map(|command| command.name)
                .collect()
        }
    };
    reply.bulks(names);
    Ok(())
}

fn setuser(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (name, rules): (_, Vec<_>) = (args.bytes()?, args.collect());
    server.acl.set_user(name, &rules, &server.settings.get()).map_err(|error| error.reply())?;
    close_disallowed(server, db, false);
    reply.ok();
    Ok(())
}

fn deluser(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.clone().any(|name| name == DEFAULT_USER) {
        return Err(Error::fixed("ERR The 'default' user cannot be removed"));
    }
    let removed = args.filter(|name| server.acl.remove_user(name)).count();
    close_disallowed(server, db, removed > 0);
    reply.count(removed);
    Ok(())
}

fn close_disallowed(server: &Server, db: &mut Executor, users_may_be_gone: bool) {
    if !users_may_be_gone && db.globals().subscriptions.clients() == 0 {
        return;
    }
    for client in server.clients.all() {
        let subscriptions = &db.globals().subscriptions;
        let may_stay = server.acl.user(&client.peer.login.user_name()).is_some_and(|user| {
            [Topic::Channel, Topic::Pattern, Topic::ShardChannel].into_iter().all(|topic| {
                let mut names = subscriptions.of_client(client.id, topic);
                names.all(|name| user.allows_channel(name, topic == Topic::Pattern))
            })
        });
        match may_stay {
            true => {}
            false if client.id == db.client().id => db.set_mode(db.mode().with(Is::Closing, true)),
            false => server.clients.kill(&client),
        }
    }
}

fn dryrun(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let name = args.bytes()?;
    let user = server.acl.user(name);
    let user = user.ok_or_else(|| Error::quoting("ERR User '", name, "' not found"))?;
    let tried: OwnedArgs = args.collect();
    let tried = db.args(&tried);
    let command = db.commands().lookup(&tried);
    let command = command.map_err(|_| Error::quoting("ERR Command '", &tried[0], "' not found"))?;
    if !command.takes(tried.total()) {
        return Err(Error::arity(command.name));
    }
    match user.check(command, &tried, db.mode().db()) {
        Ok(()) => reply.ok(),
        Err(denial) => reply.bulk(access::explain(denial, name, command, &tried)),
    }
    Ok(())
}

fn genpass(_: &Server, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let bits = if at_most_one(args)?.is_some() { args.int()? } else { 256 };
    let Ok(bits @ 1..=4096) = usize::try_from(bits) else {
        return Err(Error::fixed(
            "ERR ACL GENPASS argument must be the number of bits for the output password, a \
             positive number up to 4096",
        ));
    };
    let mut random = vec![0; bits.div_ceil(8)];
    getrandom::fill(&mut random).map_err(|error| Error::new(format!("ERR {error}")))?;
    reply.bulk(&hex::encode(random)[..bits.div_ceil(4)]);
    Ok(())
}

fn getuser(server: &Server, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let Some(user) = server.acl.user(args.bytes()?) else {
        reply.null();
        return Ok(());
    };
    let (flags, selectors) = (user.flags(), user.extra_selectors());
    reply.map(3 + rights(user.root()).len());
    reply.bulk("flags");
    reply.set(flags.len());
    flags.iter().for_each(|flag| reply.bulk(flag));
    reply.bulk("passwords");
    reply.bulks(user.password_hashes());
    write_rights(user.root(), reply);
    reply.bulk("selectors");
    reply.array(selectors.len());
    for selector in selectors {
        reply.map(rights(selector).len());
        write_rights(selector, reply);
    }
    Ok(())
}

fn rights(selector: &Selector) -> Vec<(&'static str, Vec<u8>)> {
    let words = [
        ("commands", selector.command_words()),
        ("keys", selector.key_words()),
        ("channels", selector.channel_words()),
    ];
    let databases = selector.databases.stated().map(|rule| ("databases", rule.into()));
    words.into_iter().map(|(field, words)| (field, words.join(&b' '))).chain(databases).collect()
}

fn write_rights(selector: &Selector, reply: &mut Reply) {
    for (field, rules) in rights(selector) {
        reply.bulk(field);
        reply.bulk(rules);
    }
}

fn list(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.bulks(server.acl.users().iter().map(|user| user.describe()));
    Ok(())
}

fn users(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.bulks(server.acl.users().iter().map(|user| &user.name));
    Ok(())
}

fn whoami(_: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.bulk(db.client().peer.login.user_name());
    Ok(())
}

fn acl_file(settings: &Settings) -> Result<&Path> {
    settings.aclfile.as_deref().ok_or(Error::fixed(
        "ERR This Redis instance is not configured to use an ACL file. You may want to specify \
         users via the ACL SETUSER command and then issue a CONFIG REWRITE (assuming you have a \
         Redis configuration file set) in order to store users in the Redis configuration.",
    ))
}

fn load(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let settings = server.settings.get();
    server.acl.load(acl_file(&settings)?, &settings).map_err(|fault| {
        let outcome = "no change to the previously active ACL rules was performed";
        Error::new(format!("ERR {fault}. WARNING: ACL errors detected, {outcome}"))
    })?;
    close_disallowed(server, db, true);
    reply.ok();
    Ok(())
}

fn save(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    server.acl.save(acl_file(&server.settings.get())?).map_err(|error| {
        log::warn!("ACL SAVE failed: {error}");
        Error::new(format!("ERR There was an error trying to save the ACLs: {error}"))
    })?;
    reply.ok();
    Ok(())
}

fn log(server: &Server, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let denials = &server.acl.denials;
    let count = match at_most_one(args)? {
        None => 10,
        Some(word) if word.eq_ignore_ascii_case(b"RESET") => {
            denials.clear();
            reply.ok();
            return Ok(());
        }
        Some(_) => args.int()?.max(0) as usize,
    };
    let entries = denials.newest(count);
    reply.array(entries.len());
    for entry in entries {
        reply.map(10);
        reply.bulk("count");
        reply.count(entry.count);
        for (field, text) in [
            ("reason", entry.attempt.reason.name().as_bytes()),
            ("context", entry.attempt.context.as_bytes()),
            ("object", &entry.attempt.object),
            ("username", &entry.attempt.user_name),
        ] {
            reply.bulk(field);
            reply.bulk(text);
        }
        reply.bulk("age-seconds");
        reply.double((now_ms() - entry.updated_ms) as f64 / 1000.0);
        reply.bulk("client-info");
        reply.bulk(&entry.client_info);
        for (field, number) in [
            ("entry-id", entry.id as i64),
            ("timestamp-created", entry.created_ms),
            ("timestamp-last-updated", entry.updated_ms),
        ] {
            reply.bulk(field);
            reply.int(number);
        }
    }
    Ok(())
}
