//! Finds requests in a client's bytes.
//!
//! Invariant: nothing is allocated for a declared length. Arguments are spans of the input, and
//! a request that has not fully arrived is only reported as incomplete.

use crate::inline::next_word;
use crate::number::parse_int;
use std::ops::Range;

/// The longest inline command or length header.
const MAX_LINE_BYTES: usize = 64 << 10;

/// Where an argument lies in an input buffer, which must stay under 4 GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    #[inline]
    pub fn of(self, input: &[u8]) -> &[u8] {
        &input[self.start as usize..self.start as usize + self.len as usize]
    }

    /// Adds `bytes` to the end of `buffer` and returns their span.
    pub fn append(buffer: &mut Vec<u8>, bytes: &[u8]) -> Self {
        let span = Self { start: buffer.len() as u32, len: bytes.len() as u32 };
        buffer.extend_from_slice(bytes);
        span
    }
}

/// How large a request may be.
#[derive(Clone, Copy, Debug)]
pub struct RequestLimits {
    pub max_bulk_bytes: usize,
    /// Until it has logged in, a client may send ten arguments of 16 KiB.
    pub authenticated: bool,
}

/// Input that is not RESP. The connection cannot go on after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    ArgumentCount,
    #[error("invalid bulk length")]
    BulkLength,
    #[error("expected '$', got '{}'", char::from(*.0))]
    NotBulk(u8),
    #[error("too big mbulk count string")]
    LongCountLine,
    #[error("too big bulk count string")]
    LongLengthLine,
    #[error("too big inline request")]
    LongInline,
    #[error("unbalanced quotes in request")]
    Quotes,
    #[error("unauthenticated multibulk length")]
    ArgumentCountBeforeAuth,
    #[error("unauthenticated bulk length")]
    BulkLengthBeforeAuth,
}

/// What lies at a position in the input. `end` is where the next request starts.
#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// An array, whose spans were added. It may be empty.
    Array {
        end: usize,
    },
    /// A line to pass to [`split_inline`].
    Inline {
        line: Range<usize>,
        end: usize,
    },
    Incomplete,
}

type Step<T> = Result<Option<T>, ProtocolError>;

/// Parses the request at `input[at..]`. Adds to `spans` only if it is a whole array.
#[inline(always)]
pub fn parse_request(
    input: &[u8],
    at: usize,
    limits: RequestLimits,
    spans: &mut Vec<Span>,
) -> Result<Parsed, ProtocolError> {
    if input.get(at) != Some(&b'*') {
        return inline_line(input, at);
    }
    let Some((count, mut end)) = array_header(input, at, limits)? else {
        return Ok(Parsed::Incomplete);
    };
    let before = spans.len();
    for _ in 0..count {
        match bulk(input, end, limits) {
            Ok(Some((span, next))) => {
                spans.push(span);
                end = next;
            }
            stopped => {
                spans.truncate(before);
                return stopped.map(|_| Parsed::Incomplete);
            }
        }
    }
    Ok(Parsed::Array { end })
}

/// The start of a request in its usual form: an array with a short name. A caller can look at the
/// name, and leave all other cases to [`parse_request`].
#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub name: &'a [u8],
    /// The number of arguments, the name included.
    pub count: usize,
    input: &'a [u8],
    name_start: usize,
}

impl<'a> Head<'a> {
    #[inline(always)]
    pub fn parse(input: &'a [u8], at: usize) -> Option<Self> {
        let (count @ 1.., at) = short_length(input, at, b'*')? else { return None };
        let (len, name_start) = short_length(input, at, b'$')?;
        Some(Self { name: input.get(name_start..name_start + len)?, count, input, name_start })
    }

    /// What finds this head again without parsing, if it is short. It must have been parsed at `at`.
    #[inline(always)]
    pub fn pattern(&self, at: usize) -> Option<HeadPattern> {
        let (bytes, name_offset) = (sixteen_bytes(self.input, at)?, self.name_start - at);
        let spare_bytes = 16usize.checked_sub(name_offset + self.name.len())?;
        let (mask, name_len, count) = (u128::MAX >> (8 * spare_bytes), self.name.len(), self.count);
        Some(HeadPattern { bytes: bytes & mask, mask, name_offset, name_len, count })
    }

