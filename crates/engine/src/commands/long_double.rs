//! The arithmetic of INCRBYFLOAT and its kin.
//!
//! Redis adds in the x87's 80-bit format and prints 17 decimals, which is why 0.1 plus 0.2 is 0.3
//! there. The format is emulated, so the results are the same on every processor.

use crate::data::error::{Error, Result};
use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Category, Float, Round, Status};
use shardwell_resp::parse_int;
use std::ops::{Add, Neg};

const MAX_TEXT_BYTES: usize = 5 << 10;
const DECIMALS: u128 = 10u128.pow(17);
const LIMB: u128 = 10u128.pow(18);

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct LongDouble(X87DoubleExtended);

impl Add for LongDouble {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self((self.0 + other.0).value)
    }
}

impl Neg for LongDouble {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl LongDouble {
    pub fn largest() -> Self {
        Self(X87DoubleExtended::largest())
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        if let Some(int) = parse_int(text) {
            return Some(Self(X87DoubleExtended::from_i128(int.into()).value));
        }
        // The library wants well-formed input, and the standard parser accepts the same decimals as C.
        let text = std::str::from_utf8(text).ok().filter(|text| text.len() < MAX_TEXT_BYTES)?;
        let double =
            text.parse::<f64>().ok().or_else(|| shardwell_resp::parse_float(text.as_bytes()))?;
        if text.contains(['i', 'I', 'n', 'N', 'x', 'X']) {
            let exact = rustc_apfloat::ieee::Double::from_bits(double.to_bits().into());
            return (!double.is_nan())
                .then(|| Self(rustc_apfloat::FloatConvert::convert(exact, &mut false).value));
        }
        let parsed = X87DoubleExtended::from_str_r(text, Round::NearestTiesToEven).ok()?;
        let is_lost = parsed.status.contains(Status::OVERFLOW)
            || parsed.status.contains(Status::UNDERFLOW) && parsed.value.is_zero();
        (!is_lost).then_some(Self(parsed.value))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The whole part, if the number lies among the 64-bit integers.
    pub fn truncate(self) -> Option<i64> {
        let [least, most] = [i64::MIN, i64::MAX].map(|it| X87DoubleExtended::from_i128(it.into()));
        (least.value..=most.value).contains(&self.0).then(|| self.0.to_i128(64).value as i64)
    }

    /// With up to 17 decimals and no exponent, as a counter is stored.
    pub fn counter_text(self) -> Result<String> {
        if !self.is_finite() {
            return Err(Error::fixed("ERR increment would produce NaN or Infinity"));
        }
        let (significand, exponent) = self.parts();
        let digits = match u32::try_from(exponent) {
            Ok(doublings) => product(significand, 2, doublings),
            Err(_) => fixed_point(significand, exponent.unsigned_abs()),
        };
        Ok(if self.0.is_negative() && digits != "0" { format!("-{digits}") } else { digits })
    }

    /// C's `%.17Lg`.
    pub fn general_text(self) -> String {
        let sign = if self.0.is_negative() && !self.0.is_nan() { "-" } else { "" };
        let magnitude = match self.0.category() {
            Category::NaN => "nan".into(),
            Category::Infinity => "inf".into(),
            Category::Zero => "0".into(),
            Category::Normal => self.with_17_digits(),
        };
        format!("{sign}{magnitude}")
    }

    fn with_17_digits(self) -> String {
        // Halving is multiplying by five and moving the point.
        let (significand, exponent) = self.parts();
        let exact = product(significand, if exponent < 0 { 5 } else { 2 }, exponent.unsigned_abs());
        let (kept, rest) = exact.split_at(17);
        let (rest, is_odd) = (rest.trim_end_matches('0'), kept.as_bytes()[16] % 2 == 1);
        let rounds_up = rest > "5" || rest == "5" && is_odd;
        let digits = (kept.parse().unwrap_or(0) + u64::from(rounds_up)).to_string();
        let power = (exact.len() + digits.len()) as i32 - 18 + exponent.min(0);
        let with_point = |digits: &str, at| {
            let (whole, fraction) = digits.split_at(at);
            format!("{whole}.{}", fraction.trim_end_matches('0')).trim_end_matches('.').to_owned()
        };
        match power {
            0..17 => with_point(&digits, power as usize + 1),
            -4..0 => with_point(&("0".repeat(-power as usize) + &digits), 1),
            _ => format!("{}e{power:+03}", with_point(&digits, 1)),
        }
    }

    /// The magnitude, as a significand and a power of two.
    fn parts(self) -> (u128, i32) {
        let bits = self.0.to_bits();
        (u128::from(bits as u64), ((bits >> 64) as i32 & 0x7fff).max(1) - 16383 - 63)
    }
}

/// `significand / 2^halvings`, rounded half to even at 17 decimals.
fn fixed_point(significand: u128, halvings: u32) -> String {
    let (scaled, halvings) = (significand * DECIMALS, halvings.min(127));
    let (floor, rest, half) =
        (scaled >> halvings, scaled & ((1 << halvings) - 1), 1 << (halvings - 1));
    let rounded = floor + u128::from(rest > half || rest == half && floor % 2 == 1);
    let text = format!("{}.{:017}", rounded / DECIMALS, rounded % DECIMALS);
    text.trim_end_matches('0').trim_end_matches('.').into()
}

/// `significand * base^power`, in full, for a base of at most five.
fn product(significand: u128, base: u128, power: u32) -> String {
    let mut limbs = vec![significand % LIMB, significand / LIMB];
    for factor in (0..power).step_by(25).map(|done| base.pow((power - done).min(25))) {
        let mut carry = 0;
        for limb in &mut limbs {
            let product = *limb * factor + carry;
            (*limb, carry) = (product % LIMB, product / LIMB);
        }
        limbs.extend((carry > 0).then_some(carry));
    }
    let text: String = limbs.iter().rev().map(|limb| format!("{limb:018}")).collect();
    text.trim_start_matches('0').into()
}
