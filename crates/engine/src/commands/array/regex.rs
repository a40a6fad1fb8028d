//! ARGREP's regular expressions: POSIX's extended syntax over bytes, with the usual escapes.
//!
//! They are put into the syntax of the `regex` crate, which matches in linear time. The two differ
//! mostly in brackets, and in which characters stand for themselves.

use crate::data::error::{Error, Result};
use ::regex::bytes::{Regex, RegexBuilder};
use std::fmt::Write;

const MAX_PATTERN_BYTES: usize = 2048;
const MAX_REPEAT: u32 = 255;
/// Nested repeats multiply the size of the compiled form.
const MAX_COMPILED_BYTES: usize = 256 << 10;
const CLASSES: &str = "alnum alpha blank cntrl digit graph lower print punct space upper xdigit";

/// Why a pattern is invalid, in Redis's words.
type Outcome<T = ()> = Result<T, &'static str>;

pub fn compile(pattern: &[u8], ignores_case: bool) -> Result<Regex> {
    if pattern.is_empty() {
        return Err(Error::fixed("ERR regular expression is empty"));
    }
    if pattern.len() > MAX_PATTERN_BYTES {
        let limit = format!("maximum is {MAX_PATTERN_BYTES} bytes");
        return Err(Error::new(format!("ERR regular expression is too long, {limit}")));
    }
    let invalid = |why| Error::new(format!("ERR invalid regular expression: {why}"));
    let mut translator = Translator { rest: pattern, out: String::new(), has_backreference: false };
    translator.translate().map_err(invalid)?;
    if translator.has_backreference {
        return Err(Error::fixed("ERR regular expression backreferences are not supported"));
    }
    RegexBuilder::new(&translator.out)
        .unicode(false)
        .dot_matches_new_line(true)
        .case_insensitive(ignores_case)
        .size_limit(MAX_COMPILED_BYTES)
        .dfa_size_limit(MAX_COMPILED_BYTES)
        .build()
        .map_err(|error| match error {
            ::regex::Error::CompiledTooBig(_) => invalid("Out of memory"),
            _ => invalid("Invalid regexp"),
        })
}

struct Translator<'a> {
    rest: &'a [u8],
    out: String,
    has_backreference: bool,
}

impl<'a> Translator<'a> {
    fn translate(&mut self) -> Outcome {
        let (mut depth, mut has_operand) = (0, false);
        while let Some(&byte) = self.rest.split_off_first() {
            match byte {
                b'(' => {
                    depth += 1;
                    self.out.push('(');
                    if self.eat(b"?") {
                        let flags = self.take_while(|byte| matches!(byte, b'i' | b'U' | b'-'));
                        let end = *self.rest.split_off_first().ok_or("Missing ')'")?;
                        depth -= usize::from(end == b')');
                        _ = write!(self.out, "?{}{}", flags.escape_ascii(), end.escape_ascii());
                    }
                }
                b')' if depth > 0 => {
                    depth -= 1;
                    self.out.push(')');
                }
                b'*' | b'+' | b'?' | b'{' => {
                    if !has_operand {
                        self.out.push_str("(?:)");
                    }
                    self.repeat(byte)?;
                }
                b'|' | b'^' | b'$' | b'.' => self.out.push(byte.into()),
                b'[' => self.brackets()?,
                b'\\' => self.escape()?,
                _ => self.literal(byte),
            }
            has_operand = !matches!(byte, b'(' | b'|');
        }
        if depth > 0 { Err("Missing ')'") } else { Ok(()) }
    }

    fn repeat(&mut self, symbol: u8) -> Outcome {
        const BAD: &str = "Invalid contents of {}";
        if symbol == b'{' {
            if self.rest.is_empty() {
                return Err("Missing '}'");
            }
            let least = self.count()?;
            let most = if self.eat(b",") { self.count()? } else { Some(least.ok_or(BAD)?) };
            let least = least.unwrap_or(0);
            if !self.eat(b"}") || most.is_some_and(|most| most < least) {
                return Err(BAD);
            }
            let most = most.map(|most| most.to_string()).unwrap_or_default();
            _ = write!(self.out, "{{{least},{most}}}");
        } else {
            self.out.push(symbol.into());
        }
        // Whether a repeat is greedy does not change whether there is a match.
        if !self.eat(b"?") && (self.eat(b"*") || self.eat(b"+")) {
            return Err("Invalid use of repetition operators");
        }
        self.out.push('?');
        Ok(())
    }

    fn count(&mut self) -> Outcome<Option<u32>> {
        match self.take_while(u8::is_ascii_digit) {
            [] => Ok(None),
            digits => number(digits, 10)
                .filter(|count| *count <= MAX_REPEAT)
                .map(Some)
                .ok_or("Maximum repetition in {} larger than 255"),
        }
    }

    /// In brackets a backslash stands for itself, and so does a `]` that comes first.
    fn brackets(&mut self) -> Outcome {
        const UNCLOSED: &str = "Missing ']'";
        let opening = if self.eat(b"^") { "[^" } else { "[" };
        self.out.push_str(opening);
        loop {
            match *self.rest {
                [] => return Err(UNCLOSED),
                [low, b'-', high, ..] if high != b']' => {
                    if low > high {
                        return Err("Invalid character range");
                    }
                    _ = write!(self.out, r"\x{low:02x}-\x{high:02x}");
                    self.rest = &self.rest[3..];
                }
                [b'[', b'.' | b'=', ..] => return Err("Unknown collating element"),
                [b'[', b':', ..] => {
                    self.rest = &self.rest[2..];
                    let name = self.take_while(|byte| *byte != b':');
                    let known = CLASSES.split(' ').find(|class| class.as_bytes() == name);
                    let class = known.filter(|_| self.eat(b":]"));
                    _ = write!(self.out, "[:{}:]", class.ok_or("Unknown character class name")?);
                }
                [byte, ..] => {
                    self.literal(byte);
                    self.rest = &self.rest[1..];
                }
            }
            if self.eat(b"]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    fn escape(&mut self) -> Outcome {
        match *self.rest.split_off_first().ok_or("Trailing backslash")? {
            letter if b"dDsSwWbB<>tnrfa".contains(&letter) => {
                self.out.extend(['\\', letter.into()])
            }
            b'e' => self.literal(0x1B),
            b'0'..=b'9' => self.has_backreference = true,
            b'Q' => {
                while !self.eat(br"\E")
                    && let Some(&byte) = self.rest.split_off_first()
                {
                    self.literal(byte);
                }
            }
            b'x' if self.eat(b"{") => {
                let digits = self.take_while(u8::is_ascii_hexdigit);
                if !self.eat(b"}") {
                    return Err("Missing '}'");
                }
                let byte = number(digits, 16).and_then(|code| code.try_into().ok());
                self.literal(byte.ok_or("Invalid regexp")?);
            }
            b'x' => {
                let len = self.rest.iter().take(2).take_while(|it| it.is_ascii_hexdigit()).count();
                self.literal(number(&self.rest[..len], 16).unwrap_or(0) as u8);
                self.rest = &self.rest[len..];
            }
            byte => self.literal(byte),
        }
        Ok(())
    }

    fn literal(&mut self, byte: u8) {
        _ = write!(self.out, r"\x{byte:02x}");
    }

    fn eat(&mut self, prefix: &[u8]) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, test: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(self.rest.iter().take_while(|it| test(it)).count());
        self.rest = rest;
        taken
    }
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}
