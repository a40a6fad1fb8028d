//! UNLINKMATCH, with other commands between its slices.

use crate::world::{Step, World};
use fastrand::Rng;
use shardwell_engine::Rules;

const KEYS: usize = 3000;

fn fill(world: &mut World, prefix: &str, numbers: std::ops::Range<usize>) {
    let pairs = String::from_iter(numbers.map(|number| format!(" {prefix}:{number} v")));
    assert_eq!(world.call(1, 0, &[&format!("MSET{pairs}")]), "+OK");
}

#[test]
fn every_key_goes_once_although_tables_grow_and_shrink_between_the_slices() {
    for (seed, shards) in [1, 2, 7].into_iter().enumerate() {
        let rules = Rules { logging: true, ..Rules::default() };
        let mut world = World::new(shards, 1, 2, rules, seed as u64);
        let (mut rng, mut added) = (Rng::with_seed(seed as u64), 0);
        fill(&mut world, "old", 0..KEYS);
        fill(&mut world, "kept", 0..100);
        world.clock.tick_nanos = 150_000;
        let mut slices = 0;
        let reply = loop {
            let reply = world.call(0, 0, &["UNLINKMATCH old:*", "DBSIZE"]);
            if !reply.is_empty() {
                break reply;
            }
            slices += 1;
            if rng.u8(..4) > 0 {
                fill(&mut world, "new", added..added + 700);
                added += 700;
            } else if added > 0 {
                let keys = String::from_iter((0..added).map(|number| format!(" new:{number}")));
                assert_eq!(world.call(1, 0, &[&format!("DEL{keys}")]), format!(":{added}"));
                added = 0;
            }
        };
        assert!(slices > 5, "{slices} slices");
        assert_eq!(reply, format!(":{KEYS} :{}", 100 + added));
        let log = String::from_utf8_lossy(&world.log.commands);
        let deletions =
            log.split("*2\r\n$3\r\nDEL\r\n").filter(|rest| rest[4..].starts_with("old:"));
        assert_eq!(deletions.count(), KEYS);

        let id = world.engine.commands.find_full(b"unlinkmatch").unwrap().id;
        assert_eq!(world.engine.thread_stats()[0].commands[id].calls.get(), 1);
    }
}

#[test]
fn its_slices_follow_the_earlier_commands_of_a_pipeline_and_hold_no_other_shard() {
    let mut world = World::new(4, 1, 2, Rules::default(), 1);
    let first: &[&str] = &["MSET a1 x a2 x a3 x b x", "UNLINKMATCH a*", "GET b"];
    world.stamp(0, 0, &Step::of(&[(0, first), (1, &["PING"])]));
    world.run_to_the_end();
    assert_eq!([world.take_output(0), world.take_output(1)], ["+OK", "+PONG"]);
    assert_eq!(world.call(1, 0, &["DBSIZE"]), ":1");
    assert_eq!(world.call(0, 0, &first[1..]), ":3 $1 x");

    let id = world.engine.commands.find_full(b"unlinkmatch").unwrap().id;
    let stats = &world.engine.thread_stats()[0].commands[id];
    assert_eq!(stats.held_several.get() + stats.held_all.get(), 0);
}
