//! CLIENT TRACKING and its companions. The engine keeps the table of keys.

use crate::admin::Server;
use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};

use shardwell_engine::{Args, Error, Executor, Is, Result, Tracker};
use shardwell_resp::Reply;

use super::find_client;
use crate::net::clients::redirect_id;

pub fn tracking(
    server: &Server,
    db: &mut Executor,
    args: &mut Args,
    reply: &mut Reply,
) -> Result<()> {
    let switch = args.keyword();
    let (mut tracker, mut broadcast, mut prefixes) = (Tracker::default(), false, Vec::new());
    while let Some(option) = args.keyword() {
        match &*option {
            b"REDIRECT" if args.remaining() > 0 => {
                if tracker.redirect.is_some() {
                    return Err(Error::fixed(
                        "ERR A client can only redirect to a single other client",
                    ));
                }
                let missing = Error::fixed("ERR The client ID you want redirect to does not exist");
                tracker.redirect = Some(find_client(server, args.int()?).ok_or(missing)?);
            }
            b"PREFIX" => prefixes.push(args.bytes()?),
            b"BCAST" => broadcast = true,
            b"OPTIN" => tracker.opt_in = true,
            b"OPTOUT" => tracker.opt_out = true,
            b"NOLOOP" => tracker.no_loop = true,
            _ => return Err(Error::SYNTAX),
        }
    }
    match switch.as_deref() {
        Some(b"ON") => {
            let old = own_tracker(db);
            check_modes(old, &tracker, broadcast, !prefixes.is_empty()).map_err(Error::fixed)?;
            tracker.prefixes = distinct(&prefixes, old)?;
            if broadcast && prefixes.is_empty() {
                tracker.prefixes.insert(Vec::new());
            }
            db.start_tracking(tracker);
        }
        Some(b"OFF") => db.stop_tracking(),
        _ => return Err(Error::SYNTAX),
    }
    reply.ok();
    Ok(())
}

fn own_tracker<'a>(db: &'a mut Executor) -> Option<&'a Tracker> {
    let id = db.client().id;
    db.globals().tracking.of(id)
}

fn check_modes(
    old: Option<&Tracker>,
    new: &Tracker,
    broadcast: bool,
    has_prefixes: bool,
) -> Result<(), &'static str> {
    if has_prefixes && !broadcast {
        Err("ERR PREFIX option requires BCAST mode to be enabled")
    } else if old.is_some_and(|old| old.is_broadcast() != broadcast) {
        Err(
            "ERR You can't switch BCAST mode on/off before disabling tracking for this client, and \
             then re-enabling it with a different mode.",
        )
    } else if broadcast && (new.opt_in || new.opt_out) {
        Err("ERR OPTIN and OPTOUT are not compatible with BCAST")
    } else if new.opt_in && new.opt_out {
        Err("ERR You can't specify both OPTIN mode and OPTOUT mode")
    } else if old.is_some_and(|old| old.opt_in && new.opt_out || old.opt_out && new.opt_in) {
        Err(
            "ERR You can't switch OPTIN/OPTOUT mode before disabling tracking for this client, and \
             then re-enabling it with a different mode.",
        )
    } else {
        Ok(())
    }
}

/// The prefixes as a set, unless one starts with another, new or old.
fn distinct(prefixes: &[&[u8]], old: Option<&Tracker>) -> Result<BTreeSet<Vec<u8>>> {
    let clash = |one: &[u8], relation: &str, other: &[u8]| {
        let rule = b"'. Prefixes for a single client must not overlap.";
        Error::new([b"ERR Prefix '", one, relation.as_bytes(), other, rule].concat())
    };
    let mut accepted = BTreeSet::new();
    for prefix in prefixes {
        if let Some(existing) = old.and_then(|old| overlapping(&old.prefixes, prefix)) {
            return Err(clash(prefix, "' overlaps with an existing prefix '", existing));
        }
        if let Some(earlier) = overlapping(&accepted, prefix) {
            return Err(clash(earlier, "' overlaps with another provided prefix '", prefix));
        }
        accepted.insert(prefix.to_vec());
    }
    Ok(accepted)
}

/// In a sorted set without overlaps, only a neighbour of `prefix` can overlap it.
fn overlapping<'a>(set: &'a BTreeSet<Vec<u8>>, prefix: &[u8]) -> Option<&'a Vec<u8>> {
    let before = set.range::<[u8], _>((Unbounded, Included(prefix))).next_back();
    let after = set.range::<[u8], _>((Included(prefix), Unbounded)).next();
    before.filter(|it| prefix.starts_with(it)).or(after.filter(|it| it.starts_with(prefix)))
}

pub fn caching(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let tracker = own_tracker(db).ok_or(Error::fixed(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or \
         OPTOUT mode enabled",
    ))?;
    let (answer, mode, fits) = match args.keyword().as_deref() {
        Some(b"YES") => ("YES", "OPTIN", tracker.opt_in),
        Some(b"NO") => ("NO", "OPTOUT", tracker.opt_out),
        _ => return Err(Error::SYNTAX),
    };
    if !fits {
        return Err(Error::new(format!(
            "ERR CLIENT CACHING {answer} is only valid when tracking is enabled in {mode} mode."
        )));
    }
    db.set_mode(db.mode().with(Is::Caching, true));
    reply.ok();
    Ok(())
}

pub fn get_redirect(_: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.int(redirect_id(own_tracker(db)));
    Ok(())
}

pub fn info(_: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let (caching, off) = (db.mode().is(Is::Caching), Tracker::default());
    let tracker = own_tracker(db);
    let options = tracker.unwrap_or(&off);
    let flags = [
        (if tracker.is_some() { "on" } else { "off" }, true),
        ("bcast", options.is_broadcast()),
        ("optin", options.opt_in),
        ("caching-yes", options.opt_in && caching),
        ("optout", options.opt_out),
        ("caching-no", options.opt_out && caching),
        ("noloop", options.no_loop),
        ("broken_redirect", options.broken),
    ];
    let flags = flags.iter().filter(|(_, is_set)| *is_set);
    reply.map(3);
    reply.bulk("flags");
    reply.set(flags.clone().count());
    flags.for_each(|(flag, _)| reply.bulk(flag));
    reply.bulk("redirect");
    reply.int(redirect_id(tracker));
    reply.bulk("prefixes");
    reply.bulks(&options.prefixes);
    Ok(())
}
