//! The data that a simulation starts with, and what its clients send.

use crate::machine::NOW_MS;
use fastrand::Rng;
use shardwell_engine::{Dataset, Mode, Rules, Standalone};
use shardwell_resp::{Reply, write_command};

const KEYS: usize = 1_000_000;
const VALUE: &str = match str::from_utf8(&[b'x'; 100]) {
    Ok(value) => value,
    Err(_) => unreachable!(),
};
/// Lists come in pairs with one tag.
const TAGS: usize = 128;
const RARE_ONE_IN: usize = 50;

/// Writes one request, which may be several commands.
pub type Request = fn(&mut Rng, &mut Vec<u8>);

#[derive(Clone, Copy)]
pub struct Load {
    pub name: &'static str,
    pub usual: Request,
    /// One request in fifty is this instead.
    pub rare: Option<Request>,
    pub logging: bool,
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// The requests in a pipeline.
    depth: usize,
    pipelines: usize,
    ends_with_ping: bool,
    keys: usize,
    list_elements: usize,
}

pub struct Traffic {
    pub depth: usize,
    pub pipelines: Vec<Vec<u8>>,
}

impl Shape {
    /// For requests that each search a long list, so that a client costs next to nothing beside them.
    pub const SEARCHES: Self =
        Self { depth: 25, pipelines: 400, ends_with_ping: true, keys: 0, list_elements: 4000 };
    pub const CACHE: Self = Self {
        depth: 16,
        pipelines: KEYS / 16,
        ends_with_ping: false,
        keys: KEYS,
        list_elements: 100,
    };

    pub fn dataset(self, shards: usize) -> Dataset {
        let mut engine = Standalone::new(Dataset::new(shards, 1, 1), Rules::default(), NOW_MS);
        let (mut session, mut input) = (engine.connect(Mode::default()), Vec::new());
        (0..self.keys).for_each(|key| write_command(&mut input, ["SET", &cache_key(key), VALUE]));
        let elements: Vec<_> = (0..self.list_elements).map(|at| format!("item-{at}")).collect();
        for list in (0..TAGS).flat_map(|tag| [list_key(tag, 0), list_key(tag, 1)]) {
            write_command(&mut input, [&["RPUSH".into(), list], &elements[..]].concat());
        }
        let mut rest = &input[..];
        while !rest.is_empty() {
            let chunk = &rest[..rest.len().min(128 << 10)];
            rest = &rest[engine.run(&mut session, chunk, &mut Reply::default())..];
        }
        engine.into_dataset()
    }

    pub fn traffic(self, load: Load) -> Traffic {
        let rng = &mut Rng::with_seed(1);
        let pipeline = |_| {
            let mut bytes = Vec::new();
            for _ in 0..self.depth {
                let rare = load.rare.filter(|_| rng.usize(..RARE_ONE_IN) == 0);
                rare.unwrap_or(load.usual)(rng, &mut bytes);
            }
            if self.ends_with_ping {
                write_command(&mut bytes, ["PING"]);
            }
            bytes
        };
        Traffic { depth: self.depth, pipelines: (0..self.pipelines).map(pipeline).collect() }
    }
}

const fn only(name: &'static str, usual: Request) -> Load {
    Load { name, usual, rare: None, logging: false }
}

const fn mixed(name: &'static str, usual: Request, rare: Request) -> Load {
    Load { rare: Some(rare), ..only(name, usual) }
}

pub const SEARCH_LOADS: [Load; 10] = [
    only("plain", search),
    mixed("some-scripts", search, confined_script),
    mixed("some-watch", search, transaction),
    mixed("some-moves", search, list_move),
    mixed("some-pops", search, blocking_pop),
    mixed("some-writes", search, write_and_publish),
    mixed("some-scans", search, scan),
    mixed("some-undeclared", search, undeclared_script),
    only("all-scripts", search_by_script),
    only("all-tagged-scripts", search_pair_by_script),
];

