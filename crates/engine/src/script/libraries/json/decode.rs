//! `cjson.decode`.

use super::{ARRAY_MARK, Setting, expect_one_argument};
use crate::script::arguments::until_zero;
use crate::script::seal::seal;
use crate::script::vm::{ONE, Outcome, Raise, Result, Slot, Stack};
use shardwell_resp::{parse_float, parse_int};
use std::borrow::Cow;

pub fn decode(lua: &mut Stack) -> Outcome {
    expect_one_argument(lua)?;
    lua.with_text(1, |text, lua| {
        if matches!(text, [0, _, ..] | [_, 0, ..]) {
            return Err(Raise::located("JSON parser does not support UTF-16 or UTF-32"));
        }
        let mut parser = Parser {
            text: until_zero(text),
            at: 0,
            token_start: 0,
            max_depth: Setting::DecodeDepth.depth_limit(lua)?,
            lenient: Setting::DecodeInvalidNumbers.get(lua)? == 1,
            array_metatable: match Setting::MarkArrays.get(lua)? {
                0 => None,
                _ => Some(push_array_metatable(lua)?),
            },
        };
        let token = parser.token();
        parser.value(lua, token, 0)?;
        match parser.token() {
            Token::End => ONE,
            token => Err(parser.expected("the end", &token)),
        }
    })
}

fn push_array_metatable(lua: &mut Stack) -> Result<Slot> {
    let metatable = lua.push_table(0, 1)?;
    lua.push_bool(true)?;
    lua.set_field(metatable, ARRAY_MARK)?;
    seal(lua).and(Ok(metatable))
}

enum Token<'a> {
    /// One of `{}[]:,`.
    Mark(u8),
    String(Cow<'a, [u8]>),
    Number(f64),
    Boolean(bool),
    Null,
    End,
    Invalid(&'static str),
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
    /// Where the last token began, or went wrong.
    token_start: usize,
    max_depth: usize,
    /// Whether numbers may be all that C reads: `+1`, `01`, `0x1`, `inf` and `nan`.
    lenient: bool,
    array_metatable: Option<Slot>,
}

impl<'a> Parser<'a> {
    fn value(&mut self, lua: &mut Stack, token: Token, depth: usize) -> Result<()> {
        match token {
            Token::String(bytes) => lua.push_bytes(bytes),
            Token::Number(number) => lua.push_number(number),
            Token::Boolean(value) => lua.push_bool(value),
            Token::Null => lua.push_null(),
            Token::Mark(b'{' | b'[') if depth == self.max_depth => Err(Raise::located(format!(
                "Found too many nested data structures ({}) at character {}",
                depth + 1,
                self.at
            ))),
            Token::Mark(b'{') => self.table(lua, b'}', depth + 1),
            Token::Mark(b'[') => self.table(lua, b']', depth + 1),
            token => Err(self.expected("value", &token)),
        }
    }

    /// Reads the rest of an object or array, which `closer` ends.
    fn table(&mut self, lua: &mut Stack, closer: u8, depth: usize) -> Result<()> {
        let table = lua.push_table(0, 0)?;
        if let (b']', Some(metatable)) = (closer, self.array_metatable) {
            lua.push_copy(metatable)?;
            lua.set_metatable(table);
        }
        for index in 1.. {
            let mut token = self.token();
            match token {
                Token::Mark(mark) if mark == closer => break,
                _ if index == 1 => {}
                Token::Mark(b',') => token = self.token(),
                _ if closer == b']' => return Err(self.expected("comma or array end", &token)),
                _ => return Err(self.expected("comma or object end", &token)),
            }
            if closer == b']' {
                self.value(lua, token, depth)?;
                lua.set_item(table, index)?;
            } else {
                self.key(lua, token)?;
                let token = self.token();
                self.value(lua, token, depth)?;
                lua.set(table)?;
            }
        }
        Ok(())
    }

    fn key(&mut self, lua: &mut Stack, token: Token) -> Result<()> {
        let Token::String(key) = token else {
            return Err(self.expected("object key string", &token));
        };
        match self.token() {
            Token::Mark(b':') => lua.push_bytes(key),
            token => Err(self.expected("colon", &token)),
        }
    }

    fn expected(&self, what: &str, found: &Token) -> Raise {
        let found = match found {
            Token::Mark(b'{') => "T_OBJ_BEGIN",
            Token::Mark(b'}') => "T_OBJ_END",
            Token::Mark(b'[') => "T_ARR_BEGIN",
            Token::Mark(b']') => "T_ARR_END",
            Token::Mark(b':') => "T_COLON",
            Token::Mark(_) => "T_COMMA",
            Token::String(_) => "T_STRING",
            Token::Number(_) => "T_NUMBER",
            Token::Boolean(_) => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(problem) => problem,
        };
        let position = self.token_start + 1;
        Raise::located(format!("Expected {what} but found {found} at character {position}"))
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    fn token(&mut self) -> Token<'a> {
        self.at += self.rest().iter().take_while(|byte| b" \t\r\n".contains(byte)).count();
        self.token_start = self.at;
        let (token, len) = match self.rest() {
            [] => (Token::End, 0),
            [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Mark(*mark), 1),
            [b'"', ..] => {
                return self.string().map(Token::String).unwrap_or_else(|problem| {
                    self.token_start = self.at;
                    Token::Invalid(problem)
                });
            }
            [b't', b'r', b'u', b'e', ..] => (Token::Boolean(true), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Token::Boolean(false), 5),
            [b'n', b'u', b'l', b'l', ..] => (Token::Null, 4),
            rest @ [b'-' | b'0'..=b'9', ..] => number(rest, self.lenient),
            rest if self.lenient && (rest[0] == b'+' || word_len(rest) > 0) => number(rest, true),
            _ => (Token::Invalid("invalid token"), 0),
        };
        self.at += len;
        token
    }

    fn string(&mut self) -> std::result::Result<Cow<'a, [u8]>, &'static str> {
        let mut unescaped = Vec::new();
        self.at += 1;
        loop {
            let rest = self.rest();
            let Some(len) = memchr::memchr2(b'"', b'\\', rest) else {
                self.at = self.text.len();
                return Err("unexpected end of string");
            };
            self.at += len;
            if rest[len] == b'"' && unescaped.is_empty() {
                self.at += 1;
                return Ok(Cow::Borrowed(&rest[..len]));
            }
            unescaped.extend_from_slice(&rest[..len]);
            let (character, len) = match self.rest() {
                [b'"', ..] => {
                    self.at += 1;
                    return Ok(Cow::Owned(unescaped));
                }
                [_, byte @ (b'"' | b'\\' | b'/'), ..] => (char::from(*byte), 2),
                [_, b'b', ..] => ('\x08', 2),
                [_, b'f', ..] => ('\x0c', 2),
                [_, b'n', ..] => ('\n', 2),
                [_, b'r', ..] => ('\r', 2),
                [_, b't', ..] => ('\t', 2),
                rest @ [_, b'u', ..] => {
                    unicode_escape(rest).ok_or("invalid unicode escape code")?
                }
                _ => return Err("invalid escape code"),
            };
            unescaped.extend(character.encode_utf8(&mut [0; 4]).bytes());
            self.at += len;
        }
    }
}

/// The character that one `\uXXXX` or a surrogate pair of them stands for, and their length.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let units = text.chunks_exact(6).map_while(|escape| {
        escape
            .strip_prefix(b"\\u")?
            .iter()
            .try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    });
    let character = char::decode_utf16(units).next()?.ok()?;
    Some((character, 6 * character.len_utf16()))
}

