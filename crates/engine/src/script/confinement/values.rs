//! What a Lua value may be, as far as the analysis tells values apart.
//!
//! Invariant: a [`Value`] covers all that the real one can be, except `nil`. That is left out
//! because it can be neither an argument of a command, nor an index, nor called.

use hashbrown::HashMap;
use std::rc::Rc;

/// A value with more literals than this counts as unknown.
const MAX_LITERALS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Item {
    /// Any string or number, or anything that has escaped.
    Unknown,
    Boolean,
    /// One of the strings that `KEYS` began with.
    Key,
    Text(Text),
    /// A small integer, such as the number of keys in ZUNION.
    Count(u8),
    /// Any table that one constructor makes.
    Table(usize),
    /// Any closure of the function at this position in the chunk.
    Function(usize),
    /// A table such as `redis` or `math`.
    Library(&'static str),
    Native(Native),
}

/// A string literal. Equal strings are the same `Text`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(usize);

/// The built-in functions that are followed. All others count as unknown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Native {
    /// `redis.call` or `redis.pcall`.
    Command,
    Register,
    ProtectedCall,
    Unpack,
    Pairs,
    Next,
    Insert,
    Remove,
    /// It neither keeps, changes, calls nor returns a table or function that it is given.
    Pure,
}

impl Item {
    /// Whether `Unknown` covers it.
    fn is_scalar(self) -> bool {
        matches!(self, Self::Boolean | Self::Key | Self::Text(_) | Self::Count(_))
    }
}

/// A set of items. Equal sets are the same `Value`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Value(u32);

impl Value {
    pub const NIL: Self = Self(0);
    pub const UNKNOWN: Self = Self(1);
}

/// Arguments or results. The real list may be shorter.
#[derive(Clone, Default, PartialEq)]
pub struct List {
    pub first: Vec<Value>,
    /// Each of any number that follow.
    pub rest: Value,
}

impl List {
    pub fn of<const N: usize>(values: [Value; N]) -> Self {
        Self { first: values.into(), rest: Value::NIL }
    }

    pub fn many(rest: Value) -> Self {
        Self { first: Vec::new(), rest }
    }

    pub fn get(&self, position: usize) -> Value {
        self.first.get(position).copied().unwrap_or(self.rest)
    }

    pub fn skip(&self, count: usize) -> Self {
        Self { first: self.first.get(count..).unwrap_or_default().into(), rest: self.rest }
    }

    pub fn after(mut self, values: impl IntoIterator<Item = Value>) -> Self {
        self.first.splice(..0, values);
        self
    }

    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.first.iter().copied().chain([self.rest])
    }
}

pub struct Values<'a> {
    sets: Vec<Rc<[Item]>>,
    by_items: HashMap<Rc<[Item]>, Value>,
    texts: Vec<&'a [u8]>,
    by_bytes: HashMap<&'a [u8], Text>,
    /// The work done so far, in small steps.
    pub steps: usize,
    max_steps: usize,
}

impl<'a> Values<'a> {
    pub fn new(max_steps: usize) -> Self {
        let (by_items, by_bytes) = Default::default();
        let mut values =
            Self { sets: Vec::new(), by_items, texts: Vec::new(), by_bytes, steps: 0, max_steps };
        values.set(&[]);
        values.set(&[Item::Unknown]);
        values
    }

    fn set(&mut self, items: &[Item]) -> Value {
        self.steps += 4 * items.len();
        if let Some(value) = self.by_items.get(items) {
            return *value;
        }
        let (value, items) = (Value(self.sets.len() as u32), Rc::<[Item]>::from(items));
        self.sets.push(items.clone());
        self.by_items.insert(items, value);
        value
    }

    pub fn only(&mut self, item: Item) -> Value {
        self.set(&[item])
    }

    pub fn literal(&mut self, bytes: &'a [u8]) -> Value {
        let text = *self.by_bytes.entry(bytes).or_insert_with(|| {
            self.texts.push(bytes);
            Text(self.texts.len() - 1)
        });
        self.only(Item::Text(text))
    }

    pub fn bytes(&self, text: Text) -> &'a [u8] {
        self.texts[text.0]
    }

    /// From then on all sets seem empty, so that the work ends soon. Its results mean nothing.
    pub fn is_exhausted(&self) -> bool {
        self.steps > self.max_steps
    }

    pub fn items(&mut self, value: Value) -> impl Iterator<Item = Item> + use<> {
        let items = self.sets[value.0 as usize].clone();
        let len = if self.is_exhausted() { 0 } else { items.len() };
        self.steps += 1 + len;
        (0..len).map(move |at| items[at])
    }

    /// The strings that a value may be, if it can only be a literal.
    pub fn literals(&mut self, value: Value) -> Option<Vec<&'a [u8]>> {
        self.items(value)
            .filter(|item| *item != Item::Boolean)
            .map(|item| if let Item::Text(text) = item { Some(self.bytes(text)) } else { None })
            .collect()
    }

    pub fn join(&mut self, one: Value, other: Value) -> Value {
        self.steps += 1;
        if one == other || other == Value::NIL {
            return one;
        } else if one == Value::NIL {
            return other;
        }
        let mut items = Vec::from_iter(self.items(one).chain(self.items(other)));
        items.sort();
        items.dedup();
        if items.first() == Some(&Item::Unknown)
            || items.iter().filter(|item| item.is_scalar()).count() > MAX_LITERALS
        {
            items.retain(|item| !item.is_scalar() && *item != Item::Unknown);
            items.insert(0, Item::Unknown);
        }
        self.set(&items)
    }

    /// Makes `slot` cover `value` too, and says whether it grew.
    pub fn widen(&mut self, slot: &mut Value, value: Value) -> bool {
        let joined = self.join(*slot, value);
        std::mem::replace(slot, joined) != joined
    }

    pub fn widen_list(&mut self, list: &mut List, other: &List) -> bool {
        let mut grew = list.first.len() < other.first.len();
        if grew {
            list.first.resize(other.first.len(), list.rest);
        }
        for (position, slot) in list.first.iter_mut().enumerate() {
            grew |= self.widen(slot, other.get(position));
        }
        grew | self.widen(&mut list.rest, other.rest)
    }
}
