//! Cuts the stream from a primary into runs that a replica can apply.
//!
//! Invariant: a run holds only whole commands and whole transactions, and nothing at or after a
//! command that this server does not have.
//!
//! The engine applies a run all at once, so a command that fails there does not stop those after
//! it. Such a command most likely has options from a newer server. Therefore the first command of
//! each name and length ends its run.

use crate::{Error, printable};
use shardwell_engine::{Command, CommandTable, Flag, Group};
use shardwell_resp::{Frame, Framer, Parsed, RequestLimits, Span, parse_int, parse_request};

pub(crate) const LIMITS: RequestLimits =
    RequestLimits { max_bulk_bytes: u32::MAX as usize / 2, authenticated: true };
/// A command's arguments are found by 32-bit offsets.
const MAX_COMMAND_BYTES: usize = 3 << 30;
/// After a large command or transaction, the buffer shrinks back to this.
const KEEP_BYTES: usize = 1 << 20;

/// How the errors begin that come of a key which is missing, or has been made anew since.
const MISSING: [&str; 4] = [
    "ERR no such key",
    "ERR index out of range",
    "ERR The XGROUP subcommand requires the key to exist",
    "NOGROUP",
];

/// A transaction or a SELECT: where it lies, and the database that is selected after it.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub start: u64,
    pub end: u64,
    pub db: usize,
}

pub struct Run<'a> {
    pub bytes: &'a [u8],
    /// Whether the primary has asked how far the replica has come.
    pub wants_ack: bool,
    pub(crate) marks: Vec<Mark>,
}

pub struct Upstream {
    commands: &'static CommandTable,
    databases: usize,
    /// Bytes before `start` have been handed out, and those before `scanned` have been checked.
    bytes: Vec<u8>,
    start: usize,
    scanned: usize,
    /// Follows a command that has arrived only in part.
    partial: Option<Framer>,
    is_in_transaction: bool,
    db: usize,
    /// For each command, a bit for each number of arguments that it has come with.
    seen: Vec<u64>,
    has_novelty: bool,
    wants_ack: bool,
    spans: Vec<Span>,
}

impl Upstream {
    /// `db` is the database that the stream has selected so far.
    pub fn new(commands: &'static CommandTable, databases: usize, db: usize) -> Self {
        Self {
            commands,
            databases,
            bytes: Vec::new(),
            start: 0,
            scanned: 0,
            partial: None,
            is_in_transaction: false,
            db,
            seen: vec![0; commands.all().len()],
            has_novelty: false,
            wants_ack: false,
            spans: Vec::new(),
        }
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        if self.start > 0 {
            self.bytes.drain(..self.start);
            self.bytes.shrink_to(KEEP_BYTES);
            self.scanned -= std::mem::take(&mut self.start);
        }
        self.bytes.extend_from_slice(bytes);
    }

