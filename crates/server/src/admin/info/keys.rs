//! The sections of INFO that describe each database's keys.

use shardwell_engine::Executor;

use super::Section;
use crate::admin::Server;

pub fn counts(_: &Server, db: &mut Executor, out: &mut Section) {
    for (index, stats) in db.databases_in_use() {
        let (keys, expires, ttl) = (stats.keys, stats.expires, stats.average_ttl_ms);
        let timed = stats.sizes.hashes_with_timed_fields();
        let mut line = format!("keys={keys},expires={expires},avg_ttl={ttl},subexpiry={timed}");
        // Valkey's name for it. Exporters, which ask for all sections, drop a line of five parts.
        if out.is_named && timed > 0 {
            line += &format!(",keys_with_volatile_items={timed}");
        }
        out.field(format_args!("db{index}"), line);
    }
}

pub fn sizes(_: &Server, db: &mut Executor, out: &mut Section) {
    let bin = |(size, count): (u64, usize)| {
        let power = size.max(1).ilog(1024) as usize;
        format!("{}{}={count}", size >> (10 * power), ["", "K", "M", "G", "T", "P", "E"][power])
    };
    for (index, stats) in db.databases_in_use() {
        for (kind, bins) in stats.sizes.histograms() {
            let unit = if kind == "string" { "sizes" } else { "items" };
            let plural = if kind == "hash" { "es" } else { "s" };
            let bins: Vec<_> = bins.into_iter().map(bin).collect();
            out.field(format_args!("db{index}_distrib_{kind}{plural}_{unit}"), bins.join(","));
        }
    }
}
