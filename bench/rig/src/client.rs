//! A blocking client. Every wait has a limit, so a hung server fails a test instead of hanging it.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use crate::Value;

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Client {
    stream: BufReader<TcpStream>,
}

impl Client {
    #[track_caller]
    pub fn connect(port: u16) -> Client {
        Client::try_connect(port).expect("cannot connect")
    }

    pub fn try_connect(port: u16) -> io::Result<Client> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Client { stream: BufReader::with_capacity(64 << 10, stream) })
    }

    /// Switches the connection to RESP3.
    #[track_caller]
    pub fn resp3(mut self) -> Client {
        assert_eq!(*self.call("HELLO 3").field("proto"), 3);
        self
    }

    /// Runs a command written as a line; see [`words`].
    #[track_caller]
    pub fn call(&mut self, line: impl AsRef<str>) -> Value {
        self.command(&words(line.as_ref()))
    }

    pub fn try_call(&mut self, line: impl AsRef<str>) -> io::Result<Value> {
        self.try_send_raw(&encode(&words(line.as_ref())))?;
        self.try_read()
    }

    /// Runs a command that must not fail.
    #[track_caller]
    pub fn must(&mut self, line: impl AsRef<str>) -> Value {
        let reply = self.call(&line);
        assert!(!reply.is_error(""), "{}: {reply:?}", line.as_ref());
        reply
    }

    /// Runs a command given as separate arguments, which may be binary.
    #[track_caller]
    pub fn command(&mut self, args: &[impl AsRef<[u8]>]) -> Value {
        self.send_raw(&encode(args));
        self.read()
    }

    /// Sends all the lines in one write, then reads as many replies.
    #[track_caller]
    pub fn pipeline(&mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Value> {
        let commands: Vec<_> = lines.into_iter().map(|line| words(line.as_ref())).collect();
        self.commands(&commands)
    }

    /// As [`Client::pipeline`], for separate arguments.
    #[track_caller]
    pub fn commands(&mut self, commands: &[Vec<Vec<u8>>]) -> Vec<Value> {
        self.send_raw(&commands.iter().map(|args| encode(args)).collect::<Vec<_>>().concat());
        commands.iter().map(|_| self.read()).collect()
    }

    /// Sends a command without waiting for its reply.
    #[track_caller]
    pub fn send(&mut self, line: impl AsRef<str>) {
        self.send_raw(&encode(&words(line.as_ref())));
    }

    #[track_caller]
    pub fn send_raw(&mut self, bytes: &[u8]) {
        self.try_send_raw(bytes).expect("cannot send");
    }

    pub fn try_send_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes)
    }

    /// The next reply or push.
    #[track_caller]
    pub fn read(&mut self) -> Value {
        self.try_read().expect("no reply")
    }

    pub fn try_read(&mut self) -> io::Result<Value> {
        Value::read(&mut self.stream)
    }

    /// The next reply, or `None` if none begins within `limit`.
    #[track_caller]
    pub fn read_within(&mut self, limit: Duration) -> Option<Value> {
        self.set_timeout(limit);
        let silent = self.stream.fill_buf().is_err_and(|e| e.kind() == io::ErrorKind::WouldBlock);
        self.set_timeout(TIMEOUT);
        if silent { None } else { Some(self.read()) }
    }

    /// Waits for the server to close the connection; false if it sends something or stays silent.
    pub fn is_closed(&mut self) -> bool {
        match self.stream.fill_buf() {
            Ok(bytes) => bytes.is_empty(),
            Err(error) => error.kind() == io::ErrorKind::ConnectionReset,
        }
    }

    pub fn set_timeout(&mut self, limit: Duration) {
        self.stream.get_ref().set_read_timeout(Some(limit)).expect("cannot set a timeout");
    }

    /// The connection itself, for what is not RESP, such as the payload of a full sync.
    pub fn stream(&mut self) -> &mut BufReader<TcpStream> {
        &mut self.stream
    }

    /// One field of `INFO`.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> Option<String> {
        let info = self.call("INFO everything").text();
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    #[track_caller]
    pub fn info_int(&mut self, field: &str) -> i64 {
        let number = self.info(field).and_then(|text| text.parse().ok());
        let Some(number) = number else { panic!("INFO has no integer {field}") };
        number
    }
}

/// Splits a line at whitespace. A word that begins with `'` or `"` runs to the next such quote.
pub fn words(line: &str) -> Vec<Vec<u8>> {
    let mut words = Vec::new();
    let mut rest = line.trim_start();
    while let Some(first) = rest.chars().next() {
        let (word, after) = match first {
            '\'' | '"' => rest[1..].split_once(first).expect("a quote is not closed"),
            _ => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
        };
        words.push(word.into());
        rest = after.trim_start();
    }
    words
}

/// A command as it goes over the wire.
pub fn encode(args: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut wire = format!("*{}\r\n", args.len()).into_bytes();
    for arg in args {
        wire.extend_from_slice(format!("${}\r\n", arg.as_ref().len()).as_bytes());
        wire.extend_from_slice(arg.as_ref());
        wire.extend_from_slice(b"\r\n");
    }
    wire
}

#[test]
fn quotes_keep_words_together() {
    let expected = ["EVAL", "return 'a b'", "", "it's"].map(str::as_bytes);
    assert_eq!(words(r#" EVAL "return 'a b'"  '' it's "#), expected);
}
