//! What a script declares about itself, and the `#!` line on which it does so.

use super::ScriptError;
use shardwell_resp::split_words;

/// In the order of their bits. The last two matter only in a cluster.
const NAMES: [&str; 5] =
    ["no-writes", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys"];

#[derive(Clone, Copy, Default)]
pub struct Flags(u8);

impl Flags {
    pub fn no_writes(self) -> bool {
        self.0 & 1 != 0
    }

    /// A script that cannot write cannot make matters worse either.
    pub fn allows_oom(self) -> bool {
        self.0 & 3 != 0
    }

    pub fn allows_stale(self) -> bool {
        self.0 & 4 != 0
    }

    pub fn no_cluster(self) -> bool {
        self.0 & 8 != 0
    }

    pub fn allows_cross_slot_keys(self) -> bool {
        self.0 & 16 != 0
    }

    /// Adds the flag of this name, if there is one.
    pub fn with(self, name: &[u8]) -> Option<Self> {
        let bit = NAMES.iter().position(|known| known.as_bytes() == name)?;
        Some(Self(self.0 | 1 << bit))
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> + Clone {
        (0..NAMES.len()).filter(move |bit| self.0 & 1 << bit != 0).map(|bit| NAMES[bit])
    }
}

/// Splits off the first line. The code keeps its line break, so that line numbers stay right.
fn split_first_line(source: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr::memchr(b'\n', source).map(|end| source.split_at(end))
}

/// A script's flags, if it has a `#!` line, and its code.
pub fn parse_script(source: &[u8]) -> Result<(Option<Flags>, &[u8]), ScriptError> {
    if !source.starts_with(b"#!") {
        return Ok((None, source));
    }
    let (line, code) = split_first_line(source).ok_or("Invalid script shebang")?;
    let words = split_words(line).map_err(|_| "Invalid engine in script shebang")?;
    if words[0] != b"#!lua" {
        return Err(ScriptError::about("Unexpected engine in script shebang: ", &words[0], ""));
    }
    let mut flags = Flags::default();
    for word in &words[1..] {
        let names = word
            .strip_prefix(b"flags=")
            .ok_or_else(|| ScriptError::about("Unknown lua shebang option: ", word, ""))?;
        for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
            flags = flags.with(name).ok_or_else(|| {
                ScriptError::about("Unexpected flag in script shebang: ", name, "")
            })?;
        }
    }
    Ok((Some(flags), code))
}

/// A library's name and code.
pub fn parse_library(source: &[u8]) -> Result<(Vec<u8>, &[u8]), ScriptError> {
    if !source.starts_with(b"#!") {
        return Err("Missing library metadata".into());
    }
    let (words, code) = split_first_line(source)
        .and_then(|(line, code)| Some((split_words(line).ok()?, code)))
        .ok_or("Invalid library metadata")?;
    let mut name = None;
    for word in &words[1..] {
        let (_, value) = word
            .split_at_checked(5)
            .filter(|(key, _)| key.eq_ignore_ascii_case(b"name="))
            .ok_or_else(|| ScriptError::about("Invalid metadata value given: ", word, ""))?;
        if name.replace(value).is_some() {
            return Err("Invalid metadata value, name argument was given multiple times".into());
        }
    }
    let name = name.ok_or("Library name was not given")?;
    check_name(name)?;
    let engine = &words[0][2..];
    if !engine.eq_ignore_ascii_case(b"lua") {
        return Err(ScriptError::about("Engine '", engine, "' not found"));
    }
    Ok((name.to_vec(), code))
}

/// Checks the name of a library or a function.
pub fn check_name(name: &[u8]) -> Result<(), &'static str> {
    if name.is_empty() || !name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err("Library names can only contain letters, numbers, or underscores(_) \
                    and must be at least one character long");
    }
    Ok(())
}

/// A function's name as it is looked up.
#[inline]
pub fn lower_case<'a>(name: &[u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    scratch.clear();
    scratch.shrink_to(name.len().max(256));
    scratch.extend(name.iter().map(u8::to_ascii_lowercase));
    scratch
}
