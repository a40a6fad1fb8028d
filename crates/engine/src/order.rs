//! Puts the commands of all threads into one order, and runs them in it.
//!
//! Invariant: every shard sees batches in the order of their stamps. So each batch takes effect at
//! one instant, though its parts run on different threads at different times.
//!
//! A [`Worker`] plans requests into a [`Batch`], stamps it, and runs each part at its turn in its
//! shard's queue. After a short wait for that, it leaves them to whichever thread finds them due.
//! No worker waits for a lock on a shard.

mod batch;
mod blocking_worker;
mod driver;
mod engine;
mod footprint;
mod gate;
mod local_turns;
mod offers;
mod ops;
mod pushes;
mod replies;
mod route;
mod run;
mod schedule;
mod sequencer;
mod session;
mod shard_set;
mod standalone;
mod sync;
mod turn_queue;
mod worker;

pub use batch::{Batch, Reach, Task};
pub use blocking_worker::{BlockingWorker, Progress};
pub use engine::Engine;
pub use session::Session;
pub use shard_set::ShardSet;
pub use standalone::{ManualClock, Standalone};
pub use worker::{Planned, Planning, Stop, Worker};
