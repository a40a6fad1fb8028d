//! Reads values in every encoding. The forms they take follow our limits, not the writer's.

use super::template::Templates;
use super::{Error, Input, Result, Version, array, compact, listpack, require, stream, tag};
use crate::data::types::Limits;
use crate::data::types::hash::Hash;
use crate::data::types::list::{End, List};
use crate::data::types::packed::Element;
use crate::data::types::set::Set;
use crate::data::types::zset::SortedSet;
use crate::data::value::{Stored, Value};
use shardwell_resp::parse_float;
use std::ops::Range;

/// How many elements are built in one step. Any more are added one by one.
const BATCH: u64 = 1024;
const REPEATED: &str = "a field or member is repeated";
const BAD_SCORE: Error = Error::Damaged("a score is not a number");
const BAD_DEADLINE: &str = "a hash field's deadline is out of range";

type Parser = fn(&[u8]) -> Result<Vec<Element<'_>>>;

/// Holds buffers from one value to the next.
#[derive(Default)]
pub struct Decoder {
    first: Vec<u8>,
    second: Vec<u8>,
    templates: Templates,
}

impl Decoder {
    /// Reads what follows [`HASH_TEMPLATE`](super::opcode::HASH_TEMPLATE), for later values to use.
    pub fn read_template(&mut self, input: &mut Input) -> Result<()> {
        self.templates.read(input)
    }

    /// Reads the value that follows `tag`. `None` is an empty collection, which no key can hold.
    pub fn read(
        &mut self,
        input: &mut Input,
        tag: u8,
        version: Version,
        limits: &Limits,
    ) -> Result<Option<Value<'_>>> {
        let mut reader = Reader { input, limits, first: &mut self.first, second: &mut self.second };
        let unsupported = |what: &str| Err(Error::Unsupported(what.into()));
        Ok(match tag {
            tag::STRING => {
                reader.input.string_into(reader.first)?;
                Some(Value::string(&self.first[..]))
            }
            tag::TIMED_HASH_DRAFT if version.is_valkey() => filled(reader.valkey_hash()?),
            tag::TIMED_HASH_LISTPACK_DRAFT.. if version.is_valkey() => {
                return unsupported(&format!("a value of Valkey's type {tag}"));
            }
            tag::LIST | tag::LIST_ZIPLIST | tag::LIST_ZIPLISTS | tag::LIST_LISTPACKS => {
                filled(reader.list(tag)?)
            }
            tag::SET => filled(reader.set()?),
            tag::SET_INTSET => filled(reader.compact(compact::intset, set_of)?),
            tag::SET_LISTPACK => filled(reader.compact(listpack::parse, set_of)?),
            tag::ZSET | tag::ZSET_TEXT => filled(reader.zset(tag)?),
            tag::ZSET_ZIPLIST => filled(reader.compact(compact::ziplist, zset_of)?),
            tag::ZSET_LISTPACK => filled(reader.compact(listpack::parse, zset_of)?),
            tag::HASH => filled(reader.hash()?),
            tag::TIMED_HASH | tag::TIMED_HASH_DRAFT => filled(reader.timed_hash(tag)?),
            tag::HASH_ZIPMAP => filled(reader.compact(compact::zipmap, hash_of)?),
            tag::HASH_ZIPLIST => filled(reader.compact(compact::ziplist, hash_of)?),
            tag::HASH_LISTPACK => filled(reader.compact(listpack::parse, hash_of)?),
            tag::TIMED_HASH_LISTPACK | tag::TIMED_HASH_LISTPACK_DRAFT => {
                if tag == tag::TIMED_HASH_LISTPACK {
                    let _earliest = reader.input.time()?;
                }
                filled(reader.compact(listpack::parse, timed_hash_of)?)
            }
            tag::STREAM_1 => reader.stream(1)?,
            tag::STREAM_2 => reader.stream(2)?,
            tag::STREAM_3 => reader.stream(3)?,
            tag::STREAM_4 => reader.stream(4)?,
            tag::STREAM_5 => reader.stream(5)?,
            tag::ARRAY if version >= Version::ARRAYS => filled(array::read(input, limits)?),
            tag::TEMPLATE_LISTPACK..=tag::TEMPLATE_STRINGS_BY_ID if version >= Version::NEWEST => {
                filled(self.templates.read_hash(input, tag, |fields| hash_of(fields, limits))?)
            }
            tag::MODULE | tag::MODULE_DRAFT => {
                let name = module_name(reader.input.number()?);
                return unsupported(&format!("a value of the module type {name}"));
            }
            _ if version >= Version::ARRAYS => {
                return unsupported(&format!("a value of Redis's type {tag}"));
            }
            _ => return Err(Error::Damaged("a value's type is unknown")),
        })
    }
}

