//! The stream that made a server's data: its ids, its offset and its backlog.
//!
//! Invariant: the stream ends between two commands and outside any transaction, and the data is
//! what the stream up to there makes. So a snapshot, or a promotion, may happen after any commit.

use crate::backlog::Backlog;
use crate::id::StreamId;
use crate::upstream::{Mark, Run};
use shardwell_resp::write_command;
use std::collections::VecDeque;

const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";
const PING: &[u8] = b"*1\r\n$4\r\nPING\r\n";
const GETACK: &[u8] = b"*3\r\n$8\r\nREPLCONF\r\n$6\r\nGETACK\r\n$1\r\n*\r\n";

/// A place in a stream, after `offset` bytes. PSYNC names it by the next byte, counting from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub id: StreamId,
    pub offset: u64,
}

/// Where a snapshot lies in the stream, and the database that the stream has selected there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub point: Point,
    pub db: usize,
}

/// The auxiliary fields of an RDB file: names and values.
pub type Fields = Vec<(Vec<u8>, Vec<u8>)>;

impl Cut {
    const DB_FIELD: &str = "repl-stream-db";
    const ID_FIELD: &str = "repl-id";
    const OFFSET_FIELD: &str = "repl-offset";

    /// The fields that its RDB file carries.
    pub(crate) fn fields(&self) -> Fields {
        let fields = [
            (Self::DB_FIELD, self.db.to_string()),
            (Self::ID_FIELD, self.point.id.to_string()),
            (Self::OFFSET_FIELD, self.point.offset.to_string()),
        ];
        fields.map(|(name, value)| (name.into(), value.into())).into()
    }

    /// The place of a snapshot that a primary has announced at `point`.
    pub fn at(point: Point, fields: &Fields) -> Self {
        Self { point, db: number(fields, Self::DB_FIELD).unwrap_or(0) }
    }

    /// The place of a saved snapshot, if it says.
    pub fn from_fields(fields: &Fields) -> Option<Self> {
        let id = StreamId::parse(field(fields, Self::ID_FIELD)?)?;
        let point = Point { id, offset: number(fields, Self::OFFSET_FIELD)? };
        Some(Self { point, db: number(fields, Self::DB_FIELD)? })
    }
}

fn field<'a>(fields: &'a Fields, wanted: &str) -> Option<&'a [u8]> {
    fields.iter().find(|(name, _)| name == wanted.as_bytes()).map(|(_, value)| &**value)
}

fn number<T: TryFrom<i64>>(fields: &Fields, wanted: &str) -> Option<T> {
    shardwell_resp::parse_int(field(fields, wanted)?)?.try_into().ok()
}

/// One command for the stream, in RESP. Neighbours of the same `unit` are applied together.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub db: usize,
    pub command: &'a [u8],
    pub unit: u32,
}

pub struct History {
    id: StreamId,
    /// Where this stream branched off another, which replicas may still know it by.
    origin: Option<Point>,
    /// Without one, nothing is recorded, and the offset stays at `stopped_at`.
    backlog: Option<Backlog>,
    stopped_at: u64,
    last_change: u64,
    db: usize,
    /// Whether the next change must select its database, even if that is `db`.
    must_select: bool,
    /// On a replica: the transactions and SELECTs on their way through the engine, and the bytes of
    /// a transaction whose EXEC has not run yet.
    marks: VecDeque<Mark>,
    held: Vec<u8>,
}

impl History {
    pub fn new(id: StreamId) -> Self {
        Self {
            id,
            origin: None,
            backlog: None,
            stopped_at: 0,
            last_change: 0,
            db: 0,
            must_select: true,
            marks: VecDeque::new(),
            held: Vec::new(),
        }
    }

    /// A replica's history, after it has loaded its primary's snapshot.
    pub fn from_cut(Cut { point, db }: Cut) -> Self {
        let backlog = Some(Backlog::starting_at(point.offset));
        Self { backlog, db, last_change: point.offset, ..Self::new(point.id) }
    }

    pub fn end(&self) -> Point {
        Point { id: self.id, offset: self.backlog.as_ref().map_or(self.stopped_at, Backlog::end) }
    }

    pub fn origin(&self) -> Option<Point> {
        self.origin
    }

    pub fn backlog(&self) -> Option<&Backlog> {
        self.backlog.as_ref()
    }

    /// A replica that has come this far has all the data: only pings and requests follow.
    pub fn last_change(&self) -> u64 {
        self.last_change
    }

