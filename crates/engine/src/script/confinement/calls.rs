//! What reading a global, indexing and calling may give, with the built-in functions that matter.

use super::heap::{ARGV, Heap, KEYS};
use super::keys;
use super::values::{Item, List, Native, Value};
use crate::exec::table::CommandTable;
use hashbrown::HashMap;

const LIBRARIES: [&str; 8] =
    ["redis", "table", "string", "math", "cjson", "cmsgpack", "struct", "bit"];

pub struct Calls<'a> {
    pub heap: Heap<'a>,
    pub commands: &'a CommandTable,
    /// The callbacks that a library registers, by name if that is a literal.
    pub registered: HashMap<Option<&'a [u8]>, Value>,
}

impl<'a> Calls<'a> {
    pub fn global(&mut self, name: &[u8]) -> Value {
        let item = match name {
            b"KEYS" => Item::Table(KEYS),
            b"ARGV" => Item::Table(ARGV),
            b"server" => Item::Library("redis"),
            b"pcall" => Item::Native(Native::ProtectedCall),
            b"unpack" => Item::Native(Native::Unpack),
            b"pairs" | b"ipairs" => Item::Native(Native::Pairs),
            b"next" => Item::Native(Native::Next),
            b"type" | b"tonumber" | b"tostring" => Item::Native(Native::Pure),
            b"_G" | b"load" | b"loadstring" => {
                self.heap.doubt(format!("it uses {}", name.escape_ascii()));
                Item::Unknown
            }
            _ => LIBRARIES
                .into_iter()
                .find(|library| library.as_bytes() == name)
                .map_or(Item::Unknown, Item::Library),
        };
        self.heap.values.only(item)
    }

    fn member(&mut self, library: &'static str, index: Item) -> Item {
        let Item::Text(name) = index else {
            self.heap.escape_item(Item::Library(library));
            return Item::Unknown;
        };
        Item::Native(match (library, self.heap.values.bytes(name)) {
            ("redis", b"call" | b"pcall") => Native::Command,
            ("redis", b"register_function") => Native::Register,
            ("table", b"insert") => Native::Insert,
            ("table", b"remove") => Native::Remove,
            ("math", b"random" | b"randomseed") => {
                self.heap.doubt("it uses math.random, whose sequence all scripts share");
                Native::Pure
            }
            ("cjson", name) if name.starts_with(b"encode_") || name.starts_with(b"decode_") => {
                self.heap.doubt("it uses a setting of cjson, which all scripts share");
                Native::Pure
            }
            ("redis", b"log" | b"sha1hex" | b"error_reply" | b"status_reply")
            | ("table", b"concat" | b"getn" | b"maxn")
            | ("string", b"format" | b"sub" | b"len" | b"find" | b"match")
            | ("math", b"floor" | b"ceil" | b"min" | b"max" | b"abs")
            | ("cjson", b"encode" | b"decode")
            | ("cmsgpack", b"pack" | b"unpack") => Native::Pure,
            _ => return Item::Unknown,
        })
    }

    /// `target[index]`.
    pub fn read(&mut self, target: Value, index: Value) -> Value {
        // A metamethod would be handed it.
        self.heap.escape(index);
        let mut found = Value::NIL;
        for target in self.heap.values.items(target) {
            for index in self.heap.values.items(index) {
                let value = match target {
                    Item::Table(table) => self.heap.field(table, index),
                    Item::Library(library) => {
                        let member = self.member(library, index);
                        self.heap.values.only(member)
                    }
                    _ => Value::UNKNOWN,
                };
                self.heap.values.widen(&mut found, value);
            }
        }
        found
    }

    pub fn call(&mut self, callee: Value, args: &List) -> List {
        let mut results = List::default();
        for callee in self.heap.values.items(callee) {
            let more = self.call_item(callee, args);
            self.heap.values.widen_list(&mut results, &more);
        }
        results
    }

