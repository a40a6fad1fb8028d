//! The hash and the estimator. Both are Redis's choice, so that counts agree after a migration.

use super::{INDEX_BITS, REGISTERS};

/// Austin Appleby's MurmurHash64A, with the seed that the format prescribes.
pub fn murmur64a(bytes: &[u8]) -> u64 {
    const SEED: u64 = 0xadc8_3b19;
    const FACTOR: u64 = 0xc6a4_a793_5bd1_e995;
    let times = |word: u64| word.wrapping_mul(FACTOR);
    let fold = |word: u64| word ^ word >> 47;

    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ times(bytes.len() as u64), |hash, word| {
        times(hash ^ times(fold(times(u64::from_le_bytes(*word)))))
    });
    if !tail.is_empty() {
        hash = times(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold(times(fold(hash)))
}

/// Otmar Ertl's improved raw estimator, from how many registers have each value.
pub fn cardinality(histogram: &[u32; 64]) -> u64 {
    const ALPHA: f64 = 0.5 / std::f64::consts::LN_2;
    const SATURATED: usize = 65 - INDEX_BITS as usize;
    let registers = REGISTERS as f64;

    let high = registers * tau(1.0 - f64::from(histogram[SATURATED]) / registers);
    let middle = histogram[1..SATURATED].iter().rfold(high, |sum, &n| (sum + f64::from(n)) / 2.0);
    let low = registers * sigma(f64::from(histogram[0]) / registers);
    // Going through `i64` keeps the top bit clear, which in a stored estimate means "stale".
    (ALPHA * registers * registers / (middle + low)).round() as i64 as u64
}

/// The correction for a share `x` of registers that are still zero.
fn sigma(x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let (mut power, mut weight) = (x, 0.5);
    sum_series(x, || {
        (power, weight) = (power * power, weight * 2.0);
        power * weight
    })
}

/// The correction for a share `1 - x` of registers that are saturated.
fn tau(x: f64) -> f64 {
    if x == 0.0 || x == 1.0 {
        return 0.0;
    }
    let (mut root, mut weight) = (x, 1.0);
    let sum = sum_series(1.0 - x, || {
        (root, weight) = (root.sqrt(), weight / 2.0);
        -(1.0 - root).powi(2) * weight
    });
    sum / 3.0
}

/// Adds terms to `sum` until they no longer change it.
fn sum_series(mut sum: f64, mut next_term: impl FnMut() -> f64) -> f64 {
    loop {
        let next = sum + next_term();
        if next == sum {
            return sum;
        }
        sum = next;
    }
}
