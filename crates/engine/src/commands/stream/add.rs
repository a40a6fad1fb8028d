//! Adding to a stream and trimming it.
//!
//! Invariant: what is logged names the new id and the exact extent of any trim, so it has the same
//! result at another time and on a copy whose nodes are cut differently.

use super::producers::Sender;
use super::{eat_references, log_released, parse_id, parse_number, reply_id, split_id};
use crate::commands::prelude::*;
use crate::data::types::stream::{
    References, Released, Stream, StreamId, Threshold, Trim, Trimmed,
};

pub const COMMANDS: &[Command] = &[XADD, XTRIM, XSETID];

const UPDATES: &[Keys] = &[Keys::at(1, Access::UPDATE)];

/// The most that one entry's names and values may total.
const MAX_ENTRY_BYTES: usize = 1 << 30;

/// The id that XADD is asked for.
#[derive(Clone, Copy)]
enum NewId {
    Any,
    /// `ms-*`.
    Within(u64),
    Exact(StreamId),
}

impl NewId {
    fn parse(text: &[u8]) -> Result<Self> {
        if text == b"*" {
            return Ok(Self::Any);
        }
        Ok(match split_id(text)? {
            (ms, Some(b"*")) => Self::Within(ms),
            (ms, seq) => Self::Exact(StreamId::new(ms, seq.map_or(Ok(0), parse_number)?)),
        })
    }

    fn after(self, last: StreamId, now: i64) -> Result<StreamId> {
        const EXHAUSTED: Error = Error::fixed(
            "ERR The stream has exhausted the last possible ID, unable to add more items",
        );
        const TOO_SMALL: Error = Error::fixed(
            "ERR The ID specified in XADD is equal or smaller than the target stream top item",
        );
        let least = last.next().ok_or(EXHAUSTED)?;
        match self {
            Self::Any => Ok(least.max(StreamId::new(now as u64, 0))),
            Self::Within(ms) if ms >= least.ms => Ok(least.max(StreamId::new(ms, 0))),
            Self::Exact(id) if id >= least => Ok(id),
            _ => Err(TOO_SMALL),
        }
    }
}

/// The options of XADD and XTRIM.
#[derive(Default)]
struct Options {
    threshold: Option<Threshold>,
    is_approximate: bool,
    limit: Option<usize>,
    references: Option<References>,
}

impl Options {
    /// Takes the next option, if it is one that XADD and XTRIM share.
    fn eat(&mut self, args: &mut Args) -> Result<bool> {
        let has_value = args.remaining() > 1;
        let natural = |args: &mut Args, name| {
            let negative = |_| Error::new(format!("ERR The {name} argument must be >= 0."));
            usize::try_from(args.int()?).map_err(negative)
        };
        if has_value && args.eat("MAXLEN") {
            self.start_threshold(args)?;
            self.threshold = Some(Threshold::MaxLen(natural(args, "MAXLEN")?));
        } else if has_value && args.eat("MINID") {
            self.start_threshold(args)?;
            self.threshold = Some(Threshold::MinId(parse_id(args.bytes()?)?));
        } else if has_value && args.eat("LIMIT") {
            self.limit = Some(natural(args, "LIMIT")?);
        } else {
            return Ok(eat_references(args, &mut self.references));
        }
        Ok(true)
    }

    fn start_threshold(&mut self, args: &mut Args) -> Result<()> {
        if self.threshold.is_some() {
            return Err(Error::fixed(
                "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
            ));
        }
        if args.remaining() > 1 && !args.eat("=") {
            self.is_approximate = args.eat("~");
        }
        Ok(())
    }

    #[inline]
    fn trim(&self, db: &Keyspace, is_required: bool) -> Result<Option<Trim>> {
        let refuse = |why| Err(Error::new(format!("ERR syntax error, {why}")));
        if self.threshold.is_none() && self.limit.is_some_and(|limit| limit > 0) {
            return refuse("LIMIT cannot be used without specifying a trimming strategy");
        }
        if self.threshold.is_none() && is_required {
            return refuse("XTRIM must be called with a trimming strategy");
        }
        let limit = match self.limit {
            // Redis logs an approximate trim as an exact one, but leaves its LIMIT in.
            _ if db.is_replay() => usize::MAX,
            Some(_) if !self.is_approximate => {
                return refuse("LIMIT cannot be used without the special ~ option");
            }
            Some(limit @ 1..) => limit,
            None if self.is_approximate => match db.limits().stream_node_max_entries {
                0 => 10_000,
                per_node => per_node.saturating_mul(100).min(1_000_000),
            },
            _ => usize::MAX,
        };
        let is_approximate = self.is_approximate;
        Ok(self.threshold.map(|threshold| Trim { threshold, is_approximate, limit }))
    }

