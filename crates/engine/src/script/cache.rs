//! The scripts that EVAL and SCRIPT LOAD have compiled, in the Lua state that they share.

use super::ScriptError;
use super::api::{Digest, Use};
use super::flags::{self, Flags};
use super::interpreter::{self, Connection, Inputs, Interpreter};
use super::vm::{Pin, Stack};
use hashbrown::HashMap;
use shardwell_resp::Reply;
use std::collections::BTreeMap;

/// How many scripts are kept that came only through EVAL, which applications often build anew.
const MAX_EVICTABLE: usize = 500;

struct Script {
    function: Pin,
    flags: Option<Flags>,
    last_used: u64,
    /// Its key in `evictable`, unless SCRIPT LOAD has asked for it.
    queued_at: Option<u64>,
}

pub struct Cache {
    interpreter: Interpreter,
    scripts: HashMap<Digest, Script>,
    /// By a time of use that is brought up to date only when it comes first.
    evictable: BTreeMap<u64, Digest>,
    uses: u64,
}

impl Default for Cache {
    fn default() -> Self {
        let interpreter = Interpreter::new(Use::Eval, interpreter::MEMORY_LIMIT_BYTES);
        Self { interpreter, scripts: HashMap::new(), evictable: BTreeMap::new(), uses: 0 }
    }
}

impl Cache {
    pub fn len(&self) -> usize {
        self.scripts.len()
    }

    pub fn used_bytes(&self) -> usize {
        self.interpreter.vm.used_bytes()
    }

    /// The flags of a script that is here, which has none without a `#!` line.
    pub fn flags(&self, digest: &Digest) -> Option<Option<Flags>> {
        self.scripts.get(digest).map(|script| script.flags)
    }

    /// Says whether a script is here. If so, `keep` makes it stay.
    pub fn refresh(&mut self, digest: &Digest, keep: bool) -> bool {
        let Some(script) = self.scripts.get_mut(digest) else { return false };
        if let Some(queued_at) = script.queued_at.take_if(|_| keep) {
            self.evictable.remove(&queued_at);
        }
        true
    }

    /// Compiles a script that is not here, and returns its flags.
    pub fn add(
        &mut self,
        digest: Digest,
        source: &[u8],
        keep: bool,
    ) -> Result<Option<Flags>, ScriptError> {
        let (flags, code) = flags::parse_script(source)?;
        let function = self.interpreter.vm.with_stack(|lua| {
            interpreter::compile(
                lua,
                code,
                c"@user_script",
                "Error compiling script (new function): ",
            )?;
            Ok::<_, ScriptError>(lua.pin()?)
        })?;
        self.uses += 1;
        let queued_at = (!keep).then_some(self.uses);
        self.scripts.insert(digest, Script { function, flags, last_used: self.uses, queued_at });
        self.evictable.extend(queued_at.map(|time| (time, digest)));
        Ok(flags)
    }

    /// Drops the least recently used script, if there are too many.
    pub fn evict(&mut self) -> Option<Digest> {
        while self.evictable.len() > MAX_EVICTABLE {
            let (queued_at, digest) = self.evictable.pop_first()?;
            let script = self.scripts.get_mut(&digest)?;
            if script.last_used == queued_at {
                let script = self.scripts.remove(&digest)?;
                self.interpreter.vm.with_stack(|lua| lua.unpin(script.function));
                return Some(digest);
            }
            script.queued_at = Some(script.last_used);
            self.evictable.insert(script.last_used, digest);
        }
        None
    }

    /// Runs a script that is here.
    pub fn run(
        &mut self,
        digest: &Digest,
        inputs: &Inputs,
        caller: &mut impl Connection,
        reply: &mut Reply,
    ) -> Result<(), ScriptError> {
        let script = self.scripts.get_mut(digest).expect("the caller has asked for its flags");
        self.uses += 1;
        script.last_used = self.uses;
        let Interpreter { vm, globals } = &mut self.interpreter;
        let prepare = |lua: &mut Stack| {
            let globals = lua.push_pinned(globals)?;
            inputs.push(lua)?;
            lua.set_field(globals, "ARGV")?;
            lua.set_field(globals, "KEYS")?;
            lua.push_pinned(&script.function)
        };
        vm.with_stack(|lua| interpreter::run(lua, prepare, digest, caller, reply))
    }
}
