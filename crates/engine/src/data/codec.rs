//! zstd for short inputs: one bare block each, optionally against a trained dictionary.
//!
//! Invariant: a block never leaves the process, and is expanded with the dictionary and the length
//! that it was made from. So it needs no frame, which would add a tenth to a typical value.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use zstd_safe::{CCtx, CDict, DCtx, DDict};

/// zstd may split a longer input into several blocks. This also bounds the pause.
pub const MAX_INPUT_BYTES: usize = (128 << 10) - 1;
const LEVEL: i32 = 1;
/// The magic number, a descriptor with no optional fields, and a window of 1 MiB.
const FRAME_HEADER: [u8; 6] = [0x28, 0xB5, 0x2F, 0xFD, 0, 10 << 3];
/// The low bits of a block's header: it is the last, and is compressed.
const ONLY_BLOCK: u32 = 0b101;

thread_local! {
    static COMPRESSOR: RefCell<(CCtx<'static>, Vec<u8>)> = RefCell::default();
    static EXPANDER: RefCell<(DCtx<'static>, Vec<u8>)> = RefCell::default();
}

/// Memory that is counted for as long as this lives.
struct Charge(Arc<AtomicUsize>, usize);

impl Charge {
    fn new(total: &Arc<AtomicUsize>, bytes: usize) -> Self {
        total.fetch_add(bytes, Relaxed);
        Self(Arc::clone(total), bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

/// What expands the blocks of one [`Encoder`].
pub struct Dictionary {
    tables: DDict<'static>,
    _charge: Charge,
}

/// A dictionary, with the larger tables that only compressing needs.
pub struct Encoder {
    tables: CDict<'static>,
    pub dictionary: Arc<Dictionary>,
    _charge: Charge,
}

impl Encoder {
    /// Takes some 100 ms. The result's memory is counted in `total`.
    pub fn train(samples: &[&[u8]], bytes: usize, total: &Arc<AtomicUsize>) -> Option<Self> {
        let lens: Vec<_> = samples.iter().map(|sample| sample.len()).collect();
        let mut content = Vec::with_capacity(bytes);
        zstd_safe::train_from_buffer(&mut content, &samples.concat(), &lens).ok()?;
        let tables = DDict::try_create(&content)?;
        let dictionary = Dictionary { _charge: Charge::new(total, tables.sizeof()), tables };
        let tables = CDict::try_create(&content, LEVEL)?;
        let _charge = Charge::new(total, tables.sizeof());
        Some(Self { tables, dictionary: dictionary.into(), _charge })
    }
}

/// Appends a block for `input`, or else `input` itself if no block is shorter.
pub fn compress(input: &[u8], encoder: Option<&Encoder>, out: &mut Vec<u8>) {
    COMPRESSOR.with_borrow_mut(|(context, frame)| {
        frame.clear();
        frame.reserve(zstd_safe::compress_bound(input.len()));
        let outcome = match encoder {
            Some(encoder) => context.compress_using_cdict(frame, input, &encoder.tables),
            None => context.compress(frame, input, LEVEL),
        };
        let block = outcome.ok().and_then(|_| only_block(frame));
        out.extend_from_slice(block.filter(|block| block.len() < input.len()).unwrap_or(input));
    })
}

/// The content of a frame's block, if it has just one and that is compressed. See RFC 8878, 3.1.1.
fn only_block(frame: &[u8]) -> Option<&[u8]> {
    let descriptor = usize::from(*frame.get(4)?);
    let has_window = descriptor >> 5 & 1 == 0;
    let id_bytes = [0, 1, 2, 4][descriptor & 3];
    let size_bytes = [usize::from(!has_window), 2, 4, 8][descriptor >> 6];
    let rest = frame.get(5 + usize::from(has_window) + id_bytes + size_bytes..)?;
    let (header, block) = rest.split_first_chunk()?;
    (*header == block_header(block)).then_some(block)
}

fn block_header(block: &[u8]) -> [u8; 3] {
    let [low, middle, high, _] = ((block.len() as u32) << 3 | ONLY_BLOCK).to_le_bytes();
    [low, middle, high]
}

/// The `len` bytes that [`compress`] made `block` from, in a buffer of this capacity.
pub fn expand(
    block: &[u8],
    len: usize,
    capacity: usize,
    dictionary: Option<&Dictionary>,
) -> Vec<u8> {
    let mut out = Vec::with_capacity(capacity);
    if block.len() == len {
        out.extend_from_slice(block);
        return out;
    }
    let outcome = EXPANDER.with_borrow_mut(|(context, frame)| {
        frame.clear();
        frame.extend_from_slice(&FRAME_HEADER);
        frame.extend_from_slice(&block_header(block));
        frame.extend_from_slice(block);
        match dictionary {
            Some(dictionary) => context.decompress_using_ddict(&mut out, frame, &dictionary.tables),
            None => context.decompress(&mut out, frame),
        }
    });
    assert_eq!(outcome, Ok(len), "a block is expanded as it was compressed");
    out
}

#[test]
fn inputs_of_every_size_come_back_and_a_dictionary_is_counted_while_it_lives() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text = |len: usize| {
        let records = std::iter::repeat_with(|| format!("{{\"user_id\": {}}}", rng.u16(..)));
        records.flat_map(String::into_bytes).take(len).collect::<Vec<_>>()
    };
    let samples: Vec<_> = (0..500).map(|_| text(100)).collect();
    let (samples, total) = (Vec::from_iter(samples.iter().map(Vec::as_slice)), Arc::default());
    let encoder = Encoder::train(&samples, 4096, &total).unwrap();
    for len in [0, 1, 7, 100, 255, 256, 257, 65_791, 65_792, MAX_INPUT_BYTES] {
        let mut noise = vec![0; len];
        fastrand::Rng::with_seed(2).fill(&mut noise);
        for (input, shrinks) in [(text(len), true), (vec![0; len], true), (noise, false)] {
            for encoder in [None, Some(&encoder)] {
                let mut block = Vec::new();
                compress(&input, encoder, &mut block);
                assert!(len < 100 || (block.len() < len) == shrinks, "{len}");
                assert!(expand(&block, len, len, encoder.map(|it| &*it.dictionary)) == input);
            }
        }
    }
    assert!(total.load(Relaxed) > 4096);
    drop(encoder);
    assert_eq!(total.load(Relaxed), 0);
}
