//! Guards and replacements for functions of Lua's own libraries.

use crate::script::arguments::{as_integer, until_zero};
use crate::script::vm::{Done, Kind, Native, ONE, Outcome, Raise, Result, Slot, Stack};
use shardwell_resp::parse_int;
use std::ffi::CString;

/// The most values that Lua lets a function have on its stack.
const MAX_VALUES: i64 = 8000;

/// Lua's matcher recurses once for each repetition in a pattern, with no limit of its own.
const MAX_REPETITIONS: usize = 5000;

pub fn guard(lua: &mut Stack, globals: Slot) -> Result<()> {
    let base: [(&str, Native); 6] = [
        ("load", load),
        ("loadstring", load_string),
        ("pcall", protected_call),
        ("unpack", unpack),
        ("tonumber", to_number),
        ("tostring", to_string),
    ];
    lua.set_natives(globals, &base)?;
    lua.push_field(globals, "string")?;
    for name in ["match", "gmatch", "gfind", "gsub"] {
        lua.set_natives(lua.top(), &[(name, check_pattern)])?;
    }
    lua.set_natives(lua.top(), &[("find", find), ("rep", repeat)])?;
    lua.pop();
    lua.push_field(globals, "coroutine")?;
    lua.set_natives(lua.top(), &[("create", new_coroutine), ("wrap", new_coroutine)])?;
    lua.pop();
    Ok(())
}

fn load_string(lua: &mut Stack) -> Outcome {
    lua.with_text(1, |source, lua| compile(lua, source, source))
}

/// Gathers the whole source first, so that no Lua code runs in the middle of a parse.
fn load(lua: &mut Stack) -> Outcome {
    if lua.kind(1) != Kind::Function {
        return Err(lua.wrong_type(1, Kind::Function));
    }
    let piece = lua.top() + 1;
    let mut source = Vec::new();
    loop {
        lua.poll_host()?;
        lua.push_copy(1)?;
        if !lua.call(piece) {
            return nil_and_message(lua);
        }
        let missing = lua.is_missing(piece);
        match lua.text(piece) {
            Some([]) => break,
            Some(text) => source.extend_from_slice(text),
            None if missing => break,
            None => {
                lua.push_bytes("reader function must return a string")?;
                return nil_and_message(lua);
            }
        }
        lua.afford(source.len())?;
        lua.truncate(piece - 1);
    }
    lua.truncate(piece - 1);
    compile(lua, &source, b"=(load)")
}

fn compile(lua: &mut Stack, source: &[u8], default_name: &[u8]) -> Outcome {
    let name = if lua.is_missing(2) { default_name } else { lua.expect_text(2)? };
    let name = CString::new(until_zero(name)).unwrap_or_default();
    if lua.compile(source, &name)? { ONE } else { nil_and_message(lua) }
}

fn nil_and_message(lua: &mut Stack) -> Outcome {
    lua.push_nil()?;
    lua.insert(lua.top() - 1);
    Ok(Done::Values(2))
}

/// `pcall`, except that an error table such as `redis.call` raises comes back as its text.
fn protected_call(lua: &mut Stack) -> Outcome {
    if lua.top() == 0 {
        return Ok(Done::Original);
    }
    lua.push_bool(true)?;
    lua.insert(1);
    if !lua.call(2) {
        if lua.kind(2) == Kind::Table {
            match lua.push_field(2, "err")? {
                Kind::String | Kind::Number => lua.replace(2),
                _ => lua.pop(),
            }
        }
        lua.push_bool(false)?;
        lua.replace(1);
    }
    Ok(Done::Values(lua.top()))
}

/// Lua's `unpack` works out the length of the range in an `int`, which may overflow.
fn unpack(lua: &mut Stack) -> Outcome {
    if lua.top() > 1 && lua.kind(1) == Kind::Table {
        let first = lua.int_or(2, 1)?;
        let last = lua.int_or(3, lua.len(1) as i32)?;
        if i64::from(last) - i64::from(first) >= MAX_VALUES {
            return Err(Raise::located("too many results to unpack"));
        }
        lua.truncate(1);
        lua.push_number(first)?;
        lua.push_number(last)?;
    }
    Ok(Done::Original)
}

/// Integers are most of what scripts convert, and C's `strtod` is slow.
fn to_number(lua: &mut Stack) -> Outcome {
    match lua.bytes(1).and_then(parse_int) {
        Some(integer) if lua.top() == 1 => lua.push_number(integer as f64).and(ONE),
        _ => Ok(Done::Original),
    }
}

/// Lua prints 14 digits with C's `sprintf`, which is slow too.
fn to_string(lua: &mut Stack) -> Outcome {
    let number = if lua.kind(1) == Kind::Number { lua.number(1) } else { None };
    match number.filter(|number| (1.0..1e14).contains(&number.abs())).and_then(as_integer) {
        Some(integer) => lua.push_bytes(itoa::Buffer::new().format(integer)).and(ONE),
        None => Ok(Done::Original),
    }
}

fn check_pattern(lua: &mut Stack) -> Outcome {
    let pattern = lua.bytes(2).unwrap_or_default();
    let repetitions = || pattern.iter().filter(|byte| b"?*+-".contains(byte)).count();
    if pattern.len() > MAX_REPETITIONS && repetitions() > MAX_REPETITIONS {
        return Err(Raise::located("pattern too complex"));
    }
    Ok(Done::Original)
}

fn find(lua: &mut Stack) -> Outcome {
    let plain = lua.is_true(4);
    if plain { Ok(Done::Original) } else { check_pattern(lua) }
}

/// Refuses a huge result before building it, which Lua's own does byte by byte.
fn repeat(lua: &mut Stack) -> Outcome {
    lua.with_text(1, |text, lua| {
        let count = usize::try_from(lua.expect_int(2)?).unwrap_or(0);
        lua.afford(text.len().saturating_mul(count))?;
        lua.push_bytes(text.repeat(count)).and(ONE)
    })
}

/// Each coroutine counts its own instructions, so a tree of short ones would never be polled.
fn new_coroutine(lua: &mut Stack) -> Outcome {
    lua.poll_host().map(|()| Done::Original)
}
