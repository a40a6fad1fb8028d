//! A key and its value in one allocation.
//!
//! Invariant: the header alone says where everything lies, and how large the allocation is.
//!
//! ```text
//! header (6) | key length (4, long keys only) | key | deadline (8, if any) | value
//! ```
//! The header's kind says whether the value is a short string, an integer of 4 or 8 bytes,
//! compressed, or a handle. Every handle is one aligned word, so its length field is free to say
//! which type it has.

use super::slab::rounded;
use crate::data::compressed::Compressed;
use crate::data::types::Collection;
use crate::data::value::{Type, Value, ValueMut, ValueRef, shared_heap_bytes, with_handles};
use shardwell_resp::{SHARED_FROM_BYTES, Shared};
use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::ptr::NonNull;

/// The bits that an eviction policy may keep in each entry.
pub const ACCESS_BITS: u32 = 22;

const HEADER_BYTES: usize = 6;
const TEXT: u64 = 0;
const INT: u64 = 1;
const HANDLE: u64 = 2;
const COMPRESSED: u64 = 3;
const HANDLE_BYTES: usize = 8;
/// The code of a handle to a compressed value that is too long for an entry, held as a long string is.
const LONG_COMPRESSED: u64 = 7;
/// A key length that stands for "the real length follows the header".
const LONG_KEY: usize = 127;

/// Where a field lies in the header: its lowest bit, and its width.
type Field = (u32, u32);
const KIND: Field = (0, 2);
/// Set when a value is written and when the compressor passes it, and cleared by each use.
const IDLE: Field = (2, 1);
const HAS_DEADLINE: Field = (3, 1);
const KEY_LEN: Field = (4, 7);
const VALUE_LEN: Field = (11, 14);
const HANDLE_CODE: Field = VALUE_LEN;
const EPOCH: Field = (25, 1);
const ACCESS: Field = (26, ACCESS_BITS);

const _: () = assert!(SHARED_FROM_BYTES <= 1 << VALUE_LEN.1);

#[derive(Clone, Copy)]
struct Header(u64);

impl Header {
    #[inline(always)]
    fn get(self, (shift, width): Field) -> u64 {
        self.0 >> shift & ((1 << width) - 1)
    }

    #[inline(always)]
    fn with(self, (shift, width): Field, value: u64) -> Self {
        let mask = ((1 << width) - 1) << shift;
        Self(self.0 & !mask | value << shift & mask)
    }

    #[inline(always)]
    fn marked(self, marks: Marks) -> Self {
        self.with(EPOCH, marks.epoch.into()).with(ACCESS, marks.access.into())
    }

    /// # Safety
    /// `start` must be aligned to 4, and valid for a write of [`HEADER_BYTES`].
    #[inline(always)]
    unsafe fn write(self, start: NonNull<u8>) {
        // SAFETY: the caller vouches for these six bytes.
        unsafe {
            start.cast::<u32>().write(self.0 as u32);
            start.add(4).cast::<u16>().write((self.0 >> 32) as u16);
        }
    }
}

/// What the keyspace notes on an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// Differs from the shard's epoch while a running snapshot still needs the entry.
    pub epoch: bool,
    /// The eviction policy's record of use, of [`ACCESS_BITS`] bits.
    pub access: u32,
}

/// The offsets within an entry.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    header: Header,
    key_len: usize,
}

impl Layout {
    /// The layout for a value that has been through [`Value::fit_for_entry`].
    #[inline(always)]
    pub fn new(key: &[u8], value: &Value, has_deadline: bool) -> Self {
        let (kind, value_len) = kind_and_len(value);
        assert!(value_len < 1 << VALUE_LEN.1 && u32::try_from(key.len()).is_ok());
        let header = Header(0)
            .with(KIND, kind)
            .with(IDLE, 1)
            .with(HAS_DEADLINE, has_deadline.into())
            .with(KEY_LEN, key.len().min(LONG_KEY) as u64)
            .with(VALUE_LEN, value_len as u64);
        Self { header, key_len: key.len() }
    }

