//! CLIENT: a connection's own options, and control over the others, on whichever loop they are.

mod filter;
mod list;
mod tracking;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Caller, Client, Command, Error, Executor, Is, Result, Scope};
use shardwell_resp::Reply;

use super::{AdminCommand, Handler};
use crate::admin::Server;
use crate::net::pause::{Paused, Purpose};
use crate::observe::now_ms;

/// The syntax of the filters, between these texts.
macro_rules! filters {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            "ID client-id [client-id ...]|TYPE <NORMAL|MASTER|REPLICA|PUBSUB>|USER username|\
             ADDR ip:port|LADDR ip:port|IP ip|NAME name|LIB-NAME libname|LIB-VER libver|\
             FLAGS flags|CAPA capa|DB index|NOT-ID client-id [client-id ...]|\
             NOT-TYPE <NORMAL|MASTER|REPLICA|PUBSUB>|NOT-USER username|NOT-ADDR ip:port|\
             NOT-LADDR ip:port|NOT-IP ip|NOT-NAME name|NOT-LIB-NAME libname|NOT-LIB-VER libver|\
             NOT-FLAGS flags|NOT-CAPA capa|NOT-DB index|SKIPME <YES|NO>|MAXAGE seconds|IDLE seconds ...",
            $after
        )
    };
}

const fn entry(name: &'static str, arity: i32, scope: Scope, run: Handler) -> AdminCommand {
    Command::bound(name, arity, run).flags(&[NoScript, Loading, Stale]).scope(scope)
}

pub const CLIENT: AdminCommand = Command::container(
    "client",
    &[
        entry("client|caching", 3, Scope::Globals, tracking::caching).flags(&[AltersMode]).doc(
            "6.0.0",
            "YES|NO",
            "Says whether the next command's keys are tracked.",
        ),
        // It ends its client's share of a batch, so that the next command is checked for a redirect.
        entry("client|capa", -3, Scope::Globals, set_capabilities)
            .flags(&[AllowBusy, AltersMode])
            .doc(
                "8.0.0",
                "capability [capability ...]",
                "Says what the client can do. With `redirect`, a replica sends it to the primary.",
            ),
        entry("client|getname", 2, Scope::Connection, get_name).doc(
            "2.6.9",
            "",
            "Gives the connection's name.",
        ),
        entry("client|getredir", 2, Scope::Globals, tracking::get_redirect).doc(
            "6.0.0",
            "",
            "Gives the id of the client that invalidations are sent to.",
        ),
        entry("client|id", 2, Scope::Connection, id).doc("5.0.0", "", "Gives the connection's id."),
        entry("client|import-source", 3, Scope::Connection, import_source)
            .flags(&[AltersMode])
            .doc("8.1.0", "ON|OFF", "Lets the connection see expired keys, in import mode."),
        entry("client|info", 2, Scope::Globals, list::info).doc(
            "6.2.0",
            "",
            "Describes this connection.",
        ),
        entry("client|kill", -3, Scope::Everything, list::kill).flags(&[Admin, AltersMode]).doc(
            "2.4.0",
            filters!("<ip:port|<", ">>"),
            "Closes the connections that match every filter.",
        ),
        entry("client|list", -2, Scope::Everything, list::list).flags(&[Admin]).doc(
            "2.4.0",
            filters!("[", "]"),
            "Describes the connections that match every filter, one to a line.",
        ),
        entry("client|no-evict", 3, Scope::Connection, no_evict).flags(&[Admin]).doc(
            "7.0.0",
            "ON|OFF",
            "Exempts the connection from maxmemory-clients.",
        ),
        entry("client|no-touch", 3, Scope::Connection, no_touch).flags(&[AltersMode]).doc(
            "7.2.0",
            "ON|OFF",
            "Keeps the connection's commands from counting as uses of their keys.",
        ),
        entry("client|pause", -3, Scope::Barrier, pause).flags(&[Admin]).doc(
            "3.0.0",
            "milliseconds [WRITE|ALL]",
            "Holds back all commands, or those that write, for a while.",
        ),
        entry("client|reply", 3, Scope::Connection, set_replies)
            .flags(&[AltersMode, AlwaysReplies])
            .doc("3.2.0", "ON|OFF|SKIP", "Turns replies on or off, or skips the next one."),
        entry("client|setinfo", 4, Scope::Connection, set_info).doc(
            "7.2.0",
            "<LIB-NAME libname|LIB-VER libver>",
            "Records the name or the version of the client library.",
        ),
        entry("client|setname", 3, Scope::Connection, set_name).doc(
            "2.6.9",
            "connection-name",
            "Names the connection.",
        ),
        entry("client|tracking", -3, Scope::Barrier, tracking::tracking).flags(&[AltersMode]).doc(
            "6.0.0",
            "ON|OFF [REDIRECT client-id] [PREFIX prefix [PREFIX prefix ...]] [BCAST] [OPTIN] \
             [OPTOUT] [NOLOOP]",
            "Has the server say when keys that the client may have cached change.",
        ),
        entry("client|trackinginfo", 2, Scope::Globals, tracking::info).doc(
            "6.2.0",
            "",
            "Gives the connection's tracking options.",
        ),
        entry("client|unblock", -3, Scope::Everything, unblock).flags(&[Admin]).doc(
            "5.0.0",
            "client-id [TIMEOUT|ERROR]",
            "Ends another client's blocking command.",
        ),
        entry("client|unpause", 2, Scope::Barrier, unpause).flags(&[Admin]).doc(
            "6.2.0",
            "",
            "Ends a CLIENT PAUSE.",
        ),
    ],
)
.doc("2.4.0", "", "Inspects and controls connections.");