fn filled(collection: impl Stored) -> Option<Value<'static>> {
    (collection.len() > 0).then(|| collection.into_value())
}

/// A module's id is nine characters of six bits, then ten bits of version.
pub fn module_name(id: u64) -> String {
    const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    (0..9).map(|index| char::from(ALPHABET[(id >> (58 - 6 * index)) as usize % 64])).collect()
}

struct Reader<'a, 'b> {
    input: &'a mut Input<'b>,
    limits: &'a Limits,
    first: &'a mut Vec<u8>,
    second: &'a mut Vec<u8>,
}

impl Reader<'_, '_> {
    fn compact<T>(
        &mut self,
        parse: Parser,
        build: fn(&[Element], &Limits) -> Result<T>,
    ) -> Result<T> {
        self.input.string_into(self.first)?;
        build(&parse(self.first)?, self.limits)
    }

    fn stream(&mut self, revision: u8) -> Result<Option<Value<'static>>> {
        Ok(Some(Value::Stream(stream::read(self.input, revision, self.limits)?)))
    }

    fn list(&mut self, tag: u8) -> Result<List> {
        let mut list = List::default();
        for _ in 0..if tag == tag::LIST_ZIPLIST { 1 } else { self.input.number()? } {
            let parse: Option<Parser> = match tag {
                tag::LIST => None,
                tag::LIST_LISTPACKS => match self.input.number()? {
                    1 => None,
                    2 => Some(listpack::parse),
                    _ => return Err(Error::Damaged("a list node is of an unknown kind")),
                },
                _ => Some(compact::ziplist),
            };
            self.input.string_into(self.first)?;
            let Some(parse) = parse else {
                list.push(End::Back, self.first, self.limits);
                continue;
            };
            for element in parse(self.first)? {
                list.push(End::Back, &element.item(), self.limits);
            }
        }
        Ok(list)
    }

    /// Reads `count` strings, and builds from them in one step.
    fn batch<T>(&mut self, count: u64, build: fn(&[Element], &Limits) -> Result<T>) -> Result<T> {
        self.first.clear();
        let mut spans = Vec::with_capacity(count as usize);
        for _ in 0..count {
            spans.push(self.collect_string()?);
        }
        let elements: Vec<_> =
            spans.into_iter().map(|span| Element::new(&self.first[span])).collect();
        build(&elements, self.limits)
    }

    fn collect_string(&mut self) -> Result<Range<usize>> {
        self.input.string_into(self.second)?;
        self.first.extend_from_slice(self.second);
        Ok(self.first.len() - self.second.len()..self.first.len())
    }

    fn set(&mut self) -> Result<Set> {
        let count = self.input.number()?;
        let mut set = self.batch(count.min(BATCH), set_of)?;
        for _ in BATCH..count {
            self.input.string_into(self.first)?;
            require(set.insert(self.first, self.limits), REPEATED)?;
        }
        Ok(set)
    }

    fn zset(&mut self, tag: u8) -> Result<SortedSet> {
        let (count, mut spans) = (self.input.number()?, Vec::new());
        self.first.clear();
        for _ in 0..count.min(BATCH) {
            spans.push((self.collect_string()?, self.score(tag)?));
        }
        let scored =
            spans.into_iter().map(|(span, score)| (Element::new(&self.first[span]), score));
        let zset = SortedSet::from_scored(&scored.collect::<Vec<_>>(), self.limits);
        let mut zset = zset.ok_or(Error::Damaged(REPEATED))?;
        for _ in BATCH..count {
            self.input.string_into(self.first)?;
            let score = self.score(tag)?;
            require(zset.insert(self.first, score, self.limits), REPEATED)?;
        }
        Ok(zset)
    }

    fn score(&mut self, tag: u8) -> Result<f64> {
        if tag == tag::ZSET_TEXT {
            return self.text_score();
        }
        Some(f64::from_le_bytes(self.input.array()?))
            .filter(|score| !score.is_nan())
            .ok_or(BAD_SCORE)
    }

    fn text_score(&mut self) -> Result<f64> {
        match self.input.byte()? {
            253 => Err(BAD_SCORE),
            254 => Ok(f64::INFINITY),
            255 => Ok(f64::NEG_INFINITY),
            len => {
                self.input.bytes_into(len.into(), self.second)?;
                parse_float(self.second).ok_or(BAD_SCORE)
            }
        }
    }

    fn hash(&mut self) -> Result<Hash> {
        let count = self.input.number()?;
        let mut hash = self.batch(2 * count.min(BATCH), hash_of)?;
        (BATCH..count).try_for_each(|_| self.add_field(&mut hash))?;
        Ok(hash)
    }

    /// A deadline comes before its field, counted from a base. Zero stands for none.
    fn timed_hash(&mut self, tag: u8) -> Result<Hash> {
        let base = if tag == tag::TIMED_HASH { self.input.time()?.saturating_sub(1) } else { 0 };
        let (mut hash, count) = self.start_hash()?;
        for _ in 0..count {
            let offset = self.input.number()?;
            self.add_field(&mut hash)?;
            if offset != 0 {
                set_deadline(&mut hash, self.first, base.saturating_add_unsigned(offset))?;
            }
        }
        Ok(hash)
    }

    /// A deadline comes after its value. Minus one stands for none.
    fn valkey_hash(&mut self) -> Result<Hash> {
        let (mut hash, count) = self.start_hash()?;
        for _ in 0..count {
            self.add_field(&mut hash)?;
            match self.input.time()? {
                -1 => {}
                deadline => set_deadline(&mut hash, self.first, deadline)?,
            }
        }
        Ok(hash)
    }

    fn start_hash(&mut self) -> Result<(Hash, u64)> {
        let (mut hash, count) = (Hash::default(), self.input.number()?);
        hash.prepare_for(count as usize, self.limits);
        Ok((hash, count))
    }

    fn add_field(&mut self, hash: &mut Hash) -> Result<()> {
        self.input.string_into(self.first)?;
        self.input.string_into(self.second)?;
        require(hash.insert_keeping_deadline(self.first, self.second, self.limits), REPEATED)
    }
}

