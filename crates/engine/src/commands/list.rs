//! The list commands.

use super::prelude::*;

pub const FAMILY: Family = Family { group: Group::List, commands: &[] };
