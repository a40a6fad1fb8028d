//! A server's data, read through ordinary commands, in a form that compares.
//!
//! It holds what a snapshot or a replica must preserve, and leaves out what may differ between
//! correct servers: encodings, the order of unordered collections, and consumers' idle times.

use std::collections::{BTreeMap, BTreeSet};

use crate::agree::sort_groups;
use crate::{Client, Command, Value};

/// Deadlines before 2096 count as computed from a server's clock, and later ones as given.
const CLOCK_DEADLINES_END_MS: i64 = 4_000_000_000_000;

/// Something that answers commands, such as a [`Client`].
pub trait Connection {
    fn commands(&mut self, commands: &[Command]) -> Vec<Value>;
}

impl Connection for Client {
    #[track_caller]
    fn commands(&mut self, commands: &[Command]) -> Vec<Value> {
        Client::commands(self, commands)
    }
}

fn ask(client: &mut impl Connection, command: Command) -> Value {
    client.commands(&[command]).remove(0)
}

/// One key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub kind: String,
    pub value: Value,
    /// The key's deadline in Unix milliseconds or -1, then those of a hash's fields.
    pub deadlines: Vec<i64>,
    /// A stream's consumers, and its groups' read and delivery counters.
    group_state: Vec<Value>,
}

fn command(name: &str, key: &[u8], rest: &str) -> Command {
    [crate::words(name), vec![key.into()], crate::words(rest)].concat()
}

impl Entry {
    /// Reads these keys of the selected database. A missing key has the kind `none`.
    #[track_caller]
    pub fn read_all(client: &mut impl Connection, keys: &[&[u8]]) -> Vec<Entry> {
        let mut ask = |name| {
            client.commands(&keys.iter().map(|key| command(name, key, "")).collect::<Vec<_>>())
        };
        let (kinds, deadlines) = (ask("TYPE"), ask("PEXPIRETIME"));
        let reads = keys.iter().zip(&kinds).map(|(key, kind)| match kind.bytes() {
            b"list" => command("LRANGE", key, "0 -1"),
            b"set" => command("SMEMBERS", key, ""),
            b"hash" => command("HGETALL", key, ""),
            b"zset" => command("ZRANGE", key, "0 -1 WITHSCORES"),
            b"stream" => command("XINFO STREAM", key, "FULL COUNT 0"),
            b"array" => command("ARSCAN", key, "0 18446744073709551614"),
            _ => command("GET", key, ""),
        });
        let values = client.commands(&reads.collect::<Vec<_>>());
        let entry = |(index, value): (usize, Value)| {
            let deadlines = vec![deadlines[index].int()];
            Entry { kind: kinds[index].text(), value, deadlines, group_state: Vec::new() }
                .completed(client, keys[index])
        };
        values.into_iter().enumerate().map(entry).collect()
    }

    fn completed(mut self, client: &mut impl Connection, key: &[u8]) -> Entry {
        match (self.kind.as_str(), self.value.as_items()) {
            ("set", _) => sort_groups(&mut self.value, 1),
            ("hash", Some([_, ..])) => {
                sort_groups(&mut self.value, 2);
                let fields = self.value.items().iter().step_by(2);
                let mut query = command("HPEXPIRETIME", key, &format!("FIELDS {}", fields.len()));
                query.extend(fields.map(|field| field.bytes().into()));
                self.deadlines.extend(ask(client, query).items().iter().map(Value::int));
            }
            ("array", _) => {
                let cursor = ask(client, command("ARNEXT", key, ""));
                self.value = Value::Array(vec![self.value, cursor]);
            }
            ("stream", Some(_)) => (self.value, self.group_state) = stream_parts(&self.value),
            _ => {}
        }
        self
    }

    /// Equality, but for `slack_ms` between deadlines that each server took from its own clock.
    pub fn matches(&self, other: &Entry, slack_ms: i64) -> bool {
        let near = |(&a, &b): (&i64, &i64)| {
            a == b || (a.min(b) > 0 && a < CLOCK_DEADLINES_END_MS && (a - b).abs() <= slack_ms)
        };
        (&self.kind, &self.value, &self.group_state)
            == (&other.kind, &other.value, &other.group_state)
            && self.deadlines.iter().zip(&other.deadlines).all(near)
    }
}

