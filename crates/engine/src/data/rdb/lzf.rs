//! LZF, the compression of long strings in RDB.
//!
//! The format is a series of runs. A control byte below 32 is followed by that many plus one
//! literal bytes. Any other holds three bits of a length and five of a distance, and repeats
//! earlier output.

use super::{Error, Result};

const MAX_LITERALS: usize = 32;
const MAX_DISTANCE: usize = 1 << 13;
const MAX_REPEAT: usize = 264;
const TABLE_BITS: u32 = 12;

/// Remembers where it last saw each group of four bytes.
///
/// The table is never cleared, which would cost more than compressing a short string. A place
/// left by an earlier string is only a bad guess, and every guess is checked.
pub struct Compressor(Box<[u32; 1 << TABLE_BITS]>);

impl Default for Compressor {
    fn default() -> Self {
        Self(Box::new([0; 1 << TABLE_BITS]))
    }
}

impl Compressor {
    /// Replaces `out` with the compressed form of `input`, unless that saves next to nothing.
    pub fn compress(&mut self, input: &[u8], out: &mut Vec<u8>) -> bool {
        out.clear();
        let (mut at, mut literals_from) = (0, 0);
        while let Some(group) = input.get(at..).and_then(<[u8]>::first_chunk::<4>) {
            let slot = u32::from_le_bytes(*group).wrapping_mul(0x9E37_79B1) >> (32 - TABLE_BITS);
            let guess = std::mem::replace(&mut self.0[slot as usize], at as u32) as usize;
            if guess >= at || at - guess > MAX_DISTANCE || input[guess..guess + 4] != *group {
                // Ever longer strides make short work of data that does not compress.
                at += 1 + (at - literals_from) / 16;
                continue;
            }
            let len = common_prefix(&input[guess..], &input[at..input.len().min(at + MAX_REPEAT)]);
            push_literals(out, &input[literals_from..at]);
            push_repeat(out, at - guess, len);
            at += len;
            literals_from = at;
        }
        let rest = &input[literals_from..];
        let pays = out.len() + rest.len() + rest.len().div_ceil(MAX_LITERALS) + 4 < input.len();
        if pays {
            push_literals(out, rest);
        }
        pays
    }
}

fn common_prefix(longer: &[u8], shorter: &[u8]) -> usize {
    let words = longer.as_chunks::<8>().0.iter().zip(shorter.as_chunks::<8>().0);
    let start = 8 * words.take_while(|(a, b)| a == b).count();
    start + longer[start..].iter().zip(&shorter[start..]).take_while(|(a, b)| a == b).count()
}

fn push_literals(out: &mut Vec<u8>, literals: &[u8]) {
    for run in literals.chunks(MAX_LITERALS) {
        out.push(run.len() as u8 - 1);
        out.extend_from_slice(run);
    }
}

fn push_repeat(out: &mut Vec<u8>, distance: usize, len: usize) {
    let [low, high] = (distance as u16 - 1).to_le_bytes();
    match len - 2 {
        short @ ..7 => out.extend_from_slice(&[(short as u8) << 5 | high, low]),
        long => out.extend_from_slice(&[7 << 5 | high, (long - 7) as u8, low]),
    }
}

/// Replaces `out` with the `len` bytes that `input` stands for.
pub fn decompress(mut input: &[u8], len: usize, out: &mut Vec<u8>) -> Result<()> {
    const BAD: Error = Error::Damaged("a compressed string is malformed");
    if len > input.len() * (MAX_REPEAT / 3) {
        return Err(BAD);
    }
    out.clear();
    out.try_reserve_exact(len).map_err(|_| Error::Damaged("a string is too long for memory"))?;
    while let Some(&control) = input.split_off_first() {
        let control = usize::from(control);
        if control < MAX_LITERALS {
            out.extend_from_slice(input.split_off(..=control).ok_or(BAD)?);
        } else {
            let mut next = || input.split_off_first().map(|&byte| usize::from(byte)).ok_or(BAD);
            let count = 2 + (control >> 5) + if control >> 5 == 7 { next()? } else { 0 };
            let distance = ((control & 31) << 8 | next()?) + 1;
            let (from, end) = (out.len().checked_sub(distance).ok_or(BAD)?, out.len() + count);
            while out.len() < end {
                out.extend_from_within(from..out.len().min(from + end - out.len()));
            }
        }
        if out.len() > len {
            return Err(BAD);
        }
    }
    if out.len() == len { Ok(()) } else { Err(BAD) }
}
