//! When two correct servers may answer one command differently.
//!
//! Invariant: replies must be equal, types included, except in what Redis itself leaves to chance,
//! to the clock or to its internals. [`freedom`] lists those cases, and frees no more than that.

use crate::{Command, Value};

/// How far apart two servers' clocks may be when each runs the same command.
pub const CLOCK_SLACK_MS: i64 = 60_000;

enum Freedom {
    None,
    /// Groups of this many items come in any order.
    Order(usize),
    /// As `Order`, for the page of a scan. Only whole scans compare, since cursors are private.
    Scan(usize),
    /// The content is free; the types and the lengths of aggregates are not.
    Content,
    /// Only the type of the reply is fixed.
    Type,
    /// Positive integers may differ by this much.
    Slack(i64),
    /// A stream report, with idle times and the sizes of internal structures.
    StreamReport,
    /// Stream entries with their idle times.
    Claims,
    /// An array's report, in which all but the first four fields tell of internal structures.
    ArrayReport,
}

fn freedom(command: &Command) -> Freedom {
    let upper = |arg: &Vec<u8>| String::from_utf8_lossy(arg).to_uppercase();
    let has = |word: &str| command.iter().any(|arg| arg.eq_ignore_ascii_case(word.as_bytes()));
    let subcommand = command.get(1).map(upper).unwrap_or_default();
    match (upper(&command[0]).as_str(), subcommand.as_str()) {
        ("KEYS" | "SMEMBERS" | "SUNION" | "SINTER" | "SDIFF" | "HKEYS" | "HVALS", _) => {
            Freedom::Order(1)
        }
        ("HGETALL", _) => Freedom::Order(2),
        ("SCAN" | "SSCAN", _) => Freedom::Scan(1),
        ("HSCAN" | "ZSCAN", _) => {
            Freedom::Scan(if has("NOVALUES") || has("NOSCORES") { 1 } else { 2 })
        }
        ("SPOP" | "SRANDMEMBER" | "HRANDFIELD" | "ZRANDMEMBER" | "RANDOMKEY" | "DUMP", _)
        | ("OBJECT", "IDLETIME")
        | ("MEMORY", _) => Freedom::Content,
        ("XADD", _) if has("*") => Freedom::Content,
        (_, "HELP") => Freedom::Type,
        ("TTL" | "EXPIRETIME" | "HTTL" | "HEXPIRETIME", _) => Freedom::Slack(CLOCK_SLACK_MS / 1000),
        ("PTTL" | "PEXPIRETIME" | "HPTTL" | "HPEXPIRETIME", _) => Freedom::Slack(CLOCK_SLACK_MS),
        ("XINFO" | "XPENDING", _) => Freedom::StreamReport,
        ("XREADGROUP", _) if has("CLAIM") => Freedom::Claims,
        ("ARINFO", _) => Freedom::ArrayReport,
        _ => Freedom::None,
    }
}

/// Whether both are replies that correct servers could give to `command` on equal data. For EXEC,
/// ask about each queued command.
pub fn agree(command: &Command, left: &Value, right: &Value) -> bool {
    let after = |edit: &dyn Fn(&mut Value)| {
        let (mut left, mut right) = (left.clone(), right.clone());
        edit(&mut left);
        edit(&mut right);
        left == right
    };
    if left.is_error("") || right.is_error("") {
        return left == right;
    }
    let is_partial = |page: &Value| page.as_items().is_some_and(|p| p.len() == 2 && p[0] != "0");
    match freedom(command) {
        Freedom::None => left == right,
        Freedom::Order(width) => after(&|reply| sort_groups(reply, width)),
        Freedom::Scan(width) if !is_partial(left) && !is_partial(right) && from_start(command) => {
            after(&|page| page.items_mut().iter_mut().for_each(|part| sort_groups(part, width)))
        }
        Freedom::Scan(_) | Freedom::Type => {
            std::mem::discriminant(left) == std::mem::discriminant(right)
        }
        Freedom::Content => after(&blank),
        Freedom::Slack(slack) => within(left, right, slack),
        Freedom::StreamReport => after(&blank_stream_times),
        Freedom::Claims => after(&blank_idle_times),
        Freedom::ArrayReport => {
            after(&|report| report.items_mut().iter_mut().skip(9).step_by(2).for_each(blank))
        }
    }
}

