//! One database of one shard: a segmented hash table of entries, and the memory behind them.
//!
//! Entries are raw bytes in cells, so this module has `unsafe` code, behind the safe interface of
//! [`Table`]. The engine has it in two more places: [`handle`](super::handle), and Lua's C interface.
#![allow(unsafe_code)]

mod entry;
mod expires;
mod pool;
mod prefetch;
mod segment;
mod sizes;
mod slab;
mod slot_index;
mod table;

pub use entry::{ACCESS_BITS, Entry, Marks};
pub use sizes::{Footprint, Sizes};
pub use table::{BURST_KEYS, Hint, Place, Table, search_ahead};
