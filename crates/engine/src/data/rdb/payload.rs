//! What DUMP and FUNCTION DUMP return: RDB data, then its version and a checksum.

use super::{Decoder, Error, Input, Output, Result, Version};
use super::{write_tag, write_value};
use crate::data::types::Limits;
use crate::data::value::{Value, ValueRef};
use crc_fast::{CrcAlgorithm::Crc64Redis, checksum};

pub fn seal(mut data: Vec<u8>, version: Version) -> Vec<u8> {
    data.extend(version.0.to_le_bytes());
    data.extend(checksum(Crc64Redis, &data).to_le_bytes());
    data
}

/// The data and its version, unless the checksum is wrong, or the version unknown and not to be tried.
/// Zero stands for no checksum.
pub fn unseal(payload: &[u8], tries_any_version: bool) -> Option<(&[u8], Version)> {
    let (checked, stated) = payload.split_last_chunk()?;
    let (data, version) = checked.split_last_chunk()?;
    let version = Version(u16::from_le_bytes(*version));
    let is_intact = *stated == [0; 8] || *stated == checksum(Crc64Redis, checked).to_le_bytes();
    (is_intact && (tries_any_version || version.is_known())).then_some((data, version))
}

pub fn dump(value: ValueRef) -> Vec<u8> {
    let mut out = Output::new(true);
    let version = write_tag(&mut out, value);
    write_value(&mut out, value, None, usize::MAX);
    seal(out.bytes, version)
}

/// Reads the value in an unsealed payload.
pub fn undump(mut data: &[u8], version: Version, limits: &Limits) -> Result<Value<'static>> {
    let buffer_bytes = data.len().min(16 << 10);
    let mut input = Input::new(&mut data, buffer_bytes);
    let tag = input.byte()?;
    let mut decoder = Decoder::default();
    let value = decoder.read(&mut input, tag, version, limits)?;
    let value = value.ok_or(Error::Damaged("the value is empty"))?;
    Ok(value.detach().unwrap_or_else(|text| Value::Text(text.into_owned().into())))
}