fn set_deadline(hash: &mut Hash, field: &[u8], deadline: i64) -> Result<()> {
    require(deadline >= 0, BAD_DEADLINE)?;
    hash.set_deadline(field, deadline);
    Ok(())
}

fn records<'a, 'b, const N: usize>(elements: &'b [Element<'a>]) -> Result<&'b [[Element<'a>; N]]> {
    let (records, rest) = elements.as_chunks();
    require(rest.is_empty(), "a field lacks its value, or a member its score").map(|()| records)
}

fn set_of(members: &[Element], limits: &Limits) -> Result<Set> {
    Set::from_elements(members, limits).ok_or(Error::Damaged(REPEATED))
}

fn zset_of(elements: &[Element], limits: &Limits) -> Result<SortedSet> {
    let scored = records(elements)?.iter().map(|&[member, score]| match score {
        Element::Int(int) => Ok((member, int as f64)),
        Element::Bytes(text) => Ok((member, parse_float(text).ok_or(BAD_SCORE)?)),
    });
    let scored = scored.collect::<Result<Vec<_>>>()?;
    SortedSet::from_scored(&scored, limits).ok_or(Error::Damaged(REPEATED))
}

fn hash_of(elements: &[Element], limits: &Limits) -> Result<Hash> {
    Hash::from_elements(records::<2>(elements)?.as_flattened(), limits)
        .ok_or(Error::Damaged(REPEATED))
}

fn timed_hash_of(elements: &[Element], limits: &Limits) -> Result<Hash> {
    let mut hash = Hash::default();
    for [field, value, deadline] in records(elements)? {
        require(hash.insert_keeping_deadline(&field.item(), &value.item(), limits), REPEATED)?;
        match deadline {
            Element::Int(0) => {}
            Element::Int(deadline) => set_deadline(&mut hash, &field.item(), *deadline)?,
            Element::Bytes(_) => return Err(Error::Damaged(BAD_DEADLINE)),
        }
    }
    Ok(hash)
}
