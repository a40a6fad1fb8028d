//! Redis 8's commands that read or set fields and change their lifetime in one step.
//!
//! They are logged as the older commands that they combine, so that Redis 7.4 can replay them.

use super::deadlines::{BAD_COUNT, Fate, expect_fields, parse_deadline};
use crate::commands::expire::TimeUnit;
use crate::commands::prelude::*;
use crate::data::types::hash::Hash;

pub const COMMANDS: &[Command] = &[HGETDEL, HGETEX, HSETEX];

const HGETDEL: Command = Command::new("hgetdel", -5, hgetdel)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::TAKE)])
    .doc(
        "8.0.0",
        "key FIELDS numfields field [field ...]",
        "Returns the values of fields and removes them.",
    );

fn hgetdel(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let key = args.key()?;
    db.read::<Hash>(key)?;
    expect_fields(args, BAD_COUNT)?;
    get(db, key, &args.collect::<Vec<_>>(), Some(Fate::Delete), reply)
}

const HGETEX: Command = Command::new("hgetex", -5, hgetex)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::EXCHANGE)])
    .doc(
        "8.0.0",
        "key [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT \
         unix-time-milliseconds|PERSIST] FIELDS numfields field [field ...]",
        "Returns the values of fields and changes their deadlines.",
    );

fn hgetex(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let key = args.key()?;
    db.read::<Hash>(key)?;
    let options = Options::parse(db, args, false)?;
    get(db, key, &options.fields, options.fate, reply)
}

fn get(
    db: &mut Keyspace,
    key: Key,
    fields: &[&[u8]],
    fate: Option<Fate>,
    reply: &mut Reply,
) -> Result<()> {
    reply.array(fields.len());
    fate.unwrap_or(Fate::Persist).apply(db, key, fields.iter().copied(), |hash, field| {
        let value = hash.get(field);
        reply.bulk_or_null(value);
        value.is_some() && fate.is_some()
    })
}

const HSETEX: Command = Command::new("hsetex", -6, hsetex)
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::UPDATE)])
    .doc(
        "8.0.0",
        "key [NX|XX] [FNX|FXX] [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT \
         unix-time-milliseconds|KEEPTTL] FIELDS numfields field value [field value ...]",
        "Sets fields and their deadlines, all or none.",
    );

fn hsetex(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, limits) = (args.key()?, db.limits());
    let options = Options::parse(db, args, true)?;
    let (pairs, _) = options.fields.as_chunks();
    let fields: Vec<_> = pairs.iter().map(|&[field, _]| field).collect();
    let mut hash = db.edit_or_create::<Hash>(key)?;
    let is_unmet = |must_exist| fields.iter().any(|field| hash.get(field).is_some() != must_exist);
    if options.key_must_exist == Some(hash.len() == 0) || options.must_exist.is_some_and(is_unmet) {
        reply.int(0);
        return Ok(());
    }

    let set = if options.keeps_deadlines { Hash::insert_keeping_deadline } else { Hash::insert };
    hash.prepare_for(pairs.len(), &limits);
    pairs.iter().for_each(|[field, value]| _ = set(&mut hash, field, value, &limits));
    hash.fields_changed(&fields, "hset");
    let kept: Vec<_> = fields.iter().filter_map(|&f| Some((f, hash.deadline(f)?))).collect();
    drop(hash);
    db.log_as(&[&[b"HSET", key.bytes], &options.fields[..]].concat());
    kept.into_iter().for_each(|(field, deadline)| Fate::ExpireAt(deadline).log(db, key, &[field]));
    if let Some(fate) = options.fate {
        fate.apply(db, key, fields.into_iter(), |_, _| true)?;
    }
    reply.int(1);
    Ok(())
}

/// The options of HGETEX and HSETEX, which may come in any order.
#[derive(Default)]
struct Options<'a> {
    /// For HSETEX, each is followed by its value.
    fields: Vec<&'a [u8]>,
    fate: Option<Fate>,
    keeps_deadlines: bool,
    must_exist: Option<bool>,
    key_must_exist: Option<bool>,
}

impl<'a> Options<'a> {
    fn parse(db: &Keyspace, args: &mut Args<'a>, is_set: bool) -> Result<Self> {
        let mut options = Self::default();
        while let Some(word) = args.keyword() {
            match (&*word, is_set) {
                (b"FIELDS", _) => options.parse_fields(args, 1 + usize::from(is_set))?,
                (b"NX" | b"XX", true) => {
                    let must_exist = &*word == b"XX";
                    if options.key_must_exist.replace(must_exist) == Some(!must_exist) {
                        return Err(Error::SYNTAX);
                    }
                }
                (b"FNX" | b"FXX", true) => {
                    if options.must_exist.replace(&*word == b"FXX").is_some() {
                        return Err(only_one_of("FXX or FNX"));
                    }
                }
                (b"EX" | b"PX" | b"EXAT" | b"PXAT", _)
                | (b"KEEPTTL", true)
                | (b"PERSIST", false)
                    if options.fate.is_some() || options.keeps_deadlines =>
                {
                    let last = if is_set { "KEEPTTL" } else { "PERSIST" };
                    return Err(only_one_of(&format!("EX, PX, EXAT, PXAT or {last}")));
                }
                (word, _) if let Some(unit) = TimeUnit::of_option(word) => {
                    options.parse_time(db, args, unit)?;
                }
                (b"KEEPTTL", true) => options.keeps_deadlines = true,
                (b"PERSIST", false) => options.fate = Some(Fate::Persist),
                _ => {
                    let word = &args[args.cursor() - 1];
                    return Err(Error::quoting("ERR unknown argument: ", word, ""));
                }
            }
        }
        if options.fields.is_empty() {
            return Err(Error::fixed("ERR missing FIELDS argument"));
        }
        Ok(options)
    }

    fn parse_fields(&mut self, args: &mut Args<'a>, stride: usize) -> Result<()> {
        const TOO_FEW: Error = Error::fixed("ERR wrong number of arguments");
        if !self.fields.is_empty() {
            return Err(Error::fixed("ERR FIELDS keyword specified multiple times"));
        }
        if args.remaining() == 0 {
            return Err(TOO_FEW);
        }
        let count = args.at_least(1, Error::fixed("ERR invalid number of fields"))?;
        if count > args.remaining() / stride {
            return Err(TOO_FEW);
        }
        self.fields.extend(args.take(count * stride));
        Ok(())
    }

    fn parse_time(&mut self, db: &Keyspace, args: &mut Args, unit: TimeUnit) -> Result<()> {
        if args.remaining() == 0 {
            return Err(Error::fixed("ERR missing expire time"));
        }
        self.fate = Some(Fate::at(parse_deadline(args, unit, db)?, db));
        Ok(())
    }
}

fn only_one_of(words: &str) -> Error {
    Error::new(format!("ERR Only one of {words} arguments can be specified"))
}
