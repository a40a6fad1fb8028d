//! CONFIG.
//!
//! Invariant: SET works on a copy of the settings, which takes effect whole or not at all.

use std::collections::{BTreeMap, HashSet};

use shardwell_engine::Flag::{Admin, Loading, NoScript, Stale};
use shardwell_engine::{Args, Command, Error, Keyspace, Result, Scope, glob_matches_ignoring_case};
use shardwell_resp::Reply;

use crate::net::peer::Peer;
use crate::process::launch;
use crate::server::Server;
use crate::settings::{self, Flag, Setting, Settings};

const FLAGS: &[shardwell_engine::Flag] = &[Admin, NoScript, Loading, Stale];

pub const CONFIG: &[Command] = &[Command::container(
    "config",
    &[
        Command::new("config|get", -3, get).flags(FLAGS).scope(Scope::Globals).doc(
            "2.0.0",
            "parameter [parameter ...]",
            "Shows the settings whose names match the patterns.",
        ),
        Command::new("config|set", -4, set).flags(FLAGS).scope(Scope::Barrier).doc(
            "2.0.0",
            "parameter value [parameter value ...]",
            "Changes settings: all of them, or none if one is refused.",
        ),
        Command::new("config|resetstat", 2, resetstat).flags(FLAGS).scope(Scope::Barrier).doc(
            "2.0.0",
            "",
            "Sets the counters of INFO back to zero.",
        ),
        Command::new("config|rewrite", 2, rewrite).flags(FLAGS).scope(Scope::Globals).doc(
            "2.8.0",
            "",
            "Writes the running settings to the configuration file.",
        ),
    ],
)
.doc("2.0.0", "", "Reads and changes settings.")];

fn get(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let settings = Server::of(db).settings();
    let mut found = BTreeMap::new();
    for pattern in args {
        // An exact name is answered as the client spelled it.
        if let Some(setting) = Setting::find(pattern) {
            found.entry(pattern.to_ascii_lowercase()).or_insert((pattern, setting));
            continue;
        }
        for setting in Setting::all() {
            let names = setting.listed_names().map(str::as_bytes);
            for name in names.filter(|name| glob_matches_ignoring_case(pattern, name)) {
                found.entry(name.to_vec()).or_insert((name, setting));
            }
        }
    }
    reply.map(found.len());
    for (name, setting) in found.into_values() {
        reply.bulk(name);
        reply.bulk(setting.get(&settings));
    }
    Ok(())
}

fn set(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let server = Server::of(db);
    let old = server.settings();
    let may_set_protected = old.enable_protected_configs.admits(Peer::of(db.client()).is_local);
    let changes = requested_changes(args, may_set_protected)?;

    let mut new = Settings::clone(&old);
    for Change { name, setting, value } in changes {
        setting
            .set(&mut new, value)
            .map_err(|cause| refusal(&name.to_ascii_lowercase(), &cause))?;
        if setting.is(Flag::Fixed) && setting.get(&new) != setting.get(&old) {
            return Err(refusal(name, IMMUTABLE));
        }
    }
    if new.maxclients > old.maxclients
        && let room = launch::make_room_for_clients(&new)
        && room < new.maxclients
    {
        let cause = "The operating system is not able to handle the specified number of clients";
        return Err(refusal(b"maxclients", &format!("{cause}, try with {room}")));
    }
    server.reconfigure(db, new).map_err(|(name, cause)| refusal(name.as_bytes(), &cause))?;

    let new = server.settings();
    if new.requirepass != old.requirepass {
        server.acl.require_password(new.requirepass.as_deref());
    }
    new.log_inert(&old);
    reply.ok();
    Ok(())
}

const IMMUTABLE: &str = "can't set immutable config";

struct Change<'a> {
    /// As the client spelled it.
    name: &'a [u8],
    setting: &'static Setting,
    value: &'a [u8],
}

fn requested_changes<'a>(args: &mut Args<'a>, may_set_protected: bool) -> Result<Vec<Change<'a>>> {
    if !args.remaining().is_multiple_of(2) {
        return Err(Error::SYNTAX);
    }
    let (mut changes, mut seen) = (Vec::new(), HashSet::new());
    while let (Some(name), Some(value)) = (args.next(), args.next()) {
        let setting = Setting::find(name).ok_or_else(|| {
            Error::quoting(
                "ERR Unknown option or number of arguments for CONFIG SET - '",
                name,
                "'",
            )
        })?;
        if setting.is(Flag::Immutable) {
            return Err(refusal(name, IMMUTABLE));
        }
        if setting.is(Flag::Protected) && !may_set_protected {
            return Err(refusal(name, "can't set protected config"));
        }
        if !seen.insert(name.to_ascii_lowercase()) {
            return Err(refusal(name, "duplicate parameter"));
        }
        changes.push(Change { name, setting, value });
    }
    Ok(changes)
}

fn refusal(name: &[u8], cause: &str) -> Error {
    Error::quoting(
        "ERR CONFIG SET failed (possibly related to argument '",
        name,
        &format!("') - {cause}"),
    )
}

fn resetstat(db: &mut Keyspace, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let server = Server::of(db);
    server.reset_stats();
    server.acl.denials.reset_totals();
    db.reset_script_stats();
    reply.ok();
    Ok(())
}

fn rewrite(db: &mut Keyspace, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let server = Server::of(db);
    let settings = server.settings();
    let Some(file) = &settings.config_file else {
        return Err(Error::fixed("ERR The server is running without a config file"));
    };
    settings::rewrite(file, &settings, &server.acl.declarations(&settings)).map_err(|error| {
        log::warn!("CONFIG REWRITE failed: {error}");
        Error::new(format!("ERR Rewriting config file: {error}"))
    })?;
    log::info!("CONFIG REWRITE executed with success");
    reply.ok();
    Ok(())
}
