//! `struct`: packs numbers and strings into binary records, by a format string.

use crate::script::arguments::{truncate, until_zero};
use crate::script::vm::{Done, Native, ONE, Outcome, Raise, Result, Stack};

pub const FUNCTIONS: &[(&str, Native)] = &[("pack", pack), ("unpack", unpack), ("size", size)];

const MAX_INTEGER_BYTES: usize = 32;

#[derive(Clone, Copy)]
enum Field {
    Integer {
        size: usize,
        signed: bool,
    },
    Float,
    Double,
    Padding,
    /// So many bytes. Zero is the whole string in `pack`, and the last number read in `unpack`.
    Bytes(usize),
    ZeroTerminated,
}

/// A cursor over a format string.
struct Format<'a> {
    rest: &'a [u8],
    big_endian: bool,
    max_alignment: usize,
}

impl<'a> Format<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { rest: until_zero(text), big_endian: cfg!(target_endian = "big"), max_alignment: 1 }
    }

    /// The next field, and the offset at which it starts if the one before ended at `offset`.
    fn next(&mut self, offset: usize) -> Result<Option<(Field, usize)>> {
        while let Some(&option) = self.rest.split_off_first() {
            let integer = |size| Field::Integer { size, signed: option.is_ascii_lowercase() };
            let (field, size) = match option {
                b'b' | b'B' => (integer(1), 1),
                b'h' | b'H' => (integer(2), 2),
                b'l' | b'L' | b'T' => (integer(8), 8),
                b'i' | b'I' => match self.count(4)? {
                    size @ ..=MAX_INTEGER_BYTES => (integer(size), size),
                    size => {
                        return Err(Raise::located(format!(
                            "integral size {size} is larger than limit of {MAX_INTEGER_BYTES}"
                        )));
                    }
                },
                b'f' => (Field::Float, 4),
                b'd' => (Field::Double, 8),
                b'x' => (Field::Padding, 1),
                b'c' => (Field::Bytes(self.count(1)?), 1),
                b's' => (Field::ZeroTerminated, 1),
                _ => {
                    self.apply_setting(option)?;
                    continue;
                }
            };
            let mask = size.clamp(1, self.max_alignment) - 1;
            return Ok(Some((field, offset + ((mask + 1 - (offset & mask)) & mask))));
        }
        Ok(None)
    }

    fn apply_setting(&mut self, option: u8) -> Result<()> {
        match option {
            b' ' => {}
            b'<' | b'>' => self.big_endian = option == b'>',
            b'!' => match self.count(8)? {
                bytes if bytes.is_power_of_two() => self.max_alignment = bytes,
                bytes => {
                    return Err(Raise::located(format!("alignment {bytes} is not a power of 2")));
                }
            },
            _ => {
                let problem = format!("invalid format option '{}'", option.escape_ascii());
                return Err(Raise::argument(1, problem));
            }
        }
        Ok(())
    }

    fn count(&mut self, default: usize) -> Result<usize> {
        let len = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.rest.split_off(..len).unwrap_or_default();
        let count = digits.iter().try_fold(0i32, |count, digit| {
            count.checked_mul(10)?.checked_add(i32::from(digit - b'0'))
        });
        let count = count.ok_or_else(|| Raise::located("integral size overflow"))?;
        Ok(if digits.is_empty() { default } else { count as usize })
    }

    fn write(&self, out: &mut Vec<u8>, bits: u64, size: usize) {
        let start = out.len();
        out.extend(bits.to_le_bytes().into_iter().chain(std::iter::repeat(0)).take(size));
        if self.big_endian {
            out[start..].reverse();
        }
    }

    /// The low 64 bits of a field.
    fn read(&self, bytes: &[u8]) -> u64 {
        let add = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, add) } else { bytes.iter().rfold(0, add) }
    }
}

impl Field {
    /// The least room that the field takes.
    fn size(self) -> usize {
        match self {
            Self::Integer { size, .. } | Self::Bytes(size) => size,
            Self::Float => 4,
            Self::Double => 8,
            Self::Padding => 1,
            Self::ZeroTerminated => 0,
        }
    }
}

