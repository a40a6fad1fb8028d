//! The names of nodes and of shards.

use std::fmt;

/// Forty lowercase letters or digits, drawn at random once and kept for life.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId([u8; Self::LEN]);

impl NodeId {
    pub(crate) const LEN: usize = 40;

    pub fn random(random: &mut fastrand::Rng) -> Self {
        Self(std::array::from_fn(|_| random.digit(16) as u8))
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let allowed = |byte: &u8| byte.is_ascii_digit() || byte.is_ascii_lowercase();
        text.try_into().ok().filter(|_| text.iter().all(allowed)).map(Self)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.escape_ascii().fmt(out)
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
