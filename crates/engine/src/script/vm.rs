//! A Lua 5.1 state, driven through its C interface.
//!
//! Invariant: a Lua error never jumps over a Rust frame that owns anything.
//!
//! Lua raises errors with `longjmp`, which runs no destructor and does not unwind, so the panic
//! strategy plays no part. Rust code never meets one: it uses raw table access only, calls Lua
//! only in protected mode, and is never refused memory by the allocator ([`Stack`] reports the
//! limit as an `Err` instead). Scripts cannot make userdata, so no finalizer runs in a collection.
//! A native function returns its error, and `enter` raises it once the function's frame is gone.
//!
//! mlua's safe interface costs seven times as many instructions per callback, and hands errors to
//! scripts as userdata where they expect strings and tables.
#![allow(unsafe_code)]

mod stack;

pub use stack::{Kind, Pin, Slot, Stack};

use super::common::CommonState;
use mlua_sys::{self as ffi, lua_State};
use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};

/// How many instructions run between two calls of [`Host::should_stop`].
const POLL_INSTRUCTIONS: c_int = 20_000;

/// How deep the Rust code follows nested tables.
pub const MAX_DEPTH: usize = 1000;

/// Lua makes these strings where a memory error would end the process, so they are kept ready.
const UNPROTECTED_MESSAGES: [&CStr; 3] =
    [c"error in error handling", c"C stack overflow", c"cannot resume non-suspended coroutine"];

/// The upvalues of a native function. The first is left to the C function that it stands before.
const NATIVE: c_int = ffi::lua_upvalueindex(2);
const BOUND: c_int = ffi::lua_upvalueindex(3);

/// A Lua function written in Rust. Its arguments are the stack's slots.
pub type Native = fn(&mut Stack) -> Outcome;
pub type Outcome = Result<Done>;
pub type Result<T> = std::result::Result<T, Raise>;

#[derive(Clone, Copy)]
pub enum Done {
    /// Returns this many values from the top of the stack.
    Values(Slot),
    /// Passes the stack on to the C function that this one is bound to.
    Original,
}

pub const NONE: Outcome = Ok(Done::Values(0));
pub const ONE: Outcome = Ok(Done::Values(1));

/// A Lua error that is yet to be raised.
#[derive(Debug)]
pub enum Raise {
    /// A message, to follow the caller's file and line.
    Located(Vec<u8>),
    Plain(&'static str),
    /// What is wrong with the argument of this number.
    Argument(Slot, String),
    /// The value on top of the stack.
    Top,
    /// Lua's memory error, which passes by every error handler.
    Memory,
}

impl Raise {
    pub fn located(message: impl Into<Vec<u8>>) -> Self {
        Self::Located(message.into())
    }

    pub fn argument(number: Slot, problem: impl Into<String>) -> Self {
        Self::Argument(number, problem.into())
    }
}

/// The functions of the `redis` table that need more than the Lua state.
#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    Call,
    ProtectedCall,
    CheckAcl,
    SetProtocol,
    SetReplication,
    Register,
}

/// The world outside a running script.
pub trait Host {
    fn should_stop(&mut self) -> bool;
    fn serve(&mut self, request: Request, lua: &mut Stack) -> Outcome;
    /// Whether `redis.log` writes anything.
    fn shows_log(&self) -> bool;
}

/// A line of Lua source.
pub struct Place {
    pub source: Vec<u8>,
    pub line: c_int,
}

/// Why a run gave no result.
pub enum Failure {
    /// The error is on top of the stack.
    Raised(Option<Place>),
    Stopped(Option<Place>),
    Memory,
}

/// What callbacks reach through the allocator's data pointer.
struct Shared {
    common: CommonState,
    used_bytes: Cell<usize>,
    limit_bytes: usize,
    /// Whether Lua's own code is running, which may be refused memory.
    in_lua: Cell<bool>,
    stopped: Cell<bool>,
    failed_at: Cell<Option<Place>>,
    /// Set for the length of a run, and taken out while in use.
    host: Cell<Option<NonNull<dyn Host>>>,
}

impl Shared {
    /// # Safety
    /// `state` is a thread of a [`Vm`] that outlives `'a`.
    unsafe fn of<'a>(state: *mut lua_State) -> &'a Self {
        let mut data = ptr::null_mut();
        // SAFETY: `Vm::new` made the allocator's data a `Shared`, which lives as long as the state.
        unsafe {
            ffi::lua_getallocf(state, &mut data);
            &*data.cast()
        }
    }

