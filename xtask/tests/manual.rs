//! The manual's links lead somewhere, and its lists are complete.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const GUIDE: &str = "cuda-safe/guide";
const RUSTDOC_LINKS: &str = "rustdoc-links.md";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

/// The files in a folder that have this extension.
fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(root().join(folder)).unwrap();
    let all = all.map(|entry| entry.unwrap().path());
    all.filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

fn guide_pages() -> Vec<PathBuf> {
    let mut pages = files(GUIDE, "md");
    pages.retain(|page| !page.ends_with(RUSTDOC_LINKS));
    pages
}

/// The guide, and the pages of `docs` that are in rustdoc with it.
fn rustdoc_pages() -> Vec<PathBuf> {
    let (module, mut pages) = (read("cuda-safe/src/guide.rs"), files("docs", "md"));
    pages.retain(|page| module.contains(&format!("/docs/{}", page.file_name().unwrap().display())));
    [guide_pages(), pages].concat()
}

/// The lines outside blocks of code.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}

/// The label and the target of each line of the form `[label]: target`.
fn definitions(page: &str) -> impl Iterator<Item = (&str, &str)> {
    prose(page).filter_map(|line| line.strip_prefix('[')?.split_once("]: "))
}

/// The targets of the links of the form `[text](target)`.
fn inline_targets(page: &str) -> impl Iterator<Item = &str> {
    let rests = prose(page).flat_map(|line| line.split("](").skip(1));
    rests.filter_map(|rest| Some(rest.split_once(')')?.0))
}

/// What follows the `#` in a link to each heading.
fn anchors(page: &str) -> impl Iterator<Item = String> {
    let headings = prose(page).filter(|line| line.starts_with('#'));
    headings.map(|line| {
        let title = line.trim_start_matches('#').trim().to_lowercase();
        let is_dropped = |c: char| !c.is_alphanumeric() && !" -_".contains(c);
        title.replace(is_dropped, "").replace(' ', "-")
    })
}

fn leads_somewhere(page: &Path, target: &str) -> bool {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let file = match file {
        "" => page.to_owned(),
        _ => page.parent().unwrap().join(file),
    };
    file.exists() && (anchor.is_empty() || anchors(&read(file)).any(|found| found == anchor))
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let others = [
        ".",
        "docs",
        "cuda-sys",
        "cuda-safe/compile",
        "cuda-safe/cudarc",
        "tests/bench",
        "tests/clients/llama",
        "tests/sim",
    ]
    .map(|folder| files(folder, "md"));
    let mut broken = Vec::new();
    for page in [guide_pages(), others.concat()].concat() {
        let text = read(&page);
        let targets = inline_targets(&text).chain(definitions(&text).map(|(_, target)| target));
        let lost =
            targets.filter(|target| !target.contains("://") && !leads_somewhere(&page, target));
        broken.extend(lost.map(|target| format!("{}: {target}", page.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_link_in_rustdoc_has_a_target_in_both_places() {
    let labels = |page: &str| Vec::from_iter(definitions(page).map(|(label, _)| label.to_owned()));
    let in_rustdoc = BTreeSet::from_iter(labels(&read(Path::new(GUIDE).join(RUSTDOC_LINKS))));
    let mut in_repository = BTreeSet::new();
    for page in rustdoc_pages() {
        let (text, name) = (read(&page), page.display());
        let inline = inline_targets(&text)
            .find(|target| !target.starts_with('#') && !target.contains("://"));
        assert_eq!(inline, None, "only one target, in {name}");
        let defined = labels(&text);
        for label in &in_rustdoc {
            let is_used = prose(&text).any(|line| line.contains(&format!("[{label}]")));
            assert_eq!(is_used, defined.contains(label), "[{label}] in {name}");
        }
        in_repository.extend(defined);
    }
    assert_eq!(in_repository, in_rustdoc);
}

#[test]
fn every_step_of_the_port_from_cudarc_is_code_that_the_tests_run() {
    let bare = |text: &str| String::from_iter(text.split_whitespace());
    let sources = [
        "tests/suites/bridge/port.rs",
        "tests/clients/cublas/src/products.rs",
    ];
    let (page, code) = (
        read("docs/from-cudarc.md"),
        bare(&sources.map(read).concat()),
    );
    let blocks = page
        .split("```")
        .filter_map(|part| part.strip_prefix("rust\n"));
    let (found, lost): (Vec<_>, Vec<_>) = blocks.partition(|block| code.contains(&bare(block)));
    assert!(lost.is_empty() && !found.is_empty(), "{lost:#?}");
}

#[test]
fn the_readme_and_the_guide_show_the_same_commands_and_the_tested_kernels() {
    let block = |page: &str, start: &str| {
        let text = read(page);
        let (_, rest) = text.split_once(start).unwrap();
        rest.split_once("```").unwrap().0.to_owned()
    };
    let commands = ["README.md", "cuda-safe/guide/README.md"].map(|page| block(page, "```sh\n"));
    assert_eq!(commands[0], commands[1]);
    for (chapter, kernel) in [("01-first-kernel", "axpy"), ("12-recipes", "sum")] {
        let shown = block(&format!("{GUIDE}/{chapter}.md"), "```cpp\n");
        assert!(
            read(format!("cuda-safe/examples/kernels/{kernel}.cu")).contains(&shown),
            "{kernel}"
        );
    }
}

#[test]
fn every_chapter_is_in_rustdoc() {
    let module = read("cuda-safe/src/guide.rs");
    for page in guide_pages() {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(module.contains(name), "guide.rs lacks {name}");
    }
}

#[test]
fn every_small_example_is_in_the_tour_and_in_the_guide() {
    let tour = read("cuda-safe/examples/tour.rs");
    let list = read(Path::new(GUIDE).join("README.md"));
    for example in files("cuda-safe/examples", "rs") {
        let name = example.file_stem().unwrap().to_str().unwrap();
        assert!(
            list.contains(&format!("| `{name}` |")),
            "the guide lacks {name}"
        );
        let is_run = name == "tour" || tour.contains(&format!("{name}::main"));
        assert!(is_run, "the tour lacks {name}");
    }
}
