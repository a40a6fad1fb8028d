//! The libraries that scripts have besides `redis`.

mod bit;
mod json;
mod msgpack;
mod random;
mod standard;
mod structs;

use super::arguments::as_integer;
use super::vm::{Kind, Result, Slot, Stack};

pub fn open(lua: &mut Stack, globals: Slot) -> Result<()> {
    standard::guard(lua, globals)?;
    lua.push_field(globals, "math")?;
    lua.set_natives(lua.top(), random::FUNCTIONS)?;
    lua.pop();
    lua.push_nil()?;
    json::make_library(lua)?;
    lua.set_field(globals, "cjson")?;
    for (name, functions) in
        [("bit", bit::FUNCTIONS), ("cmsgpack", msgpack::FUNCTIONS), ("struct", structs::FUNCTIONS)]
    {
        let table = lua.push_table(0, functions.len())?;
        lua.set_natives(table, functions)?;
        lua.set_field(globals, name)?;
    }
    Ok(())
}

/// What an encoder needs to know to choose between an array and a map.
struct Shape {
    pairs: usize,
    /// The highest key, if all are positive integers.
    last_index: Option<usize>,
}

impl Shape {
    fn of(lua: &mut Stack, table: Slot) -> Result<Self> {
        let mut shape = Self { pairs: 0, last_index: Some(0) };
        lua.each_pair(table, |lua, key| {
            shape.pairs += 1;
            shape.last_index =
                shape.last_index.filter(|_| lua.kind(key) == Kind::Number).and_then(|last| {
                    let index = lua.number(key).and_then(as_integer).filter(|&index| index > 0)?;
                    Some(last.max(index as usize))
                });
            Ok(())
        })?;
        Ok(shape)
    }
}
