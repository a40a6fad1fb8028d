//! Runs the body of a library, and gathers what it passes to `redis.register_function`.

use super::api::failure;
use super::confinement::Verdict;
use super::flags::{Flags, check_name};
use super::vm::{Host, Kind, NONE, Outcome, Pin, Raise, Request, Slot, Stack};
use std::collections::BTreeMap;

pub struct Function {
    pub callback: Pin,
    pub description: Option<Vec<u8>>,
    pub flags: Flags,
    pub verdict: Verdict,
}

pub struct Registrar<'a> {
    pub functions: BTreeMap<Vec<u8>, Function>,
    /// What the functions take outside the Lua state.
    pub held_bytes: usize,
    /// A copy has no time limit, and is silent: its body has been run before.
    pub is_overdue: Option<&'a mut dyn FnMut() -> bool>,
}

/// The arguments so far.
#[derive(Default)]
struct Registration {
    name: Option<Vec<u8>>,
    description: Option<Vec<u8>>,
    flags: Flags,
}

/// Where the callback is kept while the other arguments are read.
const CALLBACK: Slot = 2;

impl Host for Registrar<'_> {
    fn should_stop(&mut self) -> bool {
        self.is_overdue.as_mut().is_some_and(|is_overdue| is_overdue())
    }

    fn shows_log(&self) -> bool {
        self.is_overdue.is_some()
    }

    fn serve(&mut self, request: Request, lua: &mut Stack) -> Outcome {
        if request != Request::Register {
            return Err(failure(lua, "a library cannot run commands while it loads"));
        }
        let Registration { name, description, flags } = match lua.top() {
            1 => named_arguments(lua)?,
            2 => positional_arguments(lua)?,
            _ => return Err(failure(lua, "wrong number of arguments to redis.register_function")),
        };
        let name = name.ok_or_else(|| {
            failure(lua, "redis.register_function must get a function name argument")
        })?;
        if lua.kind(CALLBACK) != Kind::Function {
            return Err(failure(lua, "redis.register_function must get a callback argument"));
        }
        check_name(&name).map_err(|message| failure(lua, message))?;
        if self.functions.contains_key(&name) {
            return Err(failure(lua, "Function already exists in the library"));
        }
        self.held_bytes +=
            size_of::<Function>() + name.len() + description.as_ref().map_or(0, Vec::len);
        lua.afford(self.held_bytes)?;
        // The library is examined once its body has run.
        let (callback, verdict) = (lua.pin()?, Err(String::new()));
        self.functions.insert(name, Function { callback, description, flags, verdict });
        NONE
    }
}

fn string(lua: &mut Stack, slot: Slot, what: &str) -> Result<Option<Vec<u8>>, Raise> {
    match lua.text(slot) {
        Some(text) => Ok(Some(text.to_vec())),
        None => Err(failure(lua, &format!("{what} to redis.register_function must be a string"))),
    }
}

fn expect_function(lua: &mut Stack, slot: Slot, what: &str) -> Result<(), Raise> {
    match lua.kind(slot) {
        Kind::Function => Ok(()),
        _ => Err(failure(lua, &format!("{what} to redis.register_function must be a function"))),
    }
}

fn positional_arguments(lua: &mut Stack) -> Result<Registration, Raise> {
    let name = string(lua, 1, "first argument")?;
    expect_function(lua, CALLBACK, "second argument")?;
    Ok(Registration { name, ..Registration::default() })
}

fn named_arguments(lua: &mut Stack) -> Result<Registration, Raise> {
    if lua.kind(1) != Kind::Table {
        let message = "calling redis.register_function with a single argument is only applicable \
                       to Lua table (representing named arguments).";
        return Err(failure(lua, message));
    }
    let mut found = Registration::default();
    let holder = lua.push_table(1, 0)?;
    lua.each_pair(1, |lua, key| {
        let value = key + 1;
        if !matches!(lua.kind(key), Kind::String | Kind::Number) {
            let message = "named argument key given to redis.register_function is not a string";
            return Err(failure(lua, message));
        }
        match &lua.bytes(key).unwrap_or_default().to_ascii_lowercase()[..] {
            b"function_name" => found.name = string(lua, value, "function_name argument given")?,
            b"description" => found.description = string(lua, value, "description argument given")?,
            b"flags" => found.flags = flags(lua, value)?,
            b"callback" => {
                expect_function(lua, value, "callback argument given")?;
                lua.set_item(holder, 1)?;
            }
            _ => return Err(failure(lua, "unknown argument given to redis.register_function")),
        }
        Ok(())
    })?;
    lua.push_item(holder, 1)?;
    lua.replace(CALLBACK);
    Ok(found)
}

fn flags(lua: &mut Stack, list: Slot) -> Result<Flags, Raise> {
    if lua.kind(list) != Kind::Table {
        let message =
            "flags argument to redis.register_function must be a table representing function flags";
        return Err(failure(lua, message));
    }
    let mut flags = Flags::default();
    for index in 1.. {
        if lua.push_item(list, index)? == Kind::Nil {
            break;
        }
        let more = lua.bytes(lua.top()).and_then(|name| flags.with(&name.to_ascii_lowercase()));
        flags = more.ok_or_else(|| failure(lua, "unknown flag given"))?;
        lua.pop();
    }
    Ok(flags)
}
