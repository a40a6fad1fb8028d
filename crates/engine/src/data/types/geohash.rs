//! Places on the globe as sorted-set scores.
//!
//! A score interleaves 26 bits of longitude with 26 of latitude, so each cell of a coarser grid is
//! one range of scores. A search covers its area with a few cells and measures what is in them.

mod polygon;
mod visit;

pub use polygon::Polygon;

use std::f64::consts::FRAC_PI_2;
use std::ops::Range;

/// The radius that Redis measures with, in metres.
const EARTH_RADIUS: f64 = 6_372_797.560_856;
const MAX_LONGITUDE: f64 = 180.0;
/// Where the Web Mercator map ends.
const MAX_LATITUDE: f64 = 85.051_128_78;
const BITS: u32 = 26;

/// In degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    pub fn is_on_the_map(self) -> bool {
        self.longitude.abs() <= MAX_LONGITUDE && self.latitude.abs() <= MAX_LATITUDE
    }

    pub fn score(self) -> f64 {
        self.interleaved(MAX_LATITUDE) as f64
    }

    /// The middle of the cell that `score` names.
    pub fn from_score(score: f64) -> Self {
        let middle = |cell: u64, max: f64| {
            let edge = |cell: u64| -max + cell as f64 / f64::from(1 << BITS) * (2.0 * max);
            ((edge(cell) + edge(cell + 1)) / 2.0).min(max)
        };
        let bits = if score < 0.0 { score as i64 as u64 } else { score as u64 };
        Self {
            longitude: middle(even_bits(bits >> 1), MAX_LONGITUDE),
            latitude: middle(even_bits(bits), MAX_LATITUDE),
        }
    }

    /// The standard geohash, whose latitudes reach the poles. The last digit is only padding.
    pub fn geohash(self) -> [u8; 11] {
        let bits = self.interleaved(90.0);
        let digit = |index: usize| if index < 10 { bits >> (47 - 5 * index) & 31 } else { 0 };
        std::array::from_fn(|index| b"0123456789bcdefghjkmnpqrstuvwxyz"[digit(index) as usize])
    }

    /// Along a great circle, by the haversine formula.
    pub fn metres_to(self, other: Self) -> f64 {
        let (from, to) = (self.latitude.to_radians(), other.latitude.to_radians());
        let across = ((other.longitude.to_radians() - self.longitude.to_radians()) / 2.0).sin();
        if across == 0.0 {
            return EARTH_RADIUS * (to - from).abs();
        }
        let along = ((to - from) / 2.0).sin();
        let haversine = along * along + from.cos() * to.cos() * across * across;
        2.0 * EARTH_RADIUS * haversine.sqrt().min(1.0).asin()
    }

    fn interleaved(self, max_latitude: f64) -> u64 {
        interleave(cell(self.longitude, MAX_LONGITUDE), cell(self.latitude, max_latitude))
    }
}

/// In metres.
#[derive(Clone, Debug)]
pub enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
    Polygon(Polygon),
}

impl Shape {
    /// How far `point` is from `centre`, if it is inside.
    pub fn measure(&self, centre: Point, point: Point) -> Option<f64> {
        match *self {
            Self::Polygon(ref polygon) => polygon.contains(point).then(|| centre.metres_to(point)),
            Self::Circle { radius } => Some(centre.metres_to(point)).filter(|&far| far <= radius),
            Self::Box { width, height } => {
                let corner = Point { longitude: centre.longitude, ..point };
                (corner.metres_to(centre) <= height / 2.0 && point.metres_to(corner) <= width / 2.0)
                    .then(|| centre.metres_to(point))
            }
        }
    }

    /// The least and the greatest longitude of a point inside, and the same of latitude.
    fn bounds(&self, centre: Point) -> [[f64; 2]; 2] {
        let latitude = centre.latitude.to_radians().abs();
        let (sine, factor, along) = match *self {
            Self::Polygon(ref polygon) => return polygon.bounds(),
            Self::Circle { radius } => {
                let angle = radius / EARTH_RADIUS;
                let holds_pole = latitude + angle >= FRAC_PI_2;
                (if holds_pole { 1.0 } else { angle.sin() / latitude.cos() }, 1.0, angle)
            }
            Self::Box { width, height } => {
                let along = height / 2.0 / EARTH_RADIUS;
                let narrowest = (latitude + along).min(MAX_LATITUDE.to_radians()).cos();
                ((width / 4.0 / EARTH_RADIUS).min(FRAC_PI_2).sin() / narrowest, 2.0, along)
            }
        };
        let across = if sine < 1.0 { (factor * sine.asin()).to_degrees() } else { MAX_LONGITUDE };
        let reaches =
            [(centre.longitude, across), (centre.latitude, along.to_degrees().min(180.0))];
        reaches.map(|(middle, reach)| [middle - reach, middle + reach])
    }
}

