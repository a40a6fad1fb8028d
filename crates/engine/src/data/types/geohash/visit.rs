//! The order in which a search visits the map, which shows in unsorted replies and under ANY.
//!
//! It is Redis's: the cell of the centre and then its eight neighbours, on a grid that suits the size
//! of the area. Invariant: the order never changes which points are visited.

use super::{
    BITS, EARTH_RADIUS, MAX_LATITUDE, MAX_LONGITUDE, Point, Shape, cell, cover, interleave,
};
use std::ops::Range;

/// Half the width of the Web Mercator map, in metres.
const HALF_MAP: f64 = 20_037_726.37;
/// In columns to the east and rows to the north.
const NEIGHBOURS: [(i64, i64); 9] =
    [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];

impl Shape {
    /// The ranges of [`cover`], cut up and put in the order of their visit.
    pub fn ranges_to_visit(&self, centre: Point) -> Vec<Range<f64>> {
        let coarseness = BITS - self.grid_bits(centre);
        let wrap = |index: i64| index.rem_euclid(1 << (BITS - coarseness));
        let column = cell(centre.longitude, MAX_LONGITUDE) >> coarseness;
        let row = cell(centre.latitude, MAX_LATITUDE) >> coarseness;
        let cells = NEIGHBOURS.map(|(east, north)| {
            let cell = interleave(wrap(column + east), wrap(row + north));
            (cell << (2 * coarseness)) as f64..((cell + 1) << (2 * coarseness)) as f64
        });

        let mut ranges = Vec::new();
        for mut rest in cover(self.bounds(centre)) {
            while !rest.is_empty() {
                let edges = cells.iter().flat_map(|cell| [cell.start, cell.end]);
                let cut = edges.filter(|edge| *edge > rest.start).fold(rest.end, f64::min);
                ranges.push(std::mem::replace(&mut rest.start, cut)..cut);
            }
        }
        ranges.sort_by_key(|range| {
            cells.iter().take_while(|cell| !cell.contains(&range.start)).count()
        });
        ranges
    }

    /// The grid has two to this power cells each way.
    fn grid_bits(&self, centre: Point) -> u32 {
        let around = |across: f64, along: f64| {
            let along = (along / EARTH_RADIUS).to_degrees();
            let width = (centre.latitude.abs() + along).to_radians().cos();
            let reaches = [
                (centre.longitude, (across / EARTH_RADIUS / width).to_degrees()),
                (centre.latitude, along),
            ];
            reaches.map(|(middle, reach)| [middle - reach, middle + reach])
        };
        let ([longitudes, latitudes], radius) = match *self {
            Self::Circle { radius } => (around(radius, radius), radius),
            Self::Box { width, height } => {
                (around(width / 2.0, height / 2.0), width.hypot(height) / 2.0)
            }
            Self::Polygon(ref polygon) => {
                let bounds @ [longitudes, latitudes] = polygon.bounds();
                let corners = longitudes
                    .map(|longitude| latitudes.map(|latitude| Point { longitude, latitude }));
                let distances = corners.as_flattened().iter().map(|it| centre.metres_to(*it));
                (bounds, distances.fold(0.0, f64::max))
            }
        };
        let latitude = centre.latitude.abs();
        let doublings = (0..32).take_while(|power| radius * 2f64.powi(*power) < HALF_MAP).count();
        let margin = 1 + u32::from(latitude > 66.0) + u32::from(latitude > 80.0);
        let bits = (doublings as u32).saturating_sub(margin).clamp(1, BITS);

        let neighbours_reach = |degrees: f64, [low, high]: [f64; 2], max: f64| {
            let (index, count) = (cell(degrees, max) >> (BITS - bits), 1 << bits);
            let edge = |index: i64| -max + index as f64 / count as f64 * (2.0 * max);
            edge((index - 1).rem_euclid(count)) <= low
                && edge((index + 1).rem_euclid(count) + 1) >= high
        };
        let fits = neighbours_reach(centre.longitude, longitudes, MAX_LONGITUDE)
            && neighbours_reach(centre.latitude, latitudes, MAX_LATITUDE);
        if fits { bits } else { (bits - 1).max(1) }
    }
}
