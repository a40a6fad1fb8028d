//! Geo commands: sorted sets whose scores are places.

mod query;
mod search;

use super::prelude::*;
use super::zset::add::Options;
use crate::data::types::geohash::Point;
use crate::data::types::zset::SortedSet;

pub const FAMILY: Family = Family {
    group: Group::Geo,
    commands: &[&[GEOADD, GEOPOS, GEOHASH, GEODIST], search::COMMANDS],
};

const GEOADD: Command = Command::new("geoadd", -5, geoadd)
    .flags(&[Write, DenyOom])
    .keys(&[Keys::at(1, Access::UPDATE)])
    .doc(
        "3.2.0",
        "key [NX|XX] [CH] longitude latitude member [longitude latitude member ...]",
        "Adds places to a sorted set, or moves them.",
    );

fn geoadd(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, mut options) = (args.key()?, Options::default());
    while options.eat_common(args) {}
    if args.remaining() == 0
        || !args.remaining().is_multiple_of(3)
        || options.only_new && options.only_existing
    {
        return Err(Error::SYNTAX);
    }
    let places = (0..args.remaining() / 3).map(|_| Ok((parse_point(args)?.score(), args.bytes()?)));
    options.add(db, key, &places.collect::<Result<Vec<_>>>()?, reply)
}

const GEOPOS: Command = Command::new("geopos", -2, geopos)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("3.2.0", "key [member [member ...]]", "Returns the longitude and latitude of members.");

fn geopos(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let set = db.read::<SortedSet>(args.key()?)?;
    reply.array(args.remaining());
    for member in args {
        match locate(set, member) {
            Some(point) => write_point(reply, point),
            None => reply.null_array(),
        }
    }
    Ok(())
}

const GEOHASH: Command = Command::new("geohash", -2, geohash)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("3.2.0", "key [member [member ...]]", "Returns the standard geohashes of members.");

fn geohash(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let set = db.read::<SortedSet>(args.key()?)?;
    reply.array(args.remaining());
    args.for_each(|member| reply.bulk_or_null(locate(set, member).map(Point::geohash)));
    Ok(())
}

const GEODIST: Command = Command::new("geodist", -4, geodist)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("3.2.0", "key member1 member2 [M|KM|FT|MI]", "Returns the distance between two members.");

fn geodist(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, from, to) = (args.key()?, args.bytes()?, args.bytes()?);
    let unit = if args.remaining() == 1 { parse_unit(args)? } else { 1.0 };
    args.end()?;
    let set = db.read::<SortedSet>(key)?;
    match locate(set, from).zip(locate(set, to)) {
        Some((from, to)) => write_distance(reply, from.metres_to(to) / unit),
        None => reply.null(),
    }
    Ok(())
}

fn locate(set: Option<&SortedSet>, member: &[u8]) -> Option<Point> {
    set?.score(member).map(Point::from_score)
}

fn parse_point(args: &mut Args) -> Result<Point> {
    let (longitude, latitude) = (args.float()?, args.float()?);
    Some(Point { longitude, latitude }).filter(|point| point.is_on_the_map()).ok_or_else(|| {
        Error::new(format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}"))
    })
}

/// The unit's length in metres.
fn parse_unit(args: &mut Args) -> Result<f64> {
    match args.keyword().as_deref() {
        Some(b"M") => Ok(1.0),
        Some(b"KM") => Ok(1000.0),
        Some(b"FT") => Ok(0.3048),
        Some(b"MI") => Ok(1609.34),
        _ => Err(Error::fixed("ERR unsupported unit provided. please use M, KM, FT, MI")),
    }
}

fn write_point(reply: &mut Reply, point: Point) {
    reply.array(2);
    reply.double(point.longitude);
    reply.double(point.latitude);
}

/// A distance is a string with four decimals, in RESP3 too.
fn write_distance(reply: &mut Reply, distance: f64) {
    let scaled = (distance * 10_000.0).round_ties_even() as u64;
    reply.bulk(format!("{}.{:04}", scaled / 10_000, scaled % 10_000));
}
