//! Lua scripts and functions.
//!
//! Invariant: a script runs with every shard and the globals, so it is atomic and may use any key. It
//! reaches data only by running ordinary commands, whose effects are logged as usual.
//!
//! From the bottom up: `vm` drives Lua, `sandbox`, `libraries` and `api` furnish it, `cache` and
//! `functions` hold compiled code, and `session` joins a running script to the keyspace.

mod api;
mod arguments;
mod busy;
mod cache;
mod convert;
mod declarations;
mod error;
mod flags;
mod functions;
mod interpreter;
mod libraries;
mod register;
mod sandbox;
mod session;
#[cfg(test)]
mod tests;
mod vm;

pub(crate) use api::{Digest, parse_digest};
pub use busy::BusyScript;
pub(crate) use flags::parse_library;
pub(crate) use functions::Library;
pub(crate) use interpreter::Inputs;
pub(crate) use session::Invocation;

use crate::data::error::{Error, Result};
use crate::exec::executor::Executor;
use crate::exec::host::Clock;
use busy::Busy;
use cache::Cache;
use declarations::Declarations;
use error::ScriptError;
use functions::Functions;
use parking_lot::{Mutex, MutexGuard};
use session::Buffers;
use shardwell_resp::Reply;

pub(crate) const NO_SCRIPT: Error = Error::fixed("NOSCRIPT No matching script. Please use EVAL.");

/// An engine's scripts and functions.
#[derive(Default)]
pub struct Scripts {
    pub(crate) declarations: Declarations,
    busy: Busy,
    /// Only a command or task that holds the globals takes this lock, so changes keep their order.
    compiled: Mutex<Compiled>,
}

/// The cached scripts and the function libraries. Each has a Lua state once it is first used.
#[derive(Default)]
pub(crate) struct Compiled {
    cache: Option<Box<Cache>>,
    functions: Option<Box<Functions>>,
    buffers: Buffers,
    evicted: u64,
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

/// What loading libraries does about those that are there.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Policy {
    /// Fails if one has the same name.
    Append,
    /// Replaces those of the same names.
    Replace,
    /// Replaces them all.
    Flush,
}

impl Compiled {
    pub(crate) fn has_script(&self, digest: &Digest) -> bool {
        self.cache.as_ref().is_some_and(|cache| cache.flags(digest).is_some())
    }

    pub(crate) fn has_library(&self, name: &[u8]) -> bool {
        self.functions.as_ref().is_some_and(|functions| functions.libraries().contains_key(name))
    }

    pub(crate) fn named_libraries(&self) -> impl Iterator<Item = (&Vec<u8>, &Library)> + Clone {
        self.functions.iter().flat_map(|functions| functions.libraries())
    }
}

/// Call these while holding the globals.
impl Scripts {
    pub(crate) fn compiled(&self) -> MutexGuard<'_, Compiled> {
        self.compiled.lock()
    }

    pub fn stats(&self) -> ScriptStats {
        let (libraries, functions) = self.declarations.counts();
        let scripts = self.compiled();
        ScriptStats {
            cached_scripts: scripts.cache.as_deref().map_or(0, Cache::len),
            evicted_scripts: scripts.evicted,
            libraries,
            functions,
            script_vm_bytes: scripts.cache.as_deref().map_or(0, Cache::used_bytes),
            function_vm_bytes: scripts.functions.as_deref().map_or(0, Functions::used_bytes),
        }
    }

    pub fn reset_stats(&self) {
        self.compiled().evicted = 0;
    }

    /// Compiles a script unless it is cached. Unless told to `keep` it, the cache may drop it later.
    pub(crate) fn add_script(&self, source: &[u8], keep: bool) -> Result<Digest> {
        let (declarations, scripts) = (&self.declarations, &mut *self.compiled());
        let digest = api::digest(source);
        let cache = scripts.cache.get_or_insert_default();
        if !cache.refresh(&digest, keep) {
            declarations.set_script(digest, cache.add(digest, source, keep)?);
            if let Some(evicted) = cache.evict() {
                declarations.set_script(evicted, None);
                scripts.evicted += 1;
            }
        }
        Ok(digest)
    }

    pub(crate) fn flush_scripts(&self, db: &mut Executor) {
        self.declarations.clear_scripts();
        if let Some(cache) = self.compiled().cache.take() {
            db.dispose(cache);
        }
    }

    /// The source of each function library.
    pub fn libraries(&self) -> Vec<Vec<u8>> {
        self.compiled().named_libraries().map(|(_, library)| library.source.clone()).collect()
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
        let declarations = &self.declarations;
        let is_flush = policy == Policy::Flush;
        let mut functions = self.compiled().functions.take_if(|_| !is_flush);
        let deadline = limit.map(|(clock, nanos)| (clock, clock.nanos() + nanos));
        let is_overdue = &mut || deadline.is_some_and(|(clock, deadline)| clock.nanos() > deadline);
        let compiled = (!sources.is_empty())
            .then(|| {
                functions.get_or_insert_default().compile(
                    sources,
                    policy == Policy::Replace,
                    is_overdue,
                )
            })
            .transpose();
        if is_flush && compiled.is_ok() {
            declarations.clear_functions();
        }
        let slot = &mut self.compiled().functions;
        if !is_flush || compiled.is_ok() {
            *slot = functions;
        }
        if let (Some(libraries), Some(functions)) = (compiled?, slot) {
            functions.install(libraries, declarations);
        }
        Ok(())
    }

    /// Says whether there was such a library.
    pub(crate) fn delete_library(&self, name: &[u8]) -> bool {
        let (declarations, scripts) = (&self.declarations, &mut *self.compiled());
        scripts.functions.as_mut().is_some_and(|functions| functions.delete(name, declarations))
    }
}

pub(crate) fn run_script(
    scripts: &Scripts,
    db: &mut Executor,
    digest: &Digest,
    call: Invocation,
    reply: &mut Reply,
) -> Result<()> {
    let Compiled { cache, buffers, .. } = &mut *scripts.compiled();
    let cache = cache.as_mut().ok_or(NO_SCRIPT)?;
    let flags = cache.flags(digest).ok_or(NO_SCRIPT)?;
    session::run(db, (&scripts.busy, buffers), &call, flags, None, |session| {
        cache.run(digest, &call.inputs, session, reply)
    })
}

/// The invocation is asked for only once the function is found, as that error comes first.
pub(crate) fn run_function<'a>(
    scripts: &Scripts,
    db: &mut Executor,
    name: &[u8],
    call: impl FnOnce() -> Result<Invocation<'a>>,
    reply: &mut Reply,
) -> Result<()> {
    const NOT_FOUND: Error = Error::fixed("ERR Function not found");
    let Compiled { functions, buffers, .. } = &mut *scripts.compiled();
    let functions = functions.as_mut().ok_or(NOT_FOUND)?;
    let (named, call) = (functions.find(name).ok_or(NOT_FOUND)?, call()?);
    let (flags, name) = (Some(named.1.flags), Some(&named.0[..]));
    session::run(db, (&scripts.busy, buffers), &call, flags, name, |session| {
        functions.run(&named, &call.inputs, session, reply)
    })
}
