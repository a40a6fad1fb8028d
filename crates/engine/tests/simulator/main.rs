//! Runs seeded commands on several shards under arbitrary delays, then on one shard in stamp order.
//! Every client must see exactly the same bytes.

mod lends;
mod limits;
mod log;
mod schedules;
mod slices;
mod world;

use fastrand::Rng;
use shardwell_engine::{Compression, Rules};
use shardwell_rig::{Command, Generator, encode, words};
use std::collections::VecDeque;
use world::{Step, World};

const THREADS: usize = 3;
const CLIENTS: usize = 7;
const COMMANDS_EACH: usize = 120;

#[derive(Clone, Copy, Default)]
struct Scenario {
    families: &'static [&'static str],
    /// Whether the requests are those of `lends`, and whether each client has keys of its own.
    lends: bool,
    owns_keys: bool,
    /// Whether client 0 only listens, to every keyspace notification.
    notifies: bool,
    /// Whether one shard is given some batches in another order than that of their stamps.
    breaks_order: bool,
}

fn requests(seed: u64, scenario: Scenario) -> Vec<VecDeque<Vec<u8>>> {
    let script = |client: usize| {
        if client == 0 && scenario.notifies {
            return VecDeque::from([encode(&words("PSUBSCRIBE *"))]);
        }
        if scenario.lends {
            let rng = &mut Rng::with_seed(seed * 100 + client as u64);
            return lends::requests(rng, COMMANDS_EACH, scenario.owns_keys.then_some(client));
        }
        let mut generator = Generator::new(seed * 100 + client as u64)
            .blocking(true)
            .random(true)
            .scripts(true)
            .later_commands();
        if !scenario.families.is_empty() {
            generator = generator.families(scenario.families);
        }
        let mut in_transaction = false;
        // A transaction draws its random numbers differently when it is spread over the shards.
        let is_repeatable = |command: &Command| {
            let name = String::from_utf8_lossy(&command[0]).to_uppercase();
            in_transaction =
                name == "MULTI" || in_transaction && name != "EXEC" && name != "DISCARD";
            // Outside one, each shard removes its own keys, so they are notified shard by shard.
            let is_sliced = !in_transaction && name == "UNLINKMATCH";
            !(in_transaction && (name.contains("RAND") || name == "SPOP")
                || is_sliced && scenario.notifies)
        };
        generator
            .batch(COMMANDS_EACH)
            .into_iter()
            .filter(is_repeatable)
            .map(|command| encode(&command))
            .collect()
    };
    (0..CLIENTS).map(script).collect()
}

fn rules(seed: u64, scenario: Scenario) -> Rules {
    let mut rules = Rules { logging: seed.is_multiple_of(3) || scenario.lends, ..Rules::default() };
    if scenario.notifies {
        rules.events = "KEAn".parse().unwrap();
    }
    if seed.is_multiple_of(2) {
        let limits = &mut rules.limits;
        (
            limits.hash_max_listpack_entries,
            limits.set_max_intset_entries,
            limits.set_max_listpack_entries,
        ) = (3, 3, 3);
        (
            limits.zset_max_listpack_entries,
            limits.list_max_listpack_size,
            limits.stream_node_max_entries,
        ) = (3, 3, 3);
        (limits.hash_max_listpack_value, limits.set_max_listpack_value) = (8, 8);
        (limits.zset_max_listpack_value, limits.hll_sparse_max_bytes) = (8, 60);
    }
    rules
}

