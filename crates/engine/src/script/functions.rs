//! Libraries of functions, in the Lua state that they share.
//!
//! Invariant: `by_name` and the declarations hold exactly the functions of `libraries`. A change
//! that fails changes none of them. A thread's copies are only in `by_name`.

use super::ScriptError;
use super::api::{self, Use};
use super::common::CommonState;
use super::confinement::{self, MAX_BYTECODE_BYTES};
use super::declarations::{Declaration, Declarations};
use super::flags;
use super::interpreter::{self, Connection, Inputs, Interpreter};
use super::register::{Function, Registrar};
use super::sandbox;
use super::vm::{Failure, Pin, Raise, Stack};
use crate::exec::table::CommandTable;
use hashbrown::{HashMap, HashSet};
use shardwell_resp::Reply;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A function and its name as registered.
type Named = Arc<(Vec<u8>, Function)>;

/// By name.
type Libraries = BTreeMap<Vec<u8>, Library>;

/// What it takes to load a library.
type Environment<'a> = (&'a CommonState, &'a CommandTable);

/// What loading libraries does about those that are there.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    /// Fails if one has the same name.
    Append,
    /// Replaces those of the same names.
    Replace,
    /// Replaces them all.
    Flush,
}

pub struct Library {
    pub source: Arc<[u8]>,
    pub functions: Vec<Named>,
}

impl Library {
    /// The names of its functions, in lower case.
    fn keys(&self) -> impl Iterator<Item = Vec<u8>> {
        self.functions.iter().map(|named| named.0.to_ascii_lowercase())
    }

    fn declarations(&self) -> impl Iterator<Item = Declaration> {
        self.functions.iter().map(|named| Declaration {
            flags: named.1.flags,
            confined_source: named.1.verdict.is_ok().then(|| self.source.clone()),
        })
    }
}

#[derive(Default)]
pub struct Functions {
    /// Made for the first library.
    state: Option<State>,
    libraries: Libraries,
    /// By name in lower case.
    by_name: HashMap<Vec<u8>, Named>,
}

impl Functions {
    pub fn libraries(&self) -> &Libraries {
        &self.libraries
    }

    pub fn used_bytes(&self) -> usize {
        self.state.as_ref().map_or(0, |state| state.interpreter.vm.used_bytes())
    }

    #[inline]
    pub fn find(&mut self, lower_case_name: &[u8]) -> Option<Callable<'_>> {
        Some(Callable { named: self.by_name.get(lower_case_name)?, state: self.state.as_mut()? })
    }

    /// Loads all of the libraries or none.
    pub(super) fn load(
        &mut self,
        sources: &[Vec<u8>],
        policy: Policy,
        environment: Environment,
        declarations: &Declarations,
        is_overdue: &mut dyn FnMut() -> bool,
    ) -> Result<(), ScriptError> {
        let mut empty = (policy == Policy::Flush).then(Self::default);
        let target = empty.as_mut().unwrap_or(self);
        let new = target.compile(sources, policy == Policy::Replace, environment, is_overdue)?;
        if let Some(empty) = empty {
            *self = empty;
            declarations.clear_functions();
        }
        for name in new.keys() {
            self.delete(name, declarations);
        }
        for (name, library) in new {
            self.by_name.extend(library.keys().zip(library.functions.iter().cloned()));
            declarations.add_library(library.keys().zip(library.declarations()));
            self.libraries.insert(name, library);
        }
        Ok(())
    }

    /// Loads a library that keeps no state, and that was accepted elsewhere.
    pub(super) fn copy(
        &mut self,
        source: &[u8],
        environment: Environment,
    ) -> Result<(), ScriptError> {
        let (_, code) = flags::parse_library(source)?;
        let functions = self.state(environment).run_body(code, environment.1, None)?;
        self.by_name
            .extend(functions.into_iter().map(|named| (named.0.to_ascii_lowercase(), named)));
        Ok(())
    }

    fn state(&mut self, (common, _): Environment) -> &mut State {
        self.state.get_or_insert_with(|| State::new(common.clone()))
    }

    /// Runs the bodies of libraries, and checks that all of them can be installed.
    fn compile(
        &mut self,
        sources: &[Vec<u8>],
        replace: bool,
        environment: Environment,
        is_overdue: &mut dyn FnMut() -> bool,
    ) -> Result<Libraries, ScriptError> {
        let mut new = BTreeMap::new();
        let checked = sources.iter().try_for_each(|source| {
            let (name, code) = flags::parse_library(source)?;
            if new.contains_key(&name) || !replace && self.libraries.contains_key(&name) {
                return Err(ScriptError::about("Library ", &name, " already exists"));
            }
            let functions =
                self.state(environment).run_body(code, environment.1, Some(is_overdue))?;
            new.insert(name, Library { source: source[..].into(), functions });
            Ok(())
        });
        if let Err(error) = checked.and_then(|()| self.check_function_names(&new)) {
            new.into_values().for_each(|library| self.release(library));
            return Err(error);
        }
        Ok(new)
    }

    fn check_function_names(&self, new: &Libraries) -> Result<(), ScriptError> {
        let replaced = new.keys().filter_map(|name| self.libraries.get(name));
        let freed: HashSet<_> = replaced.flat_map(Library::keys).collect();
        let mut taken = HashSet::new();
        for library in new.values() {
            let keys = Vec::from_iter(library.keys());
            for (key, named) in keys.iter().zip(&library.functions) {
                if taken.contains(key) || self.by_name.contains_key(key) && !freed.contains(key) {
                    return Err(ScriptError::about("Function ", &named.0, " already exists"));
                }
            }
            taken.extend(keys);
        }
        Ok(())
    }

    /// Says whether there was such a library.
    pub(super) fn delete(&mut self, name: &[u8], declarations: &Declarations) -> bool {
        let Some(library) = self.libraries.remove(name) else { return false };
        for key in library.keys() {
            self.by_name.remove(&key);
        }
        declarations.remove_library(library.keys());
        self.release(library);
        true
    }

    fn release(&mut self, library: Library) {
        if let Some(state) = &mut self.state {
            state.release(library.functions.into_iter().filter_map(Arc::into_inner));
        }
    }
}

