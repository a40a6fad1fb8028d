//! ACL checks: their errors, and their entries in ACL LOG.

use shardwell_engine::{Args, Call, Caller, Client, Command, CommandTable, Error, Result};

use crate::acl::{Acl, Attempt, Denial, Reason, note_selection};
use crate::net::clients::describe;
use crate::net::connection::Connection;
use crate::observe::now_ms;
use crate::runtime::Runtime;
use crate::settings::Settings;

/// Refuses a command that the client's user may not run, and records that.
#[inline]
pub fn admit(runtime: &Runtime, call: &Call) -> Result<()> {
    let login = &call.client.peer.login;
    runtime.acl.check(login, call).map(|()| note_selection(call)).map_err(|denial| {
        let (reason, object) = subject(denial, call.command, call.args);
        let (context, object) = (context(call.caller), object.to_vec());
        let attempt = Attempt { reason, context, object, user_name: login.user_name() };
        let is_nested = matches!(call.caller, Caller::Exec | Caller::Script);
        record(
            runtime.acl,
            &runtime.settings.get(),
            runtime.engine.commands,
            call.client,
            attempt,
            (!is_nested).then_some(call.command.name),
        );
        refusal(denial, call)
    })
}

/// The same check, without a record.
pub fn permits(acl: &Acl, call: &Call) -> Result<()> {
    let checked = acl.check(&call.client.peer.login, call);
    checked.map_err(|denial| refusal(denial, call))
}

/// Carries the TLS handshake on. At its end, and so before any command, the connection becomes the
/// first enabled user that its certificate names, or else stays the default user.
#[cold]
pub fn log_in_by_certificate(runtime: &Runtime, connection: &mut Connection) {
    connection.input.absorb(&mut connection.link);
    let settings = runtime.settings.get();
    let Some(names) = connection.link.certified_names(settings.tls_auth_clients_user) else {
        return;
    };
    connection.awaits_certificate = false;
    if names.iter().any(|name| runtime.acl.log_in_certified(&connection.peer().login, name)) {
        connection.session.waive_login();
    } else if let Some(user_name) = names.into_iter().next() {
        let attempt =
            Attempt { reason: Reason::TlsCert, context: "toplevel", object: Vec::new(), user_name };
        let client = connection.session.client();
        record(runtime.acl, &settings, runtime.engine.commands, client, attempt, None);
    }
}

pub fn context(caller: Caller) -> &'static str {
    match caller {
        Caller::Client | Caller::Waiter => "toplevel",
        Caller::Queue | Caller::Exec => "multi",
        Caller::Script => "lua",
    }
}

/// `current` is a command that the client's row does not show yet, since it is still being planned.
pub fn record(
    acl: &Acl,
    settings: &Settings,
    commands: &CommandTable,
    client: &Client,
    attempt: Attempt,
    current: Option<&str>,
) {
    let row = describe(client, commands, None);
    let fields = row.trim_end().split(' ').map(|field| match current {
        Some(command) if field.starts_with("cmd=") => format!("cmd={command}"),
        _ => field.into(),
    });
    let row = fields.collect::<Vec<_>>().join(" ");
    acl.denials.record(attempt, row.into(), now_ms(), settings.acllog_max_len);
}

fn subject<'a>(denial: Denial, command: &Command, args: &'a Args) -> (Reason, &'a [u8]) {
    match denial {
        Denial::Database(0) => (Reason::Database, command.name.as_bytes()),
        Denial::Database(at) => (Reason::Database, &args[at]),
        Denial::Command => (Reason::Command, command.name.as_bytes()),
        Denial::Key(at) => (Reason::Key, &args[at]),
        Denial::Channel(at) => (Reason::Channel, &args[at]),
    }
}

/// Says what was denied, naming it.
pub fn explain(denial: Denial, user_name: &[u8], command: &Command, args: &Args) -> Vec<u8> {
    let (reason, object) = subject(denial, command, args);
    if reason == Reason::Database {
        return [b"User ", user_name, b" has no permissions to access database ", object].concat();
    }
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
            Denial::Database(_) => "access the database",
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
            let user_name = call.client.peer.login.user_name();
            Error::quoting("NOPERM ", &explain(denial, &user_name, call.command, call.args), "")
        }
        Denial::Database(_) => Error::fixed("NOPERM No permissions to access database"),
        Denial::Key(_) => Error::fixed("NOPERM No permissions to access a key"),
        Denial::Channel(_) => Error::fixed("NOPERM No permissions to access a channel"),
    }
}
