//! The bitmap commands.

use super::prelude::*;

pub const FAMILY: Family = Family { group: Group::Bitmap, commands: &[] };
