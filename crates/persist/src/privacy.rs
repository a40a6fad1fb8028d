//! Keeps what clients stored out of the messages that end up in the log, if the operator asks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Like the log that it concerns, it is one for the whole process.
static HIDES_USER_DATA: AtomicBool = AtomicBool::new(false);

pub fn hide_user_data(hides: bool) {
    HIDES_USER_DATA.store(hides, Relaxed);
}

/// The start of a key or a value, fit for a message.
pub fn user_data(bytes: &[u8]) -> String {
    if HIDES_USER_DATA.load(Relaxed) {
        return "*redacted*".into();
    }
    bytes[..bytes.len().min(200)].escape_ascii().to_string()
}

/// A command's error, or as much as comes before the first argument that it quotes.
pub fn error_text(error: &str) -> String {
    match error.split_once(['\'', '"']) {
        Some((start, _)) if HIDES_USER_DATA.load(Relaxed) => format!("{start}*redacted*"),
        _ => error.into(),
    }
}
