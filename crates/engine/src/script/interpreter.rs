//! A sandboxed Lua state, and the running of one script or function in it.

use super::api::{self, Use};
use super::common::CommonState;
use super::sandbox;
use super::vm::{Failure, Host, Pin, Raise, Result, Slot, Stack, Vm};
use super::{ScriptError, convert};
use crate::data::args::Args;
use shardwell_resp::Reply;
use std::ffi::CStr;

/// The most that a Lua state may hold, together with the text or reply being built from it.
pub const MEMORY_LIMIT_BYTES: usize = 1 << 30;

/// What a script finds in `KEYS` and `ARGV`.
pub struct Inputs<'a> {
    /// The command, with its cursor on the first key.
    pub args: Args<'a>,
    pub key_count: usize,
}

impl<'a> Inputs<'a> {
    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = &'a [u8]> {
        self.args.clone().take(self.key_count)
    }

    /// Pushes the array of keys, and then that of the other arguments.
    pub fn push(&self, lua: &mut Stack) -> Result<()> {
        let mut args = self.args.clone();
        self.lengths().into_iter().try_for_each(|len| {
            let table = lua.push_table(len, 0)?;
            fill(lua, table, len, &mut args)
        })
    }

    #[inline]
    fn lengths(&self) -> [usize; 2] {
        [self.key_count, self.args.remaining() - self.key_count]
    }
}

#[inline]
fn fill(lua: &mut Stack, table: Slot, len: usize, args: &mut Args) -> Result<()> {
    for (index, bytes) in args.take(len).enumerate() {
        lua.push_bytes(bytes)?;
        lua.set_item(table, index + 1)?;
    }
    Ok(())
}

/// The globals `KEYS` and `ARGV`. A script cannot keep either, so their tables are used again if
/// they fit, and leave no garbage.
pub struct InputGlobals([Pin; 2]);

impl InputGlobals {
    pub fn new(lua: &mut Stack) -> Result<Self> {
        let mut pin = || lua.push_bool(false).and_then(|()| lua.pin());
        Ok(Self([pin()?, pin()?]))
    }

    #[inline]
    pub fn set(&self, lua: &mut Stack, globals: &Pin, inputs: &Inputs) -> Result<()> {
        let mut args = inputs.args.clone();
        for ((pin, name), len) in self.0.iter().zip(["KEYS", "ARGV"]).zip(inputs.lengths()) {
            let mut table = lua.push_pinned(pin)?;
            if !lua.is_bare_array(table, len) {
                let globals = lua.push_pinned(globals)?;
                table = lua.push_table(len, 0)?;
                lua.push_copy(table)?;
                lua.set_field(globals, name)?;
                lua.push_copy(table)?;
                lua.repin(pin);
            }
            fill(lua, table, len, &mut args)?;
        }
        Ok(())
    }
}

/// A host that also runs commands.
pub trait Connection: Host {
    /// Whether the script has chosen RESP3.
    fn is_resp3(&self) -> bool;
}

pub struct Interpreter {
    pub vm: Vm,
    /// The real table behind the seal that scripts see.
    pub globals: Pin,
}

impl Interpreter {
    pub fn new(purpose: Use, limit_bytes: usize, common: CommonState) -> Self {
        let mut vm = Vm::new(limit_bytes, common);
        let globals = vm.with_stack(|lua| {
            let globals = sandbox::build(lua)?;
            api::install(lua, globals, purpose)?;
            lua.pin()
        });
        Self { vm, globals: globals.expect("the libraries fit in the memory limit") }
    }
}

/// Pushes compiled code, or fails with `complaint` and the compiler's message.
pub fn compile(
    lua: &mut Stack,
    code: &[u8],
    name: &CStr,
    complaint: &str,
) -> std::result::Result<(), ScriptError> {
    if lua.compile(code, name)? {
        return Ok(());
    }
    Err(ScriptError::about(complaint, lua.expect_text(lua.top())?, ""))
}

/// Runs the function that `prepare` pushes, with its arguments, and replies with its result.
pub fn run(
    lua: &mut Stack,
    prepare: impl FnOnce(&mut Stack) -> Result<Slot>,
    name: &[u8],
    caller: &mut impl Connection,
    reply: &mut Reply,
) -> std::result::Result<(), ScriptError> {
    let error = prepare(lua).and_then(|function| match lua.run(function, caller) {
        Ok(()) => convert::write_result(lua, reply, caller.is_resp3()),
        Err(Failure::Raised(place)) => Ok(Some(ScriptError::raised(lua)?.at(name, place))),
        Err(Failure::Stopped(place)) => {
            Ok(Some(ScriptError::from("Script killed by user with SCRIPT KILL...").at(name, place)))
        }
        Err(Failure::Memory) => Err(Raise::Memory),
    });
    let out_of_memory =
        |_| ScriptError::about("Error running script ", name, ", not enough memory");
    error.map_err(out_of_memory)?.map_or(Ok(()), Err)
}
