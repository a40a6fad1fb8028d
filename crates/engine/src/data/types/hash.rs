//! Hashes: fields with values, and for some of them a deadline.
//!
//! Invariant: only a field that exists has a deadline.
//!
//! Deadlines are a sorted set of fields beside the hash, so a hash without any pays nothing for
//! them, and those that are due are found without a search. They are milliseconds below 2^46,
//! which a score holds exactly.

#[cfg(test)]
mod tests;

use fastrand::Rng;

use super::dict::{Dict, Draw};
use super::packed::{Either, Element, Item, Packed};
use super::zset::{Order, SortedSet};
use super::{Collection, Limits};
use crate::data::handle::{Form, Handle};
use crate::data::memory::allocated;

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

impl Collection for Hash {
    fn len(&self) -> usize {
        match self.fields() {
            Fields::Small(packed) => packed.len() / 2,
            Fields::Large(dict) => dict.len(),
        }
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
    /// The latest deadline that a field can have.
    pub const MAX_DEADLINE: i64 = (1 << 46) - 1;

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

    pub fn get(&self, field: &[u8]) -> Option<Item<'_>> {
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
            self.prepare_for(self.len(), limits);
            return found.is_none();
        }
        self.enlarge().insert(field, value)
    }

    pub fn remove(&mut self, field: &[u8]) -> bool {
        self.clear_deadline(field);
        match self.fields_mut() {
            Fields::Small(packed) => packed.remove_record(field, 2),
            Fields::Large(dict) => dict.remove(field),
        }
    }

    /// Each field and its value.
    pub fn iter(&self) -> impl Iterator<Item = (Item<'_>, Item<'_>)> {
        match self.fields() {
            Fields::Small(packed) => {
                Either::Left(packed.pairs().map(|(f, v)| (f.item(), v.item())))
            }
            Fields::Large(dict) => Either::Right(dict.iter().map(|(f, v)| (f.into(), v.into()))),
        }
    }

    /// See [`Dict::scan`]. The compact form is visited whole.
    pub fn scan(&self, cursor: u64, count: usize, mut visit: impl FnMut(&[u8], &[u8])) -> u64 {
        if let Fields::Large(dict) = self.fields() {
            return dict.scan(cursor, count, visit);
        }
        self.iter().for_each(|(field, value)| visit(&field, &value));
        0
    }

    pub fn draw(&self, draw: Draw, rng: &mut Rng, mut visit: impl FnMut(&[u8], &[u8])) {
        match self.fields() {
            Fields::Small(packed) => {
                draw.among(packed.pairs(), self.len(), rng, |(f, v)| visit(&f.item(), &v.item()));
            }
            Fields::Large(dict) => dict.draw(draw, rng, visit),
        }
    }

    /// A field's deadline, in Unix milliseconds.
    pub fn deadline(&self, field: &[u8]) -> Option<i64> {
        self.timed()?.deadlines.score(field).map(|deadline| deadline as i64)
    }

    /// Gives a deadline to a field, which must exist.
    pub fn set_deadline(&mut self, field: &[u8], deadline: i64) {
        let boxed = self.boxed();
        boxed.deadlines.insert(field, deadline as f64, &Limits::default());
        boxed.find_earliest();
    }

    /// Returns whether the field had a deadline.
    pub fn clear_deadline(&mut self, field: &[u8]) -> bool {
        let Form::Large(boxed) = self.0.form_mut() else { return false };
        let had_one = boxed.earliest.is_some() && boxed.deadlines.remove(field);
        if had_one {
            boxed.find_earliest();
        }
        had_one
    }

    /// The earliest deadline of any field.
    pub fn next_deadline(&self) -> Option<i64> {
        self.timed()?.earliest
    }

    /// Removes the fields whose deadlines are before `now`, and returns them.
    pub fn take_due(&mut self, now: i64) -> Vec<Vec<u8>> {
        let Some(Boxed { deadlines, .. }) = self.timed() else { return Vec::new() };
        let due = deadlines.count_by_score(|deadline| (deadline as i64) < now);
        let fields = deadlines.range(0..due, Order::Ascending);
        let fields: Vec<_> = fields.map(|(field, _)| field.to_vec()).collect();
        fields.iter().for_each(|field| _ = self.remove(field));
        fields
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
            let boxed = Boxed { fields, deadlines: SortedSet::default(), earliest: None };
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
    fn find_earliest(&mut self) {
        self.earliest = self.deadlines.iter().next().map(|(_, deadline)| deadline as i64);
        if self.earliest.is_none() {
            self.deadlines = SortedSet::default();
        }
    }
}
