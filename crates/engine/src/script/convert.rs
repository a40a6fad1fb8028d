//! Turns commands' replies into Lua values, and a script's result into a reply.

use super::ScriptError;
use super::api::{COUNTED, push_tagged};
use super::arguments::{truncate, until_zero};
use super::vm::{Kind, MAX_DEPTH, Raise, Result, Slot, Stack};
use shardwell_resp::{Frame, Reply};

/// Pushes the first reply in `input`, which is in the protocol that the script chose.
pub fn push_reply(lua: &mut Stack, input: &mut &[u8], resp3: bool) -> Result<()> {
    let Ok(Some(frame)) = Frame::parse(input) else {
        return Err(Raise::Plain("the command's reply cannot be given to a script"));
    };
    let tag = match frame {
        Frame::Int(value) => return lua.push_number(value as f64),
        Frame::Bulk(bytes) => return lua.push_bytes(bytes),
        Frame::Null if resp3 => return lua.push_nil(),
        Frame::Null => return lua.push_bool(false),
        Frame::Bool(value) => return lua.push_bool(value),
        Frame::Status(text) => return push_tagged(lua, "ok", text).map(drop),
        Frame::BigNumber(digits) => return push_tagged(lua, "big_number", digits).map(drop),
        Frame::Error(text) => return push_counted_error(lua, text),
        Frame::Array(len) | Frame::Push(len) => {
            let table = lua.push_table(len, 0)?;
            return (1..=len).try_for_each(|index| {
                push_reply(lua, input, resp3)?;
                lua.set_item(table, index)
            });
        }
        Frame::Double(value) => lua.push_number(value).and(Ok("double"))?,
        Frame::Verbatim { format, text } => {
            let table = push_tagged(lua, "string", text)?;
            lua.set_text(table, "format", format).and(Ok("verbatim_string"))?
        }
        Frame::Map(len) | Frame::Set(len) => {
            let is_map = matches!(frame, Frame::Map(_));
            let table = lua.push_table(0, 0)?;
            for _ in 0..len {
                push_reply(lua, input, resp3)?;
                if is_map { push_reply(lua, input, resp3) } else { lua.push_bool(true) }?;
                lua.set(table)?;
            }
            if is_map { "map" } else { "set" }
        }
    };
    let wrapper = lua.push_table(0, 1)? - 1;
    lua.insert(wrapper);
    lua.set_field(wrapper, tag)
}

/// Pushes the table for a command's error.
pub fn push_counted_error(lua: &mut Stack, text: &[u8]) -> Result<()> {
    let table = push_tagged(lua, "err", text)?;
    lua.push_bool(true)?;
    lua.set_field(table, COUNTED)
}

/// Writes the value on top of the stack as a reply, unless it is an error table.
pub fn write_result(
    lua: &mut Stack,
    reply: &mut Reply,
    resp3: bool,
) -> Result<Option<ScriptError>> {
    let start = reply.position();
    let written = Writer { reply, start, resp3 }.value_or_error(lua, lua.top(), 0);
    if written.is_err() {
        reply.truncate(start);
    }
    written
}

struct Writer<'a> {
    reply: &'a mut Reply,
    start: usize,
    /// The script's protocol, which decides what booleans mean.
    resp3: bool,
}

impl Writer<'_> {
    fn element(&mut self, lua: &mut Stack, slot: Slot, depth: usize) -> Result<()> {
        // Tables that share their parts can stand for a reply of any size.
        lua.afford(self.reply.position() - self.start)?;
        if let Some(error) = self.value_or_error(lua, slot, depth + 1)? {
            self.reply.error(error.text);
        }
        Ok(())
    }

    fn value_or_error(
        &mut self,
        lua: &mut Stack,
        slot: Slot,
        depth: usize,
    ) -> Result<Option<ScriptError>> {
        match lua.kind(slot) {
            Kind::String => self.reply.bulk(lua.bytes(slot).unwrap_or_default()),
            Kind::Number => self.reply.int(truncate(lua.expect_number(slot)?)),
            Kind::Boolean if self.resp3 => self.reply.bool(lua.is_true(slot)),
            Kind::Boolean if lua.is_true(slot) => self.reply.int(1),
            Kind::Table if depth >= MAX_DEPTH => self.reply.error("ERR reached lua stack limit"),
            Kind::Table => {
                let top = lua.top();
                let may_be_tagged = may_have_fields(lua, slot)?;
                if may_be_tagged
                    && let Some(error) = ScriptError::in_table(lua, slot, &[Kind::String])?
                {
                    return Ok(Some(error));
                }
                if !(may_be_tagged && self.tagged(lua, slot, depth)?) {
                    self.array(lua, slot, depth)?;
                }
                lua.truncate(top);
            }
            _ => self.reply.null(),
        }
        Ok(None)
    }

    /// Writes a table such as `{ok = text}` or `{map = pairs}`. Says whether it is one.
    fn tagged(&mut self, lua: &mut Stack, table: Slot, depth: usize) -> Result<bool> {
        let field = lua.top() + 1;
        let holds = |lua: &mut Stack, name, kind| {
            lua.truncate(field - 1);
            lua.push_field(table, name).map(|found| found == kind)
        };
        if holds(lua, "ok", Kind::String)? {
            self.reply.status(until_zero(lua.expect_text(field)?));
        } else if holds(lua, "double", Kind::Number)? {
            self.reply.double(lua.expect_number(field)?);
        } else if holds(lua, "big_number", Kind::String)? {
            let one_line = |&byte: &u8| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte };
            self.reply.big_number(&Vec::from_iter(lua.expect_text(field)?.iter().map(one_line)));
        } else if holds(lua, "verbatim_string", Kind::Table)?
            && lua.push_field(field, "format")? == Kind::String
            && lua.push_field(field, "string")? == Kind::String
        {
            let name = until_zero(lua.expect_text(field + 1)?);
            let format = std::array::from_fn(|at| name.get(at).copied().unwrap_or(b' '));
            self.reply.verbatim_as(format, lua.expect_text(field + 2)?);
        } else if holds(lua, "map", Kind::Table)? {
            let open = self.reply.open();
            let pairs = self.pairs(lua, field, true, depth)?;
            self.reply.close_map(open, pairs);
        } else if holds(lua, "set", Kind::Table)? {
            let open = self.reply.open();
            let len = self.pairs(lua, field, false, depth)?;
            self.reply.close_set(open, len);
        } else {
            lua.truncate(field - 1);
            return Ok(false);
        }
        Ok(true)
    }

    fn pairs(&mut self, lua: &mut Stack, table: Slot, values: bool, depth: usize) -> Result<usize> {
        let mut count = 0;
        lua.each_pair(table, |lua, key| {
            count += 1;
            (key..=key + Slot::from(values)).try_for_each(|slot| self.element(lua, slot, depth))
        })?;
        Ok(count)
    }

    /// An array ends at its first nil.
    fn array(&mut self, lua: &mut Stack, table: Slot, depth: usize) -> Result<()> {
        let open = self.reply.open();
        let mut len = 0;
        while lua.push_item(table, len + 1)? != Kind::Nil {
            self.element(lua, lua.top(), depth)?;
            lua.pop();
            len += 1;
        }
        self.reply.close_array(open, len);
        Ok(())
    }
}

/// Looking through a short array costs less than asking it for each tag.
fn may_have_fields(lua: &mut Stack, table: Slot) -> Result<bool> {
    let mut found = lua.len(table) > 8;
    if !found {
        lua.each_pair(table, |lua, key| {
            found |= lua.kind(key) == Kind::String;
            Ok(())
        })?;
    }
    Ok(found)
}
