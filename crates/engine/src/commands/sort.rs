//! SORT and SORT_RO.
//!
//! Invariant: the order is total, so it does not depend on how a set happens to be laid out.

use super::prelude::*;
use crate::data::args::Keyword;
use crate::data::slot::{key_slot, tag_of};
use crate::data::types::list::{End, List};
use crate::data::types::zset::Order;
use crate::data::value::ValueRef;
use crate::state::client::Caller;
use memchr::{memchr, memmem};
use shardwell_resp::parse_float;
use std::cmp::Ordering;
use std::ops::Range;

pub const FAMILY: Family<BoundHandler<()>> =
    Family { group: Group::Generic, commands: &[&[SORT, SORT_RO]] };

/// Elements times GET patterns can be absurdly many for a short request.
const MAX_RESULTS: usize = 1 << 28;

const SORT: Command<BoundHandler<()>> = Command::bound("sort", -2, |(), db, args, reply| {
    sort(db, args, reply, true)
})
.flags(&[Write, DenyOom, Dangerous])
.keys(&[Keys::at(1, Access::READ), Keys::found_by(find_target, Access::OVERWRITE)])
.scope(Scope::KeysUnless(reads_other_keys))
.doc(
    "1.0.0",
    "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC|DESC] [ALPHA] \
         [STORE destination]",
    "Sorts the elements of a list, set or sorted set, and may store them as a list.",
);

const SORT_RO: Command<BoundHandler<()>> = Command::bound("sort_ro", -2, |(), db, args, reply| {
    sort(db, args, reply, false)
})
.flags(&[ReadOnly, Dangerous])
.keys(&[Keys::at(1, Access::READ)])
.scope(Scope::KeysUnless(reads_other_keys))
.doc(
    "7.0.0",
    "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC|DESC] [ALPHA]",
    "Sorts the elements of a list, set or sorted set.",
);

/// Each option that has a value, with the value's position.
fn valued_options(args: &Args) -> impl Iterator<Item = (Keyword, usize)> {
    let mut at = 2;
    std::iter::from_fn(move || {
        let (option, value_at) = (Keyword::new(args.get(at)?), at + 1);
        at += match &*option {
            b"LIMIT" => 3,
            b"BY" | b"GET" | b"STORE" => 2,
            _ => 1,
        };
        (value_at < args.total()).then_some((option, value_at))
    })
}

fn find_target(args: &Args, visit: &mut dyn FnMut(usize)) -> bool {
    if let Some((_, at)) = valued_options(args).filter(|(option, _)| **option == *b"STORE").last() {
        visit(at);
    }
    true
}

fn reads_other_keys(args: &Args) -> bool {
    valued_options(args)
        .any(|(option, at)| matches!(&*option, b"BY" | b"GET") && args[at].contains(&b'*'))
}

/// What to look up for each element.
#[derive(Clone, Copy)]
enum Pattern<'a> {
    /// `#`.
    Element,
    /// `before*after`, or `before*after->field`.
    Key { before: &'a [u8], after: &'a [u8], field: Option<&'a [u8]> },
    /// Anything else finds nothing.
    Constant,
}

impl<'a> Pattern<'a> {
    fn parse(text: &'a [u8]) -> Self {
        let Some(star) = memchr(b'*', text) else {
            return if text == b"#" { Self::Element } else { Self::Constant };
        };
        let (before, rest) = (&text[..star], &text[star + 1..]);
        match memmem::find(rest, b"->").filter(|arrow| arrow + 2 < rest.len()) {
            Some(arrow) => {
                Self::Key { before, after: &rest[..arrow], field: Some(&rest[arrow + 2..]) }
            }
            None => Self::Key { before, after: rest, field: None },
        }
    }

    /// A key of the wrong type counts as missing.
    fn look_up<R>(
        self,
        db: &mut Keyspace,
        element: &[u8],
        found: impl FnOnce(&[u8]) -> R,
    ) -> Option<R> {
        let Self::Key { before, after, field } = self else {
            return matches!(self, Self::Element).then(|| found(element));
        };
        let name = [before, element, after].concat();
        match (db.value(db.key(&name))?, field) {
            (ValueRef::Hash(hash), Some(field)) => hash.get(field).map(|value| found(&value)),
            (value, None) => value.as_string().map(|value| found(&value)),
            _ => None,
        }
    }
}

