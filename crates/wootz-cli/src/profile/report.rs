//! A profile as a table or as JSON. Both have the same rows, in the same order.

use std::{cmp::Reverse, collections::HashMap, num::NonZeroUsize, time::Duration};

use serde_json::{Value, json};
use wootz_kernel::Scheduled;

use super::{View, limits::Limits, probe::Total};
use crate::{
    feed::Feed,
    terminal::printable,
    text::{duration, milliseconds},
};

const NODES_SHOWN: usize = 3;

pub struct Report<'a> {
    pub feed: &'a Feed<'a>,
    pub target: &'a str,
    pub threads: NonZeroUsize,
    pub limits: Limits,
    pub runs: usize,
    pub run: Duration,
    pub unprobed: Option<Duration>,
    pub rows: Vec<Row<'a>>,
}

/// One place in the schedule, or all those that share a symbol.
pub struct Row<'a> {
    first: &'a Scheduled,
    positions: Vec<usize>,
    nodes: Vec<&'a str>,
    total: Total,
}

/// Leaves out what never ran.
pub fn rows<'a>(schedule: &'a [Scheduled], totals: &[Total], view: View) -> Vec<Row<'a>> {
    let (mut rows, mut row_of) = (Vec::new(), HashMap::new());
    for (position, (launch, &total)) in schedule.iter().zip(totals).enumerate().filter(|(_, it)| it.1.launches > 0) {
        let number =
            if view == View::Symbol { *row_of.entry(&launch.symbol).or_insert(rows.len()) } else { rows.len() };
        if number == rows.len() {
            rows.push(Row { first: launch, positions: Vec::new(), nodes: Vec::new(), total: Total::default() });
        }
        rows[number].positions.push(position);
        rows[number].nodes.extend(launch.nodes.iter().map(String::as_str));
        rows[number].total.add(total);
    }
    if view != View::Order {
        rows.sort_by_key(|row| Reverse(row.total.time));
    }
    rows
}

impl Row<'_> {
    fn result(&self) -> &str {
        self.first.stages.last().map_or("", |(_, ty)| ty)
    }
}

impl Report<'_> {
    fn sum(&self) -> Total {
        self.rows.iter().map(|row| row.total).sum()
    }

    pub fn json(&self) -> Value {
        let sum = self.sum();
        let kernel = |row: &Row| {
            json!({
                "symbol": row.first.symbol,
                "positions": row.positions,
                "nodes": row.nodes,
                "result": row.result(),
                "launches": row.total.launches,
                "ms": milliseconds(row.total.time),
                "share": share(row.total, sum),
                "operations": row.total.operations as u64,
                "bytes": row.total.bytes as u64,
                "gflops": row.total.gflops(),
                "gb_per_s": row.total.gb_per_s(),
            })
        };
        json!({
            "inputs": self.feed.json(),
            "made_up": self.feed.made_up.is_some(),
            "target": self.target,
            "threads": self.threads.get(),
            "limits": {"gflops": self.limits.gflops, "gb_per_s": self.limits.gb_per_s},
            "runs": self.runs,
            "run_ms": milliseconds(self.run),
            "unprobed_ms": self.unprobed.map(milliseconds),
            "kernels_ms": milliseconds(sum.time),
            "kernels": self.rows.iter().map(kernel).collect::<Vec<_>>(),
        })
    }

    pub fn table(&self) -> String {
        let (sum, Limits { gflops, gb_per_s }, mut head) = (self.sum(), &self.limits, self.feed.table());
        head.row("threads", self.threads.to_string());
        head.row("limits", format!("{gflops:.1} GFLOP/s as {}, {gb_per_s:.1} GB/s from memory", self.target));
        let unprobed = self.unprobed.map_or(String::new(), |time| format!("; {} without probes", duration(time)));
        head.row("run", format!("{} (median of {}){unprobed}", duration(self.run), self.runs));
        head.row(
            "kernels",
            format!("{} in {} launches, {:.1} GFLOP/s", duration(sum.time), sum.launches, sum.gflops()),
        );

        let titles = ["#", "µs", "share", "launches", "GFLOP/s", "limit", "GB/s", "limit", "symbol", "result", "nodes"];
        let cells = |row: &Row| {
            let Row { total, nodes, .. } = row;
            let (shown, hidden) = nodes.split_at(nodes.len().min(NODES_SHOWN));
            let more = if hidden.is_empty() { String::new() } else { format!(" and {} more", hidden.len()) };
            [
                row.positions[0].to_string(),
                format!("{:.1}", total.time.as_secs_f64() * 1e6),
                format!("{:.1}%", 100.0 * share(*total, sum)),
                total.launches.to_string(),
                format!("{:.1}", total.gflops()),
                format!("{:.0}%", 100.0 * total.gflops() / gflops),
                format!("{:.1}", total.gb_per_s()),
                format!("{:.0}%", 100.0 * total.gb_per_s() / gb_per_s),
                row.first.symbol.clone(),
                printable(row.result()),
                printable(&shown.join(", ")) + &more,
            ]
        };
        let lines: Vec<_> = [titles.map(String::from)].into_iter().chain(self.rows.iter().map(cells)).collect();
        format!("{}\n{}", String::from(head), align(&lines, 8))
    }
}

fn share(part: Total, whole: Total) -> f64 {
    part.time.as_nanos() as f64 / whole.time.as_nanos().max(1) as f64
}

/// Sets the first `numbers` columns to the right, and the others to the left.
fn align<const N: usize>(lines: &[[String; N]], numbers: usize) -> String {
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |cells: &[String; N]| {
        let padded = cells.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            let gap = " ".repeat(width - cell.chars().count());
            if column < numbers { gap + cell } else { format!("{cell}{gap}") }
        });
        format!("{}\n", padded.collect::<Vec<_>>().join("  ").trim_end())
    };
    lines.iter().map(line).collect()
}
