//! Traffic that is dense in what spans shards: moves, transactions, scripts and waits, on a few keys.

use crate::world::World;
use fastrand::Rng;
use shardwell_engine::{Dataset, Mode, Rules, Standalone};
use shardwell_resp::Reply;
use shardwell_rig::{Value, encode, words};
use std::collections::VecDeque;

/// Each `%` is a list. Some share a tag.
const KEYS: [&str; 8] = ["a", "b", "c", "d", "{t}e", "{t}f", "{u}g", "{u}h"];
const TEMPLATES: &[&str] = &[
    "RPUSH % #",
    "RPUSH % # #",
    "LPUSH % # ; LLEN %",
    "LRANGE % 0 -1",
    "LPOP %",
    "EXISTS % % %",
    "DEL % %",
    "LMOVE % % LEFT RIGHT",
    "RENAME % %",
    "MULTI ; RPUSH % # ; LMOVE % % LEFT LEFT ; PUBLISH news # ; LLEN % ; EXEC",
    "WATCH % % ; LLEN % ; MULTI ; RPUSH % # ; EXEC",
    "EVAL 'return redis.call(\"RPUSH\", KEYS[1], ARGV[1])' 1 % #",
    "EVAL 'for _, k in ipairs(KEYS) do redis.call(\"RPUSH\", k, ARGV[1]) end' 2 % % #",
    "EVAL 'redis.call(\"PUBLISH\", \"news\", ARGV[2]) return redis.call(\"RPUSH\", ARGV[1], ARGV[2])' 0 % #",
    "PUBLISH news #",
];
/// Their replies depend on other clients even if their keys do not.
const SHARED_TEMPLATES: &[&str] = &[
    "BLPOP % % % 5",
    "BLMOVE % % LEFT RIGHT 5",
    "BLMOVE % % LEFT RIGHT 5",
    "DBSIZE",
    "KEYS *",
    "SCAN 0 COUNT 3",
    "RANDOMKEY",
];

/// A script that is not cached yet has another place in its batch's rounds. That is as right, but
/// would make the order depend on the delays.
pub fn load_scripts(world: &mut World) {
    for script in TEMPLATES.iter().filter_map(|template| template.split('\'').nth(1)) {
        assert!(world.call(0, 0, &[&format!("SCRIPT LOAD '{script}'")]).starts_with("$40"));
    }
}

/// With `owner`, no other client uses its keys.
pub fn requests(rng: &mut Rng, count: usize, owner: Option<usize>) -> VecDeque<Vec<u8>> {
    let templates = [TEMPLATES, if owner.is_none() { SHARED_TEMPLATES } else { &[] }].concat();
    let suffix = owner.map(|owner| owner.to_string()).unwrap_or_default();
    let mut requests = VecDeque::new();
    while requests.len() < count {
        for line in templates[rng.usize(..templates.len())].split(" ; ") {
            let fill = |word: Vec<u8>| match &word[..] {
                b"%" => format!("{}{suffix}", KEYS[rng.usize(..KEYS.len())]).into_bytes(),
                b"#" => rng.u16(..).to_string().into_bytes(),
                _ => word,
            };
            requests.push_back(encode(&words(line).into_iter().map(fill).collect::<Vec<_>>()));
        }
    }
    requests
}

/// What replaying a log gives: each command's reply, in no order, and then the shared lists. The
/// lists alone would hide a fault that a later DEL or RENAME wipes out.
pub fn replayed(mut log: &[u8]) -> (Vec<[Vec<u8>; 2]>, Vec<u8>) {
    let mut engine = Standalone::new(Dataset::new(1, 1, 1), Rules::default(), 0);
    let (mut session, mut lists) = (engine.connect(Mode::default()), Reply::default());
    let mut replies = Vec::new();
    while !log.is_empty() {
        let (rest, mut reply) = (log, Reply::default());
        let name = Value::read(&mut log).unwrap()[0].text();
        let request = &rest[..rest.len() - log.len()];
        engine.run(&mut session, request, &mut reply);
        // Several shards log a DEL key by key.
        if name != "DEL" && name != "SELECT" {
            replies.push([request.to_vec(), reply.flatten().to_vec()]);
        }
    }
    replies.sort();
    for key in KEYS {
        engine.run(&mut session, &encode(&words(&format!("LRANGE {key} 0 -1"))), &mut lists);
    }
    (replies, lists.flatten().to_vec())
}
