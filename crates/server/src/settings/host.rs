//! What the host gives this process, for the settings whose values follow it.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

/// The most shards that a server runs.
pub const MAX_SHARDS: usize = 256;

/// One shard for each core that the affinity mask and the cgroup quota allow. The start reads it
/// first, since a pinned thread would count one core.
pub static AVAILABLE_SHARDS: LazyLock<usize> = LazyLock::new(|| {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_SHARDS))
});

/// Whether a quota gives this process less than the cores that it may run on, as in a container
/// without a cpuset. The default settings read it, before any thread is pinned.
pub static SHARES_CORES: LazyLock<bool> = LazyLock::new(|| {
    let allowed = core_affinity::get_core_ids().unwrap_or_default().len();
    std::thread::available_parallelism().is_ok_and(|granted| granted.get() < allowed)
});

/// The bytes that this process may use: the host's memory, or less if its cgroup says so.
pub(super) fn memory_bytes() -> Option<u64> {
    memory_bytes_under(Path::new("/"))
}

fn memory_bytes_under(root: &Path) -> Option<u64> {
    let meminfo = fs::read_to_string(root.join("proc/meminfo")).ok()?;
    let total = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"));
    let physical = total?.trim().parse::<u64>().ok()? * 1024;
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    Some(groups.lines().filter_map(|line| cgroup_limit(root, line)).fold(physical, u64::min))
}

/// The lowest limit on the group that a line of /proc/self/cgroup names, or on one above it. In a
/// container only the top of that path may exist, and is then the container's own group.
fn cgroup_limit(root: &Path, line: &str) -> Option<u64> {
    let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
    let (mount, files): (_, &[_]) = match controllers {
        "" => ("sys/fs/cgroup", &["memory.max", "memory.high"]),
        "memory" => ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"]),
        _ => return None,
    };
    let groups = Path::new(group).ancestors().map(|group| root.join(mount).join(group));
    let paths = groups.flat_map(|group| files.iter().map(move |file| group.join(file)));
    paths.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use std::fs;

    fn memory_bytes(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal:    8 kB\n")].iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        super::memory_bytes_under(root.path())
    }

    #[test]
    fn memory_is_the_lowest_of_the_host_and_the_cgroups() {
        assert_eq!(memory_bytes(&[]), Some(8192));
        let nested = [
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "4000\n"),
        ];
        assert_eq!(memory_bytes(&nested), Some(4000));
        let version_1 = ("proc/self/cgroup", "5:cpu:/docker/1\n4:memory:/docker/1\n0::/\n");
        for (limit, expected) in [("3000\n", 3000), ("9223372036854771712\n", 8192)] {
            let limit = ("sys/fs/cgroup/memory/memory.limit_in_bytes", limit);
            assert_eq!(memory_bytes(&[version_1, limit]), Some(expected));
        }
    }
}
