//! An episode: a short run of commands on two emptied servers, all decided by one seed.
//!
//! The commands run one at a time, and after each the keys that it names are compared, so that a
//! mismatch is blamed on the command that caused it. If all is well they run again as one pipeline.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use shardwell_rig::{
    CLOCK_SLACK_MS, Command, Content, Entry, Generator, Server, Value, agree, contrast, keys_of,
    show,
};

use crate::session::Session;

const LENGTH: usize = 250;

/// Each encoding threshold: its default, and a value that short episodes cross all the time.
const THRESHOLDS: [(&str, i32, i32); 10] = [
    ("hash-max-listpack-entries", 512, 4),
    ("hash-max-listpack-value", 64, 8),
    ("list-max-listpack-size", -2, 4),
    ("set-max-intset-entries", 512, 6),
    ("set-max-listpack-entries", 128, 4),
    ("set-max-listpack-value", 64, 8),
    ("zset-max-listpack-entries", 128, 4),
    ("zset-max-listpack-value", 64, 8),
    ("stream-node-max-entries", 100, 3),
    ("hll-sparse-max-bytes", 3000, 60),
];

/// Where Redis moves to a roomier encoding that the data does not need, and Shardwell does not: the
/// commands, and the two encodings afterwards. `docs/compatibility.md` lists these differences.
const NEEDLESS_CONVERSIONS: [(&[&str], &str, &str); 5] = [
    (&["SORT", "SORT_RO"], "skiplist", "listpack"),
    (
        &["HEXPIRE", "HPEXPIRE", "HEXPIREAT", "HPEXPIREAT", "HGETEX", "HSETEX"],
        "listpackex",
        "listpack",
    ),
    (&["LINSERT", "LSET"], "quicklist", "listpack"),
    (&["RENAME", "RENAMENX", "COPY"], "raw", "embstr"),
    (&["SDIFFSTORE"], "hashtable", "listpack"),
];

#[derive(Clone)]
pub struct Episode {
    resp3: bool,
    low_thresholds: bool,
    notifications: bool,
    commands: Vec<Command>,
}

pub struct Mismatch {
    /// Equal for mismatches that are likely to have one cause.
    pub kind: String,
    detail: String,
}

impl Episode {
    pub fn new(seed: u64, families: &[&str]) -> Episode {
        let mut commands = Generator::new(seed).families(families).blocking(true).batch(LENGTH);
        // Spoiling can leave a start without an end, which only Valkey takes.
        let is_of_valkey = |it: &Command| it.len() == 3 && it[0].eq_ignore_ascii_case(b"BITCOUNT");
        commands.retain(|command| families.contains(&"valkey9") || !is_of_valkey(command));
        let [resp3, low_thresholds, notifications] = [1, 2, 4].map(|bit| seed & bit != 0);
        Episode { resp3, low_thresholds, notifications, commands }
    }

    fn setup(&self) -> Vec<String> {
        let threshold = |&(name, usual, low): &(&str, i32, i32)| {
            format!("{name} {}", if self.low_thresholds { low } else { usual })
        };
        vec![
            format!("HELLO {}", if self.resp3 { 3 } else { 2 }),
            format!("CONFIG SET {}", THRESHOLDS.each_ref().map(threshold).join(" ")),
            format!("CONFIG SET notify-keyspace-events '{}'", self.event_classes()),
        ]
    }

    fn event_classes(&self) -> &str {
        if self.notifications { "EAnocT" } else { "" }
    }

    pub fn run(&self, reference: &Server, subject: &mut Server) -> Vec<Mismatch> {
        let mut found = Vec::new();
        for pipelined in [false, true] {
            let open = |server| Session::open(server, &self.setup(), self.notifications);
            let sessions = [open(reference), open(subject)];
            let mut run = Run { sessions, queued: None, blamed: String::new(), found };
            let commands = &self.commands;
            let body = || if pipelined { run.at_once(commands) } else { run.in_step(commands) };
            // The rig's client panics when a server dies, which is a mismatch like any other.
            if catch_unwind(AssertUnwindSafe(body)).is_err() {
                let log = subject.log();
                let cause = &log[log.rfind("panicked").unwrap_or(log.len())..];
                run.note("no usable reply", cause.lines().take(2).collect());
                subject.restart();
            }
            found = run.found;
            if !found.is_empty() {
                break;
            }
        }
        found
    }

