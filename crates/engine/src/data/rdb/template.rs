//! Redis 8.10's hashes whose field names are stored apart from their values, in a *template*.
//!
//! A file lists its templates first, each as an id, a count and the names, and its hashes refer to
//! them by id. A DUMP payload has the names in front of the values. The values are either plain
//! strings, or a listpack that starts with the template's id. All become ordinary hashes.

use super::{Error, Input, Result, listpack, require, tag};
use crate::data::types::packed::Element;
use std::collections::HashMap;

const BAD: &str = "a hash does not match its template";
const NAMES_IN_LISTPACK: u64 = 0;
const NAMES_AS_STRINGS: u64 = 1;

type Strings = Vec<Vec<u8>>;

#[derive(Default)]
pub struct Templates(HashMap<u64, Strings>);

impl Templates {
    pub fn read(&mut self, input: &mut Input) -> Result<()> {
        let (id, count) = (input.number()?, input.number()?);
        require(self.0.insert(id, strings(input, count)?).is_none(), "a hash template is repeated")
    }

    /// Shows `build` field, value, field, value.
    pub fn read_hash<T>(
        &self,
        input: &mut Input,
        tag: u8,
        build: impl FnOnce(&[Element]) -> Result<T>,
    ) -> Result<T> {
        let own_names = match tag {
            tag::TEMPLATE_LISTPACK | tag::TEMPLATE_STRINGS => Some(read_names(input)?),
            _ => None,
        };
        if !matches!(tag, tag::TEMPLATE_LISTPACK | tag::TEMPLATE_LISTPACK_BY_ID) {
            let names = own_names.as_ref().map_or_else(|| self.names(input.number()?), Ok)?;
            let values = strings(input, names.len() as u64)?;
            return build(&pair_up(names, values.iter().map(|value| Element::new(value)))?);
        }
        let bytes = input.string()?;
        let mut values = listpack::parse(&bytes)?.into_iter();
        let Some(Element::Int(id)) = values.next() else { return Err(Error::Damaged(BAD)) };
        let names = own_names.as_ref().map_or_else(|| self.names(id as u64), Ok)?;
        build(&pair_up(names, values)?)
    }

    fn names(&self, id: u64) -> Result<&Strings> {
        self.0.get(&id).ok_or(Error::Damaged("a hash refers to a template that is missing"))
    }
}

fn strings(input: &mut Input, count: u64) -> Result<Strings> {
    (0..count).map(|_| input.string()).collect()
}

fn read_names(input: &mut Input) -> Result<Strings> {
    match input.number()? {
        NAMES_IN_LISTPACK => {
            let bytes = input.string()?;
            Ok(listpack::parse(&bytes)?.iter().map(|name| name.item().to_vec()).collect())
        }
        NAMES_AS_STRINGS => input.number().and_then(|count| strings(input, count)),
        _ => Err(Error::Damaged(BAD)),
    }
}

fn pair_up<'a>(
    names: &'a Strings,
    values: impl ExactSizeIterator<Item = Element<'a>>,
) -> Result<Vec<Element<'a>>> {
    require(!names.is_empty() && names.len() == values.len(), BAD)?;
    Ok(names.iter().zip(values).flat_map(|(name, value)| [Element::new(name), value]).collect())
}
