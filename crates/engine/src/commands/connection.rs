//! The connection commands that need no server.

use super::prelude::*;
use crate::exec::command::Control;
use crate::state::client::Is;

pub const FAMILY: Family =
    Family { group: Group::Connection, commands: &[&[PING, ECHO, SELECT, QUIT]] };

const PING: Command = Command::new("ping", -1, ping)
    .flags(&[Fast, WhileSubscribed])
    .scope(Scope::Connection)
    .doc("1.0.0", "[message]", "Answers, to show that the server is alive.");

fn ping(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let message = args.next();
    args.end().map_err(|_| Error::arity("ping"))?;
    match message {
        _ if db.mode().is(Is::Subscribed) && !reply.is_resp3() => {
            reply.bulks([b"pong", message.unwrap_or_default()])
        }
        Some(message) => reply.bulk(message),
        None => reply.raw(b"+PONG\r\n"),
    }
    Ok(())
}

const ECHO: Command = Command::new("echo", 2, echo)
    .flags(&[Loading, Stale, Fast])
    .scope(Scope::Connection)
    .doc("1.0.0", "message", "Sends the message back.");

fn echo(_: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.bulk(args.bytes()?);
    Ok(())
}

const SELECT: Command = Command::new("select", 2, select)
    .flags(&[Loading, Stale, Fast, AltersMode])
    .scope(Scope::Connection)
    .doc("1.0.0", "index", "Chooses the database that this connection's commands use.");

fn select(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let index = args.between(i32::MIN.into(), i32::MAX.into())?;
    if index != 0 {
        db.refuse_in_cluster("SELECT")?;
    }
    let index = super::key::database(db, index)?;
    db.set_mode(db.mode().with_db(index));
    reply.ok();
    Ok(())
}

const QUIT: Command = Command::new("quit", -1, quit)
    .flags(&[NoScript, Loading, Stale, Fast, NoAuth, AllowBusy, WhileSubscribed])
    .scope(Scope::Control(Control::Quit))
    .doc("1.0.0", "", "Closes the connection.");

fn quit(db: &mut Keyspace, _: &mut Args, reply: &mut Reply) -> Result<()> {
    db.set_mode(db.mode().with(Is::Closing, true));
    reply.ok();
    Ok(())
}
