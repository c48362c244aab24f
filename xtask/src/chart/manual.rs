//! Puts a run's figures into the manual.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{File, charts, gpu, read, tables};
use crate::workspace::{items, root};

/// The stored results: of a whole run, and of `layouts` on another GPU.
const STORED: [&str; 2] = ["docs/performance.json", "docs/performance-layouts.json"];

/// The README shows this picture, which `demo` draws on a GPU, once it has been stored.
const TIMELINE: &str = "docs/timeline.svg";

/// The pages with figures, each of which stands between `<!-- figures: NAME -->` and [`END`].
const PAGES: [&str; 3] = ["README.md", "docs/performance.md", "tests/bench/README.md"];
const END: &str = "<!-- end of figures -->";

/// Returns every file that has figures, as it must be for these results.
pub fn files(results: Value, other: Option<Value>) -> Result<Vec<File>> {
    let stored = STORED.map(|name| root().join(name));
    let other = match other {
        None if stored[1].exists() => Some(read(&stored[1])?),
        other => other,
    };
    let mut runs = Vec::from_iter([results].into_iter().chain(other));
    for results in &runs {
        let gpu = gpu(results);
        ensure!(
            results["small"] != true && !gpu.contains("Simulated"),
            "the manual takes only a full-sized run on a real GPU"
        );
        ensure!(
            items(&results["layouts"]).next().is_some(),
            "the run on the {gpu} has no `layouts`"
        );
    }
    if let [first, other] = &mut runs[..] {
        ensure!(
            gpu(first) != gpu(other),
            "both runs are from the {}; give another GPU's with --layouts, or delete {}",
            gpu(first),
            STORED[1]
        );
        *other =
            json!({"gpu": other["gpu"], "driver": other["driver"], "layouts": other["layouts"]});
    }

    let mut files = charts(&runs, stored[0].with_extension("svg"))?;
    files.extend(
        stored
            .into_iter()
            .zip(runs.iter().map(|results| format!("{results:#}\n"))),
    );
    let mut tables = tables(&runs);
    let picture =
        format!("![The streams of the halo example on a GPU, with their waits]({TIMELINE})\n");
    tables.push((
        "timeline",
        String::from_iter(root().join(TIMELINE).exists().then_some(picture)),
    ));
    for name in PAGES {
        let page = fs::read_to_string(root().join(name))?;
        files.push((root().join(name), fill(&page, &tables).context(name)?));
    }
    Ok(files)
}

/// Replaces what stands between each pair of markers.
fn fill(page: &str, tables: &[(&str, String)]) -> Result<String> {
    let mut parts = page.split("<!-- figures: ");
    let mut filled = String::from_iter(parts.next());
    for part in parts {
        let name = part.split(' ').next().unwrap_or_default();
        let table = tables.iter().find(|table| table.0 == name);
        let (_, table) = table.with_context(|| format!("there are no figures `{name}`"))?;
        let (_, rest) = part
            .split_once(END)
            .with_context(|| format!("the figures `{name}` have no `{END}`"))?;
        filled += &format!("<!-- figures: {name} -->\n\n{table}\n{END}{rest}");
    }
    Ok(filled)
}

#[cfg(test)]
mod tests {
    use super::super::cases::without_a_row;
    use super::*;

    fn stored() -> Value {
        read(&root().join(STORED[0])).unwrap()
    }

    #[test]
    fn the_manual_has_every_stored_figure_and_no_other() {
        let files = files(stored(), None).unwrap();
        for (path, text) in &files {
            let is_current = fs::read_to_string(path).unwrap().lines().eq(text.lines());
            assert!(
                is_current,
                "{}: run `cargo xtask chart {} --manual`",
                path.display(),
                STORED[0]
            );
        }
        for (name, _) in tables(&[stored()]) {
            let marker = format!("<!-- figures: {name} -->");
            assert!(
                files.iter().any(|file| file.1.contains(&marker)),
                "no page has {marker}"
            );
        }
        assert_eq!(without_a_row(&stored()), [""; 0]);
    }

    #[test]
    fn the_manual_refuses_a_simulated_run_a_small_one_and_one_gpu_twice() {
        for (key, value) in [("gpu", json!("Simulated GPU")), ("small", json!(true))] {
            let mut results = stored();
            results[key] = value;
            assert!(
                files(results, None)
                    .unwrap_err()
                    .to_string()
                    .contains("real GPU")
            );
        }
        assert!(
            files(stored(), Some(stored()))
                .unwrap_err()
                .to_string()
                .contains("both runs")
        );
    }
}
