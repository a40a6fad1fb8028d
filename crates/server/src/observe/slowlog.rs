//! The latest commands that ran past `slowlog-log-slower-than`.

use std::collections::VecDeque;

use shardwell_engine::Call;

use super::redact::redacted;

const MAX_ARGS: usize = 32;
const MAX_ARG_BYTES: usize = 128;

pub struct SlowCall {
    pub id: u64,
    pub unix_seconds: i64,
    pub micros: u64,
    pub args: Vec<Vec<u8>>,
    pub address: Box<str>,
    pub client_name: Box<[u8]>,
}

#[derive(Default)]
pub struct Slowlog {
    /// The newest first.
    pub calls: VecDeque<SlowCall>,
    next_id: u64,
}

impl Slowlog {
    /// Gives the call its id.
    pub fn add(&mut self, call: SlowCall, max_len: usize) {
        self.calls.push_front(SlowCall { id: self.next_id, ..call });
        self.calls.truncate(max_len);
        self.next_id += 1;
    }
}

/// A call's arguments, cut short so that an entry stays small.
pub fn abridged(call: &Call) -> Vec<Vec<u8>> {
    let total = call.args.total();
    let kept = if total > MAX_ARGS { MAX_ARGS - 1 } else { total };
    let shorten = |arg: &[u8]| match arg.split_at_checked(MAX_ARG_BYTES) {
        Some((head, rest @ [_, ..])) => {
            [head, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
        }
        _ => arg.to_vec(),
    };
    let rest = (total > kept).then(|| format!("... ({} more arguments)", total - kept).into());
    redacted(call.command, call.args).take(kept).map(shorten).chain(rest).collect()
}
