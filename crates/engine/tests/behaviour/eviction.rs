use crate::cli::Cli;
use shardwell_engine::{Compression, Policy};
use std::time::Duration;

const LIMIT: usize = 400_000;

/// The values here would compress to nothing.
fn plain(mut cli: Cli) -> Cli {
    cli.configure(|rules| rules.compression = Compression::Never);
    cli
}

fn limited(policy: Policy) -> Cli {
    let mut cli = plain(Cli::new());
    cli.configure(move |rules| {
        (rules.maxmemory, rules.policy, rules.logging) = (LIMIT, policy, false)
    });
    cli
}

fn set(cli: &mut Cli, key: &str, options: &str) -> String {
    cli.call(format!("SET {key} {} {options}", "v".repeat(200)))
}

fn present(cli: &mut Cli, prefix: &str) -> usize {
    cli.call(format!("KEYS {prefix}:*")).matches(prefix).count()
}

#[test]
fn every_evicting_policy_holds_the_limit_and_refuses_nothing() {
    for (name, policy) in
        Policy::NAMES.into_iter().filter(|(_, policy)| *policy != Policy::NoEviction)
    {
        let mut cli = limited(policy);
        for i in 0..4000 {
            assert_eq!(set(&mut cli, &format!("key:{i}"), "EX 1000"), "OK", "{name}");
        }
        let (used, evicted) =
            cli.task(|db| (db.used_memory(), db.stats().evicted_keys.get() as usize));
        assert!((LIMIT * 97 / 100..LIMIT * 102 / 100).contains(&used), "{name}: {used} bytes");
        assert_eq!(present(&mut cli, "key") + evicted, 4000, "{name}");
    }
}

#[test]
fn with_nothing_to_evict_writes_are_refused_and_the_rest_goes_on() {
    for policy in [Policy::NoEviction, Policy::VolatileLru] {
        let mut cli = limited(policy);
        assert!(
            (0..4000).any(|i| set(&mut cli, &format!("key:{i}"), "").starts_with("(error) OOM"))
        );
        cli.check(
            r#"
            > MSET a 1 b 2 c 3 d 4
            (error) OOM command not allowed when used memory > 'maxmemory'.
            > EXISTS a b c d key:0
            (integer) 1
            > DEL key:0 key:1 key:2 key:3 key:4 key:5 key:6 key:7 key:8 key:9
            (integer) 10
            > SET a 1
            OK
            "#,
        );
    }
}

#[test]
fn volatile_policies_spare_keys_without_a_ttl() {
    let mut cli = limited(Policy::VolatileTtl);
    for i in 0..3000 {
        match i % 10 {
            0 => set(&mut cli, &format!("kept:{i}"), ""),
            1 => set(&mut cli, &format!("long:{i}"), "EX 9000"),
            _ => set(&mut cli, &format!("short:{i}"), "EX 100"),
        };
    }
    assert_eq!((present(&mut cli, "kept"), present(&mut cli, "long")), (300, 300));
}

#[test]
fn keys_in_use_outlast_a_flood_of_others() {
    // Only the policies that count uses survive a flood in which the hot keys are not read.
    for (policy, reads_go_on) in
        [(Policy::AllKeysLru, true), (Policy::AllKeysLfu, false), (Policy::AllKeysS3Fifo, false)]
    {
        let mut cli = limited(policy);
        let read_all =
            format!("MGET {}", (0..200).map(|i| format!("hot:{i} ")).collect::<String>());
        (0..200).for_each(|i| drop(set(&mut cli, &format!("hot:{i}"), "")));
        for i in 0..5000 {
            if i == 0 || reads_go_on && i % 500 == 0 {
                cli.advance(Duration::from_secs(2));
                cli.call(&read_all);
            }
            set(&mut cli, &format!("once:{i}"), "");
        }
        let kept = present(&mut cli, "hot");
        assert!(kept >= 195, "{policy} kept {kept} of 200");
    }
}

