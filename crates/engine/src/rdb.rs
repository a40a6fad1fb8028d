//! The RDB encoding of values.