/// The length of the word for infinity or NaN that starts a text, or 0.
fn word_len(text: &[u8]) -> usize {
    let starts = |word: &&str| {
        text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
    };
    ["infinity", "inf", "nan"].into_iter().find(starts).map_or(0, str::len)
}

/// The longest number that starts a text, and its length.
fn number(text: &[u8], lenient: bool) -> (Token<'static>, usize) {
    let sign = usize::from(matches!(text[0], b'+' | b'-'));
    let unsigned = &text[sign..];
    let is_hex = matches!(unsigned, [b'0', b'x' | b'X', digit, ..] if digit.is_ascii_hexdigit());
    let is_word = word_len(unsigned) > 0;
    let allowed =
        lenient || !(is_word || matches!(unsigned, [b'0', b'x' | b'X' | b'0'..=b'9', ..]));
    let len = sign
        + match (is_word, is_hex) {
            (true, _) => word_len(unsigned),
            (_, true) => 2 + digits_len(&unsigned[2..], u8::is_ascii_hexdigit, b'p'),
            _ => digits_len(unsigned, u8::is_ascii_digit, b'e'),
        };
    let text = &text[..len];
    let number = match parse_int(text) {
        Some(integer) => Some(integer as f64),
        None if is_hex => parse_float(text),
        None => str::from_utf8(text).ok().and_then(|text| text.parse().ok()),
    };
    (number.filter(|_| allowed).map_or(Token::Invalid("invalid number"), Token::Number), len)
}

/// The length of the digits, fraction and exponent that start a text.
fn digits_len(text: &[u8], is_digit: fn(&u8) -> bool, exponent_mark: u8) -> usize {
    let end_of = |start: usize, is_digit: fn(&u8) -> bool| {
        start + text[start..].iter().take_while(|byte| is_digit(byte)).count()
    };
    let mut len = end_of(0, is_digit);
    if text.get(len) == Some(&b'.') {
        len = end_of(len + 1, is_digit);
    }
    match &text[len..] {
        [mark, ..] if mark.to_ascii_lowercase() != exponent_mark => len,
        [_, b'0'..=b'9', ..] | [_, b'+' | b'-', b'0'..=b'9', ..] => {
            end_of(len + 2, u8::is_ascii_digit)
        }
        _ => len,
    }
}
