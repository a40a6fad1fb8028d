//! What hash, set and sorted set commands share: lists of pairs, random draws and removal.

use crate::commands::prelude::*;
use crate::data::types::dict::Draw;
use crate::data::value::Stored;

/// A draw with repeats is refused if its reply would be about this large.
const MAX_DRAW_BYTES: usize = 512 << 20;
/// About what the protocol adds to each element.
const FRAMING: usize = 16;
const OUT_OF_RANGE: Error = Error::fixed("ERR value is out of range");

/// How a reply lists names that each have a value or a score.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Names,
    /// Each name, then its value.
    Flat,
    /// An array of two for each.
    Nested,
    /// Nested in RESP3 and flat in RESP2.
    Pairs,
}

impl Shape {
    /// Starts an array for `count` names.
    pub fn begin(self, reply: &mut Reply, count: usize) {
        let is_flat = self != Self::Names && !self.is_nested(reply);
        reply.array(if is_flat { 2 * count } else { count });
    }

    #[inline]
    pub fn write(self, reply: &mut Reply, name: &[u8], value: impl FnOnce(&mut Reply)) {
        if self.is_nested(reply) {
            reply.array(2);
        }
        reply.bulk(name);
        if self != Self::Names {
            value(reply);
        }
    }

    fn is_nested(self, reply: &Reply) -> bool {
        self == Self::Nested || self == Self::Pairs && reply.is_resp3()
    }
}

/// The arguments of SRANDMEMBER, HRANDFIELD and ZRANDMEMBER.
pub struct Request {
    /// Without a count the reply is one element and not an array.
    draw: Option<Draw>,
    pub shape: Shape,
}

impl Request {
    /// Reads an optional count, then the optional keyword that asks for pairs.
    pub fn parse(args: &mut Args, pairs: &str) -> Result<Self> {
        if args.remaining() == 0 {
            return Ok(Self { draw: None, shape: Shape::Names });
        }
        let signed = args.between(-i64::MAX, i64::MAX)?;
        let shape = if args.eat(pairs) { Shape::Pairs } else { Shape::Names };
        args.end()?;
        if shape == Shape::Pairs && signed.abs() > i64::MAX / 2 {
            return Err(OUT_OF_RANGE);
        }
        let draw = if signed < 0 { Draw::Repeating } else { Draw::Distinct };
        Ok(Self { draw: Some(draw(signed.unsigned_abs() as usize)), shape })
    }

    /// Starts the reply, and says what to draw from `collection` to finish it. `bytes` tells
    /// about how long the elements are together, and is asked only if that is cheaper than drawing.
    pub fn begin<'a, T: Collection>(
        &self,
        collection: Option<&'a T>,
        bytes: impl FnOnce(&T) -> usize,
        reply: &mut Reply,
    ) -> Result<Option<(&'a T, Draw)>> {
        match (collection, self.draw) {
            (None, None) => reply.null(),
            (None, Some(_)) => reply.array(0),
            (Some(_), None) => {}
            (Some(collection), Some(draw)) => {
                let (len, count) = (collection.len(), draw.count(collection.len()));
                if count > len && count > MAX_DRAW_BYTES / (bytes(collection) / len + FRAMING) {
                    return Err(OUT_OF_RANGE);
                }
                self.shape.begin(reply, count);
            }
        }
        Ok(collection.zip(self.draw.or(Some(Draw::Repeating(1)))))
    }
}

/// HDEL, SREM and ZREM.
pub fn remove_each<T: Stored>(
    db: &mut Keyspace,
    args: &mut Args,
    reply: &mut Reply,
    remove: impl Fn(&mut T, &[u8]) -> bool,
    event: &'static str,
) -> Result<()> {
    let mut removed = 0;
    if let Some(mut collection) = db.edit::<T>(args.key()?)? {
        removed = args.filter(|name| remove(&mut collection, name)).count();
        collection.changed_by(removed, event);
    }
    reply.count(removed);
    Ok(())
}

/// The optional last argument of SPOP, ZPOPMIN and ZPOPMAX.
pub fn parse_pop_count(args: &mut Args) -> Result<Option<usize>> {
    match args.remaining() {
        0 => Ok(None),
        1 => args.at_least(0, Error::NOT_POSITIVE).map(Some),
        _ => Err(Error::SYNTAX),
    }
}
