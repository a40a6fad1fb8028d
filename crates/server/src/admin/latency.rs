//! LATENCY: the monitor's spikes, and each command's histogram.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Error, Executor, Result, Scope};
use shardwell_resp::Reply;

use super::{AdminCommand, Handler};
use crate::admin::Server;
use crate::observe::{History, Spikes};

const fn entry(name: &'static str, arity: i32, run: Handler) -> AdminCommand {
    let flags = &[Admin, NoScript, Loading, Stale];
    Command::bound(name, arity, run).flags(flags).scope(Scope::Everything)
}

pub const LATENCY: AdminCommand = Command::container(
    "latency",
    &[
        entry("latency|doctor", 2, doctor).doc("2.8.13", "", "Sums up the spikes, with advice."),
        entry("latency|graph", 3, graph).doc("2.8.13", "event", "Draws an event's spikes as text."),
        entry("latency|histogram", -2, histogram).doc(
            "7.0.0",
            "[command [command ...]]",
            "Counts the calls of commands by how long they took.",
        ),
        entry("latency|history", 3, history).doc(
            "2.8.13",
            "event",
            "Gives the time and the milliseconds of an event's spikes.",
        ),
        entry("latency|latest", 2, latest).doc(
            "2.8.13",
            "",
            "Gives each event's latest spike, and its worst.",
        ),
        entry("latency|reset", -2, reset).doc(
            "2.8.13",
            "[event [event ...]]",
            "Forgets the spikes of some events, or of all.",
        ),
    ],
)
.doc("2.8.13", "", "Reports how long commands and background work take.");

fn find<'a>(spikes: &'a Spikes, event: &[u8]) -> Option<&'a History> {
    spikes.get(str::from_utf8(event).ok()?)
}

fn history(server: &Server, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let spikes = server.observer.spikes.lock();
    let history = find(&spikes, args.bytes()?);
    reply.array(history.map_or(0, |history| history.spikes.len()));
    for spike in history.iter().flat_map(|history| &history.spikes) {
        reply.array(2);
        reply.int(spike.unix_seconds);
        reply.int(spike.millis as i64);
    }
    Ok(())
}

fn latest(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let spikes = server.observer.spikes.lock();
    reply.array(spikes.len());
    for (event, history) in spikes.iter() {
        let last = history.spikes[history.spikes.len() - 1];
        reply.array(4);
        reply.bulk(event);
        reply.int(last.unix_seconds);
        reply.int(last.millis as i64);
        reply.int(history.worst_millis as i64);
    }
    Ok(())
}

fn reset(server: &Server, _: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut spikes = server.observer.spikes.lock();
    let before = spikes.len();
    spikes.retain(|event, _| {
        args.remaining() > 0
            && !args.clone().any(|name| name.eq_ignore_ascii_case(event.as_bytes()))
    });
    reply.count(before - spikes.len());
    Ok(())
}

fn graph(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    const WIDTH: u64 = 50;
    let (event, spikes) = (args.bytes()?, server.observer.spikes.lock());
    let history = find(&spikes, event)
        .ok_or_else(|| Error::quoting("ERR No samples available for event '", event, "'"))?;
    let millis = || history.spikes.iter().map(|spike| spike.millis);
    let (low, high) = (millis().min().unwrap_or(0), millis().max().unwrap_or(0));
    let mut text = format!(
        "{} - high {high} ms, low {low} ms (all time high {} ms)\n",
        event.escape_ascii(),
        history.worst_millis
    );
    for spike in &history.spikes {
        let bar = "#".repeat((spike.millis * WIDTH).div_ceil(high.max(1)) as usize);
        let age = db.now() / 1000 - spike.unix_seconds;
        text += &format!("{age:>7} s ago {:>6} ms {bar}\n", spike.millis);
    }
    reply.verbatim(text);
    Ok(())
}

fn doctor(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let spikes = server.observer.spikes.lock();
    let mut text = match server.settings.get().latency_monitor_threshold {
        0 => "The latency monitor is off. CONFIG SET latency-monitor-threshold <milliseconds> \
              turns it on.\n"
            .to_string(),
        millis if spikes.is_empty() => format!("Nothing has taken {millis} ms or more.\n"),
        _ => String::new(),
    };
    for (event, history) in spikes.iter() {
        let count = history.spikes.len();
        let mean = history.spikes.iter().map(|spike| spike.millis).sum::<u64>() / count as u64;
        let advice = match *event {
            "command" => "SLOWLOG GET names the commands.",
            "fast-command" => "These do little work: look for a process that shares the core.",
            _ => "The disk is slow or busy.",
        };
        text += &format!(
            "{event}: {count} spikes, mean {mean} ms, worst {} ms. {advice}\n",
            history.worst_millis
        );
    }
    reply.verbatim(text);
    Ok(())
}

fn histogram(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let table = db.commands();
    let mut commands = BTreeMap::new();
    if args.remaining() == 0 {
        commands.extend(table.all().iter().map(|command| (command.name, command.id)));
    }
    for command in args.filter_map(|name| table.find_full(name)) {
        commands.extend(command.subcommands.iter().chain([command]).map(|it| (it.name, it.id)));
    }
    let timed = |(name, id)| Some((name, server.observer.recorders.timings(id)?));
    let histograms: Vec<_> = commands.into_iter().filter_map(timed).collect();
    reply.map(histograms.len());
    for (name, histogram) in histograms {
        reply.bulk(name);
        reply.map(2);
        reply.bulk("calls");
        reply.int(histogram.len() as i64);
        reply.bulk("histogram_usec");
        write_buckets(&histogram, reply);
    }
    Ok(())
}

/// For each power of two that adds any, the calls that took no longer.
fn write_buckets(histogram: &Histogram<u64>, reply: &mut Reply) {
    let (open, mut buckets, mut calls) = (reply.open(), 0, 0);
    for bucket in histogram.iter_log(1024, 2.0) {
        if bucket.count_since_last_iteration() > 0 {
            calls += bucket.count_since_last_iteration();
            reply.int((bucket.value_iterated_to() / 1000) as i64);
            reply.int(calls as i64);
            buckets += 1;
        }
    }
    reply.close_map(open, buckets);
}