    /// Starts recording. Changes have gone unrecorded, so the stream needs a new id.
    pub fn start(&mut self, id: StreamId) {
        *self = Self::from_cut(Cut { point: Point { id, ..self.end() }, db: 0 });
    }

    /// Stops recording. No replica can resume from any earlier point after this.
    pub fn stop(&mut self, id: StreamId) {
        *self = Self { stopped_at: self.end().offset, ..Self::new(id) };
    }

    /// Goes on under a new id, after a promotion. The old id stays good up to here.
    pub fn branch(&mut self, id: StreamId) {
        (self.origin, self.id, self.must_select) = (Some(self.end()), id, true);
        self.forget_unapplied();
    }

    /// The place of a snapshot that is taken now.
    pub fn cut(&mut self) -> Cut {
        // Tools that read the stream do not look for the database in the snapshot.
        self.must_select = true;
        self.place()
    }

    pub(crate) fn place(&self) -> Cut {
        Cut { point: self.end(), db: self.db }
    }

    /// Whether a replica that has come to `point` can be sent just the rest.
    pub fn can_resume(&self, point: Point) -> bool {
        let is_ours = point.id == self.id
            || self
                .origin
                .is_some_and(|origin| origin.id == point.id && point.offset <= origin.offset);
        is_ours
            && self
                .backlog()
                .is_some_and(|kept| (kept.start()..=kept.end()).contains(&point.offset))
    }

    /// Keeps the last `keep_bytes`, and everything from `needed` on.
    pub fn trim(&mut self, keep_bytes: u64, needed: Option<u64>) {
        if let Some(backlog) = &mut self.backlog {
            let recent = backlog.end().saturating_sub(keep_bytes);
            backlog.forget_before(needed.map_or(recent, |needed| needed.min(recent)));
        }
    }

    /// Adds a primary's changes, with MULTI and EXEC around each unit of several.
    pub fn record<'a>(&mut self, changes: impl Iterator<Item = Change<'a>>) {
        let Some(backlog) = &mut self.backlog else { return };
        let (mut changes, mut is_open) = (changes.peekable(), false);
        while let Some(change) = changes.next() {
            let goes_on = changes.peek().is_some_and(|next| next.unit == change.unit);
            if goes_on && !is_open {
                backlog.append(MULTI);
            }
            if std::mem::take(&mut self.must_select) || change.db != self.db {
                let mut select = Vec::new();
                write_command(&mut select, ["SELECT", &change.db.to_string()]);
                backlog.append(&select);
                self.db = change.db;
            }
            backlog.append(change.command);
            if is_open && !goes_on {
                backlog.append(EXEC);
            }
            (is_open, self.last_change) = (goes_on, backlog.end());
        }
    }

    /// Shows replicas that their primary is alive.
    pub fn ping(&mut self) {
        self.backlog.iter_mut().for_each(|backlog| backlog.append(PING));
    }

    /// Asks replicas to say how far they have come.
    pub fn ask_for_acks(&mut self) {
        self.backlog.iter_mut().for_each(|backlog| backlog.append(GETACK));
    }

    /// Announces a run from the primary. All of the run before it has been relayed, or never will be.
    pub fn expect(&mut self, run: &Run) {
        self.forget_unapplied();
        let base = self.end().offset;
        let placed = |mark: &Mark| Mark { start: base + mark.start, end: base + mark.end, ..*mark };
        self.marks.extend(run.marks.iter().map(placed));
    }

    /// Adds the next bytes of the expected run, which the engine has taken in.
    pub fn relay(&mut self, mut bytes: &[u8]) {
        let Some(backlog) = &mut self.backlog else { return };
        let taken = backlog.end() + (self.held.len() + bytes.len()) as u64;
        while let Some(mark) = self.marks.pop_front_if(|mark| mark.end <= taken) {
            self.db = mark.db;
        }
        let applied = self.marks.front().map_or(taken, |open| open.start.min(taken));
        if applied > backlog.end() {
            backlog.append(&std::mem::take(&mut self.held));
            let whole;
            (whole, bytes) = bytes.split_at((applied - backlog.end()) as usize);
            backlog.append(whole);
            self.last_change = applied;
        }
        self.held.extend_from_slice(bytes);
    }

    fn forget_unapplied(&mut self) {
        self.marks.clear();
        self.held = Vec::new();
    }
}