/// Ascending ranges of scores that between them hold every point within these degrees.
fn cover([[west, east], [south, north]]: [[f64; 2]; 2]) -> Vec<Range<f64>> {
    let west = cell(west, MAX_LONGITUDE) - 1;
    let east = cell(east, MAX_LONGITUDE) + 1;
    let south = (cell(south, MAX_LATITUDE) - 1).max(0);
    let north = (cell(north, MAX_LATITUDE) + 1).min(1 << BITS);
    // A grid on which the area is at most five cells each way.
    let coarseness = (east - west).max(north - south).ilog2().saturating_sub(1);
    let columns = 1 << (BITS - coarseness);

    let mut cells = Vec::new();
    for row in south >> coarseness..=north >> coarseness {
        for column in (west >> coarseness..=east >> coarseness).map(|c| c.rem_euclid(columns)) {
            cells.push(interleave(column, row));
            if column == 0 {
                // Longitude 180 exactly is stored one column past the last.
                cells.push(interleave(columns, row));
            }
        }
    }
    cells.sort_unstable();
    cells.dedup();
    let score = |cell: u64| (cell << (2 * coarseness)) as f64;
    let runs = cells.chunk_by(|cell, next| cell + 1 == *next);
    runs.map(|run| score(run[0])..score(run[run.len() - 1] + 1)).collect()
}

/// The row or column of the finest grid. It is off the grid if `degrees` is `max` or beyond.
fn cell(degrees: f64, max: f64) -> i64 {
    ((degrees + max) / (2.0 * max) * f64::from(1 << BITS)).floor() as i64
}

/// Each mask keeps runs of bits that are twice as long as those of the one before.
const RUNS: [u64; 6] = [
    0x5555_5555_5555_5555,
    0x3333_3333_3333_3333,
    0x0f0f_0f0f_0f0f_0f0f,
    0x00ff_00ff_00ff_00ff,
    0x0000_ffff_0000_ffff,
    0x0000_0000_ffff_ffff,
];

fn interleave(column: i64, row: i64) -> u64 {
    let spread =
        |bits| (0..5).rev().fold(bits as u64, |bits, n| (bits | bits << (1 << n)) & RUNS[n]);
    spread(column) << 1 | spread(row)
}

fn even_bits(bits: u64) -> u64 {
    (0..5).fold(bits & RUNS[0], |bits, n| (bits | bits >> (1 << n)) & RUNS[n + 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cover_holds_every_point_inside_even_at_the_edges_of_the_map() {
        let mut rng = fastrand::Rng::with_seed(8);
        let mut near = |middle: f64, reach: f64| middle + (rng.f64() * 2.0 - 1.0) * reach;
        let on_map = |longitude: f64, latitude: f64| Point {
            longitude: longitude.clamp(-180.0, 180.0),
            latitude: latitude.clamp(-MAX_LATITUDE, MAX_LATITUDE),
        };
        let mut inside = 0;
        for round in 0..3000 {
            let centre = on_map(near(0.0, 200.0), near(0.0, 95.0));
            let size = 10f64.powf(near(4.0, 4.0));
            let shape = match round % 2 {
                0 => Shape::Circle { radius: size },
                _ => Shape::Box { width: near(size, size), height: near(size, size) },
            };
            let (cover, degrees) = (shape.ranges_to_visit(centre), size / 1e5);
            for _ in 0..30 {
                let longitude =
                    near(centre.longitude, degrees / centre.latitude.to_radians().cos());
                let longitude = match round % 3 {
                    0 => longitude,
                    _ => (longitude + 180.0).rem_euclid(360.0) - 180.0,
                };
                let score = on_map(longitude, near(centre.latitude, degrees)).score();
                if shape.measure(centre, Point::from_score(score)).is_some() {
                    inside += 1;
                    assert!(
                        cover.iter().any(|range| range.contains(&score)),
                        "{shape:?} {centre:?}"
                    );
                }
            }
        }
        assert!(inside > 20_000);
    }
}