    #[inline(always)]
    fn key_at(self) -> usize {
        if self.key_len < LONG_KEY { HEADER_BYTES } else { HEADER_BYTES + 4 }
    }

    #[inline(always)]
    fn deadline_at(self) -> usize {
        self.key_at() + self.key_len
    }

    #[inline(always)]
    fn value_at(self) -> usize {
        let at = self.deadline_at() + 8 * self.header.get(HAS_DEADLINE) as usize;
        if self.has_handle() { at.next_multiple_of(8) } else { at }
    }

    #[inline(always)]
    fn value_len(self) -> usize {
        if self.has_handle() { HANDLE_BYTES } else { self.header.get(VALUE_LEN) as usize }
    }

    #[inline(always)]
    fn has_handle(self) -> bool {
        self.header.get(KIND) == HANDLE
    }

    #[inline(always)]
    fn kind_and_code(self) -> (u64, u64) {
        (self.header.get(KIND), self.header.get(HANDLE_CODE))
    }

    #[inline(always)]
    pub fn size(self) -> usize {
        self.value_at() + self.value_len()
    }

    pub fn with_deadline(self, has_deadline: bool) -> Self {
        Self { header: self.header.with(HAS_DEADLINE, has_deadline.into()), ..self }
    }

    fn with_value(self, kind: u64, len: u64) -> Self {
        Self { header: self.header.with(KIND, kind).with(VALUE_LEN, len), ..self }
    }

    /// The layout for the same key and deadline, with a compressed value of `len` bytes.
    pub fn compressed(self, len: usize) -> Self {
        match len {
            ..SHARED_FROM_BYTES => self.with_value(COMPRESSED, len as u64),
            _ => self.with_value(HANDLE, LONG_COMPRESSED),
        }
    }

    /// The memory of an entry that has this layout, from [`Layout::compressed`] for `len`.
    pub fn bytes_with(self, len: usize) -> usize {
        rounded(self.size()) + if self.has_handle() { shared_heap_bytes(len) } else { 0 }
    }
}

/// A live entry, borrowed from its table.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    start: NonNull<u8>,
    layout: Layout,
    table: PhantomData<&'a ()>,
}

impl<'a> Entry<'a> {
    /// # Safety
    /// `start` must hold an entry made by [`Entry::write`], which nothing else changes for `'a`.
    #[inline(always)]
    pub(super) unsafe fn at(start: NonNull<u8>) -> Self {
        // SAFETY: every allocation has at least 8 bytes, and a long key's length follows the header.
        unsafe {
            let low = start.cast::<u32>().read();
            let high = start.add(4).cast::<u16>().read();
            let header = Header(u64::from(low) | u64::from(high) << 32);
            let key_len = match header.get(KEY_LEN) as usize {
                LONG_KEY => start.add(HEADER_BYTES).cast::<u32>().read_unaligned() as usize,
                len => len,
            };
            Self { start, layout: Layout { header, key_len }, table: PhantomData }
        }
    }

    /// Writes a header and key. The entry is live once its deadline and value are written too.
    ///
    /// # Safety
    /// `start` must be aligned to 8 and have `layout.size()` bytes of its own, and `layout` must
    /// have been made for `key`.
    #[inline(always)]
    pub(super) unsafe fn write(
        start: NonNull<u8>,
        layout: Layout,
        key: &[u8],
        marks: Marks,
    ) -> Self {
        let mut entry = Self { start, layout, table: PhantomData };
        entry.set_marks(marks);
        // SAFETY: the offsets come from the layout, so they lie within the allocation.
        unsafe {
            if key.len() >= LONG_KEY {
                start.add(HEADER_BYTES).cast::<u32>().write_unaligned(key.len() as u32);
            }
            start.add(layout.key_at()).as_ptr().copy_from_nonoverlapping(key.as_ptr(), key.len());
        }
        entry
    }

