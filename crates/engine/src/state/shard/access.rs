//! What an entry's access bits hold under each eviction policy.
//!
//! | Policy | Bits |
//! |---|---|
//! | LFU | the minute of the last decay, then an 8-bit logarithmic counter |
//! | S3-FIFO | the second of the last use, whether the key is on probation, then a 2-bit counter |
//! | LRM | the second of the last change |
//! | others | the second of the last use |

use crate::data::store::ACCESS_BITS;
use crate::state::rules::{Policy, Rules};

const LFU_START: u8 = 5;
pub const USES: u32 = 0b11;
pub const ON_PROBATION: u32 = 0b100;

/// How many low bits the policy uses for something other than its clock.
#[inline]
fn clock_shift(policy: Policy) -> u32 {
    match policy {
        Policy::VolatileLfu | Policy::AllKeysLfu => 8,
        Policy::AllKeysS3Fifo => 3,
        _ => 0,
    }
}

#[inline]
fn clock(policy: Policy, now_seconds: u32) -> u32 {
    let ticks = if policy.is_lfu() { now_seconds / 60 } else { now_seconds };
    ticks << clock_shift(policy) & ((1 << ACCESS_BITS) - 1)
}

/// The seconds since the last use, or under LFU the minutes. It wraps when the bits run out.
#[inline]
pub fn age(access: u32, policy: Policy, now_seconds: u32) -> u32 {
    let shift = clock_shift(policy);
    (clock(policy, now_seconds).wrapping_sub(access >> shift << shift) & ((1 << ACCESS_BITS) - 1))
        >> shift
}

#[inline]
pub fn initial(policy: Policy, now_seconds: u32) -> u32 {
    clock(policy, now_seconds) | if policy.is_lfu() { LFU_START.into() } else { 0 }
}

pub fn idle_for(seconds: u64, policy: Policy, now_seconds: u32) -> u32 {
    let longest = (1 << (ACCESS_BITS - clock_shift(policy))) - 1;
    clock(policy, now_seconds.wrapping_sub(seconds.min(longest) as u32))
}

pub fn with_frequency(frequency: u8, policy: Policy, now_seconds: u32) -> u32 {
    clock(policy, now_seconds) | u32::from(frequency)
}

/// The LFU counter, less its decay.
#[inline]
pub fn frequency(access: u32, rules: &Rules, now_seconds: u32) -> u8 {
    let decay =
        age(access, rules.policy, now_seconds).checked_div(rules.lfu_decay_minutes).unwrap_or(0);
    (access & 0xff).saturating_sub(decay) as u8
}

/// The bits after one more use.
#[inline(always)]
pub fn touched(access: u32, rules: &Rules, now_seconds: u32, rng: &mut fastrand::Rng) -> u32 {
    match rules.policy {
        Policy::VolatileLfu | Policy::AllKeysLfu => counted(access, rules, now_seconds, rng),
        policy @ Policy::AllKeysS3Fifo => {
            clock(policy, now_seconds) | access & ON_PROBATION | USES.min((access & USES) + 1)
        }
        Policy::VolatileLrm | Policy::AllKeysLrm => access,
        _ => clock(Policy::AllKeysLru, now_seconds),
    }
}

fn counted(access: u32, rules: &Rules, now_seconds: u32, rng: &mut fastrand::Rng) -> u32 {
    let count = frequency(access, rules, now_seconds);
    let odds = u64::from(count.saturating_sub(LFU_START)) * u64::from(rules.lfu_log_factor);
    with_frequency(count.saturating_add(u8::from(rng.u64(..=odds) == 0)), rules.policy, now_seconds)
}
