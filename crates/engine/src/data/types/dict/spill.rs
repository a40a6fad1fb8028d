//! Long strings, kept apart so that the buffers that mention them stay cheap to move.
//!
//! Invariant: a string keeps its number until it is released, so several places may refer to it.

use triomphe::Arc;

use super::paged::Paged;
use crate::data::memory::allocated;

const SPILLED: u8 = u8::MAX;

/// A string as a buffer holds it: its length and bytes, or a special code and its number.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub code: u8,
    pub body: &'a [u8],
}

impl<'a> Stored<'a> {
    pub const MAX_INLINE: u8 = SPILLED - 1;

    /// The length of the body that goes with `code`.
    #[inline]
    pub fn size(code: u8) -> usize {
        if code == SPILLED { size_of::<u32>() } else { code.into() }
    }

    /// The string whose body is at the start of `bytes`.
    #[inline]
    pub fn at(code: u8, bytes: &'a [u8]) -> Self {
        Self { code, body: &bytes[..Self::size(code)] }
    }

    #[inline]
    fn number(self) -> Option<u32> {
        (self.code == SPILLED).then(|| self.body.first_chunk())?.copied().map(u32::from_le_bytes)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Spill {
    strings: Paged<Option<Arc<[u8]>>, 255>,
    unused: Paged<u32, 1022>,
    string_bytes: usize,
}

impl Spill {
    pub fn heap_bytes(&self) -> usize {
        self.strings.heap_bytes() + self.unused.heap_bytes() + self.string_bytes
    }

    #[inline]
    pub fn read<'a>(&'a self, stored: Stored<'a>) -> &'a [u8] {
        let Some(number) = stored.number() else { return stored.body };
        self.strings[number as usize].as_deref().unwrap_or_default()
    }

    /// Takes in `string` if it is longer than `inline`. Its number is then written to `id`.
    #[inline]
    pub fn store<'a>(&mut self, string: &'a [u8], inline: u8, id: &'a mut [u8; 4]) -> Stored<'a> {
        if string.len() <= inline.into() {
            return Stored { code: string.len() as u8, body: string };
        }
        let number = self.unused.pop().unwrap_or_else(|| {
            self.strings.push(None);
            self.strings.len() as u32 - 1
        });
        self.strings[number as usize] = Some(string.into());
        self.string_bytes += bytes_for(string);
        *id = number.to_le_bytes();
        Stored { code: SPILLED, body: id }
    }

    #[inline]
    pub fn release(&mut self, stored: Stored) {
        let Some(number) = stored.number() else { return };
        self.string_bytes -= self.strings[number as usize].take().as_deref().map_or(0, bytes_for);
        self.unused.push(number);
        if self.unused.len() == self.strings.len() {
            *self = Self::default();
        }
    }
}

fn bytes_for(string: &[u8]) -> usize {
    allocated(size_of::<usize>() + string.len())
}
