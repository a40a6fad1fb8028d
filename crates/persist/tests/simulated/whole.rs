//! The real planner, queues, commit, log writer, snapshot, recovery and replication stream together,
//! with every command, under seeded delays and on a disk that fails.
//!
//! After each crash, the recovered data, the file at `dbfilename` and the replica must each be what
//! one shard holds after some prefix of the same steps, and no prefix short of what was promised.

mod primary;
mod record;
mod replica;
mod threads;

use crate::disk::SimulatedDisk;
use fastrand::Rng;
use primary::Primary;
use replica::Replica;
use shardwell_engine::{
    BlockingWorker, Client, Compression, Dataset, Engine, Host, ManualClock, Mode, Rules,
};
use shardwell_engine::{Session, Unrestricted, command_table};
use shardwell_persist::{Data, Disk, LoadOptions, Store, SyncPolicy, load_rdb};
use shardwell_resp::Reply;
use shardwell_rig::{Command, Connection, Content, Generator, Value, encode};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use threads::{DATABASES, Step, Threads};

const LIVES: usize = 4;

/// Keys, and the sources of function libraries.
struct State(Content, BTreeSet<Vec<u8>>);

struct Reader {
    worker: BlockingWorker,
    session: Session,
    clock: ManualClock,
}

impl Connection for Reader {
    fn commands(&mut self, commands: &[Command]) -> Vec<Value> {
        let requests: Vec<u8> = commands.iter().flat_map(|args| encode(args)).collect();
        let host = &mut Host { clock: &self.clock, policy: &Unrestricted, sink: &mut Vec::new() };
        let (mut at, mut out) = (0, Reply::default());
        while at < requests.len() {
            at +=
                self.worker.run(&mut self.session, &requests[at..], &mut out, host, |_| true).bytes;
        }
        let mut replies = out.flatten();
        commands.iter().map(|_| Value::read(&mut replies).unwrap()).collect()
    }
}

impl State {
    fn read(engine: &Arc<Engine>, now_ms: i64) -> Self {
        let session = Session::new(Client::new(1000, Mode::default()));
        let mut reader =
            Reader { worker: BlockingWorker::new(engine), session, clock: ManualClock(now_ms) };
        Self(Content::read(&mut reader), engine.scripts.libraries().into_iter().collect())
    }

    fn of(data: Data, now_ms: i64) -> Self {
        Self::read(&Threads::new(data, Rules::default(), 0).engine, now_ms)
    }

    fn differences(&self, other: &Self) -> Vec<String> {
        let libraries = (self.1 != other.1).then(|| "the libraries differ".into());
        self.0.differences(&other.0).into_iter().chain(libraries).collect()
    }
}

/// The run on one shard, without delays or faults.
struct Reference<'a> {
    /// The files that the life began with.
    disk: SimulatedDisk,
    steps: &'a [(i64, Step)],
    rules: Rules,
    seed: u64,
    now_ms: i64,
    states: HashMap<usize, State>,
}

impl Reference<'_> {
    /// Requires `state` to be that after one of these numbers of steps.
    fn expect(&mut self, what: &str, state: &State, prefixes: Vec<usize>) -> Result<(), String> {
        let mut report =
            format!("{what} is none of the prefixes {prefixes:?} of {} steps", self.steps.len());
        for steps in prefixes.into_iter().rev() {
            if !self.states.contains_key(&steps) {
                self.states.insert(steps, self.run(steps));
            }
            match &state.differences(&self.states[&steps])[..] {
                [] => return Ok(()),
                [first, ..] => report += &format!("\nafter {steps}: {first}"),
            }
        }
        Err(report)
    }

    fn run(&self, steps: usize) -> State {
        let store = Store::open(Box::new(self.disk.clone()), DATABASES).unwrap();
        let loaded =
            store.recover(Dataset::new(1, DATABASES, self.seed), &load_options(self.rules));
        let rules = Rules { compression: Compression::Never, ..self.rules };
        let mut threads = Threads::new(loaded.unwrap().data, rules, 1);
        for (now_ms, step) in &self.steps[..steps] {
            threads.run_alone(*now_ms, step);
        }
        State::read(&threads.engine, self.now_ms)
    }
}

fn load_options(rules: Rules) -> LoadOptions {
    LoadOptions { limits: rules.limits, ..LoadOptions::default() }
}

fn generator(seed: u64) -> Generator {
    Generator::new(seed).blocking(true).random(true).scripts(true).later_commands().sessions()
}

/// Odd seeds reach the large encodings with few elements, and every third compresses every value.
fn rules(seed: u64) -> Rules {
    let mut rules = Rules { logging: true, ..Rules::default() };
    if seed.is_multiple_of(3) {
        (rules.compression, rules.limits.list_compress_depth) = (Compression::Forced, 1);
    }
    if seed % 2 == 1 {
        let limits = &mut rules.limits;
        (limits.hash_max_listpack_entries, limits.zset_max_listpack_entries) = (3, 3);
        (limits.list_max_listpack_size, limits.stream_node_max_entries) = (3, 3);
        (limits.set_max_intset_entries, limits.set_max_listpack_entries) = (3, 3);
    }
    rules
}

