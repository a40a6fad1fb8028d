//! The arguments of the searches, old and new.

use super::{locate, parse_point, parse_unit};
use crate::commands::prelude::*;
use crate::data::types::geohash::{Point, Polygon, Shape};
use crate::data::types::zset::{Order, SortedSet};

/// Which command is being read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Radius { may_store: bool },
    RadiusByMember { may_store: bool },
    Search,
}

#[derive(Default)]
pub struct Query<'a> {
    /// These two can be missing only if the key is.
    pub centre: Option<Point>,
    pub shape: Option<Shape>,
    /// In metres.
    pub unit: f64,
    pub order: Option<Order>,
    pub count: Option<usize>,
    /// Whether to stop at the first `count` found, and not look for the nearest.
    pub takes_any: bool,
    pub with_distance: bool,
    pub with_hash: bool,
    pub with_point: bool,
    pub destination: Option<Key<'a>>,
    pub stores_distance: bool,
    is_from_member: bool,
}

impl<'a> Query<'a> {
    /// Reads what follows the key of `set`.
    pub fn parse(
        args: &mut Args<'a>,
        syntax: Syntax,
        set: Option<&SortedSet>,
        destination: Option<Key<'a>>,
    ) -> Result<Self> {
        let mut query = Self { destination, ..Self::default() };
        let may_store = match syntax {
            Syntax::Radius { may_store } => {
                query.centre = Some(parse_point(args)?);
                query.parse_circle(args)?;
                may_store
            }
            Syntax::RadiusByMember { may_store } => {
                query.parse_member(args, set)?;
                // Without a key, Redis does not look at the radius and its unit.
                if set.is_some() {
                    query.parse_circle(args)?
                } else {
                    _ = args.nth(1)
                }
                may_store
            }
            Syntax::Search => false,
        };
        let is_search = syntax == Syntax::Search;
        while let Some(word) = args.keyword() {
            match &*word {
                b"WITHDIST" => query.with_distance = true,
                b"WITHHASH" => query.with_hash = true,
                b"WITHCOORD" => query.with_point = true,
                b"ANY" => query.takes_any = true,
                b"ASC" => query.order = Some(Order::Ascending),
                b"DESC" => query.order = Some(Order::Descending),
                b"COUNT" => match args.int()? {
                    count @ 1.. => query.count = Some(count as usize),
                    _ => return Err(Error::fixed("ERR COUNT must be > 0")),
                },
                b"STORE" | b"STOREDIST" if may_store => {
                    query.destination = Some(args.key()?);
                    query.stores_distance = &*word == b"STOREDIST";
                }
                b"STOREDIST" if destination.is_some() => query.stores_distance = true,
                word if is_search => query.parse_area(word, args, set)?,
                _ => return Err(Error::SYNTAX),
            }
        }
        query.check(is_search, &args[0])?;
        Ok(query)
    }

    /// How many things the reply tells of each member besides its name.
    pub fn details(&self) -> usize {
        [self.with_distance, self.with_hash, self.with_point].map(usize::from).iter().sum()
    }

    fn parse_area(&mut self, word: &[u8], args: &mut Args, set: Option<&SortedSet>) -> Result<()> {
        let has_centre = self.is_from_member || self.centre.is_some();
        match (word, args.remaining(), &self.shape) {
            (b"BYPOLYGON", 2.., Some(Shape::Polygon(_))) => self.parse_polygon(args),
            (b"BYPOLYGON", 2.., None) if !has_centre => self.parse_polygon(args),
            (.., Some(Shape::Polygon(_))) => Err(Error::SYNTAX),
            (b"FROMMEMBER", 1.., _) if self.is_from_member || self.centre.is_none() => {
                self.parse_member(args, set)
            }
            (b"FROMLONLAT", 2.., _) if !self.is_from_member => {
                parse_point(args).map(|point| self.centre = Some(point))
            }
            (b"BYRADIUS", 2.., None | Some(Shape::Circle { .. })) => self.parse_circle(args),
            (b"BYBOX", 3.., None | Some(Shape::Box { .. })) => self.parse_box(args),
            _ => Err(Error::SYNTAX),
        }
    }

    fn parse_member(&mut self, args: &mut Args, set: Option<&SortedSet>) -> Result<()> {
        self.is_from_member = true;
        self.centre = locate(set, args.bytes()?);
        if set.is_some() && self.centre.is_none() {
            return Err(Error::fixed("ERR could not decode requested zset member"));
        }
        Ok(())
    }

    fn parse_circle(&mut self, args: &mut Args) -> Result<()> {
        let radius = parse_length(args, "radius")?;
        if radius < 0.0 {
            return Err(Error::fixed("ERR radius cannot be negative"));
        }
        self.unit = parse_unit(args)?;
        self.shape = Some(Shape::Circle { radius: radius * self.unit });
        Ok(())
    }

    fn parse_box(&mut self, args: &mut Args) -> Result<()> {
        let (width, height) = (parse_length(args, "width")?, parse_length(args, "height")?);
        if width < 0.0 || height < 0.0 {
            return Err(Error::fixed("ERR height or width cannot be negative"));
        }
        self.unit = parse_unit(args)?;
        self.shape = Some(Shape::Box { width: width * self.unit, height: height * self.unit });
        Ok(())
    }

    fn parse_polygon(&mut self, args: &mut Args) -> Result<()> {
        let count = args.int_or(Error::fixed("ERR invalid number of vertices"))?;
        if !(3..=args.remaining() as i64 / 2).contains(&count) {
            return Err(Error::fixed("ERR GEOSEARCH BYPOLYGON must have at least 3 vertices"));
        }
        let polygon = Polygon((0..count).map(|_| parse_point(args)).collect::<Result<_>>()?);
        (self.centre, self.unit) = (Some(polygon.centre()), 1.0);
        self.shape = Some(Shape::Polygon(polygon));
        Ok(())
    }

    fn check(&self, is_search: bool, name: &[u8]) -> Result<()> {
        Err(if self.destination.is_some() && self.details() > 0 {
            let what = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            let options = "WITHDIST, WITHHASH and WITHCOORD options";
            Error::new(format!("ERR {what} is not compatible with {options}"))
        } else if self.centre.is_none() && !self.is_from_member {
            let text = "ERR exactly one of FROMMEMBER or FROMLONLAT can be specified for ";
            Error::quoting(text, name, "")
        } else if is_search && self.shape.is_none() {
            Error::quoting("ERR exactly one of BYRADIUS and BYBOX can be specified for ", name, "")
        } else if self.takes_any && self.count.is_none() {
            Error::fixed("ERR the ANY argument requires COUNT argument")
        } else {
            return Ok(());
        })
    }
}

fn parse_length(args: &mut Args, what: &str) -> Result<f64> {
    args.float().map_err(|_| Error::new(format!("ERR need numeric {what}")))
}
