//! Reads replies, one frame at a time and without recursion.

use crate::number::{parse_float, parse_int};

/// One value, or the header of an aggregate whose elements follow as frames of their own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Frame<'a> {
    Status(&'a [u8]),
    Error(&'a [u8]),
    Int(i64),
    Bulk(&'a [u8]),
    /// RESP2's null bulk string and null array, and RESP3's null.
    Null,
    Bool(bool),
    Double(f64),
    BigNumber(&'a [u8]),
    Verbatim {
        format: &'a [u8],
        text: &'a [u8],
    },
    Array(usize),
    Set(usize),
    Push(usize),
    /// The number of pairs.
    Map(usize),
}

/// The bytes are not a reply.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a valid RESP reply")]
pub struct BadFrame;

impl<'a> Frame<'a> {
    /// Takes the first frame off `input`, or leaves it as it is if that has not fully arrived.
    pub fn parse(input: &mut &'a [u8]) -> Result<Option<Self>, BadFrame> {
        let Some(newline) = memchr::memchr(b'\n', input) else { return Ok(None) };
        let (line, mut rest) = input.split_at(newline + 1);
        let [marker, body @ .., b'\r', b'\n'] = line else { return Err(BadFrame) };
        let len = || parse_int(body).and_then(|len| usize::try_from(len).ok()).ok_or(BadFrame);
        let frame = match (marker, body) {
            (b'$' | b'*', b"-1") | (b'_', b"") => Self::Null,
            (b'+', _) => Self::Status(body),
            (b'-', _) => Self::Error(body),
            (b':', _) => Self::Int(parse_int(body).ok_or(BadFrame)?),
            (b'#', b"t" | b"f") => Self::Bool(body == b"t"),
            (b',', b"nan" | b"-nan") => Self::Double(f64::NAN),
            (b',', _) => Self::Double(parse_float(body).ok_or(BadFrame)?),
            (b'(', _) => Self::BigNumber(body),
            (b'*', _) => Self::Array(len()?),
            (b'~', _) => Self::Set(len()?),
            (b'>', _) => Self::Push(len()?),
            (b'%', _) => Self::Map(len()?),
            (b'$' | b'=', _) => {
                let Some(payload) = rest.split_off(..len()? + 2) else { return Ok(None) };
                match (marker, payload) {
                    (b'$', [bytes @ .., b'\r', b'\n']) => Self::Bulk(bytes),
                    (b'=', [_, _, _, b':', text @ .., b'\r', b'\n']) => {
                        Self::Verbatim { format: &payload[..3], text }
                    }
                    _ => return Err(BadFrame),
                }
            }
            _ => return Err(BadFrame),
        };
        *input = rest;
        Ok(Some(frame))
    }
}