/// What the seeds have exercised, so that a change cannot make the simulation idle.
#[derive(Debug, Default)]
struct Coverage {
    promised_steps: usize,
    lives_with_losses: usize,
    saves: usize,
    full_syncs: usize,
    resumed_syncs: usize,
}

fn simulate(seed: u64, coverage: &mut Coverage) -> Result<(), String> {
    let (mut rng, disk, rules) = (Rng::with_seed(seed), SimulatedDisk::new(seed), rules(seed));
    let (mut replica, mut now_ms) = (Replica::new(rules, seed), 1_700_000_000_000);
    for life in 0..LIVES {
        let (seed, began_with) = (rng.u64(..), disk.copy());
        let policies =
            [SyncPolicy::Always, SyncPolicy::Always, SyncPolicy::EverySecond, SyncPolicy::Never];
        let mut primary =
            Primary::start(&disk, policies[rng.usize(..4)], rules, now_ms, seed, replica);
        let (first_fault, ending) = (rng.usize(..150), rng.u8(..4));
        disk.fail(match ending {
            0 => 0..0,
            1 => first_fault..first_fault + rng.usize(1..20),
            _ => first_fault..usize::MAX,
        });
        primary.work();
        if ending == 0 {
            primary.stop_cleanly();
        }
        let life_story = primary.crash(coverage);
        (replica, now_ms) = (life_story.replica, life_story.now_ms);

        // A killed process leaves the page cache, and a recovery can be interrupted too.
        let recover = |shards| {
            let store = Store::open(Box::new(disk.clone()), DATABASES)?;
            store.recover(
                Dataset::new(shards, DATABASES, seed).compressing_as(&rules),
                &load_options(rules),
            )
        };
        for _ in 0..2 {
            if rng.bool() {
                disk.cut_power();
            }
            disk.fail(rng.usize(..12)..usize::MAX);
            _ = recover(1);
        }
        disk.fail(0..0);
        // On a copy, which leaves the note of a clean stop for the next life.
        let copy =
            Store::open(Box::new(disk.copy()), DATABASES).map_err(|error| error.to_string())?;
        let loaded =
            copy.recover(Dataset::new(rng.usize(1..5), DATABASES, seed), &load_options(rules));
        let loaded = loaded.map_err(|error| format!("life {life}: {error}"))?;

        let (record, states) = (&life_story.record, HashMap::new());
        let mut reference =
            Reference { disk: began_with, steps: &life_story.steps, rules, seed, now_ms, states };
        let prefixes = record.recoverable(loaded.start.last_ticket);
        if prefixes.is_empty() {
            let (ticket, promised) = (loaded.start.last_ticket, record.promised);
            return Err(format!(
                "life {life}: the log ends at ticket {ticket}, short of the {promised} steps promised"
            ));
        }
        coverage.lives_with_losses += usize::from(prefixes.last() < Some(&record.committed));
        reference.expect(
            &format!("life {life}: the recovered data"),
            &State::of(loaded.data, now_ms),
            prefixes,
        )?;
        if let Some(prefixes) = record.dumped() {
            let state = State::of(read_dump(&disk, rules)?, now_ms);
            reference.expect(&format!("life {life}: dump.rdb"), &state, prefixes)?;
        }
        if let Some(steps) = life_story.replicated {
            reference.expect(
                &format!("life {life}: the replica"),
                &replica.state(now_ms),
                vec![steps],
            )?;
        }
    }
    Ok(())
}

fn read_dump(disk: &SimulatedDisk, rules: Rules) -> Result<Data, String> {
    let (name, dataset) =
        (disk.subfolder("dir").unwrap().path("dump.rdb"), Dataset::new(2, DATABASES, 0));
    let bytes = disk.bytes(name.to_str().unwrap()).clone();
    let preface = load_rdb(&mut &bytes[..], &name, &dataset, &load_options(rules));
    Ok(Data { dataset, libraries: preface.map_err(|error| error.to_string())?.libraries })
}

/// `SIMULATION_SEEDS=100..2000` asks for other seeds than the quick default.
#[test]
fn files_and_replica_hold_a_prefix_with_every_promised_write() {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..12".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut coverage = Coverage::default();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        simulate(seed, &mut coverage).unwrap_or_else(|fault| panic!("seed {seed}, {fault}"));
    }
    let Coverage { promised_steps, lives_with_losses, saves, full_syncs, resumed_syncs } = coverage;
    let counts = [promised_steps, lives_with_losses, saves, full_syncs, resumed_syncs];
    assert!(counts.iter().all(|count| *count > 0), "{coverage:?}");
}

#[test]
fn the_grammar_has_every_command() {
    let table = command_table();
    let is_wanted = |name: &&str| !name.ends_with("|help");
    let leaves = table.all().iter().filter(|command| command.subcommands.is_empty());
    let mut missing: BTreeSet<&str> =
        leaves.map(|command| command.name).filter(is_wanted).collect();
    let mut commands = generator(0).take(400_000);
    while !missing.is_empty()
        && let Some(command) = commands.next()
    {
        for words in 1..=command.len().min(2) {
            missing.remove(&*String::from_utf8_lossy(&command[..words].join(&b'|')).to_lowercase());
        }
    }
    assert!(missing.is_empty(), "give these a template in commands.grammar: {missing:?}");
}
