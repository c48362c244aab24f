//! `cargo xtask chart`: the benchmarks' JSON as a bar chart and a Markdown table.

mod layouts;

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The other contenders: key, label, and a colour that shows on white and on black.
const OTHERS: [(&str, &str, &str); 3] = [
    ("driver", "Driver", "#3987e5"),
    ("cudarc", "cudarc", "#1baf7a"),
    ("torch", "PyTorch", "#d97a28"),
];

/// The contenders that have no column: key, and what a target or a note calls it.
const EXTRAS: [(&str, &str); 10] = [
    ("one_stream", "one stream"),
    ("driver_3d", "the driver's 3D call"),
    ("driver_nodes", "the driver with allocation nodes"),
    ("flat", "a flat copy"),
    ("compiled", "`torch.compile`"),
    ("unchecked", "unchecked indexing"),
    ("packed", "packing on the CPU"),
    ("tenths", "a tenth at a time"),
    ("copying", "copying to a new buffer"),
    ("copying_pooled", "with its memory idle in the pool, that"),
];

/// The colour of text and lines, which has the same contrast with white as with a dark page.
const INK: &str = "#767d86";

/// The width of the chart, and the left and right ends of its axis.
const WIDTH: (f64, f64, f64) = (780.0, 150.0, 710.0);

/// The height of a bar with its gap.
const BAR: f64 = 14.0;

/// Draws the benchmarks' JSON as an SVG chart, and prints it as a Markdown table.
#[derive(clap::Args)]
pub struct Args {
    /// What `bench --json` wrote.
    results: PathBuf,
    /// The chart to write [default: RESULTS with the extension svg]. If `layouts` ran, its chart goes
    /// beside it, with -layouts added to the name.
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

/// One case.
struct Row<'a> {
    /// Its name.
    name: &'a str,
    /// Our nanoseconds.
    ours: f64,
    /// Every contender's.
    times: &'a Value,
    /// Its entries in the JSON's `targets`.
    targets: Vec<&'a Value>,
}

impl Row<'_> {
    /// Returns the nanoseconds of `who`, if it ran.
    fn time(&self, who: &str) -> Option<f64> {
        self.times[who].as_f64().filter(|&time| time > 0.0)
    }

    /// Returns the colour of each other contender that ran, and its time over ours.
    fn bars(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let bar = |(key, _, colour)| Some((colour, self.time(key)? / self.ours));
        OTHERS.into_iter().filter_map(bar)
    }
}

/// Runs the task.
pub fn run(args: &Args) -> Result<()> {
    let unreadable = || format!("cannot read {}", args.results.display());
    let text = fs::read_to_string(&args.results).with_context(unreadable)?;
    let results: Value = serde_json::from_str(&text).with_context(unreadable)?;
    let rows = rows(&results)?;
    let out = args
        .out
        .clone()
        .unwrap_or_else(|| args.results.with_extension("svg"));
    let mut name = out.file_stem().unwrap_or_default().to_owned();
    name.push("-layouts.svg");
    let second = layouts::svg(&results)?.map(|svg| (out.with_file_name(name), svg));
    for (path, svg) in [(out, svg(&results, &rows)?)].into_iter().chain(second) {
        fs::write(&path, svg).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("wrote {}", path.display());
    }
    print!("{}", table(&rows));
    Ok(())
}

/// Returns the cases that did not fail, in the order in which they ran.
fn rows(results: &Value) -> Result<Vec<Row<'_>>> {
    let cases = results["cases"]
        .as_object()
        .context("the JSON has no `cases`")?;
    let targets = results["targets"].as_array().map_or(&[][..], Vec::as_slice);
    let mut rows = Vec::new();
    for (name, times) in cases
        .iter()
        .filter(|(name, _)| results["failed"][name].is_null())
    {
        let ours = times["ours"].as_f64().filter(|&time| time > 0.0);
        rows.push(Row {
            name,
            ours: ours.with_context(|| format!("the case `{name}` has no time `ours`"))?,
            times,
            targets: targets
                .iter()
                .filter(|target| target["case"] == *name)
                .collect(),
        });
    }
    ensure!(!rows.is_empty(), "the JSON holds no finished case");
    rows.sort_by_key(|row| targets.iter().position(|target| target["case"] == row.name));
    Ok(rows)
}

