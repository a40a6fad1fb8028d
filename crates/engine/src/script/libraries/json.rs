//! `cjson`: the library's table and its settings.
//!
//! An instance from `cjson.new` keeps the settings that it changes in a table that its functions
//! are bound to. Those of `cjson` itself are bound to nil, and use the state common to all scripts.

mod decode;
mod encode;

use crate::script::vm::{Done, Kind, MAX_DEPTH, Native, ONE, Outcome, Raise, Result, Slot, Stack};
use std::ops::RangeInclusive;

#[derive(Clone, Copy)]
enum Setting {
    SparseAsObject = 1,
    SparseRatio,
    SparseSafeLen,
    EncodeDepth,
    DecodeDepth,
    Precision,
    KeepBuffer,
    EncodeInvalidNumbers,
    DecodeInvalidNumbers,
    MarkArrays,
}

use Setting::*;

/// In the order of [`Setting`].
const DEFAULTS: [i32; 10] = [0, 2, 10, 1000, 1000, 14, 1, 0, 1, 0];

/// The field of a metatable that makes its table an array, even when it is empty.
const ARRAY_MARK: &str = "__is_cjson_array";

/// The values of a switch, each stored as its position here.
const SWITCH: [&str; 3] = ["off", "on", "null"];

const FUNCTIONS: [(&str, Native); 11] = [
    ("encode", encode::encode),
    ("decode", decode::decode),
    ("new", |lua| lua.push_table(0, 0).and_then(|_| make_library(lua)).and(ONE)),
    ("encode_sparse_array", |lua| configure(lua, &[SparseAsObject, SparseRatio, SparseSafeLen])),
    ("encode_max_depth", |lua| configure(lua, &[EncodeDepth])),
    ("decode_max_depth", |lua| configure(lua, &[DecodeDepth])),
    ("encode_number_precision", |lua| configure(lua, &[Precision])),
    ("encode_keep_buffer", |lua| configure(lua, &[KeepBuffer])),
    ("encode_invalid_numbers", |lua| configure(lua, &[EncodeInvalidNumbers])),
    ("decode_invalid_numbers", |lua| configure(lua, &[DecodeInvalidNumbers])),
    ("decode_array_with_array_mt", |lua| configure(lua, &[MarkArrays])),
];

enum Values {
    Switch(&'static [&'static str]),
    Integer(RangeInclusive<i32>),
}

impl Setting {
    fn values(self) -> Values {
        match self {
            SparseAsObject | KeepBuffer | DecodeInvalidNumbers | MarkArrays => {
                Values::Switch(&SWITCH[..2])
            }
            EncodeInvalidNumbers => Values::Switch(&SWITCH),
            SparseRatio | SparseSafeLen => Values::Integer(0..=i32::MAX),
            EncodeDepth | DecodeDepth => Values::Integer(1..=i32::MAX),
            Precision => Values::Integer(1..=14),
        }
    }

    fn get(self, lua: &mut Stack) -> Result<usize> {
        let settings = lua.push_bound()?;
        let changed = if lua.kind(settings) == Kind::Table {
            lua.push_item(settings, self as usize)?;
            lua.number(settings + 1).map(|value| value as i32)
        } else {
            lua.common().json_setting(self as usize)
        };
        lua.truncate(settings - 1);
        Ok(changed.unwrap_or(DEFAULTS[self as usize - 1]) as usize)
    }

    fn depth_limit(self, lua: &mut Stack) -> Result<usize> {
        Ok(self.get(lua)?.min(MAX_DEPTH))
    }

    fn set(self, lua: &mut Stack, argument: Slot) -> Result<()> {
        let value = match self.values() {
            Values::Switch(_) if lua.kind(argument) == Kind::Boolean => {
                lua.is_true(argument).into()
            }
            Values::Switch(names) => {
                let text = lua.expect_text(argument)?;
                names.iter().position(|name| name.as_bytes() == text).ok_or_else(|| {
                    Raise::argument(argument, format!("invalid option '{}'", text.escape_ascii()))
                })? as i32
            }
            Values::Integer(range) => Some(lua.expect_int(argument)?)
                .filter(|value| range.contains(value))
                .ok_or_else(|| {
                    let (low, high) = range.into_inner();
                    Raise::argument(1, format!("expected integer between {low} and {high}"))
                })?,
        };
        let settings = lua.push_bound()?;
        if lua.kind(settings) == Kind::Table {
            lua.push_number(value)?;
            lua.set_item(settings, self as usize)?;
        } else {
            lua.common().set_json_setting(self as usize, value);
        }
        lua.pop();
        Ok(())
    }
}

/// Replaces the settings on top of the stack with an instance that is bound to them.
pub fn make_library(lua: &mut Stack) -> Result<()> {
    let library = lua.push_table(0, FUNCTIONS.len() + 3)? - 1;
    lua.insert(library);
    let settings = library + 1;
    for (name, native) in FUNCTIONS {
        lua.push_copy(settings)?;
        lua.push_native(native)?;
        lua.set_field(library, name)?;
    }
    lua.pop();
    lua.push_null()?;
    lua.set_field(library, "null")?;
    lua.set_text(library, "_NAME", "cjson")?;
    lua.set_text(library, "_VERSION", "2.1.0")
}

/// Sets those settings that have an argument, and returns them all.
fn configure(lua: &mut Stack, settings: &[Setting]) -> Outcome {
    let count = settings.len() as Slot;
    if lua.top() > count {
        return Err(Raise::argument(count + 1, "found too many arguments"));
    }
    for (argument, setting) in (1..).zip(settings) {
        if !lua.is_missing(argument) {
            setting.set(lua, argument)?;
        }
    }
    for setting in settings {
        match (setting.values(), setting.get(lua)?) {
            (Values::Switch(_), value @ (0 | 1)) => lua.push_bool(value == 1)?,
            (Values::Switch(names), value) => lua.push_bytes(names[value])?,
            (Values::Integer(_), value) => lua.push_number(value as f64)?,
        }
    }
    Ok(Done::Values(count))
}

fn expect_one_argument(lua: &Stack) -> Result<()> {
    if lua.top() == 1 { Ok(()) } else { Err(Raise::argument(1, "expected 1 argument")) }
}
