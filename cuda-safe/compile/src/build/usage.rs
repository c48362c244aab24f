//! Finding the kernels that need more than their parameters can promise. Pure.

use crate::code::words;
use std::collections::{HashMap, HashSet};

/// Returns the functions and kernels of some PTX that use shared memory, themselves or through a call.
pub(super) fn of_shared_memory(ptx: &str) -> HashSet<&str> {
    reaching(ptx, &[".shared"])
}

/// Likewise for textures and surfaces.
pub(super) fn of_images(ptx: &str) -> HashSet<&str> {
    reaching(ptx, &["tex", "tld4", "txq", "suld", "sust", "sured", "suq"])
}

/// `threadIdx.y`, `blockIdx.y` and `blockIdx.z`, which decide how a shape is laid over a kernel's threads.
const INDICES: [&str; 3] = ["%tid.y", "%ctaid.y", "%ctaid.z"];

/// Likewise for one of the [`INDICES`].
pub(super) fn of_index<const WHICH: usize>(ptx: &str) -> HashSet<&str> {
    reaching(ptx, &[INDICES[WHICH]])
}

/// Returns the functions that have one of these words, those that name such a function, and so on.
fn reaching<'a>(ptx: &'a str, wanted: &[&'a str]) -> HashSet<&'a str> {
    /// A call through a pointer has one of these, and may reach any function.
    const INDIRECT: [&str; 2] = [".callprototype", ".calltargets"];
    let (mut users, mut functions) = (HashMap::<&str, Vec<&str>>::new(), HashSet::new());
    for (kind, text) in definitions(ptx) {
        // The results of a function come before its name.
        let results = text
            .trim_start()
            .strip_prefix('(')
            .and_then(|rest| rest.split_once(')'));
        let mut body = words(results.map_or(text, |(_, rest)| rest));
        let Some(name) = body.next() else { continue };
        functions.extend((kind == ".func").then_some(name));
        // Each of these is two words.
        let indices = INDICES.into_iter().filter(|index| text.contains(index));
        for word in HashSet::<&str>::from_iter(body.chain(indices)) {
            users.entry(word).or_default().push(name);
        }
    }
    let (mut found, mut next) = (HashSet::new(), wanted.to_vec());
    next.extend(variables_in(ptx, wanted));
    while let Some(word) = next.pop() {
        next.extend(
            users
                .remove(word)
                .into_iter()
                .flatten()
                .filter(|&user| found.insert(user)),
        );
        if functions.remove(word) {
            next.extend(INDIRECT);
        }
    }
    found
}

/// Returns each `.entry` and `.func` that has a body, with the text from there to the end of that.
fn definitions(ptx: &str) -> Vec<(&str, &str)> {
    let (mut all, mut open, mut depth, mut end) = (Vec::new(), None, 0usize, 0);
    for line in ptx.split_inclusive('\n') {
        let code = line
            .split("//")
            .next()
            .and_then(|code| code.split('"').next())
            .unwrap_or(line);
        if let Some(kind) =
            words(code).find(|word| depth == 0 && matches!(*word, ".entry" | ".func"))
        {
            open = code.find(kind).map(|at| (kind, end + at + kind.len()));
        }
        end += line.len();
        depth = (depth + code.matches('{').count()).saturating_sub(code.matches('}').count());
        if depth == 0 && code.contains(['}', ';']) {
            let definition = open.take().filter(|_| code.contains('}'));
            all.extend(definition.map(|(kind, start)| (kind, &ptx[start..end])));
        }
    }
    all
}

/// Returns the variables that are declared in one of these spaces. A kernel can name one without naming its space.
fn variables_in<'a>(ptx: &'a str, spaces: &[&str]) -> impl Iterator<Item = &'a str> {
    let declarations = ptx
        .lines()
        .filter(|line| line.trim_start().starts_with('.'));
    let declarations = declarations.filter(|line| words(line).any(|word| spaces.contains(&word)));
    declarations.filter_map(|line| {
        words(line)
            .find(|word| word.starts_with(|first: char| first != '.' && !first.is_ascii_digit()))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn shared_memory_is_found_through_calls_pointers_and_variables() {
        let ptx = ".extern .shared .align 16 .b8 tile[];
            .func (.param .b32 out) later(.param .b32 a);
            .entry plain() { ld.global.u32 %r, [%rd]; // ld.shared\n}
            .section .debug_info { .b64 tile }
            .entry calls() { { // .entry\n}\n call.uni (r), later, (a);\n}
            .entry points() { p: .callprototype ()_ (); call %rd, (), p;\n}
            .entry names() { { mov.u64 %rd, tile; }\n}
            .func (.param .b32 out) later(.param .b32 a) { st.shared::cta.u32 [%r], 0;\n}";
        let mut found = Vec::from_iter(super::of_shared_memory(ptx));
        found.sort_unstable();
        assert_eq!(found, ["calls", "later", "names", "points"]);
    }
}
