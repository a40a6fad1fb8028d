//! Hashes: fields with values, and for some of them a deadline.
//!
//! Invariant: only a field that exists has a deadline.
//!
//! Deadlines are a sorted set of fields beside the hash, so a hash without any pays nothing for
//! them, and those that are due are found without a search.
//!
//! Fields that are due cannot always be removed at once: there may be too many, or the server may
//! be a replica. [`Hash::hide_before`] then makes them absent to all but the `stored` methods.

#[cfg(test)]
mod tests;

use fastrand::Rng;

use super::dict::{Dict, Draw};
use super::packed::{Either, Element, Item, Packed};
use super::zset::{Order, SortedSet};
use super::{Collection, Limits, Packable};
use crate::data::handle::{Form, Handle};
use crate::data::memory::allocated;
use std::borrow::Cow;

/// A score holds milliseconds exactly up to here. Later deadlines never come, and are kept in the
/// bits of negative scores.
const FAR: i64 = 1 << 53;

/// The small form is field, value, field, value.
#[derive(Clone, Debug)]
pub struct Hash(Handle<Packed, Boxed>);

/// A hash that is large, or has had a deadline.
#[derive(Clone, Debug)]
struct Boxed {
    fields: Fields<Packed, Box<Dict>>,
    deadlines: SortedSet,
    /// The first of `deadlines`, which every access to the key asks for.
    earliest: Option<i64>,
    hidden: Option<Box<Hidden>>,
}

#[derive(Clone, Debug)]
struct Hidden {
    /// Fields with a deadline before this are hidden.
    before: i64,
    count: usize,
    /// Hidden fields in whose place new ones were set.
    displaced: Vec<Vec<u8>>,
}

#[derive(Clone, Debug)]
enum Fields<P, D> {
    Small(P),
    Large(D),
}

impl Default for Hash {
    fn default() -> Self {
        Self(Handle::small(Packed::default()))
    }
}

impl Packable for Hash {
    fn packed(&self) -> Option<Cow<'_, [u8]>> {
        let Form::Small(small) = self.0.form() else { return None };
        Some(small.buffer().into())
    }

    fn from_packed(bytes: Box<[u8]>) -> Self {
        Self(Handle::small(Packed::from_buffer(bytes)))
    }
}

impl Collection for Hash {
    fn len(&self) -> usize {
        self.stored_len() - self.hidden().map_or(0, |hidden| hidden.count)
    }

    fn heap_bytes(&self) -> usize {
        let fields = match self.fields() {
            Fields::Small(packed) => packed.heap_bytes(),
            Fields::Large(dict) => allocated(size_of::<Dict>()) + dict.heap_bytes(),
        };
        let Form::Large(boxed) = self.0.form() else { return fields };
        fields + allocated(size_of::<Boxed>()) + boxed.deadlines.heap_bytes()
    }

    fn encoding(&self) -> &'static str {
        match (self.0.form(), self.fields()) {
            (Form::Small(_), _) => "listpack",
            (_, Fields::Small(_)) => "listpackex",
            (_, Fields::Large(_)) => "hashtable",
        }
    }
}

impl Hash {
    /// Builds a hash from field, value, field, value. Gives nothing if a field repeats.
    pub fn from_elements(elements: &[Element], limits: &Limits) -> Option<Self> {
        let (pairs, []) = elements.as_chunks() else { return None };
        let (entries, value) = (limits.hash_max_listpack_entries, limits.hash_max_listpack_value);
        if let Some(packed) = Packed::default().with_records(elements, 2, entries, value) {
            return Some(Self(Handle::small(packed)));
        }
        let mut hash = Self::default();
        let dict = hash.enlarge();
        pairs.iter().all(|[field, value]| dict.insert(&field.item(), &value.item())).then_some(hash)
    }

    /// Converts at once if `count` fields, about to be set, are too many for the compact form.
    pub fn prepare_for(&mut self, count: usize, limits: &Limits) {
        if count > limits.hash_max_listpack_entries {
            self.enlarge();
        }
    }

    /// The number of fields, with the hidden ones.
    pub fn stored_len(&self) -> usize {
        match self.fields() {
            Fields::Small(packed) => packed.len() / 2,
            Fields::Large(dict) => dict.len(),
        }
    }