    fn call_item(&mut self, callee: Item, args: &List) -> List {
        self.heap.values.steps += args.first.len();
        match callee {
            Item::Function(function) => {
                self.heap.functions[self.heap.current].callees.insert(function);
                self.heap.enter(function, args)
            }
            Item::Native(native) => self.call_native(native, args),
            _ => self.call_unknown(args),
        }
    }

    fn call_unknown(&mut self, args: &List) -> List {
        self.heap.functions[self.heap.current].calls_unknown.get_or_insert(self.heap.line);
        args.values().for_each(|value| self.heap.escape(value));
        List::many(Value::UNKNOWN)
    }

    fn call_native(&mut self, native: Native, args: &List) -> List {
        let first = args.get(0);
        match native {
            Native::Command => {
                if let Err(cause) = keys::check(self.commands, &mut self.heap.values, args) {
                    self.heap.doubt(cause);
                }
                List::of([Value::UNKNOWN])
            }
            Native::Register => {
                self.register(args);
                List::default()
            }
            Native::ProtectedCall => self.call_protected(first, &args.skip(1)),
            Native::Unpack => List::many(self.read(first, Value::UNKNOWN)),
            Native::Pairs => {
                let next = self.heap.values.only(Item::Native(Native::Next));
                List::of([next, self.traversed(first), Value::UNKNOWN])
            }
            Native::Next => List::of([Value::UNKNOWN, self.read(first, Value::UNKNOWN)]),
            Native::Insert => {
                let value = self.heap.values.join(args.get(1), args.get(2));
                self.heap.write(first, Value::UNKNOWN, value);
                List::default()
            }
            Native::Remove => {
                self.heap.write(first, Value::UNKNOWN, Value::NIL);
                List::of([self.read(first, Value::UNKNOWN)])
            }
            Native::Pure => List::many(Value::UNKNOWN),
        }
    }

    /// `pairs` returns its table, but only a copy of a library, which can then be changed.
    fn traversed(&mut self, value: Value) -> Value {
        let mut tables = Value::NIL;
        for mut item in self.heap.values.items(value) {
            if matches!(item, Item::Library(_)) {
                self.heap.escape_item(std::mem::replace(&mut item, Item::Unknown));
            }
            let table = self.heap.values.only(item);
            self.heap.values.widen(&mut tables, table);
        }
        tables
    }

    fn call_protected(&mut self, callee: Value, args: &List) -> List {
        // What is raised has passed through `error`, and so has escaped.
        let mut results = List::of([Value::UNKNOWN]);
        for callee in self.heap.values.items(callee) {
            let more = match callee {
                Item::Native(Native::ProtectedCall) => self.call_unknown(args),
                callee => self.call_item(callee, args),
            };
            self.heap.values.widen_list(&mut results, &more);
        }
        results.after([Value::UNKNOWN])
    }

    /// Takes a name and a callback, or a table of both. Its field names may be in any case, so any
    /// string in it may be the name, and any function the callback.
    fn register(&mut self, args: &List) {
        let (mut names, mut callbacks) = (args.get(0), args.get(1));
        for item in self.heap.values.items(args.get(0)) {
            let fields = match item {
                Item::Table(table) => self.heap.field(table, Item::Unknown),
                Item::Unknown => Value::UNKNOWN,
                _ => Value::NIL,
            };
            self.heap.values.widen(&mut names, fields);
            self.heap.values.widen(&mut callbacks, fields);
        }
        let given = List::of([KEYS, ARGV].map(|table| self.heap.values.only(Item::Table(table))));
        for callback in self.heap.values.items(callbacks) {
            if let Item::Function(function) = callback {
                self.heap.enter(function, &given);
            }
        }
        for name in self.heap.values.items(names) {
            let name = match name {
                Item::Text(text) => Some(self.heap.values.bytes(text)),
                Item::Unknown | Item::Count(_) => None,
                _ => continue,
            };
            self.heap.values.widen(self.registered.entry(name).or_default(), callbacks);
        }
    }
}