    /// Carries out `trim`. Returns `None` if there was nothing to remove.
    fn apply(&self, trim: Trim, stream: &mut Stream) -> Option<Outcome> {
        let (references, mut released) = (self.references.unwrap_or_default(), Released::new());
        let trimmed = stream.trim(trim, references, &mut released)?;
        let entries = stream.entries();
        let has_spared = references == References::Respect
            && !entries.is_empty()
            && entries.first_id() <= trimmed.through;
        Some(Outcome { trimmed, released, has_spared })
    }
}

/// What a trim did.
struct Outcome {
    trimmed: Trimmed,
    released: Released,
    /// Whether ACKED left entries among those that it removed.
    has_spared: bool,
}

/// Logs `name key`, then the trim as it turned out, then `rest`.
fn log<'a>(
    db: &mut Keyspace,
    (name, key): (&str, Key),
    outcome: Option<&Outcome>,
    rest: impl Iterator<Item = &'a [u8]>,
) {
    let min_id = outcome.and_then(|outcome| outcome.trimmed.through.next()).map(StreamId::text);
    let mut command = vec![name.as_bytes(), key.bytes];
    if let Some(outcome) = outcome {
        log_released(db, key, &outcome.released);
        command.extend::<[&[u8]; 2]>(match &min_id {
            Some(min_id) => [b"MINID", min_id],
            None => [b"MAXLEN", b"0"],
        });
        // Nothing older leaves such gaps: XDEL would raise the greatest deleted id.
        command.extend(outcome.has_spared.then_some(&b"ACKED"[..]));
    }
    rest.for_each(|arg| command.push(arg));
    db.log_as(&command);
}

const XADD: Command =
    Command::new("xadd", -5, xadd).flags(&[Write, DenyOom, Fast]).keys(UPDATES).doc(
        "5.0.0",
        "key [NOMKSTREAM] [KEEPREF|DELREF|ACKED] [IDMPAUTO pid|IDMP pid iid] [MAXLEN|MINID [=|~] \
         threshold [LIMIT count]] *|id field value [field value ...]",
        "Adds an entry to a stream, and may trim it.",
    );

fn xadd(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, now, limits) = (args.key()?, db.now(), &db.limits());
    let (mut options, mut must_exist, mut sender) = (Options::default(), false, None);
    while args.peek() != Some(b"*") {
        if args.eat("NOMKSTREAM") {
            must_exist = true;
        } else if !options.eat(args)? && !Sender::eat(args, &mut sender)? {
            break;
        }
    }
    let wanted = args.next().map(NewId::parse).transpose()?;
    if sender.is_some() && !matches!(wanted, None | Some(NewId::Any)) && !db.is_replay() {
        let text = "ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs";
        return Err(Error::fixed(text));
    }
    let trim = options.trim(db, false)?;
    let has_pairs = args.remaining() > 0 && args.remaining().is_multiple_of(2);
    let wanted = wanted.filter(|_| has_pairs).ok_or_else(|| Error::arity("xadd"))?;
    if matches!(wanted, NewId::Exact(StreamId::MIN)) {
        return Err(Error::fixed("ERR The ID specified in XADD must be greater than 0-0"));
    }
    if args.clone().map(<[u8]>::len).sum::<usize>() > MAX_ENTRY_BYTES {
        return Err(Error::fixed("ERR Elements are too large to be stored"));
    }
    // A primary passes on a producer's duplicate, which it did not add, without giving it an id.
    let may_repeat = sender.is_some() && matches!(wanted, NewId::Any);
    if may_repeat && db.is_replay() || must_exist && db.read::<Stream>(key)?.is_none() {
        reply.null();
        return Ok(());
    }
    let sent = sender.map(|sender| (sender.producer, sender.message(args.clone())));

    let mut stream = db.edit_or_create::<Stream>(key)?;
    if let Some((producer, message)) = sent.as_ref().filter(|_| may_repeat)
        && let Some(id) = stream.producers().and_then(|known| known.find(producer, message, now))
    {
        let duplicates = &mut stream.producers_mut().duplicates;
        *duplicates = duplicates.saturating_add(1);
        reply_id(reply, id);
        return Ok(());
    }
    let id = wanted.after(stream.entries().last_id(), now)?;
    if stream.entries().added() == 0 && stream.groups().len() == 0 {
        stream.adopt_window(limits);
    }
    stream.append(id, args.clone(), limits);
    if stream.producers().is_some() {
        stream.producers_mut().sweep(now);
    }
    if let Some((producer, message)) = &sent {
        stream.producers_mut().record(producer, message, id);
    }
    stream.changed("xadd");
    let trimmed = trim.and_then(|trim| options.apply(trim, &mut stream));
    if trimmed.is_some() {
        stream.notify("xtrim");
    }
    drop(stream);
    if db.is_logging() {
        let id = id.text();
        let sent = sent.iter().flat_map(|(producer, message)| [b"IDMP", *producer, message]);
        log(db, ("XADD", key), trimmed.as_ref(), sent.chain([&*id]).chain(args.clone()));
    }
    reply_id(reply, id);
    Ok(())
}

