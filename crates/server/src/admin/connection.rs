//! HELLO, RESET, MONITOR, TIME and LOLWUT.

use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Control, Error, Executor, Is, Result, Scope};
use shardwell_resp::Reply;

use super::client::checked_name;
use super::info::{REDIS_VERSION, VERSION};
use crate::admin::{AdminCommand, Server};

pub const HELLO: AdminCommand = Command::bound("hello", -1, hello)
    .flags(&[NoScript, Loading, Stale, Fast, NoAuth, AllowBusy, AltersMode])
    .scope(Scope::Connection)
    .doc(
        "6.0.0",
        "[protover [AUTH username password] [SETNAME clientname]]",
        "Chooses the protocol version, logs in, and says what the server is.",
    );

fn hello(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut resp3 = db.mode().is(Is::Resp3);
    if args.remaining() > 0 {
        let not_integer = Error::fixed("ERR Protocol version is not an integer or out of range");
        resp3 = match args.int_or(not_integer)? {
            version @ (2 | 3) => version == 3,
            _ => return Err(Error::fixed("NOPROTO unsupported protocol version")),
        };
    }
    let (mut credentials, mut name) = (None, None);
    while let Some(option) = args.peek() {
        if args.remaining() >= 3 && args.eat("AUTH") {
            credentials = Some((args.bytes()?, args.bytes()?));
        } else if args.remaining() >= 2 && args.eat("SETNAME") {
            name = Some(checked_name(args.bytes()?, b"Client names")?);
        } else {
            return Err(Error::quoting("ERR Syntax error in HELLO option '", option, "'"));
        }
    }
    if let Some((user, password)) = credentials {
        super::acl::log_in(server, db, "hello", user, password)?;
    }
    if db.mode().is(Is::Unauthenticated) {
        return Err(Error::fixed(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        db.client().peer.names.lock().name = name;
    }
    db.set_mode(db.mode().with(Is::Resp3, resp3));

    let role = if db.rules().replica { "replica" } else { "master" };
    reply.set_resp3(resp3);
    let zone = &server.settings.get().availability_zone;
    reply.map(7 + usize::from(!zone.is_empty()));
    ["server", "redis", "version", REDIS_VERSION, "proto"].iter().for_each(|word| reply.bulk(word));
    reply.int(if resp3 { 3 } else { 2 });
    reply.bulk("id");
    reply.int(db.client().id as i64);
    ["mode", server.mode(), "role", role, "modules"].iter().for_each(|word| reply.bulk(word));
    reply.array(0);
    if !zone.is_empty() {
        reply.bulk("availability_zone");
        reply.bulk(zone);
    }
    Ok(())
}

pub const RESET: AdminCommand = Command::bound("reset", 1, reset)
    .flags(&[NoScript, Loading, Stale, Fast, NoAuth, AllowBusy])
    .flags(&[WhileSubscribed, AltersMode, AlwaysReplies])
    .scope(Scope::Control(Control::Reset))
    .doc("6.2.0", "", "Returns the connection to the state of a new one.");

fn reset(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    if db.is_replay() {
        return Err(Error::fixed("ERR can only reset normal client connections"));
    }
    let peer = &db.client().peer;
    let client = db.client();
    db.forget_client(client);
    db.set_mode(server.acl.fresh_mode());
    peer.login.act_as(None);
    peer.names.lock().name = Box::default();
    peer.no_evict.store(false, Relaxed);
    reply.status("RESET");
    Ok(())
}

pub const MONITOR: AdminCommand = Command::bound("monitor", 1, monitor)
    .flags(&[Admin, NoScript, Loading, Stale, AltersMode])
    .scope(Scope::Barrier)
    .doc("1.0.0", "", "Shows every command that the server runs from now on.");

fn monitor(_: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    if !db.may_block() {
        return Err(Error::fixed("ERR MONITOR isn't allowed for DENY BLOCKING client"));
    }
    db.start_monitoring();
    reply.ok();
    Ok(())
}

pub const TIME: AdminCommand = Command::bound("time", 1, time)
    .flags(&[Loading, Stale, Fast])
    .scope(Scope::Connection)
    .doc("2.6.0", "", "Gives the Unix time, in seconds and microseconds.");

/// It reads the clock, not the batch's time: rate limiters count on two scripts getting two times.
fn time(_: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    reply.array(2);
    reply.bulk_int(now.as_secs() as i64);
    reply.bulk_int(now.subsec_micros().into());
    Ok(())
}

pub const LOLWUT: AdminCommand = Command::bound("lolwut", -1, lolwut)
    .flags(&[ReadOnly, Fast])
    .scope(Scope::Connection)
    .doc("5.0.0", "[VERSION version]", "Gives the server's version, without Redis's picture.");

fn lolwut(_: &Server, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.remaining() >= 2 && args.eat("VERSION") {
        args.int()?;
    }
    reply.verbatim(format!("Shardwell {VERSION}, answering as Redis ver. {REDIS_VERSION}\n"));
    Ok(())
}
