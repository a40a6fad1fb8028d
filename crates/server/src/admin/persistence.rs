//! SAVE, BGSAVE, BGREWRITEAOF and LASTSAVE, and the FLUSHALL of a server that has files.
//!
//! They hold the globals, so a snapshot's cut comes after the client's earlier commands. The client
//! waits for the cut, so it comes before the later ones.

use crate::admin::{AdminCommand, Server};
use crate::persistence::jobs::{Job, Listener, Outcome, Purpose};
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Error, Executor, Is, Result, Scope};
use shardwell_resp::Reply;

pub const COMMANDS: &[AdminCommand] = &[SAVE, BGSAVE, BGREWRITEAOF, LASTSAVE, FLUSHALL];

const ALREADY_SAVING: Error = Error::fixed("ERR Background save already in progress");

/// Suspends the client until the returned function is called.
fn answer(db: &mut Executor, status: &'static str) -> Box<dyn FnOnce(Outcome) + Send> {
    let client = db.suspend();
    Box::new(move |outcome| {
        client.resume(|reply| match outcome {
            Ok(()) => reply.status(status),
            Err(cause) => reply.error(format!("ERR {cause}")),
        });
    })
}

const SAVE: AdminCommand = Command::bound("save", 1, save)
    .flags(&[Admin, NoScript, NoAsyncLoading, NoMulti, Suspends])
    .scope(Scope::Globals)
    .doc("1.0.0", "", "Takes a snapshot, and replies when it is on disk.");

fn save(server: &Server, db: &mut Executor, _: &mut Args, _: &mut Reply) -> Result<()> {
    let mut jobs = server.persistence.jobs.lock();
    if jobs.current() == Some(Purpose::Save) || !db.may_block() {
        return Err(ALREADY_SAVING);
    }
    jobs.push(Job::Snapshot(Purpose::Save, Listener::AtEnd(answer(db, "OK"))));
    Ok(())
}

const BGSAVE: AdminCommand = Command::bound("bgsave", -1, bgsave)
    .flags(&[Admin, NoScript, NoAsyncLoading, Suspends])
    .scope(Scope::Globals)
    .doc("1.0.0", "[SCHEDULE|CANCEL]", "Starts a snapshot in the background, or ends one.");

fn bgsave(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if args.eat("CANCEL") {
        return args.end().and_then(|()| cancel_bgsave(server, db, reply));
    }
    let may_wait = args.eat("SCHEDULE") || !db.may_block();
    args.end()?;
    let mut jobs = server.persistence.jobs.lock();
    match jobs.current() {
        Some(Purpose::Save) => return Err(ALREADY_SAVING),
        None if db.may_block() => {
            let begun = answer(db, "Background saving started");
            jobs.push(Job::Snapshot(Purpose::Save, Listener::AtCut(begun)));
        }
        _ if may_wait => {
            jobs.schedule(Purpose::Save);
            reply.status("Background saving scheduled");
        }
        _ => {
            return Err(Error::fixed(
                "ERR Another child process is active (AOF?): can't BGSAVE right now. Use BGSAVE \
                 SCHEDULE in order to schedule a BGSAVE whenever possible.",
            ));
        }
    }
    Ok(())
}

fn cancel_bgsave(server: &Server, _: &mut Executor, reply: &mut Reply) -> Result<()> {
    let mut jobs = server.persistence.jobs.lock();
    if matches!(jobs.running, Some((Purpose::Save, _))) {
        jobs.is_cancelled = true;
        reply.status("Background saving cancelled");
    } else if jobs.unschedule_saves() {
        reply.status("Scheduled background saving cancelled");
    } else {
        return Err(Error::fixed(
            "ERR Background saving is currently not in progress or scheduled",
        ));
    }
    Ok(())
}

const BGREWRITEAOF: AdminCommand = Command::bound("bgrewriteaof", 1, bgrewriteaof)
    .flags(&[Admin, NoScript, NoAsyncLoading, Suspends])
    .scope(Scope::Globals)
    .doc("1.0.0", "", "Starts a snapshot that replaces the log so far.");

fn bgrewriteaof(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut jobs = server.persistence.jobs.lock();
    match jobs.current() {
        Some(Purpose::Rewrite) => {
            return Err(Error::fixed(
                "ERR Background append only file rewriting already in progress",
            ));
        }
        None if db.may_block() => {
            let begun = answer(db, "Background append only file rewriting started");
            jobs.push(Job::Snapshot(Purpose::Rewrite, Listener::AtCut(begun)));
        }
        _ => {
            jobs.schedule(Purpose::Rewrite);
            reply.status("Background append only file rewriting scheduled");
        }
    }
    Ok(())
}

const LASTSAVE: AdminCommand = Command::bound("lastsave", 1, lastsave)
    .flags(&[Loading, Stale, Fast, Dangerous])
    .scope(Scope::Connection)
    .doc("1.0.0", "", "Gives the Unix time of the last snapshot.");

fn lastsave(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.int(server.persistence.jobs.lock().saved_ms / 1000);
    Ok(())
}

const FLUSHALL: AdminCommand = Command::bound("flushall", -1, flushall)
    .flags(&[Write, Dangerous, Suspends])
    .scope(Scope::Everything)
    .doc("1.0.0", "[ASYNC|SYNC]", "Removes every key of every database.");

/// With `save` rules it saves too, so that a crash cannot bring the keys back.
fn flushall(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let _ = args.eat("ASYNC") || args.eat("SYNC");
    args.end()?;
    db.flush(0..server.engine.databases);
    let is_silent = db.mode().is(Is::RepliesOff) || db.mode().is(Is::SkippingReply);
    let saves = !server.settings.get().save.is_empty();
    let done = (saves && db.may_block() && !is_silent).then(|| answer(db, "OK"));
    if done.is_none() {
        reply.ok();
    }
    if saves {
        server.persistence.jobs.lock().save_after_flush(done);
    }
    Ok(())
}

/// `DEBUG RELOAD [NOSAVE]`: saves, and loads the files again.
pub fn debug_reload(
    server: &Server,
    db: &mut Executor,
    args: &mut Args,
    _: &mut Reply,
) -> Result<()> {
    let save = !args.eat("NOSAVE");
    args.end().or(Err(Error::fixed("ERR DEBUG RELOAD only supports the NOSAVE option.")))?;
    reload(server, db, save)
}

/// `DEBUG LOADAOF`: loads the snapshot and the log again.
pub fn debug_loadaof(
    server: &Server,
    db: &mut Executor,
    _: &mut Args,
    _: &mut Reply,
) -> Result<()> {
    reload(server, db, false)
}

fn reload(server: &Server, db: &mut Executor, save: bool) -> Result<()> {
    if !db.may_block() {
        return Err(Error::fixed("ERR Command not allowed inside a transaction"));
    }
    let done = answer(db, "OK");
    server.persistence.jobs.lock().push(Job::Reload { save, done });
    Ok(())
}
