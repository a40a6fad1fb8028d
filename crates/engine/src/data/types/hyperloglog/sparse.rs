//! The sparse encoding: runs of registers with the same value.
//!
//! | Bytes | Run |
//! |---|---|
//! | `00nnnnnn` | `n + 1` zeros |
//! | `01nnnnnn nnnnnnnn` | `n + 1` zeros |
//! | `1vvvvvnn` | `n + 1` registers of value `v + 1` |
//!
//! The same registers can be written in several ways. A change splits and joins runs as Redis
//! does, so that the same commands give the same bytes.

use std::ops::Range;

use super::{Corrupt, HEADER, Observation};

const LONG_ZEROS: u8 = 0x40;
const VALUES: u8 = 0x80;

const MAX_VALUE: u8 = 32;
const MAX_VALUE_RUN: usize = 4;
const MAX_SHORT_ZEROS: usize = 64;

/// How many steps after a change look for runs to join.
const JOIN_STEPS: usize = 5;

#[derive(Clone, Copy)]
pub struct Run {
    pub value: u8,
    pub len: usize,
}

impl Run {
    /// The run at the start of `bytes`, and its size.
    #[inline]
    fn read(bytes: &[u8]) -> Option<(Self, usize)> {
        let first = *bytes.first()?;
        let (value, count, size) = match first {
            ..LONG_ZEROS => (0, usize::from(first), 1),
            LONG_ZEROS..VALUES => {
                let low = bytes.get(1).copied().unwrap_or(0);
                (0, u16::from_be_bytes([first - LONG_ZEROS, low]).into(), bytes.len().min(2))
            }
            VALUES.. => ((first - VALUES) / 4 + 1, usize::from(first % 4), 1),
        };
        Some((Self { value, len: count + 1 }, size))
    }

    pub fn write(self, out: &mut Vec<u8>) {
        match (self.value, self.len) {
            (_, 0) => {}
            (0, len @ ..=MAX_SHORT_ZEROS) => out.push(len as u8 - 1),
            (0, len) => out.extend([LONG_ZEROS | ((len - 1) >> 8) as u8, (len - 1) as u8]),
            (value, len) => out.push(VALUES | (value - 1) << 2 | (len as u8 - 1)),
        }
    }
}

/// Each run, after the place of its bytes in `body`.
pub fn runs(body: &[u8]) -> impl Iterator<Item = (Range<usize>, Run)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (run, size) = Run::read(&body[at..])?;
        at += size;
        Some((at - size..at, run))
    })
}

/// The run that covers some register.
struct Cover {
    run: Run,
    place: Range<usize>,
    registers_before: usize,
    /// Where the run before it starts, or where it does if it is the first.
    previous_at: usize,
}

fn cover(body: &[u8], mut index: usize) -> Result<Cover, Corrupt> {
    let mut previous_at = 0;
    for (place, run) in runs(body) {
        if index < run.len {
            return Ok(Cover { run, place, registers_before: index, previous_at });
        }
        index -= run.len;
        previous_at = place.start;
    }
    Err(Corrupt)
}

/// Returns whether the register rose, or `None` if that would take the dense encoding.
pub fn raise(
    sketch: &mut Vec<u8>,
    Observation { index, value }: Observation,
    max_bytes: usize,
) -> Result<Option<bool>, Corrupt> {
    if value > MAX_VALUE {
        return Ok(None);
    }
    let Cover { run, place, registers_before, previous_at } = cover(&sketch[HEADER..], index)?;
    if run.value >= value {
        return Ok(Some(false));
    }
    let mut pieces = Vec::with_capacity(5);
    Run { len: registers_before, ..run }.write(&mut pieces);
    Run { value, len: 1 }.write(&mut pieces);
    Run { len: run.len - registers_before - 1, ..run }.write(&mut pieces);
    if pieces.len() > place.len() && sketch.len() + pieces.len() - place.len() > max_bytes {
        return Ok(None);
    }
    sketch.splice(HEADER + place.start..HEADER + place.end, pieces);
    join_runs(sketch, HEADER + previous_at);
    Ok(Some(true))
}

fn join_runs(sketch: &mut Vec<u8>, mut at: usize) {
    for _ in 0..JOIN_STEPS {
        let Some((run, size)) = Run::read(&sketch[at..]) else { return };
        match Run::read(&sketch[at + size..]) {
            Some((next, _))
                if run.value > 0
                    && next.value == run.value
                    && run.len + next.len <= MAX_VALUE_RUN =>
            {
                sketch[at] += next.len as u8;
                sketch.remove(at + 1);
            }
            _ => at += size,
        }
    }
}
