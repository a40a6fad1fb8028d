//! Lua scripts and functions.
//!
//! Invariant: a script is atomic and may use any key. One that is *confined*, proved to keep to its
//! `KEYS`, holds only their shards; any other holds every shard and the globals. It reaches data
//! only by running ordinary commands, whose effects are logged as usual.
//!
//! From the bottom up: `vm` drives Lua; `sandbox`, `libraries` and `api` furnish it; `confinement`
//! examines bytecode; `cache` and `functions` hold the code; `runner` is a thread's interpreter; and
//! `session` joins a running script to the keyspace.

mod api;
mod arguments;
mod busy;
mod bytecode;
mod cache;
mod common;
mod confinement;
mod convert;
mod declarations;
mod declared_keys;
mod error;
mod flags;
mod functions;
mod interpreter;
mod libraries;
mod register;
mod runner;
mod sandbox;
mod seal;
mod session;
#[cfg(test)]
mod tests;
mod vm;

pub(crate) use api::parse_digest;
pub(crate) use cache::Name;
pub(crate) use confinement::Verdict;
pub(crate) use flags::parse_library;
pub(crate) use functions::{Library, Policy};
pub(crate) use interpreter::Inputs;
pub(crate) use session::Invocation;

use crate::data::args::Args;
use crate::data::error::{Error, Result};
use crate::exec::command::Command;
use crate::exec::executor::Executor;
use crate::exec::host::Clock;
use crate::exec::table::CommandTable;
use api::Digest;
use busy::Busy;
use cache::Cache;
use common::CommonState;
use declarations::Declarations;
use error::ScriptError;
use functions::{Callable, Functions};
use parking_lot::{Mutex, MutexGuard};
use runner::Runner;
use session::{Buffers, Program};
use shardwell_resp::Reply;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use thread_local::ThreadLocal;

pub(crate) const NO_SCRIPT: Error = Error::fixed("NOSCRIPT No matching script. Please use EVAL.");

/// An engine's scripts and functions.
pub struct Scripts {
    commands: &'static CommandTable,
    pub busy: Busy,
    pub(crate) declarations: Declarations,
    /// All libraries, in the interpreter that runs the functions which are not confined. Only a
    /// command or task that holds the globals takes this lock.
    functions: Mutex<Functions>,
    function_bytes: AtomicUsize,
    of_scripts: CommonState,
    of_functions: CommonState,
    threads: ThreadLocal<PerThread>,
}

#[derive(Default)]
#[repr(align(128))]
struct PerThread {
    /// Other threads take this lock only in a barrier.
    interpreters: Mutex<Interpreters>,
    script_bytes: AtomicUsize,
    function_bytes: AtomicUsize,
}

#[derive(Default)]
struct Interpreters {
    scripts: Option<Runner>,
    /// Copies of the libraries whose confined functions the thread has run.
    functions: Functions,
    buffers: Buffers,
    lower_case_name: Vec<u8>,
}

/// What INFO reports.
pub struct ScriptStats {
    pub cached_scripts: usize,
    pub evicted_scripts: u64,
    pub libraries: usize,
    pub functions: usize,
    pub script_vm_bytes: usize,
    pub function_vm_bytes: usize,
}

impl Scripts {
    pub(crate) fn new(commands: &'static CommandTable) -> Self {
        let generator = Arc::new(AtomicU64::new(fastrand::u64(..)));
        Self {
            commands,
            busy: Busy::default(),
            declarations: Declarations::default(),
            functions: Mutex::default(),
            function_bytes: 0.into(),
            of_scripts: CommonState::new(generator.clone()),
            of_functions: CommonState::new(generator),
            threads: ThreadLocal::new(),
        }
    }

    pub fn stats(&self) -> ScriptStats {
        let (cached_scripts, evicted_scripts) = self.cache().counts();
        let (libraries, functions) = self.declarations.counts();
        let sum = |bytes: fn(&PerThread) -> &AtomicUsize| -> usize {
            self.threads.iter().map(|thread| bytes(thread).load(Relaxed)).sum()
        };
        ScriptStats {
            cached_scripts,
            evicted_scripts,
            libraries,
            functions,
            script_vm_bytes: sum(|thread| &thread.script_bytes),
            function_vm_bytes: sum(|thread| &thread.function_bytes)
                + self.function_bytes.load(Relaxed),
        }
    }

    pub fn reset_stats(&self) {
        self.cache().reset_stats();
    }

    /// Whether a call that is being planned needs only the shards of its keys. Ask once.
    #[inline]
    pub fn is_confined(&self, command: &Command, args: &Args) -> bool {
        self.declarations.is_confined(command, &args[1])
    }

    #[inline]
    pub(crate) fn cache(&self) -> &Cache {
        &self.declarations.cache
    }
}

/// Scripts.
impl Scripts {
    #[inline]
    fn with_runner<T>(&self, work: impl FnOnce(&mut Runner, &mut Buffers) -> T) -> T {
        let thread = self.threads.get_or_default();
        let Interpreters { scripts, buffers, .. } = &mut *thread.interpreters.lock();
        let runner = scripts.get_or_insert_with(|| Runner::new(self.of_scripts.clone()));
        let result = work(runner, buffers);
        thread.script_bytes.store(runner.used_bytes(), Relaxed);
        result
    }

