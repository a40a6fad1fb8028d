//! The two ends of a range of a sorted set, by rank, by score or by member.

use std::ops::Range;

use shardwell_resp::{parse_float, parse_int};

use crate::data::error::{Error, Result};
use crate::data::types::Collection;
use crate::data::types::zset::{Order, SortedSet};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    Lex,
}

pub enum Bounds<'a> {
    /// Both included, counted in this order, and from its far end if negative.
    Ranks(i64, i64, Order),
    Between(Cut<'a>, Cut<'a>),
}

/// A place between two members. The flag says that it is after those equal to the value.
pub enum Cut<'a> {
    Start,
    End,
    Score(f64, bool),
    Member(&'a [u8], bool),
}

impl<'a> Bounds<'a> {
    /// Reads the ends as a command gives them: in the order of the reply.
    pub fn parse(by: By, from: &'a [u8], to: &'a [u8], order: Order) -> Result<Self> {
        let (min, max) = if order == Order::Ascending { (from, to) } else { (to, from) };
        let rank = |text| parse_int(text).ok_or(Error::NOT_INTEGER);
        Ok(match by {
            By::Rank => Self::Ranks(rank(from)?, rank(to)?, order),
            By::Score => Self::Between(Cut::score(min, false)?, Cut::score(max, true)?),
            By::Lex => Self::Between(Cut::member(min, false)?, Cut::member(max, true)?),
        })
    }

    /// The ascending ranks that lie within.
    pub fn ranks(&self, set: &SortedSet) -> Range<usize> {
        match *self {
            Self::Ranks(first, last, order) => {
                let resolve = |rank| if rank < 0 { rank + set.len() as i64 } else { rank };
                let (start, end) = (resolve(first).max(0), resolve(last).saturating_add(1));
                let count = end.saturating_sub(start).max(0);
                order.limit(0..set.len(), start as usize, count as usize)
            }
            Self::Between(ref min, ref max) => {
                let start = min.rank(set);
                start..max.rank(set).max(start)
            }
        }
    }
}

impl<'a> Cut<'a> {
    fn score(text: &[u8], is_max: bool) -> Result<Self> {
        let (number, is_open) = text.strip_prefix(b"(").map_or((text, false), |rest| (rest, true));
        let score = parse_bound(number).ok_or(Error::fixed("ERR min or max is not a float"))?;
        Ok(Self::Score(score, is_max != is_open))
    }

    fn member(text: &'a [u8], is_max: bool) -> Result<Self> {
        match text {
            b"-" => Ok(Self::Start),
            b"+" => Ok(Self::End),
            [b'[', member @ ..] => Ok(Self::Member(member, is_max)),
            [b'(', member @ ..] => Ok(Self::Member(member, !is_max)),
            _ => Err(Error::fixed("ERR min or max not valid string range item")),
        }
    }

    /// How many members come before it.
    fn rank(&self, set: &SortedSet) -> usize {
        match *self {
            Self::Start => 0,
            Self::End => set.len(),
            Self::Score(cut, false) => set.count_by_score(|score| score < cut),
            Self::Score(cut, true) => set.count_by_score(|score| score <= cut),
            Self::Member(cut, false) => set.count_by_member(|member| member < cut),
            Self::Member(cut, true) => set.count_by_member(|member| member <= cut),
        }
    }
}

/// Redis is laxer with a bound than with a score: it may be empty, indented or beyond a double.
fn parse_bound(text: &[u8]) -> Option<f64> {
    if text.is_empty() {
        return Some(0.0);
    }
    let text = text.trim_ascii_start();
    parse_float(text).or_else(|| str::from_utf8(text).ok()?.parse().ok()).filter(|n| !n.is_nan())
}
