//! What Linux knows of a process. Forked children count as part of it, since Redis saves in one.

use std::fs;
use std::mem::MaybeUninit;

/// Signals a child. SIGSTOP has taken effect on return.
pub(crate) fn signal(pid: u32, signal: i32) {
    #[allow(unsafe_code)]
    // SAFETY: kill takes no pointers.
    let result = unsafe { libc::kill(pid as libc::pid_t, signal) };
    assert_eq!(result, 0, "cannot signal process {pid}");
    if signal == libc::SIGSTOP {
        wait_stopped(pid);
    }
}

/// `kill` wakes one thread, and the others run on until that one has had a core. The parent
/// hears of the stop when the last of them has stopped.
fn wait_stopped(pid: u32) {
    let mut event = MaybeUninit::uninit();
    // An exit ends the wait too, and stays for its `Child` to collect.
    let options = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT;
    #[allow(unsafe_code)]
    // SAFETY: `event` has room for the record that waitid writes.
    let result = unsafe { libc::waitid(libc::P_PID, pid, event.as_mut_ptr(), options) };
    assert_eq!(result, 0, "cannot wait for process {pid}");
}

/// The process and its live children.
fn family(pid: u32) -> Vec<u32> {
    let mut pids = vec![pid];
    for task in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
        let children = fs::read_to_string(task.path().join("children")).unwrap_or_default();
        pids.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
    }
    pids
}

/// User and system time.
pub fn cpu_seconds(pid: u32) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0; // USER_HZ, fixed by the kernel's ABI.
    let ticks = |pid| -> Option<u64> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // utime, stime, cutime and cstime are the 12th to 15th fields after the program's name.
        let fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
        fields.map(|field| field.parse::<u64>().ok()).sum()
    };
    family(pid).into_iter().filter_map(ticks).sum::<u64>() as f64 / TICKS_PER_SECOND
}

/// Shared pages are counted once.
pub fn resident_bytes(pid: u32) -> u64 {
    let read = |pid, file, field| -> Option<u64> {
        let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
        Some(text.split_once(field)?.1.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    };
    match family(pid).as_slice() {
        // Walking the page tables stalls the process, so it is done only when pages are shared.
        [alone] => read(*alone, "status", "VmRSS:").unwrap_or(0),
        pids => pids.iter().filter_map(|&pid| read(pid, "smaps_rollup", "Pss:")).sum(),
    }
}

#[test]
fn a_child_has_stopped_by_the_time_sigstop_returns() {
    let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
    let stopped = (0..200).filter(|_| {
        signal(child.id(), libc::SIGSTOP);
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        signal(child.id(), libc::SIGCONT);
        status.contains("State:\tT")
    });
    let stopped = stopped.count();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(stopped, 200);
}
