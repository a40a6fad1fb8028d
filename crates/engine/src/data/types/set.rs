//! Sets of byte strings: sorted integers, a packed sequence, or a dictionary.
//!
//! Invariant: a set only moves along that list, and chooses where to start with its first member.

mod ints;
#[cfg(test)]
mod tests;

use fastrand::Rng;
use ints::is_ints;

use super::dict::{Dict, Draw};
use super::packed::{Either, Element, Item, Packed};
use super::{Collection, Limits, Packable};
use crate::data::handle::{Form, Handle};
use crate::data::memory::allocated;
use std::borrow::Cow;

/// The marks of a buffer that is not [`ints`].
const UNDECIDED: u8 = 0;
const STRINGS: u8 = u8::MAX;

#[derive(Clone, Debug)]
pub struct Set(Handle<Packed, Dict>);

impl Default for Set {
    fn default() -> Self {
        Self(Handle::small(Packed::default()))
    }
}

impl Packable for Set {
    fn packed(&self) -> Option<Cow<'_, [u8]>> {
        let Form::Small(small) = self.0.form() else { return None };
        Some(small.buffer().into())
    }

    fn from_packed(bytes: Box<[u8]>) -> Self {
        Self(Handle::small(Packed::from_buffer(bytes)))
    }
}

impl Collection for Set {
    fn len(&self) -> usize {
        match self.0.form() {
            Form::Small(packed) => packed.len(),
            Form::Large(dict) => dict.len(),
        }
    }

    fn heap_bytes(&self) -> usize {
        match self.0.form() {
            Form::Small(packed) => packed.heap_bytes(),
            Form::Large(dict) => allocated(size_of::<Dict>()) + dict.heap_bytes(),
        }
    }

    fn encoding(&self) -> &'static str {
        match self.0.form() {
            Form::Small(_) if self.is_ints() => "intset",
            Form::Small(_) => "listpack",
            Form::Large(_) => "hashtable",
        }
    }
}

impl Set {
    /// Builds a set at once. Gives nothing if a member repeats.
    pub fn from_elements(members: &[Element], limits: &Limits) -> Option<Self> {
        let (entries, value) = (limits.set_max_listpack_entries, limits.set_max_listpack_value);
        let packed = ints::from_elements(members, limits.set_max_intset_entries)
            .or_else(|| Packed::marked(STRINGS).with_records(members, 1, entries, value));
        if let Some(packed) = packed {
            return Some(Self(Handle::small(packed)));
        }
        let mut set = Self::default();
        let dict = set.enlarge();
        members.iter().all(|member| dict.insert(&member.item(), &[])).then_some(set)
    }

    pub fn is_ints(&self) -> bool {
        matches!(self.0.form(), Form::Small(packed) if is_ints(packed))
    }

    /// Picks the form for `count` members that are about to be added, starting with `first`.
    pub fn prepare_for(&mut self, first: &[u8], count: usize, limits: &Limits) {
        let Form::Small(packed) = self.0.form_mut() else { return };
        let suits_ints = count <= limits.set_max_intset_entries;
        if packed.mark() == UNDECIDED {
            let is_int = matches!(Element::new(first), Element::Int(_));
            *packed = if is_int && suits_ints { ints::new() } else { Packed::marked(STRINGS) };
        }
        if if is_ints(packed) { !suits_ints } else { count > limits.set_max_listpack_entries } {
            self.enlarge();
        }
    }

    pub fn contains(&self, member: &[u8]) -> bool {
        match self.0.form() {
            Form::Small(packed) if is_ints(packed) => index_among_ints(packed, member).is_some(),
            Form::Small(packed) => packed.find(member, 1).is_some(),
            Form::Large(dict) => dict.find(member).is_ok(),
        }
    }

    /// Returns whether the member is new.
    pub fn insert(&mut self, member: &[u8], limits: &Limits) -> bool {
        if matches!(self.0.form(), Form::Small(packed) if packed.mark() == UNDECIDED) {
            self.prepare_for(member, 1, limits);
        }
        if let Form::Small(packed) = self.0.form_mut()
            && let Some(is_new) = insert_small(packed, member, limits)
        {
            return is_new;
        }
        let dict = self.enlarge();
        dict.find(member).map_err(|vacancy| dict.fill(vacancy, member, &[], |_| ())).is_err()
    }

