//! One thread's interpreter for scripts, which compiles each cached script when it first runs it.

use super::ScriptError;
use super::api::Use;
use super::cache::{Cache, Index, Name, Script};
use super::common::CommonState;
use super::confinement::{self, MAX_BYTECODE_BYTES};
use super::flags;
use super::interpreter::{self, Connection, InputGlobals, Inputs, Interpreter};
use super::vm::{Pin, Stack};
use crate::exec::table::CommandTable;
use shardwell_resp::Reply;

pub struct Runner {
    interpreter: Interpreter,
    inputs: InputGlobals,
    compiled: Index<Pin>,
}

/// A script that is ready to run.
pub struct Compiled<'a> {
    pub script: &'a Script,
    function: &'a Pin,
    interpreter: &'a mut Interpreter,
    inputs: &'a InputGlobals,
}

impl Runner {
    pub fn new(common: CommonState) -> Self {
        let mut interpreter = Interpreter::new(Use::Eval, interpreter::MEMORY_LIMIT_BYTES, common);
        let inputs = interpreter.vm.with_stack(InputGlobals::new);
        let inputs = inputs.expect("two values fit in the memory limit");
        Self { interpreter, inputs, compiled: Index::default() }
    }

    pub fn used_bytes(&self) -> usize {
        self.interpreter.vm.used_bytes()
    }

    /// A source that is not cached is added. Unless told to `keep` it, the cache may drop it later.
    #[inline]
    pub fn find(
        &mut self,
        name: Name,
        cache: &Cache,
        commands: &CommandTable,
        keep: bool,
    ) -> Result<Option<Compiled<'_>>, ScriptError> {
        let position = match self.compiled.find(name) {
            None => self.compile(name, cache, commands, keep)?,
            found => found,
        };
        Ok(position.map(|position| {
            let (script, function) = self.compiled.at(position);
            Compiled { script, function, interpreter: &mut self.interpreter, inputs: &self.inputs }
        }))
    }

    #[cold]
    fn compile(
        &mut self,
        name: Name,
        cache: &Cache,
        commands: &CommandTable,
        keep: bool,
    ) -> Result<Option<usize>, ScriptError> {
        let digest = name.digest();
        let cached = cache.get(&digest);
        let source = match (&cached, name) {
            (Some(script), _) => &script.source[..],
            (None, Name::Source(source)) => source,
            (None, Name::Digest(_)) => return Ok(None),
        };
        let (flags, code) = flags::parse_script(source)?;
        self.interpreter.vm.with_stack(|lua| {
            let complaint = "Error compiling script (new function): ";
            interpreter::compile(lua, code, c"@user_script", complaint)?;
            let bytecode = cached.is_none().then(|| lua.dump(MAX_BYTECODE_BYTES)).flatten();
            let function = lua.pin()?;
            let script = cached.clone().unwrap_or_else(|| {
                let verdict = confinement::of_script(bytecode.as_deref(), commands);
                cache.add(Script::new(digest, source, flags, verdict), keep)
            });
            Ok(Some(self.compiled.insert(script, function, |function| lua.unpin(function))))
        })
    }
}

impl Compiled<'_> {
    #[inline]
    pub fn run(
        self,
        inputs: &Inputs,
        caller: &mut impl Connection,
        reply: &mut Reply,
    ) -> Result<(), ScriptError> {
        let Interpreter { vm, globals } = self.interpreter;
        let prepare = |lua: &mut Stack| {
            self.inputs.set(lua, globals, inputs)?;
            lua.push_pinned(self.function)
        };
        vm.with_stack(|lua| interpreter::run(lua, prepare, &self.script.digest, caller, reply))
    }
}
