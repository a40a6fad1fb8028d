//! Polling, for what a server does in the background.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Polls until `done`, and panics naming `what` after a minute.
#[track_caller]
pub fn wait_until(what: &str, done: impl FnMut() -> bool) {
    assert!(wait_within(Duration::from_secs(60), done), "timed out waiting until {what}");
}

/// Polls until `done`; false if `limit` passes first.
pub fn wait_within(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > limit {
            return false;
        }
        // A fiftieth of the wait so far keeps a timed wait accurate and a long one cheap.
        sleep((start.elapsed() / 50).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
    true
}
