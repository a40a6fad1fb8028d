//! The process as a whole: its arguments, its start, its signals and its end.

mod cores;
mod housekeeping;
pub mod launch;
pub mod ping;
mod shutdown;
mod wiring;

pub use wiring::serve;
