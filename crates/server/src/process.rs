//! The process as a whole: its arguments, its start, its signals and its end.

mod housekeeping;
pub mod launch;
mod shutdown;
mod wiring;

pub use wiring::serve;
