//! AROP, which reduces a range of an array to one result. Elements that are not numbers are passed
//! over where numbers are needed.

use super::{Span, reader};
use crate::commands::long_double::LongDouble;
use crate::commands::prelude::*;
use crate::data::types::array::Array;

pub const AROP: Command = reader("arop", -5, arop).doc(
    "8.8.0",
    "key start end <SUM|MIN|MAX|AND|OR|XOR|MATCH value|USED>",
    "Reduces the elements in a range to one result.",
);

enum Operation<'a> {
    Numbers(fn(LongDouble, LongDouble) -> LongDouble),
    Bits(fn(i64, i64) -> i64),
    /// Counts those that are equal to this, or else all.
    Count(Option<&'a [u8]>),
}

fn arop(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, span) = (args.key()?, Span::parse(args)?);
    let operation = match args.keyword().as_deref() {
        Some(b"SUM") => Operation::Numbers(|a, b| a + b),
        Some(b"MIN") => Operation::Numbers(|a, b| if b < a { b } else { a }),
        Some(b"MAX") => Operation::Numbers(|a, b| if b > a { b } else { a }),
        Some(b"AND") => Operation::Bits(|a, b| a & b),
        Some(b"OR") => Operation::Bits(|a, b| a | b),
        Some(b"XOR") => Operation::Bits(|a, b| a ^ b),
        Some(b"USED") => Operation::Count(None),
        Some(b"MATCH") if args.remaining() == 1 => Operation::Count(args.next()),
        Some(b"MATCH") => return Err(Error::fixed("ERR MATCH requires a value argument")),
        _ => return Err(Error::fixed("ERR unknown operation")),
    };
    args.end().map_err(|_| Error::arity("arop"))?;

    let array = db.read::<Array>(key)?;
    let values = array.into_iter().flat_map(|it| it.range(span.ascending())).map(|(_, it)| it);
    match operation {
        Operation::Count(wanted) => {
            reply.count(values.filter(|value| wanted.is_none_or(|it| *it == **value)).count());
        }
        Operation::Numbers(combine) => {
            let result = values.filter_map(|value| LongDouble::parse(&value)).reduce(combine);
            reply.bulk_or_null(result.map(LongDouble::general_text));
        }
        Operation::Bits(combine) => {
            match values.filter_map(|value| LongDouble::parse(&value)?.truncate()).reduce(combine) {
                Some(bits) => reply.int(bits),
                None => reply.null(),
            }
        }
    }
    Ok(())
}
