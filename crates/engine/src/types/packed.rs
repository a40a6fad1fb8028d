//! The packed type.
