//! Union, intersection and difference, of sets and sorted sets alike.
//!
//! A set takes part as a sorted set whose scores are all one. Results borrow their members from the
//! operands, and hold no member twice.

use foldhash::{HashMap, HashSet};

use crate::data::types::Collection;
use crate::data::types::packed::{Either, Element, Item};
use crate::data::types::set::Set;
use crate::data::types::zset::SortedSet;

#[derive(Clone, Copy)]
pub enum Members<'a> {
    Missing,
    Set(&'a Set),
    Sorted(&'a SortedSet),
}

#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub members: Members<'a>,
    pub weight: f64,
    /// Whether each member scores one, as in a set.
    ignores_scores: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Union,
    Intersection,
    Difference,
}

/// How the scores that a member has in several operands become one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Aggregate {
    Sum,
    Min,
    Max,
    /// The sum of the weights.
    Count,
}

impl<'a> Operand<'a> {
    pub fn new(members: Members<'a>) -> Self {
        Self { members, weight: 1.0, ignores_scores: false }
    }

    fn len(&self) -> usize {
        match self.members {
            Members::Missing => 0,
            Members::Set(set) => set.len(),
            Members::Sorted(set) => set.len(),
        }
    }

    /// With weighted scores.
    fn iter(self) -> impl Iterator<Item = (Item<'a>, f64)> {
        let members = match self.members {
            Members::Missing => None,
            Members::Set(set) => Some(Either::Left(set.iter().map(|member| (member, 1.0)))),
            Members::Sorted(set) => Some(Either::Right(set.iter())),
        };
        members.into_iter().flatten().map(move |(member, s)| (member, or_zero(self.weighted(s))))
    }

    /// The weighted score, which may be NaN.
    fn score(&self, member: &[u8]) -> Option<f64> {
        match self.members {
            Members::Missing => None,
            Members::Set(set) => set.contains(member).then_some(self.weight),
            Members::Sorted(set) => set.score(member).map(|score| self.weighted(score)),
        }
    }

    fn weighted(&self, score: f64) -> f64 {
        if self.ignores_scores { self.weight } else { score * self.weight }
    }
}

impl Operation {
    /// There must be at least one operand.
    pub fn apply<'a>(
        self,
        mut operands: Vec<Operand<'a>>,
        aggregate: Aggregate,
    ) -> Vec<(Element<'a>, f64)> {
        operands.iter_mut().for_each(|it| it.ignores_scores = aggregate == Aggregate::Count);
        let scored = |(member, score): (Item<'a>, f64)| (member.element(), score);
        match self {
            Self::Union => union(&mut operands, aggregate),
            Self::Intersection => intersection(&mut operands, aggregate).map(scored).collect(),
            Self::Difference => difference(operands[0], &operands[1..]).map(scored).collect(),
        }
    }
}

impl Aggregate {
    fn of(self, so_far: f64, score: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => or_zero(so_far + score),
            Self::Min if score < so_far => score,
            Self::Max if score > so_far => score,
            Self::Min | Self::Max => so_far,
        }
    }
}

/// The size of the intersection, counting no further than `limit` unless that is zero.
pub fn count_common(mut operands: Vec<Operand>, limit: usize) -> usize {
    let limit = if limit == 0 { usize::MAX } else { limit };
    intersection(&mut operands, Aggregate::Sum).take(limit).count()
}

fn union<'a>(operands: &mut [Operand<'a>], aggregate: Aggregate) -> Vec<(Element<'a>, f64)> {
    // Sums round as they do in Redis only if they are added up in its order, smallest set first.
    operands.sort_by_key(Operand::len);
    let mut members = Vec::with_capacity(operands.last().map_or(0, Operand::len));
    let mut indexes = HashMap::with_capacity_and_hasher(members.capacity(), Default::default());
    for (member, score) in operands.iter().flat_map(|operand| operand.iter()) {
        let member = member.element();
        let index = *indexes.entry(member).or_insert(members.len());
        match members.get_mut(index) {
            Some((_, so_far)) => *so_far = aggregate.of(*so_far, score),
            None => members.push((member, score)),
        }
    }
    members
}

fn intersection<'a>(
    operands: &mut [Operand<'a>],
    aggregate: Aggregate,
) -> impl Iterator<Item = (Item<'a>, f64)> {
    operands.sort_by_key(Operand::len);
    operands[0].iter().filter_map(move |(member, score)| {
        let add = |so_far, other: &Operand| Some(aggregate.of(so_far, other.score(&member)?));
        operands[1..].iter().try_fold(score, add).map(|score| (member, score))
    })
}

fn difference<'a>(
    first: Operand<'a>,
    others: &[Operand<'a>],
) -> impl Iterator<Item = (Item<'a>, f64)> {
    // An operand smaller than the first is cheaper to read once than to search for each member.
    let (small, large): (Vec<_>, Vec<_>) =
        others.iter().copied().partition(|other| other.len() < first.len());
    let excluded: HashSet<_> =
        small.into_iter().flat_map(Operand::iter).map(|(member, _)| member.element()).collect();
    first.iter().filter(move |(member, _)| {
        !excluded.contains(&member.element()) && large.iter().all(|o| o.score(member).is_none())
    })
}

/// Infinities that cancel, or one weighted by zero, count as zero.
fn or_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}
