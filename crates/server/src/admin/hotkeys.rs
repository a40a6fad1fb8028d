//! HOTKEYS: Redis's measuring sessions, and SAMPLED, which needs none.

use std::collections::BTreeSet;
use std::time::Duration;

use shardwell_cluster::{SLOTS, SlotSet};
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Error, Executor, Result, Scope};
use shardwell_resp::{Reply, parse_int};

use super::cluster::slot;
use super::{AdminCommand, Server};
use crate::observe::hot_keys::{Plan, Session};

const MAX_COUNT: u64 = 64;
const DEFAULT_COUNT: usize = 10;

pub const HOTKEYS: AdminCommand = Command::container(
    "hotkeys",
    &[
        Command::bound("hotkeys|get", 2, get).flags(&[Admin, NoScript]).scope(Scope::Everything).doc(
            "8.6.0",
            "",
            "Gives the keys that have cost most in the running session, or else the last.",
        ),
        Command::bound("hotkeys|reset", 2, reset).flags(&[Admin, NoScript]).scope(Scope::Barrier).doc(
            "8.6.0",
            "",
            "Forgets a session that has stopped.",
        ),
        // It shows the names of keys, so it needs the permissions of KEYS.
        Command::bound("hotkeys|sampled", -2, sampled).flags(&[ReadOnly, Dangerous, NoScript]).scope(Scope::Everything).doc(
            "8.8.0",
            "[COUNT k]",
            "Estimates which keys have had most calls lately. It needs no session.",
        ),
        Command::bound("hotkeys|start", -2, start).flags(&[Admin, NoScript]).scope(Scope::Barrier).doc(
            "8.6.0",
            "METRICS count [CPU] [NET] [COUNT k] [DURATION seconds] [SAMPLE ratio] [SLOTS count slot [slot ...]]",
            "Starts a session that measures the time and the bytes that each key costs.",
        ),
        Command::bound("hotkeys|stop", 2, stop).flags(&[Admin, NoScript]).scope(Scope::Barrier).doc(
            "8.6.0",
            "",
            "Stops the session, and keeps its results.",
        ),
    ],
)
.doc("8.6.0", "", "Finds the keys in most use.");

/// The next argument, which must be from 1 to `most`.
fn positive(args: &mut Args, most: u64, error: &'static str) -> Result<u64> {
    let number = parse_int(args.bytes()?).and_then(|number| number.try_into().ok());
    number.filter(|number| (1..=most).contains(number)).ok_or(Error::fixed(error))
}

fn count(args: &mut Args) -> Result<usize> {
    Ok(positive(args, MAX_COUNT, "ERR COUNT must be between 1 and 64")? as usize)
}

