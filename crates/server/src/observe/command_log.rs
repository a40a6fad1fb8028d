//! The latest commands that were slow, or whose request or reply was large.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use shardwell_engine::{Call, Flag};

use super::now_ms;
use super::redact::redacted;
use crate::settings::Settings;

pub struct LoggedCall {
    pub id: u64,
    pub unix_seconds: i64,
    /// Microseconds or bytes.
    pub amount: u64,
    pub args: Vec<Vec<u8>>,
    pub address: Box<str>,
    pub client_name: Box<[u8]>,
}

/// All the calls that passed the threshold, kept or not.
#[derive(Clone, Copy, Default)]
pub struct Excess {
    pub count: u64,
    pub sum: u64,
    pub max: u64,
}

impl Excess {
    pub fn and(self, other: &Self) -> Self {
        Self {
            count: self.count + other.count,
            sum: self.sum + other.sum,
            max: self.max.max(other.max),
        }
    }
}

#[derive(Default)]
pub struct CommandLog {
    /// `u64::MAX` when the log is off.
    threshold: AtomicU64,
    pub kept: Mutex<Kept>,
}

#[derive(Default)]
pub struct Kept {
    /// The newest first.
    pub calls: VecDeque<LoggedCall>,
    /// By command id.
    pub excess: BTreeMap<usize, Excess>,
    next_id: u64,
    max_len: usize,
    max_args: usize,
    max_arg_bytes: usize,
}

impl CommandLog {
    /// A threshold of -1 turns it off.
    pub(super) fn reconfigure(&self, threshold: i64, max_len: usize, settings: &Settings) {
        self.threshold.store(threshold as u64, Relaxed);
        let kept = &mut *self.kept.lock();
        kept.max_len = max_len;
        kept.max_args = settings.slowlog_entry_max_argc;
        kept.max_arg_bytes = settings.slowlog_entry_max_string_len;
    }

    #[inline]
    pub fn wants(&self, amount: u64) -> bool {
        amount >= self.threshold.load(Relaxed)
    }

    #[inline]
    pub fn offer(&self, call: &Call, amount: u64) {
        if self.wants(amount) && !call.command.has(Flag::SkipSlowlog) {
            self.kept.lock().add(call, amount);
        }
    }
}

impl Kept {
    #[cold]
    fn add(&mut self, call: &Call, amount: u64) {
        self.calls.push_front(LoggedCall {
            id: self.next_id,
            unix_seconds: now_ms() / 1000,
            amount,
            args: self.abridged(call),
            address: call.client.peer.address.clone(),
            client_name: call.client.peer.names.lock().name.clone(),
        });
        self.calls.truncate(self.max_len);
        self.next_id += 1;
        let excess = self.excess.entry(call.command.id).or_default();
        *excess = excess.and(&Excess { count: 1, sum: amount, max: amount });
    }

    /// A call's arguments, cut short so that an entry stays small.
    fn abridged(&self, call: &Call) -> Vec<Vec<u8>> {
        let total = call.args.total();
        let kept = if total > self.max_args { self.max_args - 1 } else { total };
        let shorten = |arg: &[u8]| match arg.split_at_checked(self.max_arg_bytes) {
            Some((head, rest @ [_, ..])) => {
                [head, format!("... ({} more bytes)", rest.len()).as_bytes()].concat()
            }
            _ => arg.to_vec(),
        };
        let rest = (total > kept).then(|| format!("... ({} more arguments)", total - kept).into());
        redacted(call.command, call.args).take(kept).map(shorten).chain(rest).collect()
    }
}

/// The length of a call as an array of bulk strings.
pub fn request_bytes(call: &Call) -> u64 {
    let header = |count: usize| count.max(1).ilog10() as usize + 4;
    let args = call.args.whole().map(|arg| header(arg.len()) + arg.len() + 2);
    (header(call.args.total()) + args.sum::<usize>()) as u64
}
