//! The log, by default in Redis's line format: `pid:role date time level message`.
//!
//! Invariant: one record is one line, whatever text a client has put into it.
//!
//! The `log` crate's levels stand for Redis's: error and warn are `warning`, info is `notice`,
//! debug is `verbose` and trace is `debug`.

use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::settings::{
    LiveSettings, LogFormat, LogLevel, Settings, SyslogFacility, TimestampFormat,
};

struct Logger {
    /// For the format and the role, which may change.
    settings: &'static LiveSettings,
    /// Opened for each line, so that rotating it needs no signal. Standard output if absent.
    file: Option<PathBuf>,
    syslog: bool,
}

/// Starts the log. Fails if `logfile` cannot be written.
pub fn start(live: &'static LiveSettings) -> io::Result<()> {
    let settings = live.get();
    let file = settings.logfile.as_ref().map(|file| settings.dir.join(file));
    file.as_deref().map(open).transpose()?;
    if settings.syslog_enabled {
        open_syslog(&settings.syslog_ident, settings.syslog_facility)?;
    }
    let logger = Logger { settings: live, file, syslog: settings.syslog_enabled };
    log::set_boxed_logger(Box::new(logger)).map_err(io::Error::other)?;
    configure(&settings);
    Ok(())
}

/// Applies the settings that decide what is logged.
pub fn configure(settings: &Settings) {
    shardwell_persist::hide_user_data(settings.hide_user_data_from_log);
    log::set_max_level(match settings.loglevel {
        LogLevel::Debug => LevelFilter::Trace,
        LogLevel::Verbose => LevelFilter::Debug,
        LogLevel::Notice => LevelFilter::Info,
        LogLevel::Warning => LevelFilter::Warn,
        LogLevel::Nothing => LevelFilter::Off,
    });
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let message = one_line(&record.args().to_string());
        let line = format(&self.settings.get(), &jiff::Zoned::now(), record.level(), &message);
        // A log that cannot be written must not stop the server, and there is nowhere to say so.
        let _ = match &self.file {
            Some(path) => open(path).and_then(|mut file| file.write_all(line.as_bytes())),
            None => io::stdout().write_all(line.as_bytes()),
        };
        if self.syslog {
            write_syslog(record.level(), message);
        }
    }

    fn flush(&self) {}
}

/// The forms are Valkey's. `message` has no control character.
fn format(settings: &Settings, now: &jiff::Zoned, level: Level, message: &str) -> String {
    let pid = std::process::id();
    let (letter, role) =
        if settings.replicaof.is_some() { ('S', "replica") } else { ('M', "primary") };
    let (mark, level) = match level {
        Level::Error | Level::Warn => ('#', "warning"),
        Level::Info => ('*', "notice"),
        Level::Debug => ('-', "info"),
        Level::Trace => ('.', "debug"),
    };
    let time = match settings.log_timestamp_format {
        TimestampFormat::Legacy => now.strftime("%d %b %Y %H:%M:%S%.3f").to_string(),
        TimestampFormat::Iso8601 => now.strftime("%Y-%m-%dT%H:%M:%S%.3f%:z").to_string(),
        TimestampFormat::Milliseconds => now.timestamp().as_millisecond().to_string(),
    };
    let quoted = format!("\"{}\"", message.replace('\\', r"\\").replace('"', "\\\""));
    let line = match settings.log_format {
        LogFormat::Legacy => format!("{pid}:{letter} {time} {mark} {message}"),
        LogFormat::Logfmt => {
            format!(r#"pid={pid} role={role} timestamp="{time}" level={level} message={quoted}"#)
        }
        LogFormat::Json => format!(
            r#"{{"pid":{pid},"role":"{role}","timestamp":"{time}","level":"{level}","message":{quoted}}}"#
        ),
    };
    line + "\n"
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
fn write_syslog(level: Level, message: String) {
    let priority = match level {
        Level::Error | Level::Warn => libc::LOG_WARNING,
        Level::Info => libc::LOG_NOTICE,
        Level::Debug => libc::LOG_INFO,
        Level::Trace => libc::LOG_DEBUG,
    };
    let Ok(message) = CString::new(message) else { return };
    // SAFETY: the format takes one C string, which outlives the call.
    unsafe { libc::syslog(priority, c"%s".as_ptr(), message.as_ptr()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_keeps_a_message_inside_its_field() {
        let offset = jiff::tz::Offset::constant(2).to_time_zone();
        let now = jiff::Timestamp::from_millisecond(1_500).unwrap().to_zoned(offset);
        let line = |log_format, log_timestamp_format| {
            let mut settings = Settings::default();
            (settings.log_format, settings.log_timestamp_format) =
                (log_format, log_timestamp_format);
            let line = format(&settings, &now, Level::Info, r#"a "b" \"#);
            line.replacen(&std::process::id().to_string(), "7", 1).trim_end().to_owned()
        };
        assert_eq!(
            line(LogFormat::Legacy, TimestampFormat::Legacy),
            r#"7:M 01 Jan 1970 02:00:01.500 * a "b" \"#
        );
        assert_eq!(
            line(LogFormat::Logfmt, TimestampFormat::Iso8601),
            r#"pid=7 role=primary timestamp="1970-01-01T02:00:01.500+02:00" level=notice message="a \"b\" \\""#
        );
        assert_eq!(
            line(LogFormat::Json, TimestampFormat::Milliseconds),
            r#"{"pid":7,"role":"primary","timestamp":"1500","level":"notice","message":"a \"b\" \\"}"#
        );
    }

    #[test]
    fn client_text_cannot_start_a_line_or_steer_a_terminal() {
        let line = super::one_line("name\r\n1:M forged \x1b[2J\u{85}\u{2028}\0 é");
        assert_eq!(line, r"name\r\n1:M forged \u{1b}[2J\u{85}\u{2028}\u{0} é");
    }
}