struct State {
    interpreter: Interpreter,
    /// The only globals that the body of a library sees.
    loading_globals: Pin,
    globals_are_switched: bool,
}

impl State {
    fn new(common: CommonState) -> Self {
        let mut interpreter =
            Interpreter::new(Use::Function, interpreter::MEMORY_LIMIT_BYTES, common);
        let loading_globals = interpreter.vm.with_stack(|lua| {
            let globals = lua.push_table(0, 2)?;
            api::install(lua, globals, Use::Library)?;
            sandbox::refuse_missing_fields(lua, globals)?;
            lua.pin()
        });
        let loading_globals = loading_globals.expect("one table fits in the memory limit");
        Self { interpreter, loading_globals, globals_are_switched: false }
    }

    /// Without `is_overdue`, it makes a copy.
    fn run_body(
        &mut self,
        code: &[u8],
        commands: &CommandTable,
        is_overdue: Option<&mut (dyn FnMut() -> bool + '_)>,
    ) -> Result<Vec<Named>, ScriptError> {
        let is_overdue = is_overdue.map(|is_overdue| is_overdue as _);
        let mut registrar = Registrar { functions: BTreeMap::new(), held_bytes: 0, is_overdue };
        self.globals_are_switched = true;
        let ran = self.interpreter.vm.with_stack(|lua| {
            let loading = lua.push_pinned(&self.loading_globals)?;
            interpreter::compile(lua, code, c"@user_function", "Error compiling function: ")?;
            let bytecode = lua.dump(MAX_BYTECODE_BYTES);
            sandbox::switch_globals(lua, loading)?;
            let error = match lua.run(loading + 1, &mut registrar) {
                Ok(()) => return Ok(bytecode),
                Err(Failure::Raised(_)) => ScriptError::raised(lua)?,
                Err(Failure::Stopped(_)) => "FUNCTION LOAD timeout".into(),
                Err(Failure::Memory) => Raise::Memory.into(),
            };
            Err(ScriptError::about("Error registering functions: ", &error.text, ""))
        });
        let mut functions = registrar.functions;
        match ran {
            Ok(_) if functions.is_empty() => Err("No functions registered".into()),
            Ok(bytecode) => {
                let names = Vec::from_iter(functions.keys().map(Vec::as_slice));
                let verdicts = confinement::of_library(bytecode.as_deref(), commands, &names);
                functions.values_mut().zip(verdicts).for_each(|(function, v)| function.verdict = v);
                Ok(functions.into_iter().map(Arc::new).collect())
            }
            Err(error) => {
                self.release(functions.into_iter());
                Err(error)
            }
        }
    }

    fn release(&mut self, functions: impl Iterator<Item = (Vec<u8>, Function)>) {
        self.interpreter.vm.with_stack(|lua| {
            functions.for_each(|(_, function)| lua.unpin(function.callback));
        });
    }
}

/// A function that is ready to run.
pub struct Callable<'a> {
    pub named: &'a (Vec<u8>, Function),
    state: &'a mut State,
}

impl Callable<'_> {
    /// Afterwards `used_bytes` has the size of the Lua state.
    pub(super) fn run(
        self,
        inputs: &Inputs,
        caller: &mut impl Connection,
        reply: &mut Reply,
        used_bytes: &AtomicUsize,
    ) -> Result<(), ScriptError> {
        let ((name, function), state) = (self.named, self.state);
        let Interpreter { vm, globals } = &mut state.interpreter;
        let prepare = |lua: &mut Stack| {
            if state.globals_are_switched {
                let usual = lua.push_pinned(globals)?;
                sandbox::switch_globals(lua, usual)?;
                state.globals_are_switched = false;
            }
            let callback = lua.push_pinned(&function.callback)?;
            inputs.push(lua)?;
            Ok(callback)
        };
        let result = vm.with_stack(|lua| interpreter::run(lua, prepare, name, caller, reply));
        used_bytes.store(vm.used_bytes(), Relaxed);
        result
    }
}
