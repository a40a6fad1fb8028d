//! The `redis` table, which is also `server`.

use super::arguments::until_zero;
use super::sandbox;
use super::seal::seal;
use super::vm::{NONE, Native, ONE, Outcome, Raise, Request, Result, Slot, Stack};
use sha1::{Digest as _, Sha1};

/// A script's SHA-1, in lower-case hexadecimal.
pub type Digest = [u8; 40];

/// Whose behaviour scripts can count on.
const VERSIONS: [(&str, [u8; 3]); 2] =
    [("REDIS_VERSION", [8, 8, 0]), ("VALKEY_VERSION", [9, 1, 0])];

/// The field that marks an error table whose error is already in the statistics.
pub const COUNTED: &str = "ignore_error_stats_update";

pub const TO_AOF: i32 = 1;
pub const TO_REPLICAS: i32 = 2;

const LOG_LEVELS: [(&str, log::Level); 4] = [
    ("LOG_DEBUG", log::Level::Trace),
    ("LOG_VERBOSE", log::Level::Debug),
    ("LOG_NOTICE", log::Level::Info),
    ("LOG_WARNING", log::Level::Warn),
];

const WHILE_RUNNING: &[(&str, Native)] = &[
    ("call", |lua| lua.ask_host(Request::Call)),
    ("pcall", |lua| lua.ask_host(Request::ProtectedCall)),
    ("acl_check_cmd", |lua| lua.ask_host(Request::CheckAcl)),
    ("setresp", |lua| lua.ask_host(Request::SetProtocol)),
    ("set_repl", |lua| lua.ask_host(Request::SetReplication)),
    ("sha1hex", sha1_hex),
    ("error_reply", error_reply),
    ("status_reply", status_reply),
];

/// Effects are always what is replicated, and there is no debugger.
const ONLY_IN_EVAL: &[(&str, Native)] = &[
    ("replicate_commands", |lua| lua.push_bool(true).and(ONE)),
    ("breakpoint", |lua| lua.push_bool(false).and(ONE)),
    ("debug", |_| NONE),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Eval,
    Function,
    /// The body of a library, which only registers functions.
    Library,
}

/// Adds the table to a real table of globals.
pub fn install(lua: &mut Stack, globals: Slot, purpose: Use) -> Result<()> {
    let api = lua.push_table(0, 32)?;
    lua.set_text(api, "SERVER_NAME", "shardwell")?;
    for (name, [major, minor, patch]) in VERSIONS {
        lua.set_text(api, name, format!("{major}.{minor}.{patch}"))?;
        lua.push_number(i32::from_be_bytes([0, major, minor, patch]))?;
        lua.set_field(api, &format!("{name}_NUM"))?;
    }
    let mut numbers = Vec::from_iter(LOG_LEVELS.iter().map(|(name, _)| *name).zip(0..));
    lua.set_natives(api, &[("log", write_log)])?;
    if purpose == Use::Library {
        lua.set_natives(api, &[("register_function", |lua| lua.ask_host(Request::Register))])?;
        sandbox::refuse_missing_fields(lua, api)?;
    } else {
        lua.set_natives(api, WHILE_RUNNING)?;
        numbers.extend([
            ("REPL_NONE", 0),
            ("REPL_AOF", TO_AOF),
            ("REPL_SLAVE", TO_REPLICAS),
            ("REPL_REPLICA", TO_REPLICAS),
            ("REPL_ALL", TO_AOF | TO_REPLICAS),
        ]);
    }
    if purpose == Use::Eval {
        lua.set_natives(api, ONLY_IN_EVAL)?;
    }
    for (name, number) in numbers {
        lua.push_number(number)?;
        lua.set_field(api, name)?;
    }
    seal(lua)?;
    lua.push_copy(api)?;
    lua.set_field(globals, "server")?;
    lua.set_field(globals, "redis")
}

pub fn digest(text: &[u8]) -> Digest {
    let hash = Sha1::digest(text);
    std::array::from_fn(|at| {
        b"0123456789abcdef"[usize::from(hash[at / 2] >> (4 - at % 2 * 4) & 15)]
    })
}

/// A digest as a client gives it, in any case.
pub fn parse_digest(text: &[u8]) -> Option<Digest> {
    Some(Digest::try_from(text).ok()?.map(|digit| digit.to_ascii_lowercase()))
}

/// Pushes `{[name] = text}`, and returns its slot.
pub fn push_tagged(lua: &mut Stack, name: &str, text: impl AsRef<[u8]>) -> Result<Slot> {
    let table = lua.push_table(0, 1)?;
    lua.set_text(table, name, text).and(Ok(table))
}

/// Raises an error table with the code `ERR`.
pub fn failure(lua: &mut Stack, message: &str) -> Raise {
    push_tagged(lua, "err", format!("ERR {message}")).err().unwrap_or(Raise::Top)
}

/// The only argument, or else pushes the error table to return.
fn sole_string(lua: &mut Stack) -> Result<Option<Vec<u8>>> {
    let text = lua.bytes(1).filter(|_| lua.top() == 1).map(<[u8]>::to_vec);
    if text.is_none() {
        push_tagged(lua, "err", "ERR wrong number or type of arguments")?;
    }
    Ok(text)
}

fn status_reply(lua: &mut Stack) -> Outcome {
    if let Some(text) = sole_string(lua)? {
        push_tagged(lua, "ok", text)?;
    }
    ONE
}

/// The first word is the error's code. A single word gets `ERR` before it.
fn error_reply(lua: &mut Stack) -> Outcome {
    if let Some(text) = sole_string(lua)? {
        let text = until_zero(text.strip_prefix(b"-").unwrap_or(&text));
        let (code, message) = match memchr::memchr(b' ', text) {
            Some(space) => (&text[..space], &text[space + 1..]),
            None => (&b"ERR"[..], text),
        };
        push_tagged(lua, "err", [code, b" ", trim_line_breaks(message)].concat())?;
    }
    ONE
}

pub fn trim_line_breaks(mut text: &[u8]) -> &[u8] {
    while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = text {
        text = rest;
    }
    text
}

fn sha1_hex(lua: &mut Stack) -> Outcome {
    if lua.top() != 1 {
        return Err(failure(lua, "wrong number of arguments"));
    }
    let digest = digest(lua.text(1).unwrap_or_default());
    lua.push_bytes(digest).and(ONE)
}

fn write_log(lua: &mut Stack) -> Outcome {
    if lua.top() < 2 {
        return Err(failure(lua, "redis.log() requires two arguments or more."));
    }
    let Some(level) = lua.number(1) else {
        return Err(failure(lua, "First argument must be a number (log level)."));
    };
    let Some(&(_, level)) = LOG_LEVELS.get(level as i64 as usize) else {
        return Err(failure(lua, "Invalid log level."));
    };
    if log::log_enabled!(level) && lua.shows_log() {
        let mut words = String::new();
        for slot in 2..=lua.top() {
            if let Some(text) = lua.text(slot) {
                // A line break would let a script forge lines of the log.
                let text = String::from_utf8_lossy(text);
                words.extend(text.chars().map(|c| if c.is_control() { ' ' } else { c }));
                words.push(' ');
                lua.afford(words.len())?;
            }
        }
        log::log!(level, "{}", words.trim_end());
    }
    NONE
}