#[test]
fn one_growing_key_displaces_keys_of_every_shard() {
    let mut cli = limited(Policy::AllKeysLru);
    (0..1600).for_each(|i| drop(set(&mut cli, &format!("key:{i}"), "")));
    cli.advance(Duration::from_secs(5));
    for _ in 0..1000 {
        cli.call(format!("RPUSH log {}", "v".repeat(200)));
    }
    assert_eq!(cli.call("LLEN log"), "(integer) 1000");
    let (used, stats) = cli.task(|db| (db.used_memory(), db.shard_stats()));
    assert!(
        used < LIMIT * 104 / 100 && stats.iter().all(|shard| shard.keys > 100),
        "{used} bytes, {stats:?}"
    );
}

#[test]
fn a_limit_that_is_set_late_is_approached_in_steps_and_not_undercut() {
    for policy in [Policy::AllKeysLru, Policy::AllKeysS3Fifo] {
        let mut cli = plain(Cli::new());
        for first in (0..40_000).step_by(1000) {
            cli.call(
                (first..first + 1000).fold("MSET".into(), |line, n| format!("{line} key:{n} v")),
            );
        }
        cli.configure(move |rules| (rules.maxmemory, rules.policy) = (LIMIT, policy));
        assert_eq!(set(&mut cli, "one", ""), "OK");
        let evicted = cli.task(|db| db.stats().evicted_keys.get());
        assert!((1..5000).contains(&evicted), "{policy}: {evicted} keys went at once");
        // Shards that are ahead of the others wait for them.
        (0..30).for_each(|_| cli.upkeep());
        let used = cli.task(|db| db.used_memory());
        assert!((LIMIT * 97 / 100..LIMIT * 102 / 100).contains(&used), "{policy}: {used} bytes");
    }
}

#[test]
fn one_huge_write_leaves_most_of_its_evictions_to_later_steps_but_a_second_does_not() {
    let mut cli = plain(Cli::new());
    cli.call("EVAL \"for n = 1, 15000 do redis.call('SETEX', n, 9, string.rep('v', 50)) end\" 0");
    let limit = cli.task(|db| db.used_memory());
    cli.configure(move |rules| (rules.maxmemory, rules.policy) = (limit, Policy::VolatileLru));
    let huge = |name| format!("EVAL \"redis.call('SETRANGE', '{name}', 250000, 'x')\" 0");
    cli.call(huge("first"));
    assert!(cli.task(|db| db.stats().evicted_keys.get()) < 2000);
    ["second", "third", "fourth"].into_iter().for_each(|name| drop(cli.call(huge(name))));
    assert!(cli.task(|db| db.used_memory()) < limit + 270_000);
}

#[test]
fn under_lrm_only_a_change_makes_a_key_young() {
    let mut cli = limited(Policy::AllKeysLrm);
    cli.call("SADD k a");
    cli.advance(Duration::from_secs(30));
    for unchanging in ["SMEMBERS k", "SADD k a", "SREM k b", "SET k v NX"] {
        cli.call(unchanging);
        assert_eq!(cli.call("OBJECT IDLETIME k"), "(integer) 30", "{unchanging}");
    }
    cli.call("SADD k b");
    assert_eq!(cli.call("OBJECT IDLETIME k"), "(integer) 0");
}

#[test]
fn a_replica_evicts_only_if_told_to_mind_its_limit() {
    for evicts in [false, true] {
        let mut cli = plain(Cli::replaying());
        cli.configure(move |rules| {
            (rules.maxmemory, rules.policy) = (LIMIT, Policy::AllKeysLru);
            (rules.replica, rules.replica_evicts) = (true, evicts);
        });
        (0..3000).for_each(|i| assert_eq!(set(&mut cli, &format!("key:{i}"), ""), "OK"));
        cli.upkeep();
        assert_eq!(cli.task(|db| db.used_memory()) < LIMIT * 102 / 100, evicts);
    }
}

#[test]
fn the_queues_of_s3fifo_shrink_when_keys_go_in_other_ways() {
    let mut cli = Cli::new();
    cli.configure(|rules| rules.policy = Policy::AllKeysS3Fifo);
    let empty = cli.task(|db| db.used_memory());
    for first in (0..100_000).step_by(2000) {
        let pairs = String::from_iter((first..first + 2000).map(|number| format!(" {number} v")));
        cli.call(format!("MSET{pairs}"));
    }
    cli.call("FLUSHALL");
    cli.upkeep();
    let left = cli.task(|db| db.used_memory()) - empty;
    assert!(left < 20 << 10, "{left} bytes are left");
}
