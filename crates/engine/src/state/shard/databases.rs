//! A shard's tables, with sums over them that cost the same however many there are.
//!
//! Invariant: only the table that was last borrowed mutably, the open one, can have changed since
//! `closed` and `in_use` were brought up to date.

use crate::data::store::Table;
use fixedbitset::FixedBitSet;
use std::ops::{Deref, Index, IndexMut};

pub struct Databases {
    tables: Vec<Table>,
    open: usize,
    /// The sums over all other tables.
    closed: Totals,
    /// The open table, and those that hold keys or pages.
    in_use: FixedBitSet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub keys: usize,
    pub volatile: usize,
    /// An empty table counts for nothing, so that `databases` has no bearing on `maxmemory`.
    pub bytes: usize,
    pub idle_bytes: usize,
    /// The values that are compressed, and what that saves. It may wrap.
    pub compressed: usize,
    pub saved_bytes: usize,
}

impl Totals {
    #[inline(always)]
    pub fn of(table: &Table) -> Self {
        Self {
            keys: table.len(),
            volatile: table.volatile(),
            bytes: if table.len() == 0 { 0 } else { table.bytes() },
            idle_bytes: table.idle_bytes(),
            compressed: table.compressed_values(),
            saved_bytes: table.saved_bytes() as usize,
        }
    }

    #[inline(always)]
    fn combine(self, other: Self, operation: impl Fn(usize, usize) -> usize) -> Self {
        Self {
            keys: operation(self.keys, other.keys),
            volatile: operation(self.volatile, other.volatile),
            bytes: operation(self.bytes, other.bytes),
            idle_bytes: operation(self.idle_bytes, other.idle_bytes),
            compressed: operation(self.compressed, other.compressed),
            saved_bytes: operation(self.saved_bytes, other.saved_bytes),
        }
    }
}

impl Databases {
    pub fn new(tables: Vec<Table>) -> Self {
        let in_use = FixedBitSet::with_capacity(tables.len());
        let mut dbs = Self { tables, open: 0, closed: Totals::default(), in_use };
        (0..dbs.tables.len()).for_each(|db| dbs.close(db));
        dbs.open(0);
        dbs
    }

    pub fn into_tables(self) -> Vec<Table> {
        self.tables
    }

    #[inline(always)]
    pub fn totals(&self) -> Totals {
        self.closed.combine(Totals::of(&self.tables[self.open]), usize::wrapping_add)
    }

    /// The databases from `first` on that may hold anything.
    pub fn in_use_from(&self, first: usize) -> impl Iterator<Item = usize> + use<'_> {
        const BITS: usize = usize::BITS as usize;
        let words = self.in_use.as_slice().iter().enumerate().skip(first / BITS);
        words
            .flat_map(|(index, &word)| {
                let rests =
                    std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
                let rests = rests.take_while(|rest| *rest != 0);
                rests.map(move |rest| index * BITS + rest.trailing_zeros() as usize)
            })
            .skip_while(move |db| *db < first)
    }

    pub fn swap(&mut self, first: usize, second: usize) {
        self.close(self.open);
        self.tables.swap(first, second);
        let (had_first, had_second) = (self.in_use[first], self.in_use[second]);
        self.in_use.set(first, had_second);
        self.in_use.set(second, had_first);
        self.open(first);
    }

    #[cold]
    fn switch_to(&mut self, db: usize) {
        self.close(self.open);
        self.open(db);
    }

    fn close(&mut self, db: usize) {
        let totals = Totals::of(&self.tables[db]);
        self.closed = self.closed.combine(totals, usize::wrapping_add);
        self.in_use.set(db, totals != Totals::default());
    }

    fn open(&mut self, db: usize) {
        self.closed = self.closed.combine(Totals::of(&self.tables[db]), usize::wrapping_sub);
        self.in_use.insert(db);
        self.open = db;
    }
}

impl Deref for Databases {
    type Target = [Table];

    #[inline(always)]
    fn deref(&self) -> &[Table] {
        &self.tables
    }
}

impl Index<usize> for Databases {
    type Output = Table;

    #[inline(always)]
    fn index(&self, db: usize) -> &Table {
        &self.tables[db]
    }
}

impl IndexMut<usize> for Databases {
    #[inline(always)]
    fn index_mut(&mut self, db: usize) -> &mut Table {
        if db != self.open {
            self.switch_to(db);
        }
        &mut self.tables[db]
    }
}

#[test]
fn the_totals_and_the_databases_in_use_follow_every_change() {
    use crate::data::{key::KeyHasher, store::Marks, value::Value};

    let (hasher, mut rng) = (KeyHasher::new(1), fastrand::Rng::with_seed(1));
    let mut dbs = Databases::new((0..200).map(|_| Table::new(&hasher)).collect());
    for _ in 0..3000 {
        let [db, other] = [(); 2].map(|()| *rng.choice(&[0, 1, 63, 64, 199]).unwrap());
        let key = hasher.key(rng.choice([b"a", b"b", b"c"]).unwrap());
        match (rng.u8(..8), dbs[db].find(key)) {
            (0, _) => dbs.swap(db, other),
            (1, _) => dbs[db] = Table::new(&hasher),
            (_, Some(place)) => drop(dbs[db].remove(place)),
            (n, None) => {
                _ = dbs[db].insert(key, Value::Int(1), (n < 5).then_some(9), Marks::default())
            }
        }
        let all = dbs.iter().map(Totals::of);
        assert_eq!(Some(dbs.totals()), all.reduce(|sum, it| sum.combine(it, usize::wrapping_add)));
        let is_used = |db: &usize| *db == dbs.open || Totals::of(&dbs[*db]) != Totals::default();
        assert!(dbs.in_use_from(other).eq((other..200).filter(is_used)));
    }
}
