//! The CLUSTER subcommands that change who is in the cluster, and in which role.

use super::{change, refused};
use crate::admin::{AdminCommand, Server};
use crate::cluster::BUS_PORT_OFFSET;
use shardwell_cluster::Failover;
use shardwell_engine::Flag::{Admin, NoScript, Stale};
use shardwell_engine::{Args, Command, Error, Executor, Result, Scope};
use shardwell_resp::{Reply, parse_int};

pub const MEET: AdminCommand = change("cluster|meet", -4, meet).doc(
    "3.0.0",
    "ip port [cluster-bus-port]",
    "Joins this node and another into one cluster.",
);

fn meet(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let cluster = server.cluster()?;
    let number = |text, kind| parse_int(text).ok_or_else(|| Error::quoting(kind, text, ""));
    let (ip, port_text, bus_text) = (args.bytes()?, args.bytes()?, args.next());
    args.end().map_err(|_| Command::bad_subcommand(args))?;
    let port = number(port_text, "ERR Invalid base port specified: ")?;
    let bus_port = match bus_text {
        Some(text) => number(text, "ERR Invalid bus port specified: ")?,
        None => port.saturating_add(BUS_PORT_OFFSET.into()),
    };
    let in_range = |port: i64| u16::try_from(port).ok().filter(|port| *port > 0);
    let parsed = str::from_utf8(ip).ok().and_then(|ip| ip.parse().ok());
    let (Some(parsed), Some(port), Some(bus_port)) = (parsed, in_range(port), in_range(bus_port))
    else {
        return Err(Error::quoting(
            "ERR Invalid node address specified: ",
            &[ip, port_text].join(&b':'),
            "",
        ));
    };
    cluster.change(db, |node, _| node.meet(parsed, port, bus_port));
    reply.ok();
    Ok(())
}

pub const FORGET: AdminCommand =
    change("cluster|forget", 3, forget).doc("3.0.0", "node-id", "Removes a node from the cluster.");

fn forget(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    server.cluster()?.change(db, |node, _| node.forget(&args[2])).map_err(refused)?;
    reply.ok();
    Ok(())
}

pub const REPLICATE: AdminCommand = change("cluster|replicate", 3, replicate).doc(
    "3.0.0",
    "node-id",
    "Makes this node a replica of another.",
);

fn replicate(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    server
        .cluster()?
        .change(db, |node, db| node.replicate(&args[2], db.db_size() > 0))
        .map_err(refused)?;
    reply.ok();
    Ok(())
}

pub const FAILOVER: AdminCommand = change("cluster|failover", -2, failover).doc(
    "3.0.0",
    "[FORCE|TAKEOVER]",
    "Has this replica take over from its primary.",
);

fn failover(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let cluster = server.cluster()?;
    // A Valkey primary that shuts down names its successor in its stream: `FORCE REPLICAID id`.
    if db.is_replay() {
        cluster.change(db, |node, _| {
            let is_named = args.get(4) == Some(node.view().myself().id.as_bytes());
            if is_named && let Err(refusal) = node.fail_over(Failover::Forced) {
                log::warn!("Cluster: cannot take over from the primary: {refusal}");
            }
        });
        reply.ok();
        return Ok(());
    }
    let how = match args.keyword().as_deref() {
        _ if args.remaining() > 0 => return Err(Command::bad_subcommand(args)),
        None => Failover::Agreed,
        Some(b"FORCE") => Failover::Forced,
        Some(b"TAKEOVER") => Failover::Takeover,
        Some(_) => return Err(Error::SYNTAX),
    };
    cluster.change(db, |node, _| node.fail_over(how)).map_err(refused)?;
    reply.ok();
    Ok(())
}

pub const RESET: AdminCommand = Command::bound("cluster|reset", -2, reset)
    .flags(&[Admin, NoScript, Stale])
    .scope(Scope::Barrier)
    .doc(
        "3.0.0",
        "[HARD|SOFT]",
        "Makes this node forget its cluster. A replica also drops its data.",
    );

fn reset(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let cluster = server.cluster()?;
    let is_hard = match args.keyword().as_deref() {
        _ if args.remaining() > 0 => return Err(Command::bad_subcommand(args)),
        None | Some(b"SOFT") => false,
        Some(b"HARD") => true,
        Some(_) => return Err(Error::SYNTAX),
    };
    cluster.change(db, |node, db| node.reset(is_hard, db.db_size() > 0)).map_err(refused)?;
    if db.db_size() > 0 && !db.rules().replica {
        db.flush(0..1);
        db.log_as(&["FLUSHALL"]);
    }
    reply.ok();
    Ok(())
}

pub const SAVECONFIG: AdminCommand =
    change("cluster|saveconfig", 2, save).doc("3.0.0", "", "Writes nodes.conf and syncs it.");

fn save(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let saved = server.cluster()?.save();
    saved.map_err(|error| {
        Error::new(format!("ERR error saving the cluster node config: {error}"))
    })?;
    reply.ok();
    Ok(())
}
