use crate::cli::Cli;
use shardwell_engine::rdb::{Output, Place, write_value};
use shardwell_engine::{SavedKey, SnapshotSink};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

struct Lines(mpsc::Sender<String>);

impl SnapshotSink for Lines {
    fn save(
        &mut self,
        SavedKey { db, key, value, deadline }: SavedKey,
        budget: &mut usize,
    ) -> bool {
        let (key, text) = (key.escape_ascii(), value.as_string().unwrap());
        self.0.send(format!("{db} {key} {} {}", text.escape_ascii(), deadline.is_some())).unwrap();
        *budget = budget.saturating_sub(100);
        true
    }

    fn flush(&mut self, _finished: bool) {}
}

fn cut(cli: &mut Cli) -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel();
    let sinks = (0..4).map(|_| Box::new(Lines(sender.clone())) as _).collect();
    cli.task(|db| db.begin_snapshot(sinks, false));
    lines
}

fn sorted(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.collect();
    lines.sort();
    lines
}

#[test]
fn each_key_is_saved_once_as_it_was_at_the_cut_whatever_happens_meanwhile() {
    const KEYS: usize = 3000;
    for seed in 0..8 {
        let (mut cli, mut rng) = (Cli::new(), fastrand::Rng::with_seed(seed));
        for db in [1, 0] {
            cli.call(format!("SELECT {db}"));
            cli.call((0..KEYS).fold("MSET".into(), |line, n| format!("{line} k{n} {db}")));
        }
        if seed % 2 == 1 {
            let _abandoned = cut(&mut cli);
            cli.task(|db| (db.save_some(5000), db.abandon_snapshot()));
        }
        let lines = cut(&mut cli);
        while !cli.task(|db| db.save_some(2000)) {
            for _ in 0..40 {
                let (n, m) = (rng.usize(..KEYS), rng.usize(..KEYS));
                cli.call(match rng.usize(..2000) {
                    0 => "FLUSHDB".into(),
                    1..20 => "SWAPDB 0 1".into(),
                    20..200 => format!("APPEND k{n} more"),
                    200..400 => format!("EXPIRE k{n} 100"),
                    400..600 => format!("RENAME k{n} k{m}"),
                    600..800 => format!("MOVE k{n} 2"),
                    // These make tables shrink in some runs, and split in the others.
                    _ if seed < 4 => {
                        (0..9).fold("DEL".into(), |line, i| format!("{line} k{}", n + i))
                    }
                    _ => (0..9).fold("MSET".into(), |line, i| format!("{line} k{n}-{i} new")),
                });
            }
        }
        let expected = (0..2 * KEYS).map(|n| format!("{0} k{1} {0} false", n % 2, n / 2));
        assert!(sorted(lines.try_iter()) == sorted(expected), "seed {seed}");
    }
}

#[test]
fn keys_that_expired_before_the_cut_are_left_out_and_later_ones_are_not() {
    let mut cli = Cli::new();
    cli.call("SET early v PX 10");
    cli.call("SET late v PX 30");
    cli.advance(Duration::from_millis(20));
    let lines = cut(&mut cli);
    cli.advance(Duration::from_millis(20));
    cli.upkeep();
    cli.task(|db| db.save_some(usize::MAX));
    assert_eq!(sorted(lines.try_iter()), ["0 late v true"]);
}

type Encoded = BTreeMap<(usize, Vec<u8>), (Option<i64>, Vec<u8>)>;

/// Encodes each key apart, in pieces, and checks that none is large.
struct Pieces {
    keys: Arc<Mutex<Encoded>>,
    half_saved: Option<((usize, Vec<u8>), Output, Place)>,
}

impl SnapshotSink for Pieces {
    fn save(&mut self, saved: SavedKey, budget: &mut usize) -> bool {
        let name = (saved.db, saved.key.to_vec());
        let (mut out, from) = match self.half_saved.take_if(|half| half.0 == name) {
            Some((_, out, place)) => (out, Some(place)),
            None => (Output::new(false), None),
        };
        let start = out.effort();
        let allowed = if self.half_saved.is_none() { *budget } else { usize::MAX };
        let stopped = write_value(&mut out, saved.value, from, start.saturating_add(allowed));
        assert!(out.effort() - start < 30_000, "{} was saved in one go", saved.key.escape_ascii());
        *budget = budget.saturating_sub(out.effort() - start);
        let Some(place) = stopped else {
            let earlier = self.keys.lock().unwrap().insert(name, (saved.deadline, out.bytes));
            assert!(earlier.is_none(), "a key was saved twice");
            return true;
        };
        self.half_saved = Some((name, out, place));
        false
    }