const XTRIM: Command =
    Command::new("xtrim", -4, xtrim).flags(&[Write]).keys(&[Keys::at(1, Access::DELETE)]).doc(
        "5.0.0",
        "key MAXLEN|MINID [=|~] threshold [LIMIT count] [KEEPREF|DELREF|ACKED]",
        "Removes the oldest entries of a stream.",
    );

fn xtrim(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, mut options) = (args.key()?, Options::default());
    while options.eat(args)? {}
    args.end()?;
    let trim = options.trim(db, true)?;

    let outcome = db.edit::<Stream>(key)?.and_then(|mut stream| {
        let outcome = options.apply(trim?, &mut stream)?;
        stream.changed_by(outcome.trimmed.count, "xtrim");
        Some(outcome)
    });
    if outcome.is_some() && db.is_logging() {
        log(db, ("XTRIM", key), outcome.as_ref(), std::iter::empty());
    }
    reply.count(outcome.map_or(0, |outcome| outcome.trimmed.count));
    Ok(())
}

const XSETID: Command =
    Command::new("xsetid", -3, xsetid).flags(&[Write, DenyOom, Fast]).keys(UPDATES).doc(
        "5.0.0",
        "key last-id [ENTRIESADDED entries-added] [MAXDELETEDID max-deleted-id]",
        "Sets a stream's last id, and what it remembers of entries that are gone.",
    );

fn xsetid(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let too_small = |what, than| {
        Err(Error::new(format!("ERR The {what} specified in XSETID is smaller than {than}")))
    };
    let (key, last_id) = (args.key()?, parse_id(args.bytes()?)?);
    let (mut added, mut max_deleted) = (None, StreamId::MIN);
    while let Some(option) = args.keyword() {
        match &*option {
            b"ENTRIESADDED" => {
                let negative = Error::fixed("ERR entries_added must be positive");
                added = Some(u64::try_from(args.int()?).or(Err(negative))?);
            }
            b"MAXDELETEDID" => max_deleted = parse_id(args.bytes()?)?,
            _ => return Err(Error::SYNTAX),
        }
        if last_id < max_deleted {
            return too_small("ID", "the provided max_deleted_entry_id");
        }
    }

    let mut stream = db.edit::<Stream>(key)?.ok_or(Error::NO_SUCH_KEY)?;
    let entries = stream.entries();
    if last_id < entries.max_deleted_id() {
        return too_small("ID", "current max_deleted_entry_id");
    }
    if entries.last().is_some_and(|newest| last_id < newest.id) {
        return too_small("ID", "the target stream top item");
    }
    if added.is_some_and(|added| added < entries.len() as u64) {
        return too_small("entries_added", "the target stream length");
    }
    if max_deleted == StreamId::MIN {
        max_deleted = entries.max_deleted_id();
    }
    let added = added.unwrap_or(entries.added());
    stream.set_history(last_id, max_deleted, added);
    stream.amended();
    stream.notify("xsetid");
    reply.ok();
    Ok(())
}