    pub fn get(&self, field: &[u8]) -> Option<Item<'_>> {
        if self.hides(field) {
            return None;
        }
        match self.fields() {
            Fields::Small(packed) => Some(packed.iter_at(packed.find(field, 2)?.1).nth(1)?.item()),
            Fields::Large(dict) => dict.get(field).map(Item::from),
        }
    }

    /// Sets a field and drops its deadline. Returns whether the field is new.
    pub fn insert(&mut self, field: &[u8], value: &[u8], limits: &Limits) -> bool {
        self.clear_deadline(field);
        self.insert_keeping_deadline(field, value, limits)
    }

    pub fn insert_keeping_deadline(&mut self, field: &[u8], value: &[u8], limits: &Limits) -> bool {
        if self.hides(field) {
            self.displace(field);
        }
        if let Fields::Small(packed) = self.fields_mut()
            && field.len().max(value.len()) <= limits.hash_max_listpack_value
            && packed.can_grow_by(field.len() + value.len())
        {
            let found = packed.find(field, 2);
            match found {
                Some((_, place)) => {
                    let place = packed.iter_at(place).skipping(1).place();
                    packed.splice(place, 1, &[Element::new(value)]);
                }
                None => packed.push(&[Element::new(field), Element::new(value)]),
            }
            self.prepare_for(self.stored_len(), limits);
            return found.is_none();
        }
        self.enlarge().insert(field, value)
    }

    pub fn remove(&mut self, field: &[u8]) -> bool {
        !self.hides(field) && self.remove_stored(field)
    }

    fn remove_stored(&mut self, field: &[u8]) -> bool {
        self.clear_stored_deadline(field);
        match self.fields_mut() {
            Fields::Small(packed) => packed.remove_record(field, 2),
            Fields::Large(dict) => dict.remove(field),
        }
    }

    /// Each field and its value.
    pub fn iter(&self) -> impl Iterator<Item = (Item<'_>, Item<'_>)> {
        let hides_any = self.hidden().is_some();
        self.iter_stored().filter(move |(field, _)| !(hides_any && self.hides(field)))
    }

    fn iter_stored(&self) -> impl Iterator<Item = (Item<'_>, Item<'_>)> {
        match self.fields() {
            Fields::Small(packed) => {
                Either::Left(packed.pairs().map(|(f, v)| (f.item(), v.item())))
            }
            Fields::Large(dict) => Either::Right(dict.iter().map(|(f, v)| (f.into(), v.into()))),
        }
    }

    /// See [`Dict::scan`]. The compact form is visited whole.
    pub fn scan(&self, cursor: u64, count: usize, mut visit: impl FnMut(&[u8], &[u8])) -> u64 {
        self.scan_stored(cursor, count, |field, value| {
            if !self.hides(field) {
                visit(field, value);
            }
        })
    }

    pub fn scan_stored(
        &self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> u64 {
        if let Fields::Large(dict) = self.fields() {
            return dict.scan(cursor, count, visit);
        }
        self.iter_stored().for_each(|(field, value)| visit(&field, &value));
        0
    }

    pub fn draw(&self, draw: Draw, rng: &mut Rng, mut visit: impl FnMut(&[u8], &[u8])) {
        let hides_any = self.hidden().is_some();
        match self.fields() {
            Fields::Small(packed) => {
                let pairs = packed.pairs().filter(|(f, _)| !(hides_any && self.hides(&f.item())));
                draw.among(pairs, self.len(), rng, |(f, v)| visit(&f.item(), &v.item()));
            }
            Fields::Large(dict) => {
                dict.draw_where(draw, self.len(), |field| !self.hides(field), rng, visit);
            }
        }
    }

    /// A field's deadline, in Unix milliseconds.
    pub fn deadline(&self, field: &[u8]) -> Option<i64> {
        self.stored_deadline(field).filter(|_| !self.hides(field))
    }

    pub fn stored_deadline(&self, field: &[u8]) -> Option<i64> {
        self.timed()?.deadlines.score(field).map(deadline_of)
    }

    /// Gives a deadline, which must not be negative, to a field, which must exist.
    pub fn set_deadline(&mut self, field: &[u8], deadline: i64) {
        let boxed = self.boxed();
        boxed.deadlines.insert(field, score_of(deadline), &Limits::default());
        boxed.recount();
    }

    /// Returns whether the field had a deadline.
    pub fn clear_deadline(&mut self, field: &[u8]) -> bool {
        !self.hides(field) && self.clear_stored_deadline(field)
    }

    fn clear_stored_deadline(&mut self, field: &[u8]) -> bool {
        let Form::Large(boxed) = self.0.form_mut() else { return false };
        let had_one = boxed.earliest.is_some() && boxed.deadlines.remove(field);
        if had_one {
            boxed.recount();
        }
        had_one
    }

    /// The earliest deadline of any field, hidden or not.
    pub fn next_deadline(&self) -> Option<i64> {
        self.timed()?.earliest
    }

    /// Removes up to `most` of the fields whose deadlines are before `now`, and returns them.
    pub fn take_due(&mut self, now: i64, most: usize) -> Vec<Vec<u8>> {
        let Some(boxed) = self.timed() else { return Vec::new() };
        let first = boxed.count_far();
        let ranks = first..first + boxed.count_before(now).min(most);
        let fields = boxed.deadlines.range(ranks, Order::Ascending);
        let fields: Vec<_> = fields.map(|(field, _)| field.to_vec()).collect();
        fields.iter().for_each(|field| _ = self.remove_stored(field));
        fields
    }

    /// Hides the fields whose deadlines are before `now`, and no others.
    pub fn hide_before(&mut self, now: i64) {
        if let Form::Large(boxed) = self.0.form_mut() {
            let count = boxed.count_before(now);
            let hidden = || Box::new(Hidden { before: now, count, displaced: Vec::new() });
            boxed.hidden = (count > 0).then(hidden);
        }
    }

    /// The hidden fields that were removed because new ones of the same name were set.
    #[inline]
    pub fn take_displaced(&mut self) -> Vec<Vec<u8>> {
        let Form::Large(boxed) = self.0.form_mut() else { return Vec::new() };
        let Some(hidden) = &mut boxed.hidden else { return Vec::new() };
        let displaced = std::mem::take(&mut hidden.displaced);
        boxed.hidden.take_if(|hidden| hidden.count == 0);
        displaced
    }

    #[cold]
    fn displace(&mut self, field: &[u8]) {
        if let Some(hidden) = &mut self.boxed().hidden {
            hidden.displaced.push(field.to_vec());
        }
        self.remove_stored(field);
    }

    #[inline]
    fn hidden(&self) -> Option<&Hidden> {
        let Form::Large(boxed) = self.0.form() else { return None };
        boxed.hidden.as_deref()
    }

    #[inline]
    fn hides(&self, field: &[u8]) -> bool {
        self.hidden().is_some_and(|hidden| {
            self.stored_deadline(field).is_some_and(|deadline| deadline < hidden.before)
        })
    }

    fn timed(&self) -> Option<&Boxed> {
        match self.0.form() {
            Form::Large(boxed) if boxed.earliest.is_some() => Some(boxed),
            _ => None,
        }
    }

    fn fields(&self) -> Fields<&Packed, &Dict> {
        match self.0.form() {
            Form::Small(packed) => Fields::Small(packed),
            Form::Large(boxed) => match &boxed.fields {
                Fields::Small(packed) => Fields::Small(packed),
                Fields::Large(dict) => Fields::Large(dict),
            },
        }
    }

    fn fields_mut(&mut self) -> Fields<&mut Packed, &mut Dict> {
        match self.0.form_mut() {
            Form::Small(packed) => Fields::Small(packed),
            Form::Large(boxed) => match &mut boxed.fields {
                Fields::Small(packed) => Fields::Small(packed),
                Fields::Large(dict) => Fields::Large(dict),
            },
        }
    }

    fn boxed(&mut self) -> &mut Boxed {
        if let Form::Small(packed) = self.0.form_mut() {
            let fields = Fields::Small(std::mem::take(packed));
            let deadlines = SortedSet::default();
            let boxed = Boxed { fields, deadlines, earliest: None, hidden: None };
            self.0 = Handle::large(Box::new(boxed));
        }
        let Form::Large(boxed) = self.0.form_mut() else {
            unreachable!("it has just been converted")
        };
        boxed
    }

    fn enlarge(&mut self) -> &mut Dict {
        let fields = &mut self.boxed().fields;
        if let Fields::Small(packed) = fields {
            let mut dict = Box::<Dict>::default();
            packed.pairs().for_each(|(field, value)| _ = dict.insert(&field.item(), &value.item()));
            *fields = Fields::Large(dict);
        }
        let Fields::Large(dict) = fields else { unreachable!("it has just been converted") };
        dict
    }
}

