//! The command line, read as redis-server reads its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use shardwell_resp::split_words;

use crate::admin::info::{REDIS_VERSION, VERSION};
use crate::settings::{Flag, Reader, Setting, Settings};

/// Lets an image change a default without overriding the file or the options of its user.
const DEFAULTS_VARIABLE: &str = "SHARDWELL_DEFAULTS";

const USAGE: &str = "\
Shardwell, a Redis-compatible server that uses every core.

Usage:
  shardwell [FILE] [--SETTING VALUE...]... [-]   Serve; `-` reads settings from standard input
  shardwell export DIR OUT.rdb                   Merge a data directory into one RDB file
  shardwell check [--fix] DIR                    Verify a data directory; --fix cuts a damaged
                                                 log at the damage, losing the writes after it
  shardwell check FILE.rdb                       Verify one RDB file
  shardwell ping [PORT]                          Succeed if a server on this host is serving
  shardwell --help | --version

FILE is a redis.conf. Any of its settings is also an option, and options override the file.
The variable SHARDWELL_DEFAULTS may hold lines that are read before both.
Without any, the server listens on 127.0.0.1:6379 and saves to the current directory.

Settings that Redis does not have:
  --shards N                   Event loops, each owning a part of the keys (default: one per core)
  --pin-threads auto|yes|no    Pin each loop to a core (default: unless under a CPU quota)
  --spread-connections yes|no  Deal connections to all loops, however light the load (default: no)
  --metrics-port PORT          Serve /metrics and /health over HTTP (default: off)

Examples:
  shardwell /etc/shardwell/shardwell.conf --loglevel verbose
  shardwell --port 7000 --save \"\" --maxmemory 4gb --maxmemory-policy allkeys-s3fifo
  shardwell --port 7001 --replicaof 127.0.0.1 7000";

/// What the command line asks for.
pub enum Action {
    Serve(Box<Settings>),
    Export {
        dir: PathBuf,
        out: PathBuf,
    },
    Check {
        dir: PathBuf,
        fix: bool,
    },
    Ping {
        port: u16,
    },
    /// Print this line or these lines, and exit.
    Print(String),
}

