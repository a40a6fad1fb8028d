//! A collection in one word, since every key that holds one pays for its handle.
//!
//! Invariant: the low 48 bits of the word are the address of a box that the handle owns, and the
//! high 16 say which kind: a slice of that length, a [`LONG`] slice, or a [`LARGE`] form.
#![allow(unsafe_code)]

use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr;

const ADDRESS_BITS: u32 = 48;
/// The box holds another box, of a slice too long for its length to fit in the word.
const LONG: usize = 0xFFFE;
const LARGE: usize = 0xFFFF;

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Word(*mut u8);

impl Word {
    #[inline]
    fn new<T: ?Sized>(owned: Box<T>, kind: usize) -> Self {
        let start = Box::into_raw(owned).cast::<u8>();
        assert!(start.addr() >> ADDRESS_BITS == 0, "addresses fit in 48 bits");
        Self(start.map_addr(|address| address | kind << ADDRESS_BITS))
    }

    #[inline(always)]
    fn kind(self) -> usize {
        self.0.addr() >> ADDRESS_BITS
    }

    #[inline(always)]
    fn start<T>(self) -> *mut T {
        self.0.map_addr(|address| address & ((1 << ADDRESS_BITS) - 1)).cast()
    }

    #[inline(always)]
    fn short_slice(self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.start(), self.kind())
    }
}

/// A `Box<[u8]>` of half the size.
#[repr(transparent)]
pub struct Buffer(Word);

// SAFETY: it owns its bytes, as a box does.
unsafe impl Send for Buffer {}
// SAFETY: a shared borrow only reads them.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Lends it as a box, which may be replaced.
    #[inline]
    pub fn edit(&mut self, edit: impl FnOnce(&mut Box<[u8]>)) {
        let mut bytes = std::mem::take(self).into_box();
        edit(&mut bytes);
        *self = bytes.into();
    }

    #[inline]
    fn into_box(self) -> Box<[u8]> {
        let word = ManuallyDrop::new(self).0;
        // SAFETY: by the invariant; the box leaves once, since `self` is not dropped.
        unsafe {
            match word.kind() {
                LONG => *Box::from_raw(word.start()),
                _ => Box::from_raw(word.short_slice()),
            }
        }
    }
}

impl From<Box<[u8]>> for Buffer {
    #[inline]
    fn from(bytes: Box<[u8]>) -> Self {
        Self(match bytes.len() {
            len @ ..LONG => Word::new(bytes, len),
            _ => Word::new(Box::new(bytes), LONG),
        })
    }
}

impl Default for Buffer {
    #[inline]
    fn default() -> Self {
        Box::<[u8]>::default().into()
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: by the invariant.
        unsafe {
            if self.0.kind() == LONG {
                &*self.0.start::<Box<[u8]>>()
            } else {
                &*self.0.short_slice()
            }
        }
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: by the invariant, and `&mut self` excludes other borrows.
        unsafe {
            match self.0.kind() {
                LONG => &mut *self.0.start::<Box<[u8]>>(),
                _ => &mut *self.0.short_slice(),
            }
        }
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        drop(Self(self.0).into_box());
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        Box::<[u8]>::from(&**self).into()
    }
}

impl Debug for Buffer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        (**self).fmt(out)
    }
}

/// The small form of a collection.
///
/// # Safety
/// The type must be a `#[repr(transparent)]` wrapper of a [`Buffer`].
pub unsafe trait Compact {}

/// Declares a [`Compact`] type, so that its module needs no `unsafe`.
macro_rules! compact {
    ($(#[doc = $doc:literal])* $visibility:vis struct $name:ident(Buffer);) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug, Default)]
        #[repr(transparent)]
        $visibility struct $name($crate::data::handle::Buffer);

        #[allow(unsafe_code)]
        // SAFETY: it has just been declared so.
        unsafe impl $crate::data::handle::Compact for $name {}
    };
}
pub(crate) use compact;

#[derive(Debug)]
pub enum Form<S, L> {
    Small(S),
    Large(L),
}

/// A collection in either form.
pub struct Handle<S: Compact, L>(Word, PhantomData<Form<S, Box<L>>>);

// SAFETY: it owns one form or the other.
unsafe impl<S: Compact + Send, L: Send> Send for Handle<S, L> {}
// SAFETY: a shared borrow only lends a shared borrow of that form.
unsafe impl<S: Compact + Sync, L: Sync> Sync for Handle<S, L> {}

impl<S: Compact, L> Handle<S, L> {
    #[inline]
    pub fn small(small: S) -> Self {
        // SAFETY: `S` is a word, and what that owns passes to the handle.
        Self(unsafe { std::mem::transmute_copy(&ManuallyDrop::new(small)) }, PhantomData)
    }

    pub fn large(large: Box<L>) -> Self {
        Self(Word::new(large, LARGE), PhantomData)
    }

    #[inline(always)]
    pub fn form(&self) -> Form<&S, &L> {
        // SAFETY: the kind tells the boxed `L` from a word that is an `S`.
        unsafe {
            match self.0.kind() {
                LARGE => Form::Large(&*self.0.start()),
                _ => Form::Small(&*(&raw const self.0).cast()),
            }
        }
    }

    #[inline(always)]
    pub fn form_mut(&mut self) -> Form<&mut S, &mut L> {
        // SAFETY: as in `form`, and no buffer that could be put there has the kind `LARGE`.
        unsafe {
            match self.0.kind() {
                LARGE => Form::Large(&mut *self.0.start()),
                _ => Form::Small(&mut *(&raw mut self.0).cast()),
            }
        }
    }
}

impl<S: Compact, L> Drop for Handle<S, L> {
    fn drop(&mut self) {
        // SAFETY: the handle owns the form, and is not used again.
        unsafe {
            match self.0.kind() {
                LARGE => drop(Box::<L>::from_raw(self.0.start())),
                _ => (&raw mut self.0).cast::<S>().drop_in_place(),
            }
        }
    }
}

impl<S: Compact + Clone, L: Clone> Clone for Handle<S, L> {
    fn clone(&self) -> Self {
        match self.form() {
            Form::Small(small) => Self::small(small.clone()),
            Form::Large(large) => Self::large(Box::new(large.clone())),
        }
    }
}

impl<S: Compact + Debug, L: Debug> Debug for Handle<S, L> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.form().fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::rc::Rc;

    compact! { struct Bytes(Buffer); }

    #[test]
    fn a_buffer_keeps_its_bytes_at_every_length_near_the_word_s_limit() {
        let mut buffer = Buffer::default();
        for len in [0, 1, LONG - 1, LONG, LARGE, LARGE + 1, 1 << 20, LONG - 1, 0] {
            let mut bytes: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
            buffer.edit(|boxed| *boxed = bytes.clone().into());
            buffer.reverse();
            bytes.reverse();
            assert!(*buffer.clone() == *bytes, "{len}");
        }
    }

    #[test]
    fn a_handle_owns_whichever_form_it_was_given() {
        let mut handle = Handle::<Bytes, Rc<()>>::small(Bytes::default());
        for len in [LARGE / 2, LARGE] {
            let Form::Small(bytes) = handle.form_mut() else { panic!("it was made small") };
            bytes.0.edit(|boxed| *boxed = vec![7; len].into());
            assert!(matches!(handle.clone().form(), Form::Small(copy) if copy.0.len() == len));
        }
        let large = Rc::new(());
        handle = Handle::large(Box::new(Rc::clone(&large)));
        let both = (handle.clone(), handle);
        assert_eq!(Rc::strong_count(&large), 3);
        drop(both);
        assert_eq!(Rc::strong_count(&large), 1);
    }
}
