//! `cjson.encode`.

use super::{ARRAY_MARK, SWITCH, Setting, expect_one_argument};
use crate::script::arguments::as_integer;
use crate::script::libraries::Shape;
use crate::script::seal::push_unsealed;
use crate::script::vm::{Kind, ONE, Outcome, Raise, Result, Slot, Stack};

pub fn encode(lua: &mut Stack) -> Outcome {
    expect_one_argument(lua)?;
    let mut encoder = Encoder {
        out: Vec::with_capacity(256),
        max_depth: Setting::EncodeDepth.depth_limit(lua)?,
        precision: Setting::Precision.get(lua)?,
    };
    encoder.value(lua, 1, 0)?;
    lua.push_bytes(encoder.out).and(ONE)
}

struct Encoder {
    out: Vec<u8>,
    max_depth: usize,
    precision: usize,
}

fn refuse(kind: Kind, reason: &str) -> Raise {
    Raise::located(format!("Cannot serialise {}: {reason}", kind.name()))
}

impl Encoder {
    fn value(&mut self, lua: &mut Stack, slot: Slot, depth: usize) -> Result<()> {
        lua.afford(self.out.len())?;
        match lua.kind(slot) {
            Kind::String => self.string(lua, slot)?,
            Kind::Number => self.number(lua, slot)?,
            Kind::Boolean if lua.is_true(slot) => self.out.extend(b"true"),
            Kind::Boolean => self.out.extend(b"false"),
            Kind::Nil | Kind::Null => self.out.extend(b"null"),
            Kind::Table if depth < self.max_depth => match array_len(lua, slot)? {
                None => self.object(lua, slot, depth + 1)?,
                Some(len) => self.array(lua, slot, len, depth + 1)?,
            },
            Kind::Table => {
                let message = format!("Cannot serialise, excessive nesting ({})", depth + 1);
                return Err(Raise::located(message));
            }
            kind => return Err(refuse(kind, "type not supported")),
        }
        Ok(())
    }

    fn array(&mut self, lua: &mut Stack, table: Slot, len: usize, depth: usize) -> Result<()> {
        self.out.push(b'[');
        for index in 1..=len {
            self.out.extend((index > 1).then_some(b','));
            lua.push_item(table, index)?;
            self.value(lua, lua.top(), depth)?;
            lua.pop();
        }
        self.out.push(b']');
        Ok(())
    }

    fn object(&mut self, lua: &mut Stack, table: Slot, depth: usize) -> Result<()> {
        self.out.push(b'{');
        let start = self.out.len();
        lua.each_pair(table, |lua, key| {
            if self.out.len() > start {
                self.out.push(b',');
            }
            match lua.kind(key) {
                Kind::String => self.string(lua, key)?,
                Kind::Number => {
                    self.out.push(b'"');
                    self.number(lua, key)?;
                    self.out.push(b'"');
                }
                kind => return Err(refuse(kind, "table key must be a number or string")),
            }
            self.out.push(b':');
            self.value(lua, key + 1, depth)
        })?;
        self.out.push(b'}');
        Ok(())
    }

    fn string(&mut self, lua: &Stack, slot: Slot) -> Result<()> {
        let needs_escape = |byte: &u8| matches!(byte, ..0x20 | 0x7f | b'"' | b'\\' | b'/');
        let mut rest = lua.bytes(slot).unwrap_or_default();
        self.out.push(b'"');
        while let Some(at) = rest.iter().position(needs_escape) {
            self.out.extend_from_slice(&rest[..at]);
            match rest[at] {
                byte @ (b'"' | b'\\' | b'/') => self.out.extend([b'\\', byte]),
                byte @ (8..=10 | 12 | 13) => {
                    self.out.extend([b'\\', b"btn fr"[usize::from(byte - 8)]])
                }
                byte => self.out.extend(format!("\\u{byte:04x}").bytes()),
            }
            rest = &rest[at + 1..];
            lua.afford(self.out.len())?;
        }
        self.out.extend_from_slice(rest);
        self.out.push(b'"');
        Ok(())
    }

    fn number(&mut self, lua: &mut Stack, slot: Slot) -> Result<()> {
        let number = lua.expect_number(slot)?;
        if number.is_finite() {
            write_significant(&mut self.out, number, self.precision);
            return Ok(());
        }
        match SWITCH[Setting::EncodeInvalidNumbers.get(lua)?] {
            "off" => return Err(refuse(Kind::Number, "must not be NaN or Inf")),
            "on" => self.out.extend(number.to_string().to_lowercase().bytes()),
            null => self.out.extend(null.bytes()),
        }
        Ok(())
    }
}

/// The length of the array that a table stands for, unless it stands for an object.
fn array_len(lua: &mut Stack, table: Slot) -> Result<Option<usize>> {
    if is_marked_as_array(lua, table)? {
        return Ok(Some(lua.len(table)));
    }
    let Shape { pairs, last_index } = Shape::of(lua, table)?;
    // No array reaches past a C `int`: such keys are times or identifiers.
    let Some(len) = last_index.filter(|len| (1..=i32::MAX as usize).contains(len)) else {
        return Ok(None);
    };
    if len <= pairs {
        return Ok(Some(len));
    }
    let ratio = Setting::SparseRatio.get(lua)?;
    if ratio == 0 || len <= pairs * ratio || len <= Setting::SparseSafeLen.get(lua)? {
        Ok(Some(len))
    } else if Setting::SparseAsObject.get(lua)? == 1 {
        Ok(None)
    } else {
        Err(refuse(Kind::Table, "excessively sparse array"))
    }
}

fn is_marked_as_array(lua: &mut Stack, table: Slot) -> Result<bool> {
    let Some(metatable) = lua.push_metatable(table)? else { return Ok(false) };
    push_unsealed(lua, metatable)?;
    lua.push_field(lua.top(), ARRAY_MARK)?;
    let is_marked = lua.is_true(lua.top());
    lua.truncate(metatable - 1);
    Ok(is_marked)
}

/// Writes a finite number as C's `%g` does.
fn write_significant(out: &mut Vec<u8>, number: f64, precision: usize) {
    let fits = |integer: &i64| (1..10u64.pow(precision as u32)).contains(&integer.unsigned_abs());
    if let Some(integer) = as_integer(number).filter(fits) {
        return out.extend(itoa::Buffer::new().format(integer).bytes());
    }
    let without_zeros = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    let decimals = precision - 1;
    let scientific = format!("{number:.decimals$e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let text = match exponent.parse::<isize>().unwrap_or(0) {
        exponent @ -4.. if exponent < precision as isize => {
            without_zeros(&format!("{number:.*}", (decimals as isize - exponent) as usize))
        }
        exponent => format!("{}e{exponent:+03}", without_zeros(mantissa)),
    };
    out.extend(text.bytes());
}
