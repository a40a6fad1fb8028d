//! The flags of scripts and functions, for threads that do not have the globals.
//!
//! The planner needs them to tell whether a call is a write, as under CLIENT PAUSE. They may change
//! before the call runs, so `session` checks again.

use super::api::{Digest, parse_digest};
use super::flags::{self, Flags};
use crate::data::args::Args;
use crate::exec::command::{Command, Flag, Group};
use hashbrown::HashMap;
use parking_lot::RwLock;

#[derive(Default)]
pub struct Declarations {
    /// Only the scripts that have a `#!` line.
    scripts: RwLock<HashMap<Digest, Flags>>,
    functions: RwLock<Functions>,
}

#[derive(Default)]
struct Functions {
    libraries: usize,
    /// By name in lower case.
    flags: HashMap<Vec<u8>, Flags>,
}

impl Declarations {
    /// Whether a call has a flag, counting those that follow from what its script declares.
    pub fn call_has(&self, command: &Command, args: &Args, flag: Flag) -> bool {
        let depends = command.group == Group::Scripting
            && matches!(flag, Flag::Write | Flag::MayReplicate | Flag::DenyOom);
        match depends.then(|| self.of(command, args)).flatten() {
            Some(flags) if flag == Flag::DenyOom => !flags.allows_oom(),
            Some(flags) => !flags.no_writes(),
            None => command.has(flag),
        }
    }

    fn of(&self, command: &Command, args: &Args) -> Option<Flags> {
        match command.name.trim_end_matches("_ro") {
            "eval" => flags::parse_script(&args[1]).ok()?.0,
            "evalsha" => self.scripts.read().get(&parse_digest(&args[1])?).copied(),
            "fcall" => self.functions.read().flags.get(&args[1].to_ascii_lowercase()).copied(),
            _ => None,
        }
    }

    /// The number of libraries, and of functions.
    pub fn counts(&self) -> (usize, usize) {
        let functions = self.functions.read();
        (functions.libraries, functions.flags.len())
    }

    pub(super) fn set_script(&self, digest: Digest, flags: Option<Flags>) {
        match flags {
            Some(flags) => self.scripts.write().insert(digest, flags),
            None => self.scripts.write().remove(&digest),
        };
    }

    pub(super) fn clear_scripts(&self) {
        *self.scripts.write() = HashMap::new();
    }

    pub(super) fn add_library(&self, flags: impl Iterator<Item = (Vec<u8>, Flags)>) {
        let mut functions = self.functions.write();
        functions.libraries += 1;
        functions.flags.extend(flags);
    }

    pub(super) fn remove_library(&self, names: impl Iterator<Item = Vec<u8>>) {
        let mut functions = self.functions.write();
        functions.libraries -= 1;
        for name in names {
            functions.flags.remove(&name);
        }
    }

    pub(super) fn clear_functions(&self) {
        *self.functions.write() = Functions::default();
    }
}