    fn with_host<T>(&self, work: impl FnOnce(&mut dyn Host) -> T) -> T {
        let mut host = self.host.take().expect("Lua code runs only inside `Stack::run`");
        // SAFETY: `Stack::run` holds the borrow, and taking the pointer out makes this use unique.
        let result = work(unsafe { host.as_mut() });
        self.host.set(Some(host));
        result
    }

    fn poll(&self) -> bool {
        if !self.stopped.get() {
            self.stopped.set(self.with_host(|host| host.should_stop()));
        }
        self.stopped.get()
    }
}

pub struct Vm {
    state: *mut lua_State,
    shared: NonNull<Shared>,
    /// The heap's size after the last full collection.
    live_bytes: usize,
}

// SAFETY: a Lua state keeps nothing in thread-local storage, and only its `Vm` points into it.
unsafe impl Send for Vm {}

impl Vm {
    /// A state with Lua's base, table, string, math and os libraries, as they come.
    pub fn new(limit_bytes: usize, common: CommonState) -> Self {
        let (used_bytes, in_lua, stopped, failed_at, host) = Default::default();
        let shared = Shared { common, used_bytes, limit_bytes, in_lua, stopped, failed_at, host };
        let shared = NonNull::from(Box::leak(Box::new(shared)));
        let libraries: [ffi::lua_CFunction; 5] = [
            ffi::luaopen_base,
            ffi::luaopen_table,
            ffi::luaopen_string,
            ffi::luaopen_math,
            ffi::luaopen_os,
        ];
        // SAFETY: these calls fail only for lack of memory, which `allocate` does not report here.
        unsafe {
            let state = ffi::lua_newstate(allocate, shared.as_ptr().cast());
            for open in libraries {
                ffi::lua_pushcfunction(state, open);
                ffi::lua_call(state, 0, 0);
            }
            for message in UNPROTECTED_MESSAGES {
                ffi::lua_pushstring_(state, message.as_ptr());
                ffi::luaL_ref(state, ffi::LUA_REGISTRYINDEX);
            }
            ffi::lua_pushcfunction(state, note_failure);
            Self { state, shared, live_bytes: 0 }
        }
    }

    pub fn used_bytes(&self) -> usize {
        // SAFETY: `shared` is freed only when `self` is dropped.
        unsafe { self.shared.as_ref() }.used_bytes.get()
    }

    /// Lends the main thread's stack. Its first slot, out of reach, holds the error handler.
    pub fn with_stack<T>(&mut self, work: impl FnOnce(&mut Stack) -> T) -> T {
        const SLACK_BYTES: usize = 1 << 20;
        // SAFETY: the state is alive, at rest, and borrowed for the length of the call.
        let mut stack = unsafe { Stack::new(self.state, 1) };
        let result = work(&mut stack);
        stack.truncate(1);
        // Lua collects only as it allocates, so a big script's garbage could stay for good.
        let limit_bytes = stack.shared.limit_bytes;
        if self.used_bytes() > (2 * self.live_bytes + SLACK_BYTES).min(limit_bytes / 2) {
            // SAFETY: a collection raises no error outside Lua's own code.
            unsafe { ffi::lua_gc(self.state, ffi::LUA_GCCOLLECT, 0) };
            self.live_bytes = self.used_bytes();
        }
        result
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        // SAFETY: nothing uses either pointer afterwards. The collection ends any cycle that a
        // script left half done.
        unsafe {
            ffi::lua_gc(self.state, ffi::LUA_GCCOLLECT, 0);
            ffi::lua_close(self.state);
            drop(Box::from_raw(self.shared.as_ptr()));
        }
    }
}

unsafe extern "C" fn allocate(
    shared: *mut c_void,
    block: *mut c_void,
    old_size: usize,
    new_size: usize,
) -> *mut c_void {
    // SAFETY: Lua passes the data given in `Vm::new`, and a block from here with its size. A size
    // is either within the limit or that of something that Rust code already holds.
    unsafe {
        let shared = &*shared.cast::<Shared>();
        let layout = |size| Layout::from_size_align_unchecked(size, align_of::<f64>());
        let used = (shared.used_bytes.get() - old_size).saturating_add(new_size);
        if used > shared.limit_bytes && new_size > old_size && shared.in_lua.get() {
            return ptr::null_mut();
        }
        shared.used_bytes.set(used);
        let block = match (block.is_null(), new_size) {
            (true, 0) => return ptr::null_mut(),
            (false, 0) => {
                alloc::dealloc(block.cast(), layout(old_size));
                return ptr::null_mut();
            }
            (true, _) => alloc::alloc(layout(new_size)),
            (false, _) => alloc::realloc(block.cast(), layout(old_size), new_size),
        };
        if block.is_null() {
            alloc::handle_alloc_error(layout(new_size));
        }
        block.cast()
    }
}

