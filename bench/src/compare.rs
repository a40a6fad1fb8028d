//! Runs scenarios against Shardwell and the peers, and prints the table.
//!
//! Invariant: within a round the servers take turns, each freshly started, and a ratio only ever
//! divides figures of one round. A host's speed drifts, so nothing else is comparable.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use argh::FromArgs;
use shardwell_rig::Peer;

use crate::options::{count, positive, seconds, server_binary};
use crate::scenarios::{self, Figure, Rivals, Scenario};
use crate::table::{self, Row};
use crate::trial::{Contender, Trial};

/// Measure Shardwell beside Redis 8.8 and Valkey 9.1, or memcached, and print a Markdown table.
#[derive(FromArgs)]
#[argh(subcommand, name = "compare")]
pub struct Compare {
    /// scenarios or groups; all if none is named
    #[argh(positional)]
    scenarios: Vec<String>,
    /// list the scenarios by group instead of running them
    #[argh(switch)]
    list: bool,
    /// rounds of each scenario (default 3)
    #[argh(option, default = "3", from_str_fn(count))]
    rounds: usize,
    /// rounds of each long scenario (default 1)
    #[argh(option, default = "1", from_str_fn(count))]
    long_rounds: usize,
    /// leave out the long scenarios
    #[argh(switch)]
    short: bool,
    /// length of each timed load (default 2)
    #[argh(option, default = "Duration::from_secs(2)", from_str_fn(seconds))]
    seconds: Duration,
    /// factor on every key count and limit, to try scenarios out (default 1)
    #[argh(option, default = "1.0", from_str_fn(positive))]
    scale: f64,
    /// the shardwell binary (default target/release/shardwell)
    #[argh(option, default = "server_binary()")]
    server: PathBuf,
    /// also draw the ratios in this SVG file
    #[argh(option)]
    chart: Option<PathBuf>,
}

impl Compare {
    pub fn run(self) -> Result<()> {
        let cores = core_affinity::get_core_ids().context("cannot list the cores")?;
        let chosen = self.choose(scenarios::all(cores.len()))?;
        if self.list {
            chosen.chunk_by(|a, b| a.group == b.group).for_each(print_group);
            return Ok(());
        }
        ensure!(cores.len() >= 2, "the scenarios need two cores");
        ensure!(self.server.is_file(), "{} is missing", self.server.display());
        let (mut text, mut last_rivals) = (String::new(), None);
        let (start, mut failed) = (Instant::now(), Vec::new());
        for (index, scenario) in chosen.iter().enumerate() {
            let elapsed = start.elapsed().as_secs();
            eprintln!("[{}/{}, {elapsed} s] {}", index + 1, chosen.len(), scenario.name);
            let contenders = self.contenders(scenario.rivals);
            if last_rivals.replace(scenario.rivals) != Some(scenario.rivals) {
                let names: Vec<_> = contenders.iter().map(|contender| contender.name).collect();
                print!("{}{}", if index > 0 { "\n" } else { "" }, table::header(&names));
            }
            let trial = Trial {
                contender: &contenders[0],
                peers: &contenders[1..],
                layout: scenario.layout,
                cores: &cores,
                duration: self.seconds,
                scale: self.scale,
            };
            match self.measure(scenario, trial, &contenders) {
                Ok(rows) => {
                    print!("{rows}");
                    text += &rows;
                }
                Err(error) => {
                    eprintln!("{} failed: {error:#}", scenario.name);
                    failed.push(scenario.name.as_str());
                }
            }
        }
        if let Some(path) = &self.chart {
            let written = std::fs::write(path, crate::chart::draw(&text)?);
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        ensure!(failed.is_empty(), "these scenarios failed: {}", failed.join(", "));
        Ok(())
    }

    fn contenders(&self, rivals: Rivals) -> Vec<Contender> {
        let ours = Contender { name: "Shardwell", binary: self.server.clone(), is_peer: false };
        let peer = |name, binary| Contender { name, binary, is_peer: true };
        match rivals {
            Rivals::RedisAndValkey => vec![
                ours,
                peer("Redis 8.8", Peer::Redis88.binary()),
                peer("Valkey 9.1", Peer::Valkey91.binary()),
            ],
            Rivals::Memcached => vec![ours, peer("memcached", "memcached".into())],
        }
    }

    fn choose(&self, mut all: Vec<Scenario>) -> Result<Vec<Scenario>> {
        let names =
            |name: &String, scenario: &Scenario| *name == scenario.name || name == scenario.group;
        for name in &self.scenarios {
            let known = all.iter().any(|scenario| names(name, scenario));
            ensure!(known, "no scenario or group is called {name}; see --list");
        }
        all.retain(|scenario| {
            let wanted = self.scenarios.iter().any(|name| names(name, scenario));
            (wanted || self.scenarios.is_empty()) && !(self.short && scenario.is_long)
        });
        Ok(all)
    }

    /// The scenario's rows of the table.
    fn measure(&self, scenario: &Scenario, trial: Trial, all: &[Contender]) -> Result<String> {
        let mut results: Vec<Vec<Vec<Figure>>> = all.iter().map(|_| Vec::new()).collect();
        for round in 0..if scenario.is_long { self.long_rounds } else { self.rounds } {
            // Each round has another server go first.
            for index in (0..all.len()).map(|turn| (turn + round) % all.len()) {
                let trial = Trial { contender: &all[index], ..trial };
                // The rig panics when a server fails; the other scenarios should still run.
                let figures = catch_unwind(AssertUnwindSafe(|| (scenario.measure)(&trial)));
                let figures = figures.unwrap_or_else(|_| Err(anyhow!("see the panic above")));
                results[index].push(figures.context(all[index].name)?);
            }
        }
        let row = |(at, figure): (usize, &Figure)| {
            let rounds =
                |rounds: &Vec<Vec<Figure>>| rounds.iter().map(|all| all[at].value).collect();
            let Figure { label, higher_is_better, .. } = *figure;
            let values = results.iter().map(rounds).collect();
            Row { scenario: &scenario.name, label, higher_is_better, values }.to_string()
        };
        Ok(results[0][0].iter().enumerate().map(row).collect())
    }
}

fn print_group(group: &[Scenario]) {
    let name = |one: &Scenario| format!("{}{}", one.name, if one.is_long { " (long)" } else { "" });
    println!("{}: {}", group[0].group, group.iter().map(name).collect::<Vec<_>>().join(", "));
}
