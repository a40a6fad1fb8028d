//! Parsers for the options that the subcommands share.

use std::path::PathBuf;
use std::time::Duration;

pub fn count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=1_000_000).contains(count));
    count.ok_or_else(|| "expected a whole number from 1 to 1000000".into())
}

pub fn positive(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (1e-6..=1e9).contains(number));
    number.ok_or_else(|| "expected a number from 0.000001 to 1000000000".into())
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    positive(text).map(Duration::from_secs_f64)
}

pub fn server_binary() -> PathBuf {
    "target/release/shardwell".into()
}
