//! The dict type.
