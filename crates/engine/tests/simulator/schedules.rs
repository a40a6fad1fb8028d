//! Particular schedules, with the replies that they must give.

use crate::world::{Step, World};
use shardwell_engine::Rules;
use shardwell_rig::{encode, words};

/// A batch in which each of the clients sends its commands.
fn requests(offers: &[(usize, &[&str])]) -> Step {
    let bytes = |lines: &[&str]| lines.iter().flat_map(|line| encode(&words(line))).collect();
    Step::Requests(offers.iter().map(|(client, lines)| (*client, bytes(lines))).collect())
}

fn texts(world: &mut World) -> Vec<String> {
    world.outputs().into_iter().map(|bytes| String::from_utf8(bytes).unwrap()).collect()
}

#[test]
fn a_thread_that_stalls_after_its_stamp_holds_nobody_up() {
    for seed in 0..8 {
        let mut world = World::new(4, 2, 2, Rules::default(), seed);
        world.stamp(1, 0, &requests(&[(1, &["MSET a 1 b 2 c 3 d 4"])]));
        world.stamp(0, 0, &requests(&[(0, &["MGET a b c d"])]));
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
            world.stamp(0, 0, &requests(&[(client, &[line])]));
            world.run_to_the_end();
        }
        let mut wanted = texts(&mut world);
        let gets: &[&str] = &["GET k", "GET missing"];
        for _ in 0..3 {
            world.stamp(0, 0, &requests(&[(0, gets), (1, gets), (3, gets), (2, gets)]));
            world.run_to_the_end();
            wanted[0] += "$4\r\nzero\r\n$-1\r\n";
            wanted[1] += "$4\r\nzero\r\n$-1\r\n";
            wanted[2] += "$3\r\none\r\n$-1\r\n";
            wanted[3] += "$4\r\nzero\r\n_\r\n";
        }
        assert_eq!(texts(&mut world), wanted);
    }
}
