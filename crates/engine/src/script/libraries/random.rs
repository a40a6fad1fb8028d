//! `math.random` on the generator of POSIX's `lrand48`, so that a seed gives Redis's sequence.
//!
//! The 48 bits of state fit a Lua number, and live in a table that both functions are bound to.

use crate::script::vm::{NONE, Native, ONE, Outcome, Raise, Result, Slot, Stack};

pub fn install(lua: &mut Stack, math: Slot) -> Result<()> {
    let state = lua.push_table(1, 0)?;
    store(lua, state, seeded(fastrand::u32(..)))?;
    for (name, native) in [("random", random as Native), ("randomseed", seed)] {
        lua.push_copy(state)?;
        lua.push_native(native)?;
        lua.set_field(math, name)?;
    }
    lua.pop();
    Ok(())
}

fn seeded(seed: u32) -> u64 {
    u64::from(seed) << 16 | 0x330e
}

fn store(lua: &mut Stack, state: Slot, bits: u64) -> Result<()> {
    lua.push_number(bits as f64)?;
    lua.set_item(state, 1)
}

fn seed(lua: &mut Stack) -> Outcome {
    let bits = seeded(lua.expect_int(1)? as u32);
    let state = lua.push_bound()?;
    store(lua, state, bits).and(NONE)
}

fn random(lua: &mut Stack) -> Outcome {
    let range = match lua.top() {
        0 => None,
        1 => Some((1, lua.expect_int(1)?)),
        2 => Some((lua.expect_int(1)?, lua.expect_int(2)?)),
        _ => return Err(Raise::located("wrong number of arguments")),
    };
    if range.is_some_and(|(low, high)| low > high) {
        return Err(Raise::argument(lua.top(), "interval is empty"));
    }
    let state = lua.push_bound()?;
    lua.push_item(state, 1)?;
    let bits = lua.expect_number(state + 1)? as u64;
    let bits = bits.wrapping_mul(0x5_deec_e66d).wrapping_add(0xb) & ((1 << 48) - 1);
    store(lua, state, bits)?;

    let fraction = f64::from((bits >> 17) as i32 % i32::MAX) / f64::from(i32::MAX);
    let number = range.map_or(fraction, |(low, high)| {
        (fraction * (f64::from(high) - f64::from(low) + 1.0)).floor() + f64::from(low)
    });
    lua.push_number(number).and(ONE)
}
