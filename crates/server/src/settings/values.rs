//! The values of settings that are more than a number, a switch or a text.

use std::fmt;

use shardwell_engine::{EventClasses, Policy};

use super::host;
use super::parse::{self, Parsed, Show, byte_count, show_as_displayed, words};

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl $name {
            pub(super) fn parse(text: &[u8]) -> Parsed<Self> {
                Ok([$(Self::$variant),*][parse::position_among(&[$($word),*], text)?])
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str([$($word),*][*self as usize])
            }
        }

        show_as_displayed!($name);
    };
}

choice!(AppendFsync { EverySec = "everysec", Always = "always", No = "no" });
choice!(DisklessLoad {
    Disabled = "disabled", OnEmptyDb = "on-empty-db", SwapDb = "swapdb", FlushDb = "flushdb",
    FlushBeforeLoad = "flush-before-load"
});
choice!(VersionCheck { Strict = "strict", Relaxed = "relaxed" });
choice!(LogLevel {
    Debug = "debug", Verbose = "verbose", Notice = "notice", Warning = "warning", Nothing = "nothing"
});
choice!(EndpointType { Ip = "ip", Hostname = "hostname", Unknown = "unknown-endpoint" });
choice!(ValueCompression {
    No = "no", WhenFull = "when-full", Always = "always", Forced = "forced"
});
choice!(ShardBy { Tag = "tag", Key = "key" });
choice!(LogFormat { Legacy = "legacy", Logfmt = "logfmt", Json = "json" });
choice!(TimestampFormat { Legacy = "legacy", Iso8601 = "iso8601", Milliseconds = "milliseconds" });
choice!(OomScoreAdj { No = "no", Yes = "yes", Relative = "relative", Absolute = "absolute" });
choice!(Supervised { Upstart = "upstart", Systemd = "systemd", Auto = "auto", No = "no" });
choice!(SyslogFacility {
    User = "user", Local0 = "local0", Local1 = "local1", Local2 = "local2", Local3 = "local3",
    Local4 = "local4", Local5 = "local5", Local6 = "local6", Local7 = "local7"
});
choice!(TlsAuthClients { No = "no", Yes = "yes", Optional = "optional" });
choice!(
    /// The part of a client's certificate that names its user.
    CertificateField { CommonName = "CN", Uri = "URI", Off = "off" }
);
choice!(
    /// The channels that a new user starts with.
    PubsubDefault { AllChannels = "allchannels", ResetChannels = "resetchannels" }
);
choice!(
    /// Which clients may use a dangerous feature.
    Allowed { No = "no", Yes = "yes", Local = "local" }
);

impl Allowed {
    /// `local` is whether the client came over loopback or a Unix socket.
    pub fn admits(self, local: bool) -> bool {
        self == Self::Yes || (self == Self::Local && local)
    }
}

show_as_displayed!(Policy, EventClasses);

/// An address to listen on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress {
    /// As written: an IP address, a host name, `*` or `::*`.
    pub host: String,
    /// Written with a leading `-`: skip it if the host lacks that address.
    pub optional: bool,
}

impl BindAddress {
    const MOST: usize = 16;

    pub(super) fn parse_list(text: &[u8]) -> Parsed<Vec<Self>> {
        let words = words(text);
        if words.len() > Self::MOST {
            return Err("Too many bind addresses specified.".into());
        }
        let parse = |word: &[u8]| {
            let host = word.strip_prefix(b"-");
            Ok(Self { host: parse::text(host.unwrap_or(word))?, optional: host.is_some() })
        };
        words.into_iter().map(parse).collect()
    }
}

impl Show for BindAddress {
    fn show(&self) -> Vec<u8> {
        format!("{}{}", if self.optional { "-" } else { "" }, self.host).into()
    }
}

/// Permission bits, written in octal. Zero leaves them to the umask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileMode(pub u32);

impl FileMode {
    pub(super) fn parse(text: &[u8]) -> Parsed<Self> {
        let digits = parse::text(text)?;
        match u32::from_str_radix(if digits.is_empty() { "0" } else { &digits }, 8) {
            Ok(bits @ ..=0o777) => Ok(Self(bits)),
            Ok(_) => Err("argument must be between 0 and 777 inclusive".into()),
            Err(_) => Err("argument couldn't be parsed as an octal number".into()),
        }
    }
}

impl Show for FileMode {
    fn show(&self) -> Vec<u8> {
        format!("{:o}", self.0).into()
    }
}

