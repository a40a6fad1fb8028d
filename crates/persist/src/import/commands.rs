//! The commands in a Redis append-only file.
//!
//! Invariant: a transaction comes out whole or not at all.

use crate::error::{Error, Result, WayOut};
use crate::replay::UNLIMITED;
use shardwell_resp::{Framer, Parsed, parse_request, write_command};
use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

const READ_BYTES: u64 = 256 << 10;
/// The request parser's spans have 32 bits.
const MAX_COMMAND_BYTES: usize = (u32::MAX - 2 * READ_BYTES as u32) as usize;

/// Passes on each command, or the commands of each transaction, with their offset. `source` starts
/// at `offset` in its file. Returns where the last of them ends, which is short of the end of the
/// file if that is torn, or has the damage that is returned too.
pub fn read(
    source: &mut dyn Read,
    path: &Path,
    mut offset: u64,
    mut visit: impl FnMut(&[u8], u64) -> Result<()>,
) -> Result<(u64, Option<Error>)> {
    let (mut buffer, mut at, mut framer) = (Vec::new(), 0, Framer::default());
    let (mut transaction, mut complete_to) = (None::<Vec<u8>>, offset);
    loop {
        let damage = move |problem: &str| {
            Ok((complete_to, Some(Error::at(path, offset, problem, WayOut::FixRedisLog))))
        };
        let rest = &buffer[at..];
        let len = match rest.first() {
            None => None,
            // An annotation, such as a timestamp.
            Some(b'#') => rest.iter().position(|&byte| byte == b'\n').map(|end| end + 1),
            Some(b'*') if rest.len() <= MAX_COMMAND_BYTES => {
                match framer.advance(rest, UNLIMITED) {
                    Ok(len) => len,
                    Err(error) => return damage(&error.to_string()),
                }
            }
            Some(_) => return damage("a command should start here"),
        };
        let Some(len) = len else {
            buffer.drain(..std::mem::take(&mut at));
            match source.take(READ_BYTES).read_to_end(&mut buffer).map_err(Error::io(path))? {
                0 => return Ok((complete_to, None)),
                _ => continue,
            }
        };
        let command = &rest[..len];
        if command[0] == b'#' {
            // It says nothing about the data.
        } else if !command.ends_with(b"\r\n") {
            return damage("a command is not the length that it states");
        } else if command.eq_ignore_ascii_case(b"*1\r\n$5\r\nMULTI\r\n") {
            if transaction.replace(Vec::new()).is_some() {
                return damage("a transaction starts inside another");
            }
        } else if command.eq_ignore_ascii_case(b"*1\r\n$4\r\nEXEC\r\n") {
            let Some(commands) = transaction.take() else {
                return damage("EXEC comes without MULTI");
            };
            visit(&commands, complete_to)?;
        } else if let Some(commands) = &mut transaction {
            commands.extend_from_slice(command);
        } else {
            visit(command, offset)?;
        }
        (at, offset) = (at + len, offset + len as u64);
        if transaction.is_none() {
            complete_to = offset;
        }
    }
}

/// Redis logs a command under the name that `rename-command` gave it. This undoes that.
pub fn restore_names<'a>(commands: &'a [u8], renames: &[(String, String)]) -> Cow<'a, [u8]> {
    if renames.is_empty() {
        return commands.into();
    }
    let (mut restored, mut at, mut spans) = (Vec::new(), 0, Vec::new());
    while let Ok(Parsed::Array { end }) = parse_request(commands, at, UNLIMITED, &mut spans) {
        let mut words: Vec<_> = spans.drain(..).map(|span| span.of(commands)).collect();
        if let Some(name) = words.first_mut() {
            for (old, new) in renames.iter().rev() {
                if name.eq_ignore_ascii_case(new.as_bytes()) {
                    *name = old.as_bytes();
                }
            }
        }
        write_command(&mut restored, words);
        at = end;
    }
    restored.into()
}
