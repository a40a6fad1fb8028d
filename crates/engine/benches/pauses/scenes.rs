//! Puts one large value through everything that could hold up other clients, a step at a time.
//!
//! A step is a batch of commands or a slice of background work. The benchmark times the steps, and
//! a behaviour test counts their work.

use shardwell_engine::rdb::{Output, Place, write_value};
use shardwell_engine::{
    BlockingWorker, Call, Client, Clock, CommandTable, Commit, Dataset, Engine, Executor, Host,
    Measured, Mode, Policy, Reach, Rules, SavedKey, Session, Sink, SnapshotSink, Unrestricted,
    command_table,
};
use shardwell_resp::{Reply, write_command};
use std::sync::{LazyLock, mpsc};
use std::time::Instant;

static COMMANDS: LazyLock<CommandTable> = LazyLock::new(command_table);

pub const EVENTS: [&str; 5] = ["Growth", "Snapshot", "Eviction", "Deletion", "Expiry"];

/// In the commands, `#` stands for an element's number, `@` for 64 times that, and `$` for a value.
pub struct Subject {
    pub name: &'static str,
    /// Runs first, then `add` for each element, and `after_batch` after each batch of those.
    setup: &'static str,
    add: &'static str,
    after_batch: &'static str,
    /// Changes an element, while a snapshot runs.
    change: &'static str,
    /// Its elements have deadlines of their own.
    is_timed: bool,
}

const fn subject(name: &'static str, add: &'static str, change: &'static str) -> Subject {
    Subject { name, setup: "PING", add, after_batch: "PING", change, is_timed: false }
}

pub const SUBJECTS: &[Subject] = &[
    Subject { is_timed: true, ..subject("keys", "SET key:# $ EX 1000", "SET key:# new KEEPTTL") },
    subject("string", "SETRANGE big @ $", "SETBIT big @ 1"),
    subject("list", "RPUSH big #$", "LMOVE big big LEFT RIGHT"),
    subject("set", "SADD big #$", "SREM big #$"),
    subject("hash", "HSET big field:# $", "HSET big field:# new"),
    Subject {
        setup: "HSET big lasting v",
        is_timed: true,
        ..subject("timed-hash", "HSETEX big EX 1000 FIELDS 1 field:# $", "HDEL big field:#")
    },
    subject("array", "ARSET big # #$", "ARDEL big #"),
    subject("zset", "ZADD big # #$", "ZINCRBY big 1000 #$"),
    Subject {
        setup: "XGROUP CREATE big group 0 MKSTREAM",
        after_batch: "XREADGROUP GROUP group reader STREAMS big >",
        ..subject("stream", "XADD big #-1 field $", "XACK big group #-1")
    },
];

pub struct Plan {
    pub elements: usize,
    pub value: &'static str,
    pub rules: Rules,
    /// The commands of a batch that adds elements, and of one that changes scattered elements.
    pub adds: usize,
    pub changes: usize,
    pub snapshot_slice_bytes: usize,
    pub upkeep_slice_nanos: u64,
    /// Whether a value that is to be removed is a COPY, which saves building it again.
    pub copies: bool,
    /// Rises with the work that this thread does.
    pub meter: fn() -> u64,
    /// Does what a server does off the loop, after it has freed something there.
    pub after_freeing: fn(),
}

/// By the plan's meter, the largest step of each of [`EVENTS`].
pub fn largest_steps(subject: &Subject, plan: &Plan) -> [u64; 5] {
    let mut stage = Stage::new(subject, plan);
    let copies = plan.copies && subject.add.contains("big");
    let growth = stage.largest_step(Stage::fill);
    let snapshot = stage.largest_step(Stage::save);
    if copies {
        stage.call("COPY big spare");
    }
    let eviction = stage.largest_step(Stage::evict);

    if copies {
        stage.call("COPY spare big")
    } else {
        stage.fill()
    }
    let deletion =
        stage.largest_step(|stage| stage.call(if copies { "DEL big" } else { "DEL big;FLUSHALL" }));

    if copies {
        stage.call("RENAME spare big")
    } else {
        stage.fill()
    }
    [growth, snapshot, eviction, deletion, stage.largest_step(Stage::expire)]
}

struct Stage<'a> {
    subject: &'a Subject,
    plan: &'a Plan,
    worker: BlockingWorker,
    session: Session,
    clock: StageClock,
    garbage: Garbage,
    largest: u64,
    rng: fastrand::Rng,
}

impl<'a> Stage<'a> {
    fn new(subject: &'a Subject, plan: &'a Plan) -> Self {
        let engine = Engine::new(Dataset::new(1, 1, 1), &COMMANDS, plan.rules);
        Self {
            subject,
            plan,
            worker: BlockingWorker::new(&engine),
            session: Session::new(Client::new(1, Mode::default())),
            clock: StageClock { now_ms: 1, began: Instant::now() },
            garbage: Garbage(Vec::new()),
            largest: 0,
            rng: fastrand::Rng::with_seed(1),
        }
    }

    fn fill(&mut self) {
        self.call(self.subject.setup);
        for first in (0..self.plan.elements).step_by(self.plan.adds) {
            self.batch(self.subject.add, first..first + self.plan.adds);
            self.call(self.subject.after_batch);
        }
    }

    fn save(&mut self) {
        let sink = Encoder { out: Output::new(true), half_saved: None };
        self.task(Reach::Everything, |db| db.begin_snapshot(vec![Box::new(sink)], false));
        let slice = self.plan.snapshot_slice_bytes;
        while {
            self.change(self.subject.change);
            !self.task(Reach::Shard(0), move |db| db.save_some(slice))
        } {}
    }

