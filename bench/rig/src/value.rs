//! A reply, keeping every distinction that the wire makes, down to the spelling of a double.

use std::fmt;
use std::io::{self, BufRead, Read};

/// A RESP2 or RESP3 reply. It compares with text, integers and arrays of those.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Status(String),
    Error(String),
    Int(i64),
    Bulk(Vec<u8>),
    /// RESP2's `$-1`.
    NullBulk,
    /// RESP2's `*-1`.
    NullArray,
    /// RESP3's `_`.
    Null,
    Array(Vec<Value>),
    /// Keys and values in turn, as RESP2 would send them.
    Map(Vec<Value>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    Double(String),
    BigNumber(String),
    Bool(bool),
    /// The text with its format prefix, such as `txt:`.
    Verbatim(Vec<u8>),
}

impl Value {
    /// Reads one reply.
    pub fn read(input: &mut impl BufRead) -> io::Result<Value> {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let malformed = || io::Error::other(format!("malformed reply: {}", line.escape_ascii()));
        let [kind, rest @ .., b'\r', b'\n'] = line.as_slice() else { return Err(malformed()) };
        let text = String::from_utf8_lossy(rest);
        let length = || text.parse::<u64>().map_err(|_| malformed());
        Ok(match (kind, rest) {
            (b'$', b"-1") => Value::NullBulk,
            (b'*', b"-1") => Value::NullArray,
            (b'_', b"") => Value::Null,
            (b'#', b"t" | b"f") => Value::Bool(rest == b"t"),
            (b'+', _) => Value::Status(text.into()),
            (b'-', _) => Value::Error(text.into()),
            (b',', _) => Value::Double(text.into()),
            (b'(', _) => Value::BigNumber(text.into()),
            (b':', _) => Value::Int(text.parse().map_err(|_| malformed())?),
            (b'$', _) => Value::Bulk(read_blob(input, length()?)?),
            (b'=', _) => Value::Verbatim(read_blob(input, length()?)?),
            (b'*', _) => Value::Array(read_items(input, length()?)?),
            (b'~', _) => Value::Set(read_items(input, length()?)?),
            (b'>', _) => Value::Push(read_items(input, length()?)?),
            (b'%', _) => Value::Map(read_items(input, length()?.saturating_mul(2))?),
            _ => return Err(malformed()),
        })
    }

    /// Whether this is any of the three nulls.
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null | Value::NullBulk | Value::NullArray)
    }

    /// Whether this is an error that starts with `prefix`.
    pub fn is_error(&self, prefix: &str) -> bool {
        matches!(self, Value::Error(message) if message.starts_with(prefix))
    }

    /// The content of a string of any kind, or the spelling of a double.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Value::Status(text) | Value::Double(text) | Value::BigNumber(text) => {
                Some(text.as_bytes())
            }
            Value::Bulk(bytes) => Some(bytes),
            Value::Verbatim(bytes) => bytes.get("txt:".len()..),
            _ => None,
        }
    }

    /// The elements of an aggregate of any kind.
    pub fn as_items(&self) -> Option<&[Value]> {
        match self {
            Value::Array(items) | Value::Map(items) | Value::Set(items) | Value::Push(items) => {
                Some(items)
            }
            _ => None,
        }
    }

    /// The elements of an aggregate, to edit in place. Anything else has none.
    pub fn items_mut(&mut self) -> &mut [Value] {
        match self {
            Value::Array(items) | Value::Map(items) | Value::Set(items) | Value::Push(items) => {
                items
            }
            _ => &mut [],
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        let Some(bytes) = self.as_bytes() else { panic!("expected a string, got {self:?}") };
        bytes
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into()
    }

    /// An integer reply, or a string that spells one.
    #[track_caller]
    pub fn int(&self) -> i64 {
        if let Value::Int(number) = self {
            return *number;
        }
        let Ok(number) = self.text().parse() else { panic!("expected an integer, got {self:?}") };
        number
    }

    #[track_caller]
    pub fn items(&self) -> &[Value] {
        let Some(items) = self.as_items() else { panic!("expected an aggregate, got {self:?}") };
        items
    }

    /// The value after `name` in a map or a flat array of pairs.
    #[track_caller]
    pub fn field(&self, name: &str) -> &Value {
        let found = self.items().chunks_exact(2).find(|pair| pair[0] == name);
        let Some(pair) = found else { panic!("no field {name} in {self:?}") };
        &pair[1]
    }
}

