//! Adding members to a sorted set and changing their scores.

use super::write_score;
use crate::commands::prelude::*;
use crate::data::types::zset::{Change, SortedSet};

pub const COMMANDS: &[Command] = &[ZADD, ZINCRBY];

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub only_new: bool,
    pub only_existing: bool,
    pub counts_rescored: bool,
    only_greater: bool,
    only_less: bool,
    increments: bool,
}

const ZADD: Command = Command::new("zadd", -4, |db, args, reply| add(db, args, reply, false))
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::UPDATE)])
    .doc(
        "1.2.0",
        "key [NX|XX] [GT|LT] [CH] [INCR] score member [score member ...]",
        "Adds members to a sorted set, or changes their scores.",
    );

const ZINCRBY: Command = Command::new("zincrby", 4, |db, args, reply| add(db, args, reply, true))
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::EXCHANGE)])
    .doc("1.2.0", "key increment member", "Adds to the score of a member, which starts at zero.");

fn add(db: &mut Keyspace, args: &mut Args, reply: &mut Reply, increments: bool) -> Result<()> {
    let key = args.key()?;
    let mut options = Options { increments, ..Options::default() };
    // A score seldom starts with a letter, so the usual command compares no keywords.
    while args.peek().and_then(<[u8]>::first).is_some_and(u8::is_ascii_alphabetic)
        && (options.eat_common(args) || options.eat_own(args))
    {}
    options.check(args.remaining())?;
    let members = (0..args.remaining() / 2).map(|_| Ok((args.float()?, args.bytes()?)));
    options.add(db, key, &members.collect::<Result<Vec<_>>>()?, reply)
}

impl Options {
    /// Takes the next argument if it is an option that GEOADD has too.
    pub fn eat_common(&mut self, args: &mut Args) -> bool {
        let flags = [&mut self.only_new, &mut self.only_existing, &mut self.counts_rescored];
        eat_flag(args, ["NX", "XX", "CH"], flags)
    }

    fn eat_own(&mut self, args: &mut Args) -> bool {
        let flags = [&mut self.only_greater, &mut self.only_less, &mut self.increments];
        eat_flag(args, ["GT", "LT", "INCR"], flags)
    }

    fn check(self, remaining: usize) -> Result<()> {
        let exclusive = [self.only_new, self.only_greater, self.only_less];
        Err(if remaining == 0 || remaining % 2 == 1 {
            Error::SYNTAX
        } else if self.only_new && self.only_existing {
            Error::fixed("ERR XX and NX options at the same time are not compatible")
        } else if exclusive.into_iter().filter(|&is_given| is_given).count() > 1 {
            Error::fixed("ERR GT, LT, and/or NX options at the same time are not compatible")
        } else if self.increments && remaining > 2 {
            Error::fixed("ERR INCR option supports a single increment-element pair")
        } else {
            return Ok(());
        })
    }

    pub fn add(
        self,
        db: &mut Keyspace,
        key: Key,
        members: &[(f64, &[u8])],
        reply: &mut Reply,
    ) -> Result<()> {
        let limits = db.limits();
        let mut set = db.edit_or_create::<SortedSet>(key)?;
        set.prepare_for(members.len(), &limits);
        let (mut added, mut rescored, mut last) = (0, 0, None);
        for &(given, member) in members {
            let change = set.update(member, &limits, |old| {
                last = self.new_score(old, given);
                last.filter(|score| !score.is_nan())
            });
            added += usize::from(change == Change::Added);
            rescored += usize::from(change == Change::Rescored);
        }
        // Only an increment can give NaN, and it has one member, so nothing has changed.
        if last.is_some_and(f64::is_nan) {
            return Err(Error::fixed("ERR resulting score is not a number (NaN)"));
        }
        set.changed_by(added + rescored, if self.increments { "zincr" } else { "zadd" });
        if self.increments {
            write_score(reply, last);
        } else {
            reply.count(if self.counts_rescored { added + rescored } else { added });
        }
        Ok(())
    }

    fn new_score(self, old: Option<f64>, given: f64) -> Option<f64> {
        let Some(old) = old else { return (!self.only_existing).then_some(given) };
        let new = if self.increments { old + given } else { given };
        let is_refused =
            self.only_new || self.only_greater && new <= old || self.only_less && new >= old;
        (!is_refused).then_some(new)
    }
}

fn eat_flag(args: &mut Args, words: [&str; 3], flags: [&mut bool; 3]) -> bool {
    let found = words.into_iter().zip(flags).find(|(word, _)| args.eat(word));
    found.map(|(_, flag)| *flag = true).is_some()
}
