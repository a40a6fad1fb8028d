//! Puts the commands of all threads into one order, and runs them in it.
//!
//! Invariant: every shard sees batches in the order of their stamps. So each batch takes effect at
//! one instant, though its parts run on different threads at different times.
//!
//! A [`Planner`] turns requests into a [`Batch`] and stamps it. The thread's [`Driver`] takes the
//! parts to their shards' stations, and runs each at its turn. After a short wait for that, it leaves
//! them to whichever thread finds them due. No thread ever blocks on another's batch.

mod batch;
mod driver;
mod gate;
mod planner;
mod pocket;
mod replies;
mod route;
mod run;
mod sequencer;
mod session;
mod station;

pub(crate) use batch::Context;
pub use batch::{Batch, Reach, Task};
pub use driver::Driver;
pub(crate) use gate::Gate;
pub use planner::{Planned, Planner, Planning, Stop};
pub(crate) use pocket::Pockets;
pub(crate) use sequencer::{Sequencer, Stamp};
pub use session::Session;
pub use station::Parcel;
pub(crate) use station::Stations;
