//! HyperLogLog sketches, which are strings in Redis's byte format so that they migrate.
//!
//! A sketch is a header and then 16,384 registers, either [`sparse`] or six bits each:
//!
//! ```text
//! "HYLL",  encoding,  3 unused bytes,  the last estimate: 8 bytes, little-endian, top bit if stale
//! ```
//!
//! Invariant: clients can store any bytes in a sketch, so nothing past the header is trusted.

mod estimate;
mod sparse;
#[cfg(test)]
mod tests;

use std::fmt::Write;

use self::sparse::Run;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;

const MAGIC: &[u8] = b"HYLL";
const ENCODING_AT: usize = 4;
const ESTIMATE_AT: usize = 8;
const HEADER: usize = 16;
const STALE: u8 = 0x80;

const DENSE: u8 = 0;
const SPARSE: u8 = 1;
const DENSE_LEN: usize = HEADER + REGISTERS * 6 / 8;

/// The runs of a sparse sketch do not add up to its registers.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

/// A string with a valid header, borrowed or owned.
#[derive(Clone, Copy, Debug)]
pub struct Sketch<B>(B);

/// Registers at a byte each: the form in which sketches are merged.
#[derive(PartialEq, Eq)]
pub struct Registers(Box<[u8; REGISTERS]>);

/// What an element contributes to a sketch: a least value for one register.
#[derive(Clone, Copy)]
pub struct Observation {
    index: usize,
    value: u8,
}

impl Observation {
    pub fn of(element: &[u8]) -> Self {
        let hash = estimate::murmur64a(element);
        let rest = hash >> INDEX_BITS | 1 << (64 - INDEX_BITS);
        Self { index: hash as usize % REGISTERS, value: rest.trailing_zeros() as u8 + 1 }
    }
}

impl Default for Registers {
    fn default() -> Self {
        Self(Box::new([0; REGISTERS]))
    }
}

impl Registers {
    pub fn values(&self) -> &[u8] {
        &*self.0
    }

    pub fn estimate(&self) -> u64 {
        // Neighbours are often equal, and counting them in one histogram would make each wait.
        let mut lanes = [[0; 64]; 4];
        for four in self.0.as_chunks::<4>().0 {
            lanes.iter_mut().zip(four).for_each(|(lane, value)| lane[usize::from(value & 63)] += 1);
        }
        estimate::cardinality(&std::array::from_fn(|at| lanes.iter().map(|lane| lane[at]).sum()))
    }

    /// Raises each register to the sketch's.
    pub fn absorb(&mut self, sketch: &Sketch<impl AsRef<[u8]>>) -> Result<(), Corrupt> {
        if sketch.is_dense() {
            let packed = sketch.body().as_chunks().0;
            for (four, &[a, b, c]) in self.0.as_chunks_mut::<4>().0.iter_mut().zip(packed) {
                let bits = u32::from_le_bytes([a, b, c, 0]);
                for (at, register) in four.iter_mut().enumerate() {
                    *register = ((bits >> (6 * at)) as u8 & 63).max(*register);
                }
            }
            return Ok(());
        }
        let mut rest = &mut self.0[..];
        for (_, Run { value, len }) in sparse::runs(sketch.body()) {
            let registers = rest.split_off_mut(..len).ok_or(Corrupt)?;
            if value > 0 {
                registers.iter_mut().for_each(|register| *register = value.max(*register));
            }
        }
        if rest.is_empty() { Ok(()) } else { Err(Corrupt) }
    }
}

impl<B: AsRef<[u8]>> Sketch<B> {
    /// `None` if the string is not a sketch.
    pub fn new(string: B) -> Option<Self> {
        let bytes = string.as_ref();
        let is_valid = bytes.len() >= HEADER
            && bytes.starts_with(MAGIC)
            && match bytes[ENCODING_AT] {
                DENSE => bytes.len() == DENSE_LEN,
                encoding => encoding == SPARSE,
            };
        is_valid.then_some(Self(string))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_ref()
    }

    pub fn to_owned(&self) -> Sketch<Vec<u8>> {
        Sketch(self.bytes().to_vec())
    }

    pub fn is_dense(&self) -> bool {
        self.bytes()[ENCODING_AT] == DENSE
    }

    /// The estimate in the header, unless a register has changed since.
    pub fn cached_estimate(&self) -> Option<u64> {
        let cached = *self.bytes()[ESTIMATE_AT..].first_chunk::<8>()?;
        (cached[7] & STALE == 0).then(|| u64::from_le_bytes(cached))
    }

    pub fn estimate(&self) -> Result<u64, Corrupt> {
        if self.is_dense() {
            return Ok(self.registers()?.estimate());
        }
        let (mut histogram, mut uncovered) = ([0; 64], REGISTERS);
        for (_, Run { value, len }) in sparse::runs(self.body()) {
            uncovered = uncovered.checked_sub(len).ok_or(Corrupt)?;
            histogram[usize::from(value)] += len as u32;
        }
        if uncovered == 0 { Ok(estimate::cardinality(&histogram)) } else { Err(Corrupt) }
    }