/// Take a snapshot once `seconds` have passed and `changes` were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SaveRule {
    pub seconds: u64,
    pub changes: u64,
}

/// Within a list, Redis takes a sign and leading zeros.
fn unsigned(word: &[u8]) -> Option<u64> {
    parse::from_str::<i64>(word).ok()?.try_into().ok()
}

impl SaveRule {
    pub(super) fn parse_list(text: &[u8]) -> Parsed<Vec<Self>> {
        let parse = |pair: &[&[u8]]| {
            let seconds = unsigned(pair[0]).filter(|&seconds| seconds > 0)?;
            Some(Self { seconds, changes: unsigned(pair.get(1)?)? })
        };
        let rules: Option<_> = words(text).chunks(2).map(parse).collect();
        rules.ok_or_else(|| "Invalid save parameters".into())
    }
}

impl Show for SaveRule {
    fn show(&self) -> Vec<u8> {
        format!("{} {}", self.seconds, self.changes).into()
    }
}

/// The server that this one replicates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Primary {
    pub host: String,
    pub port: u16,
}

impl Primary {
    pub(super) fn parse(text: &[u8]) -> Parsed<Option<Self>> {
        match words(text)[..] {
            [] => Ok(None),
            [no, one] if no.eq_ignore_ascii_case(b"no") && one.eq_ignore_ascii_case(b"one") => {
                Ok(None)
            }
            [host, port] => {
                let port = parse::int(0, 65535)(port).map_err(|_| "Invalid master port")?;
                Ok(Some(Self { host: parse::text(host)?, port }))
            }
            _ => Err("wrong number of arguments".into()),
        }
    }
}

impl Show for Primary {
    fn show(&self) -> Vec<u8> {
        format!("{} {}", self.host, self.port).into()
    }
}

/// How much unsent output a client may have. Zero means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard_bytes: u64,
    pub soft_bytes: u64,
    pub soft_seconds: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimits {
    pub normal: OutputLimit,
    pub replica: OutputLimit,
    pub pubsub: OutputLimit,
}

impl OutputLimits {
    pub(super) fn parse(text: &[u8]) -> Parsed<Self> {
        let mut limits = Self::default();
        let words = words(text);
        let (groups, []) = words.as_chunks() else {
            return Err("Wrong number of arguments in buffer limit configuration.".into());
        };
        for [class, hard, soft, seconds] in groups {
            let limit = match class.to_ascii_lowercase().as_slice() {
                b"normal" => &mut limits.normal,
                b"replica" | b"slave" => &mut limits.replica,
                b"pubsub" => &mut limits.pubsub,
                _ => Err("Invalid client class specified in buffer limit configuration.")?,
            };
            let bad = "Error in hard, soft or soft_seconds setting in buffer limit configuration.";
            *limit = OutputLimit {
                hard_bytes: byte_count(hard).ok_or(bad)?,
                soft_bytes: byte_count(soft).ok_or(bad)?,
                soft_seconds: unsigned(seconds).ok_or(bad)?,
            };
        }
        Ok(limits)
    }
}

impl Show for OutputLimits {
    fn show(&self) -> Vec<u8> {
        let classes = [("normal", self.normal), ("slave", self.replica), ("pubsub", self.pubsub)];
        let shown = classes.map(|(class, OutputLimit { hard_bytes, soft_bytes, soft_seconds })| {
            format!("{class} {hard_bytes} {soft_bytes} {soft_seconds}")
        });
        shown.join(" ").into()
    }
}

/// The limit on all clients' buffers together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientMemory {
    Bytes(u64),
    PercentOfMaxmemory(u64),
}

impl ClientMemory {
    /// The limit in bytes, or zero for none.
    pub fn bytes(self, maxmemory: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::PercentOfMaxmemory(percent) => maxmemory / 100 * percent,
        }
    }

    pub(super) fn parse(text: &[u8]) -> Parsed<Self> {
        match text.strip_suffix(b"%").and_then(unsigned) {
            Some(0) => Ok(Self::Bytes(0)),
            Some(percent @ ..=100) => Ok(Self::PercentOfMaxmemory(percent)),
            Some(_) => Err("percentage argument must be less or equal to 100".into()),
            None => byte_count(text)
                .map(Self::Bytes)
                .ok_or_else(|| "argument must be a memory or percent value".into()),
        }
    }
}

impl Show for ClientMemory {
    fn show(&self) -> Vec<u8> {
        match self {
            Self::Bytes(bytes) => bytes.show(),
            Self::PercentOfMaxmemory(percent) => format!("{percent}%").into(),
        }
    }
}