/// Raises the one kind of error for which Lua calls no handler, by asking for too much memory.
unsafe fn raise_memory_error(state: *mut lua_State) -> ! {
    // SAFETY: the caller is a callback with nothing to drop and a free slot.
    unsafe {
        let shared = Shared::of(state);
        shared.in_lua.set(true);
        ffi::lua_newuserdata(state, shared.limit_bytes);
    }
    unreachable!("the allocator refuses to pass the limit")
}

/// Once a script is to stop, its every instruction fails, so catching the error gains nothing.
/// A handler would run here with hooks off, where it could loop for ever; hence the memory error.
unsafe extern "C-unwind" fn hook(state: *mut lua_State, _: *mut ffi::lua_Debug) {
    // SAFETY: Lua calls this on a live thread, and the frame owns nothing when it raises.
    unsafe {
        let shared = Shared::of(state);
        if shared.poll() {
            note_failure(state);
            ffi::lua_sethook(state, Some(hook), ffi::LUA_MASKCOUNT, 1);
            raise_memory_error(state);
        }
        if ffi::lua_gethookcount(state) == 1 {
            ffi::lua_sethook(state, Some(hook), ffi::LUA_MASKCOUNT, POLL_INSTRUCTIONS);
        }
    }
}

/// The error handler: notes the innermost line of Lua, and leaves the error as it is.
unsafe extern "C-unwind" fn note_failure(state: *mut lua_State) -> c_int {
    // SAFETY: all zeros is a valid `lua_Debug`, and "S" makes `source` a C string.
    unsafe {
        let mut frame: ffi::lua_Debug = std::mem::zeroed();
        let mut level = 0;
        while ffi::lua_getstack(state, level, &mut frame) != 0 {
            ffi::lua_getinfo(state, c"Sl".as_ptr(), &mut frame);
            if frame.currentline > 0 {
                let source = CStr::from_ptr(frame.source).to_bytes().to_vec();
                Shared::of(state).failed_at.set(Some(Place { source, line: frame.currentline }));
                break;
            }
            level += 1;
        }
    }
    1
}

/// What `enter` has left to do, once everything that needs dropping is gone.
#[derive(Clone, Copy)]
enum Exit {
    Done(Done),
    Raise,
    RaiseLocated,
    RaiseArgument(Slot),
    RaiseMemory,
}

/// The C function behind every [`Native`].
unsafe extern "C-unwind" fn enter(state: *mut lua_State) -> c_int {
    // SAFETY: `Stack::push_native` made this closure and its upvalues. `Stack` and `Exit` have no
    // destructors, so errors may jump from here. `exit_with` leaves the message on top, and room.
    unsafe {
        let mut stack = Stack::new(state, 0);
        let native = std::mem::transmute::<*mut c_void, Native>(ffi::lua_touserdata(state, NATIVE));
        stack.shared.in_lua.set(false);
        let exit = match stack.shared.stopped.get() {
            true => Err(Raise::Memory),
            false => native(&mut stack),
        }
        .map_or_else(|raise| exit_with(raise, &mut stack), Exit::Done);
        stack.shared.in_lua.set(true);
        match exit {
            Exit::Done(Done::Values(count)) => count.clamp(0, stack.top()),
            Exit::Done(Done::Original) => {
                ffi::lua_tocfunction(state, BOUND).map_or(0, |c| c(state))
            }
            Exit::Raise => ffi::lua_error(state),
            Exit::RaiseLocated => {
                ffi::luaL_where(state, 1);
                ffi::lua_insert(state, -2);
                ffi::lua_concat(state, 2);
                ffi::lua_error(state)
            }
            Exit::RaiseArgument(number) => {
                ffi::luaL_argerror(state, number, ffi::lua_tostring(state, -1))
            }
            Exit::RaiseMemory => {
                ffi::lua_settop(state, 0);
                raise_memory_error(state)
            }
        }
    }
}

#[cold]
fn exit_with(raise: Raise, stack: &mut Stack) -> Exit {
    let (message, exit) = match &raise {
        Raise::Top if stack.top() > 0 => return Exit::Raise,
        Raise::Top | Raise::Memory => return Exit::RaiseMemory,
        Raise::Located(message) => (&message[..], Exit::RaiseLocated),
        Raise::Plain(message) => (message.as_bytes(), Exit::Raise),
        Raise::Argument(number, problem) => (problem.as_bytes(), Exit::RaiseArgument(*number)),
    };
    stack.truncate(0);
    stack.push_bytes(message).map_or(Exit::RaiseMemory, |()| exit)
}
