//! What outlives a function's registers: tables, upvalues, arguments and results.
//!
//! Invariant: a table or function that code which is not followed can reach has *escaped*. It is
//! then assumed to be read, written or called with anything, and `Unknown` stands for it. Nothing
//! that can run a command may escape.

use super::values::{Item, List, Native, Text, Value, Values};
use crate::script::bytecode::{Chunk, Prototype};
use hashbrown::{HashMap, HashSet};

pub const KEYS: usize = 0;
pub const ARGV: usize = 1;

/// Why code is not confined.
#[derive(Clone)]
pub struct Doubt {
    pub line: u32,
    pub cause: String,
}

#[derive(Default)]
pub struct Table {
    /// The function that makes it. `KEYS` and `ARGV` have none.
    pub maker: Option<usize>,
    /// What any index may hold.
    all: Value,
    /// What was written under an index that is not a literal string.
    unnamed: Value,
    pub escaped_on_line: Option<u32>,
}

/// A local variable that a closure has captured: its function, and its register.
pub type Variable = (usize, usize);

#[derive(Default)]
pub struct Function {
    pub is_reached: bool,
    pub has_escaped: bool,
    pub arguments: List,
    pub results: List,
    /// Filled in where its closure is made.
    pub upvalues: Vec<Variable>,
    pub callees: HashSet<usize>,
    /// A line on which it calls unknown code, which may set off any function that has escaped.
    pub calls_unknown: Option<u32>,
    /// The functions whose tables or variables it changes, and on which line.
    pub changes: HashMap<usize, u32>,
    pub doubt: Option<Doubt>,
}

pub struct Heap<'a> {
    pub values: Values<'a>,
    pub tables: Vec<Table>,
    fields: HashMap<(usize, Text), Value>,
    variables: HashMap<Variable, Value>,
    pub functions: Vec<Function>,
    /// The functions that are called, in the order found.
    pub reached: Vec<usize>,
    /// One that holds for every function.
    pub doubt: Option<Doubt>,
    /// Whether anything has grown, so that code which read it must be followed again.
    pub has_grown: bool,
    /// The function and line being followed.
    pub current: usize,
    pub line: u32,
}

impl<'a> Heap<'a> {
    pub fn new(chunk: &Chunk, max_steps: usize) -> Self {
        let mut values = Values::new(max_steps);
        let given = |all| Table { all, unnamed: all, ..Table::default() };
        let function = |prototype: &Prototype| Function {
            upvalues: vec![(0, 0); prototype.upvalues],
            ..Function::default()
        };
        Self {
            tables: vec![given(values.only(Item::Key)), given(Value::UNKNOWN)],
            values,
            fields: HashMap::new(),
            variables: HashMap::new(),
            functions: chunk.iter().map(function).collect(),
            reached: Vec::new(),
            doubt: None,
            has_grown: false,
            current: 0,
            line: 0,
        }
    }

    /// Holds something against the function being followed.
    pub fn doubt(&mut self, cause: impl Into<String>) {
        let (line, doubt) = (self.line, &mut self.functions[self.current].doubt);
        doubt.get_or_insert_with(|| Doubt { line, cause: cause.into() });
    }

    pub fn new_table(&mut self) -> Value {
        self.tables.push(Table { maker: Some(self.current), ..Table::default() });
        self.values.only(Item::Table(self.tables.len() - 1))
    }

    pub fn variable(&self, variable: Variable) -> Value {
        self.variables.get(&variable).copied().unwrap_or_default()
    }

    pub fn assign(&mut self, variable: Variable, value: Value) {
        self.has_grown |= self.values.widen(self.variables.entry(variable).or_default(), value);
    }

    pub fn note_change(&mut self, owner: usize) {
        self.functions[self.current].changes.entry(owner).or_insert(self.line);
    }

    /// Notes that a function may get these arguments, and returns what it may give back.
    pub fn enter(&mut self, function: usize, arguments: &List) -> List {
        let summary = &mut self.functions[function];
        if !std::mem::replace(&mut summary.is_reached, true) {
            self.reached.push(function);
            self.has_grown = true;
        }
        self.has_grown |= self.values.widen_list(&mut summary.arguments, arguments);
        self.values.steps += summary.results.first.len();
        summary.results.clone()
    }

    /// What a table may hold under an index.
    pub fn field(&mut self, table: usize, index: Item) -> Value {
        let Table { all, unnamed, .. } = self.tables[table];
        let Item::Text(name) = index else { return all };
        self.values.join(unnamed, self.fields.get(&(table, name)).copied().unwrap_or_default())
    }

    /// `target[index] = value`.
    pub fn write(&mut self, target: Value, index: Value, value: Value) {
        self.escape(index);
        for item in self.values.items(target) {
            let Item::Table(table) = item else {
                self.escape(value);
                continue;
            };
            if let Some(maker) = self.tables[table].maker {
                self.note_change(maker);
            }
            self.values.items(index).for_each(|index| self.store(table, index, value));
        }
    }

    fn store(&mut self, table: usize, index: Item, value: Value) {
        let Table { all, unnamed, .. } = &mut self.tables[table];
        let slot = match index {
            Item::Text(name) => self.fields.entry((table, name)).or_default(),
            _ => unnamed,
        };
        self.has_grown |= self.values.widen(slot, value) | self.values.widen(all, value);
    }

    pub fn escape(&mut self, value: Value) {
        self.values.items(value).for_each(|item| self.escape_item(item));
    }

    pub fn escape_item(&mut self, item: Item) {
        let name = match item {
            Item::Table(table) => {
                let line = &mut self.tables[table].escaped_on_line;
                self.has_grown |= line.is_none();
                line.get_or_insert(self.line);
                return;
            }
            Item::Function(function) => {
                let has_escaped = &mut self.functions[function].has_escaped;
                self.has_grown |= !std::mem::replace(has_escaped, true);
                return;
            }
            Item::Library(name @ ("redis" | "math" | "cjson")) => name,
            Item::Native(Native::Command) => "redis.call",
            Item::Native(Native::Register) => "redis.register_function",
            _ => return,
        };
        let cause = format!("{name} is passed where it cannot be followed");
        self.doubt.get_or_insert(Doubt { line: self.line, cause });
    }

    /// Does to all that has escaped whatever could be done to it.
    pub fn spread_escapes(&mut self) {
        self.values.steps += self.tables.len() + self.functions.len();
        for table in 0..self.tables.len() {
            if let Some(line) = self.tables[table].escaped_on_line {
                self.line = line;
                self.store(table, Item::Unknown, Value::UNKNOWN);
                self.escape(self.tables[table].all);
            }
        }
        for function in 0..self.functions.len() {
            if self.functions[function].has_escaped {
                let results = self.enter(function, &List::many(Value::UNKNOWN));
                results.values().for_each(|value| self.escape(value));
            }
        }
    }
}
