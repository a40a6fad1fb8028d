//! Runs transcripts against an engine with four shards and a clock that the test moves.

use shardwell_engine::{
    Compression, Dataset, Engine, Executor, Is, Mode, Placement, Reach, Rules, Session, Standalone,
};
use shardwell_resp::{Frame, Reply, write_command};
use std::collections::BTreeMap;
use std::time::Duration;

pub const START_MS: i64 = 1_700_000_000_000;

/// With this variable set, every value is compressed after each command.
pub const FORCE_COMPRESSION: &str = "FORCE_COMPRESSION";

fn rules() -> Rules {
    match std::env::var_os(FORCE_COMPRESSION) {
        Some(_) => Rules { compression: Compression::Forced, ..Rules::default() },
        None => Rules::default(),
    }
}

pub struct Cli {
    standalone: Standalone,
    sessions: BTreeMap<String, Session>,
    mode: Mode,
}

impl Cli {
    pub fn new() -> Self {
        let rules = Rules { logging: true, ..rules() };
        Self {
            standalone: Standalone::new(Dataset::new(4, 16, 1), rules, START_MS),
            sessions: BTreeMap::new(),
            mode: Mode::default(),
        }
    }

    /// Its clients start in `mode`.
    pub fn cluster_node(mode: Mode) -> Self {
        let dataset = Dataset::with_placement(4, 1, 1, Placement::Slot);
        Self { standalone: Standalone::new(dataset, rules(), START_MS), mode, ..Self::new() }
    }

    /// Its clients speak RESP3.
    pub fn resp3() -> Self {
        Self { mode: Mode::default().with(Is::Resp3, true), ..Self::new() }
    }

    /// Its clients are treated as a primary or a log is.
    pub fn replaying() -> Self {
        Self { mode: Mode::default().with(Is::Primary, true), ..Self::new() }
    }

    /// Checks a transcript. `> COMMAND` is sent by the default client, and `name> COMMAND` by
    /// another; with no command, the client only collects what has arrived. The lines that follow
    /// are its replies, one a line: `OK`, `(error) ERR ...`, `(integer) 1`, `"text"`, `(nil)`,
    /// `(double) 1.5`, `[array]`, `{key: value}`, `~[set]`, `>[push]`, and in RESP2 `(nil array)`.
    /// A trailing `...` stands for the rest of a line.
    #[track_caller]
    pub fn check(&mut self, transcript: &str) {
        let mut lines =
            transcript.lines().map(str::trim).filter(|line| !line.is_empty()).peekable();
        while let Some(line) = lines.next() {
            let (client, command) = prompt(line).unwrap_or_else(|| panic!("not a command: {line}"));
            let expected: Vec<_> =
                std::iter::from_fn(|| lines.next_if(|line| prompt(line).is_none())).collect();
            let actual = self.send(client, format!("{command}\n").as_bytes());
            let agrees = |(actual, expected): (&String, &&str)| {
                expected
                    .strip_suffix("...")
                    .map_or(actual == expected, |start| actual.starts_with(start))
            };
            assert!(
                actual.len() == expected.len() && actual.iter().zip(&expected).all(agrees),
                "{line}\n     got: {}\nexpected: {}",
                actual.join("\n"),
                expected.join("\n")
            );
        }
    }

    /// The default client's reply to an inline command, as a transcript spells it.
    pub fn call(&mut self, command: impl AsRef<str>) -> String {
        self.send("", format!("{}\n", command.as_ref()).as_bytes()).join("\n")
    }

    /// The RESP reply to a command with any bytes in it.
    pub fn raw(&mut self, args: &[&[u8]]) -> Vec<u8> {
        let mut request = Vec::new();
        write_command(&mut request, args);
        self.exchange("", &request)
    }

    pub fn engine(&self) -> &Engine {
        self.standalone.engine()
    }

    pub fn advance(&mut self, time: Duration) {
        *self.standalone.now_ms() += time.as_millis() as i64;
    }

