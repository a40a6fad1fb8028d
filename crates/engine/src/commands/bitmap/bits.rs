//! Strings as arrays of bits. Bit 0 is the highest bit of the first byte.

use std::ops::Range;

/// Bytes are combined in blocks of this size, which stay in the cache across all sources.
const BLOCK: usize = 8 << 10;

fn mask(index: usize) -> u8 {
    0x80 >> (index % 8)
}

/// Bits past the end are clear.
pub fn get(bytes: &[u8], index: usize) -> bool {
    bytes.get(index / 8).is_some_and(|byte| byte & mask(index) != 0)
}

pub fn set(bytes: &mut [u8], index: usize, bit: bool) {
    bytes[index / 8] = bytes[index / 8] & !mask(index) | (u8::from(bit) * mask(index));
}

/// Splits a range of bits into its whole 64-bit words and the bits before and after them.
fn words(bytes: &[u8], bits: Range<usize>) -> (Range<usize>, &[[u8; 8]], Range<usize>) {
    let start = bits.start.next_multiple_of(8).min(bits.end);
    let words = bytes[start / 8..bits.end / 8].as_chunks().0;
    (bits.start..start, words, start + 64 * words.len()..bits.end)
}

/// How many bits are set in a range that lies within `bytes`.
pub fn count(bytes: &[u8], bits: Range<usize>) -> usize {
    let (before, words, after) = words(bytes, bits);
    let in_words = words.iter().map(|word| u64::from_ne_bytes(*word).count_ones() as usize);
    in_words.sum::<usize>() + before.chain(after).filter(|&index| get(bytes, index)).count()
}

/// The first bit that equals `wanted` in a range that lies within `bytes`.
pub fn find(bytes: &[u8], bits: Range<usize>, wanted: bool) -> Option<usize> {
    let (before, words, after) = words(bytes, bits);
    let dull = [if wanted { 0 } else { 0xff }; 8];
    let skipped = words.iter().position(|word| *word != dull).unwrap_or(words.len());
    let rest = before.end + 64 * skipped..after.end;
    before.chain(rest).find(|&index| get(bytes, index) == wanted)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    And,
    Or,
    Xor,
    Not,
    /// In the first source and in no other.
    Diff,
    /// In some other source and not in the first.
    Diff1,
    /// In the first source and in some other.
    AndOr,
    /// In exactly one source.
    One,
}

/// The result is as long as the longest source, and shorter sources are padded with zeros.
pub fn combine(operation: Operation, mut sources: Vec<&[u8]>) -> Vec<u8> {
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let mut result = vec![0; len];
    let Some((first, others)) = sources.split_first_mut() else { return result };
    let shortest = others.iter().map(|source| source.len()).min().unwrap_or(len);
    // Longest first, so that sources drop out as they end.
    others.sort_by_key(|source| std::cmp::Reverse(source.len()));

    let mut scratch = vec![0; len.min(BLOCK)];
    for (block, start) in result.chunks_mut(BLOCK).zip((0..).step_by(BLOCK)) {
        let first = first.get(start..).unwrap_or_default();
        let others = others.iter().map_while(|source| source.get(start..));
        apply(block, first, |_, byte| byte);
        scratch.fill(0);
        match operation {
            Operation::And => others.for_each(|other| apply(block, other, |a, b| a & b)),
            Operation::Or => others.for_each(|other| apply(block, other, |a, b| a | b)),
            Operation::Xor => others.for_each(|other| apply(block, other, |a, b| a ^ b)),
            Operation::Not => apply(block, first, |_, byte| !byte),
            Operation::Diff => others.for_each(|other| apply(block, other, |a, b| a & !b)),
            Operation::Diff1 | Operation::AndOr => {
                others.for_each(|other| apply(&mut scratch, other, |a, b| a | b));
                let invert = if operation == Operation::Diff1 { 0xff } else { 0 };
                apply(block, &scratch, |first, any| (first ^ invert) & any);
            }
            Operation::One => {
                for other in others {
                    for ((any, repeated), byte) in block.iter_mut().zip(&mut scratch).zip(other) {
                        *repeated |= *any & byte;
                        *any |= byte;
                    }
                }
                apply(block, &scratch, |any, repeated| any & !repeated);
            }
        }
    }
    if operation == Operation::And {
        result[shortest..].fill(0);
    }
    result
}

fn apply(target: &mut [u8], source: &[u8], operator: impl Fn(u8, u8) -> u8) {
    target.iter_mut().zip(source).for_each(|(byte, &other)| *byte = operator(*byte, other));
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn sample(rng: &mut Rng, len: usize) -> Vec<u8> {
        let usual = if rng.bool() { 0 } else { 0xff };
        (0..len).map(|_| if rng.u8(..12) == 0 { rng.u8(..) } else { usual }).collect()
    }

    #[test]
    fn counting_and_searching_agree_with_a_walk_over_the_bits() {
        let rng = &mut Rng::with_seed(1);
        for _ in 0..2000 {
            let (bytes, start, wanted) = (sample(rng, 40), rng.usize(..=320), rng.bool());
            let bits = start..rng.usize(start..=320);
            let set = bits.clone().filter(|&index| get(&bytes, index)).count();
            let first = bits.clone().find(|&index| get(&bytes, index) == wanted);
            assert_eq!((count(&bytes, bits.clone()), find(&bytes, bits, wanted)), (set, first));
        }
    }

    #[test]
    fn operations_follow_their_definitions_across_blocks() {
        let rng = &mut Rng::with_seed(2);
        let lens = [0, 3, BLOCK, BLOCK + 5, 2 * BLOCK + 1];
        // From whether the bit is set in the first source, and in how many of the two others.
        type Definition = fn(bool, usize) -> bool;
        let definitions: [(Operation, Definition); _] = [
            (Operation::And, |first, others| first && others == 2),
            (Operation::Or, |first, others| first || others > 0),
            (Operation::Xor, |first, others| first != (others == 1)),
            (Operation::Diff, |first, others| first && others == 0),
            (Operation::Diff1, |first, others| !first && others > 0),
            (Operation::AndOr, |first, others| first && others > 0),
            (Operation::One, |first, others| usize::from(first) + others == 1),
        ];
        for (operation, definition) in definitions.repeat(5) {
            let sources = [(); 3].map(|()| rng.choice(lens).unwrap()).map(|len| sample(rng, len));
            let result = combine(operation, sources.iter().map(Vec::as_slice).collect());
            assert_eq!(Some(result.len()), sources.iter().map(Vec::len).max());
            for index in (0..8 * result.len()).step_by(13) {
                let [first, others @ ..] = sources.each_ref().map(|source| get(source, index));
                let others = others.into_iter().filter(|&is_set| is_set).count();
                assert_eq!(get(&result, index), definition(first, others));
            }
        }
    }
}
