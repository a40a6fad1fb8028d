//! A set of shards in one word.
//!
//! Invariant: it contains every shard that was put in. Past 64 shards, each bit stands for several.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardSet(pub(super) u64);

impl ShardSet {
    pub(super) const ALL: Self = Self(u64::MAX);

    pub(super) fn of(shard: usize) -> Self {
        Self(1 << (shard % 64))
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn without(self, shard: usize) -> Self {
        Self(self.0 & !Self::of(shard).0)
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(super) fn contains(self, shard: usize) -> bool {
        self.overlaps(Self::of(shard))
    }

    /// Its members among this many shards, in rising order.
    pub(super) fn iter(self, shards: usize) -> impl Iterator<Item = usize> {
        (0..shards).filter(move |shard| self.contains(*shard))
    }
}

impl FromIterator<usize> for ShardSet {
    fn from_iter<I: IntoIterator<Item = usize>>(shards: I) -> Self {
        shards.into_iter().map(Self::of).fold(Self::default(), Self::union)
    }
}
