//! `cmsgpack`: MessagePack, without its binary and extension types.

use super::Shape;
use crate::script::arguments::as_integer;
use crate::script::vm::{Done, Kind, MAX_DEPTH, Native, ONE, Outcome, Raise, Result, Slot, Stack};

pub const FUNCTIONS: &[(&str, Native)] = &[
    ("pack", pack),
    ("unpack", |lua| unpack(lua, 0, 0)),
    ("unpack_one", |lua| unpack(lua, 1, lua.int_or(2, 0)?)),
    ("unpack_limit", |lua| unpack(lua, lua.expect_int(2)?, lua.int_or(3, 0)?)),
];

/// Tables nested this deep are packed as nil, which also ends cycles.
const MAX_PACKED_DEPTH: usize = 16;

const NIL: u8 = 0xc0;
const FALSE: u8 = 0xc2;
const TRUE: u8 = 0xc3;
const FLOAT: u8 = 0xca;
const DOUBLE: u8 = 0xcb;

/// Each of these markers is followed by those of its wider forms, which double in size.
const UNSIGNED_8: u8 = 0xcc;
const SIGNED_8: u8 = 0xd0;
const STRING_8: u8 = 0xd9;
const ARRAY_16: u8 = 0xdc;
const MAP_16: u8 = 0xde;

/// These hold a small length in their low bits.
const SHORT_MAP: u8 = 0x80;
const SHORT_ARRAY: u8 = 0x90;
const SHORT_STRING: u8 = 0xa0;

fn pack(lua: &mut Stack) -> Outcome {
    if lua.top() == 0 {
        return Err(Raise::argument(0, "MessagePack pack needs input."));
    }
    let mut out = Vec::with_capacity(128);
    for slot in 1..=lua.top() {
        write_value(lua, slot, 0, &mut out)?;
    }
    lua.push_bytes(out).and(ONE)
}

fn write_value(lua: &mut Stack, slot: Slot, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    lua.afford(out.len())?;
    match lua.kind(slot) {
        Kind::Boolean => out.push(if lua.is_true(slot) { TRUE } else { FALSE }),
        Kind::Number => write_number(lua.expect_number(slot)?, out),
        Kind::String => {
            let bytes = lua.expect_text(slot)?;
            match bytes.len() {
                len @ ..32 => out.push(SHORT_STRING | len as u8),
                len => write_sized(STRING_8, 1, len as i64, false, out),
            }
            out.extend_from_slice(bytes);
        }
        Kind::Table if depth < MAX_PACKED_DEPTH => write_table(lua, slot, depth + 1, out)?,
        _ => out.push(NIL),
    }
    Ok(())
}

fn write_table(lua: &mut Stack, table: Slot, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let Shape { pairs, last_index } = Shape::of(lua, table)?;
    let is_array = last_index == Some(pairs);
    let (short, long) = if is_array { (SHORT_ARRAY, ARRAY_16) } else { (SHORT_MAP, MAP_16) };
    match pairs {
        ..16 => out.push(short | pairs as u8),
        _ => write_sized(long, 2, pairs as i64, false, out),
    }
    if !is_array {
        return lua.each_pair(table, |lua, key| {
            write_value(lua, key, depth, out)?;
            write_value(lua, key + 1, depth, out)
        });
    }
    for index in 1..=pairs {
        lua.push_item(table, index)?;
        write_value(lua, lua.top(), depth, out)?;
        lua.pop();
    }
    Ok(())
}

fn write_number(number: f64, out: &mut Vec<u8>) {
    match as_integer(number) {
        Some(integer @ -32..128) => out.push(integer as u8),
        Some(integer @ 0..) => write_sized(UNSIGNED_8, 1, integer, false, out),
        Some(integer) => write_sized(SIGNED_8, 1, integer, true, out),
        None if f64::from(number as f32) == number => {
            out.push(FLOAT);
            out.extend((number as f32).to_be_bytes());
        }
        None => {
            out.push(DOUBLE);
            out.extend(number.to_be_bytes());
        }
    }
}

