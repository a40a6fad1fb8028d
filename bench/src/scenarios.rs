//! The table of scenarios. Each starts its own server and returns one or more figures.

mod cache;
mod cluster;
mod commands;
mod latency;
mod memcached;
mod memory;
mod persistence;
mod replication;
mod stock;
mod throughput;

use anyhow::Result;

use crate::trial::{Layout, Trial};

type Measure = Box<dyn Fn(&Trial) -> Result<Vec<Figure>>>;

pub struct Scenario {
    pub group: &'static str,
    pub name: String,
    pub layout: Layout,
    /// Takes many seconds whatever `--seconds` says.
    pub is_long: bool,
    pub rivals: Rivals,
    pub measure: Measure,
}

/// Whom Shardwell is compared with.
#[derive(Clone, Copy, PartialEq)]
pub enum Rivals {
    RedisAndValkey,
    Memcached,
}

impl Scenario {
    fn new(
        name: impl Into<String>,
        layout: Layout,
        measure: impl Fn(&Trial) -> Result<Vec<Figure>> + 'static,
    ) -> Scenario {
        Scenario {
            group: "",
            name: name.into(),
            layout,
            is_long: false,
            rivals: Rivals::RedisAndValkey,
            measure: Box::new(measure),
        }
    }

    fn long(self) -> Scenario {
        Scenario { is_long: true, ..self }
    }
}

pub struct Figure {
    pub label: &'static str,
    pub higher_is_better: bool,
    pub value: f64,
}

fn higher(label: &'static str, value: f64) -> Figure {
    Figure { label, higher_is_better: true, value }
}

fn lower(label: &'static str, value: f64) -> Figure {
    Figure { label, higher_is_better: false, value }
}

fn per_cpu_second(value: f64) -> Vec<Figure> {
    vec![higher("ops per CPU-second", value)]
}

const ONE_CORE: Layout = Layout::Apart(1);

pub fn all(cores: usize) -> Vec<Scenario> {
    let groups = [
        ("core", throughput::core()),
        ("workloads", throughput::workloads()),
        ("commands", commands::redis_benchmark()),
        ("stock", stock::scenarios()),
        ("atomic", commands::atomic()),
        ("latency", latency::scenarios()),
        ("memory", memory::scenarios()),
        ("cache", cache::scenarios()),
        ("persistence", persistence::scenarios()),
        ("replication", replication::scenarios()),
        ("cluster", cluster::scenarios()),
        ("memcached", memcached::scenarios()),
        ("scaling", throughput::scaling(cores)),
    ];
    let label = |(group, scenarios): (_, Vec<Scenario>)| {
        scenarios.into_iter().map(move |scenario| Scenario { group, ..scenario })
    };
    groups.into_iter().flat_map(label).collect()
}