    /// Gives the entry a new layout for the same key, leaving the key where it is.
    ///
    /// # Safety
    /// As for [`Entry::write`], and any handle must have been taken.
    #[inline(always)]
    pub(super) unsafe fn reshape(&mut self, layout: Layout) {
        let marks = self.marks();
        self.layout = layout;
        self.set_marks(marks);
    }

    /// Needs no exclusive borrow: the header is only ever copied, never referred to, and a table is
    /// not shared between threads.
    #[inline(always)]
    pub fn set_marks(&mut self, marks: Marks) {
        self.layout.header = self.layout.header.marked(marks);
        // SAFETY: an entry starts with its header, and is aligned to 8.
        unsafe { self.layout.header.write(self.start) }
    }

    /// Records a use. It leaves the entry unwritten if it has these bits already, so that every core may keep a copy
    /// of a hot key. Whether it has is unpredictable, so the write then goes to the stack.
    #[inline(always)]
    pub fn set_access(&mut self, access: u32) {
        let (old, mut nowhere) = (self.layout.header, 0u64);
        self.layout.header = old.with(ACCESS, access.into()).with(IDLE, 0);
        let is_same = self.layout.header.0 == old.0;
        let target = select_unpredictable(is_same, NonNull::from(&mut nowhere).cast(), self.start);
        // SAFETY: either target has 8 bytes, aligned to 8.
        unsafe { self.layout.header.write(target) }
    }

    pub fn is_idle(self) -> bool {
        self.layout.header.get(IDLE) == 1
    }

    pub fn set_idle(&mut self, is_idle: bool) {
        self.layout.header = self.layout.header.with(IDLE, is_idle.into());
        self.set_marks(self.marks());
    }

    /// # Safety
    /// The layout must come from [`Layout::compressed`] for these bytes, and any old handle must
    /// have been taken.
    pub(super) unsafe fn write_compressed(self, bytes: &[u8]) {
        let at = self.value_start();
        // SAFETY: the layout has room for exactly these bytes, or for an aligned handle.
        unsafe {
            match self.has_handle() {
                true => at.cast::<Shared>().write(Shared::new(bytes.to_vec().into())),
                false => at.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
            }
        }
    }

    /// # Safety
    /// Nothing else may be borrowing the entry, and its layout must have room for any deadline.
    #[inline(always)]
    pub(super) unsafe fn write_deadline(self, deadline: Option<i64>) {
        if let Some(deadline) = deadline {
            // SAFETY: the caller vouches for the room.
            unsafe {
                self.start.add(self.layout.deadline_at()).cast::<i64>().write_unaligned(deadline)
            }
        }
    }

    /// Moves the value of `from`, which must not be used again, into this entry.
    ///
    /// # Safety
    /// The two must be distinct, and their layouts may differ only in having a deadline.
    pub(super) unsafe fn move_value_from(self, from: Entry) {
        // SAFETY: both values have the same length, and a handle may be moved by copying its bytes.
        unsafe {
            self.value_start().copy_from_nonoverlapping(from.value_start(), from.layout.value_len())
        }
    }

    #[inline(always)]
    pub(super) fn layout(self) -> Layout {
        self.layout
    }

    #[inline(always)]
    pub(super) fn start(self) -> NonNull<u8> {
        self.start
    }

