//! Checks each command of a confined script as it runs.
//!
//! Invariant: such a script reaches no key that its call did not declare, even if the analysis was
//! wrong. It gets an error instead, with any number of shards.

use super::confinement::keeps_to_its_keys;
use super::interpreter::Inputs;
use crate::data::args::Args;
use crate::data::error::{Error, Result};
use crate::exec::command::Command;
use hashbrown::HashSet;

/// Up to so many keys are searched one by one.
const FEW_KEYS: usize = 16;

pub struct DeclaredKeys<'a> {
    inputs: &'a Inputs<'a>,
    many: Option<HashSet<&'a [u8]>>,
}

impl<'a> DeclaredKeys<'a> {
    #[inline]
    pub fn of(inputs: &'a Inputs<'a>) -> Self {
        Self { inputs, many: (inputs.key_count > FEW_KEYS).then(|| inputs.keys().collect()) }
    }

    #[inline]
    pub fn check(&self, command: &Command, args: &Args) -> Result<()> {
        let mut is_within = keeps_to_its_keys(command);
        // If the arguments do not say where the keys are, the handler refuses them.
        command.find_keys(args, |at, _| is_within &= self.contains(&args[at]));
        is_within.then_some(()).ok_or(Error::fixed("ERR A confined script reached beyond its keys"))
    }

    fn contains(&self, key: &[u8]) -> bool {
        match &self.many {
            Some(keys) => keys.contains(key),
            None => self.inputs.keys().any(|declared| declared == key),
        }
    }
}
