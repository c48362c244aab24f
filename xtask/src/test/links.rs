//! Follows the links in the pages that rustdoc has written. It does not check those to files or headings itself.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

/// Fails if a link or a picture in the documentation under `folder` leads nowhere.
pub fn check(folder: &Path) -> Result<()> {
    let (mut paths, mut broken) = (vec![folder.to_owned()], BTreeSet::new());
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            for entry in path.read_dir()? {
                paths.push(entry?.path());
            }
        } else if path.extension().is_some_and(|it| it == "html") {
            let page = fs::read_to_string(&path)?;
            let lost = targets(own_part(&page)).filter(|target| !leads_somewhere(&path, target));
            broken.extend(lost.map(|target| format!("{}: {target}", path.display())));
        }
    }
    ensure!(broken.is_empty(), "links lead nowhere: {broken:#?}");
    Ok(())
}

/// Cuts off the documentation that was written for other crates' traits and types.
fn own_part(page: &str) -> &str {
    let others = [
        "trait-implementations",
        "synthetic-implementations",
        "deref-methods",
    ];
    let ends = others.map(|id| page.find(&format!("<h2 id=\"{id}")));
    let own = &page[..ends.into_iter().flatten().min().unwrap_or(page.len())];
    own.split_once("<main>").map_or("", |it| it.1)
}

/// The relative targets of links and pictures. A path to another crate's item gets its address only on docs.rs.
fn targets(page: &str) -> impl Iterator<Item = &str> {
    let rests = ["<a href=\"", "<img src=\""].map(|start| page.split(start).skip(1));
    let all = rests
        .into_iter()
        .flatten()
        .flat_map(|it| it.split_once('"'));
    all.map(|it| it.0).filter(|it| !it.contains(':'))
}

/// Whether `target`, on `page`, names a file and an element in it.
fn leads_somewhere(page: &Path, target: &str) -> bool {
    let (file, id) = target.split_once('#').unwrap_or((target, ""));
    let file = match file {
        "" => page.to_owned(),
        _ => page.with_file_name(file),
    };
    let Ok(text) = fs::read_to_string(&file) else {
        return false;
    };
    // A link to another crate names the item's private module, where a page leads on.
    let next = text
        .split_once("content=\"0;URL=")
        .and_then(|it| it.1.split_once('"'));
    match next {
        Some((next, _)) => leads_somewhere(&file, &format!("{next}#{id}")),
        None => id.is_empty() || text.contains(&format!(" id=\"{id}\"")),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn a_link_to_a_missing_file_heading_or_picture_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let page = r#"<main><h2 id="here"></h2><a href="a.html#here"><a href="https://example.org">
            <a href="a.html#gone"><a href="../docs/b.md"><img src="c.svg">"#;
        fs::write(dir.path().join("a.html"), page).unwrap();
        let error = super::check(dir.path()).unwrap_err().to_string();
        let lost = Vec::from_iter(
            error
                .lines()
                .flat_map(|line| Some(line.split_once("html: ")?.1)),
        );
        assert_eq!(lost, ["../docs/b.md\",", "a.html#gone\",", "c.svg\","]);
    }
}