/// In a cluster, every key that a pattern can form must have the tag of the key's slot.
fn keep_to_slot(db: &Keyspace, key: &[u8], pattern: Pattern, option: &str) -> Result<()> {
    match pattern {
        Pattern::Key { before, .. }
            if db.is_in_cluster()
                && tag_of(before).map(|_| key_slot(before)) != Some(key_slot(key)) =>
        {
            Err(Error::new(format!(
                "ERR {option} option of SORT denied in Cluster mode when keys formed by the pattern \
                 may be in different slots."
            )))
        }
        _ => Ok(()),
    }
}

#[derive(Default)]
struct Options<'a> {
    by: Option<Pattern<'a>>,
    keeps_order: bool,
    /// The offset and the count.
    limit: Option<(i64, i64)>,
    gets: Vec<Pattern<'a>>,
    is_descending: bool,
    is_alphabetic: bool,
    target: Option<Key<'a>>,
    /// Whether a weight has turned out to have a NUL.
    has_padded_weight: bool,
}

impl<'a> Options<'a> {
    fn parse(db: &Executor, args: &mut Args<'a>, may_store: bool) -> Result<Self> {
        let mut options = Self::default();
        let permit = |args: &Args, option| match db.may_read_all_keys(args) {
            true => Ok(()),
            false => Err(Error::new(format!(
                "ERR {option} option of SORT denied due to insufficient ACL permissions."
            ))),
        };
        while let Some(option) = args.keyword() {
            match &*option {
                b"ASC" => options.is_descending = false,
                b"DESC" => options.is_descending = true,
                b"ALPHA" => options.is_alphabetic = true,
                b"LIMIT" if args.remaining() > 1 => {
                    options.limit = Some((args.int()?, args.int()?))
                }
                b"STORE" if may_store => options.target = Some(args.key()?),
                b"BY" => match Pattern::parse(args.bytes()?) {
                    pattern @ Pattern::Key { .. } => {
                        keep_to_slot(db, &args[1], pattern, "BY")?;
                        permit(args, "BY")?;
                        options.by = Some(pattern);
                    }
                    _ => options.keeps_order = true,
                },
                b"GET" => {
                    let pattern = Pattern::parse(args.bytes()?);
                    keep_to_slot(db, &args[1], pattern, "GET")?;
                    options.gets.push(pattern);
                    permit(args, "GET")?;
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        if options.gets.is_empty() {
            options.gets.push(Pattern::Element);
        }
        Ok(options)
    }

    /// The places, among `len` in order, that LIMIT keeps.
    fn window(&self, len: usize) -> Range<usize> {
        let (offset, count) = self.limit.unwrap_or((0, -1));
        let start = (offset.max(0) as usize).min(len);
        start..start + usize::try_from(count).unwrap_or(len).min(len - start)
    }

    /// The same places, counted from the front of a collection that is to be read backwards.
    fn unsorted_window(&self, len: usize) -> Range<usize> {
        let window = self.window(len);
        if self.is_descending { len - window.end..len - window.start } else { window }
    }
}

/// What an element is sorted by.
#[derive(PartialEq, PartialOrd)]
enum Weight {
    Number(f64),
    /// What BY found, with ALPHA.
    Text(Option<Vec<u8>>),
    /// The element alone decides.
    None,
}

/// Reads a number up to any NUL, as Redis 7.4 does. From such a primary it may also have leading
/// spaces, and nothing at all is zero.
fn parse_score(text: &[u8], is_replay: bool, is_padded: &mut bool) -> Result<f64> {
    let end = memchr(0, text);
    *is_padded |= end.is_some();
    let score = match &text[..end.unwrap_or(text.len())] {
        [] if is_replay => Some(0.0),
        text if is_replay => parse_float(text.trim_ascii_start()),
        text => parse_float(text),
    };
    score.ok_or(Error::fixed("ERR One or more scores can't be converted into double"))
}

/// The elements that `options` selects from a key, in order.
fn select(db: &mut Keyspace, key: Key, options: &mut Options) -> Result<Vec<Vec<u8>>> {
    let must_repeat = options.target.is_some() || db.caller() == Caller::Script;
    let Some(value) = db.value(key) else { return Ok(Vec::new()) };
    let is_set = matches!(value, ValueRef::Set(_));
    if is_set && options.keeps_order {
        // A set's own order differs between servers, which only a plain reply can afford.
        (options.keeps_order, options.is_alphabetic, options.by) = (!must_repeat, true, None);
        options.is_descending &= must_repeat;
    }
    let wanted = |len| if options.keeps_order { options.unsorted_window(len) } else { 0..len };
    let mut elements: Vec<Vec<u8>> = match value {
        ValueRef::List(list) => list.to_vec(wanted(list.len())),
        ValueRef::Set(set) => {
            let range = wanted(set.len());
            set.iter().skip(range.start).take(range.len()).map(|it| it.to_vec()).collect()
        }
        ValueRef::SortedSet(set) => {
            set.range(wanted(set.len()), Order::Ascending).map(|(it, _)| it.to_vec()).collect()
        }
        _ => return Err(Error::WRONG_TYPE),
    };
    if !options.keeps_order {
        return arrange(db, elements, options, is_set);
    }
    if options.is_descending {
        elements.reverse();
    }
    Ok(elements)
}

fn arrange(
    db: &mut Keyspace,
    elements: Vec<Vec<u8>>,
    options: &mut Options,
    is_set: bool,
) -> Result<Vec<Vec<u8>>> {
    let is_replay = db.is_replay();
    let mut rows = Vec::with_capacity(elements.len());
    for (index, element) in elements.into_iter().enumerate() {
        let mut score = |text: &[u8]| parse_score(text, is_replay, &mut options.has_padded_weight);
        let weight = match (options.is_alphabetic, options.by) {
            (true, None) => Weight::None,
            (true, Some(by)) => Weight::Text(by.look_up(db, &element, <[u8]>::to_vec)),
            (false, None) => Weight::Number(score(&element)?),
            (false, Some(by)) => {
                Weight::Number(by.look_up(db, &element, score).unwrap_or(Ok(0.0))?)
            }
        };
        rows.push((weight, element, index));
    }

    // Elements with equal texts keep their order, if they have one. Other ties go by element.
    let ties_by_element = is_set || !options.is_alphabetic || options.by.is_none();
    let compare = |a: &(Weight, Vec<u8>, usize), b: &(Weight, Vec<u8>, usize)| {
        let order = a.0.partial_cmp(&b.0).unwrap_or(Ordering::Equal);
        let order = if ties_by_element { order.then_with(|| a.1.cmp(&b.1)) } else { order };
        (if options.is_descending { order.reverse() } else { order }).then(a.2.cmp(&b.2))
    };
    let window = options.window(rows.len());
    if window.end < rows.len() {
        rows.select_nth_unstable_by(window.end, compare);
        rows.truncate(window.end);
    }
    rows.sort_unstable_by(compare);
    Ok(rows.drain(window).map(|(_, element, _)| element).collect())
}

fn sort(db: &mut Executor, args: &mut Args, reply: &mut Reply, may_store: bool) -> Result<()> {
    db.count_lookups(true);
    let (key, mut options) = (args.key()?, Options::parse(db, args, may_store)?);
    let elements = select(db, key, &mut options)?;
    let count = elements.len().saturating_mul(options.gets.len());
    if count > MAX_RESULTS.max(elements.len()) {
        return Err(Error::fixed("ERR too many elements for that many GET options"));
    }
    let lookups =
        elements.iter().flat_map(|element| options.gets.iter().map(move |get| (get, element)));

    let Some(target) = options.target else {
        reply.array(count);
        for (get, element) in lookups {
            get.look_up(db, element, |found| reply.bulk(found)).unwrap_or_else(|| reply.null());
        }
        return Ok(());
    };
    let (mut list, limits) = (List::default(), db.limits());
    for (get, element) in lookups {
        let mut push = |found: &[u8]| list.push(End::Back, found, &limits);
        get.look_up(db, element, &mut push).unwrap_or_else(|| push(b""));
    }
    // Replicas are sent the result where theirs could differ: Redis leaves ties between texts to
    // chance, Redis 8 refuses padded weights, and they still see the due fields that a hash hides.
    let mut patterns = options.by.iter().chain(&options.gets);
    let may_differ = options.is_alphabetic && options.by.is_some()
        || options.has_padded_weight
        || patterns.any(|pattern| matches!(pattern, Pattern::Key { field: Some(_), .. }));
    let logged = (count > 0 && may_differ && db.is_logging()).then(|| list.clone());
    db.store(target, list, "sortstore");
    if let Some(list) = logged {
        log_list(db, target, &list);
    }
    reply.count(count);
    Ok(())
}

fn log_list(db: &mut Keyspace, key: Key, list: &List) {
    const ELEMENTS_PER_PUSH: usize = 1024;
    db.log_as(&[b"DEL", key.bytes]);
    let items = list.to_vec(0..list.len());
    for chunk in items.chunks(ELEMENTS_PER_PUSH) {
        let command = [b"RPUSH", key.bytes].into_iter().chain(chunk.iter().map(|item| &**item));
        db.log_as(&command.collect::<Vec<_>>());
    }
}