    pub fn configure(&mut self, change: impl FnOnce(&mut Rules) + Send + 'static) {
        self.standalone.task(Reach::Barrier, |db| db.change_rules(change));
    }

    pub fn task<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Executor) -> T + Send + 'static,
    ) -> T {
        self.standalone.task(Reach::Everything, work)
    }

    /// Lets every shard finish its background work.
    pub fn upkeep(&mut self) {
        for shard in 0..4 {
            while self.standalone.task(Reach::Shard(shard), |db| db.upkeep(1)) {}
        }
    }

    /// Times out a client's blocked command.
    pub fn time_out(&mut self, client: &str) {
        let client = self.sessions[client].client().clone();
        assert!(self.task(move |db| db.unblock(&client, None)), "the client is not blocked");
    }

    pub fn disconnect(&mut self, client: &str) {
        if let Some(task) = self.sessions.remove(client).unwrap().close(self.standalone.engine()) {
            self.task(task);
        }
    }

    /// What has been logged since the last call: a line for each command, SELECT left out.
    pub fn effects(&mut self) -> Vec<String> {
        let commands = show_all(&self.standalone.take_effects())
            .into_iter()
            .filter(|line| !line.starts_with("[\"SELECT\""));
        commands.map(|line| line[2..line.len() - 2].replace("\", \"", " ")).collect()
    }

    /// A new engine, at the same time, that has replayed what was logged since the last call.
    pub fn replica(&mut self) -> Self {
        let mut replica = Self::replaying();
        *replica.standalone.now_ms() = *self.standalone.now_ms();
        let replies = replica.send("log", &self.standalone.take_effects());
        assert!(!replies.iter().any(|reply| reply.starts_with("(error)")), "{replies:?}");
        Self { mode: self.mode, ..replica }
    }

    fn send(&mut self, client: &str, request: &[u8]) -> Vec<String> {
        show_all(&self.exchange(client, request))
    }

    fn exchange(&mut self, client: &str, request: &[u8]) -> Vec<u8> {
        let session = self
            .sessions
            .entry(client.into())
            .or_insert_with(|| self.standalone.connect(self.mode));
        let mut reply = Reply::default();
        self.standalone.run(session, request, &mut reply);
        reply.flatten().to_vec()
    }
}

fn prompt(line: &str) -> Option<(&str, &str)> {
    let (client, command) = line.split_once('>')?;
    (client.bytes().all(|byte| byte.is_ascii_lowercase()) && !command.starts_with('['))
        .then_some((client, command))
}

fn show_all(mut bytes: &[u8]) -> Vec<String> {
    std::iter::from_fn(|| (!bytes.is_empty()).then(|| show(&mut bytes))).collect()
}

fn show(bytes: &mut &[u8]) -> String {
    let is_null_array = bytes.starts_with(b"*-1");
    let frame = Frame::parse(bytes).unwrap().expect("a whole reply");
    let mut list = |count| (0..count).map(|_| show(bytes)).collect::<Vec<_>>();
    let text = String::from_utf8_lossy;
    match frame {
        Frame::Status(status) => text(status).into(),
        Frame::Error(error) => format!("(error) {}", text(error)),
        Frame::Int(int) => format!("(integer) {int}"),
        Frame::Bulk(bytes) | Frame::Verbatim { text: bytes, .. } => {
            format!("\"{}\"", bytes.escape_ascii())
        }
        Frame::Null if is_null_array => "(nil array)".into(),
        Frame::Null => "(nil)".into(),
        Frame::Bool(value) => format!("({value})"),
        Frame::Double(value) => format!("(double) {value}"),
        Frame::BigNumber(digits) => format!("(big number) {}", text(digits)),
        Frame::Array(count) => format!("[{}]", list(count).join(", ")),
        Frame::Set(count) => format!("~[{}]", list(count).join(", ")),
        Frame::Push(count) => format!(">[{}]", list(count).join(", ")),
        Frame::Map(pairs) => format!(
            "{{{}}}",
            list(pairs * 2).chunks(2).map(|pair| pair.join(": ")).collect::<Vec<_>>().join(", ")
        ),
    }
}
