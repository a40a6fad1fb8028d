//! Which cores the server runs on.
//!
//! Invariant: a loop is pinned to a core that another server's loop has only if none has fewer.
//! Servers claim cores by binding abstract socket names, which the kernel frees when they end.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use core_affinity::CoreId;

use crate::settings::Settings;

/// Past this many servers on every core, it no longer matters which one the next takes.
const MAX_CLAIMS_PER_CORE: usize = 64;

/// Confines this thread, and those that it will start, to `cpus`.
#[allow(unsafe_code)]
pub fn confine_to(cpus: &[usize]) -> io::Result<()> {
    // SAFETY: zeroes are an empty set, `CPU_SET` checks its index, and the size is the set's own.
    let outcome = unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        cpus.iter().for_each(|cpu| libc::CPU_SET(*cpu, &mut set));
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    if outcome == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// A core for each loop, or none at all if the kernel does not list them.
pub fn choose(settings: &Settings) -> Vec<CoreId> {
    let mut cores = core_affinity::get_core_ids().unwrap_or_default();
    if settings.pin_threads {
        // The claims last as long as the process.
        std::mem::forget(claim("shardwell", &mut cores, settings.shards));
    }
    cores.into_iter().cycle().take(settings.shards).collect()
}

/// Claims the `count` least claimed of `cores`, and moves them to the front.
fn claim(family: &str, cores: &mut [CoreId], count: usize) -> Vec<UnixDatagram> {
    let mut claims = Vec::new();
    for rank in 0..MAX_CLAIMS_PER_CORE {
        for at in claims.len()..cores.len() {
            if claims.len() == count {
                return claims;
            }
            let name = SocketAddr::from_abstract_name(format!("{family}/{}/{rank}", cores[at].id));
            if let Ok(claim) = name.and_then(|name| UnixDatagram::bind_addr(&name)) {
                cores[claims.len()..=at].rotate_right(1);
                claims.push(claim);
            }
        }
    }
    claims
}

#[cfg(test)]
mod tests {
    use core_affinity::CoreId;

    #[test]
    fn servers_take_the_cores_that_have_the_fewest_loops() {
        let family = format!("shardwell-test-{}", std::process::id());
        let start = |count| {
            let mut cores = [4, 5, 6].map(|id| CoreId { id });
            let claims = super::claim(&family, &mut cores, count);
            (cores[..claims.len()].iter().map(|core| core.id).collect::<Vec<_>>(), claims)
        };
        let (first, second, third) = (start(1), start(1), start(2));
        assert_eq!([&first.0[..], &second.0, &third.0], [&[4][..], &[5], &[6, 4]]);
        drop(second);
        assert_eq!(start(8).0, [5, 6, 4]);
    }
}
