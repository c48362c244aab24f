//! The chart of the case `layouts`: a dot for each permutation, in a band for each size of element.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use serde_json::Value;

use super::{OTHERS, WIDTH, begin, rect, rule, text};

/// The key, the label and the colour of each contender.
const CONTENDERS: [(&str, &str, &str); 2] = [("ours", "cuda-safe", OTHERS[0].2), OTHERS[2]];

/// The height of one contender's dots, and of a band with its gap.
const STRIP: f64 = 20.0;
const BAND: f64 = 2.0 * STRIP + 16.0;

/// The right end of the axis.
const FASTEST: f64 = 1.05;

/// Returns the chart, if the results have such points.
pub fn svg(results: &Value) -> Result<Option<String>> {
    let mut bands = BTreeMap::<u64, Vec<&Value>>::new();
    for point in results["layouts"].as_array().into_iter().flatten() {
        bands
            .entry(point["element"].as_u64().unwrap_or(0))
            .or_default()
            .push(point);
    }
    if bands.is_empty() {
        return Ok(None);
    }
    let ((_, left, right), top) = (WIDTH, 84.0);
    let bottom = top + BAND * bands.len() as f64;
    let x = |share: f64| left + (right - left) * share.min(FASTEST) / FASTEST;
    let title = "The speed of permutations, as a share of a flat copy's";
    let mut svg = begin(results, bottom + 26.0, title, "Each dot is one layout.")?;
    for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
        rule(
            &mut svg,
            x(share),
            (top, bottom),
            share == 1.0,
            &share.to_string(),
        )?;
    }
    for (row, (key, label, colour)) in CONTENDERS.into_iter().enumerate() {
        let at = left + 130.0 * row as f64;
        rect(&mut svg, (at, 58.0), 12.0, colour)?;
        text(&mut svg, (at + 18.0, 68.0), "start", 12, label)?;
        for (band, points) in bands.values().enumerate() {
            for (index, point) in points.iter().enumerate() {
                let Some((flat, time)) = point["flat"].as_f64().zip(point[key].as_f64()) else {
                    continue;
                };
                // Spread out, so that few dots hide each other.
                let y = top
                    + 8.0
                    + BAND * band as f64
                    + STRIP * (row as f64 + (index as f64 * 0.618).fract() * 0.8);
                writeln!(
                    svg,
                    r#"<circle cx="{:.1}" cy="{y:.1}" r="3" fill="{colour}" fill-opacity="0.7"/>"#,
                    x(flat / time)
                )?;
            }
        }
    }
    for (band, size) in bands.keys().enumerate() {
        let y = top + BAND * (band as f64 + 0.5) + 3.0;
        text(
            &mut svg,
            (left - 10.0, y),
            "end",
            13,
            &format!("{size}-byte elements"),
        )?;
    }
    Ok(Some(svg + "</svg>\n"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn each_time_is_a_dot_and_results_without_layouts_have_no_chart() {
        let points = [
            json!({"element": 1, "ours": 2.0, "flat": 1.0, "torch": 8.0}),
            json!({"element": 4, "ours": 1.0, "flat": 1.0}),
        ];
        let svg = super::svg(&json!({"layouts": points})).unwrap().unwrap();
        assert_eq!(
            (
                svg.matches("<circle").count(),
                svg.matches("-byte elements").count()
            ),
            (3, 2)
        );
        assert_eq!(super::svg(&json!({"cases": {}})).unwrap(), None);
    }
}