/// Returns the Markdown table. A ratio is the other's time over ours.
fn table(rows: &[Row]) -> String {
    let labels = OTHERS.map(|other| other.1).join(" | ");
    let mut table =
        format!("| Case | cuda-safe | {labels} | Target |\n|---|--:|--:|--:|--:|---|\n");
    for row in rows {
        let others = OTHERS.map(|(key, ..)| {
            let cell = |time| format!("{} ({}×)", duration(time), digits(time / row.ours));
            row.time(key).map(cell).unwrap_or_default()
        });
        let extra = |(key, label): (&str, &str)| {
            let note = |time| {
                format!(
                    "{label} takes {} ({}×)",
                    duration(time),
                    digits(time / row.ours)
                )
            };
            row.time(key).map(note)
        };
        let target = |target: &&Value| {
            let is_it = |key: &str| target["against"] == key;
            let column = OTHERS.iter().find(|other| is_it(other.0));
            let against = (column.map(|other| other.1.to_owned())).or_else(|| {
                EXTRAS
                    .into_iter()
                    .find(|other| is_it(other.0))
                    .and_then(extra)
            });
            let verdict = match target["met"].as_bool() {
                Some(true) => "met",
                Some(false) => "**missed**",
                None => "not measured",
            };
            let goal = target["target"].as_str().unwrap_or_default();
            let against = against.map(|label| format!("{label}: "));
            format!("{}{goal}, {verdict}", against.unwrap_or_default())
        };
        let mut notes: Vec<_> = row.targets.iter().map(target).collect();
        let is_untold =
            |other: &(&str, &str)| row.targets.iter().all(|it| it["against"] != other.0);
        notes.extend(EXTRAS.into_iter().filter(is_untold).filter_map(extra));
        let (ours, others, notes) = (duration(row.ours), others.join(" | "), notes.join("; "));
        table += &format!("| `{}` | {ours} | {others} | {notes} |\n", row.name);
    }
    table
}

/// Returns the chart: bars that grow from 1× on a logarithmic axis.
fn svg(results: &Value, rows: &[Row]) -> Result<String> {
    let (_, left, right) = WIDTH;
    let ratios = || rows.iter().flat_map(Row::bars).map(|bar| bar.1);
    // The room on the left is for the labels of bars below 1×.
    let (low, high) = (
        ratios().fold(1.0, f64::min) / 1.6,
        ratios().fold(2.0, f64::max),
    );
    let x = |ratio: f64| left + (right - left) * (ratio / low).ln() / (high / low).ln();

    let (top, mut bars) = (84.0, String::new());
    let mut y = top + 6.0;
    for row in rows.iter().filter(|row| row.bars().count() > 0) {
        let middle = y + BAR * row.bars().count() as f64 / 2.0;
        text(&mut bars, (left - 10.0, middle + 3.0), "end", 13, row.name)?;
        for (colour, ratio) in row.bars() {
            let (start, end) = (x(ratio.min(1.0)), x(ratio.max(1.0)));
            rect(&mut bars, (start, y), (end - start).max(2.0), colour)?;
            let (at, anchor) = if ratio < 1.0 {
                (start - 5.0, "end")
            } else {
                (end + 6.0, "start")
            };
            text(
                &mut bars,
                (at, y + 10.0),
                anchor,
                12,
                &format!("{}×", digits(ratio)),
            )?;
            y += BAR;
        }
        y += 10.0;
    }

    let height = y + 26.0;
    let title = "How many times faster cuda-safe is";
    let mut svg = begin(
        results,
        height,
        title,
        "The other's time over ours, on a logarithmic scale.",
    )?;
    for (index, (_, label, colour)) in OTHERS.into_iter().enumerate() {
        let at = left + 130.0 * index as f64;
        rect(&mut svg, (at, 58.0), 12.0, colour)?;
        text(
            &mut svg,
            (at + 18.0, 68.0),
            "start",
            12,
            &format!("against {label}"),
        )?;
    }
    for tick in [0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0] {
        if (low..=high).contains(&tick) {
            rule(
                &mut svg,
                x(tick),
                (top, y),
                tick == 1.0,
                &format!("{tick}×"),
            )?;
        }
    }
    Ok(svg + &bars + "</svg>\n")
}

