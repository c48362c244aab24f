//! Reads the signatures of the driver functions, and writes the `extern "C"` side of each.

use std::fs;

use crate::{Result, version};

const OPENING: &str = "\npub(super) fn cu";

pub struct Function {
    pub name: String,
    /// The first release that exports it, from a last doc line such as `/// Since 12.8.`
    pub since: u32,
    module: String,
    /// The types of the C parameters.
    parameters: Vec<String>,
}

pub fn scan(folder: &str) -> Result<Vec<Function>> {
    let mut functions = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let module = path.file_stem().unwrap_or_default().to_string_lossy();
        let text = fs::read_to_string(&path)?;
        for (at, _) in text.match_indices(OPENING) {
            let (name, rest) = text[at + OPENING.len()..].split_once('(').ok_or("no `(`")?;
            let (list, _) = rest.split_once(") -> Outcome").ok_or("no `Outcome`")?;
            let above = text[..at].lines().last().unwrap_or_default();
            let since = above.strip_prefix("/// Since ");
            let parameters = list.split(',').filter_map(|each| each.split_once(": "));
            functions.push(Function {
                name: format!("cu{name}"),
                since: since.map_or(Ok(0), |release| version(release.trim_end_matches('.')))?,
                module: module.to_string(),
                parameters: parameters.skip(1).map(|(_, ty)| ty.trim().into()).collect(),
            });
        }
    }
    functions.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(functions)
}

/// Writes the lists of names and of first releases, an entry point for each function, and the lookup of one by its index.
pub fn exports(functions: &[Function]) -> String {
    let names: Vec<_> = functions.iter().map(|function| &function.name).collect();
    let mut code = format!("pub(crate) const NAMES: &[&str] = &{names:?};\n");
    let since: Vec<_> = functions.iter().map(|function| function.since).collect();
    code += &format!("pub(crate) const SINCE: &[u32] = &{since:?};\n");
    let mut arms = String::new();
    for (index, function) in functions.iter().enumerate() {
        code += &entry_point(index, function);
        arms += &format!("{index} => {} as *const (),\n", function.name);
    }
    code + &format!(
        "pub(crate) fn address(index: usize) -> *const () {{ match index {{\n{arms}_ => std::ptr::null(),\n}} }}\n"
    )
}

fn entry_point(index: usize, function: &Function) -> String {
    let Function { name, module, .. } = function;
    let (mut parameters, mut arguments) = (String::new(), String::new());
    for (at, ty) in function.parameters.iter().enumerate() {
        if ty.starts_with("Out<") || ty.starts_with('&') {
            parameters += &format!("a{at}: Option<{ty}>, ");
            arguments += &format!(", required(a{at})?");
        } else {
            parameters += &format!("a{at}: {ty}, ");
            arguments += &format!(", a{at}");
        }
    }
    let verbs = ["Close", "Destroy", "Free", "Unload", "Unregister"];
    let gives_back = if name.contains("CtxRelease") {
        "GivesBack::Retain(a0)"
    } else if verbs.iter().any(|verb| name.contains(verb)) {
        "GivesBack::Object(a0)"
    } else {
        "GivesBack::Nothing"
    };
    let body = match arguments.is_empty() {
        true => format!("super::{module}::{name}"),
        false => format!("|call| super::{module}::{name}(call{arguments})"),
    };
    format!(
        "extern \"C\" fn {name}({parameters}) -> CUresult {{\n    \
         enter({index}, {gives_back}, {body})\n}}\n"
    )
}
