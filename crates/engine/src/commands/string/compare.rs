//! Conditions on a string's content, and the commands that are made of little else.

use crate::commands::prelude::*;

pub const COMMANDS: &[Command] = &[DIGEST, DELEX, DELIFEQ];

/// IFEQ, IFNE, IFDEQ or IFDNE.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Comparison {
    by_digest: bool,
    /// A missing key is equal to nothing.
    pub wants_equal: bool,
}

impl Comparison {
    pub fn of_option(keyword: &[u8]) -> Option<Self> {
        let (by_digest, wants_equal) = match keyword {
            b"IFEQ" => (false, true),
            b"IFNE" => (false, false),
            b"IFDEQ" => (true, true),
            b"IFDNE" => (true, false),
            _ => return None,
        };
        Some(Self { by_digest, wants_equal })
    }

    pub fn holds(self, string: &[u8], operand: &[u8]) -> Result<bool> {
        let is_equal = match (self.by_digest, operand.len()) {
            (false, _) => string == operand,
            (true, 16) => operand.eq_ignore_ascii_case(digest_of(string).as_bytes()),
            (true, _) => return Err(Error::fixed("ERR must be exactly 16 hexadecimal characters")),
        };
        Ok(is_equal == self.wants_equal)
    }
}

fn digest_of(string: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(string))
}

const DIGEST: Command = Command::new("digest", 2, digest)
    .flags(&[ReadOnly, Fast])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("8.4.0", "key", "Gives the XXH3 hash of a key's string, for IFDEQ and IFDNE.");

fn digest(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.bulk_or_null(db.string(args.key()?)?.as_deref().map(digest_of));
    Ok(())
}

const DELEX: Command = Command::new("delex", -2, delex)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::DELETE)
        .narrowed_by(|args| if args.total() > 2 { Access::DELETE } else { Access::REMOVE })])
    .doc(
        "8.4.0",
        "key [IFEQ value|IFNE value|IFDEQ digest|IFDNE digest]",
        "Removes a key, if its string meets a condition.",
    );

fn delex(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    const NOT_STRING: Error =
        Error::fixed("ERR Key should be of string type if conditions are specified");
    const UNKNOWN: Error = Error::fixed("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE");
    let key = args.key()?;
    if !matches!(args.remaining(), 0 | 2) {
        return Err(Error::arity("delex"));
    }
    let mut applies = true;
    if let (Some(keyword), Some(value)) = (args.keyword(), db.value(key)) {
        let string = value.as_string().ok_or(NOT_STRING)?;
        applies = Comparison::of_option(&keyword).ok_or(UNKNOWN)?.holds(&string, args.bytes()?)?;
    }
    delete_if(applies, db, key, reply)
}

const DELIFEQ: Command = Command::new("delifeq", 3, delifeq)
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::REMOVE)])
    .doc("9.0.0", "key value", "Removes a key, if its string is the given one.");

fn delifeq(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, expected) = (args.key()?, args.bytes()?);
    delete_if(db.string(key)?.as_deref() == Some(expected), db, key, reply)
}

fn delete_if(applies: bool, db: &mut Keyspace, key: Key, reply: &mut Reply) -> Result<()> {
    let deleted = applies && db.delete(key);
    if deleted {
        db.log_as(&[b"DEL", key.bytes]);
    }
    reply.int(deleted.into());
    Ok(())
}
