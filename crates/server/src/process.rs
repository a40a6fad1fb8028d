//! The process as a whole: its arguments, its start, its signals and its end.

pub mod housekeeping;
pub mod launch;
pub mod shutdown;