fn pack(lua: &mut Stack) -> Outcome {
    lua.with_text(1, |format, lua| {
        let mut format = Format::new(format);
        let mut out = Vec::new();
        let mut slot = 1;
        // Redis reports a missing argument as a nil.
        lua.push_nil()?;
        while let Some((field, offset)) = format.next(out.len())? {
            lua.afford(offset)?;
            out.resize(offset, 0);
            slot += i32::from(!matches!(field, Field::Padding));
            match field {
                Field::Integer { size, .. } => {
                    format.write(&mut out, integer_bits(lua.expect_number(slot)?), size)
                }
                Field::Float => {
                    format.write(&mut out, (lua.expect_number(slot)? as f32).to_bits().into(), 4)
                }
                Field::Double => format.write(&mut out, lua.expect_number(slot)?.to_bits(), 8),
                Field::Padding => out.push(0),
                Field::Bytes(0) => out.extend_from_slice(lua.expect_text(slot)?),
                Field::Bytes(size) => {
                    let bytes = lua.expect_text(slot)?.get(..size);
                    out.extend(bytes.ok_or_else(|| Raise::argument(slot + 1, "string too short"))?);
                }
                Field::ZeroTerminated => out.extend(lua.expect_text(slot)?.iter().chain(&[0])),
            }
        }
        lua.push_bytes(out).and(ONE)
    })
}

fn integer_bits(number: f64) -> u64 {
    match number {
        ..0.0 => truncate(number) as u64,
        _ if number < u64::MAX as f64 => number as u64,
        _ => 0,
    }
}

fn unpack(lua: &mut Stack) -> Outcome {
    lua.with_text(1, |format, lua| lua.with_text(2, |data, lua| read_record(lua, format, data)))
}

/// Returns the fields, and then the position after them.
fn read_record(lua: &mut Stack, format: &[u8], data: &[u8]) -> Outcome {
    let too_short = || Raise::argument(2, "data string too short");
    let mut format = Format::new(format);
    let mut end = match lua.int_or(3, 1)? {
        0 => return Err(Raise::argument(3, "offset must be 1 or greater")),
        position => usize::try_from(position).map_err(|_| too_short())? - 1,
    };
    let base = lua.top();
    while let Some((field, offset)) = format.next(end)? {
        let rest = data.get(offset..).ok_or_else(too_short)?;
        let size = match field {
            Field::Bytes(0) => {
                let size = lua.number(lua.top()).filter(|_| lua.top() > base);
                let size =
                    size.ok_or_else(|| Raise::located("format 'c0' needs a previous size"))?;
                lua.pop();
                usize::try_from(truncate(size)).map_err(|_| too_short())?
            }
            Field::ZeroTerminated => {
                1 + memchr::memchr(0, rest)
                    .ok_or_else(|| Raise::located("unfinished string in data"))?
            }
            _ => field.size(),
        };
        let bytes = rest.get(..size).ok_or_else(too_short)?;
        match field {
            Field::Integer { signed: false, .. } => lua.push_number(format.read(bytes) as f64)?,
            Field::Integer { signed: true, .. } => {
                let unused = 64 - 8 * size.clamp(1, 8);
                lua.push_number(((format.read(bytes) << unused) as i64 >> unused) as f64)?
            }
            Field::Float => lua.push_number(f32::from_bits(format.read(bytes) as u32))?,
            Field::Double => lua.push_number(f64::from_bits(format.read(bytes)))?,
            Field::Padding => {}
            Field::Bytes(_) => lua.push_bytes(bytes)?,
            Field::ZeroTerminated => lua.push_bytes(&bytes[..size - 1])?,
        }
        end = offset + size;
    }
    lua.push_number((end + 1) as f64)?;
    Ok(Done::Values(lua.top() - base))
}

fn size(lua: &mut Stack) -> Outcome {
    let mut format = Format::new(lua.expect_text(1)?);
    let mut end = 0;
    while let Some((field, offset)) = format.next(end)? {
        end = match field {
            Field::ZeroTerminated => {
                return Err(Raise::argument(1, "option 's' has no fixed size"));
            }
            Field::Bytes(0) => return Err(Raise::argument(1, "option 'c0' has no fixed size")),
            _ => offset + field.size(),
        };
    }
    lua.push_number(end as f64).and(ONE)
}
