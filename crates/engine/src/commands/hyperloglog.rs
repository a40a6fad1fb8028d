//! The hyperloglog commands.

use super::prelude::*;

pub const FAMILY: Family = Family { group: Group::HyperLogLog, commands: &[] };
