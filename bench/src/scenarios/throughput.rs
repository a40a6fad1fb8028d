//! GET and SET, in the shapes that traffic takes.

use std::fs;

use anyhow::{Result, ensure};
use shardwell_rig::free_port;

use super::{Figure, ONE_CORE, Scenario, higher, per_cpu_second};
use crate::load::{Keys, Load, get_and_set, only, set_line, trusting};
use crate::trial::{Layout, MILLION, Trial, VALUE_BYTES, efficiency, efficiency_of};

/// Nine GETs to one SET, on a million keys that all exist, as `adjust` changes it.
fn mixed(name: &str, pipeline: usize, adjust: impl Fn(&Trial, &mut Load) + 'static) -> Scenario {
    Scenario::new(name, ONE_CORE, move |trial| {
        let server = trial.start("--maxclients 6000");
        trial.fill(&server, trial.scaled(MILLION), "")?;
        let mut load = trial.load(get_and_set(90, VALUE_BYTES, ""), pipeline);
        adjust(trial, &mut load);
        let (figure, report) = efficiency(&server, &load)?;
        ensure!(report.nulls == 0, "{} stored keys were missing", report.nulls);
        Ok(per_cpu_second(figure))
    })
}

/// The same traffic by the wall clock, with the peers on this many I/O threads.
fn wall_clock(name: &str, layout: Layout, pipeline: usize, io_threads: usize) -> Scenario {
    Scenario::new(name, layout, move |trial| {
        let flags = format!("--io-threads {io_threads}");
        let server = trial.start(if trial.contender.is_peer { &flags } else { "" });
        trial.fill(&server, trial.scaled(MILLION), "")?;
        let load = trial.load(get_and_set(90, VALUE_BYTES, ""), pipeline);
        let report = Load { connections: load.connections.max(200), ..load }.run(server.port())?;
        Ok(vec![higher("ops per second", report.per_second())])
    })
}

pub fn core() -> Vec<Scenario> {
    vec![
        mixed("unpipelined", 1, |_, _| {}),
        mixed("pipeline-16", 16, |_, _| {}),
        mixed("pipeline-128", 128, |_, _| {}),
        Scenario::new("set-ttl", ONE_CORE, |trial| {
            let server = trial.start("");
            trial.fill(&server, trial.scaled(MILLION), "EX 3600")?;
            let load = trial.load(only(&set_line("EX 3600"), VALUE_BYTES), 16);
            Ok(per_cpu_second(efficiency(&server, &load)?.0))
        }),
        wall_clock("two-cores", Layout::Shared, 64, 1),
        wall_clock("two-cores-io-threads", Layout::Shared, 64, 2),
        wall_clock("two-cores-unpipelined", Layout::Shared, 1, 1),
        wall_clock("two-cores-unpipelined-io-threads", Layout::Shared, 1, 2),
    ]
}

/// Half the host serves and half makes the load, so the curve needs four cores to begin.
pub fn scaling(cores: usize) -> Vec<Scenario> {
    let counts = (0..).map(|power| 1 << power).take_while(|count| 2 * count <= cores);
    let point = |count| wall_clock(&format!("shards-{count}"), Layout::Apart(count), 16, count);
    counts.map(point).collect()
}

pub fn workloads() -> Vec<Scenario> {
    let many = |name: &str, part: &str, count: usize, pipeline| {
        let line = format!("{name}{}", part.repeat(count));
        mixed(&format!("{}-{count}", name.to_lowercase()), pipeline, move |_, load| {
            load.mix = only(&line, VALUE_BYTES);
        })
    };
    vec![
        many("MGET", " key:{n}", 10, 16),
        many("MGET", " key:{n}", 100, 1),
        many("MSET", " key:{n} {value}", 10, 16),
        many("MSET", " key:{n} {value}", 100, 1),
        sized("value-16b", 16, MILLION, 16),
        sized("value-1kb", 1 << 10, 200_000, 16),
        sized("value-64kb", 64 << 10, 4000, 1),
        sized("value-1mb", 1 << 20, 250, 1),
        mixed("zipf", 16, |trial, load| load.keys = Keys::Zipf(trial.scaled(MILLION))),
        mixed("hot-key", 16, |_, load| load.keys = Keys::Uniform(1)),
        mixed("connections-5000", 1, |trial, load| load.connections = trial.scaled(5000) as usize),
        Scenario::new("tls", ONE_CORE, tls),
        Scenario::new("publish-100", ONE_CORE, |trial| {
            let load = trial.load(only("PUBLISH channel {value}", VALUE_BYTES), 16);
            let load = Load { connections: 4, subscribers: 100, ..load };
            Ok(per_cpu_second(efficiency(&trial.start(""), &load)?.0))
        }),
    ]
}

fn sized(name: &str, value_bytes: usize, keys: u64, pipeline: usize) -> Scenario {
    Scenario::new(name, ONE_CORE, move |trial| {
        let (server, keys) = (trial.start(""), trial.scaled(keys));
        trial.sweep(only(&set_line(""), value_bytes), 0, keys).run(server.port())?;
        let load = trial.load(get_and_set(90, value_bytes, ""), pipeline);
        Ok(per_cpu_second(efficiency(&server, &Load { keys: Keys::Uniform(keys), ..load })?.0))
    })
}

fn tls(trial: &Trial) -> Result<Vec<Figure>> {
    let folder = tempfile::tempdir()?;
    let (cert, key) = (folder.path().join("cert.pem"), folder.path().join("key.pem"));
    let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
    fs::write(&cert, identity.cert.pem())?;
    fs::write(&key, identity.signing_key.serialize_pem())?;
    let port = free_port();
    let server = trial.start(&format!(
        "--tls-port {port} --tls-auth-clients no --tls-cert-file '{}' --tls-key-file '{}'",
        cert.display(),
        key.display()
    ));
    trial.fill(&server, trial.scaled(MILLION), "")?;
    let load = trial.load(get_and_set(90, VALUE_BYTES, ""), 16);
    let running = Load { tls: Some(trusting(&cert)?), ..load }.start(port)?;
    Ok(per_cpu_second(efficiency_of(&server, running)?.0))
}
