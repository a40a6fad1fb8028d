//! The zset commands.

use super::prelude::*;

pub const FAMILY: Family = Family { group: Group::SortedSet, commands: &[] };
