//! A replica's side of the conversation, up to the primary's answer to PSYNC.

use crate::history::Point;
use crate::id::StreamId;
use crate::{Error, printable};
use shardwell_resp::{parse_int, write_command};
use std::collections::VecDeque;

/// Valkey sends hash field deadlines only to a replica that says it reads this version's files.
const VALKEY_VERSION: &[u8] = b"9.1.0";

/// What a replica tells its primary.
#[derive(Default)]
pub struct Greeting {
    pub user: Option<Vec<u8>>,
    pub password: Option<Vec<u8>>,
    /// Where others can reach the replica.
    pub port: u16,
    pub ip: Option<String>,
    pub resume_from: Option<Point>,
    /// Whether the other side is still our replica, and must promote itself first.
    pub is_failover: bool,
    /// Whether it compresses values, and whether it then needs to be told a limit to keep within.
    pub compresses: bool,
    pub inherits_limit: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    /// Send these bytes, if any, and read another line.
    Send(Vec<u8>),
    /// A snapshot of this point follows, and then the stream.
    FullSync(Point),
    /// The stream follows, under this id.
    Resume(StreamId),
}

pub struct Handshake {
    /// Each request's name and bytes. The first has been sent.
    requests: VecDeque<(&'static str, Vec<u8>)>,
    resume_from: Option<Point>,
    /// The limit within which the primary compresses, if it has told of one.
    pub inherited_limit: usize,
}

impl Handshake {
    /// Also returns the first bytes to send.
    pub fn begin(greeting: &Greeting) -> (Self, Vec<u8>) {
        let mut requests = VecDeque::new();
        let mut request = |name: &'static str, args: &[&[u8]]| {
            let mut bytes = Vec::new();
            write_command(&mut bytes, [&[name.as_bytes()], args].concat());
            requests.push_back((name, bytes));
        };
        request("PING", &[]);
        match (&greeting.user, &greeting.password) {
            (Some(user), Some(password)) => request("AUTH", &[user, password]),
            (None, Some(password)) => request("AUTH", &[password]),
            (_, None) => {}
        }
        request("REPLCONF", &[b"listening-port", greeting.port.to_string().as_bytes()]);
        if let Some(ip) = &greeting.ip {
            request("REPLCONF", &[b"ip-address", ip.as_bytes()]);
        }
        let capabilities = ["eof", "psync2", "shardwell"]
            .into_iter()
            .chain(greeting.compresses.then_some("compression"))
            .chain(greeting.inherits_limit.then_some("inherit-limit"));
        let words: Vec<_> = capabilities.flat_map(|it| [b"capa", it.as_bytes()]).collect();
        // A primary hangs up on a request of over ten words before a login, and the cause is lost.
        words.chunks(8).for_each(|words| request("REPLCONF", words));
        request("REPLCONF", &[b"version", VALKEY_VERSION]);
        let (id, next_byte) = match greeting.resume_from {
            Some(point) => (point.id.to_string(), (point.offset + 1).to_string()),
            None => ("?".into(), "-1".into()),
        };
        let psync = [id.as_bytes(), next_byte.as_bytes(), b"FAILOVER"];
        request("PSYNC", &psync[..2 + usize::from(greeting.is_failover)]);
        let first = requests[0].1.clone();
        (Self { requests, resume_from: greeting.resume_from, inherited_limit: 0 }, first)
    }

    /// Takes the primary's next line, without its line end.
    pub fn advance(&mut self, line: &[u8]) -> Result<Progress, Error> {
        // A primary that is busy preparing a snapshot sends empty lines.
        if line.is_empty() {
            return Ok(Progress::Send(Vec::new()));
        }
        let request = self.requests.pop_front().map_or("PSYNC", |(name, _)| name);
        let refused = || Error::Refused {
            request,
            reply: printable(line.strip_prefix(b"-").unwrap_or(line)),
        };
        let Some((_, next)) = self.requests.front() else {
            return self.outcome(line).ok_or_else(refused);
        };
        if let Some(limit) = line.strip_prefix(b"+OK maxmemory=").and_then(parse_int) {
            self.inherited_limit = limit.try_into().unwrap_or(0);
        }
        let is_harmless = match request {
            "PING" => line.starts_with(b"-NOAUTH") || line.starts_with(b"-NOPERM"),
            // Each option is one that some primaries do not know.
            "REPLCONF" => line.starts_with(b"-"),
            _ => false,
        };
        if line.starts_with(b"+") || is_harmless {
            Ok(Progress::Send(next.clone()))
        } else {
            Err(refused())
        }
    }

    fn outcome(&self, line: &[u8]) -> Option<Progress> {
        match line.split(|byte| *byte == b' ').collect::<Vec<_>>()[..] {
            [b"+FULLRESYNC", id, offset] => {
                let offset = parse_int(offset)?.try_into().ok()?;
                Some(Progress::FullSync(Point { id: StreamId::parse(id)?, offset }))
            }
            [b"+CONTINUE"] => Some(Progress::Resume(self.resume_from?.id)),
            [b"+CONTINUE", id] => self.resume_from.and(StreamId::parse(id)).map(Progress::Resume),
            _ => None,
        }
    }
}
