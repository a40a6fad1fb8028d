//! Lua scripts and functions.
#![allow(dead_code)]
mod api;
mod arguments;
mod cache;
mod convert;
mod error;
mod flags;
mod functions;
mod interpreter;
mod libraries;
mod register;
mod sandbox;
mod vm;

use error::ScriptError;

#[derive(Default)]
pub struct Scripts;