    #[inline(always)]
    fn value_start(self) -> NonNull<u8> {
        // SAFETY: the offset comes from the entry's own layout.
        unsafe { self.start.add(self.layout.value_at()) }
    }

    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        // SAFETY: `write` put this many bytes there.
        unsafe {
            std::slice::from_raw_parts(
                self.start.add(self.layout.key_at()).as_ptr(),
                self.layout.key_len,
            )
        }
    }

    /// The Unix time in milliseconds after which the key is gone.
    #[inline(always)]
    pub fn deadline(self) -> Option<i64> {
        (self.layout.header.get(HAS_DEADLINE) == 1).then(|| {
            // SAFETY: the header says that a deadline was written.
            unsafe { self.start.add(self.layout.deadline_at()).cast::<i64>().read_unaligned() }
        })
    }

    /// The earlier of the key's deadline and its fields' deadlines.
    #[inline]
    pub fn next_deadline(self) -> Option<i64> {
        let has_fields = self.has_handle() && !self.is_compressed();
        let fields = if has_fields { self.value().field_deadline() } else { None };
        match (self.deadline(), fields) {
            (Some(key), Some(field)) => Some(key.min(field)),
            (key, field) => key.or(field),
        }
    }

    #[inline(always)]
    pub fn marks(self) -> Marks {
        Marks {
            epoch: self.layout.header.get(EPOCH) == 1,
            access: self.layout.header.get(ACCESS) as u32,
        }
    }

    /// The value, if it is a short string. That commonest case is spared a jump by kind.
    #[inline(always)]
    pub fn text(self) -> Option<&'a [u8]> {
        (self.layout.header.get(KIND) == TEXT).then(|| {
            // SAFETY: the kind and length say what `write_value` put there.
            unsafe {
                std::slice::from_raw_parts(self.value_start().as_ptr(), self.layout.value_len())
            }
        })
    }

    #[inline(always)]
    pub(super) fn has_handle(self) -> bool {
        self.layout.has_handle()
    }

    /// Whether it holds a short string as long as `value`, and has the `layout` made for that.
    #[inline(always)]
    pub(super) fn is_shaped_like(self, layout: Layout, value: &Value) -> bool {
        let shape = |layout: Layout| {
            let fields = [KIND, HAS_DEADLINE, VALUE_LEN].into_iter();
            layout.header.0 & fields.fold(Header(0), |mask, field| mask.with(field, u64::MAX)).0
        };
        shape(self.layout) == shape(layout)
            && match *value {
                Value::Text(_) => true,
                Value::Int(int) => self.value().size() == ValueRef::Int(int).size(),
                _ => false,
            }
    }

    #[inline(always)]
    pub fn is_compressed(self) -> bool {
        matches!(self.layout.kind_and_code(), (COMPRESSED, _) | (HANDLE, LONG_COMPRESSED))
    }

    #[inline]
    pub fn compressed(self) -> Option<Compressed<'a>> {
        let in_entry = || {
            // SAFETY: the kind and length say what `write_compressed` put there.
            unsafe {
                std::slice::from_raw_parts(self.value_start().as_ptr(), self.layout.value_len())
            }
        };
        self.is_compressed()
            .then(|| Compressed::read(self.long_compressed().map_or_else(in_entry, |it| &it[..])))
    }

    #[inline(always)]
    fn long_compressed(self) -> Option<&'a Shared> {
        // SAFETY: the kind says that this handle is there.
        let handle = || unsafe { self.value_start().cast::<Shared>().as_ref() };
        (self.layout.kind_and_code() == (HANDLE, LONG_COMPRESSED)).then(handle)
    }

    pub fn type_of(self) -> Type {
        self.compressed().map_or_else(|| self.value().type_of(), Compressed::type_of)
    }

    /// What OBJECT ENCODING reports.
    pub fn encoding(self) -> &'static str {
        match self.compressed() {
            Some(value) => value.encoding(self.key()),
            None => self.value().encoding(self.key()),
        }
    }

    /// The memory that the key and its value take while the value is plain.
    pub fn bytes(self) -> usize {
        let Some(value) = self.compressed() else { return self.stored_bytes() };
        match value.plain_heap_bytes() {
            Some(heap_bytes) => rounded(self.layout.with_value(HANDLE, 0).size()) + heap_bytes,
            None => rounded(self.layout.with_value(TEXT, value.plain_len as u64).size()),
        }
    }

    /// The memory that they take now. No reply about a key may depend on it.
    pub fn stored_bytes(self) -> usize {
        rounded(self.layout.size()) + self.heap_bytes()
    }

    /// The memory behind the handle, if there is one.
    #[inline]
    pub(super) fn heap_bytes(self) -> usize {
        match self.long_compressed() {
            Some(bytes) => bytes.heap_bytes(),
            None if self.has_handle() => self.value().heap_bytes(),
            None => 0,
        }
    }
}

