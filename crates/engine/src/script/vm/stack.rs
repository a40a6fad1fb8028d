//! Checked access to a Lua stack.
//!
//! Invariant: `top` is the real top, slots up to `room` may be pushed, and slots up to `floor`
//! do not change, so strings borrowed from them stay alive.

use super::{
    BOUND, Failure, Host, Native, Outcome, POLL_INSTRUCTIONS, Raise, Request, Result, Shared,
};
use crate::script::common::CommonState;
use mlua_sys::{self as ffi, lua_State};
use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};

/// A position on the stack, counted from 1.
pub type Slot = c_int;

/// Lua's lexer counts a long bracket's length in an `int`, which a gibibyte of it overflows.
const MAX_SOURCE_BYTES: usize = 512 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Past the top of the stack.
    Absent,
    Nil,
    Boolean,
    /// `cjson.null`, the only userdata that scripts see.
    Null,
    Number,
    String,
    Table,
    Function,
    Thread,
}

/// Keeps a value alive outside the stack.
pub struct Pin(c_int);

pub struct Stack<'vm> {
    state: *mut lua_State,
    pub(super) shared: &'vm Shared,
    floor: Slot,
    top: Slot,
    room: Slot,
    /// Set by whatever may change a table.
    has_written: bool,
}

/// Calls a function of Lua's C interface on the stack's thread.
macro_rules! api {
    ($stack:ident.$function:ident($($argument:expr),*)) => {{
        // SAFETY: the thread is alive, and each use checks first that the slots exist and hold what
        // the function needs, and that there is room for what it pushes.
        unsafe { ffi::$function($stack.state, $($argument),*) }
    }};
}

