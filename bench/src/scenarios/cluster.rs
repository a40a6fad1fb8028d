//! Nodes in cluster mode.

use std::time::Instant;

use anyhow::{Result, ensure};
use shardwell_rig::{Node, SLOTS, Server, cluster_flags};

use super::{Figure, ONE_CORE, Scenario, lower, memory, per_cpu_second};
use crate::load::get_and_set;
use crate::trial::{Layout, MILLION, Trial, VALUE_BYTES, efficiency};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("cluster-pipeline-16", ONE_CORE, pipelined),
        Scenario::new("cluster-keys", Layout::Shared, |trial| {
            memory::strings(trial, &sole_node(trial), "")
        })
        .long(),
        Scenario::new("reshard-1m", ONE_CORE, |trial| reshard(trial, 10)).long(),
        Scenario::new("reshard-1m-by-100", ONE_CORE, |trial| reshard(trial, 100)).long(),
    ]
}

/// A node that owns every slot.
fn sole_node(trial: &Trial) -> Server {
    let server = trial.start(&cluster_flags());
    Node::form(std::slice::from_ref(&server), 1);
    server
}

fn pipelined(trial: &Trial) -> Result<Vec<Figure>> {
    let server = sole_node(trial);
    trial.fill(&server, trial.scaled(MILLION), "")?;
    let (figure, report) = efficiency(&server, &trial.load(get_and_set(90, VALUE_BYTES, ""), 16))?;
    ensure!(report.nulls == 0, "{} stored keys were missing", report.nulls);
    Ok(per_cpu_second(figure))
}

/// Moves all slots but the last, `batch` keys at a time, to an empty node.
fn reshard(trial: &Trial, batch: usize) -> Result<Vec<Figure>> {
    let servers = [sole_node(trial), trial.start_second(&cluster_flags())];
    let keys = trial.scaled(MILLION);
    trial.fill(&servers[0], keys, "")?;
    let mut nodes = servers.each_ref().map(Node::of);
    let [source, target] = &mut nodes;
    target.meet(source);
    Node::settle(&mut nodes);

    let ([source, target], start) = (&mut nodes, Instant::now());
    (0..trial.scaled(SLOTS as u64 - 1))
        .for_each(|slot| source.move_slot(slot as usize, target, batch));
    let seconds = start.elapsed().as_secs_f64();
    let held: i64 = nodes.iter_mut().map(|node| node.client.call("DBSIZE").int()).sum();
    ensure!(held == keys as i64, "the nodes hold {held} of {keys} keys");
    Ok(vec![lower("time, s", seconds)])
}
