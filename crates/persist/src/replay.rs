//! Runs logged commands on a dataset. Nothing expires or is evicted meanwhile: the log says when.
//!
//! Invariant: a command that fails ends the replay, with the file and offset that it came from,
//! unless only the data can be at fault. A script that keeps some of its writes out of the log
//! leaves such commands there, and they change nothing.

use crate::error::{Error, Result, WayOut};
use crate::load::{Data, LoadOptions};
use shardwell_engine::{Command, Is, Limits, Mode, Rules, Session, Standalone};
use shardwell_resp::{Frame, Parsed, Reply, RequestLimits, Span, parse_request};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

pub const UNLIMITED: RequestLimits =
    RequestLimits { max_bulk_bytes: u32::MAX as usize, authenticated: true };
/// Commands run in batches of about this size, which lets the engine prefetch their keys.
const BATCH_BYTES: usize = 48 << 10;
const SELECT: &[u8] = b"*2\r\n$6\r\nSELECT\r\n";

/// The starts of errors that blame the data, and cannot mean an option that Shardwell lacks.
const DATA_ERRORS: [&str; 6] =
    ["WRONGTYPE", "NOGROUP", "BUSYGROUP", "BUSYKEY", "ERR no such key", "ERR index out of range"];

/// Who wrote a log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Own,
    Redis,
}

pub struct Replay {
    standalone: Standalone,
    session: Session,
    commands: Vec<u8>,
    /// Where each run of `commands` starts, with its file and its offset in that.
    origins: Vec<(usize, Arc<Path>, u64)>,
    replies: Reply,
    /// Whether some database other than the first may be selected.
    has_selected: bool,
    origin: Origin,
    skipped: u64,
}

impl Replay {
    pub fn new(data: Data, options: &LoadOptions, origin: Origin) -> Result<Self> {
        // What was once accepted must load, whatever the limit is today.
        let limits = Limits { proto_max_bulk_len: UNLIMITED.max_bulk_bytes, ..options.limits };
        let rules = Rules { limits, policy: options.policy, ..Rules::default() };
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64);
        let mut standalone = Standalone::new(data.dataset, rules, now_ms);
        let libraries = data.libraries;
        standalone.engine().scripts.replace_libraries(&libraries).map_err(Error::Library)?;
        Ok(Self {
            session: standalone.connect(Mode::default().with(Is::Primary, true)),
            standalone,
            commands: Vec::new(),
            origins: Vec::new(),
            replies: Reply::new(false),
            has_selected: false,
            origin,
            skipped: 0,
        })
    }

    /// Adds a record of our own log: commands in database 0, unless the first is a SELECT.
    pub fn add_record(&mut self, commands: &[u8], path: &Arc<Path>, offset: u64) -> Result<()> {
        let selects = commands.starts_with(SELECT);
        if std::mem::replace(&mut self.has_selected, selects) && !selects {
            self.add(&[SELECT, b"$1\r\n0\r\n"].concat(), path, offset)?;
        }
        self.add(commands, path, offset)
    }

    /// Adds whole commands. An error may concern earlier ones.
    pub fn add(&mut self, commands: &[u8], path: &Arc<Path>, offset: u64) -> Result<()> {
        self.origins.push((self.commands.len(), path.clone(), offset));
        self.commands.extend_from_slice(commands);
        if self.commands.len() < BATCH_BYTES { Ok(()) } else { self.run() }
    }

    pub fn finish(mut self) -> Result<Data> {
        self.run()?;
        if self.skipped > 1 {
            log::warn!("{} logged commands did not fit the data, and were skipped", self.skipped);
        }
        let libraries = self.standalone.engine().scripts.libraries();
        Ok(Data { dataset: self.standalone.into_dataset(), libraries })
    }

    fn run(&mut self) -> Result<()> {
        self.replies.clear(BATCH_BYTES);
        let used = self.standalone.run(&mut self.session, &self.commands, &mut self.replies);
        let (answered, errors) = find_errors(self.replies.flatten());
        let mut cursor = Cursor::default();
        for (index, cause) in errors {
            cursor.seek(&self.commands, index);
            let name = cursor.spans.first().map_or(&[][..], |span| span.of(&self.commands));
            if !self.blames_data(name, &cause) {
                return Err(self.blame(&cursor, &cause));
            } else if self.skipped == 0 {
                log::warn!("Skipping a command: {}", self.blame(&cursor, &cause).summary());
            }
            self.skipped += 1;
        }
        let is_stuck = !self.session.is_idle() || self.session.client().queued_commands().is_some();
        if used < self.commands.len() || is_stuck {
            cursor.seek(&self.commands, answered);
            return Err(self.blame(&cursor, "it has no place in a log"));
        }
        self.commands.clear();
        self.origins.clear();
        Ok(())
    }

    /// What our own log does to a key was accepted once, so its words are beyond doubt.
    fn blames_data(&self, name: &[u8], cause: &str) -> bool {
        let command = self.standalone.engine().commands.find(name);
        let has_keys = |command: &Command| {
            !command.keys.is_empty() || command.subcommands.iter().any(|sub| !sub.keys.is_empty())
        };
        match self.origin {
            Origin::Own => command.is_some_and(has_keys) && !needs_databases(cause),
            Origin::Redis => DATA_ERRORS.iter().any(|start| cause.starts_with(start)),
        }
    }

    fn blame(&self, command: &Cursor, cause: &str) -> Error {
        let words = command.spans.iter().take(2).map(|span| span.of(&self.commands));
        let words: Vec<_> =
            words.map(|word| word[..word.len().min(200)].escape_ascii().to_string()).collect();
        let origin = self.origins.partition_point(|(from, ..)| *from <= command.start);
        let (_, path, offset) = &self.origins[origin - 1];
        let way_out = match self.origin {
            _ if needs_databases(cause) => WayOut::MoreDatabases,
            Origin::Own => WayOut::Restore,
            Origin::Redis => WayOut::RemoveAtSource,
        };
        Error::at(path, *offset, format!("cannot replay \"{}\": {cause}", words.join(" ")), way_out)
    }
}

fn needs_databases(cause: &str) -> bool {
    cause.ends_with("DB index is out of range")
}

/// One command among many.
#[derive(Default)]
struct Cursor {
    index: usize,
    start: usize,
    spans: Vec<Span>,
}

impl Cursor {
    /// Goes forward to the command with this index, or to whatever is in its way.
    fn seek(&mut self, commands: &[u8], index: usize) {
        loop {
            self.spans.clear();
            match parse_request(commands, self.start, UNLIMITED, &mut self.spans) {
                Ok(Parsed::Array { end }) if self.index < index => {
                    (self.index, self.start) = (self.index + 1, end);
                }
                _ => return,
            }
        }
    }
}

/// The number of replies, and each error with the index of the reply that it is in.
fn find_errors(mut replies: &[u8]) -> (usize, Vec<(usize, String)>) {
    let (mut count, mut elements_left, mut errors) = (0, 0, Vec::new());
    while let Ok(Some(frame)) = Frame::parse(&mut replies) {
        if elements_left == 0 {
            (count, elements_left) = (count + 1, 1);
        }
        elements_left -= 1;
        match frame {
            Frame::Error(text) => errors.push((count - 1, String::from_utf8_lossy(text).into())),
            Frame::Array(len) | Frame::Set(len) | Frame::Push(len) => elements_left += len,
            Frame::Map(pairs) => elements_left += 2 * pairs,
            _ => {}
        }
    }
    (count, errors)
}
