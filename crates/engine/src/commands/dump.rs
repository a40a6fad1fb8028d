//! The dump commands.

use super::prelude::*;

pub const FAMILY: Family = Family { group: Group::Generic, commands: &[] };
