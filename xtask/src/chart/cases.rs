//! The tables and the bar chart of a run's cases.

use anyhow::Result;
use serde_json::Value;

use super::draw::{Axis, BAR, COLOURS, TOP, rect, text};
use super::rows::{CUDARC, Contender, DRIVER, HEADLINES, TABLES, TORCH, Table};
use super::{duration, machine, markdown, ratio};
use crate::workspace::items;

/// Returns the nanoseconds of `who` in a case, if that ran and did not fail.
fn time(results: &Value, case: &str, who: &str) -> Option<f64> {
    let time = results["cases"][case][who].as_f64();
    time.filter(|&time| time > 0.0 && results["failed"][case].is_null())
}

/// Returns our time over that of `who`.
fn against(results: &Value, case: &str, who: &str) -> Option<f64> {
    Some(time(results, case, "ours")? / time(results, case, who)?)
}

/// Returns the cases that have a time of ours.
pub fn finished(results: &Value) -> impl Iterator<Item = &str> {
    let all = results["cases"].as_object().into_iter().flatten();
    all.map(|it| it.0.as_str())
        .filter(|case| time(results, case, "ours").is_some())
}

/// Returns the cases that no table would show. That of the layouts has their medians and their worst.
pub fn without_a_row(results: &Value) -> Vec<&str> {
    let has_row = |case| {
        TABLES
            .iter()
            .flat_map(|it| it.rows)
            .any(|row| row.0 == case)
    };
    let is_layouts = |case: &str| {
        ["layouts", "layouts_bytes"].contains(&case) || case.starts_with("layouts_median_")
    };
    Vec::from_iter(finished(results).filter(|&case| !has_row(case) && !is_layouts(case)))
}

/// Returns one of the [`TABLES`], without the rows that have no figure.
pub fn table(results: &Value, table: &Table) -> String {
    let row = |&(case, work): &(&str, &str)| {
        let mut cells = vec![
            format!("{work} (`{case}`)"),
            duration(time(results, case, "ours")?),
        ];
        let cell = |who: &Contender| against(results, case, who.0).map(ratio).unwrap_or_default();
        cells.extend(table.against.iter().map(cell));
        Some(cells)
    };
    let others = table.against.iter().map(|who| who.1);
    let head = Vec::from_iter(["Work", "Our time"].into_iter().chain(others));
    markdown(&head, 1, &Vec::from_iter(table.rows.iter().filter_map(row)))
}

/// Returns the README's table.
pub fn headlines(results: &Value) -> String {
    let row = |&(case, who, work): &(&str, Contender, &str)| {
        Some(vec![
            work.to_owned(),
            who.1.to_owned(),
            ratio(against(results, case, who.0)?),
        ])
    };
    let head = ["Work", "Against", "Our time over theirs"];
    markdown(&head, 2, &Vec::from_iter(HEADLINES.iter().filter_map(row)))
}

/// Returns the table of the targets, in the order in which their cases ran.
pub fn targets(results: &Value) -> String {
    let row = |target: &Value| {
        let [case, who, goal] =
            ["case", "against", "target"].map(|key| target[key].as_str().unwrap_or_default());
        let verdict = match target["met"].as_bool() {
            Some(true) => "met",
            Some(false) => "**missed**",
            None => "not measured",
        };
        let times =
            ["ours", who].map(|who| time(results, case, who).map(duration).unwrap_or_default());
        let words = [
            format!("`{case}`"),
            format!("`{who}`"),
            goal.to_owned(),
            verdict.to_owned(),
        ];
        [&words[..], &times].concat()
    };
    let head = ["Case", "Against", "Target", "Result", "Our time", "Theirs"];
    markdown(
        &head,
        4,
        &Vec::from_iter(items(&results["targets"]).map(row)),
    )
}

/// Returns the chart: for each row, bars that grow from 1.
pub fn svg(results: &Value) -> Result<String> {
    let others = [DRIVER, CUDARC, TORCH];
    let bars = |case| {
        let bar =
            move |(who, colour): (Contender, _)| Some((colour, against(results, case, who.0)?));
        Vec::from_iter(others.into_iter().zip(COLOURS).filter_map(bar))
    };
    let rows = TABLES.iter().flat_map(|table| table.rows);
    let rows = Vec::from_iter(
        rows.map(|row| (row.1, bars(row.0)))
            .filter(|row| !row.1.is_empty()),
    );
    let ratios = || rows.iter().flat_map(|row| &row.1).map(|bar| bar.1);
    // The room at the ends is for the bars' labels.
    let range = (
        ratios().fold(0.5, f64::min) / 2.2,
        ratios().fold(1.0, f64::max) * 1.6,
    );
    let (axis, mut plot, mut y) = (Axis { left: 430.0, range }, String::new(), TOP + 6.0);
    for (work, bars) in &rows {
        let middle = y + BAR * bars.len() as f64 / 2.0;
        text(
            &mut plot,
            (axis.left - 10.0, middle + 3.0),
            "end",
            12,
            &work.replace('`', ""),
        )?;
        for &(colour, value) in bars {
            let (start, end) = (axis.x(value.min(1.0)), axis.x(value.max(1.0)));
            rect(&mut plot, (start, y), (end - start).max(2.0), colour)?;
            let (at, anchor) = if value < 1.0 {
                (start - 5.0, "end")
            } else {
                (end + 6.0, "start")
            };
            text(&mut plot, (at, y + 11.0), anchor, 12, &ratio(value))?;
            y += BAR;
        }
        y += 5.0;
    }
    let title = "Our time over theirs: left of 1, cuda-safe is faster";
    axis.chart(
        [title, &machine(results)],
        &others.map(|who| who.1),
        &plot,
        y,
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_ratio_is_our_time_over_theirs_and_what_has_no_figure_is_left_out() {
        let results = json!({
            "gpu": "A & B",
            "cases": {"pack_x": {"ours": 1e4, "driver": 4e4}, "interior": {"ours": 1}, "new": {"ours": 1}},
            "failed": {"interior": "the result is wrong"},
        });
        let all = String::from_iter(TABLES.iter().map(|it| table(&results, it)));
        let row = "| Packing a face of a 512³ field (`pack_x`) | 10.0 µs | 0.25 |";
        assert_eq!(
            Vec::from_iter(all.lines()),
            ["| Work | Our time | Driver |", "|---|--:|--:|", row]
        );
        assert_eq!(without_a_row(&results), ["new"]);
        let svg = svg(&results).unwrap();
        assert!(svg.contains(">0.25<") && svg.contains("A &amp; B"));
    }

    #[test]
    fn a_target_has_the_time_of_the_contender_that_it_names() {
        let results = json!({
            "cases": {"graph_update": {"ours": 1e6, "driver": 5e5, "driver_nodes": 2e6}},
            "targets": [{"case": "graph_update", "against": "driver_nodes", "target": "3× faster", "met": false}],
        });
        assert!(targets(&results).ends_with("| 3× faster | **missed** | 1.00 ms | 2.00 ms |\n"));
    }
}
