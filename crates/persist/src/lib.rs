//! Snapshot and append-only files, and recovery from them.
