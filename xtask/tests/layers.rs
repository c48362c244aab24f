//! The library's modules are those of `docs/architecture.md` and import only downwards, and its front page names every item.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// Modules that only tests and rustdoc have.
const OUTSIDE: [&str; 3] = ["guide", "lib", "properties"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_gap = |letter: char| !letter.is_alphanumeric() && letter != '_';
    text.split(is_gap).filter(|word| !word.is_empty())
}

/// The files of a module.
fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(all) => all.flat_map(|it| sources(&it.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The module of each public name.
fn public_names(lib: &str) -> BTreeMap<&str, &str> {
    let mut names = BTreeMap::new();
    for rest in lib.split("\npub use ").skip(1) {
        let path = rest.split_once(';').unwrap().0;
        let module = words(path).next().unwrap();
        let listed = path.split_once("::").or(path.split_once(" as "));
        names.extend(words(listed.map_or(path, |it| it.1)).map(|name| (name, module)));
    }
    names
}

/// The modules and public names that follow `crate::`, outside comments, macros and tests.
fn imports(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.lines().filter(|it| !it.trim_start().starts_with("//"));
    let code = Vec::from_iter(lines).join("\n").replace("$crate", "");
    let code = code
        .replace("#[cfg(doc)]\nuse crate", "")
        .replace("in crate", "");
    let named = |rest: &str| match rest.strip_prefix('{') {
        Some(list) => Vec::from_iter(words(list.split_once('}').unwrap().0).map(String::from)),
        None => Vec::from_iter(words(rest).next().map(String::from)),
    };
    code.split("crate::").skip(1).flat_map(named).collect()
}

#[test]
fn each_module_is_in_the_table_and_imports_only_from_the_rows_below() {
    let (page, lib) = (read("docs/architecture.md"), read("cuda-safe/src/lib.rs"));
    let table = page.split_once("| Modules |").unwrap().1.lines().skip(2);
    let mut rows = BTreeMap::new();
    for (row, line) in table.take_while(|it| it.starts_with('|')).enumerate() {
        rows.extend(words(line.split('|').nth(1).unwrap()).map(|module| (module, row)));
    }
    let (names, mut modules, mut upward) = (public_names(&lib), Vec::new(), Vec::new());
    for entry in fs::read_dir(root().join("cuda-safe/src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if OUTSIDE.contains(&module) {
            continue;
        }
        modules.push(module.to_owned());
        for file in sources(&path) {
            for name in imports(&read(&file)) {
                let other = names.get(&*name).copied().unwrap_or(&name);
                let is_above = |row| Some(row) <= rows.get(module);
                if other != module && rows.get(other).is_some_and(is_above) {
                    upward.push(format!("{} imports {name}", file.display()));
                }
            }
        }
    }
    modules.sort();
    assert_eq!(modules, Vec::from_iter(rows.into_keys()));
    assert_eq!(upward, [""; 0]);
}

#[test]
fn the_front_page_names_every_public_item() {
    let lib = read("cuda-safe/src/lib.rs");
    let page = Vec::from_iter(lib.lines().filter(|line| line.starts_with("//! |"))).join("\n");
    let names = public_names(&lib).into_keys();
    let missing = Vec::from_iter(names.filter(|name| !page.contains(&format!("`{name}`"))));
    assert_eq!(missing, [""; 0]);
}
