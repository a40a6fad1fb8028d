//! Finding the members within a circle, a box or a polygon.

use super::query::{Query, Syntax};
use super::{write_distance, write_point};
use crate::commands::prelude::*;
use crate::commands::zset::store_as_result;
use crate::data::types::geohash::Point;
use crate::data::types::packed::Item;
use crate::data::types::zset::{Order, SortedSet};

pub const COMMANDS: &[Command] =
    &[GEOSEARCH, GEOSEARCHSTORE, GEORADIUS, GEORADIUS_RO, GEORADIUSBYMEMBER, GEORADIUSBYMEMBER_RO];

const GEOSEARCH: Command =
    Command::new("geosearch", -7, |db, args, reply| search(db, args, reply, Syntax::Search, None))
        .flags(&[ReadOnly])
        .keys(&[Keys::at(1, Access::READ)])
        .doc(
            "6.2.0",
            "key [FROMMEMBER member|FROMLONLAT longitude latitude] BYRADIUS radius \
         M|KM|FT|MI|BYBOX width height M|KM|FT|MI|BYPOLYGON num-vertices longitude latitude \
         [longitude latitude ...] [ASC|DESC] [COUNT count [ANY]] \
         [WITHCOORD] [WITHDIST] [WITHHASH]",
            "Returns the members within a circle, a box or a polygon.",
        );

const GEOSEARCHSTORE: Command = Command::new("geosearchstore", -8, geosearchstore)
    .flags(&[Write, DenyOom])
    .keys(&[Keys::at(1, Access::OVERWRITE), Keys::at(2, Access::READ)])
    .doc(
        "6.2.0",
        "destination source [FROMMEMBER member|FROMLONLAT longitude latitude] BYRADIUS \
         radius M|KM|FT|MI|BYBOX width height M|KM|FT|MI|BYPOLYGON num-vertices longitude latitude \
         [longitude latitude ...] [ASC|DESC] [COUNT count [ANY]] \
         [STOREDIST]",
        "Stores the members within a circle, a box or a polygon.",
    );

fn geosearchstore(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let destination = args.key()?;
    search(db, args, reply, Syntax::Search, Some(destination))
}

const GEORADIUS: Command = Command::new("georadius", -6, |db, args, reply| {
    search(db, args, reply, Syntax::Radius { may_store: true }, None)
})
.flags(&[Write, DenyOom])
.keys(&[
    Keys::at(1, Access::READ),
    Keys::after("STORE", 6, Access::OVERWRITE),
    Keys::after("STOREDIST", 6, Access::OVERWRITE),
])
.doc(
    "3.2.0",
    "key longitude latitude radius M|KM|FT|MI [WITHCOORD] [WITHDIST] [WITHHASH] \
         [COUNT count [ANY]] [ASC|DESC] [STORE key|STOREDIST key]",
    "Returns or stores the members near a point.",
);

const GEORADIUS_RO: Command = Command::new("georadius_ro", -6, |db, args, reply| {
    search(db, args, reply, Syntax::Radius { may_store: false }, None)
})
.flags(&[ReadOnly])
.keys(&[Keys::at(1, Access::READ)])
.doc(
    "3.2.10",
    "key longitude latitude radius M|KM|FT|MI [WITHCOORD] [WITHDIST] [WITHHASH] \
         [COUNT count [ANY]] [ASC|DESC]",
    "Returns the members near a point.",
);

const GEORADIUSBYMEMBER: Command = Command::new("georadiusbymember", -5, |db, args, reply| {
    search(db, args, reply, Syntax::RadiusByMember { may_store: true }, None)
})
.flags(&[Write, DenyOom])
.keys(&[
    Keys::at(1, Access::READ),
    Keys::after("STORE", 5, Access::OVERWRITE),
    Keys::after("STOREDIST", 5, Access::OVERWRITE),
])
.doc(
    "3.2.0",
    "key member radius M|KM|FT|MI [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count \
         [ANY]] [ASC|DESC] [STORE key|STOREDIST key]",
    "Returns or stores the members near a member.",
);

const GEORADIUSBYMEMBER_RO: Command =
    Command::new("georadiusbymember_ro", -5, |db, args, reply| {
        search(db, args, reply, Syntax::RadiusByMember { may_store: false }, None)
    })
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc(
        "3.2.10",
        "key member radius M|KM|FT|MI [WITHCOORD] [WITHDIST] [WITHHASH] [COUNT count \
         [ANY]] [ASC|DESC]",
        "Returns the members near a member.",
    );

struct Found<'a> {
    member: Item<'a>,
    score: f64,
    /// In the query's unit.
    distance: f64,
}

fn search<'a>(
    db: &mut Keyspace,
    args: &mut Args<'a>,
    reply: &mut Reply,
    syntax: Syntax,
    destination: Option<Key<'a>>,
) -> Result<()> {
    db.count_lookups(true);
    let limits = db.limits();
    let set = db.read::<SortedSet>(args.key()?)?;
    let query = Query::parse(args, syntax, set, destination)?;
    let found = set.map(|set| find(set, &query)).unwrap_or_default();

    let Some(destination) = query.destination else {
        reply.array(found.len());
        found.iter().for_each(|found| write(reply, found, &query));
        return Ok(());
    };
    let score = |found: &Found| if query.stores_distance { found.distance } else { found.score };
    let members: Vec<_> =
        found.iter().map(|found| (found.member.element(), score(found))).collect();
    let set = SortedSet::from_scored(&members, &limits).expect("a search finds no member twice");
    reply.count(members.len());
    let event = if syntax == Syntax::Search { "geosearchstore" } else { "georadiusstore" };
    // Ties, ANY and the last digits of a distance differ between servers.
    store_as_result(db, destination, set, event);
    Ok(())
}

/// Unless the query sorts them, the members come in the order of their visit.
fn find<'a>(set: &'a SortedSet, query: &Query) -> Vec<Found<'a>> {
    let (Some(centre), Some(shape)) = (query.centre, &query.shape) else { return Vec::new() };
    let rank = |cut| set.count_by_score(|score| score < cut);
    let candidates = shape.ranges_to_visit(centre).into_iter();
    let inside = candidates
        .flat_map(|scores| set.range(rank(scores.start)..rank(scores.end), Order::Ascending))
        .filter_map(|(member, score)| {
            let distance = shape.measure(centre, Point::from_score(score))? / query.unit;
            Some(Found { member, score, distance })
        });
    let count = query.count.unwrap_or(usize::MAX);
    let mut found: Vec<_> = inside.take(if query.takes_any { count } else { usize::MAX }).collect();
    let wants_nearest = query.count.is_some() && !query.takes_any;
    match query.order.or(wants_nearest.then_some(Order::Ascending)) {
        Some(Order::Ascending) => found.sort_by(|a, b| a.distance.total_cmp(&b.distance)),
        Some(Order::Descending) => found.sort_by(|a, b| b.distance.total_cmp(&a.distance)),
        None => {}
    }
    found.truncate(count);
    found
}

fn write(reply: &mut Reply, found: &Found, query: &Query) {
    if query.details() > 0 {
        reply.array(1 + query.details());
    }
    reply.bulk(found.member);
    if query.with_distance {
        write_distance(reply, found.distance);
    }
    if query.with_hash {
        reply.int(found.score as i64);
    }
    if query.with_point {
        write_point(reply, Point::from_score(found.score));
    }
}
