//! What a key can hold.

use crate::data::memory::allocated;
use crate::data::notify::Class;
use crate::data::types::Collection;
use crate::data::types::array::Array;
use crate::data::types::{hash::Hash, list::List, set::Set, stream::Stream, zset::SortedSet};
use shardwell_resp::{Excerpt, Reply, SHARED_FROM_BYTES, Shared, parse_int};
use std::borrow::Cow;
use std::io::Write;
use std::ops::Deref;
use std::sync::Arc;

/// A longer string that has a buffer keeps it, although a copy would be quicker to send.
const MAX_RECOPIED_BYTES: usize = 4 << 20;

/// The types that TYPE tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    String,
    List,
    Hash,
    Set,
    SortedSet,
    Stream,
    Array,
}

impl Type {
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::List => "list",
            Self::Hash => "hash",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Stream => "stream",
            Self::Array => "array",
        }
    }

    pub(crate) fn class(self) -> Class {
        match self {
            Self::String => Class::String,
            Self::List => Class::List,
            Self::Hash => Class::Hash,
            Self::Set => Class::Set,
            Self::SortedSet => Class::SortedSet,
            Self::Stream => Class::Stream,
            Self::Array => Class::Array,
        }
    }
}

/// A value that lives behind a handle and is edited in place.
pub trait Stored: Collection {
    const TYPE: Type;