    /// Caches a script until the next flush.
    pub(crate) fn load_script(&self, source: &[u8]) -> Result<Digest> {
        let (name, digest) = (Name::Source(source), api::digest(source));
        while !self.cache().keep(&digest) {
            self.with_runner(|runner, _| {
                runner.find(name, self.cache(), self.commands, true).map(drop)
            })?;
        }
        Ok(digest)
    }

    pub(crate) fn run_script(
        &self,
        db: &mut Executor,
        name: Name,
        call: &Invocation,
        reply: &mut Reply,
    ) -> Result<()> {
        self.with_runner(|runner, buffers| {
            let compiled =
                runner.find(name, self.cache(), self.commands, false)?.ok_or(NO_SCRIPT)?;
            let script = compiled.script;
            self.cache().note_use(script);
            let program = Program {
                flags: script.flags,
                function: None,
                is_confined: script.verdict.is_ok(),
            };
            session::run(db, (&self.busy, buffers), call, program, |session| {
                compiled.run(&call.inputs, session, reply)
            })
        })
    }

    /// Only in a barrier.
    pub(crate) fn flush_scripts(&self, db: &mut Executor) {
        db.dispose(Box::new(self.declarations.flush_scripts()));
        self.of_scripts.reset_json_settings();
        for thread in &self.threads {
            db.dispose(Box::new(thread.interpreters.lock().scripts.take()));
            thread.script_bytes.store(0, Relaxed);
        }
    }
}

/// Functions. Libraries are read while holding the globals, and changed only in a barrier.
impl Scripts {
    pub(crate) fn functions(&self) -> MutexGuard<'_, Functions> {
        self.functions.lock()
    }

    /// The source of each library.
    pub fn libraries(&self) -> Vec<Vec<u8>> {
        self.functions().libraries().values().map(|library| library.source.to_vec()).collect()
    }

    /// Takes the libraries of a snapshot in place of the present ones. If one fails, nothing changes.
    pub fn replace_libraries(&self, sources: &[Vec<u8>]) -> Result<()> {
        self.load_libraries(sources, Policy::Flush, None)
    }

    /// Loads all of the libraries or none.
    pub(crate) fn load_libraries(
        &self,
        sources: &[Vec<u8>],
        policy: Policy,
        limit: Option<(&dyn Clock, u64)>,
    ) -> Result<()> {
        let deadline = limit.map(|(clock, nanos)| (clock, clock.nanos() + nanos));
        let is_overdue = &mut || deadline.is_some_and(|(clock, deadline)| clock.nanos() > deadline);
        let (mut functions, environment) = (self.functions(), (&self.of_functions, self.commands));
        functions.load(sources, policy, environment, &self.declarations, is_overdue)?;
        if policy == Policy::Flush {
            self.of_functions.reset_json_settings();
        }
        self.function_bytes.store(functions.used_bytes(), Relaxed);
        if policy != Policy::Append {
            self.drop_copies();
        }
        Ok(())
    }

    /// Says whether there was such a library.
    pub(crate) fn delete_library(&self, name: &[u8]) -> bool {
        let existed = self.functions().delete(name, &self.declarations);
        self.drop_copies();
        existed
    }

    fn drop_copies(&self) {
        for thread in &self.threads {
            thread.interpreters.lock().functions = Functions::default();
            thread.function_bytes.store(0, Relaxed);
        }
    }

    /// The invocation is asked for only once the function is found, as that error comes first.
    pub(crate) fn run_function<'a>(
        &self,
        db: &mut Executor,
        name: &[u8],
        call: impl FnOnce() -> Result<Invocation<'a>>,
        reply: &mut Reply,
    ) -> Result<()> {
        const NOT_FOUND: Error = Error::fixed("ERR Function not found");
        let thread = self.threads.get_or_default();
        let Interpreters { functions: copies, buffers, lower_case_name, .. } =
            &mut *thread.interpreters.lock();
        let name = flags::lower_case(name, lower_case_name);
        let run = |callable: Callable, bytes: &AtomicUsize| {
            let (call, (name, function)) = (call()?, callable.named);
            let is_confined = function.verdict.is_ok();
            let program =
                Program { flags: Some(function.flags), function: Some(name), is_confined };
            session::run(db, (&self.busy, buffers), &call, program, |session| {
                callable.run(&call.inputs, session, reply, bytes)
            })
        };
        if let Some(copy) = copies.find(name) {
            return run(copy, &thread.function_bytes);
        }
        match self.declarations.function(name).ok_or(NOT_FOUND)?.confined_source {
            Some(source) => {
                copies.copy(&source, (&self.of_functions, self.commands))?;
                run(copies.find(name).ok_or(NOT_FOUND)?, &thread.function_bytes)
            }
            None => run(self.functions().find(name).ok_or(NOT_FOUND)?, &self.function_bytes),
        }
    }
}