impl Boxed {
    fn count_before(&self, time: i64) -> usize {
        let ranks = self.deadlines.count_by_score(|score| (score as i64) < time);
        ranks.saturating_sub(self.count_far())
    }

    fn count_far(&self) -> usize {
        self.deadlines.count_by_score(|score| score < 0.0)
    }

    /// Follows a change to the deadlines.
    fn recount(&mut self) {
        // If all are far, the earliest is the last: the one nearest to zero.
        let len = self.deadlines.len();
        let ranks = self.count_far().min(len.saturating_sub(1))..len;
        let first = self.deadlines.range(ranks, Order::Ascending).next();
        self.earliest = first.map(|(_, score)| deadline_of(score));
        if self.earliest.is_none() {
            self.deadlines = SortedSet::default();
        }
        if let Some(mut hidden) = self.hidden.take() {
            hidden.count = self.count_before(hidden.before);
            self.hidden = (hidden.count > 0 || !hidden.displaced.is_empty()).then_some(hidden);
        }
    }
}

fn score_of(deadline: i64) -> f64 {
    if deadline <= FAR { deadline as f64 } else { -f64::from_bits((deadline - FAR) as u64) }
}

fn deadline_of(score: f64) -> i64 {
    if score < 0.0 { FAR + (-score).to_bits() as i64 } else { score as i64 }
}
