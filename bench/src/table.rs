//! The Markdown table of results, written by `compare` and read back for the chart.

use std::fmt;

pub fn header(servers: &[&str]) -> String {
    let rule = "---:|".repeat(servers.len() + 1);
    format!(
        "| Scenario | Figure | Better | {} | Ratio |\n|---|---|---|{rule}\n",
        servers.join(" | ")
    )
}

pub struct Row<'a> {
    pub scenario: &'a str,
    pub label: &'a str,
    pub higher_is_better: bool,
    /// For each server, Shardwell first, its figure in each round.
    pub values: Vec<Vec<f64>>,
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

fn three_digits(value: f64) -> String {
    let (scaled, suffix) = match value {
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&bound| scaled < bound && scaled != 0.0);
    format!("{scaled:.*}{suffix}", decimals.count())
}

impl Row<'_> {
    /// Shardwell's figure over the better peer's: the median of the rounds' ratios.
    fn ratio(&self) -> f64 {
        let sign = if self.higher_is_better { 1.0 } else { -1.0 };
        let merit = |values: &[f64]| sign * median(values);
        let best = self.values[1..].iter().max_by(|a, b| merit(a).total_cmp(&merit(b)));
        let rounds = self.values[0].iter().zip(best.expect("there is a peer"));
        let ratio = |(ours, theirs): (&f64, &f64)| if ours == theirs { 1.0 } else { ours / theirs };
        median(&rounds.map(ratio).collect::<Vec<_>>())
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let better = if self.higher_is_better { "higher" } else { "lower" };
        write!(f, "| {} | {} | {better} |", self.scenario, self.label)?;
        for values in &self.values {
            write!(f, " {}", three_digits(median(values)))?;
            if values.len() > 1 {
                let bound = |pick| three_digits(values.iter().copied().fold(f64::NAN, pick));
                write!(f, " ({}-{})", bound(f64::min as fn(_, _) -> _), bound(f64::max))?;
            }
            f.write_str(" |")?;
        }
        let ratio = format!("{:.2}", self.ratio());
        let is_loss = ratio != "1.00" && (self.ratio() < 1.0) == self.higher_is_better;
        let bold = if is_loss { "**" } else { "" };
        writeln!(f, " {bold}{ratio}x{bold} |")
    }
}

/// Each result row in `markdown`: its name, and how many times better than the peer Shardwell is.
pub fn advantages(markdown: &str) -> Vec<(String, f64)> {
    let row = |line: &str| {
        let cells: Vec<_> = line.trim().trim_matches('|').split('|').map(str::trim).collect();
        let [scenario, label, better, .., ratio] = cells[..] else { return None };
        let ratio: f64 = ratio.trim_matches('*').strip_suffix('x')?.parse().ok()?;
        let advantage = match better {
            "higher" => ratio,
            "lower" => ratio.recip(),
            _ => return None,
        };
        Some((format!("{}: {label}", scenario.trim_matches('`')), advantage))
    };
    markdown.lines().filter_map(row).collect()
}

#[test]
fn the_ratio_is_to_the_better_peer_round_by_round() {
    let values = vec![vec![1e6, 4e6, 3e6], vec![5e5, 1e6, 3e6], vec![2e4, 2e4, 2e4]];
    let row = Row { scenario: "get", label: "ops", higher_is_better: true, values };
    let text = "| get | ops | higher | 3.00M (1.00M-4.00M) | 1.00M (500k-3.00M) \
        | 20.0k (20.0k-20.0k) | 2.00x |\n";
    assert_eq!(row.to_string(), text);

    let row = Row { higher_is_better: false, values: vec![vec![0.5], vec![9.0], vec![2.0]], ..row };
    assert_eq!(row.to_string(), "| get | ops | lower | 0.500 | 9.00 | 2.00 | 0.25x |\n");
    let loss = Row { values: vec![vec![3.0], vec![2.0]], ..row };
    assert_eq!(loss.to_string(), "| get | ops | lower | 3.00 | 2.00 | **1.50x** |\n");
    let table = format!("{}{text}{row}", header(&["a", "b", "c"]));
    assert_eq!(advantages(&table), [("get: ops".into(), 2.0), ("get: ops".into(), 4.0)]);
}
