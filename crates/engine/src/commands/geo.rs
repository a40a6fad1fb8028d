//! The geo commands.

use super::prelude::*;

pub const FAMILY: Family = Family { group: Group::Geo, commands: &[] };
