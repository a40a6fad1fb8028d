//! Idempotent producers: a message that is sent again becomes no second entry.

use super::parse_id;
use crate::commands::prelude::*;
use crate::data::types::stream::{Stream, Window};
use std::borrow::Cow;
use std::ops::RangeInclusive;
use xxhash_rust::xxh3::Xxh3;

pub const COMMANDS: &[Command] = &[XCFGSET, XIDMPRECORD];

const UPDATES: &[Keys] = &[Keys::at(1, Access::UPDATE)];

/// XADD's IDMP or IDMPAUTO.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub producer: &'a [u8],
    /// Missing if the content names the message.
    message: Option<&'a [u8]>,
}

impl<'a> Sender<'a> {
    /// Takes the option, if it is next.
    pub fn eat(args: &mut Args<'a>, sender: &mut Option<Self>) -> Result<bool> {
        let is_named = args.remaining() > 2 && args.eat("IDMP");
        if !(is_named || args.remaining() > 1 && args.eat("IDMPAUTO")) {
            return Ok(false);
        }
        let (producer, message) = (args.bytes()?, is_named.then(|| args.bytes()).transpose()?);
        let why = match (sender.replace(Self { producer, message }), producer, message) {
            (Some(_), ..) => "IDMP/IDMPAUTO specified multiple times",
            (_, [], None) => "IDMPAUTO requires a non-empty producer ID",
            (_, [], _) => "IDMP requires a non-empty producer ID",
            (.., Some([])) => "IDMP requires a non-empty idempotent ID",
            _ => return Ok(true),
        };
        Err(Error::new(format!("ERR syntax error, {why}")))
    }

    /// The name of the message that has these fields and values.
    pub fn message(self, fields: Args) -> Cow<'a, [u8]> {
        self.message.map_or_else(|| content_name(fields).to_vec().into(), Cow::from)
    }
}

/// A hash that ignores the order of the fields. It is stored in files, so it must be Redis's: each
/// pair's XXH3, with the name's length between its two parts, is summed and XORed by halves.
fn content_name(mut fields: Args) -> [u8; 16] {
    let (mut sums, mut xor) = ([0u64; 2], 0u128);
    while let (Some(name), Some(value)) = (fields.next(), fields.next()) {
        let mut hasher = Xxh3::new();
        [name, &(name.len() as u64).to_le_bytes(), value].iter().for_each(|it| hasher.update(it));
        let hash = hasher.digest128();
        sums = [sums[0].wrapping_add(hash as u64), sums[1].wrapping_add((hash >> 64) as u64)];
        xor ^= hash;
    }
    let low = sums[0] ^ ((xor >> 64) as u64).rotate_left(1);
    let high = sums[1] ^ (xor as u64).rotate_left(1);
    (u128::from(high) << 64 | u128::from(low)).to_le_bytes()
}

const XCFGSET: Command =
    Command::new("xcfgset", -2, xcfgset).flags(&[Write, Fast]).keys(UPDATES).doc(
        "8.6.0",
        "key [IDMP-DURATION duration] [IDMP-MAXSIZE maxsize]",
        "Sets for how long a stream remembers its producers' messages, and how many.",
    );

fn xcfgset(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut stream = db.edit::<Stream>(args.key()?)?.ok_or(Error::NO_SUCH_KEY)?;
    let (mut seconds, mut messages) = (None, None);
    while let Some(option) = args.keyword() {
        let (name, setting, range, unit) = match &*option {
            _ if args.remaining() == 0 => return Err(Error::SYNTAX),
            b"IDMP-DURATION" => ("IDMP-DURATION", &mut seconds, Window::SECONDS, "seconds"),
            b"IDMP-MAXSIZE" => ("IDMP-MAXSIZE", &mut messages, Window::MESSAGES, "entries"),
            _ => return Err(Error::SYNTAX),
        };
        if setting.is_some() {
            return Err(Error::new(format!("ERR {name} specified multiple times")));
        }
        *setting = Some(within(args.int()?, range, name, unit)?);
    }
    if seconds.or(messages).is_none() {
        return Err(Error::fixed("ERR At least one parameter must be specified"));
    }
    let old = stream.producers().map(|producers| producers.window()).unwrap_or_default();
    let new = Window {
        seconds: seconds.unwrap_or(old.seconds),
        messages: messages.unwrap_or(old.messages),
    };
    if new != old {
        stream.producers_mut().set_window(new);
        stream.amended();
    }
    reply.ok();
    Ok(())
}

fn within(value: i64, range: RangeInclusive<usize>, name: &str, unit: &str) -> Result<usize> {
    let (least, most) = (range.start(), range.end());
    let value = usize::try_from(value).ok().filter(|value| range.contains(value));
    value.ok_or_else(|| Error::new(format!("ERR {name} must be between {least} and {most} {unit}")))
}

const XIDMPRECORD: Command = Command::new("xidmprecord", 5, xidmprecord)
    .flags(&[Write, DenyOom, Fast])
    .keys(UPDATES)
    .doc("8.6.2", "key pid iid stream-id", "Notes that a producer's message became an entry.");

fn xidmprecord(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, producer, message) = (args.key()?, args.bytes()?, args.bytes()?);
    let (id, now, is_replay) = (parse_id(args.bytes()?)?, db.now(), db.is_replay());
    let mut stream = db.edit::<Stream>(key)?.ok_or(Error::NO_SUCH_KEY)?;
    match stream.producers().and_then(|producers| producers.find(producer, message, now)) {
        _ if producer.is_empty() => return Err(Error::fixed("ERR producer ID must be non-empty")),
        _ if message.is_empty() => return Err(Error::fixed("ERR idempotent ID must be non-empty")),
        _ if stream.entries().get(id).is_none() => {
            return Err(Error::fixed("ERR No such message in stream"));
        }
        Some(known) if known == id => {}
        // A primary whose clock is ahead has forgotten the other one.
        Some(_) if !is_replay => {
            let text = "ERR IID already exists for this producer with a different stream ID";
            return Err(Error::fixed(text));
        }
        _ => {
            stream.producers_mut().sweep(now);
            stream.producers_mut().record(producer, message, id);
            stream.amended();
        }
    }
    reply.ok();
    Ok(())
}
