//! The filters that CLIENT LIST and CLIENT KILL share.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use shardwell_engine::{Args, Client, Error, Executor, Globals, Is, Result};
use shardwell_resp::parse_int;

use crate::admin::Server;
use crate::net::clients::{capabilities, flags, is_replica};

/// The flags of CLIENT LIST in Redis and Valkey. Some are never set here.
const FLAGS: &[u8] = b"OSMPxbtRBdcuAUreTIiEN";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Normal,
    Primary,
    Replica,
    PubSub,
}

impl Kind {
    fn parse(name: &[u8]) -> Result<Self> {
        match &*name.to_ascii_lowercase() {
            b"normal" => Ok(Self::Normal),
            b"master" | b"primary" => Ok(Self::Primary),
            b"replica" | b"slave" => Ok(Self::Replica),
            b"pubsub" => Ok(Self::PubSub),
            _ => Err(Error::quoting("ERR Unknown client type '", name, "'")),
        }
    }

    fn of(client: &Client) -> Self {
        match client.mode() {
            mode if mode.is(Is::Primary) => Self::Primary,
            _ if is_replica(client) => Self::Replica,
            mode if mode.is(Is::Subscribed) => Self::PubSub,
            _ => Self::Normal,
        }
    }
}

enum Test<'a> {
    Ids(BTreeSet<u64>),
    Kind(Kind),
    User(&'a [u8]),
    Address(&'a [u8]),
    LocalAddress(&'a [u8]),
    Ip(&'a [u8]),
    Name(&'a [u8]),
    Library(&'a [u8]),
    LibraryVersion(&'a [u8]),
    /// It has all of these.
    Flags(&'a [u8]),
    Capabilities(&'a [u8]),
    Db(usize),
    /// In Unix milliseconds.
    CreatedBy(i64),
    SilentSince(i64),
}

impl<'a> Test<'a> {
    /// `option` is in upper case, with any `NOT-`.
    fn parse(server: &Server, now_ms: i64, option: &str, args: &mut Args<'a>) -> Result<Self> {
        let value = args.bytes()?;
        let not_integer =
            |name: &str| Error::new(format!("ERR {name} is not an integer or out of range"));
        let seconds_ago = |name| match parse_int(value).ok_or_else(|| not_integer(name))? {
            seconds @ 1.. => Ok(now_ms - seconds.saturating_mul(1000)),
            _ => Err(Error::new(format!("ERR {name} should be greater than 0"))),
        };
        let letters = |name, known: &[u8]| {
            let filter = if option.starts_with("NOT-") { option } else { "provided" };
            let unknown = format!("ERR Unknown {name} found in the {filter} filter: ");
            let is_valid = value.iter().all(|letter| known.contains(letter));
            if is_valid { Ok(value) } else { Err(Error::quoting(&unknown, value, "")) }
        };
        Ok(match option.strip_prefix("NOT-").unwrap_or(option) {
            "ID" => Self::Ids(ids(value, args)?),
            "TYPE" => Self::Kind(Kind::parse(value)?),
            "USER" if server.acl.user(value).is_some() => Self::User(value),
            "USER" => return Err(Error::quoting("ERR No such user '", value, "'")),
            "ADDR" => Self::Address(value),
            "LADDR" => Self::LocalAddress(value),
            "IP" => Self::Ip(value),
            "NAME" => Self::Name(value),
            "LIB-NAME" => Self::Library(value),
            "LIB-VER" => Self::LibraryVersion(value),
            "FLAGS" => Self::Flags(letters("flags", FLAGS)?),
            "CAPA" => Self::Capabilities(letters("capa", b"r")?),
            "DB" => {
                let (index, last) = (
                    parse_int(value).ok_or_else(|| not_integer(option))?,
                    server.settings.get().databases - 1,
                );
                let outside =
                    || Error::new(format!("ERR {option} number should be between 0 and {last}"));
                Self::Db(index.try_into().ok().filter(|index| *index <= last).ok_or_else(outside)?)
            }
            _ if option == "MAXAGE" => Self::CreatedBy(seconds_ago("maxage")?),
            _ if option == "IDLE" => Self::SilentSince(seconds_ago("idle")?),
            _ => return Err(Error::SYNTAX),
        })
    }

    fn holds_for(&self, client: &Client, globals: &Globals) -> bool {
        let peer = &client.peer;
        let has_all =
            |has: &str, wanted: &[u8]| wanted.iter().all(|it| has.as_bytes().contains(it));
        match self {
            Self::Ids(ids) => ids.contains(&client.id),
            Self::Kind(kind) => *kind == Kind::of(client),
            Self::User(name) => *name == peer.login.user_name(),
            Self::Address(address) => *address == peer.address.as_bytes(),
            Self::LocalAddress(address) => *address == peer.local_address.as_bytes(),
            Self::Ip(ip) => peer
                .address
                .parse()
                .is_ok_and(|it: std::net::SocketAddr| it.ip().to_string().as_bytes() == *ip),
            Self::Name(name) => **name == *peer.names.lock().name,
            Self::Library(name) => **name == *peer.names.lock().library,
            Self::LibraryVersion(version) => **version == *peer.names.lock().library_version,
            Self::Flags(wanted) => has_all(&flags(client, Some(globals)), wanted),
            Self::Capabilities(wanted) => has_all(capabilities(client), wanted),
            Self::Db(index) => *index == client.mode().db(),
            Self::CreatedBy(ms) => peer.created_ms <= *ms,
            Self::SilentSince(ms) => peer.active_ms.load(Relaxed) <= *ms,
        }
    }
}

/// `first`, and the integers that follow it.
fn ids(first: &[u8], args: &mut Args) -> Result<BTreeSet<u64>> {
    let more = std::iter::from_fn(|| args.peek().and_then(parse_int).and_then(|_| args.next()));
    let id = |word| parse_int(word).filter(|id| *id > 0).map(|id| id as u64);
    let ids: Option<_> = [id(first)].into_iter().chain(more.map(id)).collect();
    ids.ok_or(Error::fixed("ERR client-id should be greater than 0"))
}

pub struct Filter<'a> {
    /// Each with the answer that a client must give.
    tests: Vec<(Test<'a>, bool)>,
    skips_caller: bool,
}

impl<'a> Filter<'a> {
    pub fn by_address(address: &'a [u8]) -> Self {
        Self { tests: vec![(Test::Address(address), true)], skips_caller: false }
    }

    /// An option that is repeated replaces the earlier one, but ids add up. So as not to close more
    /// than Redis would, a second `ID` of CLIENT KILL does replace the first.
    pub fn parse(server: &Server, now_ms: i64, args: &mut Args<'a>, is_kill: bool) -> Result<Self> {
        let mut filter = Self { tests: Vec::new(), skips_caller: is_kill };
        while let Some(option) = args.keyword() {
            let option = String::from_utf8_lossy(&option);
            if option == "SKIPME" {
                filter.skips_caller = match args.keyword().as_deref() {
                    Some(b"YES") => true,
                    Some(b"NO") => false,
                    _ => return Err(Error::SYNTAX),
                };
                continue;
            }
            let (test, answer) =
                (Test::parse(server, now_ms, &option, args)?, !option.starts_with("NOT-"));
            let is_same = |(old, old_answer): &&mut (Test, bool)| {
                discriminant(old) == discriminant(&test) && *old_answer == answer
            };
            match (filter.tests.iter_mut().find(is_same), test) {
                (Some((Test::Ids(old), _)), Test::Ids(ids)) if !(is_kill && answer) => {
                    old.extend(ids)
                }
                (Some((old, _)), test) => *old = test,
                (None, test) => filter.tests.push((test, answer)),
            }
        }
        Ok(filter)
    }

    /// The connections that pass every test, by id. Needs the globals.
    pub fn select(&self, server: &Server, db: &mut Executor) -> Vec<Arc<Client>> {
        let (caller, globals, mut clients) = (db.client().id, &*db.globals(), server.clients.all());
        clients.retain(|client| {
            !(self.skips_caller && client.id == caller)
                && self
                    .tests
                    .iter()
                    .all(|(test, answer)| test.holds_for(client, globals) == *answer)
        });
        clients
    }
}
