//! Read-only tables, which stock Lua lacks.
//!
//! A *seal* is an empty table whose metatable reads from the real one and refuses writes.

use super::vm::{Done, Kind, Outcome, Raise, Result, Slot, Stack};

const READ_ONLY: &str = "Attempt to modify a readonly table";

/// The field of a seal's metatable that holds the real table.
const SEALED: &str = "__sealed";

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

/// If the value is a seal, pushes its real table.
pub fn push_unsealed(lua: &mut Stack, slot: Slot) -> Result<bool> {
    if lua.kind(slot) != Kind::Table {
        return Ok(false);
    }
    let Some(metatable) = lua.push_metatable(slot)? else { return Ok(false) };
    let sealed = lua.push_field(metatable, SEALED)? == Kind::Table;
    lua.replace(metatable);
    if !sealed {
        lua.pop();
    }
    Ok(sealed)
}

pub fn refuse_seal(lua: &mut Stack) -> Outcome {
    if push_unsealed(lua, 1)? { Err(Raise::Plain(READ_ONLY)) } else { Ok(Done::Original) }
}

/// Gives the function a copy of the real table, since `pairs` returns what it is given.
pub fn look_through_seal(lua: &mut Stack) -> Outcome {
    if push_unsealed(lua, 1)? {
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
