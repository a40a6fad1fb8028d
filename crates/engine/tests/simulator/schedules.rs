//! Particular schedules, with the replies that they must give.

use crate::world::{Step, World};
use shardwell_engine::Rules;

fn texts(world: &mut World) -> Vec<String> {
    world.outputs().into_iter().map(|bytes| String::from_utf8(bytes).unwrap()).collect()
}

#[test]
fn a_thread_that_stalls_after_its_stamp_holds_nobody_up() {
    for seed in 0..8 {
        let mut world = World::new(4, 2, 2, Rules::default(), seed);
        world.stamp(1, 0, &Step::of(&[(1, &["MSET a 1 b 2 c 3 d 4"])]));
        world.stamp(0, 0, &Step::of(&[(0, &["MGET a b c d"])]));
        world.run_to_the_end();
        let values = "*4\r\n$1\r\n1\r\n$1\r\n2\r\n$1\r\n3\r\n$1\r\n4\r\n";
        assert_eq!(texts(&mut world), [values, "+OK\r\n"]);
    }
}

#[test]
fn neighbouring_gets_keep_their_own_databases_and_protocols() {
    for shards in [1, 3] {
        let mut world = World::new(shards, 1, 4, Rules::default(), 1);
        world.speak_resp3(3);
        for (client, line) in [(0, "SET k zero"), (2, "SELECT 1"), (2, "SET k one")] {
            world.stamp(0, 0, &Step::of(&[(client, &[line])]));
            world.run_to_the_end();
        }
        let mut wanted = texts(&mut world);
        let gets: &[&str] = &["GET k", "GET missing"];
        for _ in 0..3 {
            world.stamp(0, 0, &Step::of(&[(0, gets), (1, gets), (3, gets), (2, gets)]));
            world.run_to_the_end();
            wanted[0] += "$4\r\nzero\r\n$-1\r\n";
            wanted[1] += "$4\r\nzero\r\n$-1\r\n";
            wanted[2] += "$3\r\none\r\n$-1\r\n";
            wanted[3] += "$4\r\nzero\r\n_\r\n";
        }
        assert_eq!(texts(&mut world), wanted);
    }
}

/// How many calls held several shards, and all of them.
fn held(world: &World) -> [u64; 2] {
    let threads = world.engine.thread_stats();
    let commands = threads.iter().flat_map(|stats| &stats.commands);
    commands.fold([0, 0], |[several, all], of| {
        [several + of.held_several.get(), all + of.held_all.get()]
    })
}

#[test]
fn a_command_holds_only_the_shards_that_it_reaches() {
    let mut world = World::new(7, 1, 1, Rules::default(), 1);
    let script = "EVAL 'return redis.call(\"LMOVE\", KEYS[1], KEYS[2], \"LEFT\", \"LEFT\")' 2";
    // A script holds everything until it is known to be cached.
    (0..2).for_each(|_| drop(world.call(0, 0, &[&format!("{script} a a")])));
    let [several, all] = held(&world);
    let on_one_shard: [&[&str]; 5] = [
        &["RPUSH {t}a x", "RENAME {t}a {t}b"],
        &["WATCH {t}a {t}b", "MULTI", "LLEN {t}a", "EXEC"],
        &[&format!("{script} {{t}}b {{t}}c")],
        &["BLPOP {t}a {t}c 1"],
        &["MSET a 1 b 2 c 3 d 4", "DBSIZE", "SCAN 0", "KEYS *", "RANDOMKEY", "PUBLISH news x"],
    ];
    on_one_shard.iter().for_each(|lines| drop(world.call(0, 0, lines)));
    assert_eq!(held(&world), [several, all]);

    world.call(0, 0, &["SUNIONSTORE e f g h i j"]);
    world.call(0, 0, &["WATCH a b c d e", "MULTI", "GET a", "EXEC"]);
    assert_eq!(held(&world), [several + 2, all]);
    world.call(0, 0, &["EVAL 'return redis.call(\"GET\", \"a\")' 0"]);
    assert_eq!(held(&world), [several + 2, all + 1]);
}

#[test]
fn a_push_serves_a_chain_of_moves_over_several_shards_before_the_next_command() {
    for seed in 0..16 {
        let mut world = World::new(7, 1, 4, Rules::default(), seed);
        world.call(1, 0, &["BLMOVE a b LEFT LEFT 0"]);
        world.call(2, 0, &["BLMOVE b c LEFT LEFT 0"]);
        world.call(3, 0, &["BLPOP d c 0"]);
        assert_eq!(world.call(0, 0, &["LPUSH a x y", "LLEN a", "EXISTS b c"]), ":2 :1 :0");
        assert_eq!(world.take_output(3), "*2 $1 c $1 y");
    }
}

#[test]
fn the_lends_of_a_batch_follow_the_other_connections_first_commands() {
    for shards in [1, 4] {
        let mut world = World::new(shards, 1, 2, Rules::default(), 1);
        let offers: [(_, &[&str]); 2] = [(0, &["RENAME a b", "GET b"]), (1, &["SET a 1"])];
        world.stamp(0, 0, &Step::of(&offers));
        world.run_to_the_end();
        assert_eq!(world.take_output(0), "+OK $1 1");
    }
}

#[test]
fn a_second_thread_is_called_to_long_parts_only_and_also_after_a_cheap_lend() {
    let mut world = World::new(2, 1, 1, Rules::default(), 1);
    let gets: Vec<_> = (100..141).map(|key| format!("GET {key}")).collect();
    let gets: Vec<_> = gets.iter().map(String::as_str).collect();
    let summonses = |world: &mut World, tick_nanos, lines: &[&str]| {
        (world.clock.tick_nanos, world.log.summonses) = (tick_nanos, 0);
        world.call(0, 0, lines);
        world.log.summonses
    };
    assert!((0..20).all(|_| summonses(&mut world, 1000, &gets) == 0));

    (0..20).for_each(|_| _ = summonses(&mut world, 1_000_000, &gets));
    summonses(&mut world, 0, &["SUNIONSTORE a b c d e f g h"]);
    assert_eq!(held(&world), [1, 0]);
    assert_eq!(summonses(&mut world, 1_000_000, &gets), 1);
}

#[test]
fn a_deep_pipeline_of_long_values_sees_its_own_writes() {
    for (shards, bytes) in [(1, 300), (1, 1024), (3, 700), (3, 5000)] {
        let mut world = World::new(shards, 1, 1, Rules::default(), 1);
        let (mut rng, mut stored) = (fastrand::Rng::with_seed(bytes as u64), vec![None; 40]);
        for _ in 0..4 {
            let mut request = |_| match (rng.u8(..8), rng.usize(..stored.len())) {
                (0, key) => {
                    (format!("DEL {key}"), format!(":{}", u8::from(stored[key].take().is_some())))
                }
                (1..3, key) => {
                    let value = rng.alphabetic().to_string().repeat(bytes);
                    stored[key] = Some(format!("${bytes} {value}"));
                    (format!("SET {key} {value}"), "+OK".into())
                }
                (_, key) => (format!("GET {key}"), stored[key].clone().unwrap_or("$-1".into())),
            };
            let (lines, replies): (Vec<_>, Vec<_>) = (0..300).map(&mut request).unzip();
            let lines: Vec<_> = lines.iter().map(String::as_str).collect();
            assert_eq!(world.call(0, 0, &lines), replies.join(" "));
        }
    }
}