    pub fn registers(&self) -> Result<Registers, Corrupt> {
        let mut registers = Registers::default();
        registers.absorb(self).map(|()| registers)
    }

    /// The runs of a sparse sketch, as PFDEBUG DECODE shows them.
    pub fn describe_runs(&self) -> String {
        let mut text = String::new();
        for (place, Run { value, len }) in sparse::runs(self.body()) {
            // Writing to a string cannot fail.
            let _ = match (value, place.len()) {
                (0, 1) => write!(text, "z:{len} "),
                (0, _) => write!(text, "Z:{len} "),
                _ => write!(text, "v:{value},{len} "),
            };
        }
        text.pop();
        text
    }

    fn body(&self) -> &[u8] {
        &self.bytes()[HEADER..]
    }
}

impl<B: AsMut<[u8]>> Sketch<B> {
    pub fn cache_estimate(&mut self, estimate: u64) {
        self.0.as_mut()[ESTIMATE_AT..HEADER].copy_from_slice(&estimate.to_le_bytes());
    }

    pub fn forget_estimate(&mut self) {
        self.0.as_mut()[HEADER - 1] |= STALE;
    }

    /// Adds to a dense sketch, whose size never changes. Returns whether a register rose.
    pub fn add_to_dense(&mut self, Observation { index, value }: Observation) -> bool {
        let body = &mut self.0.as_mut()[HEADER..];
        let rises = value > dense_register(body, index);
        if rises {
            let shift = index % 4 * 6;
            let bits = dense_group(body, index) & !(63 << shift) | u32::from(value) << shift;
            body[index / 4 * 3..][..3].copy_from_slice(&bits.to_le_bytes()[..3]);
        }
        rises
    }
}

impl Default for Sketch<Vec<u8>> {
    fn default() -> Self {
        let mut bytes = MAGIC.to_vec();
        bytes.resize(HEADER, 0);
        bytes[ENCODING_AT] = SPARSE;
        Run { value: 0, len: REGISTERS }.write(&mut bytes);
        Self(bytes)
    }
}

impl Sketch<Vec<u8>> {
    pub fn into_bytes(mut self) -> Vec<u8> {
        self.0.shrink_to_fit();
        self.0
    }

    /// Returns whether a register rose. A sparse sketch turns dense rather than grow past
    /// `sparse_max_bytes`.
    pub fn add(&mut self, seen: Observation, sparse_max_bytes: usize) -> Result<bool, Corrupt> {
        if !self.is_dense() {
            match sparse::raise(&mut self.0, seen, sparse_max_bytes)? {
                Some(rose) => return Ok(rose),
                None => self.make_dense()?,
            }
        }
        Ok(self.add_to_dense(seen))
    }

    /// Raises each register to its counterpart.
    pub fn merge(&mut self, registers: &Registers, sparse_max_bytes: usize) -> Result<(), Corrupt> {
        let own = self.registers()?;
        for (index, (&value, &own)) in registers.0.iter().zip(own.values()).enumerate() {
            if value > own {
                self.add(Observation { index, value }, sparse_max_bytes)?;
            }
        }
        Ok(())
    }

    pub fn make_dense(&mut self) -> Result<(), Corrupt> {
        if self.is_dense() {
            return Ok(());
        }
        let registers = self.registers()?;
        self.0.truncate(HEADER);
        self.0[ENCODING_AT] = DENSE;
        self.0.extend(registers.0.as_chunks::<4>().0.iter().flat_map(|four| {
            let bits = four.iter().rfold(0, |bits, &value| bits << 6 | u32::from(value));
            bits.to_le_bytes().into_iter().take(3)
        }));
        Ok(())
    }
}

/// The four registers that share three bytes with register `index`, lowest first.
fn dense_group(body: &[u8], index: usize) -> u32 {
    let bytes = &body[index / 4 * 3..][..3];
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0])
}

fn dense_register(body: &[u8], index: usize) -> u8 {
    (dense_group(body, index) >> (index % 4 * 6)) as u8 & 63
}

/// Checks that the two encodings agree and that estimates are close, for PFSELFTEST.
pub fn self_test(seed: u64) -> Result<(), &'static str> {
    const BROKEN: &str = "a sketch does not hold what was added to it";
    let (mut sparse, mut dense) = (Sketch::default(), Sketch::default());
    dense.make_dense().or(Err(BROKEN))?;
    let mut expected = Registers::default();
    for count in 1..=100_000u64 {
        let seen = Observation::of(&(count ^ seed).to_le_bytes());
        expected.0[seen.index] = seen.value.max(expected.0[seen.index]);
        sparse.add(seen, 3000).or(Err(BROKEN))?;
        dense.add_to_dense(seen);
        if count == 10u64.pow(count.ilog10()) {
            if [&sparse, &dense].iter().any(|sketch| sketch.registers().as_ref() != Ok(&expected)) {
                return Err(BROKEN);
            }
            // Six standard errors, and slack for collisions among a few elements.
            if expected.estimate().abs_diff(count) > count / 20 + 2 {
                return Err("an estimate is too far out");
            }
        }
    }
    Ok(())
}