macro_rules! define_value_access {
    ($($variant:ident: $handle:ty as $type:ident = $code:literal),*) => {
        $(const _: () = assert!(size_of::<$handle>() == HANDLE_BYTES && $code < LONG_COMPRESSED);)*

        #[inline(always)]
        fn kind_and_len(value: &Value) -> (u64, usize) {
            match value {
                Value::Text(text) => (TEXT, text.len()),
                Value::Int(int) => (INT, if i32::try_from(*int).is_ok() { 4 } else { 8 }),
                $(Value::$variant(_) => (HANDLE, $code)),*
            }
        }

        impl<'a> Entry<'a> {
            /// # Safety
            /// The layout must have been made for `value`, and any old handle must have been taken.
            #[inline(always)]
            pub(super) unsafe fn write_value(self, value: Value) {
                let at = self.value_start();
                // SAFETY: the layout has room for exactly this value, aligned if it is a handle.
                unsafe {
                    match value {
                        Value::Text(text) => at.as_ptr().copy_from_nonoverlapping(text.as_ptr(), text.len()),
                        Value::Int(int) => match i32::try_from(int) {
                            Ok(int) => at.cast::<i32>().write_unaligned(int),
                            Err(_) => at.cast::<i64>().write_unaligned(int),
                        },
                        $(Value::$variant(handle) => at.cast::<$handle>().write(handle)),*
                    }
                }
            }

            /// The value must not be compressed: see [`Table::plain`](super::Table::plain).
            #[inline(always)]
            pub fn value(self) -> ValueRef<'a> {
                let (at, len) = (self.value_start(), self.layout.value_len());
                // SAFETY: the kind and length say what `write_value` put there.
                unsafe {
                    match self.layout.kind_and_code() {
                        (TEXT, _) => ValueRef::Text(std::slice::from_raw_parts(at.as_ptr(), len)),
                        $((HANDLE, $code) => ValueRef::$variant(at.cast::<$handle>().as_ref()),)*
                        (INT, 4) => ValueRef::Int(at.cast::<i32>().read_unaligned().into()),
                        (INT, _) => ValueRef::Int(at.cast::<i64>().read_unaligned()),
                        _ => unreachable!("a compressed value is expanded before it is read"),
                    }
                }
            }

            /// # Safety
            /// Nothing else may borrow the entry for `'a`.
            #[inline(always)]
            pub(super) unsafe fn handle_mut(self) -> Option<ValueMut<'a>> {
                match self.layout.kind_and_code() {
                    // SAFETY: the kind says that this handle is there.
                    $((HANDLE, $code) => Some(ValueMut::$variant(unsafe { self.value_start().cast::<$handle>().as_mut() })),)*
                    _ => None,
                }
            }

            /// Moves the handle out, if there is one. That of a compressed value is good only for freeing.
            ///
            /// # Safety
            /// The value must not be read again until another is written.
            #[inline(always)]
            pub(super) unsafe fn take_handle(self) -> Option<Value<'static>> {
                match self.layout.kind_and_code() {
                    // SAFETY: the kind says that this handle is there, and the caller gives it up.
                    $((HANDLE, $code) => Some(Value::$variant(unsafe { self.value_start().cast::<$handle>().read() })),)*
                    // SAFETY: likewise.
                    (HANDLE, LONG_COMPRESSED) => Some(Value::Raw(unsafe { self.value_start().cast::<Shared>().read() })),
                    _ => None,
                }
            }
        }
    };
}
with_handles!(define_value_access);
