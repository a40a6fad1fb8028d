//! The hash commands.

use super::prelude::*;

pub const FAMILY: Family = Family { group: Group::Hash, commands: &[] };
