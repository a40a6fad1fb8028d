//! The log, in Redis's line format: `pid:role date time level message`.
//!
//! Invariant: one record is one line, whatever text a client has put into it.
//!
//! The `log` crate's levels stand for Redis's: error and warn are `warning`, info is `notice`,
//! debug is `verbose` and trace is `debug`.

use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::settings::{LogLevel, Settings, SyslogFacility};

static IS_REPLICA: AtomicBool = AtomicBool::new(false);

struct Logger {
    /// Opened for each line, so that rotating it needs no signal. Standard output if absent.
    file: Option<PathBuf>,
    syslog: bool,
}

/// Starts the log. Fails if `logfile` cannot be written.
pub fn start(settings: &Settings) -> io::Result<()> {
    let file = settings.logfile.as_ref().map(|file| settings.dir.join(file));
    file.as_deref().map(open).transpose()?;
    if settings.syslog_enabled {
        open_syslog(&settings.syslog_ident, settings.syslog_facility)?;
    }
    let logger = Logger { file, syslog: settings.syslog_enabled };
    log::set_boxed_logger(Box::new(logger)).map_err(io::Error::other)?;
    set_level(settings.loglevel);
    set_replica(settings.replicaof.is_some());
    Ok(())
}

pub fn set_level(level: LogLevel) {
    log::set_max_level(match level {
        LogLevel::Debug => LevelFilter::Trace,
        LogLevel::Verbose => LevelFilter::Debug,
        LogLevel::Notice => LevelFilter::Info,
        LogLevel::Warning => LevelFilter::Warn,
        LogLevel::Nothing => LevelFilter::Off,
    });
}

/// Chooses the role letter of later lines.
pub fn set_replica(is_replica: bool) {
    IS_REPLICA.store(is_replica, Ordering::Relaxed);
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let (mark, priority) = match record.level() {
            Level::Error | Level::Warn => ('#', libc::LOG_WARNING),
            Level::Info => ('*', libc::LOG_NOTICE),
            Level::Debug => ('-', libc::LOG_INFO),
            Level::Trace => ('.', libc::LOG_DEBUG),
        };
        let role = if IS_REPLICA.load(Ordering::Relaxed) { 'S' } else { 'M' };
        let time = jiff::Zoned::now().strftime("%d %b %Y %H:%M:%S%.3f");
        let message = one_line(&record.args().to_string());
        let line = format!("{}:{role} {time} {mark} {message}\n", std::process::id());
        // A log that cannot be written must not stop the server, and there is nowhere to say so.
        let _ = match &self.file {
            Some(path) => open(path).and_then(|mut file| file.write_all(line.as_bytes())),
            None => io::stdout().write_all(line.as_bytes()),
        };
        if self.syslog {
            write_syslog(priority, message);
        }
    }

    fn flush(&self) {}
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).open(path)
}

fn one_line(message: &str) -> String {
    let mut line = String::with_capacity(message.len());
    for c in message.chars() {
        if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

#[allow(unsafe_code)]
fn open_syslog(ident: &str, facility: SyslogFacility) -> io::Result<()> {
    let facility = match facility {
        SyslogFacility::User => libc::LOG_USER,
        SyslogFacility::Local0 => libc::LOG_LOCAL0,
        SyslogFacility::Local1 => libc::LOG_LOCAL1,
        SyslogFacility::Local2 => libc::LOG_LOCAL2,
        SyslogFacility::Local3 => libc::LOG_LOCAL3,
        SyslogFacility::Local4 => libc::LOG_LOCAL4,
        SyslogFacility::Local5 => libc::LOG_LOCAL5,
        SyslogFacility::Local6 => libc::LOG_LOCAL6,
        SyslogFacility::Local7 => libc::LOG_LOCAL7,
    };
    let ident = CString::new(ident)?.into_raw();
    // SAFETY: `openlog` keeps the pointer, and the string behind it is never freed.
    unsafe { libc::openlog(ident, libc::LOG_PID | libc::LOG_NDELAY, facility) };
    Ok(())
}

#[allow(unsafe_code)]
fn write_syslog(priority: libc::c_int, message: String) {
    let Ok(message) = CString::new(message) else { return };
    // SAFETY: the format takes one C string, which outlives the call.
    unsafe { libc::syslog(priority, c"%s".as_ptr(), message.as_ptr()) };
}

#[cfg(test)]
mod tests {
    #[test]
    fn client_text_cannot_start_a_line_or_steer_a_terminal() {
        let line = super::one_line("name\r\n1:M forged \x1b[2J\u{85}\u{2028}\0 é");
        assert_eq!(line, r"name\r\n1:M forged \u{1b}[2J\u{85}\u{2028}\u{0} é");
    }
}
