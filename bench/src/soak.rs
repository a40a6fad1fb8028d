//! Everything at once for a long time: eviction, compression, expiry, the log and its rewrites, a
//! replica, scripts, blocked clients and moving slots. Memory should stay flat, and the replica must end up equal.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use argh::FromArgs;
use shardwell_rig::{Client, Content, Generator, Node, SLOTS, Server, cluster_flags, wait_until};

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
    /// run as a cluster, in which slots keep moving to a second primary and back
    #[argh(switch)]
    cluster: bool,
}

impl Soak {
    pub fn run(self) -> Result<()> {
        ensure!(self.server.is_file(), "{} is missing", self.server.display());
        let start = |flags: &str| {
            let node = if self.cluster { cluster_flags() } else { String::new() };
            Server::start(&self.server, &format!("{flags} {node} {}", self.flags))
        };
        let mut servers = vec![start(PRIMARY), start("")];
        let mut nodes = Vec::new();
        if self.cluster {
            nodes = Node::form(&servers, 1);
            // It stays a primary whenever it gives its only slot back.
            servers.push(start(&format!("{PRIMARY} --cluster-allow-replica-migration no")));
            let mut second = Node::of(&servers[2]);
            second.meet(&mut nodes[0]);
            nodes.push(second);
            Node::settle(&mut nodes);
        } else {
            servers[1].client().must(format!("REPLICAOF 127.0.0.1 {}", servers[0].port()));
        }
        let (primary, replica) = (&servers[0], &servers[1]);
        let (mut writer, mut reader) = (primary.client(), replica.client());
        wait_until("the link is up", || reader.info("master_link_status") == Some("up".into()));

        let loads = self.start_loads(primary.port())?;
        let (resident, moves) = std::thread::scope(|scope| {
            let mover = scope.spawn(|| move_slots(&mut nodes, self.seconds));
            (self.watch(primary, replica), mover.join())
        });
        let moves = moves.map_err(|_| anyhow!("a slot could not be moved"))?;
        let reports = loads.into_iter().map(Running::stop).collect::<Result<Vec<_>>>()?;
        let operations: u64 = reports.iter().map(|report| report.operations).sum();
        let peak = |quarter: usize| resident.chunks(resident.len() / 4).nth(quarter)?.iter().max();
        let growth = *peak(3).unwrap_or(&0) as f64 / *peak(1).unwrap_or(&0) as f64;
        let syncs = writer.info_int("sync_full");
        println!("\n{operations} operations, {moves} moves of a slot, full syncs: {syncs}.");
        println!("Peak memory in the last quarter is {growth:.2}x that in the second.");
        compare(&mut writer, &mut reader)
    }

    fn start_loads(&self, port: u16) -> Result<Vec<Running>> {
        // A cluster wants the keys of one command to share a tag.
        let pair = |first: &str, second: &str| match self.cluster {
            true => (format!("{first}:{{{{n}}}}"), format!("{second}:{{{{1}}}}")),
            false => (format!("{first}:{{n}}"), format!("{second}:{{n}}")),
        };
        let ((a, b), (left, right), (urgent, queue)) =
            (pair("a", "b"), pair("left", "right"), pair("urgent", "queue"));
        let fed =
            if self.cluster { ["queue:{{n}}", "queue:{{1}}"] } else { ["queue:{n}", "queue:{1}"] };
        let cache = [
            (12, "GET key:{n}", 0),
            (4, "SET key:{n} {value}", 300),
            (1, "SET key:{n} {value} EX 86400", 3000),
            (2, "SET brief:{n} {value} PX 1000", 50),
            (1, &format!("MSET {left} {{value}} {right} {{value}}"), 100),
        ];
        let cache = cache.map(|(weight, line, size)| (weight, Request::new(line, size))).into();
        let script = "redis.call('INCR', KEYS[1]) return redis.call('INCR', KEYS[2])";
        let push = format!("LPUSH {} {{value}} ; LTRIM {} 0 999", fed[0], fed[1]);
        let loads = [
            (cache, 2_000_000, 10, Some(50_000.0)),
            (only(&format!(r#"EVAL "{script}" 2 {a} {b}"#), 0), 1000, 1, Some(1000.0)),
            (only(&push, 100), 8, 1, Some(1000.0)),
            (only(&format!("BLPOP {urgent} {queue} 0.1"), 0), 8, 1, None),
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

/// Moves one slot after another from the first node to the last and back, and counts the moves.
fn move_slots(nodes: &mut [Node], duration: Duration) -> usize {
    let [first, .., last] = nodes else { return 0 };
    let start = Instant::now();
    let slots = (0..SLOTS).cycle().take_while(|_| start.elapsed() < duration);
    let there_and_back = |slot| {
        first.move_slot(slot, last, 10);
        sleep(Duration::from_millis(25));
        last.move_slot(slot, first, 10);
        2
    };
    slots.map(there_and_back).sum()
}

fn compare(primary: &mut Client, replica: &mut Client) -> Result<()> {
    // Nothing may be evicted or expire while the two are read.
    primary.must("CONFIG SET maxmemory 0");
    sleep(Duration::from_millis(1500));
    primary.must("INCR mark");
    ensure!(primary.call("WAIT 1 30000") == 1, "the replica did not catch up");
    // A server outside a cluster refuses this, and does not need it.
    replica.call("READONLY");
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
