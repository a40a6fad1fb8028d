//! Limits and times inside one batch.

use crate::world::{Step, World};
use shardwell_engine::Rules;

const MIB: usize = 1 << 20;

fn limited(shards: usize) -> World {
    World::new(shards, 1, 2, Rules { maxmemory: 4 * MIB, ..Rules::default() }, 1)
}

fn call(world: &mut World, lines: &[String]) -> String {
    world.call(0, 0, &Vec::from_iter(lines.iter().map(String::as_str)))
}

fn grow(key: String) -> String {
    format!("SETBIT {key} {} 1", 8 * MIB)
}

#[test]
fn writes_are_refused_as_soon_as_memory_is_full() {
    for shards in [1, 3, 7] {
        let mut world = limited(shards);
        let replies = call(&mut world, &Vec::from_iter((0..40).map(|n| grow(format!("k{n}")))));
        assert!(replies.matches("-OOM").count() >= 35, "{replies}");
        assert!(world.engine.memory.bytes() < 6 * MIB);
    }
}

#[test]
fn a_transaction_or_an_mset_is_refused_whole() {
    for shards in [1, 3, 7] {
        let (mut world, mut lines) = (limited(shards), Vec::new());
        for n in 0..10 {
            lines.extend([
                "MULTI".into(),
                grow(format!("a{n}")),
                grow(format!("b{n}")),
                "EXEC".into(),
            ]);
            lines.push(format!("MSET c{n} 1 d{n} 1 e{n} 1"));
        }
        let replies = call(&mut world, &lines);
        let aborted = replies.matches("-EXECABORT Transaction discarded because of: OOM").count();
        assert!(aborted >= 5, "{replies}");
        let count = |world: &mut World, keys| call(world, &[format!("EXISTS {keys}")]);
        let pairs = Vec::from_iter((0..10).map(|n| count(&mut world, format!("a{n} b{n}"))));
        assert_eq!(pairs.iter().filter(|count| *count == ":0").count(), aborted);
        assert!(!pairs.contains(&":1".into()));
        for n in 0..10 {
            assert!([":0", ":3"].contains(&&*count(&mut world, format!("c{n} d{n} e{n}"))));
        }
    }
}

#[test]
fn replies_past_the_output_limit_are_dropped_with_their_client_alone() {
    for shards in [1, 3] {
        let mut world = World::new(shards, 1, 2, Rules::default(), 1);
        world.call(0, 0, &[&format!("RPUSH list {}", "x".repeat(100_000))]);
        world.session(0).set_output_limit(MIB);
        let long = ["LRANGE list 0 -1"; 50];
        assert!(world.call(0, 0, &long[..10]).len() > 1_000_000);
        assert!(!world.session(0).has_overflowed());

        world.stamp(0, 0, &Step::of(&[(0, &long), (1, &["LLEN list"])]));
        world.run_to_the_end();
        assert!(world.session(0).has_overflowed());
        assert_eq!([world.take_output(0), world.take_output(1)], ["", ":1"]);
    }
}

#[test]
fn a_ttl_counts_from_when_its_command_runs() {
    let mut world = World::new(3, 1, 1, Rules::default(), 1);
    let lines = ["SET lock 1 PX 700", "PTTL lock", "MULTI", "PSETEX a 9 1", "PSETEX b 9 1", "EXEC"];
    world.stamp(0, 10_000, &Step::of(&[(0, &lines)]));
    *world.clock.nanos.get_mut() += 1_000_000_000;
    world.run_to_the_end();
    assert!(world.take_output(0).starts_with("+OK :700 "));
    assert_eq!(world.call(0, 11_001, &["PTTL lock", "PTTL a", "PTTL b"]), ":699 :8 :8");
}

#[test]
fn deadlines_follow_a_clock_that_is_set_back() {
    let mut world = World::new(2, 1, 1, Rules::default(), 1);
    world.call(0, 9_000_000, &["SET early 1"]);
    assert_eq!(world.call(0, 1_000, &["SET lock 1 PX 100", "PEXPIRETIME lock"]), "+OK :1100");
    assert_eq!(world.call(0, 1_200, &["EXISTS lock"]), ":0");
}

#[test]
fn a_key_that_is_watched_twice_counts_once() {
    let mut world = World::new(2, 1, 1, Rules::default(), 1);
    world.call(0, 0, &["WATCH a a b", "WATCH b", "SELECT 1", "WATCH a"]);
    assert_eq!(world.session(0).client().watched_keys(), 3);
}
