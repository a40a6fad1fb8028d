//! One database of one shard: a segmented hash table of entries, and the memory behind them.
//!
//! All of the engine's `unsafe` code is here, behind the safe interfaces of [`Table`] and [`Handle`].
#![allow(unsafe_code)]

mod entry;
mod expires;
mod handle;
mod prefetch;
mod segment;
mod slab;
mod table;

pub use entry::{ACCESS_BITS, Entry, Marks};
pub use handle::{Buffer, Form, Handle};
pub use table::{BURST_KEYS, Hint, Place, Table, search_ahead};