pub const CACHE_LOADS: [Load; 7] = [
    only("get-set", get_or_set),
    Load { logging: true, ..only("get-set-logged", get_or_set) },
    mixed("with-scripts", get_or_set, confined_script),
    mixed("with-transactions", get_or_set, transaction),
    mixed("with-moves", get_or_set, list_move),
    mixed("with-all-three", get_or_set, |rng, out| {
        [confined_script, transaction, list_move][rng.usize(..3)](rng, out)
    }),
    mixed("with-undeclared", get_or_set, undeclared_script),
];

fn cache_key(number: usize) -> String {
    format!("key:{number:010}")
}

fn list_key(tag: usize, member: usize) -> String {
    format!("list:{{{tag}}}:{member}")
}

fn any_list(rng: &mut Rng) -> String {
    list_key(rng.usize(..TAGS), rng.usize(..2))
}

fn any_key(prefix: &str, rng: &mut Rng) -> String {
    format!("{prefix}:{}", rng.usize(..1000))
}

fn get_or_set(rng: &mut Rng, out: &mut Vec<u8>) {
    let key = cache_key(rng.usize(..KEYS));
    match rng.u8(..10) {
        0 => write_command(out, ["SET", &key, VALUE]),
        _ => write_command(out, ["GET", &key]),
    }
}

fn search(rng: &mut Rng, out: &mut Vec<u8>) {
    write_command(out, ["LPOS", &any_list(rng), "absent"]);
}

fn search_by_script(rng: &mut Rng, out: &mut Vec<u8>) {
    let script = "return redis.call('LPOS', KEYS[1], 'absent')";
    write_command(out, ["EVAL", script, "1", &any_list(rng)]);
}

fn search_pair_by_script(rng: &mut Rng, out: &mut Vec<u8>) {
    let script = "for _, list in ipairs(KEYS) do redis.call('LPOS', list, 'absent') end";
    let tag = rng.usize(..TAGS);
    write_command(out, ["EVAL", script, "2", &list_key(tag, 0), &list_key(tag, 1)]);
}

fn confined_script(rng: &mut Rng, out: &mut Vec<u8>) {
    let script = "local hits = redis.call('INCR', KEYS[1]) \
        if hits == 1 then redis.call('EXPIRE', KEYS[1], 60) end return hits";
    write_command(out, ["EVAL", script, "1", &any_key("limit", rng)]);
}

fn undeclared_script(rng: &mut Rng, out: &mut Vec<u8>) {
    let script = "return redis.call('INCR', 'hits:' .. ARGV[1])";
    write_command(out, ["EVAL", script, "0", &any_key("page", rng)]);
}

fn transaction(rng: &mut Rng, out: &mut Vec<u8>) {
    let account = any_key("account", rng);
    write_command(out, ["WATCH", &account]);
    write_command(out, ["MULTI"]);
    write_command(out, ["INCR", &account]);
    write_command(out, ["EXEC"]);
}

fn list_move(rng: &mut Rng, out: &mut Vec<u8>) {
    write_command(out, ["LMOVE", &any_list(rng), &any_list(rng), "LEFT", "RIGHT"]);
}

fn blocking_pop(rng: &mut Rng, out: &mut Vec<u8>) {
    let queue = any_key("jobs", rng);
    write_command(out, ["LPUSH", &queue, "job"]);
    write_command(out, ["BRPOP", &format!("urgent-{queue}"), &queue, "1"]);
}

fn write_and_publish(rng: &mut Rng, out: &mut Vec<u8>) {
    write_command(out, ["SETEX", &any_key("result", rng), "60", "done"]);
    write_command(out, ["PUBLISH", "results", "done"]);
}

fn scan(_: &mut Rng, out: &mut Vec<u8>) {
    write_command(out, ["SCAN", "0", "COUNT", "10"]);
    write_command(out, ["DBSIZE"]);
}
