//! Reads redis.conf files, and single directives from the command line.
//!
//! Invariant: a directive either takes effect or stops the start, naming its place and the cause.
//! No message repeats a password.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use shardwell_resp::split_words;

use super::{ConfigFile, Flag, Setting, Settings, parse};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;

/// Where a directive was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    source: String,
    line: Option<usize>,
}

impl Place {
    fn whole(source: impl fmt::Display) -> Self {
        Self { source: source.to_string(), line: None }
    }

    pub fn error(&self, cause: impl fmt::Display) -> Error {
        match self.line {
            Some(line) => Error(format!("{}, line {line}: {cause}", self.source)),
            None => Error(format!("{}: {cause}", self.source)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A `user` directive, which only the ACL can judge.
#[derive(Clone)]
pub struct UserLine {
    pub place: Place,
    pub name: Vec<u8>,
    pub rules: Vec<Vec<u8>>,
}

/// Builds settings from directives. A later directive overrides an earlier one.
#[derive(Default)]
pub struct Reader {
    settings: Settings,
    /// The first `save` replaces the default rules, and later ones add to it.
    saw_save: bool,
    open_files: Vec<PathBuf>,
}

impl Reader {
    /// Reads the file that CONFIG REWRITE will maintain.
    pub fn config_file(&mut self, path: &Path) -> Result<(), Error> {
        let start_dir = self.settings.dir.clone();
        let path: PathBuf = start_dir.join(path).components().collect();
        self.settings.config_file = Some(ConfigFile { path: path.clone(), start_dir });
        self.file(&path, &Place::whole("command line"))
    }

    /// Reads `text` as the next start would, if `file` held it.
    pub(super) fn preview(file: &ConfigFile, text: &[u8]) -> Result<Settings, Error> {
        let mut reader = Self::default();
        reader.settings.dir = file.start_dir.clone();
        reader.stream(&file.path.display().to_string(), text)?;
        Ok(reader.finish())
    }

    /// Reads a file's content; `source` names it in messages.
    pub fn stream(&mut self, source: &str, input: impl Read) -> Result<(), Error> {
        let text = read_text(input).map_err(|error| Place::whole(source).error(error))?;
        for (index, line) in lines(&text).enumerate() {
            let place = Place { source: source.into(), line: Some(index + 1) };
            let words = directive_words(line).ok_or_else(|| place.error("unbalanced quotes"))?;
            self.directive(&place, &words)?;
        }
        Ok(())
    }

    /// Applies `--name value...`, given without the dashes.
    pub fn option(&mut self, words: &[Vec<u8>]) -> Result<(), Error> {
        self.directive(&Place::whole("command line"), words)
    }

    pub fn finish(self) -> Settings {
        self.settings
    }

    fn file(&mut self, path: &Path, named_at: &Place) -> Result<(), Error> {
        let name = path.display().to_string();
        if self.open_files.iter().any(|open| open == path) {
            return Err(named_at.error(format_args!("{name} includes itself")));
        }
        if self.open_files.len() > MAX_INCLUDE_DEPTH {
            return Err(named_at.error("includes are nested too deeply"));
        }
        let cannot_open = |error| named_at.error(format_args!("cannot open {name}: {error}"));
        let file = File::open(path).map_err(cannot_open)?;
        self.open_files.push(path.to_owned());
        self.stream(&name, file)?;
        self.open_files.pop();
        Ok(())
    }

    /// As in Redis, a relative path starts at the `dir` that is in force at its line.
    fn resolve(&self, path: &[u8]) -> PathBuf {
        self.settings.dir.join(std::ffi::OsStr::from_bytes(path))
    }

    fn include(&mut self, place: &Place, pattern: &[u8]) -> Result<(), Error> {
        if !pattern.iter().any(|byte| b"*?[".contains(byte)) {
            return self.file(&self.resolve(pattern), place);
        }
        let dir = glob::Pattern::escape(&self.settings.dir.to_string_lossy());
        let pattern = Path::new(&dir).join(&*String::from_utf8_lossy(pattern));
        let options =
            glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let paths = glob::glob_with(&pattern.to_string_lossy(), options);
        for path in paths.map_err(|error| place.error(error))? {
            self.file(&path.map_err(|error| place.error(error))?, place)?;
        }
        Ok(())
    }

    fn directive(&mut self, place: &Place, words: &[Vec<u8>]) -> Result<(), Error> {
        let Some((name, values)) = words.split_first() else { return Ok(()) };
        let name = name.to_ascii_lowercase();
        let outcome = match (name.as_slice(), values) {
            (b"include", [pattern]) => return self.include(place, pattern),
            (b"user", [name, rules @ ..]) => self.user(place, name, rules),
            (b"rename-command", [old, new]) => self.rename_command(old, new),
            (b"include" | b"user" | b"rename-command", _) => Err(wrong_count(values)),
            (b"loadmodule", _) => Err("Shardwell cannot load modules".into()),
            (b"sentinel", _) => Err("Shardwell is not a Sentinel; run redis-sentinel".into()),
            _ => match Setting::find(&name) {
                Some(setting) => self.setting(setting, values),
                None => Err("unknown setting".into()),
            },
        };
        outcome.map_err(|cause| place.error(format_args!("'{}': {cause}", excerpt(&name, values))))
    }

    fn user(&mut self, place: &Place, name: &[u8], rules: &[Vec<u8>]) -> Result<(), String> {
        // Another file may redefine a user, so that CONFIG REWRITE can override an included one.
        let users = &mut self.settings.users;
        if users.iter().any(|user| user.name == name && user.place.source == place.source) {
            return Err("Duplicate user found. A user can only be defined once in a file".into());
        }
        users.push(UserLine { place: place.clone(), name: name.to_vec(), rules: rules.to_vec() });
        Ok(())
    }

    fn rename_command(&mut self, old: &[u8], new: &[u8]) -> Result<(), String> {
        let lower = |name| parse::text(name).map(|name| name.to_ascii_lowercase());
        self.settings.renamed_commands.push((lower(old)?, lower(new)?));
        Ok(())
    }

    fn setting(&mut self, setting: &Setting, values: &[Vec<u8>]) -> Result<(), String> {
        let text = match values {
            // A list may come as one word. From an argument list, its quotes are then still in it.
            [list] if setting.is(Flag::Words) => {
                split_words(list).map_err(|_| "unbalanced quotes")?.join(&b' ')
            }
            [value] => value.clone(),
            [] if setting.name == "replicaof" => return Err(wrong_count(values)),
            [] if setting.name == "save" && self.saw_save => return Ok(()),
            _ if setting.is(Flag::Words) && !values.iter().any(|word| is_comment(word)) => {
                values.join(&b' ')
            }
            _ => return Err(wrong_count(values)),
        };
        match setting.name.as_str() {
            "save" if std::mem::replace(&mut self.saw_save, true) && !text.is_empty() => {
                setting.append(&mut self.settings, &text)
            }
            "dir" => {
                let dir = self.resolve(&text);
                setting.set(&mut self.settings, dir.as_os_str().as_bytes())
            }
            _ => setting.set(&mut self.settings, &text),
        }
    }
}

fn is_comment(text: &[u8]) -> bool {
    text.starts_with(b"#")
}

fn wrong_count(values: &[Vec<u8>]) -> String {
    if values.iter().skip(1).any(|word| is_comment(word)) {
        return "wrong number of arguments; a comment needs a line of its own".into();
    }
    "wrong number of arguments".into()
}

/// The directive for a message: its values too, unless they might be secret.
fn excerpt(name: &[u8], values: &[Vec<u8>]) -> String {
    // A mistyped separator, as in `requirepass=x`, makes the value a part of the name.
    let plain = name.iter().take_while(|c| c.is_ascii_alphanumeric() || b"-_".contains(c)).count();
    if plain < name.len() {
        return format!("{}...", name[..=plain].escape_ascii());
    }
    let mut words = vec![name];
    if Setting::find(name).is_some_and(|setting| !setting.is(Flag::Sensitive)) {
        words.extend(values.iter().map(Vec::as_slice));
    }
    words.join(&b' ').escape_ascii().to_string()
}

/// The whole of a file that should be text.
pub fn read_text(input: impl Read) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    input.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)?;
    if text.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("the file is larger than 64 MiB"));
    }
    if text.contains(&0) {
        return Err(io::Error::other("the file holds NUL bytes, as UTF-16 does; save it as UTF-8"));
    }
    Ok(text)
}

/// Splits at LF, CRLF or CR, and drops a byte order mark.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    text.split_inclusive(|&byte| byte == b'\n').flat_map(|line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r')
    })
}

/// A line's words: none for a comment, and `None` if its quotes do not balance.
pub(super) fn directive_words(line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let line = line.trim_ascii();
    if is_comment(line) { Some(Vec::new()) } else { split_words(line).ok() }
}
