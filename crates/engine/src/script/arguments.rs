//! What native functions share: reading arguments by Lua's rules, and filling tables.

use super::vm::{Kind, Native, Raise, Result, Slot, Stack};

impl Kind {
    /// The name that Lua's messages use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Absent => "no value",
            Self::Nil => "nil",
            Self::Boolean => "boolean",
            Self::Null => "userdata",
            Self::Number => "number",
            Self::String => "string",
            Self::Table => "table",
            Self::Function => "function",
            Self::Thread => "thread",
        }
    }
}

impl Stack<'_> {
    pub fn is_missing(&self, slot: Slot) -> bool {
        matches!(self.kind(slot), Kind::Absent | Kind::Nil)
    }

    pub fn wrong_type(&self, slot: Slot, expected: Kind) -> Raise {
        let (expected, found) = (expected.name(), self.kind(slot).name());
        Raise::argument(slot, format!("{expected} expected, got {found}"))
    }

    pub fn expect_number(&self, slot: Slot) -> Result<f64> {
        self.number(slot).ok_or_else(|| self.wrong_type(slot, Kind::Number))
    }

    /// A number cut down to a C `int`, as Lua's own functions cut it.
    pub fn expect_int(&self, slot: Slot) -> Result<i32> {
        self.expect_number(slot).map(|number| truncate(number) as i32)
    }

    pub fn int_or(&self, slot: Slot, default: i32) -> Result<i32> {
        if self.is_missing(slot) { Ok(default) } else { self.expect_int(slot) }
    }

    pub fn expect_text(&mut self, slot: Slot) -> Result<&[u8]> {
        self.text(slot);
        self.bytes(slot).ok_or_else(|| self.wrong_type(slot, Kind::String))
    }

    pub fn set_natives(&mut self, table: Slot, natives: &[(&str, Native)]) -> Result<()> {
        natives.iter().try_for_each(|&(name, native)| {
            // A function that replaces one of Lua's may still pass its arguments on.
            self.push_field(table, name)?;
            self.push_native(native)?;
            self.set_field(table, name)
        })
    }

    pub fn set_text(&mut self, table: Slot, name: &str, text: impl AsRef<[u8]>) -> Result<()> {
        self.push_bytes(name)?;
        self.push_bytes(text)?;
        self.set(table)
    }
}

/// A number without its fraction. Out of range, it is the lowest integer, as in C on x86-64.
pub fn truncate(number: f64) -> i64 {
    if number.abs() < i64::MAX as f64 { number as i64 } else { i64::MIN }
}

/// The integer that a number is, if it is one.
pub fn as_integer(number: f64) -> Option<i64> {
    Some(truncate(number)).filter(|&integer| integer as f64 == number)
}

/// Text as C sees it: up to its first zero byte.
pub fn until_zero(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}