    fn evict(&mut self) {
        self.call("EXPIRE big 1000");
        let (policy, limit) = (self.plan.rules.policy, self.plan.rules.maxmemory);
        let evicting = if self.subject.add.contains("big") { Policy::VolatileLru } else { policy };
        self.set_limit(evicting, 1);
        self.keep_up();
        self.set_limit(policy, limit);
        assert!(self.task(Reach::Everything, |db| db.stats().evicted_keys.get()) > 0);
    }

    fn expire(&mut self) {
        if !self.subject.is_timed {
            self.call("EXPIRE big 1000");
        }
        self.clock.now_ms += 2_000_000;
        self.call("EXISTS big");
        self.keep_up();
        let left = self.task(Reach::Everything, |db| db.used_memory());
        assert!(left < 64 << 10, "{left} bytes are left of the {}", self.subject.name);
    }

    fn set_limit(&mut self, policy: Policy, bytes: usize) {
        let set = move |rules: &mut Rules| (rules.policy, rules.maxmemory) = (policy, bytes);
        self.task(Reach::Barrier, move |db| db.change_rules(set));
    }

    /// Runs the upkeep to its end, with other clients' commands in between.
    fn keep_up(&mut self) {
        let slice = self.plan.upkeep_slice_nanos;
        while self.task(Reach::Shard(0), move |db| db.upkeep(slice)) {
            self.change("EXISTS big key:#");
        }
    }

    fn change(&mut self, command: &str) {
        let numbers: Vec<_> =
            (0..self.plan.changes).map(|_| self.rng.usize(..self.plan.elements)).collect();
        self.batch(command, numbers);
    }

    /// Runs commands that semicolons separate.
    fn call(&mut self, commands: &str) {
        commands.split(';').for_each(|command| self.batch(command, [0]));
    }

    fn batch(&mut self, command: &str, numbers: impl IntoIterator<Item = usize>) {
        let (mut input, mut reply) = (Vec::new(), Reply::default());
        let command = command.replace('$', self.plan.value);
        let words: Vec<_> = command.split(' ').collect();
        for number in numbers {
            let fill_in = |word: &&'_ str| match word.split_once('#') {
                Some((start, end)) => format!("{start}{number}{end}"),
                None if *word == "@" => (64 * number).to_string(),
                None => word.to_string(),
            };
            write_command(&mut input, words.iter().map(fill_in));
        }
        let mut rest = &input[..];
        while !rest.is_empty() {
            let ran = self.step(|worker, session, host| {
                worker.run(session, rest, &mut reply, host, |_| true)
            });
            rest = &rest[ran.bytes..];
        }
        assert!(!reply.unshared().starts_with(b"-"), "{}", reply.unshared().escape_ascii());
    }

    fn task<T: Send + 'static>(
        &mut self,
        reach: Reach,
        work: impl FnOnce(&mut Executor) -> T + Send + 'static,
    ) -> T {
        let (sender, result) = mpsc::sync_channel(1);
        let task = Box::new(move |db: &mut Executor| drop(sender.send(work(db))));
        self.step(|worker, _, host| worker.run_task(reach, task, host));
        result.try_recv().expect("no other thread is in the way")
    }

    fn step<T>(
        &mut self,
        run: impl FnOnce(&mut BlockingWorker, &mut Session, &mut Host) -> T,
    ) -> T {
        let host = &mut Host { clock: &self.clock, policy: &Unrestricted, sink: &mut self.garbage };
        let before = (self.plan.meter)();
        let result = run(&mut self.worker, &mut self.session, host);
        self.largest = self.largest.max((self.plan.meter)() - before);
        // A server has another thread do this.
        if !self.garbage.0.is_empty() {
            self.garbage.0.clear();
            (self.plan.after_freeing)();
        }
        result
    }

    fn largest_step(&mut self, event: impl FnOnce(&mut Self)) -> u64 {
        self.largest = 0;
        event(self);
        self.largest
    }
}

struct StageClock {
    now_ms: i64,
    began: Instant,
}

impl Clock for StageClock {
    fn now_ms(&self) -> i64 {
        self.now_ms
    }

    fn nanos(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }
}

struct Garbage(Vec<Box<dyn Send>>);

impl Sink for Garbage {
    fn commit(&mut self, _: &Commit) -> u64 {
        0
    }

    fn dispose(&mut self, garbage: Box<dyn Send>) {
        self.0.push(garbage);
    }

    fn train(&mut self, training: shardwell_engine::Training) {
        training.run();
    }

    fn timed(&mut self, _: &Call, _: Measured) {}

    fn monitor_line(&self, _: &Call) -> Option<Vec<u8>> {
        None
    }

    fn serve_while_busy(&mut self) {}

    fn summon(&mut self, _: usize, _: usize) {}

    fn resume_planning(&mut self) {}
}

/// Encodes as a server's sink does, and throws the bytes away.
struct Encoder {
    out: Output,
    half_saved: Option<(Vec<u8>, Place)>,
}

impl SnapshotSink for Encoder {
    fn save(&mut self, SavedKey { key, value, .. }: SavedKey, budget: &mut usize) -> bool {
        let from = self.half_saved.take_if(|half| half.0 == key).map(|half| half.1);
        let start = self.out.effort();
        self.out.string(key);
        let allowed = if self.half_saved.is_none() { *budget } else { usize::MAX };
        let stopped = write_value(&mut self.out, value, from, start.saturating_add(allowed));
        *budget = budget.saturating_sub(self.out.effort() - start);
        stopped.map(|place| self.half_saved = Some((key.to_vec(), place))).is_none()
    }

    fn flush(&mut self, _: bool) {
        self.out.bytes = Vec::new();
    }
}
