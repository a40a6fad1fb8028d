//! The line that MONITOR shows for a command.

use std::time::SystemTime;

use shardwell_engine::{Call, Caller};

use super::redact::redacted;

pub fn monitor_line(call: &Call, address: &str) -> Vec<u8> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let source = match address.strip_suffix(":0") {
        _ if call.caller == Caller::Script => "lua".into(),
        Some(path) => format!("unix:{path}"),
        None => address.to_string(),
    };
    let (seconds, micros, db) = (now.as_secs(), now.subsec_micros(), call.mode.db());
    let mut line = format!("{seconds}.{micros:06} [{db} {source}]").into_bytes();
    for arg in redacted(call.command, call.args) {
        line.extend(b" \"");
        for byte in arg {
            match byte {
                b'\x07' => line.extend(b"\\a"),
                b'\x08' => line.extend(b"\\b"),
                b'\'' => line.push(*byte),
                _ => line.extend(byte.escape_ascii()),
            }
        }
        line.push(b'"');
    }
    line
}
