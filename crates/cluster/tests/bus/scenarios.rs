//! What an operator sees, on a healthy network.

use crate::world::{Outcome, World};
use shardwell_cluster::*;

const TIMEOUT: u64 = 2000;

fn role(world: &World, index: usize) -> Role {
    world.node(index).view().myself().role
}

fn follows(world: &World, replica: usize, primary: usize) -> bool {
    role(world, replica) == Role::Replica(Some(world.id(primary)))
}

#[test]
fn the_replica_with_most_data_takes_over_and_the_others_follow_it() -> Outcome {
    let mut world = World::formed(1, 3, 9, TIMEOUT)?;
    world.hosts[6].offset = 100;
    world.crash(0);
    let outage = world.run_until(|world| role(world, 6) == Role::Primary)?;
    assert!((TIMEOUT..TIMEOUT + 1500).contains(&outage), "{outage}");
    world.start(0);
    assert!(!world.node(0).is_up(), "a restarted primary serves before it has heard from anyone");
    world.settle()?;
    assert!(follows(&world, 0, 6) && follows(&world, 3, 6));
    Ok(())
}

#[test]
fn shards_that_fail_together_do_not_split_the_vote() -> Outcome {
    for seed in 0..10 {
        let mut world = World::formed(seed, 7, 14, TIMEOUT)?;
        (0..3).for_each(|index| world.crash(index));
        let outage =
            world.run_until(|world| (7..10).all(|index| role(world, index) == Role::Primary))?;
        assert!(outage < 3 * TIMEOUT, "seed {seed}: {outage}");
    }
    Ok(())
}

#[test]
fn a_primary_in_a_minority_stops_serving() -> Outcome {
    let mut world = World::formed(1, 3, 3, TIMEOUT)?;
    world.hosts[0].side = 1;
    let delay = world.run_until(|world| !world.node(0).is_up())?;
    assert!((TIMEOUT..2 * TIMEOUT).contains(&delay), "{delay}");
    world.hosts[0].side = 0;
    world.settle().map(drop)
}

#[test]
fn a_link_that_has_swallowed_a_ping_is_replaced_though_the_other_one_works() -> Outcome {
    let mut world = World::formed(1, 3, 3, TIMEOUT)?;
    let other = world.id(1);
    let waits = |world: &World| world.node(0).view().member(other).unwrap().ping_sent_at != 0;
    world.tamper = Some(|_, to, message| match message.body {
        Body::Pong(_) if to == 0 => Vec::new(),
        _ => vec![message],
    });
    world.run_until(waits)?;
    world.run(TICK_MS)?;
    world.tamper = None;
    assert!(world.run_until(|world| !waits(world))? < 3 * TIMEOUT);
    Ok(())
}

#[test]
fn a_manual_failover_waits_for_the_last_write_and_never_takes_the_cluster_down() -> Outcome {
    let mut world = World::formed(1, 3, 6, TIMEOUT)?;
    world.hosts[0].offset = 50;
    world.command(3, |node| node.fail_over(Failover::Agreed).unwrap())?;
    world.run(1000)?;
    assert!(world.node(0).pauses_writes() && follows(&world, 3, 0));
    (world.hosts[3].offset, world.max_delay) = (50, 50);
    for _ in 0..1000 {
        world.run(1)?;
        assert!(world.running().all(Node::is_up));
    }
    assert!(follows(&world, 0, 3) && !world.node(0).pauses_writes());
    Ok(())
}

#[test]
fn a_manual_failover_that_cannot_catch_up_ends_before_writes_resume() -> Outcome {
    let mut world = World::formed(1, 3, 6, TIMEOUT)?;
    world.hosts[0].offset = 50;
    world.command(3, |node| node.fail_over(Failover::Agreed).unwrap())?;
    world.run(100)?;
    world.run_until(|world| !world.node(0).pauses_writes())?;
    world.hosts[3].offset = 50;
    world.run(TIMEOUT)?;
    assert!(follows(&world, 3, 0));
    Ok(())
}

#[test]
fn a_primary_that_resigns_is_replaced_before_the_timeout_even_if_its_own_vote_is_needed() -> Outcome
{
    let mut world = World::formed(1, 2, 3, TIMEOUT)?;
    world.command(1, Node::resign)?;
    assert!(!world.node(1).is_resigning(), "it has no replica");
    world.command(0, Node::resign)?;
    assert!(world.run_until(|world| !world.node(0).is_resigning())? < TIMEOUT);
    world.settle()?;
    assert!(follows(&world, 0, 2));
    Ok(())
}

