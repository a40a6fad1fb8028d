//! The CLUSTER subcommands that describe the cluster.

use super::refused;
use crate::admin::{AdminCommand, Handler, Server};
use crate::cluster::endpoint_host;
use crate::settings::EndpointType;
use shardwell_cluster::{Health, Member, NodeId, View};
use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Error, Executor, Result, Scope};
use shardwell_resp::Reply;
use std::collections::BTreeMap;

const fn report(name: &'static str, arity: i32, run: Handler) -> AdminCommand {
    Command::bound(name, arity, run).flags(&[Loading, Stale]).scope(Scope::Globals)
}

pub const MYID: AdminCommand = report("cluster|myid", 2, |server, _, _, reply| {
    server.cluster().map(|cluster| reply.bulk(cluster.lock().node.view().myself().id.as_bytes()))
})
.doc("3.0.0", "", "Returns this node's id.");

pub const MYSHARDID: AdminCommand = report("cluster|myshardid", 2, |server, _, _, reply| {
    server.cluster().map(|cluster| reply.bulk(cluster.lock().node.view().myself().shard.as_bytes()))
})
.doc("7.2.0", "", "Returns the id that this node shares with its primary or its replicas.");

pub const INFO: AdminCommand =
    report("cluster|info", 2, info).doc("3.0.0", "", "Reports the cluster's state.");

fn info(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let fields = server.cluster()?.lock().fields();
    reply.verbatim(
        fields.iter().map(|(name, value)| format!("{name}:{value}\r\n")).collect::<String>(),
    );
    Ok(())
}

pub const NODES: AdminCommand =
    report("cluster|nodes", 2, nodes).doc("3.0.0", "", "Describes each node in one line.");

fn nodes(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let (node, tls) = (&server.cluster()?.lock().node, db.client().peer.uses_tls);
    let line =
        |member: &Member| node.view().describe(member, tls, node.is_connected(member.id)) + "\n";
    reply.verbatim(node.view().members().map(line).collect::<String>());
    Ok(())
}

pub const REPLICAS: AdminCommand = report("cluster|replicas", 3, replicas).flags(&[Admin]).doc(
    "5.0.0",
    "node-id",
    "Describes a primary's replicas.",
);
pub const SLAVES: AdminCommand = report("cluster|slaves", 3, replicas).flags(&[Admin]).doc(
    "3.0.0",
    "node-id",
    "The old name of CLUSTER REPLICAS.",
);

fn replicas(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (node, tls) = (&server.cluster()?.lock().node, db.client().peer.uses_tls);
    let primary = node.find(&args[2]).map_err(refused)?;
    if !primary.is_primary() {
        return Err(Error::fixed("ERR The specified node is not a master"));
    }
    let line = |member: &Member| node.view().describe(member, tls, node.is_connected(member.id));
    reply.bulks(node.view().replicas_of(primary.id).map(line).collect::<Vec<_>>());
    Ok(())
}

pub const COUNT_FAILURE_REPORTS: AdminCommand =
    report("cluster|count-failure-reports", 3, |server, _, args, reply| {
        let node = &server.cluster()?.lock().node;
        node.find(&args[2]).map(|member| reply.count(node.failure_reports(member))).map_err(refused)
    })
    .flags(&[Admin])
    .doc("3.0.0", "node-id", "Counts the other primaries that cannot reach a node.");

pub const SLOTS: AdminCommand = report("cluster|slots", 2, slots).doc(
    "3.0.0",
    "",
    "Lists each range of slots, with the nodes that serve it.",
);

fn slots(server: &Server, db: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let state = server.cluster()?.lock();
    let (view, tls) = (state.node.view(), db.client().peer.uses_tls);
    let preferred = server.settings.get().cluster_preferred_endpoint_type;
    let mut replicas: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for member in view.members().filter(|member| health(member) == "online") {
        replicas.entry(member.primary()).or_default().push(member);
    }
    let mut runs: Vec<_> =
        view.voters().flat_map(|owner| owner.slots.runs().map(move |run| (run, owner))).collect();
    runs.sort_unstable_by_key(|(run, _)| *run.start());
    reply.array(runs.len());
    for (run, owner) in runs {
        let replicas = replicas.get(&Some(owner.id)).map_or(&[][..], Vec::as_slice);
        reply.array(3 + replicas.len());
        reply.int((*run.start()).into());
        reply.int((*run.end()).into());
        [owner]
            .iter()
            .chain(replicas)
            .for_each(|member| write_server(reply, member, preferred, tls));
    }
    Ok(())
}