/// Reads the arguments after the program's name, and the files that they name.
pub fn parse_arguments(arguments: impl Iterator<Item = OsString>) -> Result<Action, String> {
    let arguments: Vec<_> = arguments.map(OsString::into_vec).collect();
    action(&arguments.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

/// Whether this word is an option that a password follows, or is a part of.
pub fn introduces_secret(word: &[u8]) -> bool {
    let name = word.strip_prefix(b"--").and_then(|rest| rest.split(u8::is_ascii_whitespace).next());
    name.is_some_and(|name| {
        name.eq_ignore_ascii_case(b"user")
            || Setting::find(name).is_some_and(|setting| setting.is(Flag::Sensitive))
    })
}

fn action(arguments: &[&[u8]]) -> Result<Action, String> {
    let path = |bytes| Path::new(OsStr::from_bytes(bytes)).to_owned();
    match arguments[..] {
        [b"-h" | b"--help", ..] | [b"export" | b"check" | b"ping", b"-h" | b"--help"] => {
            Ok(Action::Print(USAGE.into()))
        }
        // The command of a container that was written for another image starts with these.
        [b"redis-server" | b"valkey-server" | b"shardwell", ref rest @ ..]
            if !path(arguments[0]).is_file() =>
        {
            action(rest)
        }
        // Scripts compare the number after `v=` with the Redis that they need.
        [b"-v" | b"--version", ..] => Ok(Action::Print(format!(
            "Shardwell server v={REDIS_VERSION} sha=00000000:0 malloc=mimalloc bits={} \
             build=shardwell-{VERSION}",
            usize::BITS
        ))),
        [b"ping"] => Ok(Action::Ping { port: 6379 }),
        [b"ping", ref rest @ ..] => match String::from_utf8_lossy(&rest.join(&b' ')).parse() {
            Ok(port) => Ok(Action::Ping { port }),
            Err(_) => Err("usage: shardwell ping [PORT]".into()),
        },
        [b"export", dir, out] => Ok(Action::Export { dir: path(dir), out: path(out) }),
        [b"export", ..] => Err("usage: shardwell export DIR OUT.rdb".into()),
        [b"check", b"--fix", dir] | [b"check", dir, b"--fix"] => {
            Ok(Action::Check { dir: path(dir), fix: true })
        }
        [b"check", dir] if !dir.starts_with(b"--") => {
            Ok(Action::Check { dir: path(dir), fix: false })
        }
        [b"check", ..] => Err("usage: shardwell check [--fix] DIR|FILE".into()),
        _ => Ok(Action::Serve(Box::new(settings(arguments).map_err(|e| e.to_string())?))),
    }
}

fn settings(arguments: &[&[u8]]) -> Result<Settings, Box<dyn std::error::Error>> {
    std::env::current_dir()
        .map_err(|error| format!("the current directory is unusable: {error}"))?;
    let mut reader = Reader::default();
    if let Some(lines) = std::env::var_os(DEFAULTS_VARIABLE) {
        reader.stream(DEFAULTS_VARIABLE, lines.as_bytes())?;
    }
    let mut rest = arguments;
    if let [file, options @ ..] = rest
        && !file.starts_with(b"-")
    {
        reader.config_file(Path::new(OsStr::from_bytes(file)))?;
        rest = options;
    }
    if let [b"-", options @ ..] | [options @ .., b"-"] = rest {
        reader.stream("standard input", std::io::stdin())?;
        rest = options;
    }
    while let [first, tail @ ..] = rest {
        let Some(head) = first.strip_prefix(b"--").filter(|head| !head.is_empty()) else {
            let found = first.escape_ascii();
            return Err(format!("expected --SETTING, found '{found}'; see --help").into());
        };
        // Unit files and container specs often pass "--name value" as one argument.
        let mut words = split_words(head).map_err(|_| "command line: unbalanced quotes")?;
        let is_save = head.eq_ignore_ascii_case(b"save");
        // A value that must follow is taken as one even if it starts with dashes.
        let required = usize::from(words.len() == 1 && !is_save).min(tail.len());
        let more = tail[required..].iter().take_while(|word| !word.starts_with(b"--")).count();
        let (values, next) = tail.split_at(required + more);
        words.extend(values.iter().map(|value| value.to_vec()));
        if is_save && values.is_empty() {
            words.push(Vec::new());
        }
        reader.option(&words)?;
        rest = next;
    }
    Ok(reader.finish())
}

#[cfg(test)]
mod tests {
    use crate::settings::Setting;

    fn value(arguments: &[&str], name: &str) -> String {
        let arguments: Vec<_> = arguments.iter().map(|word| word.as_bytes()).collect();
        match super::settings(&arguments) {
            Ok(settings) => {
                String::from_utf8(Setting::find(name.as_bytes()).unwrap().get(&settings)).unwrap()
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn options_are_read_as_redis_server_reads_them() {
        assert_eq!(value(&["--maxmemory 1kb", "--port", "1"], "maxmemory"), "1024");
        assert_eq!(value(&["--requirepass", "--x y", "--port", "1"], "requirepass"), "--x y");
        assert_eq!(value(&["--replicaof", "h", "1", "--port", "2"], "slaveof"), "h 1");
        assert_eq!(value(&["--replicaof", "h 1"], "replicaof"), "h 1");
        assert_eq!(value(&["--bind", "::1", "-10.0.0.1"], "bind"), "::1 -10.0.0.1");
        assert_eq!(value(&["--save", "1", "2", "--save", "3 4"], "save"), "1 2 3 4");
        for cleared in
            [&["--save"][..], &["--save", "\"\""], &["--save", ""], &["--save", "--port", "1"]]
        {
            assert_eq!(value(cleared, "save"), "");
        }
    }

    #[test]
    fn a_bad_option_is_named() {
        assert_eq!(value(&["--port"], "port"), "command line: 'port': wrong number of arguments");
        assert_eq!(value(&["--prot", "1"], "port"), "command line: 'prot': unknown setting");
        assert_eq!(value(&["-p", "1"], "port"), "expected --SETTING, found '-p'; see --help");
    }
}
