//! What the host gives this process, for the settings whose values follow it.

use std::sync::LazyLock;

/// The most shards that a server runs.
pub const MAX_SHARDS: usize = 256;

/// One shard for each core that the affinity mask and the cgroup quota allow. The start reads it
/// first, since a pinned thread would count one core.
pub static AVAILABLE_SHARDS: LazyLock<usize> = LazyLock::new(|| {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_SHARDS))
});
