//! Lua scripts and functions.
