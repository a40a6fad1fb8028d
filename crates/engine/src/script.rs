//! Lua scripts and functions.
//!
//! Invariant: a script runs with every shard and the globals, so it is atomic and may use any key. It
//! reaches data only by running ordinary commands, whose effects are logged as usual.
//!
//! From the bottom up: `vm` drives Lua, `sandbox`, `libraries` and `api` furnish it, `cache` and
//! `functions` hold compiled code, and `session` joins a running script to the keyspace.

mod api;
mod arguments;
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
pub(crate) use declarations::Declarations;
pub(crate) use flags::parse_library;
pub(crate) use functions::Library;
pub(crate) use interpreter::Inputs;
pub(crate) use session::Invocation;

use crate::data::error::{Error, Result};
use crate::keyspace::Keyspace;
use cache::Cache;
use error::ScriptError;
use functions::Functions;
use session::Buffers;
use shardwell_resp::Reply;

pub(crate) const NO_SCRIPT: Error = Error::fixed("NOSCRIPT No matching script. Please use EVAL.");

/// The cached scripts and the function libraries. Each has a Lua state once it is first used.
#[derive(Default)]
pub struct Scripts {
    cache: Option<Box<Cache>>,
    functions: Option<Box<Functions>>,
    buffers: Option<Box<Buffers>>,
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

impl Scripts {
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

/// All of these need the globals.
impl Keyspace<'_> {
    pub fn script_stats(&mut self) -> ScriptStats {
        let (libraries, functions) = self.engine().declarations.counts();
        let scripts = &self.globals().scripts;
        ScriptStats {
            cached_scripts: scripts.cache.as_deref().map_or(0, Cache::len),
            evicted_scripts: scripts.evicted,
            libraries,
            functions,
            script_vm_bytes: scripts.cache.as_deref().map_or(0, Cache::used_bytes),
            function_vm_bytes: scripts.functions.as_deref().map_or(0, Functions::used_bytes),
        }
    }

    pub fn reset_script_stats(&mut self) {
        self.globals().scripts.evicted = 0;
    }

    /// Compiles a script unless it is cached. Unless told to `keep` it, the cache may drop it later.
    pub(crate) fn add_script(&mut self, source: &[u8], keep: bool) -> Result<Digest> {
        let (declarations, scripts) = (&self.engine().declarations, &mut self.globals().scripts);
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

    pub(crate) fn flush_scripts(&mut self) {
        self.engine().declarations.clear_scripts();
        if let Some(cache) = self.globals().scripts.cache.take() {
            self.host().dispose(cache);
        }
    }

    /// The source of each function library.
    pub fn libraries(&mut self) -> Vec<Vec<u8>> {
        self.globals()
            .scripts
            .named_libraries()
            .map(|(_, library)| library.source.clone())
            .collect()
    }

    /// Takes the libraries of a snapshot in place of the present ones. If one fails, nothing changes.
    pub fn replace_libraries(&mut self, sources: &[Vec<u8>]) -> Result<()> {
        self.load_libraries(sources, Policy::Flush, None)
    }

    /// Loads all of the libraries or none.
    pub(crate) fn load_libraries(
        &mut self,
        sources: &[Vec<u8>],
        policy: Policy,
        limit_nanos: Option<u64>,
    ) -> Result<()> {
        let declarations = &self.engine().declarations;
        let is_flush = policy == Policy::Flush;
        let mut functions = self.globals().scripts.functions.take_if(|_| !is_flush);
        let deadline = limit_nanos.map(|limit| self.host().nanos() + limit);
        let is_overdue = &mut || deadline.is_some_and(|deadline| self.host().nanos() > deadline);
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
        let slot = &mut self.globals().scripts.functions;
        if !is_flush || compiled.is_ok() {
            *slot = functions;
        }
        if let (Some(libraries), Some(functions)) = (compiled?, slot) {
            functions.install(libraries, declarations);
        }
        Ok(())
    }

    /// Says whether there was such a library.
    pub(crate) fn delete_library(&mut self, name: &[u8]) -> bool {
        let (declarations, scripts) = (&self.engine().declarations, &mut self.globals().scripts);
        scripts.functions.as_mut().is_some_and(|functions| functions.delete(name, declarations))
    }
}

pub(crate) fn run_script(
    db: &mut Keyspace,
    digest: &Digest,
    call: Invocation,
    reply: &mut Reply,
) -> Result<()> {
    let scripts = &mut db.globals().scripts;
    let flags = scripts.cache.as_ref().and_then(|cache| cache.flags(digest)).ok_or(NO_SCRIPT)?;
    let mut cache = scripts.cache.take().ok_or(NO_SCRIPT)?;
    let result = session::run(db, &call, flags, None, |session| {
        cache.run(digest, &call.inputs, session, reply)
    });
    db.globals().scripts.cache = Some(cache);
    result
}

/// The invocation is asked for only once the function is found, as that error comes first.
pub(crate) fn run_function<'a>(
    db: &mut Keyspace,
    name: &[u8],
    call: impl FnOnce() -> Result<Invocation<'a>>,
    reply: &mut Reply,
) -> Result<()> {
    const NOT_FOUND: Error = Error::fixed("ERR Function not found");
    let scripts = &mut db.globals().scripts;
    let named =
        scripts.functions.as_ref().and_then(|functions| functions.find(name)).ok_or(NOT_FOUND)?;
    let call = call()?;
    let mut functions = scripts.functions.take().ok_or(NOT_FOUND)?;
    let result = session::run(db, &call, Some(named.1.flags), Some(&named.0), |session| {
        functions.run(&named, &call.inputs, session, reply)
    });
    db.globals().scripts.functions = Some(functions);
    result
}
