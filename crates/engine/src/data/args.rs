//! A cursor over a command's arguments.

use crate::data::error::{Error, Result};
use crate::data::key::{Key, KeyHasher};
use shardwell_resp::{Span, parse_float, parse_int};
use std::ops::{Deref, Index};

/// Indexing counts from the command's name. A handler's cursor starts after the name, and after
/// the subcommand if there is one. Reading past the end is a syntax error.
#[derive(Clone)]
pub struct Args<'a> {
    input: &'a [u8],
    spans: &'a [Span],
    next: usize,
    hasher: &'a KeyHasher,
    /// The hash of the argument at position 1, if the planner has worked it out.
    first_hash: Option<u64>,
}

impl<'a> Args<'a> {
    #[inline]
    pub(crate) fn new(input: &'a [u8], spans: &'a [Span], hasher: &'a KeyHasher) -> Self {
        Self { input, spans, next: 1, hasher, first_hash: None }
    }

    /// Turns to another command in the same input.
    #[inline(always)]
    pub(crate) fn restart(&mut self, spans: &'a [Span], first_hash: Option<u64>) {
        (self.spans, self.next, self.first_hash) = (spans, 1, first_hash);
    }

    /// The number of arguments, the name included.
    #[inline]
    pub fn total(&self) -> usize {
        self.spans.len()
    }

    /// About the bytes that the arguments take in a request, without a walk over them.
    #[inline(always)]
    pub(crate) fn extent(&self) -> usize {
        let bytes = match self.spans {
            [name, .., last] => (last.start + last.len).wrapping_sub(name.start),
            _ => 0,
        };
        bytes as usize + self.total()
    }

    /// The position of the next argument.
    #[inline]
    pub fn cursor(&self) -> usize {
        self.next
    }

    #[inline]
    pub fn remaining(&self) -> usize {
        self.spans.len() - self.next
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.remaining() == 0
    }

    #[inline]
    pub fn get(&self, position: usize) -> Option<&'a [u8]> {
        self.spans.get(position).map(|span| span.of(self.input))
    }

    /// Every argument, from the name on.
    #[inline]
    pub fn whole(&self) -> Self {
        Self { next: 0, ..self.clone() }
    }

    #[inline]
    pub fn peek(&self) -> Option<&'a [u8]> {
        self.get(self.next)
    }

    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        match self.next() {
            Some(bytes) => Ok(bytes),
            None => Err(Error::SYNTAX),
        }
    }

    #[inline(always)]
    pub fn key(&mut self) -> Result<Key<'a>> {
        let bytes = self.bytes()?;
        // Only the hash is chosen: a whole key would go through the stack, and stall its next load.
        let hash = match self.first_hash {
            Some(hash) if self.next == 2 => hash,
            _ => self.key_from(bytes).hash,
        };
        Ok(Key { bytes, hash })
    }

    /// The next `count` arguments as keys.
    pub fn keys(&mut self, count: usize) -> Result<Vec<Key<'a>>> {
        if count > self.remaining() {
            return Err(Error::SYNTAX);
        }
        (0..count).map(|_| self.key()).collect()
    }

    /// Hashes bytes that did not come straight from the cursor.
    #[inline(never)]
    pub fn key_from<'k>(&self, bytes: &'k [u8]) -> Key<'k> {
        self.hasher.key(bytes)
    }

    #[inline]
    pub fn int(&mut self) -> Result<i64> {
        let Some(int) = parse_int(self.bytes()?) else { return Err(Error::NOT_INTEGER) };
        Ok(int)
    }

    #[inline]
    pub fn int_or(&mut self, error: Error) -> Result<i64> {
        parse_int(self.bytes()?).ok_or(error)
    }

    /// An integer of at least `min`, with one error for anything else.
    pub fn at_least(&mut self, min: usize, error: Error) -> Result<usize> {
        let int = parse_int(self.bytes()?).and_then(|int| usize::try_from(int).ok());
        int.filter(|int| *int >= min).ok_or(error)
    }

    /// An integer within bounds, with Redis's usual errors.
    pub fn between(&mut self, min: i64, max: i64) -> Result<i64> {
        let int = self.int()?;
        if (min..=max).contains(&int) {
            return Ok(int);
        }
        Err(Error::new(format!("ERR value is out of range, value must between {min} and {max}")))
    }

    pub fn float(&mut self) -> Result<f64> {
        parse_float(self.bytes()?).ok_or(Error::NOT_FLOAT)
    }

    /// A timeout in seconds, with a fraction, as a deadline. Zero means none.
    pub fn timeout_seconds(&mut self, now: i64) -> Result<Option<i64>> {
        let seconds = parse_float(self.bytes()?)
            .ok_or(Error::fixed("ERR timeout is not a float or out of range"))?;
        deadline_after((seconds * 1000.0).ceil() as i64, now)
    }

    /// A timeout in whole milliseconds, as a deadline. Zero means none.
    pub fn timeout_millis(&mut self, now: i64) -> Result<Option<i64>> {
        deadline_after(
            self.int_or(Error::fixed("ERR timeout is not an integer or out of range"))?,
            now,
        )
    }

    /// Takes the next argument if it is this keyword, in any case.
    #[inline]
    pub fn eat(&mut self, keyword: &str) -> bool {
        let found = self.peek().is_some_and(|next| next.eq_ignore_ascii_case(keyword.as_bytes()));
        self.next += usize::from(found);
        found
    }

    /// The next argument in upper case, for `match &*keyword { b"NX" => ... }`.
    #[inline]
    pub fn keyword(&mut self) -> Option<Keyword> {
        self.next().map(Keyword::new)
    }

    /// The arguments of LMPOP and ZMPOP: the keys, whether the second of `ends` is named, the count.
    pub fn multi_pop(&mut self, ends: [&str; 2]) -> Result<(Vec<Key<'a>>, bool, usize)> {
        let count = self.at_least(1, Error::fixed("ERR numkeys should be greater than 0"))?;
        let keys = self.keys(count)?;
        let end = ends.iter().position(|end| self.eat(end)).ok_or(Error::SYNTAX)?;
        let mut count = 1;
        if self.eat("COUNT") {
            count = self.at_least(1, Error::fixed("ERR count should be greater than 0"))?;
        }
        self.end().map(|()| (keys, end == 1, count))
    }

    /// Fails if any argument is left.
    pub fn end(&self) -> Result<()> {
        if self.is_empty() { Ok(()) } else { Err(Error::SYNTAX) }
    }
}

