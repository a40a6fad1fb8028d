//! Decides when to train a dictionary, and from what.
//!
//! Invariant: there is one current dictionary at most, and one training. A dictionary and its samples
//! hold pieces of users' values, so [`Trainer::forget`] drops them, with any training under way.
//!
//! Shards report how well their values compress. When that gets worse than the dictionary did on its
//! own samples, the next values become the samples for another. One that is no better is dropped,
//! and the next attempt waits twice as long.

use crate::data::codec::{self, Encoder};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

/// Only so much of a value serves as a sample, or weighs in a ratio.
const MAX_SAMPLE_BYTES: usize = 4 << 10;
const MAX_DICTIONARY_BYTES: usize = 32 << 10;
/// One sample in this many is kept out of the training, to judge its result by.
const HELD_OUT: usize = 8;
/// The ratio is judged after each window of this many bytes.
const WINDOW_BYTES: usize = 256 << 10;
/// The windows between trainings: at least, at least after many in vain, and at most.
const MIN_PATIENCE: usize = 4;
const MAX_PATIENCE: usize = 256;
const MAX_WINDOWS: usize = 1024;
/// Ratios are of compressed to plain bytes. Data with a higher one than this stays plain.
/// Random bytes in base 64 are among them: a quarter more of those would cost half the speed.
const POOR_RATIO: f32 = 0.72;
/// Two ratios differ if one is this many times the other.
const MARGIN: f32 = 1.1;

/// How well some values have compressed.
#[derive(Clone, Copy, Default)]
pub struct Ratio {
    plain: usize,
    compressed: usize,
}

impl Ratio {
    pub fn add(&mut self, plain: usize, compressed: usize) {
        let weight = plain.min(MAX_SAMPLE_BYTES);
        self.plain += weight;
        self.compressed += compressed.min(plain) * weight / plain.max(1);
    }

    fn get(self) -> f32 {
        self.compressed as f32 / self.plain.max(1) as f32
    }

    fn of(samples: &[&[u8]], encoder: Option<&Encoder>) -> f32 {
        let (mut ratio, mut block) = (Self::default(), Vec::new());
        for sample in samples {
            block.clear();
            codec::compress(sample, encoder, &mut block);
            ratio.add(sample.len(), block.len());
        }
        ratio.get()
    }
}

#[derive(Default)]
pub struct Samples {
    bytes: Vec<u8>,
    lens: Vec<usize>,
}

impl Samples {
    pub fn add(&mut self, value: &[u8]) {
        let sample = &value[..value.len().min(MAX_SAMPLE_BYTES)];
        self.bytes.extend_from_slice(sample);
        self.lens.push(sample.len());
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.lens.iter().scan(&self.bytes[..], |rest, len| rest.split_off(..*len))
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Sampling,
    Training,
    Watching,
}

/// What a shard compresses with.
#[derive(Clone, Default)]
pub struct Current {
    pub encoder: Option<Arc<Encoder>>,
    /// It changes with the encoder, and when everything is forgotten.
    pub generation: u64,
    pub phase: Phase,
    /// The ratio on the last training's samples. There is none before the first has ended.
    pub expected: Option<f32>,
}

impl Current {
    /// Whether a value with this ratio hardly compresses, and nor does the data as a whole.
    pub fn is_poor(&self, ratio: f32) -> bool {
        ratio > POOR_RATIO && self.expected.is_some_and(|expected| expected > POOR_RATIO)
    }

    /// Whether a value with this ratio is likely to do better if it is compressed again.
    pub fn improves_on(&self, ratio: f32) -> bool {
        self.expected.is_some_and(|expected| ratio > expected * MARGIN * MARGIN)
    }
}

#[derive(Default)]
struct State {
    current: Current,
    samples: Samples,
    window: Ratio,
    /// The windows since the last training, and how many must pass before the next.
    windows: usize,
    patience: usize,
}

#[derive(Default)]
pub struct Trainer {
    state: Mutex<State>,
    /// The memory of all dictionaries that are still in use.
    pub dictionary_bytes: Arc<AtomicUsize>,
}

impl Trainer {
    /// One that starts afresh, and whose dictionaries are counted with this one's.
    pub fn sibling(&self) -> Self {
        Self { state: Mutex::default(), dictionary_bytes: Arc::clone(&self.dictionary_bytes) }
    }

