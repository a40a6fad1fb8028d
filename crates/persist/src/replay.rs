//! Runs logged commands on a dataset. Nothing expires or is evicted meanwhile: the log says when.
//!
//! Invariant: a command that fails ends the replay, with the file and offset that it came from.

use crate::error::{Error, Result, WayOut};
use crate::load::{Data, LoadOptions};
use shardwell_engine::{Is, Limits, Mode, Reach, Rules, Session, Standalone};
use shardwell_resp::{Frame, Parsed, Reply, RequestLimits, parse_request};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

pub const UNLIMITED: RequestLimits =
    RequestLimits { max_bulk_bytes: u32::MAX as usize, authenticated: true };
/// Commands run in batches of about this size, which lets the engine prefetch their keys.
const BATCH_BYTES: usize = 48 << 10;
const SELECT: &[u8] = b"*2\r\n$6\r\nSELECT\r\n";

pub struct Replay {
    standalone: Standalone,
    session: Session,
    commands: Vec<u8>,
    /// Where each run of `commands` starts, with its file and its offset in that.
    origins: Vec<(usize, Arc<Path>, u64)>,
    replies: Reply,
    /// Whether some database other than the first may be selected.
    has_selected: bool,
    way_out: WayOut,
}

impl Replay {
    /// `way_out` is the advice if a command fails.
    pub fn new(data: Data, options: &LoadOptions, way_out: WayOut) -> Result<Self> {
        // What was once accepted must load, whatever the limit is today.
        let limits = Limits { proto_max_bulk_len: UNLIMITED.max_bulk_bytes, ..options.limits };
        let rules = Rules { limits, policy: options.policy, ..Rules::default() };
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64);
        let mut standalone = Standalone::new(data.dataset, rules, now_ms);
        let libraries = data.libraries;
        standalone
            .task(Reach::Everything, move |db| db.replace_libraries(&libraries))
            .map_err(Error::Library)?;
        Ok(Self {
            session: standalone.connect(Mode::default().with(Is::Primary, true)),
            standalone,
            commands: Vec::new(),
            origins: Vec::new(),
            replies: Reply::new(false),
            has_selected: false,
            way_out,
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
        let libraries = self.standalone.task(Reach::Everything, |db| db.libraries());
        Ok(Data { dataset: self.standalone.into_dataset(), libraries })
    }

    fn run(&mut self) -> Result<()> {
        self.replies.clear(BATCH_BYTES);
        let used = self.standalone.run(&mut self.session, &self.commands, &mut self.replies);
        let (answered, error) = count_until_error(self.replies.flatten());
        let is_stuck = !self.session.is_idle() || self.session.client().queued_commands().is_some();
        if error.is_some() || used < self.commands.len() || is_stuck {
            return Err(
                self.blame(answered, error.as_deref().unwrap_or("it has no place in a log"))
            );
        }
        self.commands.clear();
        self.origins.clear();
        Ok(())
    }

    fn blame(&self, index: usize, cause: &str) -> Error {
        let (mut start, mut spans) = (0, Vec::new());
        for place in 0..=index {
            spans.clear();
            match parse_request(&self.commands, start, UNLIMITED, &mut spans) {
                Ok(Parsed::Array { end }) if place < index => start = end,
                _ => break,
            }
        }
        let words = spans.iter().take(2).map(|span| span.of(&self.commands));
        let words: Vec<_> =
            words.map(|word| word[..word.len().min(200)].escape_ascii().to_string()).collect();
        let origin = self.origins.partition_point(|(from, ..)| *from <= start);
        let (_, path, offset) = &self.origins[origin - 1];
        let needs_databases = cause.ends_with("DB index is out of range");
        let way_out = if needs_databases { WayOut::MoreDatabases } else { self.way_out };
        Error::at(path, *offset, format!("cannot replay \"{}\": {cause}", words.join(" ")), way_out)
    }
}

/// The number of replies before the first error, and that error.
fn count_until_error(mut replies: &[u8]) -> (usize, Option<String>) {
    let (mut count, mut elements_left) = (0, 0);
    while let Ok(Some(frame)) = Frame::parse(&mut replies) {
        if elements_left == 0 {
            (count, elements_left) = (count + 1, 1);
        }
        elements_left -= 1;
        match frame {
            Frame::Error(text) => return (count - 1, Some(String::from_utf8_lossy(text).into())),
            Frame::Array(len) | Frame::Set(len) | Frame::Push(len) => elements_left += len,
            Frame::Map(pairs) => elements_left += 2 * pairs,
            _ => {}
        }
    }
    (count, None)
}
