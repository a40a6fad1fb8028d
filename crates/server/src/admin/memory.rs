//! MEMORY: where the memory goes.

mod ttl_report;

use shardwell_engine::Flag::*;
use shardwell_engine::{Access, Args, Command, Error, Executor, Keys, Result, Scope};
use shardwell_resp::Reply;

use super::info::{Usage, human};
use super::{AdminCommand, Handler, Server};

const fn entry(name: &'static str, arity: i32, run: Handler) -> AdminCommand {
    Command::bound(name, arity, run).scope(Scope::Everything)
}

pub const MEMORY: AdminCommand = Command::container(
    "memory",
    &[
        entry("memory|doctor", 2, doctor).doc("4.0.0", "", "Points out unusual uses of memory."),
        entry("memory|malloc-stats", 2, malloc_stats).doc(
            "4.0.0",
            "",
            "Gives each shard's used and idle memory, as text.",
        ),
        entry("memory|purge", 2, purge).doc("4.0.0", "", "Gives idle memory back to the system."),
        entry("memory|stats", 2, stats).doc("4.0.0", "", "Breaks down the memory in use."),
        // Patterns show parts of key names, so it needs the permissions of KEYS.
        entry("memory|ttl-report", -2, ttl_report::ttl_report).flags(&[ReadOnly, Dangerous]).doc(
            "7.4.0",
            "[SAMPLES count]",
            "Estimates the keys, bytes and share without a TTL of each pattern of key.",
        ),
        Command::bound("memory|usage", -3, usage)
            .flags(&[ReadOnly])
            .keys(&[Keys::at(2, Access::INSPECT)])
            .doc("4.0.0", "key [SAMPLES count]", "Gives the bytes that a key and its value take."),
    ],
)
.doc("4.0.0", "", "Reports on memory.");

/// A value knows its size, so there is nothing to sample.
fn usage(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let key = args.key()?;
    while args.eat("SAMPLES") {
        if args.int()? < 0 {
            return Err(Error::SYNTAX);
        }
    }
    args.end()?;
    match db.key_stats(key) {
        Some(key) => reply.count(key.bytes),
        None => reply.null(),
    }
    Ok(())
}

fn purge(_: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    db.purge_memory();
    crate::observe::allocator::release_unused();
    reply.ok();
    Ok(())
}

fn stats(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let (usage, databases) = (Usage::of(server, db), db.databases_in_use());
    let keys = databases.iter().map(|(_, stats)| stats.keys).sum();
    let counts = [
        ("peak.allocated", usage.peak),
        ("total.allocated", usage.used),
        ("replication.backlog", usage.backlog),
        ("clients.normal", usage.clients),
        ("lua.caches", usage.scripts),
        ("functions.caches", usage.functions),
        ("overhead.total", usage.overhead()),
        ("keys.count", keys),
        ("keys.bytes-per-key", usage.used.checked_div(keys).unwrap_or(0)),
        ("dataset.bytes", usage.dataset),
        ("allocator.resident", usage.resident),
        ("allocator-fragmentation.bytes", usage.idle),
        ("fragmentation.bytes", usage.unexplained()),
    ];
    let ratios = [
        ("dataset.percentage", usage.dataset_percent()),
        ("peak.percentage", usage.peak_percent()),
        ("fragmentation", usage.fragmentation()),
    ];
    reply.map(counts.len() + ratios.len() + databases.len());
    for (name, count) in counts {
        reply.bulk(name);
        reply.count(count);
    }
    for (name, ratio) in ratios {
        reply.bulk(name);
        reply.double(ratio);
    }
    for (index, stats) in databases {
        reply.bulk(format!("db.{index}"));
        reply.map(2);
        reply.bulk("overhead.hashtable.main");
        reply.count(stats.index_bytes);
        // The index of deadlines is part of the main table.
        reply.bulk("overhead.hashtable.expires");
        reply.count(0);
    }
    Ok(())
}

fn malloc_stats(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut text = format!("resident: {} bytes\n", Usage::of(server, db).resident);
    for (index, shard) in db.shard_stats().iter().enumerate() {
        text += &format!("shard {index}: {} bytes used, {} idle\n", shard.bytes, shard.idle_bytes);
    }
    reply.verbatim(text);
    Ok(())
}

fn doctor(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    /// Less than this is not worth anyone's attention.
    const NOTABLE_BYTES: usize = 32 << 20;
    let usage = Usage::of(server, db);
    let findings = [
        (usage.idle, "lie idle between keys. MEMORY PURGE gives them back at once."),
        (
            usage.clients,
            "are in client buffers. CLIENT LIST shows whose; maxmemory-clients limits them.",
        ),
        (usage.scripts + usage.functions, "are held by Lua. Pass values to scripts as arguments."),
        (usage.unexplained(), "are resident beyond what data, clients and scripts take."),
    ];
    let notable = findings.iter().filter(|(bytes, _)| *bytes > NOTABLE_BYTES.max(usage.used / 4));
    let text: String =
        notable.map(|(bytes, cause)| format!("{} {cause}\n", human(*bytes))).collect();
    reply.verbatim(if text.is_empty() { "Memory use shows nothing unusual.\n" } else { &text });
    Ok(())
}
