//! Commands that take from the end of a list, and their blocking forms.
//!
//! Invariant: a blocking form is logged as the plain pop or move that it came to.

use super::{push_event, reply_element};
use crate::commands::prelude::*;
use crate::data::types::list::{End, List};
use crate::data::types::packed::Element;
use crate::data::value::Type;
use crate::keyspace::Block;

pub const COMMANDS: &[Command] =
    &[LPOP, RPOP, BLPOP, BRPOP, LMPOP, BLMPOP, LMOVE, BLMOVE, RPOPLPUSH, BRPOPLPUSH];

const MOVES: &[Keys] = &[Keys::at(1, Access::TAKE), Keys::at(2, Access::INSERT)];

fn parse_end(args: &mut Args) -> Result<End> {
    match args.keyword().as_deref() {
        Some(b"LEFT") => Ok(End::Front),
        Some(b"RIGHT") => Ok(End::Back),
        _ => Err(Error::SYNTAX),
    }
}

/// The name of the plain command, and of its event.
fn pop_name(end: End) -> &'static str {
    match end {
        End::Front => "lpop",
        End::Back => "rpop",
    }
}

/// Replies with one element, or with an array of up to `count`, after whatever `prefix` writes.
/// Returns how many it took, or `None` if there is no such list.
#[inline]
fn take(
    db: &mut Keyspace,
    key: Key,
    (end, count): (End, Option<usize>),
    reply: &mut Reply,
    prefix: impl FnOnce(&mut Reply),
) -> Result<Option<usize>> {
    let limits = &db.limits();
    let Some(mut list) = db.edit::<List>(key)? else { return Ok(None) };
    let taken = count.map_or(1, |count| count.min(list.len()));
    prefix(reply);
    if count.is_some() {
        reply.array(taken);
    }
    for _ in 0..taken {
        list.pop(end, limits, |element| reply_element(reply, element));
    }
    list.changed_by(taken, pop_name(end));
    Ok(Some(taken))
}

/// Takes from the first of `keys` that exists, and replies with its name too.
fn take_from_first(
    db: &mut Keyspace,
    keys: &[Key],
    (end, count): (End, Option<usize>),
    reply: &mut Reply,
) -> Result<bool> {
    for &key in keys {
        let prefix = |reply: &mut Reply| {
            reply.array(2);
            reply.bulk(key.bytes);
        };
        if let Some(taken) = take(db, key, (end, count), reply, prefix)? {
            let mut digits = itoa::Buffer::new();
            let plain = [pop_name(end).as_bytes(), key.bytes, digits.format(taken).as_bytes()];
            db.log_as(&plain[..2 + usize::from(count.is_some())]);
            return Ok(true);
        }
    }
    Ok(false)
}

const LPOP: Command = Command::new("lpop", -2, |db, args, reply| pop(db, args, reply, End::Front))
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::TAKE)])
    .doc("1.0.0", "key [count]", "Takes elements from the head of a list.");

const RPOP: Command = Command::new("rpop", -2, |db, args, reply| pop(db, args, reply, End::Back))
    .flags(&[Write, Fast])
    .keys(&[Keys::at(1, Access::TAKE)])
    .doc("1.0.0", "key [count]", "Takes elements from the tail of a list.");

#[inline]
fn pop(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, end: End) -> Result<()> {
    let key = args.key()?;
    let count = match args.remaining() {
        0 => None,
        1 => Some(args.at_least(0, Error::NOT_POSITIVE)?),
        _ => return Err(Error::arity(pop_name(end))),
    };
    match take(db, key, (end, count), reply, |_| {})? {
        Some(_) => {}
        None if count.is_some() => reply.null_array(),
        None => reply.null(),
    }
    Ok(())
}

const BLPOP: Command =
    Command::new("blpop", -3, |db, args, reply| blocking_pop(db, args, reply, End::Front))
        .flags(&[Write, Blocking])
        .keys(&[Keys::range(1, -2, 1, Access::TAKE)])
        .doc("2.0.0", "key [key ...] timeout", "Takes the head of the first list to have one.");

const BRPOP: Command =
    Command::new("brpop", -3, |db, args, reply| blocking_pop(db, args, reply, End::Back))
        .flags(&[Write, Blocking])
        .keys(&[Keys::range(1, -2, 1, Access::TAKE)])
        .doc("2.0.0", "key [key ...] timeout", "Takes the tail of the first list to have one.");

fn blocking_pop(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, end: End) -> Result<()> {
    let keys = args.keys(args.remaining() - 1)?;
    let deadline = args.timeout_seconds(db.now())?;
    take_or_block(db, args, Block::until(Type::List, &keys, deadline), (end, None), reply)
}

fn take_or_block(
    db: &mut Keyspace,
    args: &Args,
    block: Block,
    wanted: (End, Option<usize>),
    reply: &mut Reply,
) -> Result<()> {
    match take_from_first(db, block.keys, wanted, reply)? {
        true => {}
        false if db.may_block() => db.block(args, block),
        false => reply.null_array(),
    }
    Ok(())
}