    /// Adds the spans of the whole request, and returns where the next starts. It adds nothing if
    /// the request is incomplete or malformed. The client must be authenticated.
    #[inline(always)]
    pub fn finish(self, limits: RequestLimits, spans: &mut Vec<Span>) -> Option<usize> {
        let (before, mut end) = (spans.len(), self.name_start + self.name.len() + 2);
        if end > self.input.len() {
            return None;
        }
        spans.push(Span { start: self.name_start as u32, len: self.name.len() as u32 });
        for _ in 1..self.count {
            let Ok(Some((span, next))) = bulk(self.input, end, limits) else {
                spans.truncate(before);
                return None;
            };
            spans.push(span);
            end = next;
        }
        Some(end)
    }
}

/// The bytes of a [`Head`]. A pipeline mostly repeats one command.
#[derive(Clone, Copy)]
pub struct HeadPattern {
    bytes: u128,
    mask: u128,
    name_offset: usize,
    name_len: usize,
    count: usize,
}

impl HeadPattern {
    /// What [`Head::parse`] would give, if the request at `at` starts with the same bytes.
    #[inline(always)]
    pub fn find<'a>(&self, input: &'a [u8], at: usize) -> Option<Head<'a>> {
        sixteen_bytes(input, at).filter(|bytes| bytes & self.mask == self.bytes)?;
        let name_start = at + self.name_offset;
        let name = input.get(name_start..name_start + self.name_len)?;
        Some(Head { name, count: self.count, input, name_start })
    }
}

#[inline(always)]
fn sixteen_bytes(input: &[u8], at: usize) -> Option<u128> {
    input.get(at..)?.first_chunk().copied().map(u128::from_le_bytes)
}

/// Appends the words of the line `input[line]` to `input`, unquoted, and their spans to `spans`.
pub fn split_inline(
    input: &mut Vec<u8>,
    line: Range<usize>,
    scratch: &mut Vec<u8>,
    spans: &mut Vec<Span>,
) -> Result<(), ProtocolError> {
    scratch.clear();
    scratch.extend_from_slice(&input[line]);
    let (mut rest, before) = (&scratch[..], spans.len());
    loop {
        let start = input.len();
        match next_word(&mut rest, input) {
            Ok(true) => spans.push(Span { start: start as u32, len: (input.len() - start) as u32 }),
            Ok(false) => return Ok(()),
            Err(_) => {
                spans.truncate(before);
                return Err(ProtocolError::Quotes);
            }
        }
    }
}

/// Follows one request as its bytes arrive, so that a long one is not parsed again and again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Framer {
    scanned: usize,
    arguments_left: usize,
}

impl Framer {
    /// The length of the request that starts `input`, once all of it is there.
    ///
    /// Between calls `input` may only grow. After a result the framer starts afresh.
    pub fn advance(&mut self, input: &[u8], limits: RequestLimits) -> Step<usize> {
        let result = self.scan(input, limits);
        if result != Ok(None) {
            *self = Self::default();
        }
        result
    }

    /// After [`Framer::advance`] found `input` too short: where the argument that is arriving will
    /// lie, by its header. Without a header, the range is empty and at the end of `input`.
    pub fn arriving(&self, input: &[u8], limits: RequestLimits) -> Range<usize> {
        match (self.arguments_left > 0).then(|| long_bulk_header(input, self.scanned, limits)) {
            Some(Ok(Some((len, start)))) => start..start + len + 2,
            _ => input.len()..input.len(),
        }
    }

    fn scan(&mut self, input: &[u8], limits: RequestLimits) -> Step<usize> {
        if input.first() != Some(&b'*') {
            return Ok(match inline_line(input, 0)? {
                Parsed::Inline { end, .. } => Some(end),
                _ => None,
            });
        }
        if self.scanned == 0 {
            let Some(header) = array_header(input, 0, limits)? else { return Ok(None) };
            (self.arguments_left, self.scanned) = header;
        }
        while self.arguments_left > 0 {
            let Some((_, next)) = bulk(input, self.scanned, limits)? else { return Ok(None) };
            self.scanned = next;
            self.arguments_left -= 1;
        }
        Ok(Some(self.scanned))
    }
}