    /// An error comes only after every run before its cause.
    pub fn next_run(&mut self) -> Result<Option<Run<'_>>, Error> {
        let (start, mut marks) = (self.start, Vec::new());
        loop {
            let db = self.db;
            let len = match self.check_next() {
                Ok(Some(len)) => len,
                Err(error) if self.start == start => return Err(error),
                _ => break,
            };
            self.scanned += len;
            if self.is_in_transaction {
                continue;
            }
            if self.scanned - self.start > len || self.db != db {
                let (from, to) = (self.start - start, self.scanned - start);
                marks.push(Mark { start: from as u64, end: to as u64, db: self.db });
            }
            self.start = self.scanned;
            if std::mem::take(&mut self.has_novelty) {
                break;
            }
        }
        let bytes = &self.bytes[start..self.start];
        Ok((!bytes.is_empty()).then(|| Run {
            bytes,
            wants_ack: std::mem::take(&mut self.wants_ack),
            marks,
        }))
    }

    /// The length of the command at `scanned`, once it is whole. An error changes nothing.
    fn check_next(&mut self) -> Result<Option<usize>, Error> {
        let rest = &self.bytes[self.scanned..];
        let rest = &rest[..rest.len().min(MAX_COMMAND_BYTES)];
        if let Some(framer) = &mut self.partial
            && framer.advance(rest, LIMITS)?.is_none()
        {
            let too_long = || Error::Protocol("a command is longer than 3 GiB".into());
            return if rest.len() < MAX_COMMAND_BYTES { Ok(None) } else { Err(too_long()) };
        }
        self.partial = None;
        self.spans.clear();
        let len = match parse_request(rest, 0, LIMITS, &mut self.spans)? {
            Parsed::Array { end } => end,
            Parsed::Inline { line, end } if rest[line.clone()].trim_ascii().is_empty() => end,
            Parsed::Inline { line, .. } => {
                return Err(Error::Protocol(format!(
                    "'{}' is not a command",
                    printable(&rest[line])
                )));
            }
            Parsed::Incomplete => {
                self.partial = Some(Framer::default());
                return Ok(None);
            }
        };
        let Some(name) = self.spans.first().map(|span| span.of(rest)) else { return Ok(Some(len)) };
        let refuse =
            |cause: &str| Error::Inapplicable { command: printable(name), cause: cause.into() };
        if name.eq_ignore_ascii_case(b"replconf") {
            self.wants_ack = true;
            return Ok(Some(len));
        }
        let command = self.commands.find_full(name).ok_or_else(|| refuse("unknown command"))?;
        if !command.takes(self.spans.len()) {
            return Err(refuse("wrong number of arguments"));
        }
        match (command.name, self.is_in_transaction) {
            _ if changes_data(command) => {}
            ("ping", _) => {}
            ("multi", false) => self.is_in_transaction = true,
            ("exec", true) => self.is_in_transaction = false,
            ("select", _) => {
                let db = parse_int(self.spans[1].of(rest)).and_then(|db| usize::try_from(db).ok());
                let db = db.filter(|db| *db < self.databases);
                self.db = db.ok_or_else(|| refuse("no such database: raise 'databases'"))?;
            }
            _ => return Err(refuse("it has no place in a replication stream")),
        }
        let (seen, shape) = (&mut self.seen[command.id], 1 << self.spans.len().min(63));
        self.has_novelty |= *seen & shape == 0;
        *seen |= shape;
        Ok(Some(len))
    }
}

fn changes_data(command: &Command) -> bool {
    command.has(Flag::Write)
        || command.has(Flag::MayReplicate)
        || command.group == Group::Scripting
        || command.subcommands.iter().any(|subcommand| subcommand.has(Flag::Write))
}

impl Run<'_> {
    /// Looks for an error among the RESP2 replies to the run's commands. A replica that evicts keys
    /// by itself `may_lack_keys`, and then an error that says so is none.
    pub fn check(&self, mut replies: &[u8], may_lack_keys: bool) -> Result<(), Error> {
        if memchr::memchr(b'-', replies).is_none() {
            return Ok(());
        }
        let (mut answered, mut frames_left) = (0, 1);
        while let Ok(Some(frame)) = Frame::parse(&mut replies) {
            match frame {
                Frame::Error(cause)
                    if may_lack_keys
                        && MISSING.iter().any(|it| cause.starts_with(it.as_bytes())) => {}
                Frame::Error(cause) => {
                    let command = printable(self.names().nth(answered).unwrap_or_default());
                    return Err(Error::Inapplicable { command, cause: printable(cause) });
                }
                Frame::Array(len) => frames_left += len,
                _ => {}
            }
            frames_left -= 1;
            if frames_left == 0 {
                (answered, frames_left) = (answered + 1, 1);
            }
        }
        Ok(())
    }

    fn names(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = self.bytes;
        let requests = std::iter::from_fn(move || {
            let mut spans = Vec::new();
            let (Parsed::Array { end } | Parsed::Inline { end, .. }) =
                parse_request(rest, 0, LIMITS, &mut spans).ok()?
            else {
                return None;
            };
            let request = rest.split_off(..end)?;
            Some(spans.first().map(|name| name.of(request)))
        });
        requests.flatten()
    }
}
