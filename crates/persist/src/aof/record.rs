//! A record: what one part of a batch did.
//!
//! The header has a checksum of its own, so that a damaged length is never taken for a torn tail.

use crc_fast::crc32_iscsi;
use shardwell_engine::Effects;
use shardwell_resp::write_command;

pub const HEADER_BYTES: usize = 28;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub ticket: u64,
    pub payload_bytes: u64,
    /// How many records have this ticket, in all files together.
    pub records: u32,
    pub payload_checksum: u32,
}

fn field<const N: usize>(header: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| header[at + index])
}

impl Header {
    /// `None` if the header's checksum is wrong.
    pub fn parse(bytes: &[u8; HEADER_BYTES]) -> Option<Self> {
        (crc32_iscsi(&bytes[..24]).to_le_bytes() == field(bytes, 24)).then(|| Self {
            ticket: u64::from_le_bytes(field(bytes, 0)),
            payload_bytes: u64::from_le_bytes(field(bytes, 8)),
            records: u32::from_le_bytes(field(bytes, 16)),
            payload_checksum: u32::from_le_bytes(field(bytes, 20)),
        })
    }
}

/// Appends a record that lacks its checksums, which [`seal`] adds away from the event loops.
pub fn append(out: &mut Vec<u8>, ticket: u64, records: u32, payload: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    payload(out);
    let payload_bytes = (out.len() - start - HEADER_BYTES) as u64;
    out[start..][..8].copy_from_slice(&ticket.to_le_bytes());
    out[start..][8..16].copy_from_slice(&payload_bytes.to_le_bytes());
    out[start..][16..20].copy_from_slice(&records.to_le_bytes());
}

pub fn has_payload(effects: &Effects) -> bool {
    effects.iter().any(|effect| effect.targets.aof)
}

/// Writes a payload. It starts with a SELECT unless all of it is in database 0.
pub fn write_effects(out: &mut Vec<u8>, effects: &Effects) {
    let mut selected = effects.iter().all(|effect| effect.db == 0).then_some(0);
    for effect in effects.iter().filter(|effect| effect.targets.aof) {
        if selected.replace(effect.db) != Some(effect.db) {
            write_command(out, ["SELECT", &effect.db.to_string()]);
        }
        out.extend_from_slice(effect.command);
    }
}

/// Fills in the checksums of whole records.
pub fn seal(mut records: &mut [u8]) {
    while let Some((header, rest)) = records.split_first_chunk_mut::<HEADER_BYTES>() {
        let payload;
        (payload, records) = rest.split_at_mut(u64::from_le_bytes(field(header, 8)) as usize);
        header[20..24].copy_from_slice(&crc32_iscsi(payload).to_le_bytes());
        let checksum = crc32_iscsi(&header[..24]);
        header[24..].copy_from_slice(&checksum.to_le_bytes());
    }
}