/// Returns the first difference between the two runs, if there is one.
fn simulate(seed: u64, scenario: Scenario) -> Result<(), String> {
    let (mut rng, mut requests) = (Rng::with_seed(seed), requests(seed, scenario));
    let shards = [2, 3, 4, 7][seed as usize % 4];
    // The run on one shard never compresses.
    let compression = if seed % 5 < 2 { Compression::Forced } else { Compression::Never };
    let compressing = Rules { compression, ..rules(seed, scenario) };
    let mut world = World::new(shards, THREADS, CLIENTS, compressing, seed);
    lends::load_scripts(&mut world);
    let (mut history, mut now_ms) = (Vec::new(), 1_700_000_000_000);
    for round in 0.. {
        if world.is_quiet() && requests.iter().all(VecDeque::is_empty) {
            break;
        }
        if round > 200_000 {
            return Err("the shards are stuck".into());
        }
        now_ms += i64::from(rng.u8(..20) == 0);
        let (thread, client) = (rng.usize(..THREADS), rng.usize(..CLIENTS));
        let step = match rng.u8(..100) {
            0..28 if world.in_flight >= 2 * THREADS => None,
            0..25 if world.awaits_barrier[client] && world.is_idle(client) => {
                Some(Step::Barrier(client, requests[client][0].clone()))
            }
            0..25 => {
                let ready: Vec<_> = (thread..CLIENTS)
                    .step_by(THREADS)
                    .filter(|client| {
                        world.is_idle(*client) && !requests[*client].is_empty() && rng.bool()
                    })
                    .collect();
                let mut offer = |client: usize| {
                    (
                        client,
                        requests[client]
                            .iter()
                            .take(rng.usize(1..if scenario.lends { 16 } else { 6 }))
                            .flatten()
                            .copied()
                            .collect(),
                    )
                };
                (!ready.is_empty())
                    .then(|| Step::Requests(ready.into_iter().map(&mut offer).collect()))
            }
            25..27 => Some(Step::Timeout(client)).filter(|_| world.is_blocked(client)),
            27 => Some(Step::Upkeep(shards)).filter(|_| !scenario.notifies && rng.u8(..16) == 0),
            _ => {
                world.make_progress(thread, &mut rng);
                None
            }
        };
        if let Some(step) = step
            && let Some(taken) = world.stamp(thread, now_ms, &step)
        {
            for &(client, mut bytes) in &taken {
                while let Some(request) =
                    requests[client].pop_front_if(|request| request.len() <= bytes)
                {
                    bytes -= request.len();
                }
            }
            history.push((now_ms, step, taken));
        }
    }

    if scenario.breaks_order {
        history.chunks_exact_mut(2).for_each(|pair| pair.swap(0, 1));
    }
    let mut reference = World::new(1, 1, CLIENTS, rules(seed, scenario), seed);
    lends::load_scripts(&mut reference);
    if scenario.owns_keys {
        // No order among the clients can show, so each may as well run alone.
        history.clear();
        for (client, requests) in self::requests(seed, scenario).into_iter().enumerate() {
            for request in requests {
                let taken = vec![(client, request.len())];
                history.push((now_ms, Step::Requests(vec![(client, request)]), taken));
            }
        }
    }
    for (now_ms, step, taken) in &history {
        if reference.stamp(0, *now_ms, step).as_ref() != Some(taken) {
            return Err(format!("one shard took other requests of {step:?}"));
        }
        reference.run_to_the_end();
    }
    for (client, (got, wanted)) in world.outputs().into_iter().zip(reference.outputs()).enumerate()
    {
        let same = got.iter().zip(&wanted).take_while(|(got, wanted)| got == wanted).count();
        let excerpt = |bytes: &[u8]| {
            bytes[same.saturating_sub(200)..bytes.len().min(same + 200)].escape_ascii().to_string()
        };
        if got != wanted {
            return Err(format!(
                "client {client}, on {shards} shards:\n{}\non one:\n{}",
                excerpt(&got),
                excerpt(&wanted)
            ));
        }
    }
    if scenario.lends
        && lends::replayed(&world.log.commands) != lends::replayed(&reference.log.commands)
    {
        return Err(format!("the log of {shards} shards gives other data"));
    }
    Ok(())
}

/// `SIMULATOR_SEEDS` asks for more seeds than the quick default.
fn agree(scenario: Scenario) {
    let seeds = std::env::var("SIMULATOR_SEEDS").map_or(12, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        simulate(seed, scenario).unwrap_or_else(|difference| panic!("seed {seed}: {difference}"));
    }
}

#[test]
fn no_reply_depends_on_the_shards_or_their_delays() {
    agree(Scenario::default());
}

#[test]
fn split_commands_and_transactions_are_atomic() {
    agree(Scenario { families: &["string", "expire", "transaction"], ..Scenario::default() });
}

#[test]
fn waiters_are_served_as_on_one_shard() {
    agree(Scenario { families: &["list", "zset", "stream"], ..Scenario::default() });
}

#[test]
fn notifications_arrive_in_the_order_of_their_commands() {
    agree(Scenario { notifies: true, ..Scenario::default() });
}

#[test]
fn lends_of_some_shards_give_the_replies_and_the_log_of_one() {
    agree(Scenario { lends: true, ..Scenario::default() });
}

#[test]
fn messages_and_notifications_keep_their_order_around_lends() {
    agree(Scenario { lends: true, notifies: true, ..Scenario::default() });
}

#[test]
fn rounds_keep_the_order_of_each_connection() {
    agree(Scenario { lends: true, owns_keys: true, ..Scenario::default() });
}

#[test]
fn a_broken_order_is_caught() {
    let scenario = Scenario { families: &["string"], breaks_order: true, ..Scenario::default() };
    let differs = |seed: u64| {
        simulate(seed * 3 + 1, scenario).is_err_and(|difference| difference.contains("on one:"))
    };
    assert!((0..20).any(differs));
}