    fn flush(&mut self, finished: bool) {
        assert!(!finished || self.half_saved.is_none());
    }
}

fn encode_all(cli: &mut Cli, mut between_slices: impl FnMut(&mut Cli)) -> Encoded {
    let keys = Arc::<Mutex<Encoded>>::default();
    let sinks =
        (0..4).map(|_| Box::new(Pieces { keys: keys.clone(), half_saved: None }) as _).collect();
    cli.task(|db| db.begin_snapshot(sinks, false));
    while !cli.task(|db| db.save_some(9000)) {
        between_slices(cli);
    }
    std::mem::take(&mut keys.lock().unwrap())
}

#[test]
fn large_values_are_saved_in_pieces_as_they_were_however_they_change_meanwhile() {
    const LEN: usize = 2500;
    let mut original = Cli::new();
    let all = |each: fn(usize) -> String| (0..LEN).map(each).collect::<String>();
    original.call(format!("RPUSH list {}", all(|n| format!("element-{n} "))));
    original.call(format!("SADD set {}", all(|n| format!("member-{n} "))));
    original.call(format!("ZADD zset {}", all(|n| format!("{n} member-{n} "))));
    original.call(format!("HSET hash lasting v {}", all(|n| format!("f{n} {n} "))));
    original.call(format!("HPEXPIRE hash 1000 FIELDS {LEN} {}", all(|n| format!("f{n} "))));
    for n in 1..LEN {
        original.call(format!("XADD stream {n} field value"));
    }
    original.call("XGROUP CREATE stream g 0");
    original.call("XREADGROUP GROUP g ann STREAMS stream >");
    for n in 0..200 {
        original.call(format!("SETRANGE string {} {n}", n * 1500));
    }
    let names = ["list", "set", "zset", "hash", "stream", "string"];
    let payloads = names.map(|name| {
        let reply = original.raw(&[b"DUMP", name.as_bytes()]);
        reply[reply.iter().position(|byte| *byte == b'\n').unwrap() + 1..reply.len() - 2].to_vec()
    });

    for seed in 0..6 {
        let (mut cli, mut rng) = (Cli::new(), fastrand::Rng::with_seed(seed));
        for (name, payload) in names.iter().zip(&payloads) {
            assert_eq!(cli.raw(&[b"RESTORE", name.as_bytes(), b"0", payload]), b"+OK\r\n");
            cli.call(format!("COPY {name} {name} DB 1"));
        }
        let expected = encode_all(&mut cli, |_| ());
        let saved = encode_all(&mut cli, |cli| {
            cli.advance(Duration::from_millis(100));
            for _ in 0..1 + seed {
                let (n, name) = (rng.usize(..LEN), rng.choice(names).unwrap());
                cli.call(match rng.usize(..200) {
                    0 => "FLUSHDB".into(),
                    1..4 => format!("DEL {name}"),
                    4..7 => format!("RENAME {name} other"),
                    7..20 => "SWAPDB 0 1".into(),
                    20..40 => format!("EXPIRE {name} 1000"),
                    40..55 => format!("LSET list {n} changed"),
                    55..70 => format!("SREM set member-{n}"),
                    70..85 => format!("ZINCRBY zset 99 member-{n}"),
                    85..100 => format!("HSET hash f{n} changed"),
                    100..115 => "HLEN hash".into(),
                    115..130 => format!("XDEL stream {n}"),
                    130..145 => format!("XACK stream g {n}"),
                    145..160 => format!("SETBIT string {} 1", n * 1000),
                    160..175 => format!("BITFIELD string SET i64 {} -1", n % 70 * 32_768 + 32_760),
                    175..190 => format!("SETRANGE string {} {}", n * 130, "x".repeat(5000)),
                    _ => "APPEND string more".into(),
                });
            }
        });
        assert!(saved.len() == 12 && saved == expected, "seed {seed}");
    }
}
