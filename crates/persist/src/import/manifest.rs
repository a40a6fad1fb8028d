//! The manifest of Redis's multi-part append-only file.

use crate::error::{Error, Result, WayOut};
use shardwell_resp::split_words;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The files to replay, in order: the base, then the increments. History files are left out.
pub fn parts(path: &Path, text: &[u8]) -> Result<Vec<PathBuf>> {
    let (mut base, mut increments, mut offset) = (None, Vec::new(), 0);
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let malformed = move || Error::at(path, offset, "this line is malformed", WayOut::Restore);
        offset += line.len() as u64;
        if line.starts_with(b"#") || line.trim_ascii().is_empty() {
            continue;
        }
        let words = split_words(line).map_err(|_| malformed())?;
        let field = |name: &[u8]| {
            let pair = words.as_chunks().0.iter().find(|[key, _]| key.eq_ignore_ascii_case(name));
            pair.map(|[_, value]| &value[..]).ok_or_else(malformed)
        };
        let name = Some(field(b"file")?).filter(|name| !name.contains(&b'/'));
        let file = path.with_file_name(OsStr::from_bytes(name.ok_or_else(malformed)?));
        match field(b"type")? {
            b"b" if base.is_none() => base = Some(file),
            b"i" => increments.push(file),
            b"h" => {}
            _ => return Err(malformed()),
        }
    }
    let parts: Vec<_> = base.into_iter().chain(increments).collect();
    if parts.is_empty() {
        return Err(Error::at(path, 0, "the manifest names no file", WayOut::Restore));
    }
    Ok(parts)
}