/// Returns the start of a chart, with its title and what it was measured on.
fn begin(results: &Value, height: f64, title: &str, scale: &str) -> Result<String> {
    let width = WIDTH.0;
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" fill="{INK}">"#
    ) + "\n";
    let [gpu, driver] = ["gpu", "driver"].map(|key| results[key].as_str().unwrap_or("unknown"));
    text(&mut svg, (10.0, 22.0), "start", 16, title)?;
    text(
        &mut svg,
        (10.0, 42.0),
        "start",
        12,
        &format!("{gpu}, CUDA {driver} driver. {scale}"),
    )?;
    Ok(svg)
}

/// Adds an upright line, with a label below it.
fn rule(
    svg: &mut String,
    x: f64,
    (top, bottom): (f64, f64),
    is_strong: bool,
    label: &str,
) -> Result<()> {
    let opacity = if is_strong { 1.0 } else { 0.25 };
    writeln!(
        svg,
        r#"<line x1="{x:.1}" y1="{top}" x2="{x:.1}" y2="{bottom}" stroke="{INK}" stroke-opacity="{opacity}"/>"#
    )?;
    text(svg, (x, bottom + 16.0), "middle", 12, label)
}

/// Adds a label.
fn text(svg: &mut String, (x, y): (f64, f64), anchor: &str, size: u32, words: &str) -> Result<()> {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    Ok(writeln!(
        svg,
        r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" font-size="{size}">{words}</text>"#
    )?)
}

/// Adds a bar.
fn rect(svg: &mut String, (x, y): (f64, f64), width: f64, colour: &str) -> Result<()> {
    let height = BAR - 2.0;
    Ok(writeln!(
        svg,
        r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height}" fill="{colour}"/>"#
    )?)
}

/// Prints about three significant digits.
fn digits(value: f64) -> String {
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$}")
}

/// Prints nanoseconds in a fitting unit.
fn duration(nanoseconds: f64) -> String {
    match nanoseconds {
        ..1e6 => format!("{} µs", digits(nanoseconds / 1e3)),
        _ => format!("{} ms", digits(nanoseconds / 1e6)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{rows, svg, table};

    #[test]
    fn ratios_and_misses_are_shown_and_failed_cases_are_not() {
        let results = json!({
            "gpu": "A & B",
            "cases": {"pack_x": {"ours": 1e4, "driver": 4.5e4, "torch": 9e3}, "broken": {"ours": 1}},
            "failed": {"broken": "the result is wrong"},
            "targets": [{"case": "pack_x", "against": "driver", "target": "12× faster", "met": false}],
        });
        let rows = rows(&results).unwrap();
        let line = "| `pack_x` | 10.0 µs | 45.0 µs (4.50×) |  | 9.00 µs (0.90×) | Driver: 12× faster, **missed** |";
        assert_eq!(table(&rows).lines().skip(2).collect::<Vec<_>>(), [line]);
        let svg = svg(&results, &rows).unwrap();
        assert!(
            [">4.50×<", ">0.90×<", "A &amp; B"]
                .iter()
                .all(|part| svg.contains(part))
        );
    }

    #[test]
    fn a_target_against_the_driver_with_allocation_nodes_has_that_time() {
        let results = json!({
            "cases": {"graph_update": {"ours": 1e6, "driver": 5e5, "driver_nodes": 2e6}},
            "targets": [{"case": "graph_update", "against": "driver_nodes", "target": "as fast", "met": true}],
        });
        let note = "| the driver with allocation nodes takes 2.00 ms (2.00×): as fast, met |\n";
        assert!(table(&rows(&results).unwrap()).ends_with(note));
    }
}
