//! What an allocation really costs.

/// The bytes that the allocator sets aside for a request of `size` bytes.
///
/// These are mimalloc's size classes: steps of 8 or 16 bytes up to 128, then four classes per
/// doubling, then whole pages.
pub fn allocated(size: usize) -> usize {
    let step = match size {
        0..=8 => 8,
        9..=128 => 16,
        129..=0x8_0000 => size.next_power_of_two() / 8,
        _ => 4096,
    };
    size.next_multiple_of(step)
}
