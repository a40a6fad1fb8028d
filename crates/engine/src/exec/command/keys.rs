//! Where a command's keys are among its arguments, and what it does to them.

use crate::data::args::Args;
use shardwell_resp::parse_int;

/// Redis's key flags. They decide which ACL permissions a key needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(u8);

impl Access {
    const NAMES: [&str; 8] = ["RO", "RW", "OW", "RM", "access", "update", "insert", "delete"];
    const RO: u8 = 1;
    const RW: u8 = 2;
    const OW: u8 = 4;
    const RM: u8 = 8;
    const READS: u8 = 16;
    const UPDATES: u8 = 32;
    const INSERTS: u8 = 64;
    const DELETES: u8 = 128;

    /// Reveals only that the key exists, or its size: EXISTS, LLEN.
    pub const INSPECT: Self = Self(Self::RO);
    /// GET.
    pub const READ: Self = Self(Self::RO | Self::READS);
    /// Adds without revealing: LPUSH.
    pub const INSERT: Self = Self(Self::RW | Self::INSERTS);
    /// Changes without revealing: HSET, EXPIRE.
    pub const UPDATE: Self = Self(Self::RW | Self::UPDATES);
    /// Removes part without revealing: HDEL.
    pub const DELETE: Self = Self(Self::RW | Self::DELETES);
    /// Changes and reveals: INCR.
    pub const EXCHANGE: Self = Self(Self::RW | Self::READS | Self::UPDATES);
    /// Adds and reveals: the target of PFMERGE.
    pub const MERGE: Self = Self(Self::RW | Self::READS | Self::INSERTS);
    /// Removes and reveals: LPOP.
    pub const TAKE: Self = Self(Self::RW | Self::READS | Self::DELETES);
    /// Reads, and may refresh a cache: PFCOUNT.
    pub const REFRESH: Self = Self(Self::RW | Self::READS);
    /// Replaces the value: SETEX, the target of SUNIONSTORE.
    pub const OVERWRITE: Self = Self(Self::OW | Self::UPDATES);
    /// Sets a key only if it is missing: SETNX.
    pub const CREATE: Self = Self(Self::OW | Self::INSERTS);
    /// DEL.
    pub const REMOVE: Self = Self(Self::RM | Self::DELETES);

    pub fn reads(self) -> bool {
        self.0 & Self::READS != 0
    }

    pub fn writes(self) -> bool {
        self.0 & (Self::UPDATES | Self::INSERTS | Self::DELETES) != 0
    }

    /// As COMMAND INFO lists them.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        (0..8).filter(move |bit| self.0 >> bit & 1 == 1).map(|bit| Self::NAMES[bit])
    }
}

/// Positions count from the command's name, which is 0.
#[derive(Clone, Copy, Debug)]
pub enum Search {
    /// `last` counts from the end if it is negative.
    Range { first: usize, last: isize, step: usize },
    /// The argument at this position is the number of keys that follow it.
    Counted(usize),
    /// One key after the keyword, wherever that stands from position `from` on.
    After { keyword: &'static str, from: usize },
    /// Visits the positions, and returns whether the arguments make sense.
    Custom(fn(&Args, &mut dyn FnMut(usize)) -> bool),
}

#[derive(Clone, Copy, Debug)]
pub struct Keys {
    pub search: Search,
    /// The most that the command may do to them.
    pub access: Access,
    narrow: Option<fn(&Args) -> Access>,
}

impl Keys {
    pub const fn at(position: usize, access: Access) -> Self {
        Self::range(position, position as isize, 1, access)
    }

    pub const fn range(first: usize, last: isize, step: usize, access: Access) -> Self {
        Self { search: Search::Range { first, last, step }, access, narrow: None }
    }

    pub const fn counted(position: usize, access: Access) -> Self {
        Self { search: Search::Counted(position), access, narrow: None }
    }

    pub const fn after(keyword: &'static str, from: usize, access: Access) -> Self {
        Self { search: Search::After { keyword, from }, access, narrow: None }
    }

    pub const fn found_by(find: fn(&Args, &mut dyn FnMut(usize)) -> bool, access: Access) -> Self {
        Self { search: Search::Custom(find), access, narrow: None }
    }

    /// For a command whose options decide what it does to the keys.
    pub const fn narrowed_by(self, narrow: fn(&Args) -> Access) -> Self {
        Self { narrow: Some(narrow), ..self }
    }

    pub fn is_variable(&self) -> bool {
        self.narrow.is_some()
    }

    #[inline]
    pub(super) fn access_for(&self, args: &Args) -> Access {
        self.narrow.map_or(self.access, |narrow| narrow(args))
    }

    #[inline]
    pub(super) fn find(&self, args: &Args, visit: &mut impl FnMut(usize)) -> bool {
        let total = args.total();
        match self.search {
            Search::Range { first, last, step } => {
                let end = if last < 0 {
                    total.saturating_add_signed(last + 1)
                } else {
                    last as usize + 1
                };
                (first..end.min(total)).step_by(step).for_each(visit);
            }
            Search::Counted(at) => {
                let count =
                    args.get(at).and_then(parse_int).and_then(|count| usize::try_from(count).ok());
                let Some(count) = count.filter(|count| *count < total - at) else { return false };
                (at + 1..=at + count).for_each(visit);
            }
            Search::After { keyword, from } => {
                let is_keyword = |at: &usize| args[*at].eq_ignore_ascii_case(keyword.as_bytes());
                (from..total - 1).filter(is_keyword).for_each(|at| visit(at + 1));
            }
            Search::Custom(find) => return find(args, visit),
        }
        true
    }
}
