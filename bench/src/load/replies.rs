//! Counts replies in RESP2 or memcached's text protocol as they stream by, copying nothing and
//! skipping the bodies of strings.

use anyhow::{Result, bail};

const REFUSALS: [&str; 5] = ["-OOM ", "-MOVED ", "-ASK ", "-TRYAGAIN ", "-UNBLOCKED "];

#[derive(Default)]
pub struct ReplyCounter {
    /// The start of a line whose end has not arrived.
    partial_line: Vec<u8>,
    /// Bytes still to come of the current string.
    skip: usize,
    /// Values still to come of the current reply; zero between replies.
    owed: usize,
    pub nulls: u64,
    /// OOM errors and redirects. Any other error ends the load, since it would measure the wrong thing.
    pub refusals: u64,
}

impl ReplyCounter {
    /// How many replies these bytes complete.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<u32> {
        let mut complete = 0;
        loop {
            if self.skip == 0 {
                let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else {
                    self.partial_line.extend_from_slice(bytes);
                    return Ok(complete);
                };
                if self.partial_line.is_empty() {
                    self.begin_value(&bytes[..end])?;
                } else {
                    let line = [&std::mem::take(&mut self.partial_line), &bytes[..end]].concat();
                    self.begin_value(&line)?;
                }
                bytes = &bytes[end + 1..];
            }
            let skipped = self.skip.min(bytes.len());
            self.skip -= skipped;
            bytes = &bytes[skipped..];
            if self.skip > 0 {
                return Ok(complete);
            }
            complete += u32::from(self.owed == 0);
        }
    }

    #[inline]
    fn begin_value(&mut self, line: &[u8]) -> Result<()> {
        let length = |digits: &[u8]| {
            digits.iter().fold(0, |length, digit| length * 10 + usize::from(digit & 0x0f))
        };
        let is_first = self.owed == 0;
        self.owed = self.owed.saturating_sub(1);
        match line {
            [b'+' | b':', ..] => {}
            [b'$' | b'*', b'-', ..] => self.nulls += 1,
            [b'$', digits @ .., b'\r'] => self.skip = length(digits) + 2,
            [b'*', digits @ .., b'\r'] => self.owed += length(digits),
            _ if line.starts_with(b"VALUE ") => {
                let digits = line.trim_ascii_end().rsplit(|byte| *byte == b' ').next();
                (self.skip, self.owed) = (length(digits.unwrap_or_default()) + 2, 1);
            }
            b"END\r" => self.nulls += u64::from(is_first),
            _ if line == b"STORED\r" || line.starts_with(b"VERSION ") => {}
            _ if REFUSALS.iter().any(|code| line.starts_with(code.as_bytes())) => {
                self.refusals += 1
            }
            _ => bail!("the server answered {}", line.trim_ascii().escape_ascii()),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_from_memcached_and_its_end_are_one_reply() {
        let mut counter = ReplyCounter::default();
        let wire = b"STORED\r\nVALUE k 0 5\r\nEND\r\n\r\nEND\r\nEND\r\n";
        assert_eq!((counter.feed(wire).unwrap(), counter.nulls), (3, 1));
    }

    #[test]
    fn the_count_is_the_same_however_the_bytes_are_cut() {
        let wire = b"+OK\r\n$4\r\n\r\n+a\r\n*2\r\n*1\r\n:5\r\n$0\r\n\r\n$-1\r\n*0\r\n-OOM full\r\n";
        for size in 1..=wire.len() {
            let mut counter = ReplyCounter::default();
            let complete: u32 = wire.chunks(size).map(|part| counter.feed(part).unwrap()).sum();
            assert_eq!((complete, counter.nulls, counter.refusals), (6, 1, 1), "{size}");
        }
    }

    #[test]
    fn an_error_reply_is_reported() {
        let error = ReplyCounter::default().feed(b"+OK\r\n-ERR no\r\n").unwrap_err();
        assert_eq!(error.to_string(), "the server answered -ERR no");
    }
}
