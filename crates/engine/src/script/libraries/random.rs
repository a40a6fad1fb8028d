//! `math.random` on the generator of POSIX's `lrand48`, so that a seed gives Redis's sequence.

use crate::script::vm::{NONE, Native, ONE, Outcome, Raise, Stack};
use std::sync::atomic::Ordering::Relaxed;

pub const FUNCTIONS: &[(&str, Native)] = &[("random", random), ("randomseed", seed)];

fn seed(lua: &mut Stack) -> Outcome {
    let seed = lua.expect_int(1)? as u32;
    lua.common().generator.store(u64::from(seed) << 16 | 0x330e, Relaxed);
    NONE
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
    let generator = &lua.common().generator;
    let bits =
        generator.load(Relaxed).wrapping_mul(0x5_deec_e66d).wrapping_add(0xb) & ((1 << 48) - 1);
    generator.store(bits, Relaxed);

    let fraction = f64::from((bits >> 17) as i32 % i32::MAX) / f64::from(i32::MAX);
    let number = range.map_or(fraction, |(low, high)| {
        (fraction * (f64::from(high) - f64::from(low) + 1.0)).floor() + f64::from(low)
    });
    lua.push_number(number).and(ONE)
}