#[inline(never)]
fn inline_line(input: &[u8], at: usize) -> Result<Parsed, ProtocolError> {
    let rest = &input[at..];
    match memchr::memchr(b'\n', &rest[..rest.len().min(MAX_LINE_BYTES + 1)]) {
        Some(len) => Ok(Parsed::Inline { line: at..at + len, end: at + len + 1 }),
        None if rest.len() > MAX_LINE_BYTES => Err(ProtocolError::LongInline),
        None => Ok(Parsed::Incomplete),
    }
}

#[inline(always)]
fn array_header(input: &[u8], at: usize, limits: RequestLimits) -> Step<(usize, usize)> {
    let (count, end) = match short_length(input, at, b'*') {
        Some(header) => header,
        None => match long_length(input, at, ProtocolError::LongCountLine)? {
            None => return Ok(None),
            Some((Some(count), end)) if count <= i32::MAX.into() => (count.max(0) as usize, end),
            Some(_) => return Err(ProtocolError::ArgumentCount),
        },
    };
    if count > 10 && !limits.authenticated {
        return Err(ProtocolError::ArgumentCountBeforeAuth);
    }
    Ok(Some((count, end)))
}

#[inline(always)]
fn bulk(input: &[u8], at: usize, limits: RequestLimits) -> Step<(Span, usize)> {
    let (len, start) = match short_length(input, at, b'$') {
        Some(header) => header,
        None => match long_bulk_header(input, at, limits)? {
            Some(header) => header,
            None => return Ok(None),
        },
    };
    let end = start + len + 2;
    Ok((end <= input.len()).then_some((Span { start: start as u32, len: len as u32 }, end)))
}

/// The usual header, of up to three digits, which is within every limit on bulk length.
#[inline(always)]
fn short_length(input: &[u8], at: usize, marker: u8) -> Option<(usize, usize)> {
    // The input is under 4 GiB. Saying so spares the checks for overflow.
    let at = at as u32 as usize;
    let header: &[u8; 6] = input.get(at..at + 6)?.try_into().ok()?;
    // If all four bytes are as expected, only the digit's value is left.
    let word = u32::from_le_bytes([header[0], header[1], header[2], header[3]]);
    let single = (word ^ u32::from_le_bytes([marker, b'0', b'\r', b'\n'])).rotate_right(8);
    if single <= 9 {
        return Some((single as usize, at + 4));
    }
    let digit = |at: usize| usize::from(header[at]).wrapping_sub(b'0'.into());
    let (first, second, third) = (digit(1), digit(2), digit(3));
    if header[0] != marker || !(1..=9).contains(&first) || second > 9 {
        None
    } else if header[3] == b'\r' {
        Some((first * 10 + second, at + 5))
    } else if third <= 9 && header[4] == b'\r' {
        Some((first * 100 + second * 10 + third, at + 6))
    } else {
        None
    }
}

#[inline(never)]
fn long_bulk_header(input: &[u8], at: usize, limits: RequestLimits) -> Step<(usize, usize)> {
    let Some((len, start)) = long_length(input, at, ProtocolError::LongLengthLine)? else {
        return Ok(None);
    };
    if input[at] != b'$' {
        return Err(ProtocolError::NotBulk(input[at]));
    }
    match len.and_then(|len| usize::try_from(len).ok()).filter(|len| *len <= limits.max_bulk_bytes)
    {
        None => Err(ProtocolError::BulkLength),
        Some(16_385..) if !limits.authenticated => Err(ProtocolError::BulkLengthBeforeAuth),
        Some(len) => Ok(Some((len, start))),
    }
}

/// The number on the header line at `at`, if it is one, and where the line ends.
#[inline(never)]
fn long_length(input: &[u8], at: usize, too_long: ProtocolError) -> Step<(Option<i64>, usize)> {
    let rest = &input[at..];
    match memchr::memchr(b'\r', &rest[..rest.len().min(MAX_LINE_BYTES + 1)]) {
        Some(len) if len + 2 <= rest.len() => {
            Ok(Some((rest.get(1..len).and_then(parse_int), at + len + 2)))
        }
        None if rest.len() > MAX_LINE_BYTES => Err(too_long),
        _ => Ok(None),
    }
}