fn parse_plan(server: &Server, args: &mut Args) -> Result<Plan> {
    if args.remaining() < 2 || !args.eat("METRICS") {
        return Err(Error::fixed("ERR METRICS parameter is required"));
    }
    let metrics = positive(args, 2, "ERR METRICS count must be > 0 and <= 2")? as usize;
    if args.remaining() < metrics {
        return Err(Error::fixed(
            "ERR METRICS count does not match number of metric types provided",
        ));
    }
    // Unknown metrics are passed over, for clients of later versions.
    let metrics: Vec<_> = args.by_ref().take(metrics).collect();
    let asks = |name: &str| match metrics
        .iter()
        .filter(|it| it.eq_ignore_ascii_case(name.as_bytes()))
        .count()
    {
        2 => Err(Error::new(format!("ERR METRICS {name} defined more than once!"))),
        times => Ok(times == 1),
    };
    let mut plan = Plan {
        by_time: asks("CPU")?,
        by_bytes: asks("NET")?,
        count: DEFAULT_COUNT,
        duration: None,
        sample_ratio: 1,
        slots: None,
    };
    if !plan.by_time && !plan.by_bytes {
        return Err(Error::fixed("ERR METRICS no valid metrics passed. Supported: CPU|NET"));
    }
    while let Some(option) = args.keyword() {
        match &*option {
            b"COUNT" => plan.count = count(args)?,
            b"DURATION" => {
                let seconds =
                    positive(args, 1_000_000, "ERR DURATION must be between 1 and 1000000")?;
                plan.duration = Some(Duration::from_secs(seconds));
            }
            b"SAMPLE" => {
                plan.sample_ratio =
                    positive(args, i32::MAX as u64, "ERR SAMPLE ratio must be positive")?
            }
            b"SLOTS" if args.remaining() > 0 => {
                if plan.slots.is_some() {
                    return Err(Error::fixed("ERR SLOTS parameter already specified"));
                }
                plan.slots = Some(parse_slots(server, args)?);
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(plan)
}

/// The slots that this node has the keys of.
fn own_slots(server: &Server) -> SlotSet {
    server.cluster.map_or_else(SlotSet::all, |cluster| {
        let state = cluster.lock();
        let view = state.node.view();
        view.head_of(view.myself()).slots.clone()
    })
}

fn parse_slots(server: &Server, args: &mut Args) -> Result<SlotSet> {
    if server.cluster.is_none() {
        return Err(Error::fixed("ERR SLOTS parameter cannot be used in non-cluster mode"));
    }
    let count = positive(args, SLOTS as u64, "ERR SLOTS count must be between 1 and 16384")?;
    if args.remaining() < count as usize {
        return Err(Error::fixed("ERR not enough slot numbers provided"));
    }
    let (own, mut slots) = (own_slots(server), BTreeSet::new());
    for _ in 0..count {
        let slot = slot(args)?;
        if !own.contains(slot) {
            return Err(Error::new(format!("ERR slot {slot} not handled by this node")));
        }
        if !slots.insert(slot) {
            return Err(Error::fixed("ERR duplicate slot number"));
        }
    }
    Ok(slots.into_iter().collect())
}

fn running(server: &Server) -> Option<Session> {
    server.observer.hot_keys().filter(Session::is_active)
}

fn start(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if running(server).is_some() {
        return Err(Error::fixed("ERR hotkey tracking session already in progress"));
    }
    let session = Session::new(parse_plan(server, args)?);
    server.observer.recorders.forget_costs();
    server.observer.set_hot_keys(db, Some(session));
    reply.ok();
    Ok(())
}

fn stop(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    match running(server) {
        Some(session) => {
            server.observer.set_hot_keys(db, Some(session.stopped()));
            reply.ok();
        }
        None => reply.null(),
    }
    Ok(())
}

fn reset(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    if running(server).is_some() {
        return Err(Error::fixed("ERR hotkey tracking session in progress, stop tracking first"));
    }
    server.observer.set_hot_keys(db, None);
    server.observer.recorders.forget_costs();
    reply.ok();
    Ok(())
}

fn get(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let Some(session) = server.observer.hot_keys() else {
        reply.null();
        return Ok(());
    };
    let (plan, costs) = (&session.plan, server.observer.recorders.costs());
    let (duration, [system, user]) = session.spent();
    let has_slots = plan.slots.is_some();
    let is_sampled = has_slots && plan.sample_ratio > 1;
    let totals = [
        (is_sampled, "sampled-commands-selected-slots-us", costs.sampled.nanos / 1000),
        (has_slots, "all-commands-selected-slots-us", costs.selected.nanos / 1000),
        (true, "all-commands-all-slots-us", costs.all.nanos / 1000),
        (is_sampled, "net-bytes-sampled-commands-selected-slots", costs.sampled.bytes),
        (has_slots, "net-bytes-all-commands-selected-slots", costs.selected.bytes),
        (true, "net-bytes-all-commands-all-slots", costs.all.bytes),
        (true, "collection-start-time-unix-ms", session.began_ms as u64),
        (true, "collection-duration-ms", duration.as_millis() as u64),
        (plan.by_time, "total-cpu-time-user-ms", (user * 1e3) as u64),
        (plan.by_time, "total-cpu-time-sys-ms", (system * 1e3) as u64),
        (plan.by_bytes, "total-net-bytes", costs.sampled.bytes),
    ];
    let totals = totals.iter().filter(|(is_shown, ..)| *is_shown);
    reply.array(1);
    reply.map(3 + totals.clone().count() + usize::from(plan.by_time) + usize::from(plan.by_bytes));
    reply.bulk("tracking-active");
    reply.int(session.is_active().into());
    reply.bulk("sample-ratio");
    reply.int(plan.sample_ratio as i64);
    reply.bulk("selected-slots");
    let slots = plan.slots.clone().unwrap_or_else(|| own_slots(server));
    reply.array(slots.runs().len());
    for run in slots.runs() {
        let ends = &[*run.start(), *run.end()][..run.len().min(2)];
        reply.array(ends.len());
        ends.iter().for_each(|slot| reply.int((*slot).into()));
    }
    for (_, name, total) in totals {
        reply.bulk(name);
        reply.int(*total as i64);
    }
    let rankings = [
        (plan.by_time, "by-cpu-time-us", costs.nanos_by_key, 1000),
        (plan.by_bytes, "by-net-bytes", costs.bytes_by_key, 1),
    ];
    for (_, name, keys, unit) in rankings.into_iter().filter(|(is_shown, ..)| *is_shown) {
        let keys = keys.ranked();
        reply.bulk(name);
        reply.array(2 * keys.len().min(plan.count));
        for (key, cost) in keys.iter().take(plan.count) {
            reply.bulk(key);
            reply.int(cost.div_ceil(unit) as i64);
        }
    }
    Ok(())
}

fn sampled(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let most = if args.eat("COUNT") { count(args)? } else { DEFAULT_COUNT };
    args.end()?;
    let login = &db.client().peer.login;
    let command = db.commands().find_full(b"hotkeys|sampled").expect("it is running");
    let may_see = |index| server.acl.may_read_all_keys(login, command, args, index);
    if !may_see(db.mode().db()) {
        return Err(Error::fixed("NOPERM HOTKEYS SAMPLED needs permission to read all keys"));
    }
    let hottest = server.observer.recorders.hottest_keys().filter(|(index, ..)| may_see(*index));
    let hottest: Vec<_> = hottest.take(most).collect();
    reply.array(hottest.len());
    for (index, key, rate) in hottest {
        reply.map(3);
        reply.bulk("key");
        reply.bulk(&key);
        reply.bulk("db");
        reply.count(index);
        reply.bulk("calls-per-second");
        reply.double((rate * 10.0).round() / 10.0);
    }
    Ok(())
}