const LMPOP: Command =
    Command::new("lmpop", -4, lmpop).flags(&[Write]).keys(&[Keys::counted(1, Access::TAKE)]).doc(
        "7.0.0",
        "numkeys key [key ...] LEFT|RIGHT [COUNT count]",
        "Takes elements from one end of the first list that exists.",
    );

fn lmpop(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (keys, end, count) = parse_multi_pop(args)?;
    if !take_from_first(db, &keys, (end, Some(count)), reply)? {
        reply.null_array();
    }
    Ok(())
}

const BLMPOP: Command = Command::new("blmpop", -5, blmpop)
    .flags(&[Write, Blocking])
    .keys(&[Keys::counted(2, Access::TAKE)])
    .doc(
        "7.0.0",
        "timeout numkeys key [key ...] LEFT|RIGHT [COUNT count]",
        "Takes elements from one end of the first list to have any.",
    );

fn blmpop(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    // The timeout comes first but is checked last.
    let deadline = args.timeout_seconds(db.now());
    let (keys, end, count) = parse_multi_pop(args)?;
    take_or_block(db, args, Block::until(Type::List, &keys, deadline?), (end, Some(count)), reply)
}

fn parse_multi_pop<'a>(args: &mut Args<'a>) -> Result<(Vec<Key<'a>>, End, usize)> {
    let (keys, is_right, count) = args.multi_pop(["LEFT", "RIGHT"])?;
    Ok((keys, if is_right { End::Back } else { End::Front }, count))
}

/// One element's way from a list to another, or to the same.
struct Move<'a> {
    source: Key<'a>,
    target: Key<'a>,
    from: End,
    to: End,
}

impl<'a> Move<'a> {
    fn parse(args: &mut Args<'a>) -> Result<Self> {
        Ok(Self {
            source: args.key()?,
            target: args.key()?,
            from: parse_end(args)?,
            to: parse_end(args)?,
        })
    }

    fn tail_to_head(args: &mut Args<'a>) -> Result<Self> {
        Ok(Self { source: args.key()?, target: args.key()?, from: End::Back, to: End::Front })
    }

    /// Returns false, with no reply, if there is no source.
    fn attempt(&self, db: &mut Keyspace, reply: &mut Reply) -> Result<bool> {
        let limits = &db.limits();
        let source = db.read::<List>(self.source)?;
        let copy = |element: Element| Some(element.item().to_vec());
        let Some(element) = source.and_then(|list| list.find(self.from, copy)) else {
            return Ok(false);
        };

        // The push is announced first, and a list that is rotated is never seen empty.
        let is_rotation = self.source == self.target;
        let mut target = db.edit_or_create::<List>(self.target)?;
        if is_rotation {
            target.pop_and_push(self.from, self.to, &element, limits);
        } else {
            target.push(self.to, &element, limits);
        }
        target.changed_quietly(0);
        target.notify(push_event(self.to));
        drop(target);
        if let Some(mut source) = db.edit::<List>(self.source)? {
            source.cut(self.from, usize::from(!is_rotation), limits);
            source.changed(pop_name(self.from));
        }
        reply.bulk(element);
        Ok(true)
    }

    fn run(&self, db: &mut Keyspace, reply: &mut Reply) -> Result<()> {
        if !self.attempt(db, reply)? {
            reply.null();
        }
        Ok(())
    }

    /// `args` is at the timeout.
    fn run_or_block(&self, db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
        let deadline = args.timeout_seconds(db.now())?;
        if self.attempt(db, reply)? {
            let mut plain: Vec<_> = args.whole().take(args.total() - 1).collect();
            plain[0] = if plain.len() == 3 { b"RPOPLPUSH" } else { b"LMOVE" };
            db.log_as(&plain);
        } else if db.may_block() {
            db.block(args, Block::until(Type::List, &[self.source], deadline));
        } else {
            reply.null();
        }
        Ok(())
    }
}

const LMOVE: Command =
    Command::new("lmove", 5, |db, args, reply| Move::parse(args)?.run(db, reply))
        .flags(&[Write, DenyOom])
        .keys(MOVES)
        .doc(
            "6.2.0",
            "source destination LEFT|RIGHT LEFT|RIGHT",
            "Moves an element from an end of one list to an end of another.",
        );

const BLMOVE: Command =
    Command::new("blmove", 6, |db, args, reply| Move::parse(args)?.run_or_block(db, args, reply))
        .flags(&[Write, DenyOom, Blocking])
        .keys(MOVES)
        .doc(
            "6.2.0",
            "source destination LEFT|RIGHT LEFT|RIGHT timeout",
            "Moves an element between the ends of two lists, once there is one.",
        );

const RPOPLPUSH: Command =
    Command::new("rpoplpush", 3, |db, args, reply| Move::tail_to_head(args)?.run(db, reply))
        .flags(&[Write, DenyOom])
        .keys(MOVES)
        .doc("1.2.0", "source destination", "Moves the tail of one list to the head of another.");

const BRPOPLPUSH: Command = Command::new("brpoplpush", 4, |db, args, reply| {
    Move::tail_to_head(args)?.run_or_block(db, args, reply)
})
.flags(&[Write, DenyOom, Blocking])
.keys(MOVES)
.doc(
    "2.2.0",
    "source destination timeout",
    "Moves the tail of one list to the head of another, once there is one.",
);
