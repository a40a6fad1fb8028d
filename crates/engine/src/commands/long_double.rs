//! The arithmetic of INCRBYFLOAT and HINCRBYFLOAT.
//!
//! Redis adds in the x87's 80-bit format and prints 17 decimals, which is why 0.1 plus 0.2 is 0.3
//! there. The format is emulated, so the results are the same on every processor.

use crate::data::error::{Error, Result};
use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round, Status};
use shardwell_resp::parse_int;

const MAX_TEXT_BYTES: usize = 5 << 10;
const DECIMALS: u128 = 10u128.pow(17);
const LIMB: u128 = 10u128.pow(18);

#[derive(Clone, Copy, Default)]
pub struct LongDouble(X87DoubleExtended);

impl LongDouble {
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

    /// The sum as text, without trailing zeros.
    pub fn add(self, other: Self) -> Result<String> {
        let sum = (self.0 + other.0).value;
        if !sum.is_finite() {
            return Err(Error::fixed("ERR increment would produce NaN or Infinity"));
        }
        let bits = sum.to_bits();
        let (significand, exponent) =
            (u128::from(bits as u64), ((bits >> 64) as i32 & 0x7fff).max(1) - 16383 - 63);
        let digits = match u32::try_from(exponent) {
            Ok(doublings) => whole_number(significand, doublings),
            Err(_) => fixed_point(significand, exponent.unsigned_abs()),
        };
        Ok(if sum.is_negative() && digits != "0" { format!("-{digits}") } else { digits })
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

/// `significand * 2^doublings`, in full.
fn whole_number(significand: u128, doublings: u32) -> String {
    let mut limbs = vec![significand % LIMB, significand / LIMB];
    for shift in (0..doublings).step_by(32).map(|done| (doublings - done).min(32)) {
        let mut carry = 0;
        for limb in &mut limbs {
            let product = (*limb << shift) + carry;
            (*limb, carry) = (product % LIMB, product / LIMB);
        }
        limbs.extend((carry > 0).then_some(carry));
    }
    let text: String = limbs.iter().rev().map(|limb| format!("{limb:018}")).collect();
    text.trim_start_matches('0').into()
}
