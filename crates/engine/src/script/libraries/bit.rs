//! `bit`: operations on signed 32-bit integers.

use crate::script::vm::{Native, ONE, Outcome, Result, Slot, Stack};

pub const FUNCTIONS: &[(&str, Native)] = &[
    ("tobit", |lua| unary(lua, |value| value)),
    ("bnot", |lua| unary(lua, |value| !value)),
    ("bswap", |lua| unary(lua, i32::swap_bytes)),
    ("band", |lua| fold(lua, |left, right| left & right)),
    ("bor", |lua| fold(lua, |left, right| left | right)),
    ("bxor", |lua| fold(lua, |left, right| left ^ right)),
    ("lshift", |lua| shift(lua, i32::wrapping_shl)),
    ("rshift", |lua| shift(lua, |value, by| (value as u32).wrapping_shr(by) as i32)),
    ("arshift", |lua| shift(lua, i32::wrapping_shr)),
    ("rol", |lua| shift(lua, i32::rotate_left)),
    ("ror", |lua| shift(lua, i32::rotate_right)),
    ("tohex", to_hex),
];

/// Adding 2^52 + 2^51 rounds a number and leaves its low 32 bits at the end of the mantissa.
fn bits(lua: &Stack, slot: Slot) -> Result<i32> {
    Ok((lua.expect_number(slot)? + (3u64 << 51) as f64).to_bits() as i32)
}

fn unary(lua: &mut Stack, operation: fn(i32) -> i32) -> Outcome {
    lua.push_number(operation(bits(lua, 1)?)).and(ONE)
}

fn fold(lua: &mut Stack, operation: fn(i32, i32) -> i32) -> Outcome {
    let mut value = bits(lua, 1)?;
    for slot in (2..=lua.top()).rev() {
        value = operation(value, bits(lua, slot)?);
    }
    lua.push_number(value).and(ONE)
}

fn shift(lua: &mut Stack, operation: fn(i32, u32) -> i32) -> Outcome {
    lua.push_number(operation(bits(lua, 1)?, bits(lua, 2)? as u32)).and(ONE)
}

/// The second argument is the number of digits. A negative one asks for capitals.
fn to_hex(lua: &mut Stack) -> Outcome {
    let value = bits(lua, 1)?;
    let digits = if lua.top() < 2 { 8 } else { bits(lua, 2)? };
    let text = if digits < 0 { format!("{value:08X}") } else { format!("{value:08x}") };
    lua.push_bytes(&text[8 - digits.unsigned_abs().min(8) as usize..]).and(ONE)
}
