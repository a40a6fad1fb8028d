//! The expires table: where in a segment keys may be due.
//!
//! Invariant: no entry of a group has a deadline before that group's bound, or the segment's.
//!
//! A group is a 64th of the segment's hash range, about ten keys. Deadlines themselves stay in the
//! entries, so a TTL costs 8 bytes there and under one here. A bound is lowered when a deadline is
//! set, and raised when the sampler visits the group.

pub const GROUPS: usize = 64;
const NEVER: i64 = i64::MAX;

pub struct Expires {
    earliest: i64,
    /// Absent until the segment has a key with a deadline.
    groups: Option<Box<[i64; GROUPS]>>,
}

impl Default for Expires {
    fn default() -> Self {
        Self { earliest: NEVER, groups: None }
    }
}

impl Expires {
    pub fn group_of(tag: u16) -> usize {
        (usize::from(tag) * GROUPS) >> 16
    }

    pub fn first_tag_of(group: usize) -> u16 {
        ((group << 16) / GROUPS) as u16
    }

    pub fn earliest(&self) -> i64 {
        self.earliest
    }

    pub fn bound(&self, group: usize) -> i64 {
        self.groups.as_ref().map_or(NEVER, |groups| groups[group])
    }

    #[inline]
    pub fn lower(&mut self, group: usize, deadline: i64) {
        if deadline != NEVER {
            let bound = &mut self.groups.get_or_insert_with(|| Box::new([NEVER; GROUPS]))[group];
            *bound = deadline.min(*bound);
            self.earliest = self.earliest.min(deadline);
        }
    }

    /// A bit for each group that may hold a deadline before `now`.
    pub fn due_groups(&self, now: i64) -> u64 {
        (0..GROUPS).fold(0, |due, group| due | u64::from(self.bound(group) < now) << group)
    }

    /// Forgets the bounds before `now`. The caller then lowers them by what it finds there.
    pub fn reset_due(&mut self, now: i64) {
        self.earliest = NEVER;
        for bound in self.groups.iter_mut().flat_map(|groups| groups.iter_mut()) {
            if *bound < now {
                *bound = NEVER;
            }
            self.earliest = self.earliest.min(*bound);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.groups.as_ref().map_or(0, |groups| size_of_val(&**groups))
    }
}
