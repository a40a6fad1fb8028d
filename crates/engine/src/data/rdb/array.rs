//! Arrays: a count, the index of the last insertion if there was one, then each element's index,
//! form and value.

use super::{Error, Input, Output, Result, require};
use crate::data::types::array::Array;
use crate::data::types::{Collection, Limits};
use shardwell_resp::{format_double, parse_int};

const STRING: u64 = 0;
const INT: u64 = 1;
const FLOAT: u64 = 2;
const SHORT_STRING: u64 = 3;

const BAD_INDEX: &str = "an array's index is repeated or out of range";

pub fn write_head(out: &mut Output, array: &Array) {
    out.count(array.len());
    out.number((array.cursor() > 0).into());
    if let Some(last) = array.cursor().checked_sub(1) {
        out.number(last);
    }
}

/// Writes the elements from `first` on. Once the effort reaches `limit`, it says where to go on.
pub fn write(out: &mut Output, array: &Array, first: u64, limit: usize) -> Option<u64> {
    for (index, value) in array.range(first..=Array::MAX_INDEX) {
        if out.effort() >= limit && index > first {
            return Some(index);
        }
        out.number(index);
        // Redis keeps each element in the form that it reads, and these are its compact ones.
        if let Some(int) = parse_int(&value).filter(|int| int << 2 >> 2 == *int) {
            out.number(INT);
            out.raw(&int.to_le_bytes());
        } else {
            out.number(if value.len() < 8 { SHORT_STRING } else { STRING });
            out.string(&value);
        }
    }
    None
}

pub fn read(input: &mut Input, limits: &Limits) -> Result<Array> {
    let (mut array, count, mut value) = (Array::default(), input.number()?, Vec::new());
    match input.number()? {
        0 => {}
        1 => array.seek(input.number()?.checked_add(1).ok_or(Error::Damaged(BAD_INDEX))?),
        _ => return Err(Error::Damaged(BAD_INDEX)),
    }
    for _ in 0..count {
        let index = input.number()?;
        value.clear();
        match input.number()? {
            STRING | SHORT_STRING => input.string_into(&mut value)?,
            INT => {
                value.extend(itoa::Buffer::new().format(i64::from_le_bytes(input.array()?)).bytes())
            }
            FLOAT => {
                // Only text with a decimal point is kept as a float.
                value.extend_from_slice(&format_double(f64::from_le_bytes(input.array()?)));
                if value.iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) {
                    value.extend(b".0");
                }
            }
            _ => return Err(Error::Damaged("an array's element is of an unknown form")),
        }
        require(index <= Array::MAX_INDEX && array.set(index, &value, limits), BAD_INDEX)?;
    }
    Ok(array)
}
