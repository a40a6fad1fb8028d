//! The libraries of functions, in the Lua state that they share.
//!
//! Invariant: `by_name` and the declarations hold exactly the functions of `libraries`. A
//! change that fails changes none of them.

use super::api::{self, Use};
use super::flags;
use super::interpreter::{self, Connection, Inputs, Interpreter};
use super::register::{Function, Registrar};
use super::sandbox;
use super::vm::{Failure, Pin, Raise, Stack};
use super::{Declarations, ScriptError};
use hashbrown::{HashMap, HashSet};
use shardwell_resp::Reply;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A function and its name as registered.
pub type Named = Arc<(Vec<u8>, Function)>;

/// By name.
type Libraries = BTreeMap<Vec<u8>, Library>;

pub struct Library {
    pub source: Vec<u8>,
    pub functions: Vec<Named>,
}

impl Library {
    /// The names of its functions, in lower case.
    fn keys(&self) -> impl Iterator<Item = Vec<u8>> {
        self.functions.iter().map(|named| named.0.to_ascii_lowercase())
    }
}

pub struct Functions {
    interpreter: Interpreter,
    /// The only globals that the body of a library sees.
    loading_globals: Pin,
    globals_are_switched: bool,
    libraries: Libraries,
    /// By name in lower case.
    by_name: HashMap<Vec<u8>, Named>,
}

impl Default for Functions {
    fn default() -> Self {
        let mut interpreter = Interpreter::new(Use::Function, interpreter::MEMORY_LIMIT_BYTES);
        let loading_globals = interpreter.vm.with_stack(|lua| {
            let globals = lua.push_table(0, 2)?;
            api::install(lua, globals, Use::Library)?;
            sandbox::refuse_missing_fields(lua, globals)?;
            lua.pin()
        });
        let loading_globals = loading_globals.expect("one table fits in the memory limit");
        Self {
            interpreter,
            loading_globals,
            globals_are_switched: false,
            libraries: BTreeMap::new(),
            by_name: HashMap::new(),
        }
    }
}

impl Functions {
    pub fn libraries(&self) -> &Libraries {
        &self.libraries
    }

    pub fn used_bytes(&self) -> usize {
        self.interpreter.vm.used_bytes()
    }

    pub fn find(&self, name: &[u8]) -> Option<Named> {
        self.by_name.get(name).or_else(|| self.by_name.get(&name.to_ascii_lowercase())).cloned()
    }

    /// Runs the bodies of libraries, and checks that all of them can be installed.
    pub fn compile(
        &mut self,
        sources: &[Vec<u8>],
        replace: bool,
        is_overdue: &mut dyn FnMut() -> bool,
    ) -> Result<Libraries, ScriptError> {
        let mut new = BTreeMap::new();
        let checked = sources.iter().try_for_each(|source| {
            let (name, code) = flags::parse_library(source)?;
            if new.contains_key(&name) || !replace && self.libraries.contains_key(&name) {
                return Err(ScriptError::about("Library ", &name, " already exists"));
            }
            let functions = self.run_body(code, is_overdue)?;
            new.insert(name, Library { source: source.clone(), functions });
            Ok(())
        });
        if let Err(error) = checked.and_then(|()| self.check_function_names(&new)) {
            new.into_values().for_each(|library| self.release(library.functions));
            return Err(error);
        }
        Ok(new)
    }

    pub fn install(&mut self, new: Libraries, declarations: &Declarations) {
        for name in new.keys() {
            self.delete(name, declarations);
        }
        for library in new.values() {
            self.by_name.extend(library.keys().zip(library.functions.iter().cloned()));
            declarations.add_library(
                library.keys().zip(library.functions.iter().map(|named| named.1.flags)),
            );
        }
        self.libraries.extend(new);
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

    fn run_body(
        &mut self,
        code: &[u8],
        is_overdue: &mut dyn FnMut() -> bool,
    ) -> Result<Vec<Named>, ScriptError> {
        let mut registrar = Registrar { functions: BTreeMap::new(), held_bytes: 0, is_overdue };
        self.globals_are_switched = true;
        let ran = self.interpreter.vm.with_stack(|lua| {
            let loading = lua.push_pinned(&self.loading_globals)?;
            interpreter::compile(lua, code, c"@user_function", "Error compiling function: ")?;
            sandbox::switch_globals(lua, loading)?;
            let error = match lua.run(loading + 1, &mut registrar) {
                Ok(()) => return Ok(()),
                Err(Failure::Raised(_)) => ScriptError::raised(lua)?,
                Err(Failure::Stopped(_)) => "FUNCTION LOAD timeout".into(),
                Err(Failure::Memory) => Raise::Memory.into(),
            };
            Err(ScriptError::about("Error registering functions: ", &error.text, ""))
        });
        let functions = Vec::from_iter(registrar.functions.into_iter().map(Arc::new));
        match ran {
            Ok(()) if functions.is_empty() => Err("No functions registered".into()),
            Ok(()) => Ok(functions),
            Err(error) => {
                self.release(functions);
                Err(error)
            }
        }
    }

    /// Says whether there was such a library.
    pub fn delete(&mut self, name: &[u8], declarations: &Declarations) -> bool {
        let Some(library) = self.libraries.remove(name) else { return false };
        for key in library.keys() {
            self.by_name.remove(&key);
        }
        declarations.remove_library(library.keys());
        self.release(library.functions);
        true
    }

    fn release(&mut self, functions: Vec<Named>) {
        let functions = functions.into_iter().filter_map(Arc::into_inner);
        self.interpreter.vm.with_stack(|lua| {
            functions.for_each(|(_, function)| lua.unpin(function.callback));
        });
    }

    pub fn run(
        &mut self,
        (name, function): &(Vec<u8>, Function),
        inputs: &Inputs,
        caller: &mut impl Connection,
        reply: &mut Reply,
    ) -> Result<(), ScriptError> {
        let prepare = |lua: &mut Stack| {
            if self.globals_are_switched {
                let usual = lua.push_pinned(&self.interpreter.globals)?;
                sandbox::switch_globals(lua, usual)?;
                self.globals_are_switched = false;
            }
            let callback = lua.push_pinned(&function.callback)?;
            inputs.push(lua)?;
            Ok(callback)
        };
        self.interpreter.vm.with_stack(|lua| interpreter::run(lua, prepare, name, caller, reply))
    }
}
