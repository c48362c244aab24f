//! The parts of the C library's headers that make sense in a kernel. NVRTC has none of them.

use super::directive_for;
use crate::{Error, Result};
use std::collections::HashSet;
use std::fs;
use tempfile::TempDir;

/// Each header's name in C and in C++, and its text. Both names declare `std::` too. The last is
/// no standard header, but is found like one.
const HEADERS: [(&str, &str, &str); 12] = [
    ("assert.h", "cassert", include_str!("standard/assert.h")),
    ("float.h", "cfloat", include_str!("standard/float.h")),
    (
        "inttypes.h",
        "cinttypes",
        include_str!("standard/inttypes.h"),
    ),
    ("limits.h", "climits", include_str!("standard/limits.h")),
    ("math.h", "cmath", include_str!("standard/math.h")),
    (
        "stdbool.h",
        "cstdbool",
        "#define __bool_true_false_are_defined 1",
    ),
    ("stddef.h", "cstddef", include_str!("standard/stddef.h")),
    ("stdint.h", "cstdint", include_str!("standard/stdint.h")),
    ("stdio.h", "cstdio", include_str!("standard/stdio.h")),
    ("stdlib.h", "cstdlib", include_str!("standard/stdlib.h")),
    ("string.h", "cstring", include_str!("standard/string.h")),
    (
        "cuda_safe.cuh",
        "cuda_safe.cuh",
        include_str!("../../../include/cuda_safe.cuh"),
    ),
];

/// Returns each name that a program may use.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let both = |&(c, cpp, _)| [c].into_iter().chain((cpp != c).then_some(cpp));
    HEADERS.iter().flat_map(both)
}

/// Returns the name under which a standard header's text always is, and which hides no file.
pub(super) fn own_name_of(name: &str) -> Option<String> {
    let header = HEADERS
        .iter()
        .find(|&&(c, cpp, _)| name == c || name == cpp);
    header.map(|(c, ..)| own_name(c))
}

fn own_name(name: &str) -> String {
    format!("__cuda_safe/{name}")
}

/// Returns each name that a program may use, with a text that leads to the header.
pub(super) fn aliases() -> impl Iterator<Item = (String, String)> {
    names().filter_map(|name| Some((name.into(), directive_for(&own_name_of(name)?))))
}

/// Writes the aliases into a new folder.
pub(super) fn write_aliases() -> Result<TempDir> {
    let written = TempDir::with_prefix("cuda-safe-").and_then(|folder| {
        aliases().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
        Ok(folder)
    });
    written.map_err(|cause| Error::Io {
        what:
            "write the standard headers into the temporary folder, as an #include of a macro needs"
                .into(),
        cause,
    })
}

/// Returns the own names of the headers that come with `cuda_runtime.h`, but for those that are `taken`.
pub(super) fn with_the_runtime(taken: &HashSet<&str>) -> impl Iterator<Item = String> {
    const NAMES: [&str; 5] = ["limits.h", "math.h", "stdint.h", "stdlib.h", "string.h"];
    let is_wanted = |c, cpp| NAMES.contains(&c) && !taken.contains(c) && !taken.contains(cpp);
    let wanted = HEADERS
        .iter()
        .filter(move |&&(c, cpp, _)| is_wanted(c, cpp));
    wanted.map(|(c, ..)| own_name(c))
}

/// Returns each header's own name and its text, in which a macro yields to an earlier one.
///
/// libcu++ defines many of the same macros in other words and without asking, so `beside_libcudacxx`
/// turns the warning about that off.
pub(super) fn texts(beside_libcudacxx: bool) -> impl Iterator<Item = (String, String)> {
    HEADERS.iter().map(move |(name, _, lines)| {
        let mut text = String::new();
        if beside_libcudacxx && lines.contains("#define") {
            text += "#pragma nv_diag_suppress 47\n";
        }
        for line in lines.lines() {
            let defined =
                (line.strip_prefix("#define ")).and_then(|rest| rest.split([' ', '(']).next());
            text += &match defined {
                Some(name) => format!("#ifndef {name}\n{line}\n#endif\n"),
                None => format!("{line}\n"),
            };
        }
        (own_name(name), text)
    })
}
