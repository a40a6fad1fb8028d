//! The compressed form of a string or a small collection.
//!
//! Invariant: its header tells all that may be asked of a value without reading it, and expanding
//! gives the very form that was compressed. So no reply depends on whether, or how well, it was.
//!
//! ```text
//! form and dictionary (1) | plain length | a number, unless it is short text | block
//! ```
//! The number is a long string's capacity, or a collection's length. Both are in LEB128.

use crate::data::codec::{self, Dictionary, Encoder, MAX_INPUT_BYTES};
use crate::data::memory::allocated;
use crate::data::types::{Packable, hash::Hash, list::List, set::Set, zset::SortedSet};
use crate::data::value::{Type, Value, ValueRef, shared_heap_bytes, text_encoding};
use std::borrow::Cow;
use std::sync::Arc;

const DICTIONARY_BITS: u32 = 5;
/// A value names its dictionary by a number up to this. Zero stands for none.
pub const MAX_DICTIONARIES: usize = (1 << DICTIONARY_BITS) - 1;

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Text,
    Raw,
    List,
    Hash,
    Set,
    IntSet,
    SortedSet,
}

const FORMS: [Form; 7] =
    [Form::Text, Form::Raw, Form::List, Form::Hash, Form::Set, Form::IntSet, Form::SortedSet];

/// A value that lies in one buffer, and so can be compressed.
pub struct Compressible<'a> {
    form: Form,
    number: usize,
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> Compressible<'a> {
    pub fn of(value: ValueRef<'a>) -> Option<Self> {
        let (form, bytes) = match value {
            ValueRef::Text(text) => (Form::Text, Cow::Borrowed(text)),
            ValueRef::Raw(raw) => (Form::Raw, Cow::Borrowed(&raw[..])),
            ValueRef::List(list) => (Form::List, list.packed()?),
            ValueRef::Hash(hash) => (Form::Hash, hash.packed()?),
            ValueRef::Set(set) if set.is_ints() => (Form::IntSet, set.packed()?),
            ValueRef::Set(set) => (Form::Set, set.packed()?),
            ValueRef::SortedSet(zset) => (Form::SortedSet, zset.packed()?),
            ValueRef::Int(_) | ValueRef::Stream(_) | ValueRef::Array(_) => return None,
        };
        let number =
            if let ValueRef::Raw(raw) = value { raw.buffer().capacity() } else { value.size() };
        (bytes.len() <= MAX_INPUT_BYTES).then_some(Self { form, number, bytes })
    }

    /// Replaces `out` with the compressed form. It names no dictionary until [`name_dictionary`].
    pub fn compress(&self, encoder: Option<&Encoder>, out: &mut Vec<u8>) {
        out.clear();
        out.push((self.form as u8) << DICTIONARY_BITS);
        write_number(self.bytes.len(), out);
        if self.form != Form::Text {
            write_number(self.number, out);
        }
        codec::compress(&self.bytes, encoder, out);
    }
}

pub fn name_dictionary(compressed: &mut [u8], number: usize) {
    debug_assert!(number <= MAX_DICTIONARIES);
    compressed[0] |= number as u8;
}

/// A compressed value where it lies.
#[derive(Clone, Copy)]
pub struct Compressed<'a> {
    form: Form,
    pub dictionary: usize,
    pub plain_len: usize,
    number: usize,
    pub block: &'a [u8],
}

impl<'a> Compressed<'a> {
    /// `bytes` must come from [`Compressible::compress`].
    pub fn read(bytes: &'a [u8]) -> Self {
        let (first, mut block) = (usize::from(bytes[0]), &bytes[1..]);
        let (form, plain_len) = (FORMS[first >> DICTIONARY_BITS], read_number(&mut block));
        let number = if form == Form::Text { plain_len } else { read_number(&mut block) };
        Self { form, dictionary: first & MAX_DICTIONARIES, plain_len, number, block }
    }

    pub fn expand(self, dictionary: Option<&Dictionary>) -> Value<'static> {
        let capacity = if self.form == Form::Raw { self.number } else { self.plain_len };
        let bytes = codec::expand(self.block, self.plain_len, capacity, dictionary);
        match self.form {
            Form::Text => Value::Text(bytes.into()),
            Form::Raw => Value::Raw(Arc::new(bytes.into())),
            Form::List => Value::List(List::from_packed(bytes.into())),
            Form::Hash => Value::Hash(Hash::from_packed(bytes.into())),
            Form::Set | Form::IntSet => Value::Set(Set::from_packed(bytes.into())),
            Form::SortedSet => Value::SortedSet(SortedSet::from_packed(bytes.into())),
        }
    }

    pub fn type_of(self) -> Type {
        match self.form {
            Form::Text | Form::Raw => Type::String,
            Form::List => Type::List,
            Form::Hash => Type::Hash,
            Form::Set | Form::IntSet => Type::Set,
            Form::SortedSet => Type::SortedSet,
        }
    }

    /// See [`ValueRef::encoding`].
    pub fn encoding(self, key: &[u8]) -> &'static str {
        match self.form {
            Form::Text => text_encoding(key, self.plain_len),
            Form::Raw => "raw",
            Form::IntSet => "intset",
            Form::List | Form::Hash | Form::Set | Form::SortedSet => "listpack",
        }
    }

    /// See [`ValueRef::size`].
    pub fn size(self) -> usize {
        if self.form == Form::Raw { self.plain_len } else { self.number }
    }

    /// The memory behind the plain value's handle, if it has one.
    pub fn plain_heap_bytes(self) -> Option<usize> {
        match self.form {
            Form::Text => None,
            Form::Raw => Some(shared_heap_bytes(self.number)),
            _ => Some(allocated(self.plain_len)),
        }
    }
}

fn write_number(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn read_number(bytes: &mut &[u8]) -> usize {
    let digits;
    (digits, *bytes) = bytes.split_at(bytes.iter().take_while(|byte| **byte >= 0x80).count() + 1);
    digits.iter().rfold(0, |number, digit| number << 7 | usize::from(digit & 0x7F))
}