#[test]
fn a_takeover_needs_no_majority() -> Outcome {
    let mut world = World::formed(1, 3, 6, TIMEOUT)?;
    (0..3).for_each(|index| world.crash(index));
    for index in 3..6 {
        world.command(index, |node| node.fail_over(Failover::Takeover).unwrap())?;
    }
    world.run(3 * TIMEOUT)?;
    assert!(world.running().all(Node::is_up));
    Ok(())
}

#[test]
fn a_moved_slot_becomes_known_and_its_source_drops_the_keys() -> Outcome {
    let mut world = World::formed(1, 3, 6, TIMEOUT)?;
    let (source, target) = (world.id(2), world.id(0));
    world.command(2, |node| {
        node.set_slot(16000, SlotChange::Migrating(target.as_bytes())).unwrap()
    })?;
    world.command(0, |node| {
        node.set_slot(16000, SlotChange::Importing(source.as_bytes())).unwrap();
        node.set_slot(16000, SlotChange::Owner { id: target.as_bytes(), has_keys: true }).unwrap();
    })?;
    world.settle()?;
    assert!(world.running().all(|node| node.view().owner(16000).unwrap().id == target));
    assert!(
        world
            .running()
            .all(|node| node.view().migrating.is_empty() && node.view().importing.is_empty())
    );
    assert_eq!(world.command(2, Node::take_lost_slots)?, SlotSet::run(16000, 16000));
    Ok(())
}

#[test]
fn slots_that_move_both_ways_faster_than_the_bus_stay_where_they_were_put() -> Outcome {
    for seed in 0..10 {
        let mut world = World::formed(seed, 3, 3, TIMEOUT)?;
        for (slot, from, to) in [(16000, 2, 0), (5, 0, 2)] {
            let (source, target) = (world.id(from), world.id(to));
            let owner = || SlotChange::Owner { id: target.as_bytes(), has_keys: false };
            for (index, change) in [
                (to, SlotChange::Importing(source.as_bytes())),
                (from, SlotChange::Migrating(target.as_bytes())),
                (to, owner()),
                (from, owner()),
            ] {
                world.command(index, |node| node.set_slot(slot, change).unwrap())?;
            }
        }
        world.settle()?;
        let owns = |index: usize, slot| world.node(index).view().myself().slots.contains(slot);
        assert!(owns(0, 16000) && owns(2, 5), "seed {seed}");
        assert!((0..3).all(
            |index| world.command(index, Node::take_lost_slots) == Ok(Some(SlotSet::default()))
        ));
    }
    Ok(())
}

#[test]
fn one_spare_replica_moves_to_an_orphaned_primary() -> Outcome {
    let mut world = World::formed(1, 3, 7, TIMEOUT)?;
    world.crash(4);
    world.run(10 * TIMEOUT)?;
    assert_ne!(follows(&world, 3, 1), follows(&world, 6, 1));
    assert!(follows(&world, 5, 2));
    Ok(())
}

#[test]
fn a_node_forgotten_by_one_is_forgotten_by_all() -> Outcome {
    let mut world = World::formed(1, 3, 5, TIMEOUT)?;
    let gone = world.id(4);
    world.command(4, |node| node.reset(true, false).unwrap())?;
    world.command(0, |node| node.forget(gone.as_bytes()).unwrap())?;
    world.run(70_000)?;
    let sizes: Vec<_> = world.running().map(|node| node.view().members().len()).collect();
    assert_eq!(sizes, [4, 4, 4, 4, 1]);
    Ok(())
}

#[test]
fn primaries_with_one_epoch_come_to_have_their_own() -> Outcome {
    let mut world = World::apart(1, 5, TIMEOUT);
    for index in 1..5 {
        world.command(index, |node| node.meet([127, 0, 0, 1].into(), 7000, 17000))?;
    }
    world.run(10 * TIMEOUT)?;
    let epochs: std::collections::BTreeSet<_> =
        world.node(3).view().members().map(|it| it.config_epoch).collect();
    assert_eq!(epochs.len(), 5);
    Ok(())
}

#[test]
fn messages_reach_the_cluster_and_sharded_ones_only_the_shard() -> Outcome {
    let mut world = World::formed(1, 3, 7, TIMEOUT)?;
    for sharded in [false, true] {
        let publication = Publication { sharded, channel: b"news".into(), payload: b"hi".into() };
        world.command(3, |node| node.publish(publication))?;
    }
    world.run(10)?;
    let counts: Vec<_> = world.hosts.iter().map(|host| host.delivered.len()).collect();
    assert_eq!(counts, [2, 1, 1, 0, 1, 1, 2]);
    Ok(())
}