    pub fn remove(&mut self, member: &[u8]) -> bool {
        match self.0.form_mut() {
            Form::Small(packed) if is_ints(packed) => {
                index_among_ints(packed, member).map(|index| ints::remove(packed, index)).is_some()
            }
            Form::Small(packed) => packed.remove_record(member, 1),
            Form::Large(dict) => dict.remove(member),
        }
    }

    /// Removes a random member, which it lends to `take`. The set must not be empty.
    pub fn pop(&mut self, rng: &mut Rng, take: impl FnOnce(&[u8])) {
        match self.0.form_mut() {
            Form::Small(packed) if is_ints(packed) => {
                let index = rng.usize(..packed.len());
                take(&Element::Int(ints::get(packed, index)).item());
                ints::remove(packed, index);
            }
            Form::Small(packed) => {
                let mut rest = packed.iter().skipping(rng.usize(..packed.len()));
                let place = rest.place();
                if let Some(member) = rest.next() {
                    take(&member.item());
                }
                packed.splice(place, 1, &[]);
            }
            Form::Large(dict) => {
                let place = dict.random(rng);
                take(dict.at(place).0);
                dict.remove_at(place);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Item<'_>> {
        match self.0.form() {
            Form::Small(packed) => Either::Left(elements(packed).map(Element::item)),
            Form::Large(dict) => Either::Right(dict.iter().map(|(member, _)| member.into())),
        }
    }

    /// See [`Dict::scan`]. The compact forms are visited whole.
    pub fn scan(&self, cursor: u64, count: usize, mut visit: impl FnMut(&[u8])) -> u64 {
        if let Form::Large(dict) = self.0.form() {
            return dict.scan(cursor, count, |member, _| visit(member));
        }
        self.iter().for_each(|member| visit(&member));
        0
    }

    pub fn draw(&self, draw: Draw, rng: &mut Rng, mut visit: impl FnMut(&[u8])) {
        match self.0.form() {
            Form::Small(packed) if is_ints(packed) => {
                let visit = |index| visit(&Element::Int(ints::get(packed, index)).item());
                draw.among(0..packed.len(), packed.len(), rng, visit);
            }
            Form::Small(packed) => {
                draw.among(packed.iter(), packed.len(), rng, |member| visit(&member.item()));
            }
            Form::Large(dict) => dict.draw(draw, rng, |member, _| visit(member)),
        }
    }

    fn enlarge(&mut self) -> &mut Dict {
        if let Form::Small(packed) = self.0.form() {
            let mut dict = Box::<Dict>::default();
            elements(packed).for_each(|member| _ = dict.insert(&member.item(), &[]));
            self.0 = Handle::large(dict);
        }
        let Form::Large(dict) = self.0.form_mut() else {
            unreachable!("it has just been converted")
        };
        dict
    }
}

fn elements(packed: &Packed) -> impl Iterator<Item = Element<'_>> {
    if is_ints(packed) {
        Either::Left(ints::iter(packed).map(Element::Int))
    } else {
        Either::Right(packed.iter())
    }
}

fn index_among_ints(packed: &Packed, member: &[u8]) -> Option<usize> {
    let Element::Int(value) = Element::new(member) else { return None };
    ints::search(packed, value).ok()
}

/// Returns whether the member is new, or nothing if no compact form has room for it.
fn insert_small(packed: &mut Packed, member: &[u8], limits: &Limits) -> Option<bool> {
    let element = Element::new(member);
    if let (true, Element::Int(value)) = (is_ints(packed), element) {
        let Err(index) = ints::search(packed, value) else { return Some(false) };
        let fits = packed.len() < limits.set_max_intset_entries && packed.can_grow_by(8);
        return fits.then(|| ints::insert(packed, index, value)).map(|()| true);
    }
    if !is_ints(packed) && packed.find(member, 1).is_some() {
        return Some(false);
    }
    let is_long = |member: &Element| member.is_longer_than(limits.set_max_listpack_value);
    let has_room =
        packed.len() < limits.set_max_listpack_entries && packed.can_grow_by(member.len());
    if !has_room || is_long(&element) {
        return None;
    }
    if is_ints(packed) {
        let members: Vec<_> = ints::iter(packed).map(Element::Int).collect();
        if members.iter().any(is_long) {
            return None;
        }
        *packed = Packed::marked(STRINGS);
        packed.push(&members);
    }
    packed.push(&[element]);
    Some(true)
}
