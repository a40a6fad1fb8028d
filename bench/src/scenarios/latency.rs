//! How long a client waits.

use std::cell::Cell;

use anyhow::Result;

use super::{ONE_CORE, Scenario, lower};
use crate::load::{Load, Report, get_and_set};
use crate::trial::{MILLION, Trial, VALUE_BYTES};

fn unpipelined(trial: &Trial, connections: usize, rate: Option<f64>) -> Result<Report> {
    let server = trial.start("");
    trial.fill(&server, trial.scaled(MILLION), "")?;
    let load = trial.load(get_and_set(90, VALUE_BYTES, ""), 1);
    Load { connections, rate, ..load }.run(server.port())
}

pub fn scenarios() -> Vec<Scenario> {
    // Found once, so that every server meets the same rate.
    let peers_maximum = Cell::new(0.0_f64);
    vec![
        Scenario::new("one-client", ONE_CORE, |trial| {
            Ok(vec![lower(
                "median latency, µs",
                unpipelined(trial, 1, None)?.latency_ms(50.0) * 1e3,
            )])
        }),
        Scenario::new("half-load", ONE_CORE, move |trial| {
            if peers_maximum.get() == 0.0 {
                for contender in trial.peers {
                    let rate = unpipelined(&Trial { contender, ..*trial }, 50, None)?.per_second();
                    peers_maximum.set(peers_maximum.get().max(rate));
                }
            }
            let report = unpipelined(trial, 50, Some(peers_maximum.get() / 2.0))?;
            Ok(vec![lower("p99.9 latency, ms", report.latency_ms(99.9))])
        }),
    ]
}
