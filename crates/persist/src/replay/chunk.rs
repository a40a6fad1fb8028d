//! Logged commands, with where they came from, and what to make of their errors.
//!
//! Invariant: a command that fails ends the replay, with the file and offset that it came from,
//! unless only the data can be at fault. A script that keeps some of its writes out of the log
//! leaves such commands there, and they change nothing.

use crate::error::{Error, WayOut};
use crate::privacy::{error_text, user_data};
use shardwell_engine::{Command, CommandTable};
use shardwell_resp::{Frame, Parsed, RequestLimits, Span, parse_request};
use std::path::Path;
use std::sync::Arc;

pub const UNLIMITED: RequestLimits =
    RequestLimits { max_bulk_bytes: u32::MAX as usize, authenticated: true };
/// The starts of errors that blame the data, and cannot mean an option that Shardwell lacks.
const DATA_ERRORS: [&str; 6] =
    ["WRONGTYPE", "NOGROUP", "BUSYGROUP", "BUSYKEY", "ERR no such key", "ERR index out of range"];

/// Who wrote a log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Own,
    Redis,
}

#[derive(Default)]
pub struct Chunk {
    pub commands: Vec<u8>,
    /// Where each run of `commands` starts, with its file's index and its offset in that.
    places: Vec<(usize, usize, u64)>,
    files: Vec<Arc<Path>>,
}

/// A command that failed.
pub struct Failure {
    pub error: Error,
    pub is_fatal: bool,
}

impl Chunk {
    pub fn add(&mut self, commands: &[u8], path: &Arc<Path>, offset: u64) {
        let known = self.files.iter().rposition(|file| Arc::ptr_eq(file, path));
        let file = known.unwrap_or(self.files.len());
        self.files.extend(known.is_none().then(|| path.clone()));
        self.places.push((self.commands.len(), file, offset));
        self.commands.extend_from_slice(commands);
    }

    /// Finds the errors among the replies to the commands from `start` on. With `is_stuck`, the
    /// command after those that were answered has failed too.
    pub fn failures(
        &self,
        start: usize,
        replies: &[u8],
        is_stuck: bool,
        origin: Origin,
        table: &CommandTable,
    ) -> Vec<Failure> {
        let (answered, mut errors) = find_errors(replies);
        errors.extend(is_stuck.then(|| (answered, "it has no place in a log".into())));
        let mut command = Cursor { index: 0, start, spans: Vec::new() };
        let judge = |(index, cause): (usize, String)| {
            command.seek(&self.commands, index);
            let name = command.spans.first().map_or(&[][..], |span| span.of(&self.commands));
            let blames_data = match origin {
                // What our own log does to a key was accepted once, so its words are beyond doubt.
                Origin::Own => table.find(name).is_some_and(has_keys) && !needs_databases(&cause),
                Origin::Redis => DATA_ERRORS.iter().any(|start| cause.starts_with(start)),
            };
            Failure {
                error: self.blame(&command, &cause, origin),
                is_fatal: index == answered || !blames_data,
            }
        };
        errors.into_iter().map(judge).collect()
    }

    fn blame(&self, command: &Cursor, cause: &str, origin: Origin) -> Error {
        let mut words = command.spans.iter().map(|span| span.of(&self.commands));
        let name = words.next().map(|name| name[..name.len().min(200)].escape_ascii().to_string());
        let words: Vec<_> = name.into_iter().chain(words.next().map(user_data)).collect();
        let place = self.places.partition_point(|(from, ..)| *from <= command.start);
        let (_, file, offset) = self.places[place - 1];
        let way_out = match origin {
            _ if needs_databases(cause) => WayOut::MoreDatabases,
            Origin::Own => WayOut::Restore,
            Origin::Redis => WayOut::RemoveAtSource,
        };
        let cause = error_text(cause);
        let problem = format!("cannot replay \"{}\": {cause}", words.join(" "));
        Error::at(&self.files[file], offset, problem, way_out)
    }
}

fn has_keys(command: &Command) -> bool {
    !command.keys.is_empty() || command.subcommands.iter().any(has_keys)
}

fn needs_databases(cause: &str) -> bool {
    cause.ends_with("DB index is out of range")
}

/// One command among many.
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
