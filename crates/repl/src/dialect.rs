//! Which servers can apply a command, or load a snapshot.
//!
//! Redis and Valkey skip a command that they do not know, and go on. So a primary must stop before
//! such a command, and may count only on what a replica has shown.

use shardwell_engine::Command;
use shardwell_engine::rdb::Version;
use shardwell_resp::parse_int;
use std::fmt;

/// Redis takes no later deadline for a hash field.
const MAX_REDIS_FIELD_DEADLINE: i64 = (1 << 46) - 1;

/// A major and a minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u16, pub u16);

impl Release {
    /// The oldest server that can follow at all.
    pub const OLDEST: Self = Self(7, 0);
    /// Valkey has all that Redis had by then.
    const FORK: Self = Self(7, 2);

    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let mut numbers = text.split(|byte| *byte == b'.').map(|n| parse_int(n)?.try_into().ok());
        Some(Self(numbers.next()??, numbers.next()??))
    }
}

/// Each RDB version, with the first Redis that reads it.
const REDIS_FORMATS: [(Version, Release); 6] = [
    (Version::PORTABLE, Release::OLDEST),
    (Version::ACTIVE_TIMES, Release(7, 2)),
    (Version::FIELD_DEADLINES, Release(7, 4)),
    (Version::PRODUCERS, Release(8, 6)),
    (Version::ARRAYS, Release(8, 8)),
    (Version::NEWEST, Release(8, 10)),
];

/// How a replica's snapshot is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    /// Streams' bookkeeping that this version lacks is left out. Other data may need a later one.
    pub reader: Version,
    /// The file has no older version than this.
    pub least: Version,
}

/// What a replica is known to be, at the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// It ends the link by itself at a command that it cannot apply.
    Shardwell,
    /// Something that reads the stream and is no server.
    Tool,
    Redis(Release),
    Valkey(Release),
}

impl Dialect {
    pub(crate) fn format(self) -> Format {
        let reader = match self {
            Self::Redis(Release(..8, _)) => Version::PORTABLE,
            Self::Valkey(Release(..9, _)) => Version::ACTIVE_TIMES,
            Self::Valkey(_) => Version::VALKEY,
            Self::Redis(_) | Self::Shardwell | Self::Tool => Version::NEWEST,
        };
        // A server from before Redis 7.0 could not follow the stream, so it is not let in.
        Format { reader, least: Version::PORTABLE }
    }

    pub(crate) fn meets(self, needs: Needs) -> bool {
        match self {
            Self::Shardwell | Self::Tool => true,
            Self::Redis(release) => needs.redis.is_some_and(|needed| needed <= release),
            Self::Valkey(release) => needs.valkey.is_some_and(|needed| needed <= release),
        }
    }
}

/// The first release of each kind that has something. `None` if none has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Needs {
    pub redis: Option<Release>,
    pub valkey: Option<Release>,
}

impl Needs {
    const NOTHING: Self = Self::redis(Release::OLDEST);
    const VALKEY_9: Self = Self { redis: None, valkey: Some(Release(9, 0)) };

    const fn redis(release: Release) -> Self {
        let is_shared = release.0 == Release::FORK.0 && release.1 <= Release::FORK.1;
        Self { redis: Some(release), valkey: if is_shared { Some(Release::OLDEST) } else { None } }
    }

    const fn or_valkey(self, release: Release) -> Self {
        Self { valkey: Some(release), ..self }
    }

    pub fn of_format(version: Version) -> Self {
        match REDIS_FORMATS.iter().find(|(known, _)| version <= *known) {
            Some((_, release)) => Self::redis(*release),
            None if version == Version::VALKEY => Self::VALKEY_9,
            None => Self { redis: None, valkey: None },
        }
    }

    /// The oldest RDB version that only a Redis which meets these needs can load.
    pub fn proving_format(self) -> Option<Version> {
        let needed = self.redis?;
        REDIS_FORMATS.iter().find(|(_, release)| needed <= *release).map(|(version, _)| *version)
    }

    /// `args` begins with the name, and has a number of words that the command takes.
    pub fn of(command: &Command, args: &[&[u8]]) -> Self {
        let is = |at: usize, words: &[&str]| {
            let arg = args.get(at).copied().unwrap_or_default();
            words.iter().any(|word| arg.eq_ignore_ascii_case(word.as_bytes()))
        };
        let find = |from: usize, words: &[&str]| (from..args.len()).find(|at| is(*at, words));
        let is_far =
            |at: usize| args.get(at).and_then(|at| parse_int(at)) > Some(MAX_REDIS_FIELD_DEADLINE);
        let since = Release::parse(command.since.as_bytes()).unwrap_or(Release::OLDEST);
        let by_name = Self::redis(since.max(Release::OLDEST));
        match command.name {
            "set" if find(3, &["IFNE", "IFDEQ", "IFDNE"]).is_some() => Self::redis(Release(8, 4)),
            "set" if find(3, &["IFEQ"]).is_some() => {
                Self::redis(Release(8, 4)).or_valkey(Release(8, 1))
            }
            "bitop" if !is(1, &["AND", "OR", "XOR", "NOT"]) => Self::redis(Release(8, 2)),
            "xadd" | "xtrim" => {
                let (mut at, mut needs) = (2, Self::NOTHING);
                loop {
                    if is(at, &["MAXLEN", "MINID", "LIMIT"]) {
                        at += 1 + usize::from(is(at + 1, &["=", "~"]));
                    } else if is(at, &["IDMP", "IDMPAUTO"]) {
                        return Self::redis(Release(8, 6));
                    } else if is(at, &["KEEPREF", "DELREF", "ACKED"]) {
                        needs = Self::redis(Release(8, 2));
                    } else if !is(at, &["NOMKSTREAM"]) {
                        return needs;
                    }
                    at += 1;
                }
            }
            "zunionstore" | "zinterstore"
                if (4..args.len()).any(|at| is(at, &["AGGREGATE"]) && is(at + 1, &["COUNT"])) =>
            {
                Self::redis(Release(8, 8))
            }
            "geosearchstore" if find(3, &["BYPOLYGON"]).is_some() => Self::VALKEY_9,
            "restore" | "restore-asking" => Self::of_payload(args.get(3)),
            "function" if is(1, &["RESTORE"]) => Self::of_payload(args.get(2)),
            "hpexpireat" if is_far(2) => Self::VALKEY_9,
            "hsetex" if find(2, &["PXAT"]).is_some_and(|at| is_far(at + 1)) => Self::VALKEY_9,
            "delifeq" => Self::VALKEY_9,
            "hexpire" | "hexpireat" | "hpexpire" | "hpexpireat" | "hpersist" | "hgetex"
            | "hsetex" => by_name.or_valkey(Release(9, 0)),
            "hgetdel" | "msetex" => by_name.or_valkey(Release(9, 1)),
            _ => by_name,
        }
    }

    /// A DUMP payload ends in its version and a checksum.
    fn of_payload(payload: Option<&&[u8]>) -> Self {
        let end = payload.and_then(|payload| payload.last_chunk::<10>());
        end.map_or(Self::NOTHING, |end| {
            Self::of_format(Version(u16::from_le_bytes([end[0], end[1]])))
        })
    }
}

impl fmt::Display for Needs {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (kind, release) in [("Redis", self.redis), ("Valkey", self.valkey)] {
            if let Some(Release(major, minor)) = release {
                write!(out, "{kind} {major}.{minor} or ")?;
            }
        }
        out.write_str("Shardwell")
    }
}
