//! Areas with straight edges on a flat map of longitudes and latitudes.

use super::Point;

/// At least three vertices.
#[derive(Clone, Debug)]
pub struct Polygon(pub Vec<Point>);

impl Polygon {
    /// Where distances are measured from: the mean direction of the vertices from the Earth's middle.
    pub fn centre(&self) -> Point {
        let [x, y, z] = self.0.iter().fold([0.0; 3], |[x, y, z], vertex| {
            let (height, width) = vertex.latitude.to_radians().sin_cos();
            let (sine, cosine) = vertex.longitude.to_radians().sin_cos();
            [x + width * cosine, y + width * sine, z + height]
        });
        Point { longitude: y.atan2(x).to_degrees(), latitude: z.atan2(x.hypot(y)).to_degrees() }
    }

    /// Whether the way east from `point` crosses an odd number of edges.
    pub fn contains(&self, point: Point) -> bool {
        let edges = self.0.iter().cycle().skip(1).zip(&self.0);
        let crossed = edges.filter(|(from, to)| {
            let run = (to.longitude - from.longitude) * (point.latitude - from.latitude);
            (from.latitude > point.latitude) != (to.latitude > point.latitude)
                && point.longitude < from.longitude + run / (to.latitude - from.latitude)
        });
        crossed.count() % 2 == 1
    }

    /// The least and the greatest longitude, and the same of latitude.
    pub(super) fn bounds(&self) -> [[f64; 2]; 2] {
        let extent = |degrees: fn(&Point) -> f64| {
            let widen = |[low, high]: [f64; 2], it: f64| [it.min(low), it.max(high)];
            self.0.iter().map(degrees).fold([f64::MAX, f64::MIN], widen)
        };
        [extent(|point| point.longitude), extent(|point| point.latitude)]
    }
}
