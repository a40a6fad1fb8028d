use crate::cli::Cli;
use shardwell_engine::{SavedKey, SnapshotSink};
use std::sync::mpsc;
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
    cli.task(|db| db.begin_snapshot(sinks));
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
