//! What planning needs to know of a script or function: its flags, and whether it is confined.
//!
//! Invariant: code that is planned as confined is the code that runs. A script's digest fixes its
//! code, and functions change only in a barrier.

use super::api::parse_digest;
use super::cache::{Cache, Index, Name, Script};
use super::flags::{self, Flags};
use crate::data::args::Args;
use crate::exec::command::{Command, Flag, Group};
use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard, RwLock};
use std::sync::Arc;
use thread_local::ThreadLocal;

#[derive(Clone)]
pub struct Declaration {
    pub flags: Flags,
    /// If the function is confined, its library's source, which any interpreter may then load.
    pub confined_source: Option<Arc<[u8]>>,
}

#[derive(Default)]
pub struct Declarations {
    pub cache: Cache,
    /// Unlike the libraries, these can be read while a function runs.
    functions: RwLock<Functions>,
    /// Other threads take these locks only in a barrier.
    memos: ThreadLocal<Mutex<Memo>>,
}

#[derive(Default)]
struct Functions {
    libraries: usize,
    /// By name in lower case.
    by_name: HashMap<Vec<u8>, Declaration>,
}

/// What one thread has learnt, so that planning a call writes nothing shared.
#[derive(Default)]
#[repr(align(128))]
struct Memo {
    /// Each with the count of `new_sources` when an EVAL of it was last planned.
    scripts: Index<Option<u64>>,
    /// How many EVALs of scripts that were not cached have been planned.
    new_sources: u64,
    /// Their flags, and whether they are confined, by name in lower case.
    functions: HashMap<Vec<u8>, (Flags, bool)>,
    lower_case_name: Vec<u8>,
}

/// What the first argument of a call is.
enum Code {
    Source,
    Digest,
    Function,
}

impl Code {
    #[inline]
    fn of(command: &Command) -> Option<Self> {
        match command.name {
            "eval" | "eval_ro" => Some(Self::Source),
            "evalsha" | "evalsha_ro" => Some(Self::Digest),
            "fcall" | "fcall_ro" => Some(Self::Function),
            _ => None,
        }
    }
}

impl Declarations {
    /// Whether a call has a flag, counting those that follow from what its script declares. A
    /// script may yet be loaded before the call runs, so `session` checks again.
    pub fn call_has(&self, command: &Command, args: &Args, flag: Flag) -> bool {
        let depends = command.group == Group::Scripting
            && matches!(flag, Flag::Write | Flag::MayReplicate | Flag::DenyOom);
        match depends.then(|| self.flags(command, args.get(1)?)).flatten() {
            Some(flags) if flag == Flag::DenyOom => !flags.allows_oom(),
            Some(flags) => !flags.no_writes(),
            None => command.has(flag),
        }
    }

    fn flags(&self, command: &Command, code: &[u8]) -> Option<Flags> {
        match Code::of(command)? {
            Code::Source => flags::parse_script(code).ok()?.0,
            Code::Digest => {
                self.memo().script(&self.cache, Name::Digest(&parse_digest(code)?))?.0.flags
            }
            Code::Function => Some(self.memo().function(self, code)?.0),
        }
    }

    /// Code that is not known yet is not confined: an earlier command may be about to load it.
    pub(super) fn is_confined(&self, command: &Command, code: &[u8]) -> bool {
        let mut memo = self.memo();
        match Code::of(command) {
            Some(Code::Source) => {
                // A new script that was planned earlier may evict this one. Its EVAL would then add
                // it again, which must not race with the commands that follow.
                let new_sources = Some(memo.new_sources);
                let Some((script, seen)) = memo.script(&self.cache, Name::Source(code)) else {
                    memo.new_sources += 1;
                    return false;
                };
                std::mem::replace(seen, new_sources) == new_sources && script.verdict.is_ok()
            }
            Some(Code::Digest) => parse_digest(code).is_some_and(|digest| {
                let found = memo.script(&self.cache, Name::Digest(&digest));
                found.is_some_and(|(script, _)| script.verdict.is_ok())
            }),
            Some(Code::Function) => memo.function(self, code).is_some_and(|found| found.1),
            None => false,
        }
    }

    #[inline]
    fn memo(&self) -> MutexGuard<'_, Memo> {
        self.memos.get_or_default().lock()
    }

    /// Returns what there is to free.
    pub(super) fn flush_scripts(&self) -> impl Send + use<> {
        let known = self.memos.iter().map(|memo| std::mem::take(&mut memo.lock().scripts));
        (self.cache.flush(), Vec::from_iter(known))
    }

    pub(super) fn function(&self, lower_case_name: &[u8]) -> Option<Declaration> {
        self.functions.read().by_name.get(lower_case_name).cloned()
    }

    /// The number of libraries, and of functions.
    pub fn counts(&self) -> (usize, usize) {
        let functions = self.functions.read();
        (functions.libraries, functions.by_name.len())
    }

    pub(super) fn add_library(&self, declared: impl Iterator<Item = (Vec<u8>, Declaration)>) {
        let mut functions = self.functions.write();
        functions.libraries += 1;
        functions.by_name.extend(declared);
    }

    pub(super) fn remove_library(&self, names: impl Iterator<Item = Vec<u8>>) {
        self.remove_functions(|functions| {
            functions.libraries -= 1;
            names.for_each(|name| drop(functions.by_name.remove(&name)));
        });
    }

    pub(super) fn clear_functions(&self) {
        self.remove_functions(|functions| *functions = Functions::default());
    }

    fn remove_functions(&self, remove: impl FnOnce(&mut Functions)) {
        remove(&mut self.functions.write());
        self.memos.iter().for_each(|memo| memo.lock().functions = HashMap::new());
    }
}

impl Memo {
    #[inline]
    fn script(&mut self, cache: &Cache, name: Name) -> Option<(&Script, &mut Option<u64>)> {
        let position = match self.scripts.find(name) {
            Some(position) => position,
            None => self.scripts.insert(cache.get(&name.digest())?, None, drop),
        };
        Some(self.scripts.at(position))
    }

    fn function(&mut self, declarations: &Declarations, name: &[u8]) -> Option<(Flags, bool)> {
        let name = flags::lower_case(name, &mut self.lower_case_name);
        self.functions.get(name).copied().or_else(|| {
            let Declaration { flags, confined_source } = declarations.function(name)?;
            Some(*self.functions.entry(name.to_vec()).or_insert((flags, confined_source.is_some())))
        })
    }
}
