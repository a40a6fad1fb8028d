//! A batch's place in the order, and its time.

#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp {
    pub number: u64,
    pub now_ms: i64,
    pub now_seconds: u32,
    /// The monotonic clock at that time.
    pub nanos: u64,
    /// For the random choices of the batch's commands.
    pub seed: u64,
}

impl Stamp {
    pub fn new(number: u64, now_ms: i64, nanos: u64, seed: u64) -> Self {
        Self {
            number,
            now_ms,
            nanos,
            now_seconds: (now_ms / 1000) as u32,
            seed: number.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ seed,
        }
    }
}
