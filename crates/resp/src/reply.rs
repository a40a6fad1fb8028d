//! Writes replies in the protocol version that the client chose.
//!
//! Invariant: status and error lines never hold a line break, whatever text they are given.

use crate::number::format_double;
use crate::shared::{SHARED_FROM_BYTES, Shared};
use std::ops::Range;
use std::sync::Arc;

/// A buffer of replies.
#[derive(Debug, Default)]
pub struct Reply {
    bytes: Vec<u8>,
    /// Strings that belong at these offsets of `bytes`, in order.
    shared: Vec<(usize, Shared)>,
    resp3: bool,
}

/// The start of an aggregate whose length is not known yet.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Open(usize);

/// A run of a reply's bytes.
pub enum Piece<'a> {
    Bytes(&'a [u8]),
    Shared(&'a Shared),
}

impl Reply {
    pub fn new(resp3: bool) -> Self {
        Self { resp3, ..Self::default() }
    }

    #[inline]
    pub fn is_resp3(&self) -> bool {
        self.resp3
    }

    #[inline]
    pub fn set_resp3(&mut self, resp3: bool) {
        self.resp3 = resp3;
    }

    #[inline]
    pub fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    pub fn status(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'+', text.as_ref());
    }

    /// `text` starts with the error's code, such as `ERR`.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'-', text.as_ref());
    }

    #[inline]
    pub fn int(&mut self, value: i64) {
        match usize::try_from(value) {
            Ok(value) => self.count(value),
            Err(_) => self.line(b':', itoa::Buffer::new().format(value).as_bytes()),
        }
    }

    /// An integer reply for a length or a count.
    #[inline]
    pub fn count(&mut self, value: usize) {
        header(&mut self.bytes, b':', value);
    }

    #[inline]
    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        bulk(&mut self.bytes, bytes.as_ref());
    }

    #[inline]
    pub fn bulk_or_null(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(),
        }
    }

    #[inline]
    pub fn bulk_int(&mut self, value: i64) {
        self.bulk(itoa::Buffer::new().format(value));
    }

    /// A bulk string that, if it is long, is sent without being copied.
    pub fn bulk_shared(&mut self, string: &Shared) {
        if string.len() < SHARED_FROM_BYTES {
            return self.bulk(&string[..]);
        }
        header(&mut self.bytes, b'$', string.len());
        self.shared.push((self.bytes.len(), Arc::clone(string)));
        self.raw(b"\r\n");
    }

    /// An array of bulk strings.
    pub fn bulks<T: AsRef<[u8]>>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    ) {
        write_command(&mut self.bytes, items);
    }

    /// The null that RESP2 spells as a bulk string.
    #[inline]
    pub fn null(&mut self) {
        self.raw(if self.resp3 { b"_\r\n" } else { b"$-1\r\n" });
    }

    /// The null that RESP2 spells as an array.
    pub fn null_array(&mut self) {
        self.raw(if self.resp3 { b"_\r\n" } else { b"*-1\r\n" });
    }

    #[inline]
    pub fn array(&mut self, len: usize) {
        header(&mut self.bytes, b'*', len);
    }

    pub fn map(&mut self, pairs: usize) {
        if self.resp3 { header(&mut self.bytes, b'%', pairs) } else { self.array(pairs * 2) }
    }

    pub fn set(&mut self, len: usize) {
        header(&mut self.bytes, if self.resp3 { b'~' } else { b'*' }, len);
    }

    pub fn push(&mut self, len: usize) {
        header(&mut self.bytes, if self.resp3 { b'>' } else { b'*' }, len);
    }

    pub fn double(&mut self, value: f64) {
        let text = format_double(value);
        if self.resp3 { self.line(b',', &text) } else { self.bulk(&*text) }
    }

    pub fn bool(&mut self, value: bool) {
        if self.resp3 {
            self.line(b'#', if value { b"t" } else { b"f" })
        } else {
            self.int(value.into())
        }
    }

    pub fn big_number(&mut self, digits: &[u8]) {
        if self.resp3 { self.line(b'(', digits) } else { self.bulk(digits) }
    }

    /// Plain text for a person to read.
    pub fn verbatim(&mut self, text: impl AsRef<[u8]>) {
        self.verbatim_as(*b"txt", text.as_ref());
    }

    pub fn verbatim_as(&mut self, format: [u8; 3], text: &[u8]) {
        if !self.resp3 {
            return self.bulk(text);
        }
        header(&mut self.bytes, b'=', text.len() + 4);
        for bytes in [&format[..], b":", text, b"\r\n"] {
            self.raw(bytes);
        }
    }

    /// Adds bytes that are already RESP.
    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Starts an aggregate. Write its elements, then close it with their number.
    pub fn open(&mut self) -> Open {
        Open(self.bytes.len())
    }

    pub fn close_array(&mut self, open: Open, len: usize) {
        self.close(open, |reply| reply.array(len));
    }

    pub fn close_map(&mut self, open: Open, pairs: usize) {
        self.close(open, |reply| reply.map(pairs));
    }

    pub fn close_set(&mut self, open: Open, len: usize) {
        self.close(open, |reply| reply.set(len));
    }

    fn close(&mut self, Open(start): Open, write_header: impl FnOnce(&mut Self)) {
        let end = self.bytes.len();
        write_header(self);
        let header_len = self.bytes.len() - end;
        self.bytes[start..].rotate_right(header_len);
        for (offset, _) in self.shared.iter_mut().rev().take_while(|(offset, _)| *offset > start) {
            *offset += header_len;
        }
    }

    /// The offset at which the next reply starts. Shared strings take no room.
    #[inline]
    pub fn position(&self) -> usize {
        self.bytes.len()
    }

    /// Takes back everything written after `position`.
    pub fn truncate(&mut self, position: usize) {
        self.bytes.truncate(position);
        self.shared.truncate(self.shared.partition_point(|(offset, _)| *offset < position));
    }

    /// Empties the buffer, and frees it if it has grown past `keep_bytes`.
    pub fn clear(&mut self, keep_bytes: usize) {
        self.truncate(0);
        if self.bytes.capacity() > keep_bytes {
            self.bytes = Vec::new();
        }
    }

    /// The buffer without its shared strings.
    #[inline]
    pub fn unshared(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn has_shared(&self) -> bool {
        !self.shared.is_empty()
    }

    /// Visits the replies between two positions.
    #[inline]
    pub fn pieces<'a>(&'a self, range: Range<usize>, mut visit: impl FnMut(Piece<'a>)) {
        let mut at = range.start;
        if self.has_shared() {
            let first = self.shared.partition_point(|(offset, _)| *offset <= at);
            for (offset, string) in
                self.shared[first..].iter().take_while(|(offset, _)| *offset < range.end)
            {
                visit(Piece::Bytes(&self.bytes[at..*offset]));
                visit(Piece::Shared(string));
                at = *offset;
            }
        }
        visit(Piece::Bytes(&self.bytes[at..range.end]));
    }

    /// The bytes between two positions, shared strings included.
    pub fn len_of(&self, range: Range<usize>) -> usize {
        let mut len = range.len();
        self.pieces(range, |piece| {
            if let Piece::Shared(string) = piece {
                len += string.len();
            }
        });
        len
    }

    /// Adds the replies that lie between two positions of `other`.
    #[inline(always)]
    pub fn append(&mut self, other: &Self, range: Range<usize>) {
        if other.has_shared() {
            self.append_pieces(other, range)
        } else {
            self.raw(&other.bytes[range])
        }
    }

    #[inline(never)]
    fn append_pieces(&mut self, other: &Self, range: Range<usize>) {
        other.pieces(range, |piece| match piece {
            Piece::Bytes(bytes) => self.raw(bytes),
            Piece::Shared(string) => self.shared.push((self.bytes.len(), Arc::clone(string))),
        });
    }

    /// All the bytes in one slice, after copying in any shared strings.
    pub fn flatten(&mut self) -> &[u8] {
        if self.has_shared() {
            let mut flat = Vec::new();
            self.pieces(0..self.position(), |piece| match piece {
                Piece::Bytes(bytes) => flat.extend_from_slice(bytes),
                Piece::Shared(string) => flat.extend_from_slice(string),
            });
            self.bytes = flat;
            self.shared.clear();
        }
        &self.bytes
    }

    fn line(&mut self, marker: u8, text: &[u8]) {
        self.bytes.push(marker);
        self.bytes.extend(
            text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }),
        );
        self.raw(b"\r\n");
    }
}