fn from_start(scan: &Command) -> bool {
    scan.get(cursor_position(scan).unwrap_or(0)).is_some_and(|cursor| cursor == b"0")
}

/// Where the cursor is, if this command is a scan.
pub fn cursor_position(command: &Command) -> Option<usize> {
    let name = command[0].to_ascii_uppercase();
    let is_scan = name.ends_with(b"SCAN") && name != b"ARSCAN";
    is_scan.then_some(if name == b"SCAN" { 1 } else { 2 })
}

pub(crate) fn sort_groups(reply: &mut Value, width: usize) {
    let mut groups: Vec<_> = reply.items_mut().chunks(width).map(<[Value]>::to_vec).collect();
    groups.sort();
    reply.items_mut().clone_from_slice(&groups.concat());
}

fn blank(reply: &mut Value) {
    match reply {
        Value::Bulk(bytes) => bytes.clear(),
        Value::Double(text) => text.clear(),
        Value::Int(number) => *number = 0,
        _ => reply.items_mut().iter_mut().for_each(blank),
    }
}

fn within(left: &Value, right: &Value, slack: i64) -> bool {
    match (left, right) {
        (Value::Int(a @ 1..), Value::Int(b @ 1..)) => (a - b).abs() <= slack,
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| within(a, b, slack))
        }
        _ => left == right,
    }
}

fn blank_idle_times(reply: &mut Value) {
    match reply.items_mut() {
        [Value::Bulk(_), Value::Array(_), idle @ Value::Int(_), Value::Int(_)] => blank(idle),
        items => items.iter_mut().for_each(blank_idle_times),
    }
}

fn blank_stream_times(report: &mut Value) {
    const FREE: [&str; 6] =
        ["idle", "inactive", "seen-time", "active-time", "radix-tree-keys", "radix-tree-nodes"];
    match report.items_mut() {
        // A pending entry, with or without its consumer: the time comes before the count.
        [Value::Bulk(id), .., time @ Value::Int(_), Value::Int(_)] if id.contains(&b'-') => {
            blank(time);
        }
        items => {
            for at in 0..items.len() {
                let is_free = at % 2 == 1 && FREE.iter().any(|name| items[at - 1] == *name);
                match &mut items[at] {
                    // -1 means never, which does not depend on the clock.
                    time @ Value::Int(0..) if is_free => blank(time),
                    item => blank_stream_times(item),
                }
            }
        }
    }
}

#[test]
fn only_what_is_free_may_differ() {
    let cases = [
        ("SMEMBERS s", "*2 +a +b", "*2 +b +a", true),
        ("SMEMBERS s", "*2 +a +b", "~2 +a +b", false),
        ("LRANGE l 0 -1", "*2 +a +b", "*2 +b +a", false),
        ("HGETALL h", "%2 +a :1 +b :2", "%2 +b :2 +a :1", true),
        ("HGETALL h", "%2 +a :1 +b :2", "%2 +b :1 +a :2", false),
        ("SCAN 0", "*2 +0 *2 +a +b", "*2 +0 *2 +b +a", true),
        ("SCAN 0", "*2 +0 *2 +a +b", "*2 +0 *1 +b", false),
        ("SPOP s 1", "*1 $1 a", "*1 $1 b", true),
        ("SPOP s 1", "*1 $1 a", "*0", false),
        ("TTL k", ":1000", ":999", true),
        ("TTL k", ":-1", ":-2", false),
        ("XPENDING s g - + 1", "*1 *4 $3 1-1 +c :5 :1", "*1 *4 $3 1-1 +c :9 :1", true),
        ("XPENDING s g - + 1", "*1 *4 $3 1-1 +c :5 :1", "*1 *4 $3 1-1 +c :5 :2", false),
    ];
    let parse = |wire: &str| Value::read(&mut format!("{wire} ").replace(' ', "\r\n").as_bytes());
    for (line, left, right, expected) in cases {
        let agrees = agree(&crate::words(line), &parse(left).unwrap(), &parse(right).unwrap());
        assert_eq!(agrees, expected, "{line}: {left} against {right}");
    }
}
