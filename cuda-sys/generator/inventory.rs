//! Lists the declarations in generated bindings, so that two of them can be compared.

use std::collections::{BTreeMap, BTreeSet};

/// Maps a key such as `field CUDA_MEMCPY3D_st.Depth` to that declaration's type or value.
pub struct Inventory(pub BTreeMap<String, String>);

impl Inventory {
    /// Reads text that `render` wrote.
    pub fn of(code: &str) -> Self {
        let mut owner = "";
        let entries = code.lines().filter_map(|line| {
            let line = line.trim_end().trim_end_matches([';', ',']);
            match line.strip_prefix("    ") {
                Some(member) => member_entry(owner, member),
                None => {
                    let (kind, name, definition) = item_entry(line)?;
                    owner = name;
                    Some((format!("{kind} {name}"), definition.to_owned()))
                }
            }
        });
        Self(entries.collect())
    }

    /// The facts on which source code can depend: names, and types with their aliases resolved.
    ///
    /// Values are left out, since limits and counts grow. So is padding, which releases use up.
    pub fn contract(&self) -> BTreeSet<String> {
        let entry = |(key, definition): (&String, &String)| {
            let ty = match key.split_once(' ')? {
                ("field", name) if is_padding(name) => return None,
                ("field" | "type", _) => definition,
                ("constant", _) => definition.split_once(" = ")?.0,
                ("function", _) => definition.split_once(" since")?.0,
                _ => return Some(key.clone()),
            };
            Some(format!("{key}: {}", self.resolve(ty)))
        };
        self.0.iter().filter_map(entry).collect()
    }

    fn resolve(&self, ty: &str) -> String {
        let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
        let resolve_piece = |piece: &str| {
            let word = piece.trim_end_matches(is_separator);
            match self.0.get(&format!("type {word}")) {
                Some(target) => self.resolve(target) + &piece[word.len()..],
                None => piece.to_owned(),
            }
        };
        ty.split_inclusive(is_separator)
            .map(resolve_piece)
            .collect()
    }
}

fn is_padding(field: &str) -> bool {
    let name = field
        .rsplit('.')
        .next()
        .unwrap_or(field)
        .trim_start_matches('_');
    ["reserved", "pad", "internal_padding"]
        .iter()
        .any(|start| name.starts_with(start))
}

fn item_entry(line: &str) -> Option<(&str, &str, &str)> {
    if let Some(rest) = line.strip_prefix("pub const ") {
        let (name, definition) = rest.split_once(": ")?;
        Some(("constant", name, definition))
    } else if let Some(rest) = line.strip_prefix("pub type ") {
        let (name, target) = rest.split_once(" = ")?;
        Some(("type", name, target))
    } else if let Some(rest) = line.strip_prefix("pub use self::") {
        let (target, name) = rest.split_once(" as ")?;
        Some(("type", name, target))
    } else {
        let (kind, rest) = line.strip_prefix("c_")?.split_once("!(")?;
        let rest = rest.trim_end_matches([' ', '{', ')']);
        let (attributes, name) = rest.rsplit_once(' ').unwrap_or(("", rest));
        Some((kind, name, attributes))
    }
}

fn member_entry(owner: &str, line: &str) -> Option<(String, String)> {
    if line.contains(") since(") {
        // Parameters' names are no part of a signature.
        let (name, rest) = line.split_once('(')?;
        let words = rest.split(' ').filter(|word| !word.ends_with(':'));
        Some((
            format!("function {name}"),
            format!("({}", words.collect::<Vec<_>>().join(" ")),
        ))
    } else if let Some((name, value)) = line.split_once(" = ") {
        Some((format!("value {owner}::{name}"), value.into()))
    } else {
        let (name, ty) = line.split_once(": ")?;
        Some((format!("field {owner}.{name}"), ty.into()))
    }
}
