//! The commands in a Redis append-only file.
//!
//! Invariant: a transaction comes out whole or not at all.

use crate::error::{Error, Result, WayOut};
use crate::replay::UNLIMITED;
use shardwell_resp::Framer;
use std::io::Read;
use std::path::Path;

const READ_BYTES: u64 = 256 << 10;
/// The request parser's spans have 32 bits.
const MAX_COMMAND_BYTES: usize = (u32::MAX - 2 * READ_BYTES as u32) as usize;

/// Passes on each command, or the commands of each transaction, with their offset. `source` starts
/// at `offset` in its file. Returns where the last of them ends, which is short of the end of the
/// file if that is torn.
pub fn read(
    source: &mut dyn Read,
    path: &Path,
    mut offset: u64,
    mut visit: impl FnMut(&[u8], u64) -> Result<()>,
) -> Result<u64> {
    let (mut buffer, mut at, mut framer) = (Vec::new(), 0, Framer::default());
    let (mut transaction, mut complete_to) = (None::<Vec<u8>>, offset);
    loop {
        let damage = move |problem: &str| Error::at(path, offset, problem, WayOut::FixRedisLog);
        let rest = &buffer[at..];
        let len = match rest.first() {
            None => None,
            // An annotation, such as a timestamp.
            Some(b'#') => rest.iter().position(|&byte| byte == b'\n').map(|end| end + 1),
            Some(b'*') if rest.len() <= MAX_COMMAND_BYTES => {
                framer.advance(rest, UNLIMITED).map_err(|error| damage(&error.to_string()))?
            }
            Some(_) => return Err(damage("a command should start here")),
        };
        let Some(len) = len else {
            buffer.drain(..std::mem::take(&mut at));
            match source.take(READ_BYTES).read_to_end(&mut buffer).map_err(Error::io(path))? {
                0 => return Ok(complete_to),
                _ => continue,
            }
        };
        let command = &rest[..len];
        if command[0] == b'#' {
            // It says nothing about the data.
        } else if !command.ends_with(b"\r\n") {
            return Err(damage("a command is not the length that it states"));
        } else if command.eq_ignore_ascii_case(b"*1\r\n$5\r\nMULTI\r\n") {
            if transaction.replace(Vec::new()).is_some() {
                return Err(damage("a transaction starts inside another"));
            }
        } else if command.eq_ignore_ascii_case(b"*1\r\n$4\r\nEXEC\r\n") {
            let commands = transaction.take().ok_or_else(|| damage("EXEC comes without MULTI"))?;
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
