//! Numbers as text, by Redis's rules.

use std::io::{Cursor, Write};
use std::ops::Deref;

/// Reads an integer in its one canonical spelling: no plus sign, leading zero, space or `-0`.
#[inline]
pub fn parse_int(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        [b'0'] => return Some(0),
        [b'-', b'1'..=b'9', ..] => (true, &text[1..]),
        [b'1'..=b'9', ..] => (false, text),
        _ => return None,
    };
    if digits.len() > 19 {
        return None;
    }
    let mut magnitude = 0u64;
    for digit in digits {
        let digit = digit.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit);
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

/// Reads a float as C does, refusing NaN, spaces, and values too large or small for a double.
pub fn parse_float(text: &[u8]) -> Option<f64> {
    if let Some(int) = parse_int(text) {
        return Some(int as f64);
    }
    let text = std::str::from_utf8(text).ok()?;
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if let Some(hex) = unsigned.strip_prefix("0x").or_else(|| unsigned.strip_prefix("0X")) {
        return parse_hex_float(hex)
            .map(|value| if text.starts_with('-') { -value } else { value });
    }
    let value: f64 = text.parse().ok()?;
    let overflowed = value.is_infinite() && !unsigned.starts_with(['i', 'I']);
    let underflowed = value == 0.0
        && text.bytes().take_while(|byte| !b"eE".contains(byte)).any(|byte| byte > b'0');
    (!value.is_nan() && !overflowed && !underflowed).then_some(value)
}

fn parse_hex_float(text: &str) -> Option<f64> {
    let (mantissa, exponent) = text.split_once(['p', 'P']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut value = None;
    for digit in whole.chars().chain(fraction.chars()) {
        value = Some(value.unwrap_or(0.0) * 16.0 + f64::from(digit.to_digit(16)?));
    }
    let exponent =
        exponent.parse::<i32>().ok()?.checked_sub(i32::try_from(fraction.len() * 4).ok()?)?;
    Some(value? * 2f64.powi(exponent)).filter(|value| value.is_finite())
}

/// A formatted double, on the stack.
#[derive(Clone, Copy)]
pub struct DoubleText {
    bytes: [u8; 32],
    len: usize,
}

impl Deref for DoubleText {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The shortest text that reads back as `value`, laid out as Redis lays it out.
pub fn format_double(value: f64) -> DoubleText {
    let mut out = Cursor::new([0; 32]);
    write_double(&mut out, value).expect("a double takes at most 25 bytes");
    DoubleText { len: out.position() as usize, bytes: out.into_inner() }
}

fn write_double(out: &mut impl Write, value: f64) -> std::io::Result<()> {
    const ZEROS: &[u8] = b"00000000";
    if value.is_nan() {
        return out.write_all(b"nan");
    }
    if value.is_sign_negative() {
        out.write_all(b"-")?;
    }
    let value = value.abs();
    if value.is_infinite() {
        return out.write_all(b"inf");
    }
    if value <= (i64::MAX / 2) as f64 && value == (value as i64) as f64 {
        return out.write_all(itoa::Buffer::new().format(value as i64).as_bytes());
    }

    let mut buffer = itoa::Buffer::new();
    let (significand, scale) = shortest_digits(value);
    let digits = buffer.format(significand).as_bytes();
    let point = digits.len() as i32 + scale;
    if (0..8).contains(&scale) {
        out.write_all(digits)?;
        out.write_all(&ZEROS[..scale as usize])
    } else if scale < 0 && (scale > -7 || (point - 1).abs() < 4) {
        let (whole, fraction) = digits.split_at(point.max(0) as usize);
        out.write_all(if whole.is_empty() { b"0" } else { whole })?;
        out.write_all(b".")?;
        out.write_all(&ZEROS[..(-point).max(0) as usize])?;
        out.write_all(fraction)
    } else {
        out.write_all(&digits[..1])?;
        if digits.len() > 1 {
            out.write_all(b".")?;
            out.write_all(&digits[1..])?;
        }
        write!(out, "e{:+}", point - 1)
    }
}

/// A positive `value` as `significand * 10^scale`, with no trailing zero in the significand.
fn shortest_digits(value: f64) -> (u64, i32) {
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format_finite(value);
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    let mut significand = digits.fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
    let mut scale = exponent.parse().unwrap_or(0) - fraction.len() as i32;
    while significand % 10 == 0 {
        significand /= 10;
        scale += 1;
    }
    (significand, scale)
}
