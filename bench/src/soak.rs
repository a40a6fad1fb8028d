//! Everything at once for a long time: eviction, expiry, the log and its rewrites, a replica,
//! scripts and blocked clients. Memory should stay flat, and the replica must end up equal.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use argh::FromArgs;
use shardwell_rig::{Client, Content, Generator, Server, wait_until};

use crate::load::{Keys, Load, Request, Running, only};
use crate::options::{seconds, server_binary};

const SAMPLES: u32 = 20;
const PRIMARY: &str = "--maxmemory 64mb --maxmemory-policy allkeys-lru --appendonly yes \
    --auto-aof-rewrite-min-size 32mb --repl-diskless-sync-delay 0";

/// Run mixed traffic on a primary and a replica, show memory over time, and compare the two.
#[derive(FromArgs)]
#[argh(subcommand, name = "soak")]
pub struct Soak {
    /// how long to run (default 600)
    #[argh(option, default = "Duration::from_secs(600)", from_str_fn(seconds))]
    seconds: Duration,
    /// the shardwell binary (default target/release/shardwell)
    #[argh(option, default = "server_binary()")]
    server: PathBuf,
    /// more flags for both servers, such as "--shards 4"
    #[argh(option, default = "String::new()")]
    flags: String,
}

impl Soak {
    pub fn run(self) -> Result<()> {
        ensure!(self.server.is_file(), "{} is missing", self.server.display());
        let start = |flags: &str| Server::start(&self.server, &format!("{flags} {}", self.flags));
        let primary = start(PRIMARY);
        let replica = start(&format!("--replicaof 127.0.0.1 {}", primary.port()));
        let (mut writer, mut reader) = (primary.client(), replica.client());
        wait_until("the link is up", || reader.info("master_link_status") == Some("up".into()));

        let loads = self.start_loads(primary.port())?;
        let resident = self.watch(&primary, &replica);
        let reports = loads.into_iter().map(Running::stop).collect::<Result<Vec<_>>>()?;
        let operations: u64 = reports.iter().map(|report| report.operations).sum();
        let peak = |quarter: usize| resident.chunks(resident.len() / 4).nth(quarter)?.iter().max();
        let growth = *peak(3).unwrap_or(&0) as f64 / *peak(1).unwrap_or(&0) as f64;
        println!("\n{operations} operations; {} full syncs.", writer.info_int("sync_full"));
        println!("Peak memory in the last quarter is {growth:.2}x that in the second.");
        compare(&mut writer, &mut reader)
    }

    fn start_loads(&self, port: u16) -> Result<Vec<Running>> {
        let cache = [
            (12, "GET key:{n}", 0),
            (4, "SET key:{n} {value}", 300),
            (1, "SET key:{n} {value} EX 86400", 3000),
            (2, "SET brief:{n} {value} PX 1000", 50),
            (1, "MSET key:{n} {value} key:{n} {value}", 100),
        ];
        let cache = cache.map(|(weight, line, size)| (weight, Request::new(line, size))).into();
        let script = r#"EVAL "redis.call('INCR', KEYS[1]) return redis.call('INCR', KEYS[2])" 2 a:{n} b:{n}"#;
        let loads = [
            (cache, 2_000_000, 10, Some(50_000.0)),
            (only(script, 0), 1000, 1, Some(1000.0)),
            (only("LPUSH queue:{n} {value} ; LTRIM queue:{1} 0 999", 100), 8, 1, Some(1000.0)),
            (only("BLPOP queue:{n} queue:{n} 0.1", 0), 8, 1, None),
        ];
        let start = |(mix, keys, pipeline, rate)| {
            let (keys, duration) = (Keys::Uniform(keys), self.seconds * 2);
            Load { mix, keys, pipeline, rate, duration, connections: 16, ..Load::default() }
                .start(port)
        };
        loads.into_iter().map(start).collect()
    }

    /// Sends every kind of command meanwhile, and returns the primary's memory at each sample.
    fn watch(&self, primary: &Server, replica: &Server) -> Vec<u64> {
        println!(
            "| Seconds | Resident, MB | Used, MB | Replica, MB | Evicted | Expired | Rewrites |"
        );
        println!("|{}", "---:|".repeat(7));
        let (mut client, start) = (primary.client(), Instant::now());
        let mut generator = Generator::new(0).blocking(true).random(true).scripts(true);
        // These would empty the cache, or spend the soak on listing it.
        let unwanted = ["FLUSHALL", "FLUSHDB", "SWAPDB", "KEYS", "SCAN"].map(str::as_bytes);
        let sample = |number| {
            while start.elapsed() < self.seconds * number / SAMPLES {
                let mut commands = generator.batch(50);
                commands
                    .retain(|command| !unwanted.contains(&&command[0].to_ascii_uppercase()[..]));
                client.commands(&commands);
                sleep(Duration::from_millis(50));
            }
            let resident = primary.resident_bytes();
            let bytes = [resident, client.info_int("used_memory") as u64, replica.resident_bytes()];
            let megabytes = bytes.map(|bytes| format!("{:.1}", bytes as f64 / 1e6));
            let counts = ["evicted_keys", "expired_keys", "aof_rewrites"];
            let counts = counts.map(|field| client.info_int(field).to_string());
            let seconds = start.elapsed().as_secs();
            println!("| {seconds} | {} |", [megabytes, counts].concat().join(" | "));
            resident
        };
        (1..=SAMPLES).map(sample).collect()
    }
}

fn compare(primary: &mut Client, replica: &mut Client) -> Result<()> {
    // Nothing may be evicted or expire while the two are read.
    primary.must("CONFIG SET maxmemory 0");
    sleep(Duration::from_millis(1500));
    primary.must("INCR mark");
    ensure!(primary.call("WAIT 1 30000") == 1, "the replica did not catch up");
    let [ours, theirs] = [primary, replica].map(|one| Content::read(one).without_group_state());
    let differences = ours.differences(&theirs);
    ensure!(
        differences.is_empty(),
        "{} keys differ, such as {}",
        differences.len(),
        differences[0]
    );
    println!("The replica equals its primary in all {} keys.", ours.len());
    Ok(())
}
