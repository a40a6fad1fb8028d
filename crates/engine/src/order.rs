//! Puts the commands of all threads into one order, and runs them in it.
//!
//! Invariant: every shard sees batches in the order of their stamps. So each batch takes effect at
//! one instant, though its parts run on different threads at different times.
//!
//! A [`Planner`] turns requests into a [`Batch`] and stamps it. The thread's [`Driver`] takes the
//! parts to their shards' queues, and runs each at its turn. After a short wait for that, it leaves
//! them to whichever thread finds them due. No thread ever blocks on another's batch.

mod batch;
mod driver;
pub(crate) mod engine;
mod gate;
mod local_turns;
mod planner;
mod replies;
mod route;
mod run;
mod sequencer;
mod session;
pub(crate) mod standalone;
mod turn_queue;

pub(crate) use batch::Context;
pub use batch::{Batch, Reach, Task};
pub use driver::Driver;
pub(crate) use gate::Gate;
pub(crate) use local_turns::AllLocalTurns;
pub use planner::{Planned, Planner, Planning, Stop};
pub(crate) use sequencer::{Sequencer, Stamp};
pub use session::Session;
pub use turn_queue::Turn;
pub(crate) use turn_queue::TurnQueues;
