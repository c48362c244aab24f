//! `cargo xtask chart`: the benchmarks' JSON as charts and Markdown tables. Each ratio is our time over the other's.

mod cases;
mod draw;
mod layouts;
mod manual;
mod rows;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Draws the benchmarks' JSON as SVG charts, and prints it as Markdown tables.
#[derive(clap::Args)]
pub struct Args {
    /// What `bench --json` wrote.
    results: PathBuf,
    /// What `bench --only layouts --json` wrote on another GPU, to show beside them.
    #[arg(long, value_name = "FILE")]
    layouts: Option<PathBuf>,
    /// The chart to write [default: RESULTS with the extension svg]. If `layouts` ran, its chart goes
    /// beside it, with -layouts added to the name.
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Stores the results in `docs`, and rewrites the manual's charts and tables from them. Without
    /// --layouts, the other GPU's stored results stay.
    #[arg(long, conflicts_with = "out")]
    manual: bool,
}

/// A file's path and its text.
type File = (PathBuf, String);

/// Runs the task.
pub fn run(args: &Args) -> Result<()> {
    let results = read(&args.results)?;
    let other = args.layouts.as_deref().map(read).transpose()?;
    let unknown = cases::without_a_row(&results).join(", ");
    if !unknown.is_empty() {
        eprintln!("xtask/src/chart/rows.rs has no row for: {unknown}");
    }
    let files = if args.manual {
        manual::files(results, other)?
    } else {
        let runs = Vec::from_iter([results].into_iter().chain(other));
        let out = args.out.clone();
        let charts = charts(&runs, out.unwrap_or(args.results.with_extension("svg")))?;
        for (_, table) in tables(&runs).iter().filter(|it| !it.1.is_empty()) {
            println!("{table}");
        }
        charts
    };
    for (path, text) in files {
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("wrote {}", path.display());
    }
    Ok(())
}

/// Reads the results of a run.
fn read(path: &Path) -> Result<Value> {
    let unreadable = || format!("cannot read {}", path.display());
    let text = fs::read_to_string(path).with_context(unreadable)?;
    serde_json::from_str(&text).with_context(unreadable)
}

/// Returns the chart `out` of the first run's cases, and beside it one of all runs' layouts if they have any.
fn charts(runs: &[Value], out: PathBuf) -> Result<Vec<File>> {
    ensure!(
        cases::finished(&runs[0]).next().is_some(),
        "the JSON holds no finished case"
    );
    let mut name = out.file_stem().unwrap_or_default().to_owned();
    name.push("-layouts.svg");
    let second = layouts::svg(runs)?.map(|svg| (out.with_file_name(name), svg));
    Ok(Vec::from_iter(
        [(out, cases::svg(&runs[0])?)].into_iter().chain(second),
    ))
}

/// Returns each piece of Markdown that has figures, by its name. One is empty if the runs have none of its figures.
fn tables(runs: &[Value]) -> Vec<(&'static str, String)> {
    let results = &runs[0];
    let mut all = vec![
        ("machine", format!("Measured on an {}.\n", machine(results))),
        ("headlines", cases::headlines(results)),
    ];
    all.extend(
        rows::TABLES
            .iter()
            .map(|it| (it.name, cases::table(results, it))),
    );
    all.extend([
        ("layouts", layouts::table(runs)),
        ("targets", cases::targets(results)),
    ]);
    all
}

/// Names the GPU of a run.
fn gpu(results: &Value) -> &str {
    results["gpu"].as_str().unwrap_or("unknown GPU")
}

/// Names its driver too.
fn machine(results: &Value) -> String {
    let driver = results["driver"].as_str().unwrap_or("?");
    format!("{} with a CUDA {driver} driver", gpu(results))
}

/// Lays a table out, whose first `words` columns are text and whose others are figures. Empty columns are left out.
fn markdown(head: &[&str], words: usize, rows: &[Vec<String>]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let is_used = |&column: &usize| rows.iter().any(|row| !row[column].is_empty());
    let columns = Vec::from_iter((0..head.len()).filter(is_used));
    let line = |cell: &dyn Fn(usize) -> String| {
        String::from_iter(columns.iter().map(|&it| cell(it))) + "|\n"
    };
    let mut table = line(&|column| format!("| {} ", head[column]));
    table += &line(&|column| if column < words { "|---" } else { "|--:" }.to_owned());
    for row in rows {
        table += &line(&|column| format!("| {} ", row[column]));
    }
    table
}

/// Prints a ratio with two decimals, or two digits if it is small.
fn ratio(value: f64) -> String {
    let decimals = 2 + usize::from(value < 0.0995) + usize::from(value < 0.00995);
    format!("{value:.decimals$}")
}

/// Prints nanoseconds in a fitting unit, with about three digits.
fn duration(nanoseconds: f64) -> String {
    let (value, unit) = match nanoseconds {
        ..1e6 => (nanoseconds / 1e3, "µs"),
        _ => (nanoseconds / 1e6, "ms"),
    };
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$} {unit}")
}
