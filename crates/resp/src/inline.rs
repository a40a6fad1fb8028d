//! Words and quotes, as typed in telnet and in redis.conf.

/// A quote is not closed, or something follows it without a space.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unbalanced quotes")]
pub struct UnbalancedQuotes;

/// Splits a line at spaces, honouring single quotes, double quotes and escapes.
pub fn split_words(line: &[u8]) -> Result<Vec<Vec<u8>>, UnbalancedQuotes> {
    let (mut words, mut rest, mut word) = (Vec::new(), line, Vec::new());
    while next_word(&mut rest, &mut word)? {
        words.push(std::mem::take(&mut word));
    }
    Ok(words)
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

/// Moves the next word of `rest` to the end of `out`, or returns false if there is none.
pub(crate) fn next_word(rest: &mut &[u8], out: &mut Vec<u8>) -> Result<bool, UnbalancedQuotes> {
    *rest = &rest[rest.iter().take_while(|byte| is_space(**byte)).count()..];
    if rest.is_empty() {
        return Ok(false);
    }
    while let Some(&byte) = rest.split_off_first() {
        match byte {
            b' ' | b'\n' | b'\r' | b'\t' => break,
            b'"' | b'\'' => return quoted(byte, rest, out).map(|()| true),
            _ => out.push(byte),
        }
    }
    Ok(true)
}

fn quoted(quote: u8, rest: &mut &[u8], out: &mut Vec<u8>) -> Result<(), UnbalancedQuotes> {
    let hex = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, width) = match (quote, *rest) {
            (_, []) => return Err(UnbalancedQuotes),
            (_, [byte, after @ ..]) if *byte == quote => {
                *rest = after;
                let ends_word = after.first().is_none_or(|next| is_space(*next));
                return if ends_word { Ok(()) } else { Err(UnbalancedQuotes) };
            }
            (b'"', [b'\\', b'x', high, low, ..])
                if let (Some(high), Some(low)) = (hex(*high), hex(*low)) =>
            {
                (high << 4 | low, 4)
            }
            (b'"', [b'\\', escaped, ..]) => (unescape(*escaped), 2),
            (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
            (_, [byte, ..]) => (*byte, 1),
        };
        out.push(byte);
        *rest = &rest[width..];
    }
}

fn unescape(byte: u8) -> u8 {
    match byte {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}
