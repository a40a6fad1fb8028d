//! ARGREP, which searches an array's elements as text.

use super::{Span, parse_index, parse_limit, reader, regex, reply_elements};
use crate::commands::prelude::*;
use crate::data::glob::{glob_matches, glob_matches_ignoring_case};
use crate::data::types::array::Array;
use memchr::memmem::Finder;

const MAX_PREDICATES: usize = 250;

pub const ARGREP: Command = reader("argrep", -6, argrep).doc(
    "8.8.0",
    "key start end <EXACT string|MATCH string|GLOB pattern|RE pattern ...> [AND|OR] [LIMIT limit] \
     [WITHVALUES] [NOCASE]",
    "Returns the indexes of the elements that match any or all of several predicates.",
);

type Predicate<'a> = Box<dyn Fn(&[u8]) -> bool + 'a>;

fn predicate<'a>(kind: &[u8], operand: &'a [u8], ignores_case: bool) -> Result<Predicate<'a>> {
    Ok(match (kind, ignores_case) {
        (b"EXACT", false) => Box::new(move |text| text == operand),
        (b"EXACT", true) => Box::new(|text| text.eq_ignore_ascii_case(operand)),
        (b"MATCH", false) => {
            let finder = Finder::new(operand);
            Box::new(move |text| finder.find(text).is_some())
        }
        (b"MATCH", true) => {
            let finder = Finder::new(&operand.to_ascii_lowercase()).into_owned();
            Box::new(move |text| finder.find(&text.to_ascii_lowercase()).is_some())
        }
        (b"GLOB", false) => Box::new(|text| glob_matches(operand, text)),
        (b"GLOB", true) => Box::new(|text| glob_matches_ignoring_case(operand, text)),
        _ => {
            let regex = regex::compile(operand, ignores_case)?;
            Box::new(move |text| regex.is_match(text))
        }
    })
}

/// An index, `-` for the first, or `+` for the last, which is `None` until the array is known.
fn parse_bound(text: &[u8]) -> Result<Option<u64>> {
    match text {
        b"-" => Ok(Some(0)),
        b"+" => Ok(None),
        _ => parse_index(text).map(Some),
    }
}

fn argrep(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, from, to) = (args.key()?, parse_bound(args.bytes()?)?, parse_bound(args.bytes()?)?);
    let (mut needs_all, mut with_values, mut ignores_case) = (false, false, false);
    let (mut asked, mut limit) = (Vec::new(), usize::MAX);
    while let Some(word) = args.keyword() {
        match &*word {
            b"EXACT" | b"MATCH" | b"GLOB" | b"RE" => asked.push((word, args.bytes()?)),
            b"AND" | b"OR" => needs_all = &*word == b"AND",
            b"LIMIT" => limit = parse_limit(args)?,
            b"WITHVALUES" => with_values = true,
            b"NOCASE" => ignores_case = true,
            _ => return Err(Error::SYNTAX),
        }
        if asked.len() > MAX_PREDICATES {
            return Err(Error::new(format!(
                "ERR too many predicates, maximum is {MAX_PREDICATES}"
            )));
        }
    }
    if asked.is_empty() {
        return Err(Error::SYNTAX);
    }
    let predicates = asked.iter().map(|(kind, operand)| predicate(kind, operand, ignores_case));
    let predicates = predicates.collect::<Result<Vec<_>>>()?;

    let array = db.read::<Array>(key)?;
    let last = array.map_or(0, |array| array.end() - 1);
    let span = Span { from: from.unwrap_or(last), to: to.unwrap_or(last) };
    let found = span.elements(array).filter(|(_, value)| {
        let mut verdicts = predicates.iter().map(|holds| holds(value));
        if needs_all { verdicts.all(|it| it) } else { verdicts.any(|it| it) }
    });
    reply_elements(reply, found.take(limit), with_values);
    Ok(())
}
