//! The parts of the C library's headers that make sense in a kernel. NVRTC has none of them. Pure.

/// Each header's name in C and in C++, and its text. Both names declare `std::` too.
const HEADERS: [(&str, &str, &str); 11] = [
    ("assert.h", "cassert", ""),
    ("float.h", "cfloat", include_str!("standard/float.h")),
    ("inttypes.h", "cinttypes", "#include <cuda_safe/stdint.h>"),
    ("limits.h", "climits", include_str!("standard/limits.h")),
    ("math.h", "cmath", include_str!("standard/math.h")),
    ("stdbool.h", "cstdbool", ""),
    ("stddef.h", "cstddef", include_str!("standard/stddef.h")),
    ("stdint.h", "cstdint", include_str!("standard/stdint.h")),
    ("stdio.h", "cstdio", include_str!("standard/stdio.h")),
    ("stdlib.h", "cstdlib", include_str!("standard/stdlib.h")),
    ("string.h", "cstring", include_str!("standard/string.h")),
];

/// Returns each name that a program may use.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    HEADERS.iter().flat_map(|&(c, cpp, _)| [c, cpp])
}

/// Returns the name under which a standard header's text always is, and which hides no file.
pub(super) fn own_name_of(name: &str) -> Option<String> {
    let header = HEADERS
        .iter()
        .find(|&&(c, cpp, _)| name == c || name == cpp);
    header.map(|(c, ..)| own_name(c))
}

fn own_name(name: &str) -> String {
    format!("cuda_safe/{name}")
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