fn find_client(server: &Server, id: i64) -> Option<Arc<Client>> {
    server.clients.get(id.try_into().ok()?)
}

/// Text that is safe as a field of CLIENT LIST.
pub fn checked_name(text: &[u8], subject: &[u8]) -> Result<Box<[u8]>> {
    if text.iter().all(u8::is_ascii_graphic) {
        return Ok(text.into());
    }
    Err(Error::quoting("ERR ", subject, " cannot contain spaces, newlines or special characters."))
}

fn on_or_off(args: &mut Args) -> Result<bool> {
    match args.keyword().as_deref() {
        Some(b"ON") => Ok(true),
        Some(b"OFF") => Ok(false),
        _ => Err(Error::SYNTAX),
    }
}

fn id(_: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.int(db.client().id as i64);
    Ok(())
}

fn get_name(_: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let names = db.client().peer.names.lock();
    reply.bulk_or_null(Some(&names.name).filter(|name| !name.is_empty()));
    Ok(())
}

fn set_name(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    db.client().peer.names.lock().name = checked_name(args.bytes()?, b"Client names")?;
    reply.ok();
    Ok(())
}

fn set_info(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut names = db.client().peer.names.lock();
    let field = match args.keyword().as_deref() {
        Some(b"LIB-NAME") => &mut names.library,
        Some(b"LIB-VER") => &mut names.library_version,
        _ => return Err(Error::quoting("ERR Unrecognized option '", &args[2], "'")),
    };
    *field = checked_name(args.bytes()?, &args[2])?;
    reply.ok();
    Ok(())
}

fn no_evict(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    db.client().peer.no_evict.store(on_or_off(args)?, Relaxed);
    reply.ok();
    Ok(())
}

fn no_touch(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    db.set_mode(db.mode().with(Is::NoTouch, on_or_off(args)?));
    reply.ok();
    Ok(())
}

fn set_capabilities(
    _: &Server,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    if args.any(|name| name.eq_ignore_ascii_case(b"redirect")) {
        db.client().peer.follows_redirects.store(true, Relaxed);
    }
    reply.ok();
    Ok(())
}

fn import_source(
    server: &Server,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    let is_on = on_or_off(args)?;
    if is_on && !server.settings.get().import_mode {
        return Err(Error::fixed("ERR Server is not in import mode"));
    }
    db.set_mode(db.mode().with(Is::ImportSource, is_on));
    reply.ok();
    Ok(())
}

fn set_replies(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let skips = args.eat("SKIP");
    let is_off = if skips { db.mode().is(Is::RepliesOff) } else { !on_or_off(args)? };
    db.set_mode(db.mode().with(Is::RepliesOff, is_off).with(Is::SkippingReply, skips && !is_off));
    // EXEC has already said how many replies follow.
    if !(is_off || skips) || db.caller() == Caller::Exec {
        reply.ok();
    }
    Ok(())
}

fn pause(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.remaining() > 2 {
        return Err(Command::bad_subcommand(args));
    }
    let paused = match args.clone().nth(1) {
        None => Paused::Everything,
        Some(mode) if mode.eq_ignore_ascii_case(b"ALL") => Paused::Everything,
        Some(mode) if mode.eq_ignore_ascii_case(b"WRITE") => Paused::Writes,
        Some(_) => return Err(Error::fixed("ERR CLIENT PAUSE mode must be WRITE or ALL")),
    };
    let until_ms = args.timeout_millis(now_ms())?.unwrap_or(0);
    server.pause.start(db, Purpose::Client, paused, until_ms);
    reply.ok();
    Ok(())
}

fn unpause(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    server.pause.end(db, Purpose::Client);
    reply.ok();
    Ok(())
}

fn unblock(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    const UNBLOCKED: Error = Error::fixed("UNBLOCKED client unblocked via CLIENT UNBLOCK");
    if args.remaining() > 2 {
        return Err(Command::bad_subcommand(args));
    }
    let error = match args.clone().nth(1) {
        None => None,
        Some(reason) if reason.eq_ignore_ascii_case(b"TIMEOUT") => None,
        Some(reason) if reason.eq_ignore_ascii_case(b"ERROR") => Some(UNBLOCKED),
        Some(_) => {
            return Err(Error::fixed("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR"));
        }
    };
    let client = find_client(server, args.int()?);
    let error = error.as_ref();
    let was_blocked = client.is_some_and(|client| {
        db.unblock(&client, error) || server.replication.lock().unblock(&client, error)
    });
    reply.int(was_blocked.into());
    Ok(())
}
