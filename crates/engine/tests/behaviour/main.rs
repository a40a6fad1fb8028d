//! Commands as a user sees them, without sockets or sleeps.

mod array;
mod bitmap;
mod cli;
mod cluster;
mod compression;
mod dump;
mod eviction;
mod expiry;
mod geo;
mod hash;
mod hyperloglog;
mod keys;
mod list;
mod pauses;
mod pubsub;
mod script;
mod set;
mod snapshot;
mod sort;
mod stream;
mod string;
mod transaction;
mod unlink_match;
mod zset;
