//! Random faults must break no property, and a fault in the world's own rules must be caught.

use crate::world::{Outcome, Violation, World, share};
use shardwell_cluster::*;

const TIMEOUT: u64 = 2000;

/// Loses, delays and reorders messages, splits the network, restarts nodes and swaps roles. Then heals.
fn storm(world: &mut World, rounds: usize) -> Outcome {
    let size = world.hosts.len();
    for _ in 0..rounds {
        let index = world.random.usize(..size);
        match world.random.usize(..9) {
            0 => {
                (world.loss, world.max_delay) =
                    (world.random.f64() * 0.3, world.random.u64(1..1500))
            }
            1 => world.hosts.iter_mut().for_each(|host| host.side = world.random.u8(..3) / 2),
            2 => world.hosts[index].side = 2,
            3 => world.hosts.iter_mut().for_each(|host| host.side = 0),
            4 => world.crash(index),
            5 => (0..size).for_each(|index| world.start(index)),
            6 => {
                world.crash(index);
                world.start(index);
            }
            _ => {
                for _ in 0..2 {
                    let how = [Failover::Agreed, Failover::Forced][world.random.usize(..2)];
                    let index = world.random.usize(..size);
                    world.command(index, |node| node.fail_over(how))?;
                }
            }
        }
        let pause = world.random.u64(..2 * TIMEOUT) >> world.random.u32(..8);
        world.run(pause)?;
    }
    (world.loss, world.max_delay) = (0.0, 1);
    for index in 0..size {
        world.hosts[index].side = 0;
        world.start(index);
    }
    world.run(TIMEOUT)?;
    world.settle().map(drop)
}

/// `SEEDS` asks for a longer search.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(60, |count| count.parse().unwrap())
}

#[test]
fn small_clusters_keep_every_property() {
    for seed in seeds() {
        let size = 3 + seed as usize % 10;
        let primaries = (size / (1 + seed as usize % 3)).max(3);
        let outcome =
            World::formed(seed, primaries, size, TIMEOUT).and_then(|mut it| storm(&mut it, 40));
        assert_eq!(outcome, Ok(()), "seed {seed}");
    }
}

#[test]
fn large_clusters_keep_every_property() {
    for (primaries, size, rounds) in [(10, 30, 30), (40, 100, 12)] {
        let outcome =
            World::formed(1, primaries, size, TIMEOUT).and_then(|mut it| storm(&mut it, rounds));
        assert_eq!(outcome, Ok(()), "{size} nodes");
    }
}

fn is_caught(expected: Violation, fault: fn(&mut World)) {
    let caught = (0..300).any(|seed| {
        let mut world = World::formed(seed, 3, 9, TIMEOUT).unwrap();
        fault(&mut world);
        storm(&mut world, 40).as_ref() == Err(&expected)
    });
    assert!(caught, "{expected:?} was never seen");
}

#[test]
fn a_disk_that_forgets_votes_is_caught() {
    is_caught(Violation::TwoVotes, |world| {
        world.run(TICK_MS).unwrap();
        world.durable = false;
    });
}

#[test]
fn a_network_that_forges_a_majority_is_caught() {
    is_caught(Violation::TwoOwners, |world| {
        world.tamper = Some(|world, to, message| {
            let view = world.hosts[to].node.as_ref().map(Node::view);
            let sender = view.and_then(|view| view.member(message.header.sender));
            let epoch = view.map_or(0, |view| view.current_epoch);
            let vote = sender.filter(|sender| sender.is_voter()).map(|_| Message {
                header: Header { current_epoch: epoch, ..message.header.clone() },
                body: Body::Vote,
            });
            [message].into_iter().chain(vote).collect()
        });
    });
}

#[test]
fn a_network_that_hides_new_claims_is_caught() {
    is_caught(Violation::NoAgreement, |world| {
        world.tamper = Some(|_, to, message| {
            let hidden =
                message.header.config_epoch > 9 || matches!(message.body, Body::Update { .. });
            if to == 0 && hidden { Vec::new() } else { vec![message] }
        });
    });
}

/// Run it in release mode with `NODES=1000` and `--nocapture` for a large cluster's figures.
#[test]
fn traffic_is_modest_and_a_failover_takes_little_more_than_the_timeout() {
    let size: usize = std::env::var("NODES").map_or(60, |count| count.parse().unwrap());
    const QUIET_SECS: u64 = 30;
    let mut random = fastrand::Rng::with_seed(1);
    let ids: Vec<_> = (0..size).map(|_| NodeId::random(&mut random)).collect();
    let line = |index: usize, reader: usize| {
        let (id, port, myself) =
            (ids[index], 7000 + index, if index == reader { "myself," } else { "" });
        let role = match index.checked_sub(size / 2) {
            None => format!("master - 0 0 {} connected{}", index + 1, share(index, size / 2)),
            Some(primary) => format!("slave {} 0 0 0 connected", ids[primary]),
        };
        format!("{id} 127.0.0.1:{port}@{} {myself}{role}\n", port + 10000)
    };
    let disks =
        (0..size).map(|reader| (0..size).map(|index| line(index, reader)).collect()).collect();
    let mut world = World::from_disks(random, disks, 15_000);
    world.durable = false;
    world.settle().unwrap();
    world.run(world.timeout).unwrap();

    (world.messages, world.bytes) = (0, 0);
    world.run(QUIET_SECS * 1000).unwrap();
    let rate = |total: u64| total as f64 / (size as u64 * QUIET_SECS) as f64;
    println!(
        "each node sends {:.0} messages/s, {:.0} kB/s",
        rate(world.messages),
        rate(world.bytes) / 1e3
    );

    // A ping and a pong for each node in half a timeout is the most that it could take.
    assert!(rate(world.messages) < 2.0 * size as f64 / 7.5);

    world.crash(0);
    let elected =
        world.run_until(|world| world.node(size / 2).view().myself().is_primary()).unwrap();
    let known = elected + world.settle().unwrap();
    println!(
        "with a node timeout of 15 s: elected after {elected} ms, known to all after {known} ms"
    );
    assert!(known < 2 * world.timeout);
}
