//! The RDB encoding of values, shared by DUMP, RESTORE and every file.
//!
//! Values are written in the plainest encodings, in the oldest version that holds them. Every
//! encoding that Redis and Valkey have used for the core types is read. Nothing that is read is
//! trusted.

mod array;
mod compact;
mod cursor;
mod decode;
mod encode;
mod extent;
mod input;
mod listpack;
mod lzf;
mod output;
mod payload;
mod stream;
mod template;
#[cfg(test)]
mod tests;

pub use decode::{Decoder, module_name};
pub use encode::{Place, write_tag, write_value};
pub use extent::record_len;
pub use input::Input;
pub use output::Output;
pub use payload::{dump, seal, undump, unseal};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the data ends early")]
    Truncated,
    #[error("{0}")]
    Damaged(&'static str),
    #[error("Shardwell cannot hold {0}")]
    Unsupported(String),
}

fn require(condition: bool, complaint: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Damaged(complaint)) }
}

/// A version of the format. Redis and Valkey share those up to 11; Valkey's own start at 80.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u16);

impl Version {
    /// Redis 5 and 6: holds strings, lists, sets, sorted sets and plain hashes.
    pub const PLAIN: Self = Self(9);
    /// Redis 7.0: adds function libraries, and what a stream remembers of entries that are gone.
    pub const PORTABLE: Self = Self(10);
    /// Redis 7.2: adds when a consumer was last active.
    pub const ACTIVE_TIMES: Self = Self(11);
    /// Redis 7.4.
    pub const FIELD_DEADLINES: Self = Self(12);
    /// Redis 8.6: adds idempotent producers.
    pub const PRODUCERS: Self = Self(13);
    /// Redis 8.8: adds arrays, and pending entries with no consumer.
    pub const ARRAYS: Self = Self(14);
    /// Redis 8.10: adds hash templates, which are only ever read.
    pub const NEWEST: Self = Self(15);
    /// Valkey 9: adds its own form of field deadlines to version 11.
    pub const VALKEY: Self = Self(80);

    pub fn is_known(self) -> bool {
        (1..=Self::NEWEST.0).contains(&self.0) || self == Self::VALKEY
    }

    pub fn is_valkey(self) -> bool {
        self >= Self::VALKEY
    }

    /// Whether a server that writes this version reads `other`.
    pub fn reads(self, other: Self) -> bool {
        other <= self && (!self.is_valkey() || other.is_valkey() || other <= Self::ACTIVE_TIMES)
    }
}

/// The bytes that start something other than a key in a file.
pub mod opcode {
    /// Field names that many hashes share.
    pub const HASH_TEMPLATE: u8 = 242;
    /// Module data for the next key in Redis, and a slot migration in Valkey.
    pub const KEY_META: u8 = 243;
    pub const SLOT_INFO: u8 = 244;
    pub const FUNCTION: u8 = 245;
    pub const FUNCTION_DRAFT: u8 = 246;
    pub const MODULE_AUX: u8 = 247;
    pub const IDLE: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    pub const RESIZE_DB: u8 = 251;
    pub const DEADLINE_MS: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
    pub const SELECT_DB: u8 = 254;
    pub const END: u8 = 255;
}

/// The bytes that say how a value is encoded.
mod tag {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const ZSET_TEXT: u8 = 3;
    pub const HASH: u8 = 4;
    pub const ZSET: u8 = 5;
    pub const MODULE_DRAFT: u8 = 6;
    pub const MODULE: u8 = 7;
    pub const HASH_ZIPMAP: u8 = 9;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const ZSET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_ZIPLISTS: u8 = 14;
    pub const STREAM_1: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const ZSET_LISTPACK: u8 = 17;
    pub const LIST_LISTPACKS: u8 = 18;
    pub const STREAM_2: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_3: u8 = 21;
    /// Valkey gives this number to its own encoding of the same thing.
    pub const TIMED_HASH_DRAFT: u8 = 22;
    pub const TIMED_HASH_LISTPACK_DRAFT: u8 = 23;
    pub const TIMED_HASH: u8 = 24;
    pub const TIMED_HASH_LISTPACK: u8 = 25;
    pub const STREAM_4: u8 = 26;
    pub const STREAM_5: u8 = 27;
    pub const ARRAY: u8 = 28;
    pub const TEMPLATE_LISTPACK: u8 = 29;
    pub const TEMPLATE_LISTPACK_BY_ID: u8 = 30;
    pub const TEMPLATE_STRINGS: u8 = 31;
    pub const TEMPLATE_STRINGS_BY_ID: u8 = 32;
}