fn stream_parts(info: &Value) -> (Value, Vec<Value>) {
    let pick = |from: &Value, names: &str| -> Vec<Value> {
        let pair = |name: &str| [Value::Status(name.into()), from.field(name).clone()];
        names.split(' ').flat_map(pair).collect()
    };
    let mut parts = pick(info, "last-generated-id max-deleted-entry-id entries-added entries");
    let mut group_state = Vec::new();
    for group in info.field("groups").items() {
        parts.extend(pick(group, "name last-delivered-id"));
        group_state.extend(pick(group, "entries-read"));
        // Each is an ID, a consumer, a delivery time and a delivery count.
        for pending in group.field("pending").items() {
            parts.extend_from_slice(&pending.items()[..2]);
            group_state.push(pending[3].clone());
        }
        group_state
            .extend(group.field("consumers").items().iter().map(|one| one.field("name").clone()));
    }
    (Value::Array(parts), group_state)
}

/// Every key of every database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content(BTreeMap<(u32, Vec<u8>), Entry>);

impl Content {
    /// Reads a server that nobody is writing to, and leaves database 0 selected.
    #[track_caller]
    pub fn read(client: &mut impl Connection) -> Content {
        let mut entries = BTreeMap::new();
        for db in 0.. {
            if ask(client, crate::words(&format!("SELECT {db}"))).is_error("") {
                assert!(db > 0, "SELECT 0 was refused");
                break;
            }
            let keys = ask(client, crate::words("KEYS *"));
            let keys: Vec<_> = keys.items().iter().map(Value::bytes).collect();
            for chunk in keys.chunks(1000) {
                let names = chunk.iter().map(|key| (db, key.to_vec()));
                entries.extend(names.zip(Entry::read_all(client, chunk)));
            }
        }
        ask(client, crate::words("SELECT 0"));
        entries.retain(|_, entry| entry.kind != "none");
        Content(entries)
    }

    /// Leaves out what a Redis primary does not always tell its replicas: consumers with nothing
    /// pending, and groups' read and delivery counters.
    pub fn without_group_state(mut self) -> Content {
        self.0.values_mut().for_each(|entry| entry.group_state.clear());
        self
    }

    /// Reads a score of -0 as 0. Redis keeps the sign only in a skiplist, and a read such as SORT
    /// can make one, so two Redis servers differ in this too.
    pub fn without_signs_of_zero(mut self) -> Content {
        for entry in self.0.values_mut().filter(|entry| entry.kind == "zset") {
            if let Value::Array(items) = &mut entry.value {
                let zeros = items.iter_mut().skip(1).step_by(2).filter(|score| **score == "-0");
                zeros.for_each(|score| *score = Value::Bulk("0".into()));
            }
        }
        self
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A line for each key that differs.
    pub fn differences(&self, other: &Content) -> Vec<String> {
        self.differences_beyond(other, 0)
    }

    /// As [`Content::differences`], by the standard of [`Entry::matches`].
    pub fn differences_beyond(&self, other: &Content, slack_ms: i64) -> Vec<String> {
        let names: BTreeSet<_> = self.0.keys().chain(other.0.keys()).collect();
        let difference = |name @ (db, key): &(u32, Vec<u8>)| {
            let (left, right) = (self.0.get(name), other.0.get(name));
            if left.zip(right).is_some_and(|(left, right)| left.matches(right, slack_ms)) {
                return None;
            }
            let (left, right) = contrast(&left, &right);
            Some(format!("db {db} \"{}\": {left} against {right}", key.escape_ascii()))
        };
        names.into_iter().filter_map(difference).collect()
    }

    #[track_caller]
    pub fn assert_same(&self, other: &Content) {
        let differences = self.differences(other);
        let first = differences[..differences.len().min(10)].join("\n");
        assert!(differences.is_empty(), "{} keys differ:\n{first}", differences.len());
    }
}

/// Prints two values, cut down to the part around their first difference.
pub fn contrast<T: std::fmt::Debug>(left: &T, right: &T) -> (String, String) {
    let (left, right) = (format!("{left:?}"), format!("{right:?}"));
    let common = left.chars().zip(right.chars()).take_while(|(a, b)| a == b).count();
    let skipped = common.saturating_sub(120);
    let cut = |text: &str| {
        let part: String = text.chars().skip(skipped).take(260).collect();
        let dots = |omitted| if omitted { "..." } else { "" };
        format!("{}{part}{}", dots(skipped > 0), dots(!text.ends_with(&part)))
    };
    (cut(&left), cut(&right))
}
