//! MEMORY TTL-REPORT: which kinds of key hold the memory, and which of them never expire.

use crate::admin::Server;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use shardwell_engine::{Args, Executor, Result};
use shardwell_resp::Reply;

const DEFAULT_SAMPLES: usize = 10_000;
/// Every shard waits while the sample is taken.
const MAX_SAMPLES: i64 = 1_000_000;
const MAX_ROWS: usize = 100;
/// Only this much of a key goes into its pattern.
const MAX_PATTERN_BYTES: usize = 256;

#[derive(Clone, Copy, Default)]
struct Sum {
    keys: usize,
    bytes: usize,
    permanent: usize,
}

impl Sum {
    fn add(&mut self, other: Self) {
        self.keys += other.keys;
        self.bytes += other.bytes;
        self.permanent += other.permanent;
    }
}

pub fn ttl_report(_: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let mut samples = DEFAULT_SAMPLES;
    if args.eat("SAMPLES") {
        samples = args.between(1, MAX_SAMPLES)? as usize;
    }
    args.end()?;

    let mut sums = BTreeMap::<Vec<u8>, Sum>::new();
    let keys_per_sample = db.sample_keys(samples, |key, bytes, expires| {
        let sum = Sum { keys: 1, bytes, permanent: usize::from(!expires) };
        sums.entry(pattern_of(key)).or_default().add(sum);
    });
    let mut rows: Vec<_> = sums.into_iter().collect();
    rows.sort_by_key(|(_, sum)| Reverse(sum.bytes));
    if rows.len() > MAX_ROWS {
        let mut rest = Sum::default();
        rows.drain(MAX_ROWS - 1..).for_each(|(_, sum)| rest.add(sum));
        rows.push((b"(other)".to_vec(), rest));
    }

    reply.array(rows.len());
    for (pattern, sum) in rows {
        reply.map(4);
        reply.bulk("pattern");
        reply.bulk(pattern);
        for (name, sampled) in [("keys", sum.keys), ("bytes", sum.bytes)] {
            reply.bulk(name);
            reply.int((sampled as f64 * keys_per_sample).round() as i64);
        }
        reply.bulk("share-without-ttl");
        reply.double((sum.permanent as f64 / sum.keys as f64 * 1000.0).round() / 1000.0);
    }
    Ok(())
}

/// The key with `*` for each number, id and address in it.
fn pattern_of(key: &[u8]) -> Vec<u8> {
    let kept = &key[..key.len().min(MAX_PATTERN_BYTES)];
    let is_delimiter = |byte: &u8| b":/|{}= #".contains(byte);
    let mut pattern = Vec::new();
    for part in kept.chunk_by(|a, b| is_delimiter(a) == is_delimiter(b)) {
        if part.contains(&b'@') || is_token(part) {
            fold(&mut pattern);
            continue;
        }
        for word in part.chunk_by(|a, b| a.is_ascii_alphanumeric() == b.is_ascii_alphanumeric()) {
            if is_id(word) {
                fold(&mut pattern);
                continue;
            }
            for run in word.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
                if run[0].is_ascii_digit() { fold(&mut pattern) } else { pattern.extend(run) }
            }
        }
    }
    if kept.len() < key.len() {
        fold(&mut pattern);
    }
    pattern
}

/// Adds a `*`, unless one just before it can stand for both, as in a date or an IP address.
fn fold(pattern: &mut Vec<u8>) {
    if let [.., b'*', b'-' | b'.'] = pattern[..] {
        pattern.pop();
    } else if pattern.last() != Some(&b'*') {
        pattern.push(b'*');
    }
}

/// Hexadecimal, or letters and digits that are too mixed to be a name.
fn is_id(word: &[u8]) -> bool {
    let has_digit = word.iter().any(u8::is_ascii_digit);
    let is_hex = word.iter().all(u8::is_ascii_hexdigit);
    let runs = word.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).count();
    is_hex && word.len() >= if has_digit { 4 } else { 8 }
        || word.len() >= 8 && runs > 3
        || word.len() >= 20 && has_digit
}

/// A UUID, base64 or raw bytes: ids that have punctuation inside them.
fn is_token(part: &[u8]) -> bool {
    let is_uuid =
        part.len() == 36 && part.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-');
    let case_changes =
        part.windows(2).filter(|pair| pair[0].is_ascii_uppercase() != pair[1].is_ascii_uppercase());
    is_uuid
        || part.len() >= 16 && case_changes.count() * 3 > part.len()
        || str::from_utf8(part).is_err()
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_and_ids_fold_and_names_stay() {
        for (key, pattern) in [
            (&b"user:123"[..], "user:*"),
            (b"user123:cart", "user*:cart"),
            (b"feed:face:cafe", "feed:face:cafe"),
            (b"UserProfileSettings:7", "UserProfileSettings:*"),
            (b"session:9f86d081884c7d65", "session:*"),
            (b"job:abcdefab-cdef-4bcd-abcd-ef0123456789:log", "job:*:log"),
            (b"celery-task-meta-550e8400-e29b-41d4-a716-446655440000", "celery-task-meta-*"),
            (b"token:V1StGXR8_Z5jdHi6B-myT", "token:*"),
            (b"rate:10.0.0.17:2026-12-25", "rate:*:*"),
            (b"login:ada@example.org", "login:*"),
            (b"raw:\xff\x00\x81", "raw:*"),
            (b"", ""),
        ] {
            assert_eq!(super::pattern_of(key).escape_ascii().to_string(), pattern);
        }
    }
}