    /// Drops as many commands as can go while the mismatch stays, and describes what is left.
    pub fn report(
        &self,
        mut mismatch: Mismatch,
        reference: &Server,
        subject: &mut Server,
    ) -> String {
        let mut shortest = self.clone();
        let mut width = self.commands.len();
        while width > 1 {
            width = width.div_ceil(2);
            for start in (0..shortest.commands.len()).step_by(width).rev() {
                let mut shorter = shortest.clone();
                shorter.commands.drain(start..(start + width).min(shortest.commands.len()));
                let found = shorter.run(reference, subject);
                if let Some(same) = found.into_iter().find(|found| found.kind == mismatch.kind) {
                    (shortest, mismatch) = (shorter, same);
                }
            }
        }
        let line = |command| format!("  > {:.300}\n", show(command));
        format!(
            "{} (RESP{}, {} thresholds)\n{}  {}\n",
            mismatch.kind,
            if self.resp3 { 3 } else { 2 },
            if self.low_thresholds { "low" } else { "default" },
            shortest.commands.iter().map(line).collect::<String>(),
            mismatch.detail,
        )
    }
}

struct Run<'a> {
    /// Redis, then the server under test.
    sessions: [Session; 2],
    /// The commands of the open transaction.
    queued: Option<Vec<&'a Command>>,
    /// The name of the command being judged.
    blamed: String,
    found: Vec<Mismatch>,
}

impl<'a> Run<'a> {
    fn both<T>(&mut self, ask: impl FnMut(&mut Session) -> T) -> [T; 2] {
        self.sessions.each_mut().map(ask)
    }

    fn note(&mut self, what: &str, detail: String) {
        self.found.push(Mismatch { kind: format!("{}: {what}", self.blamed), detail });
    }

    /// Notes a mismatch unless `same`, which it returns.
    fn expect<T: Debug>(&mut self, same: bool, what: &str, [redis, ours]: &[T; 2]) -> bool {
        if !same {
            let (redis, ours) = contrast(redis, ours);
            self.note(what, format!("redis: {redis}\n  ours:  {ours}"));
        }
        same
    }

    fn in_step(&mut self, commands: &'a [Command]) {
        let mut unchecked = Vec::new();
        for command in commands {
            self.blame(command);
            let replies = self.both(|session| session.run(command).expect("no reply"));
            let agreed = self.judge(command, &replies);
            unchecked.push(command);
            if self.queued.is_some() {
                if agreed {
                    continue;
                }
                return;
            }
            if agreed {
                self.judge_chance(command, &replies);
            }
            // Once the data differs, every later mismatch could be a mere consequence.
            if !self.keys_match(&std::mem::take(&mut unchecked)) {
                return;
            }
            let events = self.both(Session::events);
            self.expect(!agreed || events[0] == events[1], "notifications", &events);
        }
        self.compare_content();
    }

    fn at_once(&mut self, commands: &'a [Command]) {
        self.blamed = "pipeline".into();
        // Nothing makes up for needless conversions here, so encodings are not asked for.
        let commands = Vec::from_iter(
            commands.iter().filter(|command| !command[0].eq_ignore_ascii_case(b"OBJECT")),
        );
        let [redis, ours] = self.both(|session| session.pipeline(&commands).expect("no reply"));
        for (command, replies) in commands.into_iter().zip(redis.into_iter().zip(ours)) {
            if !self.judge(command, &replies.into()) {
                return self.found.iter_mut().for_each(|found| found.kind += " in a pipeline");
            }
        }
        self.compare_content();
    }

    fn blame(&mut self, command: &Command) {
        self.blamed = String::from_utf8_lossy(&command[0]).to_uppercase();
    }

    fn judge(&mut self, command: &'a Command, replies: &[Value; 2]) -> bool {
        self.blame(command);
        let [redis, ours] = replies;
        match (self.blamed.as_str(), &mut self.queued) {
            ("MULTI", None) => self.queued = Some(Vec::new()),
            (_, Some(queued)) if *redis == "QUEUED" => queued.push(command),
            ("EXEC" | "DISCARD", Some(_)) => {
                let queued = self.queued.take().unwrap_or_default();
                if let (Value::Array(redis), Value::Array(ours)) = (redis, ours)
                    && redis.len() == ours.len()
                {
                    let pairs = redis.iter().cloned().zip(ours.iter().cloned());
                    let mut results = queued.into_iter().zip(pairs);
                    let agreed = results.all(|(command, pair)| self.judge(command, &pair.into()));
                    self.blame(command);
                    return agreed;
                }
            }
            _ => {}
        }
        let what = match (redis, ours) {
            (Value::Error(message), _) | (_, Value::Error(message)) => format!("{message:.24}"),
            _ => "reply".into(),
        };
        self.expect(agree(command, redis, ours), &what, replies)
    }

