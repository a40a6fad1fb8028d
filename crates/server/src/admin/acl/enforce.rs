//! Logins and checks: their errors, and their entries in ACL LOG.

use shardwell_engine::{Args, Call, Caller, Client, Command, Error, Is, Keyspace, Result};

use crate::acl::{Attempt, Denial, Reason};
use crate::admin::client::describe;
use crate::net::peer::Peer;
use crate::server::{Server, now_ms};

/// Refuses a command that the client's user may not run, and records that.
#[inline]
pub fn admit(server: &Server, call: &Call) -> Result<()> {
    let login = &Peer::of(call.client).login;
    server.acl.check(login, call.command, call.args).map_err(|denial| {
        let (reason, object) = subject(denial, call.command, call.args);
        let (context, object) = (context(call.caller), object.to_vec());
        let attempt = Attempt { reason, context, object, user_name: login.user_name() };
        let is_nested = matches!(call.caller, Caller::Exec | Caller::Script);
        record(server, call.client, attempt, (!is_nested).then_some(call.command.name));
        refusal(denial, call)
    })
}

/// The same check, without a record.
pub fn permits(server: &Server, call: &Call) -> Result<()> {
    let checked = server.acl.check(&Peer::of(call.client).login, call.command, call.args);
    checked.map_err(|denial| refusal(denial, call))
}

/// Logs the connection in, for HELLO.
pub fn authenticate(db: &mut Keyspace, user_name: &[u8], password: &[u8]) -> Result<()> {
    log_in(db, "hello", user_name, password)
}

pub(super) fn log_in(db: &mut Keyspace, command: &str, name: &[u8], password: &[u8]) -> Result<()> {
    let (server, client) = (Server::of(db), db.client());
    if server.acl.log_in(&Peer::of(client).login, name, password) {
        db.set_mode(db.mode().with(Is::Unauthenticated, false));
        return Ok(());
    }
    let (context, object) = (context(db.caller()), command.to_ascii_uppercase().into());
    let attempt = Attempt { reason: Reason::Auth, context, object, user_name: name.to_vec() };
    record(server, client, attempt, Some(command));
    Err(Error::fixed("WRONGPASS invalid username-password pair or user is disabled."))
}

fn context(caller: Caller) -> &'static str {
    match caller {
        Caller::Client | Caller::Waiter => "toplevel",
        Caller::Queue | Caller::Exec => "multi",
        Caller::Script => "lua",
    }
}

/// `current` is a command that the client's row does not show yet, since it is still being planned.
fn record(server: &Server, client: &Client, attempt: Attempt, current: Option<&str>) {
    let row = describe(client, server.engine.commands, None);
    let fields = row.trim_end().split(' ').map(|field| match current {
        Some(command) if field.starts_with("cmd=") => format!("cmd={command}"),
        _ => field.into(),
    });
    let row = fields.collect::<Vec<_>>().join(" ");
    server.acl.denials.record(attempt, row.into(), now_ms(), server.settings().acllog_max_len);
}

fn subject<'a>(denial: Denial, command: &Command, args: &'a Args) -> (Reason, &'a [u8]) {
    match denial {
        Denial::Command => (Reason::Command, command.name.as_bytes()),
        Denial::Key(at) => (Reason::Key, &args[at]),
        Denial::Channel(at) => (Reason::Channel, &args[at]),
    }
}

/// Says what was denied, naming it.
pub(super) fn explain(denial: Denial, user_name: &[u8], command: &Command, args: &Args) -> Vec<u8> {
    let (reason, object) = subject(denial, command, args);
    let verb = if reason == Reason::Command { "run" } else { "access" };
    let (before, after) =
        (format!(" has no permissions to {verb} the '"), format!("' {}", reason.name()));
    [b"User ", user_name, before.as_bytes(), object, after.as_bytes()].concat()
}

#[cold]
fn refusal(denial: Denial, call: &Call) -> Error {
    if call.caller == Caller::Exec {
        let lacking = match denial {
            Denial::Command => "execute the command or subcommand",
            Denial::Key(_) => "touch the specified keys",
            Denial::Channel(_) => "access one of the channels used as arguments",
        };
        return Error::new(format!(
            "NOPERM ACLs rules changed between the moment the transaction was accumulated and the \
             EXEC call. This command is no longer allowed for the following reason: no permission \
             to {lacking}"
        ));
    }
    match denial {
        Denial::Command => {
            let user_name = Peer::of(call.client).login.user_name();
            Error::quoting("NOPERM ", &explain(denial, &user_name, call.command, call.args), "")
        }
        Denial::Key(_) => Error::fixed("NOPERM No permissions to access a key"),
        Denial::Channel(_) => Error::fixed("NOPERM No permissions to access a channel"),
    }
}
