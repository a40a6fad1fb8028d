//! BITFIELD: integers of any width at any place in a string.

use super::{READS, parse_offset};
use crate::commands::prelude::*;
use shardwell_resp::parse_int;

pub const COMMANDS: &[Command] = &[BITFIELD, BITFIELD_RO];

/// An integer of up to 64 bits. Arithmetic is in `i128`, where it cannot overflow.
#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    width: usize,
    is_signed: bool,
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy)]
enum Action {
    Get,
    Set(i64, Overflow),
    Add(i64, Overflow),
}

impl Field {
    fn parse(db: &Keyspace, args: &mut Args) -> Result<Self> {
        const BAD_TYPE: Error = Error::fixed(
            "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported \
             but i64 is.",
        );
        let (sign, width) = args.bytes()?.split_first().ok_or(BAD_TYPE)?;
        let (is_signed, width) = match (sign, parse_int(width)) {
            (b'i', Some(width @ 1..=64)) => (true, width as usize),
            (b'u', Some(width @ 1..=63)) => (false, width as usize),
            _ => return Err(BAD_TYPE),
        };
        let offset = match args.bytes()? {
            [b'#', index @ ..] => parse_offset(db, index, width)?,
            offset => parse_offset(db, offset, 1)?,
        };
        Ok(Self { offset, width, is_signed })
    }

    /// The length of a string that ends with this field.
    fn end_byte(self) -> usize {
        (self.offset + self.width).div_ceil(8)
    }

    /// The 16 bytes from the field's first on, as one number, and the bits in it after the field.
    fn window(self, string: &[u8]) -> (u128, usize) {
        let mut window = [0; 16];
        let present = string.get(self.offset / 8..).unwrap_or_default();
        window.iter_mut().zip(present).for_each(|(to, from)| *to = *from);
        (u128::from_be_bytes(window), 128 - self.offset % 8 - self.width)
    }

    fn get(self, string: &[u8]) -> i64 {
        let (window, after) = self.window(string);
        self.wrap((window >> after) as i128)
    }

    fn set(self, string: &mut [u8], value: i64) {
        let (window, after) = self.window(string);
        let mask = ((1 << self.width) - 1) << after;
        let window = window & !mask | (value as u128) << after & mask;
        let bytes = &mut string[self.offset / 8..self.end_byte()];
        bytes.copy_from_slice(&window.to_be_bytes()[..bytes.len()]);
    }

    fn bounds(self) -> (i128, i128) {
        let min = if self.is_signed { -(1 << (self.width - 1)) } else { 0 };
        (min, min + (1 << self.width) - 1)
    }

    fn wrap(self, value: i128) -> i64 {
        let (min, max) = self.bounds();
        ((value.wrapping_sub(min) & (max - min)) + min) as i64
    }

    fn fit(self, value: i128, overflow: Overflow) -> Option<i64> {
        let (min, max) = self.bounds();
        match overflow {
            Overflow::Wrap => Some(self.wrap(value)),
            Overflow::Saturate => Some(value.clamp(min, max) as i64),
            Overflow::Fail => (min..=max).contains(&value).then_some(value as i64),
        }
    }

    /// The value that SET aims for. Redis takes a negative number for a large one if the field is
    /// unsigned, or if its distance from the field's maximum does not fit in 64 bits.
    fn target(self, value: i64) -> i128 {
        let is_remote = self.width < 64 && (self.bounds().1 as i64).checked_sub(value).is_none();
        if !self.is_signed || is_remote { (value as u64).into() } else { value.into() }
    }
}

fn parse_steps(db: &Keyspace, args: &mut Args) -> Result<Vec<(Field, Action)>> {
    let (mut steps, mut overflow) = (Vec::new(), Overflow::Wrap);
    while let Some(name) = args.keyword() {
        match (&*name, args.remaining()) {
            (b"GET", 2..) => steps.push((Field::parse(db, args)?, Action::Get)),
            (b"SET", 3..) => {
                steps.push((Field::parse(db, args)?, Action::Set(args.int()?, overflow)))
            }
            (b"INCRBY", 3..) => {
                steps.push((Field::parse(db, args)?, Action::Add(args.int()?, overflow)));
            }
            (b"OVERFLOW", 1..) => {
                overflow = match args.keyword().as_deref() {
                    Some(b"WRAP") => Overflow::Wrap,
                    Some(b"SAT") => Overflow::Saturate,
                    Some(b"FAIL") => Overflow::Fail,
                    _ => return Err(Error::fixed("ERR Invalid OVERFLOW type specified")),
                };
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(steps)
}

/// With nothing but GET and OVERFLOW, permission to read the key is enough.
fn access(args: &Args) -> Access {
    let mut args = args.whole();
    args.nth(1);
    while let Some(name) = args.keyword() {
        match (&*name, args.remaining()) {
            (b"GET", 2..) => args.nth(1),
            (b"OVERFLOW", 1..) => args.next(),
            _ => return Access::EXCHANGE,
        };
    }
    Access::READ
}

const BITFIELD: Command =
    Command::new("bitfield", -2, |db, args, reply| run(db, args, reply, true))
        .flags(&[Write, DenyOom])
        .keys(&[Keys::at(1, Access::EXCHANGE).narrowed_by(access)])
        .doc(
            "3.2.0",
            "key [GET encoding offset|[OVERFLOW WRAP|SAT|FAIL] SET encoding offset value|INCRBY \
         encoding offset increment ...]",
            "Gets, sets and increments integers of any width inside a string.",
        );

const BITFIELD_RO: Command =
    Command::new("bitfield_ro", -2, |db, args, reply| run(db, args, reply, false))
        .flags(&[ReadOnly, Fast])
        .keys(READS)
        .doc("6.0.0", "key [GET encoding offset ...]", "Gets integers of any width from a string.");

fn run(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, may_write: bool) -> Result<()> {
    let (key, steps) = (args.key()?, parse_steps(db, args)?);
    let written = steps.iter().filter(|(_, action)| !matches!(action, Action::Get));
    let Some(len) = written.map(|(field, _)| field.end_byte()).max() else {
        let string = db.string(key)?;
        reply.array(steps.len());
        steps
            .iter()
            .for_each(|(field, _)| reply.int(field.get(string.as_deref().unwrap_or_default())));
        return Ok(());
    };
    if !may_write {
        return Err(Error::fixed("ERR BITFIELD_RO only supports the GET subcommand"));
    }

    let mut string = db.edit_string(key)?;
    let (grows, mut changes) = (len > string.len(), 0);
    string.overwrite(len..len);
    reply.array(steps.len());
    for (field, action) in steps {
        let old = field.get(&string);
        let new = match action {
            Action::Get => {
                reply.int(old);
                continue;
            }
            Action::Set(value, overflow) => field.fit(field.target(value), overflow),
            Action::Add(step, overflow) => field.fit(i128::from(old) + i128::from(step), overflow),
        };
        let Some(new) = new else {
            reply.null();
            continue;
        };
        field
            .set(string.overwrite(field.offset / 8..(field.offset + field.width).div_ceil(8)), new);
        changes += usize::from(grows || new != old);
        reply.int(if matches!(action, Action::Set(..)) { old } else { new });
    }
    if grows && changes == 0 {
        // Every write failed, but the string is longer all the same.
        string.changed_quietly(0);
    }
    string.changed_by(changes, "setbit");
    Ok(())
}
