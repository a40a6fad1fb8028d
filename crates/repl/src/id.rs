//! Replication ids.

use std::fmt;

/// The name of one stream: forty hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StreamId([u8; 40]);

impl StreamId {
    /// What INFO shows where there is no id.
    pub const NONE: Self = Self([b'0'; 40]);

    pub(crate) fn random(rng: &mut fastrand::Rng) -> Self {
        Self(std::array::from_fn(|_| rng.digit(16) as u8))
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let digits = <[u8; 40]>::try_from(text).ok()?;
        digits
            .iter()
            .all(u8::is_ascii_hexdigit)
            .then(|| Self(digits.map(|d| d.to_ascii_lowercase())))
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.escape_ascii().fmt(out)
    }
}

impl fmt::Debug for StreamId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