fn read_blob(input: &mut impl BufRead, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(length).read_to_end(&mut bytes)?;
    let mut end = [0; 2];
    input.read_exact(&mut end)?;
    if &end != b"\r\n" {
        return Err(io::Error::other("malformed reply: a string is longer than declared"));
    }
    Ok(bytes)
}

fn read_items(input: &mut impl BufRead, count: u64) -> io::Result<Vec<Value>> {
    (0..count).map(|_| Value::read(input)).collect()
}

impl std::ops::Index<usize> for Value {
    type Output = Value;

    #[track_caller]
    fn index(&self, index: usize) -> &Value {
        let Some(item) = self.items().get(index) else { panic!("no item {index} in {self:?}") };
        item
    }
}

impl PartialEq<&str> for Value {
    fn eq(&self, text: &&str) -> bool {
        self.as_bytes() == Some(text.as_bytes())
    }
}

impl PartialEq<String> for Value {
    fn eq(&self, text: &String) -> bool {
        *self == text.as_str()
    }
}

impl PartialEq<i64> for Value {
    fn eq(&self, number: &i64) -> bool {
        *self == Value::Int(*number)
    }
}

impl<T, const N: usize> PartialEq<[T; N]> for Value
where
    Value: PartialEq<T>,
{
    fn eq(&self, expected: &[T; N]) -> bool {
        self.as_items().is_some_and(|items| items == expected)
    }
}

/// One line, with RESP's own marks for the types that would otherwise look alike.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Status(text) => write!(f, "+{text}"),
            Value::Error(text) => write!(f, "-{text}"),
            Value::Int(number) => write!(f, "{number}"),
            Value::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Value::NullBulk => f.write_str("$-1"),
            Value::NullArray => f.write_str("*-1"),
            Value::Null => f.write_str("null"),
            Value::Array(items) => write!(f, "{items:?}"),
            Value::Map(items) => write!(f, "%{items:?}"),
            Value::Set(items) => write!(f, "~{items:?}"),
            Value::Push(items) => write!(f, ">{items:?}"),
            Value::Double(text) => write!(f, "double({text})"),
            Value::BigNumber(text) => write!(f, "big({text})"),
            Value::Bool(truth) => write!(f, "{truth}"),
            Value::Verbatim(bytes) => write!(f, "=\"{}\"", bytes.escape_ascii()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(wire: &str) -> io::Result<Value> {
        Value::read(&mut wire.as_bytes())
    }

    #[test]
    fn replies_compare_with_plain_values() {
        let reply = parse("%2\r\n+n\r\n:-7\r\n$1\r\nl\r\n*2\r\n=5\r\ntxt:a\r\n,1.5\r\n").unwrap();
        assert_eq!(*reply.field("n"), -7);
        assert_eq!(*reply.field("l"), ["a", "1.5"]);
        assert_ne!(parse("-OK\r\n").unwrap(), "OK");
        assert_ne!(parse("$-1\r\n").unwrap(), parse("*-1\r\n").unwrap());
    }

    #[test]
    fn malformed_replies_are_refused() {
        for wire in ["", "+OK\n", "$1\r\nab\r\n", "$5\r\nab", "*2\r\n:1\r\n", ":x\r\n", "?\r\n"] {
            assert!(parse(wire).is_err(), "{wire:?}");
        }
    }
}
