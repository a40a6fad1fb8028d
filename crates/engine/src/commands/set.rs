//! The set commands.

use super::prelude::*;

pub const FAMILY: Family = Family { group: Group::Set, commands: &[] };