/// Appends a request: an array of bulk strings.
pub fn write_command<T: AsRef<[u8]>>(
    out: &mut Vec<u8>,
    args: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
) {
    let args = args.into_iter();
    header(out, b'*', args.len());
    args.for_each(|arg| bulk(out, arg.as_ref()));
}

#[inline(always)]
fn bulk(out: &mut Vec<u8>, bytes: &[u8]) {
    header(out, b'$', bytes.len());
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

/// What follows a header's marker for each small number, in a word whose last byte is the length.
static HEADERS: [[u8; 8]; 1000] = {
    let (mut headers, mut number) = ([[0; 8]; 1000], 0);
    while number < headers.len() {
        let (hundreds, tens, units) = (
            b'0' + (number / 100) as u8,
            b'0' + (number / 10 % 10) as u8,
            b'0' + (number % 10) as u8,
        );
        headers[number] = match number {
            0..10 => [0, units, b'\r', b'\n', 0, 0, 0, 4],
            10..100 => [0, tens, units, b'\r', b'\n', 0, 0, 5],
            _ => [0, hundreds, tens, units, b'\r', b'\n', 0, 6],
        };
        number += 1;
    }
    headers
};

/// A copy of a fixed size needs no call, and no branch on the number of digits.
#[inline(always)]
fn header(out: &mut Vec<u8>, marker: u8, number: usize) {
    let Some(header) = HEADERS.get(number) else { return long_header(out, marker, number) };
    let end = out.len() + usize::from(header[7]);
    out.extend_from_slice(&(u64::from_le_bytes(*header) | u64::from(marker)).to_le_bytes());
    out.truncate(end);
}

#[inline(never)]
fn long_header(out: &mut Vec<u8>, marker: u8, number: usize) {
    out.push(marker);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.extend_from_slice(b"\r\n");
}