impl Stack<'_> {
    /// # Safety
    /// `state` is the running thread of a live `Vm`, and nothing else uses it meanwhile.
    pub(super) unsafe fn new(state: *mut lua_State, floor: Slot) -> Self {
        // SAFETY: the caller vouches for the state.
        let (shared, top) = unsafe { (Shared::of(state), ffi::lua_gettop(state)) };
        Self {
            state,
            shared,
            floor,
            top,
            room: top - floor + ffi::LUA_MINSTACK,
            has_written: false,
        }
    }

    #[inline]
    pub fn top(&self) -> Slot {
        self.top
    }

    #[inline]
    pub fn kind(&self, slot: Slot) -> Kind {
        if !(1..=self.top).contains(&slot) {
            return Kind::Absent;
        }
        match api!(self.lua_type(slot)) {
            ffi::LUA_TNIL => Kind::Nil,
            ffi::LUA_TBOOLEAN => Kind::Boolean,
            ffi::LUA_TNUMBER => Kind::Number,
            ffi::LUA_TSTRING => Kind::String,
            ffi::LUA_TTABLE => Kind::Table,
            ffi::LUA_TFUNCTION => Kind::Function,
            ffi::LUA_TTHREAD => Kind::Thread,
            _ => Kind::Null,
        }
    }

    pub fn is_true(&self, slot: Slot) -> bool {
        (1..=self.top).contains(&slot) && api!(self.lua_toboolean(slot)) != 0
    }

    /// A number, or a string that spells one.
    #[inline]
    pub fn number(&self, slot: Slot) -> Option<f64> {
        if !(1..=self.top).contains(&slot) {
            return None;
        }
        let number = api!(self.lua_tonumber(slot));
        (number != 0.0 || api!(self.lua_isnumber(slot)) != 0).then_some(number)
    }

    #[inline]
    pub fn bytes(&self, slot: Slot) -> Option<&[u8]> {
        (self.kind(slot) == Kind::String).then(|| {
            let mut len = 0;
            let start = api!(self.lua_tolstring(slot, &mut len));
            // SAFETY: strings do not move, and the slot keeps this one alive while `self` is shared.
            unsafe { std::slice::from_raw_parts(start.cast(), len) }
        })
    }

    /// A string, or a number, which becomes one.
    pub fn text(&mut self, slot: Slot) -> Option<&[u8]> {
        if self.kind(slot) == Kind::Number {
            assert!(slot > self.floor);
            api!(self.lua_tolstring(slot, ptr::null_mut()));
        }
        self.bytes(slot)
    }

    /// Lends a string argument to work that uses the stack above it.
    pub fn with_text<T>(
        &mut self,
        slot: Slot,
        work: impl FnOnce(&[u8], &mut Stack) -> Result<T>,
    ) -> Result<T> {
        let text = ptr::from_ref(self.expect_text(slot)?);
        // SAFETY: the floor keeps the string in its slot.
        self.above(slot, |stack| work(unsafe { &*text }, stack))
    }

    fn above<T>(&mut self, slot: Slot, work: impl FnOnce(&mut Stack) -> T) -> T {
        let floor = self.floor;
        self.floor = floor.max(slot);
        let result = work(self);
        self.floor = floor;
        result
    }

    /// Fails if `bytes` more would pass the memory limit.
    #[inline]
    pub fn afford(&self, bytes: usize) -> Result<()> {
        match self.shared.used_bytes.get().saturating_add(bytes) <= self.shared.limit_bytes {
            true => Ok(()),
            false => Err(Raise::Memory),
        }
    }

    /// Accounts for a value that is about to be pushed.
    #[inline]
    fn grow(&mut self) -> Result<()> {
        if self.top >= self.room {
            if api!(self.lua_checkstack(1)) == 0 {
                return Err(Raise::located("stack overflow"));
            }
            self.room = self.top + 1;
        }
        self.top += 1;
        Ok(())
    }

    /// Accounts for values that are about to be popped.
    #[inline]
    fn shrink(&mut self, count: Slot) {
        assert!((0..=self.top - self.floor).contains(&count));
        self.top -= count;
    }

    #[inline]
    pub fn truncate(&mut self, top: Slot) {
        self.shrink(self.top - top);
        api!(self.lua_settop(top));
    }

    #[inline]
    pub fn pop(&mut self) {
        self.truncate(self.top - 1);
    }

    /// Pops a value into a slot below it.
    pub fn replace(&mut self, slot: Slot) {
        assert!(self.floor < slot && slot < self.top);
        self.shrink(1);
        api!(self.lua_replace(slot));
    }

    /// Moves the top value down to a slot, and the others up.
    pub fn insert(&mut self, slot: Slot) {
        assert!(self.floor < slot && slot <= self.top);
        api!(self.lua_insert(slot));
    }

    pub fn push_nil(&mut self) -> Result<()> {
        self.grow().map(|()| api!(self.lua_pushnil()))
    }

    pub fn push_null(&mut self) -> Result<()> {
        self.grow().map(|()| api!(self.lua_pushlightuserdata(ptr::null_mut())))
    }

    #[inline]
    pub fn push_bool(&mut self, value: bool) -> Result<()> {
        self.grow().map(|()| api!(self.lua_pushboolean(value.into())))
    }

    #[inline]
    pub fn push_number(&mut self, value: impl Into<f64>) -> Result<()> {
        let value = value.into();
        self.grow().map(|()| api!(self.lua_pushnumber(value)))
    }

    #[inline]
    pub fn push_bytes(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        let bytes = bytes.as_ref();
        let start = if bytes.is_empty() { c"".as_ptr() } else { bytes.as_ptr().cast() };
        self.afford(bytes.len())?;
        self.grow().map(|()| api!(self.lua_pushlstring_(start, bytes.len())))
    }

    pub fn push_copy(&mut self, slot: Slot) -> Result<()> {
        assert!((1..=self.top).contains(&slot));
        self.grow().map(|()| api!(self.lua_pushvalue(slot)))
    }

    /// Pushes a table with room for so many items and other fields, and returns its slot.
    #[inline]
    pub fn push_table(&mut self, items: usize, fields: usize) -> Result<Slot> {
        let [items, fields] = [items, fields].map(|count| count.min(1 << 20) as c_int);
        self.afford(0)?;
        self.grow()?;
        api!(self.lua_createtable(items, fields));
        Ok(self.top)
    }

    /// Replaces the top value with a native function that is bound to it.
    pub fn push_native(&mut self, native: Native) -> Result<()> {
        let bound = self.top;
        assert!(bound > self.floor);
        self.grow()?;
        if api!(self.lua_getupvalue(bound, 1)).is_null() {
            api!(self.lua_pushnil());
        }
        self.grow()?;
        api!(self.lua_pushlightuserdata(native as *mut c_void));
        self.push_copy(bound)?;
        self.shrink(2);
        api!(self.lua_pushcclosure(super::enter, 3));
        self.replace(bound);
        Ok(())
    }

    /// Pushes the value that the running native function is bound to.
    pub fn push_bound(&mut self) -> Result<Slot> {
        assert!(self.shared.host.get().is_some(), "only a native function has a bound value");
        self.grow()?;
        api!(self.lua_pushvalue(BOUND));
        Ok(self.top)
    }

    pub fn push_globals(&mut self) -> Result<Slot> {
        self.grow()?;
        api!(self.lua_pushvalue(ffi::LUA_GLOBALSINDEX));
        Ok(self.top)
    }

    /// Pops the table that code compiled from now on has for its globals.
    pub fn set_globals(&mut self) {
        self.assert_table(self.top);
        self.shrink(1);
        api!(self.lua_replace(ffi::LUA_GLOBALSINDEX));
    }

    /// Pops a value and keeps it.
    pub fn pin(&mut self) -> Result<Pin> {
        // `luaL_ref` needs a spare slot.
        self.push_nil()?;
        self.pop();
        self.shrink(1);
        Ok(Pin(api!(self.luaL_ref(ffi::LUA_REGISTRYINDEX))))
    }

    #[inline]
    pub fn push_pinned(&mut self, pin: &Pin) -> Result<Slot> {
        self.grow()?;
        api!(self.lua_rawgeti_(ffi::LUA_REGISTRYINDEX, pin.0));
        Ok(self.top)
    }

    /// Pops a value and keeps it in place of the pin's.
    pub fn repin(&mut self, pin: &Pin) {
        self.shrink(1);
        api!(self.lua_rawseti_(ffi::LUA_REGISTRYINDEX, pin.0));
    }

    pub fn unpin(&mut self, pin: Pin) {
        assert!(self.top < self.room);
        api!(self.luaL_unref(ffi::LUA_REGISTRYINDEX, pin.0));
    }

    #[inline]
    fn assert_table(&self, slot: Slot) {
        assert!((1..=self.top).contains(&slot) && api!(self.lua_type(slot)) == ffi::LUA_TTABLE);
    }

    /// Whether a value is a table that has room for the items 1 to `len`, and nothing else.
    #[inline]
    pub fn is_bare_array(&self, slot: Slot, len: usize) -> bool {
        unsafe extern "C" {
            fn lua_isbarearray(state: *mut lua_State, index: c_int, len: c_int) -> c_int;
        }
        assert!((1..=self.top).contains(&slot));
        // SAFETY: it only reads the value in that slot.
        c_int::try_from(len).is_ok_and(|len| unsafe { lua_isbarearray(self.state, slot, len) != 0 })
    }

    pub fn len(&self, table: Slot) -> usize {
        self.assert_table(table);
        api!(self.lua_objlen(table))
    }

    /// Pushes `table[name]`.
    pub fn push_field(&mut self, table: Slot, name: &str) -> Result<Kind> {
        self.assert_table(table);
        self.push_bytes(name)?;
        api!(self.lua_rawget_(table));
        Ok(self.kind(self.top))
    }

    /// Pushes `table[index]`.
    #[inline]
    pub fn push_item(&mut self, table: Slot, index: usize) -> Result<Kind> {
        self.assert_table(table);
        self.grow()?;
        api!(self.lua_rawgeti_(table, index as c_int));
        Ok(self.kind(self.top))
    }

    /// Pops a value and the key below it into a table.
    #[inline]
    pub fn set(&mut self, table: Slot) -> Result<()> {
        self.assert_table(table);
        match self.kind(self.top - 1) {
            Kind::Nil => return Err(Raise::Plain("table index is nil")),
            Kind::Number if self.number(self.top - 1).is_some_and(f64::is_nan) => {
                return Err(Raise::Plain("table index is NaN"));
            }
            // The limit also keeps a table below the size at which Lua raises an error.
            _ => self.afford(0)?,
        }
        self.shrink(2);
        self.has_written = true;
        api!(self.lua_rawset(table));
        Ok(())
    }

    /// Pops a value into `table[name]`.
    pub fn set_field(&mut self, table: Slot, name: &str) -> Result<()> {
        self.push_bytes(name)?;
        self.insert(self.top - 1);
        self.set(table)
    }

    /// Pops a value into `table[index]`.
    #[inline]
    pub fn set_item(&mut self, table: Slot, index: usize) -> Result<()> {
        self.assert_table(table);
        self.afford(0)?;
        self.shrink(1);
        self.has_written = true;
        api!(self.lua_rawseti_(table, index as c_int));
        Ok(())
    }

    /// Visits a table's pairs, each as the slot of its key, with the value in the next.
    ///
    /// # Panics
    /// If the visitor removes the key that it is at: Lua could lose its place, and raise an error.
    pub fn each_pair(
        &mut self,
        table: Slot,
        mut visit: impl FnMut(&mut Stack, Slot) -> Result<()>,
    ) -> Result<()> {
        self.assert_table(table);
        self.push_nil()?;
        let key = self.top;
        loop {
            self.grow()?;
            if api!(self.lua_next(table)) == 0 {
                self.top = key - 1;
                return Ok(());
            }
            let had_written = std::mem::take(&mut self.has_written);
            let visited = self.above(key, |stack| visit(stack, key));
            let has_written = self.has_written;
            self.has_written |= had_written;
            visited?;
            self.truncate(key);
            if has_written {
                self.push_copy(key)?;
                api!(self.lua_rawget_(table));
                assert!(self.kind(self.top) != Kind::Nil, "a visitor removed its key");
                self.pop();
            }
        }
    }

    /// Pushes a value's metatable, if it has one.
    pub fn push_metatable(&mut self, slot: Slot) -> Result<Option<Slot>> {
        assert!((1..=self.top).contains(&slot));
        self.grow()?;
        let found = api!(self.lua_getmetatable(slot)) != 0;
        self.top -= Slot::from(!found);
        Ok(found.then_some(self.top))
    }

    /// Pops a table's metatable.
    pub fn set_metatable(&mut self, table: Slot) {
        self.assert_table(table);
        self.assert_table(self.top);
        self.shrink(1);
        api!(self.lua_setmetatable(table));
    }

    /// Pushes a function compiled from source, or else the error message. Says which.
    pub fn compile(&mut self, source: &[u8], name: &CStr) -> Result<bool> {
        if source.len() > MAX_SOURCE_BYTES {
            return self.push_bytes("the source is longer than 512 MiB").map(|()| false);
        }
        // The first byte marks bytecode. After a space, it is a syntax error like any other.
        if source.first() == ffi::LUA_SIGNATURE.first() {
            return self.compile(&[b" ", source].concat(), name);
        }
        self.grow()?;
        // The parser holds the chunk's name where the collector does not look.
        api!(self.lua_gc(ffi::LUA_GCSTOP, 0));
        self.shared.in_lua.set(true);
        let status =
            api!(self.luaL_loadbuffer(source.as_ptr().cast(), source.len(), name.as_ptr()));
        self.shared.in_lua.set(false);
        api!(self.lua_gc(ffi::LUA_GCRESTART, 0));
        Ok(status == ffi::LUA_OK)
    }

    /// The bytecode of the function on top, unless it is longer than the limit.
    pub fn dump(&mut self, max_bytes: usize) -> Option<Vec<u8>> {
        unsafe extern "C-unwind" fn append(
            _: *mut lua_State,
            piece: *const c_void,
            len: usize,
            out: *mut c_void,
        ) -> c_int {
            // SAFETY: `out` is the pair below, and a piece that is not empty is valid for its length.
            unsafe {
                let (bytes, max_bytes) = &mut *out.cast::<(Vec<u8>, usize)>();
                let fits = bytes.len() + len <= *max_bytes;
                if fits && len > 0 {
                    bytes.extend_from_slice(std::slice::from_raw_parts(piece.cast(), len));
                }
                c_int::from(!fits)
            }
        }
        assert!(self.kind(self.top) == Kind::Function);
        let mut out = (Vec::<u8>::new(), max_bytes);
        (api!(self.lua_dump_(append, (&raw mut out).cast())) == 0).then_some(out.0)
    }

    /// Calls the function in a slot with the values above it. Its results, or else the error, take
    /// their place. Says which.
    pub fn call(&mut self, function: Slot) -> bool {
        self.call_with(function, ffi::LUA_MULTRET, 0) == ffi::LUA_OK
    }

    fn call_with(&mut self, function: Slot, results: c_int, handler: Slot) -> c_int {
        assert!(self.floor < function && function <= self.top);
        self.has_written = true;
        self.shared.in_lua.set(true);
        let status = api!(self.lua_pcall(self.top - function, results, handler));
        self.shared.in_lua.set(false);
        self.top = api!(self.lua_gettop());
        status
    }

    /// Starts a script from the main thread: like [`Self::call`], for one result.
    pub fn run(&mut self, function: Slot, host: &mut dyn Host) -> std::result::Result<(), Failure> {
        // SAFETY: only the lifetime changes, and the pointer is taken back before it ends.
        let host = unsafe { std::mem::transmute::<&mut dyn Host, NonNull<dyn Host>>(host) };
        assert!(self.shared.host.replace(Some(host)).is_none());
        api!(self.lua_sethook(Some(super::hook), ffi::LUA_MASKCOUNT, POLL_INSTRUCTIONS));
        let status = self.call_with(function, 1, 1);
        self.shared.host.set(None);
        match (self.shared.stopped.take(), status) {
            (false, ffi::LUA_OK) => Ok(()),
            (false, ffi::LUA_ERRMEM) => Err(Failure::Memory),
            (false, _) => Err(Failure::Raised(self.shared.failed_at.take())),
            (true, _) => Err(Failure::Stopped(self.shared.failed_at.take())),
        }
    }

    /// Hands the running native function's work to the host.
    #[inline]
    pub fn ask_host(&mut self, request: Request) -> Outcome {
        self.shared.with_host(|host| host.serve(request, self))
    }

    pub fn shows_log(&self) -> bool {
        self.shared.with_host(|host| host.shows_log())
    }

    pub fn common(&self) -> &CommonState {
        &self.shared.common
    }

    /// Fails if the host wants the script to stop.
    pub fn poll_host(&self) -> Result<()> {
        if self.shared.poll() { Err(Raise::Memory) } else { Ok(()) }
    }
}
