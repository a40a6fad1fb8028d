//! Turns a fresh Lua state into one that scripts may share.
//!
//! Invariant: no script gets hold of a table that another script's globals lead to.
//!
//! Stock Lua has no read-only tables, so scripts see *seals*: empty tables whose metatable reads
//! from the real one and refuses writes. The functions that would go round a metatable have guards.

use super::libraries;
use super::vm::{Done, Kind, Native, Outcome, Raise, Result, Slot, Stack};

const READ_ONLY: &str = "Attempt to modify a readonly table";

/// The field of a seal's metatable that holds the real table.
const SEALED: &str = "__sealed";

const REMOVED: [&str; 6] = ["dofile", "loadfile", "print", "getfenv", "setfenv", "newproxy"];

/// Trims, guards and seals the libraries, and pushes the real table of globals.
pub fn build(lua: &mut Stack) -> Result<Slot> {
    let globals = lua.push_globals()?;
    for name in REMOVED {
        lua.push_nil()?;
        lua.set_field(globals, name)?;
    }
    let os = lua.push_table(0, 1)?;
    lua.push_field(globals, "os")?;
    lua.push_field(os + 1, "clock")?;
    lua.set_field(os, "clock")?;
    lua.pop();
    lua.set_field(globals, "os")?;

    let guards: [(&str, Native); 5] = [
        ("rawset", refuse_seal),
        ("setmetatable", refuse_seal),
        ("rawget", look_through_seal),
        ("next", look_through_seal),
        ("pairs", look_through_seal),
    ];
    lua.set_natives(globals, &guards)?;
    lua.push_field(globals, "table")?;
    lua.set_natives(globals + 1, &[("insert", refuse_seal), ("foreach", look_through_seal)])?;
    lua.pop();
    libraries::open(lua, globals)?;

    lua.push_nil()?;
    lua.set_field(globals, "_G")?;
    lua.each_pair(globals, |lua, name| {
        if lua.kind(name + 1) == Kind::Table {
            lua.push_copy(name)?;
            lua.push_copy(name + 1)?;
            seal(lua)?;
            lua.set(globals)?;
        }
        Ok(())
    })?;
    hide_string_metatable(lua, globals)?;

    refuse_missing_fields(lua, globals)?;
    lua.push_copy(globals)?;
    seal(lua)?;
    lua.push_copy(globals + 1)?;
    lua.set_field(globals, "_G")?;
    lua.set_globals();
    Ok(globals)
}

/// Makes the globals of all code, compiled or not, those of a real table.
pub fn switch_globals(lua: &mut Stack, real: Slot) -> Result<()> {
    let seal = lua.push_globals()?;
    lua.push_metatable(seal)?;
    lua.push_copy(real)?;
    lua.set_field(seal + 1, "__index")?;
    lua.truncate(seal - 1);
    Ok(())
}

/// Replaces the table on top of the stack with a seal of it.
pub fn seal(lua: &mut Stack) -> Result<()> {
    let real = lua.top();
    let seal = lua.push_table(0, 0)?;
    let metatable = lua.push_table(0, 4)?;
    for name in ["__index", SEALED] {
        lua.push_copy(real)?;
        lua.set_field(metatable, name)?;
    }
    lua.set_natives(metatable, &[("__newindex", |_| Err(Raise::located(READ_ONLY)))])?;
    // What `getmetatable` answers has to be read-only too.
    lua.push_copy(seal)?;
    lua.set_field(metatable, "__metatable")?;
    lua.set_metatable(seal);
    lua.replace(real);
    Ok(())
}

/// Makes it an error to read a field that a table does not have.
pub fn refuse_missing_fields(lua: &mut Stack, table: Slot) -> Result<()> {
    let metatable = lua.push_table(0, 1)?;
    lua.set_natives(metatable, &[("__index", missing_field)])?;
    lua.set_metatable(table);
    Ok(())
}

fn missing_field(lua: &mut Stack) -> Outcome {
    Err(Raise::Located(match lua.text(2) {
        Some(name) => {
            [b"Script attempted to access nonexistent global variable '", name, b"'"].concat()
        }
        None => b"Second argument to luaProtectedTableError must be a string or number".to_vec(),
    }))
}

fn hide_string_metatable(lua: &mut Stack, globals: Slot) -> Result<()> {
    let top = lua.top();
    lua.push_bytes("")?;
    lua.push_metatable(top + 1)?;
    let shown = lua.push_table(0, 1)?;
    lua.push_field(globals, "string")?;
    lua.set_field(shown, "__index")?;
    seal(lua)?;
    lua.set_field(top + 2, "__metatable")?;
    lua.truncate(top);
    Ok(())
}

/// If the first argument is a seal, pushes its real table.
fn push_unsealed(lua: &mut Stack) -> Result<bool> {
    if lua.kind(1) != Kind::Table {
        return Ok(false);
    }
    let Some(metatable) = lua.push_metatable(1)? else { return Ok(false) };
    let sealed = lua.push_field(metatable, SEALED)? == Kind::Table;
    lua.replace(metatable);
    if !sealed {
        lua.pop();
    }
    Ok(sealed)
}

fn refuse_seal(lua: &mut Stack) -> Outcome {
    if push_unsealed(lua)? { Err(Raise::Plain(READ_ONLY)) } else { Ok(Done::Original) }
}

/// Gives the function a copy of the real table, since `pairs` returns what it is given.
fn look_through_seal(lua: &mut Stack) -> Outcome {
    if push_unsealed(lua)? {
        let real = lua.top();
        let copy = lua.push_table(0, 0)?;
        lua.each_pair(real, |lua, key| {
            lua.push_copy(key)?;
            lua.push_copy(key + 1)?;
            lua.set(copy)
        })?;
        lua.replace(1);
        lua.pop();
    }
    Ok(Done::Original)
}