    fn into_value(self) -> Value<'static>;
    fn from_ref(value: ValueRef<'_>) -> Option<&Self>;
    fn from_mut(value: ValueMut<'_>) -> Option<&mut Self>;
}

/// Calls `$then!` with each kind of handle: its variant, its Rust type, its [`Type`] and the code
/// that marks it in an entry.
macro_rules! with_handles {
    ($then:ident) => {
        $then! {
            Raw: shardwell_resp::Shared as String = 0,
            List: crate::data::types::list::List as List = 1,
            Hash: crate::data::types::hash::Hash as Hash = 2,
            Set: crate::data::types::set::Set as Set = 3,
            SortedSet: crate::data::types::zset::SortedSet as SortedSet = 4,
            Stream: crate::data::types::stream::Stream as Stream = 5,
            Array: crate::data::types::array::Array as Array = 6
        }
    };
}
pub(crate) use with_handles;

/// A value on its way into or out of the keyspace.
#[derive(Clone)]
pub enum Value<'a> {
    Int(i64),
    /// A string that is stored inside its entry, if it is short enough.
    Text(Cow<'a, [u8]>),
    /// A string that is long, or has been edited.
    Raw(Shared),
    List(List),
    Hash(Hash),
    Set(Set),
    SortedSet(SortedSet),
    Stream(Stream),
    Array(Array),
}

/// A value where it lies.
#[derive(Clone, Copy)]
pub enum ValueRef<'a> {
    Int(i64),
    Text(&'a [u8]),
    Raw(&'a Shared),
    List(&'a List),
    Hash(&'a Hash),
    Set(&'a Set),
    SortedSet(&'a SortedSet),
    Stream(&'a Stream),
    Array(&'a Array),
}

macro_rules! define_handles {
    ($($variant:ident: $handle:ty as $type:ident = $code:literal),*) => {
        /// A handle where it lies.
        pub enum ValueMut<'a> {
            $($variant(&'a mut $handle)),*
        }

        impl<'a> Value<'a> {
            /// The value without its lifetime, or else the text that it borrows.
            pub(crate) fn detach(self) -> Result<Value<'static>, Cow<'a, [u8]>> {
                match self {
                    Self::Int(int) => Ok(Value::Int(int)),
                    Self::Text(text) => Err(text),
                    $(Self::$variant(handle) => Ok(Value::$variant(handle))),*
                }
            }

            #[inline]
            pub fn as_ref(&self) -> ValueRef<'_> {
                match self {
                    Self::Int(int) => ValueRef::Int(*int),
                    Self::Text(text) => ValueRef::Text(text),
                    $(Self::$variant(handle) => ValueRef::$variant(handle)),*
                }
            }
        }

        impl ValueRef<'_> {
            #[inline]
            pub fn type_of(self) -> Type {
                match self {
                    Self::Int(_) | Self::Text(_) => Type::String,
                    $(Self::$variant(_) => Type::$type),*
                }
            }

            /// What OBJECT ENCODING reports.
            pub fn encoding(self, key: &[u8]) -> &'static str {
                match self {
                    Self::Int(_) => "int",
                    Self::Text(text) => text_encoding(key, text.len()),
                    $(Self::$variant(handle) => handle.encoding()),*
                }
            }

            /// A string's bytes, or a collection's items.
            #[inline]
            pub(crate) fn size(self) -> usize {
                match self {
                    Self::Int(int) => int.unsigned_abs().max(1).ilog10() as usize + 1 + usize::from(int < 0),
                    Self::Text(text) => text.len(),
                    $(Self::$variant(handle) => Collection::len(handle)),*
                }
            }

            /// The memory held outside the entry.
            #[inline]
            pub fn heap_bytes(self) -> usize {
                match self {
                    Self::Int(_) | Self::Text(_) => 0,
                    $(Self::$variant(handle) => handle.heap_bytes()),*
                }
            }

            pub fn to_owned(self) -> Value<'static> {
                match self {
                    Self::Int(int) => Value::Int(int),
                    Self::Text(text) => Value::Text(text.to_vec().into()),
                    $(Self::$variant(handle) => Value::$variant(handle.clone())),*
                }
            }
        }

        $(impl Stored for $handle {
            const TYPE: Type = Type::$type;

            fn into_value(self) -> Value<'static> {
                Value::$variant(self)
            }

            #[inline]
            fn from_ref(value: ValueRef<'_>) -> Option<&Self> {
                if let ValueRef::$variant(handle) = value { Some(handle) } else { None }
            }

            #[inline]
            fn from_mut(value: ValueMut<'_>) -> Option<&mut Self> {
                if let ValueMut::$variant(handle) = value { Some(handle) } else { None }
            }
        })*
    };
}
with_handles!(define_handles);

impl<'a> Value<'a> {
    /// A string, in its most compact form.
    #[inline]
    pub fn string(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        let bytes = bytes.into();
        parse_int(&bytes).map_or(Self::Text(bytes), Self::Int)
    }

    /// Moves a string that is too long for an entry behind a handle.
    #[inline]
    pub(crate) fn fit_for_entry(self) -> Self {
        match self {
            Self::Text(text) if text.len() >= SHARED_FROM_BYTES => Self::Raw(share(text)),
            value => value,
        }
    }
}

#[inline(never)]
fn share(text: Cow<[u8]>) -> Shared {
    Arc::new(match text {
        Cow::Owned(text) if text.len() > MAX_RECOPIED_BYTES => text.into(),
        text => Excerpt::copy_of(&text),
    })
}

impl<'a> ValueRef<'a> {
    #[inline(always)]
    pub fn as_string(self) -> Option<Str<'a>> {
        match self {
            Self::Int(int) => Some(Str::of_int(int)),
            Self::Text(text) => Some(Str::Text(text)),
            Self::Raw(raw) => Some(Str::Raw(raw)),
            _ => None,
        }
    }

    /// When the first of a hash's fields expires.
    #[inline]
    pub(crate) fn field_deadline(self) -> Option<i64> {
        Hash::from_ref(self).and_then(Hash::next_deadline)
    }
}

/// Redis embeds a string that fits a cache line with its key.
pub(super) fn text_encoding(key: &[u8], len: usize) -> &'static str {
    if key.len() + len <= 41 { "embstr" } else { "raw" }
}

pub(super) fn shared_heap_bytes(capacity: usize) -> usize {
    allocated(size_of::<(usize, usize, Excerpt)>()) + allocated(capacity)
}

impl Collection for Shared {
    fn len(&self) -> usize {
        <[u8]>::len(self)
    }

    fn heap_bytes(&self) -> usize {
        shared_heap_bytes(self.buffer().capacity())
    }

    fn encoding(&self) -> &'static str {
        "raw"
    }
}

/// A string value, however it is stored.
#[derive(Clone, Copy)]
pub enum Str<'a> {
    Digits { bytes: [u8; 20], len: u8 },
    Text(&'a [u8]),
    Raw(&'a Shared),
}

impl Str<'_> {
    fn of_int(int: i64) -> Self {
        let mut bytes = [0; 20];
        let written = (&mut bytes[..]).write(itoa::Buffer::new().format(int).as_bytes());
        Self::Digits { len: written.unwrap_or(0) as u8, bytes }
    }

    /// Replies with the string, or with null if there is none.
    #[inline(always)]
    pub fn reply(string: Option<Self>, reply: &mut Reply) {
        match string {
            Some(Self::Raw(raw)) => reply.bulk_shared(raw),
            Some(string) => reply.bulk(&*string),
            None => reply.null(),
        }
    }
}

impl Deref for Str<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Digits { bytes, len } => &bytes[..usize::from(*len)],
            Self::Text(text) => text,
            Self::Raw(raw) => raw,
        }
    }
}
