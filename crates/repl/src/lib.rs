//! Both sides of Redis replication as state machines.
