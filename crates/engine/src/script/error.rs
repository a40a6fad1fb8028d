//! The error replies of scripts.

use super::api::{COUNTED, trim_line_breaks};
use super::arguments::until_zero;
use super::vm::{Kind, Place, Raise, Result, Slot, Stack};

#[derive(Debug)]
pub struct ScriptError {
    /// Starts with the error's code.
    pub text: Vec<u8>,
    /// Whether it is a command's error, which the statistics have already.
    pub counted: bool,
}

impl ScriptError {
    /// An error with the code `ERR` that quotes what a client or a script gave.
    pub fn about(before: &str, subject: &[u8], after: &str) -> Self {
        let text = [b"ERR ", before.as_bytes(), subject, after.as_bytes()].concat();
        Self { text, counted: false }
    }

    /// The error in a table's `err` field, if that holds one of these kinds of value.
    pub fn in_table(lua: &mut Stack, table: Slot, kinds: &[Kind]) -> Result<Option<Self>> {
        let top = lua.top();
        let mut error = None;
        if kinds.contains(&lua.push_field(table, "err")?) {
            let text = trim_line_breaks(until_zero(lua.expect_text(top + 1)?)).to_vec();
            let counted = lua.push_field(table, COUNTED)? == Kind::Boolean && lua.is_true(top + 2);
            error = Some(Self { text, counted });
        }
        lua.truncate(top);
        Ok(error)
    }

    /// The error for the value on top of the stack, which a script has raised.
    pub fn raised(lua: &mut Stack) -> Result<Self> {
        let slot = lua.top();
        Ok(match lua.kind(slot) {
            Kind::Table => Self::in_table(lua, slot, &[Kind::String, Kind::Number])?
                .unwrap_or_else(|| "unknown error".into()),
            Kind::String | Kind::Number => Self::about("", until_zero(lua.expect_text(slot)?), ""),
            Kind::Boolean => lua.is_true(slot).to_string().as_str().into(),
            kind => kind.name().into(),
        })
    }

    /// Adds the script's name and line.
    pub fn at(mut self, name: &[u8], place: Option<Place>) -> Self {
        if let Some(Place { source, line }) = place {
            let line = format!(":{line}.");
            self.text.extend([b" script: ", name, b", on ", &source, line.as_bytes()].concat());
        }
        self
    }
}

impl From<&str> for ScriptError {
    fn from(message: &str) -> Self {
        Self::about(message, b"", "")
    }
}

impl From<ScriptError> for crate::Error {
    fn from(error: ScriptError) -> Self {
        Self::new(error.text)
    }
}

/// Outside a script, work on the stack can fail only for lack of room.
impl From<Raise> for ScriptError {
    fn from(_: Raise) -> Self {
        "not enough memory".into()
    }
}
