//! What the kernel says of this process and its host.

use std::fs;

/// A line of a /proc file that is given in kB. Zero if it cannot be read.
fn proc_bytes(path: &str, label: &str) -> usize {
    let text = fs::read_to_string(path).unwrap_or_default();
    let line = text.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
    line.and_then(|number| number.trim().parse().ok()).unwrap_or(0) * 1024
}

pub fn resident_bytes() -> usize {
    proc_bytes("/proc/self/status", "VmRSS:")
}

pub fn system_bytes() -> usize {
    proc_bytes("/proc/meminfo", "MemTotal:")
}

pub fn operating_system() -> String {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    format!("Linux {} {}", release.trim(), std::env::consts::ARCH)
}

/// The seconds that all threads have spent in the kernel, and outside it.
#[allow(unsafe_code)]
pub fn cpu_seconds() -> [f64; 2] {
    // SAFETY: zeroes are a valid `rusage`, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    [usage.ru_stime, usage.ru_utime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
}