fn write_server(reply: &mut Reply, member: &Member, preferred: EndpointType, tls: bool) {
    reply.array(4);
    reply.bulk_or_null(endpoint_host(member, preferred));
    reply.int(member.address.client_port(tls).into());
    reply.bulk(member.id.as_bytes());
    let others = [
        (preferred != EndpointType::Ip).then_some(["ip", &member.address.host]),
        (preferred != EndpointType::Hostname && !member.hostname.is_empty())
            .then_some(["hostname", &member.hostname]),
    ];
    reply.map(others.iter().flatten().count());
    others.into_iter().flatten().flatten().for_each(|text| reply.bulk(text));
}

/// A replica at offset 0 may have none of its primary's data yet.
fn health(member: &Member) -> &'static str {
    match member.health {
        Health::Failed => "fail",
        _ if !member.is_primary() && member.offset == 0 => "loading",
        _ => "online",
    }
}

pub const SHARDS: AdminCommand = report("cluster|shards", 2, shards).doc(
    "7.0.0",
    "",
    "Lists each primary with its replicas and its slots.",
);

fn shards(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let state = server.cluster()?.lock();
    let preferred = server.settings.get().cluster_preferred_endpoint_type;
    let shards = by_shard(state.node.view());
    reply.array(shards.len());
    for members in shards.into_values() {
        let runs: Vec<_> = members.iter().flat_map(|member| member.slots.runs()).collect();
        reply.map(2);
        reply.bulk("slots");
        reply.array(2 * runs.len());
        runs.iter()
            .flat_map(|run| [run.start(), run.end()])
            .for_each(|slot| reply.int((*slot).into()));
        reply.bulk("nodes");
        reply.array(members.len());
        members.iter().for_each(|member| write_member(reply, member, preferred));
    }
    Ok(())
}

/// The owner of a shard's slots comes first, since some clients take the first node for it.
fn by_shard(view: &View) -> BTreeMap<NodeId, Vec<&Member>> {
    let mut shards: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for member in view.members().filter(|member| member.handshake_since.is_none()) {
        let members = shards.entry(view.head_of(member).shard).or_default();
        members.insert(if member.is_voter() { 0 } else { members.len() }, member);
    }
    shards
}

fn write_member(reply: &mut Reply, member: &Member, preferred: EndpointType) {
    let ports = [("port", member.address.tcp_port), ("tls-port", member.address.tls_port)];
    let ports = ports.iter().filter(|(_, port)| *port != 0);
    let texts = [
        Some(["ip", &member.address.host]),
        Some(["endpoint", endpoint_host(member, preferred).unwrap_or("")]),
        (!member.hostname.is_empty()).then_some(["hostname", &member.hostname]),
        Some(["role", if member.is_primary() { "master" } else { "replica" }]),
    ];
    reply.map(3 + ports.clone().count() + texts.iter().flatten().count());
    reply.bulk("id");
    reply.bulk(member.id.as_bytes());
    for (name, port) in ports {
        reply.bulk(name);
        reply.int((*port).into());
    }
    texts.into_iter().flatten().flatten().for_each(|text| reply.bulk(text));
    reply.bulk("replication-offset");
    reply.int(member.offset as i64);
    reply.bulk("health");
    reply.bulk(health(member));
}

pub const LINKS: AdminCommand = report("cluster|links", 2, links).doc(
    "7.0.0",
    "",
    "Lists the bus's connections to and from other nodes.",
);

fn links(server: &Server, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Result<()> {
    let state = server.cluster()?.lock();
    let links: Vec<_> =
        state.node.links().filter_map(|(id, link)| Some((id, link, link.member?))).collect();
    reply.array(links.len());
    for (id, link, member) in links {
        let unsent_bytes = state.unsent_bytes.get(&id).copied().unwrap_or(0);
        reply.map(6);
        reply.bulk("direction");
        reply.bulk(if link.is_inbound() { "from" } else { "to" });
        reply.bulk("node");
        reply.bulk(member.as_bytes());
        reply.bulk("create-time");
        reply.int(link.created_at as i64);
        reply.bulk("events");
        reply.bulk(if unsent_bytes > 0 { "rw" } else { "r" });
        for name in ["send-buffer-allocated", "send-buffer-used"] {
            reply.bulk(name);
            reply.count(unsent_bytes);
        }
    }
    Ok(())
}
