//! The tests of a default `redis-benchmark` run, and the atomic patterns that applications build.

use super::{ONE_CORE, Scenario, per_cpu_second};
use crate::load::{Keys, Load, Request, only};
use crate::trial::{Layout, MILLION, efficiency};

/// Without `-r`, `redis-benchmark` sends this text as it stands, so each test has one key.
const RAND: &str = "__rand_int__";

pub fn redis_benchmark() -> Vec<Scenario> {
    let set = format!("SET key:{RAND} xxx");
    let push = |count| format!("RPUSH mylist{}", " xxx".repeat(count));
    let test = |name: &str, setup: &str, line: &str| command(name, setup, Request::new(line, 0));
    let lrange = |count: usize| {
        test(&format!("lrange-{count}"), &push(1000), &format!("LRANGE mylist 0 {}", count - 1))
    };
    let pop = |name: &'static str| {
        let (push, pop) = (only(&push(1000), 0), only(&format!("{name} mylist"), 0));
        Scenario::new(name, ONE_CORE, move |trial| {
            let server = trial.start("");
            let pushes = (5000.0 * trial.duration.as_secs_f64()).ceil() as u64;
            trial.sweep(push.clone(), 0, pushes).run(server.port())?;
            let load = Load { operations: pushes * 1000, ..trial.load(pop.clone(), 16) };
            Ok(per_cpu_second(efficiency(&server, &load)?.0))
        })
    };
    vec![
        command("ping-inline", "PING", Request::inline("PING", 0)),
        test("ping", "PING", "PING"),
        test("set", "PING", &set),
        test("get", &set, &format!("GET key:{RAND}")),
        test("incr", "PING", &format!("INCR counter:{RAND}")),
        test("lpush", "PING", "LPUSH mylist xxx"),
        test("rpush", "PING", "RPUSH mylist xxx"),
        pop("lpop"),
        pop("rpop"),
        test("sadd", "PING", &format!("SADD myset element:{RAND}")),
        test("hset", "PING", &format!("HSET myhash element:{RAND} xxx")),
        test("spop", &format!("SADD myset element:{RAND}"), "SPOP myset"),
        test("zadd", "PING", &format!("ZADD myzset 0 element:{RAND}")),
        test("zpopmin", &format!("ZADD myzset 0 element:{RAND}"), "ZPOPMIN myzset"),
        lrange(100),
        lrange(300),
        lrange(500),
        lrange(600),
        test("mset", "PING", &format!("MSET{}", format!(" key:{RAND} xxx").repeat(10))),
        test("xadd", "PING", "XADD mystream * myfield xxx"),
    ]
}

fn command(name: &str, setup: &str, request: Request) -> Scenario {
    let setup = setup.to_owned();
    Scenario::new(name, ONE_CORE, move |trial| {
        let server = trial.start("");
        server.client().must(&setup);
        Ok(per_cpu_second(efficiency(&server, &trial.load(vec![(1, request.clone())], 16))?.0))
    })
}

const RATE_LIMITER: &str = "local count = redis.call('INCR', KEYS[1])
if count == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return count <= tonumber(ARGV[2]) and 1 or 0";

const UNLOCK: &str =
    "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0";

pub fn atomic() -> Vec<Scenario> {
    let limit = "EVALSHA {sha} 1 limit:{n} 60000 100";
    let lock = "SET lock:{n} token NX PX 30000 ;; EVALSHA {sha} 1 lock:{1} token";
    let transfer = "WATCH account:{n} account:{n} ; GET account:{1} ;; \
        MULTI ; DECRBY account:{1} 1 ; INCRBY account:{2} 1 ; EXEC";
    let patterns = [
        ("rate-limiter", Some(RATE_LIMITER), limit, 1),
        ("rate-limiter-pipelined", Some(RATE_LIMITER), limit, 16),
        ("lock", Some(UNLOCK), lock, 1),
        ("transfer", None, transfer, 1),
    ];
    let mut scenarios = Vec::new();
    for (suffix, layout) in [("", ONE_CORE), ("-2-shards", Layout::Shared)] {
        scenarios.extend(patterns.map(|(name, script, line, pipeline)| {
            Scenario::new(format!("{name}{suffix}"), layout, move |trial| {
                let server = trial.start("");
                let sha =
                    script.map(|body| server.client().command(&["SCRIPT", "LOAD", body]).text());
                let mix = only(&line.replace("{sha}", &sha.unwrap_or_default()), 0);
                let keys = Keys::Uniform(trial.scaled(MILLION / 10));
                Ok(per_cpu_second(
                    efficiency(&server, &Load { keys, ..trial.load(mix, pipeline) })?.0,
                ))
            })
        }));
    }
    scenarios
}