/// Writes a value in the narrowest form that holds it, given the first form's marker and size.
fn write_sized(mut marker: u8, mut size: usize, value: i64, negative: bool, out: &mut Vec<u8>) {
    let bits = if negative { 65 - value.leading_ones() } else { 64 - value.leading_zeros() };
    while size * 8 < bits as usize {
        (marker, size) = (marker + 1, size * 2);
    }
    out.push(marker);
    out.extend_from_slice(&value.to_be_bytes()[8 - size..]);
}

/// With a limit or an offset, the values follow the offset of the rest, or -1 at the end.
fn unpack(lua: &mut Stack, limit: i32, offset: i32) -> Outcome {
    lua.with_text(1, |data, lua| {
        let len = data.len();
        if limit < 0 || offset < 0 {
            let message =
                format!("Invalid request to unpack with offset of {offset} and limit of {len}.");
            return Err(Raise::located(message));
        }
        let mut rest = data.get(offset as usize..).ok_or_else(|| {
            Raise::located(format!("Start offset {offset} greater than input length {len}."))
        })?;
        let everything = limit == 0 && offset == 0;
        lua.truncate(1);
        while !rest.is_empty() && (everything || lua.top() <= limit) {
            read_value(lua, &mut rest, 0)?;
        }
        if !everything {
            lua.push_number(if rest.is_empty() { -1.0 } else { (len - rest.len()) as f64 })?;
            lua.insert(2);
        }
        Ok(Done::Values(lua.top() - 1))
    })
}

fn take<'a>(input: &mut &'a [u8], len: u64) -> Result<&'a [u8]> {
    input.split_off(..len as usize).ok_or_else(|| Raise::located("Missing bytes in input."))
}

fn read_unsigned(input: &mut &[u8], size: u64) -> Result<u64> {
    Ok(take(input, size)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

fn read_value(lua: &mut Stack, input: &mut &[u8], depth: usize) -> Result<()> {
    let marker = take(input, 1)?[0];
    let mut sized = |first: u8, size: u64| read_unsigned(input, size << (marker - first));
    let (len, is_map) = match marker {
        ..SHORT_MAP | 0xe0.. => return lua.push_number(marker as i8),
        NIL => return lua.push_nil(),
        FALSE | TRUE => return lua.push_bool(marker == TRUE),
        FLOAT => return lua.push_number(f32::from_bits(sized(FLOAT, 4)? as u32)),
        DOUBLE => return lua.push_number(f64::from_bits(sized(DOUBLE, 8)?)),
        UNSIGNED_8..SIGNED_8 => return lua.push_number(sized(UNSIGNED_8, 1)? as i64 as f64),
        SIGNED_8..=0xd3 => {
            let unused = 64 - (8 << (marker - SIGNED_8));
            return lua.push_number(((sized(SIGNED_8, 1)? << unused) as i64 >> unused) as f64);
        }
        SHORT_STRING..NIL => return lua.push_bytes(take(input, (marker - SHORT_STRING).into())?),
        STRING_8..ARRAY_16 => {
            let len = sized(STRING_8, 1)?;
            return lua.push_bytes(take(input, len)?);
        }
        SHORT_MAP..SHORT_STRING => (u64::from(marker & 0xf), marker < SHORT_ARRAY),
        ARRAY_16..MAP_16 => (sized(ARRAY_16, 2)?, false),
        MAP_16..=0xdf => (sized(MAP_16, 2)?, true),
        _ => return Err(Raise::located("Bad data format in input.")),
    };
    if depth == MAX_DEPTH {
        return Err(Raise::located("stack overflow"));
    }
    // The table grows as it fills: its order of iteration and its length with holes depend on that.
    let table = lua.push_table(0, 0)?;
    for index in 1..=len as usize {
        read_value(lua, input, depth + 1)?;
        if is_map {
            read_value(lua, input, depth + 1)?;
            lua.set(table)?;
        } else {
            lua.set_item(table, index)?;
        }
    }
    Ok(())
}