/// The options of SHUTDOWN that a signal stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShutdownFlags {
    pub save: bool,
    pub nosave: bool,
    pub now: bool,
    pub force: bool,
    /// Neither of these matters outside a cluster.
    pub safe: bool,
    pub failover: bool,
}

impl ShutdownFlags {
    const NAMES: [&str; 7] = ["default", "save", "nosave", "now", "force", "safe", "failover"];

    pub(super) fn parse(text: &[u8]) -> Parsed<Self> {
        let mut given = [false; 7];
        for word in text.split(|&byte| byte == b' ') {
            given[parse::position_among(&Self::NAMES, word)?] = true;
        }
        let [_, save, nosave, now, force, safe, failover] = given;
        if save && nosave {
            return Err("shutdown options SAVE and NOSAVE can't be used simultaneously".into());
        }
        Ok(Self { save, nosave, now, force, safe, failover })
    }
}

impl Show for ShutdownFlags {
    fn show(&self) -> Vec<u8> {
        let given = [
            *self == Self::default(),
            self.save,
            self.nosave,
            self.now,
            self.force,
            self.safe,
            self.failover,
        ];
        let names = Self::NAMES.into_iter().zip(given).filter(|(_, given)| *given);
        names.map(|(name, _)| name).collect::<Vec<_>>().show()
    }
}

pub(super) fn percentiles(text: &[u8]) -> Parsed<Vec<f64>> {
    let parse = |word| match parse::from_str(word) {
        Ok(percentile @ 0.0..=100.0) => Ok(percentile),
        Ok(_) => Err("latency-tracking-info-percentiles parameters should sit between [0.0,100.0]"),
        Err(_) => Err("Invalid latency-tracking-info-percentiles parameters"),
    };
    Ok(words(text).into_iter().map(parse).collect::<Result<_, _>>()?)
}

/// A loop that is pinned to a core which others use could not step aside.
pub(super) fn pinning(text: &[u8]) -> Parsed<bool> {
    Ok([!*host::SHARES_CORES, true, false][parse::position_among(&["auto", "yes", "no"], text)?])
}

/// Bytes, or a percentage of the memory that the process may use.
pub(super) fn memory_or_share(text: &[u8]) -> Parsed<u64> {
    let Some(digits) = text.strip_suffix(b"%") else {
        return parse::memory(0, u64::MAX.into())(text);
    };
    let percent = unsigned(digits).filter(|percent| *percent <= 100);
    let percent = percent.ok_or("percentage argument must be a whole number up to 100")?;
    Ok(host::memory_bytes().ok_or("a percentage needs /proc/meminfo")? * percent / 100)
}

/// For a primary, a replica and a child process, of which Shardwell has none.
pub(super) fn oom_scores(text: &[u8]) -> Parsed<Vec<i64>> {
    let score = |word| parse::from_str(word).ok().filter(|score| (-2000..=2000).contains(score));
    match words(text).into_iter().map(score).collect::<Option<Vec<_>>>() {
        Some(scores) if scores.len() == 3 => Ok(scores),
        Some(_) => Err("wrong number of arguments".into()),
        None => {
            Err("Invalid oom-score-adj-values, elements must be between -2000 and 2000.".into())
        }
    }
}

/// CPUs as `taskset -c` takes them: `0,2`, `0-3` or `0-7:2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CpuList {
    text: String,
    pub cpus: Vec<usize>,
}

impl CpuList {
    pub(super) fn parse(text: &[u8]) -> Parsed<Self> {
        let number = |digits: &str| {
            digits.trim().parse().ok().filter(|number| *number < libc::CPU_SETSIZE as usize)
        };
        let range = |item: &str| {
            let (span, step) = item.split_once(':').unwrap_or((item, "1"));
            let (first, last) = span.split_once('-').unwrap_or((span, span));
            let (first, last, step) = (number(first)?, number(last)?, number(step)?);
            (first <= last && step > 0).then(|| (first..=last).step_by(step))
        };
        let text = parse::text(text)?;
        let mut cpus = std::collections::BTreeSet::new();
        for item in text.split(',') {
            cpus.extend(range(item).ok_or("argument must list CPUs, as in 0,2 or 0-3 or 0-7:2")?);
        }
        Ok(Self { text, cpus: cpus.into_iter().collect() })
    }
}

impl Show for CpuList {
    fn show(&self) -> Vec<u8> {
        self.text.show()
    }
}
