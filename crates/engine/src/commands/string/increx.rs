//! INCREX: a counter with bounds and a deadline, such as a rate limiter needs.
//!
//! It is logged as a SET of the result.

use super::set::{deadline, log_write};
use crate::commands::expire::{TimeUnit, expire_at_once};
use crate::commands::long_double::LongDouble;
use crate::commands::prelude::*;
use crate::data::value::Value;
use shardwell_resp::parse_int;
use std::ops::{Add, Neg};

pub const INCREX: Command = Command::new("increx", -2, increx)
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::EXCHANGE)])
    .doc(
        "8.8.0",
        "key [BYFLOAT increment|BYINT increment] [SATURATE] [LBOUND lowerbound] [UBOUND \
         upperbound] [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT \
         unix-time-milliseconds|PERSIST] [ENX]",
        "Adds to a counter within bounds, and sets its deadline.",
    );

#[derive(Default)]
struct Options<'a> {
    increment: Option<&'a [u8]>,
    is_float: bool,
    lower: Option<&'a [u8]>,
    upper: Option<&'a [u8]>,
    saturates: bool,
    time: Option<(TimeUnit, &'a [u8])>,
    persists: bool,
    /// ENX.
    keeps_any_deadline: bool,
}

impl<'a> Options<'a> {
    fn parse(args: &mut Args<'a>) -> Result<Self> {
        let mut it = Self::default();
        while let Some(word) = args.keyword() {
            let may_time = it.time.is_none() && !it.persists;
            match (&*word, TimeUnit::of_option(&word)) {
                (b"BYINT" | b"BYFLOAT", _) if it.increment.is_none() => {
                    let text = args.bytes()?;
                    (it.increment, it.is_float) = (Some(text), &*word == b"BYFLOAT");
                    // Its error comes before those of later options.
                    match it.is_float {
                        true => _ = increment::<LongDouble>(text)?,
                        false => _ = increment::<i128>(text)?,
                    }
                }
                (b"LBOUND", _) if it.lower.is_none() => it.lower = Some(args.bytes()?),
                (b"UBOUND", _) if it.upper.is_none() => it.upper = Some(args.bytes()?),
                (b"SATURATE", _) if !it.saturates => it.saturates = true,
                (b"PERSIST", _) if may_time && !it.keeps_any_deadline => it.persists = true,
                (b"ENX", _) if !it.persists && !it.keeps_any_deadline => {
                    it.keeps_any_deadline = true
                }
                (_, Some(unit)) if may_time => it.time = Some((unit, args.bytes()?)),
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(it)
    }
}

/// What a counter counts in. A sum of two that were read does not wrap around.
trait Number: Copy + Default + PartialOrd + Add<Output = Self> + Neg<Output = Self> {
    /// What is wrong with text that does not parse.
    const FAULT: &str;
    const EVENT: &str;

    fn parse(text: &[u8]) -> Option<Self>;
    fn bounds() -> [Self; 2];
    fn text(self) -> Result<String>;
    fn value(text: &str) -> Value<'_>;
    fn reply(text: &str, reply: &mut Reply);

    fn fits(self) -> bool {
        let [least, most] = Self::bounds();
        (least..=most).contains(&self)
    }
}

impl Number for i128 {
    const FAULT: &str = "is not an integer or out of range";
    const EVENT: &str = "incrby";

    fn parse(text: &[u8]) -> Option<Self> {
        parse_int(text).map(Self::from)
    }

    fn bounds() -> [Self; 2] {
        [i64::MIN.into(), i64::MAX.into()]
    }

    fn text(self) -> Result<String> {
        Ok(self.to_string())
    }

    fn value(text: &str) -> Value<'_> {
        Value::string(text.as_bytes())
    }

    fn reply(text: &str, reply: &mut Reply) {
        reply.int(parse_int(text.as_bytes()).unwrap_or_default());
    }
}

impl Number for LongDouble {
    const FAULT: &str = "is not a valid float";
    const EVENT: &str = "incrbyfloat";

    fn parse(text: &[u8]) -> Option<Self> {
        Self::parse(text)
    }

    fn bounds() -> [Self; 2] {
        [-Self::largest(), Self::largest()]
    }

    fn text(self) -> Result<String> {
        self.counter_text()
    }

    fn value(text: &str) -> Value<'_> {
        Value::Text(text.as_bytes().into())
    }

    fn reply(text: &str, reply: &mut Reply) {
        if reply.is_resp3() {
            reply.raw(format!(",{text}\r\n").as_bytes())
        } else {
            reply.bulk(text)
        }
    }
}

fn increx(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, options) = (args.key()?, Options::parse(args)?);
    let run = if options.is_float { add::<LongDouble> } else { add::<i128> };
    run(db, key, &options, args, reply)
}

fn add<N: Number>(
    db: &mut Keyspace,
    key: Key,
    options: &Options,
    args: &Args,
    reply: &mut Reply,
) -> Result<()> {
    let increment: N = increment(options.increment.unwrap_or(b"1"))?;
    let [least, most] = N::bounds();
    let lower = options.lower.map_or(Ok(least), |text| parse(text, "LBOUND"))?;
    let upper = options.upper.map_or(Ok(most), |text| parse(text, "UBOUND"))?;
    require(lower <= upper, "ERR LBOUND can't be greater than UBOUND")?;
    let has_time = options.time.is_some();
    require(has_time || !options.keeps_any_deadline, "ERR ENX flag requires an expiration")?;
    let deadline = options.time.map(|(unit, time)| deadline(unit, time, db.now(), args));
    let deadline = deadline.transpose()?;

    let old = db.string(key)?.map_or(Ok(N::default()), |text| parse(&text, "value"))?;
    require(old.fits(), "ERR value cannot be Infinity")?;
    let sum = old + increment;
    let is_within = (lower..=upper).contains(&sum) && sum.fits();
    let applies = is_within || options.saturates;
    let new = match applies {
        false => old,
        true if is_within => sum,
        true if sum < lower => lower,
        true => upper,
    };
    let change = new + -old;
    require(change.fits(), "ERR applied increment would overflow")?;
    let texts = [new.text()?, change.text()?];
    reply.array(2);
    texts.iter().for_each(|text| N::reply(text, reply));
    if !applies {
        return Ok(());
    }

    let had_deadline = db.inspect(key).is_some_and(|entry| entry.deadline().is_some());
    let (ttl, event) = match deadline.filter(|_| !(had_deadline && options.keeps_any_deadline)) {
        Some(deadline) if db.is_past(deadline) => {
            expire_at_once(db, key);
            return Ok(());
        }
        Some(deadline) => (Ttl::At(deadline), Some("expire")),
        None if options.persists && had_deadline => (Ttl::Clear, Some("persist")),
        None => (Ttl::Keep, None),
    };
    db.set(key, N::value(&texts[0]), ttl);
    db.notify(Class::String, N::EVENT, key);
    event.into_iter().for_each(|event| db.notify(Class::Generic, event, key));
    log_write(db, key, texts[0].as_bytes(), ttl);
    Ok(())
}

fn parse<N: Number>(text: &[u8], name: &str) -> Result<N> {
    N::parse(text).ok_or_else(|| Error::new(format!("ERR {name} {}", N::FAULT)))
}

fn increment<N: Number>(text: &[u8]) -> Result<N> {
    let increment: N = parse(text, "Increment")?;
    require(increment.fits(), "ERR BYFLOAT increment cannot be Infinity").map(|()| increment)
}

fn require(condition: bool, complaint: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::fixed(complaint)) }
}
