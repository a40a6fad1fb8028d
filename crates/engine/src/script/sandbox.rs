//! Turns a fresh Lua state into one that scripts may share.
//!
//! Invariant: no script gets hold of a table that another script's globals lead to.
//! Scripts see only seals of them, and the functions that would go round a metatable have guards.

use super::libraries;
use super::seal::{look_through_seal, refuse_seal, seal};
use super::vm::{Kind, Native, Outcome, Raise, Result, Slot, Stack};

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
