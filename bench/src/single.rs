//! One load against a server that is already running.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use argh::FromArgs;

use crate::load::{Keys, Load, MAX_KEYS, get_and_set, only, set_line, trusting};
use crate::options::{count, positive, seconds};

/// Send GETs and SETs of key:0000000000 and up to a server on 127.0.0.1.
#[derive(FromArgs)]
#[argh(subcommand, name = "load")]
pub struct Single {
    /// the server's port
    #[argh(option)]
    port: u16,
    /// how long to run (default 5)
    #[argh(option, default = "Duration::from_secs(5)", from_str_fn(seconds))]
    seconds: Duration,
    /// connections, over all threads (default 50)
    #[argh(option, default = "50", from_str_fn(count))]
    connections: usize,
    /// threads (default 1)
    #[argh(option, default = "1", from_str_fn(count))]
    threads: usize,
    /// requests sent together (default 1)
    #[argh(option, default = "1", from_str_fn(count))]
    pipeline: usize,
    /// requests per second; without it, as many as the server answers
    #[argh(option, from_str_fn(positive))]
    rate: Option<f64>,
    /// how many keys (default 1000000)
    #[argh(option, default = "1_000_000")]
    keys: u64,
    /// choose keys by Zipf's law instead of evenly
    #[argh(switch)]
    zipf: bool,
    /// bytes in a value (default 100)
    #[argh(option, default = "100")]
    value_size: usize,
    /// percent of requests that are GETs (default 90)
    #[argh(option, default = "90")]
    reads: usize,
    /// seconds that each SET's key lives
    #[argh(option)]
    ttl: Option<u32>,
    /// set every key first
    #[argh(switch)]
    fill: bool,
    /// poll instead of sleeping, for a load that has its own cores
    #[argh(switch)]
    spin: bool,
    /// use TLS, trusting this PEM certificate for localhost
    #[argh(option)]
    tls: Option<PathBuf>,
}

impl Single {
    pub fn run(self) -> Result<()> {
        ensure!(self.reads <= 100, "--reads is a percentage");
        ensure!((1..=MAX_KEYS).contains(&self.keys), "--keys must be from 1 to {MAX_KEYS}");
        ensure!(self.value_size <= 512 << 20, "--value-size must be at most 512 MiB");
        let options = self.ttl.map(|ttl| format!("EX {ttl}")).unwrap_or_default();
        let load = Load {
            connections: self.connections,
            threads: self.threads,
            pipeline: self.pipeline,
            spin: self.spin,
            tls: self.tls.as_deref().map(trusting).transpose()?,
            ..Load::default()
        };
        if self.fill {
            let mix = only(&set_line(&options), self.value_size);
            let fill = Load { mix, keys: Keys::From(0), operations: self.keys, ..load.clone() };
            ensure!(fill.run(self.port)?.operations == self.keys, "the fill took too long");
        }
        let load = Load {
            mix: get_and_set(self.reads, self.value_size, &options),
            keys: if self.zipf { Keys::Zipf(self.keys) } else { Keys::Uniform(self.keys) },
            rate: self.rate,
            duration: self.seconds,
            ..load
        };
        let report = load.run(self.port)?;
        println!(
            "{:.0} requests per second; {} requests, {} misses, {} refused for memory",
            report.per_second(),
            report.operations,
            report.nulls,
            report.refusals
        );
        let at = |percentile| format!("p{percentile} {:.3}", report.latency_ms(percentile));
        println!("latency in ms: {}", [50.0, 99.0, 99.9, 100.0].map(at).join(", "));
        Ok(())
    }
}
