//! The table and the chart of the case `layouts`, for one or two GPUs.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::Result;
use serde_json::Value;

use super::draw::{Axis, COLOURS, TOP, text};
use super::{gpu, markdown, ratio};
use crate::workspace::items;

/// The height of one contender's dots.
const STRIP: f64 = 18.0;

/// Returns the sizes of the elements.
fn sizes(runs: &[Value]) -> BTreeSet<u64> {
    let points = runs.iter().flat_map(|results| items(&results["layouts"]));
    BTreeSet::from_iter(points.filter_map(|point| point["element"].as_u64()))
}

/// Returns the time of `who` over a flat copy's, for each permutation with elements of `size` bytes.
fn ratios(results: &Value, who: &str, size: u64) -> Vec<f64> {
    let points = items(&results["layouts"]).filter(|point| point["element"] == size);
    Vec::from_iter(points.filter_map(|point| Some(point[who].as_f64()? / point["flat"].as_f64()?)))
}

/// Names a GPU as its buyers do, such as H100.
fn model(results: &Value) -> &str {
    let name = gpu(results);
    let short = name
        .strip_prefix("NVIDIA ")
        .and_then(|rest| rest.split(' ').next());
    short
        .filter(|word| word.contains(char::is_numeric))
        .unwrap_or(name)
}

/// Returns the median and the worst ratio on each GPU, by the size of the elements.
pub fn table(runs: &[Value]) -> String {
    let row = |size: u64| {
        let mut cells = vec![size.to_string()];
        for results in runs {
            let mut all = ratios(results, "ours", size);
            all.sort_by(f64::total_cmp);
            let both = [all.get(all.len() / 2), all.last()];
            cells.extend(both.map(|it| it.copied().map(ratio).unwrap_or_default()));
        }
        cells
    };
    let columns = |results| ["Median", "Worst"].map(|which| format!("{which}, {}", model(results)));
    let columns = Vec::from_iter(runs.iter().flat_map(columns));
    let head = ["Bytes in an element"]
        .into_iter()
        .chain(columns.iter().map(String::as_str));
    markdown(
        &Vec::from_iter(head),
        1,
        &Vec::from_iter(sizes(runs).into_iter().map(row)),
    )
}

/// Returns the chart, if the runs have such points: a dot for each permutation, in a band for each size of element.
pub fn svg(runs: &[Value]) -> Result<Option<String>> {
    let sizes = sizes(runs);
    if sizes.is_empty() {
        return Ok(None);
    }
    let mut series = Vec::from_iter(runs.iter().map(|results| (results, "ours", "cuda-safe")));
    series.push((&runs[0], "torch", "PyTorch"));
    let all = || {
        series
            .iter()
            .flat_map(|it| sizes.iter().flat_map(|&size| ratios(it.0, it.1, size)))
    };
    let range = (
        all().fold(1.0, f64::min) / 1.05,
        all().fold(2.0, f64::max) * 1.05,
    );
    let (axis, mut plot, mut top) = (Axis { left: 130.0, range }, String::new(), TOP + 8.0);
    for &size in &sizes {
        let middle = top + STRIP * series.len() as f64 / 2.0;
        text(
            &mut plot,
            (axis.left - 10.0, middle),
            "end",
            13,
            &format!("{size}-byte elements"),
        )?;
        for (&(results, who, _), colour) in series.iter().zip(COLOURS) {
            for (index, value) in ratios(results, who, size).into_iter().enumerate() {
                // Spread out, so that few dots hide each other.
                let (x, y) = (
                    axis.x(value),
                    top + STRIP * (index as f64 * 0.618).fract() * 0.8,
                );
                writeln!(
                    plot,
                    r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}" fill-opacity="0.7"/>"#
                )?;
            }
            top += STRIP;
        }
        top += 16.0;
    }
    let legend = Vec::from_iter(series.iter().map(|it| format!("{}, {}", it.2, model(it.0))));
    let legend = Vec::from_iter(legend.iter().map(String::as_str));
    let titles = [
        "A permutation's time over a flat copy's",
        "Each dot is one layout.",
    ];
    axis.chart(titles, &legend, &plot, top).map(Some)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{svg, table};

    #[test]
    fn a_second_gpu_needs_only_its_layouts_and_has_columns_and_dots_of_its_own() {
        let point = |ours| json!({"element": 1, "ours": ours, "flat": 2.0, "torch": 8.0});
        let runs = [
            json!({"gpu": "NVIDIA H200", "layouts": [point(6.0), point(2.0), point(3.0)]}),
            json!({"gpu": "NVIDIA H100 80GB HBM3", "layouts": [point(2.5)]}),
        ];
        assert!(
            table(&runs).contains("| Median, H200 | Worst, H200 | Median, H100 | Worst, H100 |")
        );
        assert!(table(&runs).ends_with("| 1 | 1.50 | 3.00 | 1.25 | 1.25 |\n"));
        assert_eq!(
            svg(&runs).unwrap().unwrap().matches("<circle").count(),
            3 + 1 + 3
        );
        assert_eq!(svg(&[json!({"cases": {}})]).unwrap(), None);
    }
}
