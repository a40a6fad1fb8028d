//! The stream commands.

use super::prelude::*;

pub const FAMILY: Family = Family { group: Group::Stream, commands: &[] };