fn deadline_after(millis: i64, now: i64) -> Result<Option<i64>> {
    match millis {
        ..0 => Err(Error::fixed("ERR timeout is negative")),
        0 => Ok(None),
        _ => now.checked_add(millis).map(Some).ok_or(Error::fixed("ERR timeout is out of range")),
    }
}

impl<'a> Iterator for Args<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let bytes = self.peek()?;
        self.next += 1;
        Some(bytes)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining(), Some(self.remaining()))
    }
}

impl ExactSizeIterator for Args<'_> {}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline(always)]
    fn index(&self, position: usize) -> &[u8] {
        self.spans[position].of(self.input)
    }
}

/// An argument in upper case. One too long to be a keyword reads as empty.
pub struct Keyword {
    bytes: [u8; 24],
    len: usize,
}

impl Keyword {
    #[inline]
    pub fn new(text: &[u8]) -> Self {
        let mut bytes = [0; 24];
        let len = if text.len() <= bytes.len() { text.len() } else { 0 };
        bytes.iter_mut().zip(&text[..len]).for_each(|(to, from)| *to = from.to_ascii_uppercase());
        Self { bytes, len }
    }
}

impl Deref for Keyword {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// Arguments in a buffer of their own, which can be reused.
#[derive(Clone, Default)]
pub struct OwnedArgs {
    pub(crate) bytes: Vec<u8>,
    pub(crate) spans: Vec<Span>,
}

impl OwnedArgs {
    #[inline]
    pub fn push(&mut self, arg: &[u8]) {
        self.spans.push(Span::append(&mut self.bytes, arg));
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
    }

    /// The length of all arguments together, which must stay under 4 GiB.
    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.spans.iter().map(|span| span.of(&self.bytes))
    }

    /// There must be at least a name.
    #[inline]
    pub(crate) fn args<'a>(&'a self, hasher: &'a KeyHasher) -> Args<'a> {
        Args::new(&self.bytes, &self.spans, hasher)
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for OwnedArgs {
    fn from_iter<I: IntoIterator<Item = T>>(args: I) -> Self {
        let mut owned = Self::default();
        args.into_iter().for_each(|arg| owned.push(arg.as_ref()));
        owned
    }
}