    /// Checks the content that [`agree`] leaves free, by what it must satisfy.
    fn judge_chance(&mut self, command: &Command, replies: &[Value; 2]) {
        let ours = &replies[1];
        if ours.is_error("") || ours.is_null() {
            return;
        }
        let [redis, subject] = &mut self.sessions;
        let test = match self.blamed.as_str() {
            "DUMP" => {
                let restored = [(redis, ours), (subject, &replies[0])].map(restore_and_read);
                self.expect(restored[0] == restored[1], "payloads, swapped", &restored);
                return;
            }
            "SRANDMEMBER" => "SISMEMBER",
            "HRANDFIELD" => "HEXISTS",
            "ZRANDMEMBER" => "ZSCORE",
            _ => return,
        };
        let picks = ours.as_items().unwrap_or(std::slice::from_ref(ours));
        let names: Vec<_> = match picks {
            [Value::Array(_), ..] => picks.iter().map(|pair| &pair[0]).collect(),
            _ => picks.iter().step_by(if command.len() > 3 { 2 } else { 1 }).collect(),
        };
        let all_members = names.iter().all(|name| {
            let found = redis.client.command(&[test.as_bytes(), &command[1], name.bytes()]);
            !found.is_null() && found != 0
        });
        let may_repeat = command.get(2).is_some_and(|count| count.starts_with(b"-"));
        let distinct = BTreeSet::from_iter(&names).len() == names.len();
        self.expect(all_members && (may_repeat || distinct), "impossible choice", replies);
    }

    fn keys_match(&mut self, commands: &[&Command]) -> bool {
        let keys = BTreeSet::from_iter(commands.iter().flat_map(|command| keys_of(command)));
        let keys = Vec::from_iter(keys);
        let [redis, ours] = self.both(|session| Entry::read_all(&mut session.client, &keys));
        keys.iter().zip(redis.into_iter().zip(ours)).all(|(key, (redis, ours))| {
            let layouts = self.both(|session| session.layout(key, &redis.kind));
            let named = |entry| (key.escape_ascii().to_string(), entry);
            let same = redis.matches(&ours, CLOCK_SLACK_MS);
            if same && is_needless_conversion(commands, &layouts) {
                // The encodings would stay apart, so the key goes.
                self.both(|session| session.client.command(&[b"DEL", *key]));
                return true;
            }
            self.expect(same, "data afterwards", &[redis, ours].map(named))
                && self.expect(layouts[0] == layouts[1], "encoding afterwards", &layouts)
        })
    }

    fn compare_content(&mut self) {
        self.blamed = "at the end".into();
        self.both(|session| session.client.pipeline(["DISCARD", "DEL tmp"]));
        let [redis, ours] = self.both(|session| Content::read(&mut session.client));
        if let Some(difference) = redis.differences_beyond(&ours, CLOCK_SLACK_MS).pop() {
            self.note("data", difference);
        }
    }
}

fn is_needless_conversion(commands: &[&Command], [redis, ours]: &[Vec<Value>; 2]) -> bool {
    let ran = |name: &&str| {
        commands.iter().any(|command| command[0].eq_ignore_ascii_case(name.as_bytes()))
    };
    let mut known = NEEDLESS_CONVERSIONS.iter();
    known.any(|(names, roomy, compact)| {
        redis[0] == *roomy && ours[0] == *compact && names.iter().any(ran)
    })
}

fn restore_and_read((session, payload): (&mut Session, &Value)) -> (Value, Vec<Entry>) {
    let client = &mut session.client;
    let reply = client.command(&[&b"RESTORE"[..], b"restored", b"0", payload.bytes()]);
    let mut entries = Entry::read_all(client, &[b"restored"]);
    client.must("DEL restored");
    // Fields' deadlines came from different clocks.
    entries[0].deadlines.iter_mut().for_each(|deadline| *deadline = deadline.signum());
    (reply, entries)
}
