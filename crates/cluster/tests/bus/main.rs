//! Whole clusters of real nodes, on a simulated network, disk and clock.

mod formats;
mod scenarios;
mod seeded;
mod world;
