//! The script commands.

use super::prelude::*;

pub const FAMILY: Family = Family { group: Group::Scripting, commands: &[] };
