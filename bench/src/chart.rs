//! Draws a table's ratios as bars on a logarithmic axis, so that a loss looks as large as a win.

use std::fmt::Write;

use anyhow::{Result, ensure};

use crate::table::advantages;

const WIDTH: usize = 900;
const ROW_HEIGHT: usize = 18;
const TOP: usize = 56;
const LABELS_END: f64 = 380.0;
const PARITY: f64 = 540.0;
const DOUBLING_WIDTH: f64 = 72.0;
const TICKS: [f64; 7] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0];

fn position(advantage: f64) -> f64 {
    PARITY + DOUBLING_WIDTH * advantage.clamp(TICKS[0], TICKS[6]).log2()
}

pub fn draw(markdown: &str) -> Result<String> {
    let rows = advantages(markdown);
    ensure!(!rows.is_empty(), "there are no results to draw");
    let bottom = TOP + ROW_HEIGHT * rows.len();
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="24" font-size="15" font-weight="bold">How many times better Shardwell is than the better of Redis and Valkey</text>
"##,
        bottom + 12
    );
    for tick in TICKS {
        let (x, colour) = (position(tick), if tick == 1.0 { "#333" } else { "#ddd" });
        writeln!(svg, r#"<path d="M{x} {TOP}V{bottom}" stroke="{colour}"/>"#)?;
        writeln!(svg, r#"<text x="{x}" y="{}" text-anchor="middle">{tick}x</text>"#, TOP - 6)?;
    }
    for (index, (name, advantage)) in rows.into_iter().enumerate() {
        let (top, end) = (TOP + ROW_HEIGHT * index + 3, position(advantage));
        let (left, width, base) = (end.min(PARITY), (end - PARITY).abs(), top + 10);
        let colour = if advantage >= 1.0 { "#2b7bba" } else { "#d9602c" };
        let name = name.replace('&', "&amp;").replace('<', "&lt;");
        let value = if advantage > TICKS[6] { "over 16".into() } else { format!("{advantage:.2}") };
        writeln!(
            svg,
            r#"<text x="{LABELS_END}" y="{base}" text-anchor="end">{name}</text><rect x="{left:.1}" y="{top}" width="{width:.1}" height="12" fill="{colour}"/><text x="{:.1}" y="{base}">{value}x</text>"#,
            end.max(PARITY) + 5.0
        )?;
    }
    Ok(svg + "</svg>\n")
}

#[test]
fn a_loss_points_left_and_labels_stay_text() {
    let svg = draw("| a<b | ms | lower | 2 | 1 | 1 | 2.00x |").unwrap();
    assert!(svg.contains(r#"a&lt;b: ms</text><rect x="468.0" y="59" width="72.0""#), "{svg}");
    assert!(draw("no table").is_err());
}