    pub fn current(&self) -> Current {
        self.state.lock().current.clone()
    }

    pub fn forget(&self) {
        self.start_over(State::default());
    }

    /// Forgets its own data, and goes on where `other` was with the data that replaces it.
    pub fn take_over(&self, other: &Self) {
        let state = std::mem::take(&mut *other.state.lock());
        self.start_over(state);
    }

    fn start_over(&self, mut new: State) {
        let mut state = self.state.lock();
        new.current.generation = state.current.generation + 1;
        *state = new;
    }

    /// Takes what a shard has seen. Returns a training to run once there are `enough_bytes` of samples.
    pub fn report(
        self: &Arc<Self>,
        generation: u64,
        ratio: Ratio,
        mut samples: Samples,
        enough_bytes: usize,
    ) -> Option<Training> {
        let state = &mut *self.state.lock();
        match state.current.phase {
            _ if generation != state.current.generation => {}
            Phase::Sampling => {
                state.samples.bytes.append(&mut samples.bytes);
                state.samples.lens.append(&mut samples.lens);
                if state.samples.bytes() >= enough_bytes {
                    state.current.phase = Phase::Training;
                    let samples = std::mem::take(&mut state.samples);
                    let (trainer, before) = (Arc::clone(self), state.current.clone());
                    return Some(Training { trainer, samples, before });
                }
            }
            Phase::Training => {}
            Phase::Watching => state.watch(ratio),
        }
        None
    }
}

impl State {
    fn watch(&mut self, ratio: Ratio) {
        self.window.plain += ratio.plain;
        self.window.compressed += ratio.compressed;
        if self.window.plain >= WINDOW_BYTES {
            let ratio = std::mem::take(&mut self.window).get();
            let has_fallen = self.current.expected.is_some_and(|it| ratio > it * MARGIN);
            // With no dictionary, short values do poorly whether or not one would help.
            let is_suspect = has_fallen || ratio > POOR_RATIO || self.current.encoder.is_none();
            self.windows += 1;
            if self.windows >= if is_suspect { self.patience } else { MAX_WINDOWS } {
                self.current.phase = Phase::Sampling;
            }
        }
    }
}

/// The making of a dictionary. It takes some 100 ms, and holds no shard.
pub struct Training {
    trainer: Arc<Trainer>,
    samples: Samples,
    before: Current,
}

impl Training {
    pub fn run(self) {
        let of_kind = |is_held_out| {
            let samples = self.samples.iter().enumerate();
            let wanted = samples.filter(|(index, _)| (index % HELD_OUT == 0) == is_held_out);
            wanted.map(|(_, sample)| sample).collect::<Vec<_>>()
        };
        let (held_out, samples) = (of_kind(true), of_kind(false));
        let old_ratio = Ratio::of(&held_out, self.before.encoder.as_deref());
        // What does not compress in bulk will not with a dictionary either.
        let bulk = &self.samples.bytes[..self.samples.bytes().min(codec::MAX_INPUT_BYTES)];
        let bytes = MAX_DICTIONARY_BYTES.min(self.samples.bytes() / 8);
        let better = (Ratio::of(&[bulk], None) < POOR_RATIO)
            .then(|| Encoder::train(&samples, bytes, &self.trainer.dictionary_bytes))
            .flatten()
            .map(|encoder| (Ratio::of(&held_out, Some(&encoder)), encoder))
            .filter(|(ratio, _)| ratio * MARGIN < old_ratio);

        let state = &mut *self.trainer.state.lock();
        if state.current.generation != self.before.generation {
            return;
        }
        (state.current.phase, state.windows) = (Phase::Watching, 0);
        if let Some((ratio, encoder)) = better {
            (state.current.expected, state.current.encoder) = (Some(ratio), Some(encoder.into()));
            (state.current.generation, state.patience) =
                (state.current.generation + 1, MIN_PATIENCE);
        } else {
            state.current.expected = Some(old_ratio);
            state.patience = (2 * state.patience).clamp(MIN_PATIENCE, MAX_PATIENCE);
        }
    }
}
