//! CONFIG.
//!
//! Invariant: SET works on a copy of the settings, which takes effect whole or not at all.

use std::collections::{BTreeMap, HashSet};

use shardwell_engine::Flag::{Admin, Loading, NoScript, Stale};
use shardwell_engine::{Args, Command, Error, Executor, Result, Scope, glob_matches_ignoring_case};
use shardwell_resp::Reply;

use crate::admin::{AdminCommand, Server};
use crate::net::listen::make_room_for_clients;
use crate::observe::{logging, oom_score};
use crate::settings::{self, Flag, Refused, Setting, Settings};

const FLAGS: &[shardwell_engine::Flag] = &[Admin, NoScript, Loading, Stale];

pub const CONFIG: &[AdminCommand] = &[Command::container(
    "config",
    &[
        Command::bound("config|get", -3, get).flags(FLAGS).scope(Scope::Globals).doc(
            "2.0.0",
            "parameter [parameter ...]",
            "Shows the settings whose names match the patterns.",
        ),
        Command::bound("config|set", -4, set).flags(FLAGS).scope(Scope::Barrier).doc(
            "2.0.0",
            "parameter value [parameter value ...]",
            "Changes settings: all of them, or none if one is refused.",
        ),
        Command::bound("config|resetstat", 2, resetstat).flags(FLAGS).scope(Scope::Barrier).doc(
            "2.0.0",
            "",
            "Sets the counters of INFO back to zero.",
        ),
        Command::bound("config|rewrite", 2, rewrite).flags(FLAGS).scope(Scope::Globals).doc(
            "2.8.0",
            "",
            "Writes the running settings to the configuration file.",
        ),
    ],
)
.doc("2.0.0", "", "Reads and changes settings.")];

fn get(server: &Server, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let settings = server.settings.get();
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

fn set(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let old = server.settings.get();
    let may_set_protected = old.enable_protected_configs.admits(db.client().peer.is_local);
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
        && let room = make_room_for_clients(&new)
        && room < new.maxclients
    {
        let cause = "The operating system is not able to handle the specified number of clients";
        return Err(refusal(b"maxclients", &format!("{cause}, try with {room}")));
    }
    reconfigure(server, db, new).map_err(|(name, cause)| refusal(name.as_bytes(), &cause))?;

    let new = server.settings.get();
    if new.requirepass != old.requirepass {
        server.acl.require_password(new.requirepass.as_deref());
    }
    new.log_inert(&old);
    reply.ok();
    Ok(())
}

/// Puts new settings into effect, all or none.
fn reconfigure(server: &Server, db: &mut Executor, new: Settings) -> Result<(), Refused> {
    let old = server.settings.get();
    apply(server, db, &old, &new).inspect_err(|_| {
        if let Err((name, cause)) = apply(server, db, &new, &old) {
            log::warn!("Could not restore the setting {name}: {cause}");
        }
    })?;
    logging::configure(&new);
    server.observer.reconfigure(&new);
    db.change_rules(|rules| {
        new.apply_to(rules);
        rules.time_every_call = server.observer.times_every_call();
    });
    server.settings.record(|settings| *settings = new);
    server.cluster.inspect(|cluster| cluster.reconfigure(db));
    Ok(())
}

/// The steps that can fail.
fn apply(
    server: &Server,
    db: &mut Executor,
    old: &Settings,
    new: &Settings,
) -> Result<(), Refused> {
    server.tls.reconfigure(new)?;
    if (old.oom_score_adj, &old.oom_score_adj_values)
        != (new.oom_score_adj, &new.oom_score_adj_values)
    {
        oom_score::apply(new)?;
    }
    server.listeners.reconfigure(old, new)?;
    server.replication.reconfigure(new);
    if server.persistence.reconfigure(old, new)? {
        server.replication.update_logging(db);
    }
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

fn resetstat(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    server.clients.stats.reset();
    server.engine.thread_stats().iter().for_each(|stats| stats.reset());
    server.loops.iter().for_each(|handle| handle.traffic.reset());
    server.observer.reset_stats();
    server.replication.reset_stats();
    server.acl.denials.reset_totals();
    server.engine.scripts.reset_stats();
    reply.ok();
    Ok(())
}

fn rewrite(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let settings = server.settings.get();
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
