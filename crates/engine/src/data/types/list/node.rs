//! One node of a long list: packed, or under `list-compress-depth` compressed.
//!
//! Invariant: a compressed node expands to the buffer that it was, and has the same measures.

use std::borrow::Cow;

use crate::data::codec::{self, MAX_INPUT_BYTES};
use crate::data::memory::allocated;
use crate::data::types::packed::PackedDeque;

#[derive(Clone, Debug)]
pub enum Node {
    Plain(PackedDeque),
    Compressed(Box<Block>),
}

#[derive(Clone, Debug)]
pub struct Block {
    bytes: Box<[u8]>,
    buffer_bytes: usize,
    len: usize,
}

impl Node {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Plain(deque) => deque.len(),
            Self::Compressed(block) => block.len,
        }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Plain(deque) => deque.heap_bytes(),
            Self::Compressed(block) => allocated(size_of::<Block>()) + allocated(block.bytes.len()),
        }
    }

    #[inline]
    pub fn read(&self) -> Cow<'_, PackedDeque> {
        match self {
            Self::Plain(deque) => Cow::Borrowed(deque),
            Self::Compressed(block) => Cow::Owned(block.expand()),
        }
    }

    /// Expands the node where it lies.
    #[inline]
    pub fn open(&mut self) -> &mut PackedDeque {
        if let Self::Compressed(block) = self {
            *self = Self::Plain(block.expand());
        }
        match self {
            Self::Plain(deque) => deque,
            Self::Compressed(_) => unreachable!("expanded above"),
        }
    }

    /// The compressed form of a plain node, if that is smaller by an eighth.
    pub fn compressed(&self) -> Option<Self> {
        let Self::Plain(deque) = self else { return None };
        let buffer = (deque.heap_bytes() <= MAX_INPUT_BYTES).then(|| deque.buffer())?;
        let mut bytes = Vec::new();
        codec::compress(&buffer, None, &mut bytes);
        let block = Block { bytes: bytes.into(), buffer_bytes: buffer.len(), len: deque.len() };
        Some(Self::Compressed(block.into()))
            .filter(|node| node.heap_bytes() <= self.heap_bytes() / 8 * 7)
    }
}

impl Block {
    #[inline(never)]
    fn expand(&self) -> PackedDeque {
        let buffer = codec::expand(&self.bytes, self.buffer_bytes, self.buffer_bytes, None);
        PackedDeque::from_buffer(buffer.into())
    }
}
