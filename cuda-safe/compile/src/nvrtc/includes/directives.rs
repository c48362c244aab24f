//! Finding the files that a C++ text names. Pure.
//!
//! Conditions are not evaluated, so the result is everything that the text might include. Wherever the
//! preprocessor might read the text in another way, the result says so.

use super::kernels::Kernels;
use super::lexer::{Lexer, Spliced};
use std::collections::HashSet;
use std::ops::Range;

/// What an `#include` or a `__has_include` names.
pub(super) struct Named {
    pub(super) name: String,
    pub(super) is_quoted: bool,
    pub(super) is_test: bool,
    /// Where the name is, with its quotes or angle brackets. For a test, this starts at the keyword.
    pub(super) place: Range<usize>,
}

/// What the names of a text leave open. Each includes the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Doubt {
    #[default]
    None,
    /// The compiled code may depend on more than the named files.
    Result,
    /// It includes a file that only the compiler can find, as when a macro gives the name.
    Includes,
}

#[derive(Default)]
pub(super) struct Scan {
    pub(super) named: Vec<Named>,
    pub(super) doubt: Doubt,
    /// The strings in its macros, which an `#include` of a macro may take as names.
    pub(super) macro_strings: Vec<String>,
    /// Its words that are a part of `TEST_NEXT`.
    pub(super) pieces: HashSet<Vec<u8>>,
    /// The `extern "C"` kernels that it seems to have.
    pub(super) kernels: Vec<String>,
}

const TEST: &[u8] = b"__has_include";
const TEST_NEXT: &[u8] = b"__has_include_next";

/// Returns whether macros could paste a `__has_include` together from these words.
pub(super) fn can_paste_a_test(pieces: &HashSet<&[u8]>) -> bool {
    let mut ends = vec![0];
    for end in 1..=TEST_NEXT.len() {
        if ends
            .iter()
            .any(|&start| pieces.contains(&TEST_NEXT[start..end]))
        {
            ends.push(end);
        }
    }
    ends.contains(&TEST.len()) || ends.contains(&TEST_NEXT.len())
}

/// What came before a token on its line.
#[derive(Default)]
struct Line<'a> {
    tokens: usize,
    has_hash: bool,
    /// The word after the hash.
    directive: &'a [u8],
    last_two: [&'a [u8]; 2],
    /// Whether a macro's arguments may have begun.
    has_call: bool,
}

impl<'a> Line<'a> {
    fn add(&mut self, token: &'a [u8]) {
        let last = self.last_two[1];
        match (self.tokens, token) {
            (_, b"\n") => return *self = Self::default(),
            (0, b"#" | b"%:") => self.has_hash = true,
            (1, _) if self.has_hash => self.directive = token,
            (3.., b"(") if last != b"defined" => self.has_call |= Lexer::is_word(&last[0]),
            _ => {}
        }
        (self.tokens, self.last_two) = (self.tokens + 1, [last, token]);
    }

    /// Returns whether the next word is a macro's name that is not expanded.
    fn only_names(&self) -> bool {
        let is_about_a_macro = self.directive.ends_with(b"def") || self.directive == b"define";
        (self.tokens == 2 && is_about_a_macro)
            || matches!(self.last_two, [_, b"defined"] | [b"defined", b"("])
    }
}

pub(super) fn scan(text: &[u8]) -> Scan {
    let spliced = Spliced::new(text);
    let (mut lexer, mut line, mut scan) = (Lexer::new(&spliced), Line::default(), Scan::default());
    let mut kernels = Kernels::default();
    while let Some(token) = lexer.token() {
        let (start, is_directive) = (lexer.at - token.len(), line.has_hash && line.tokens == 1);
        // NVIDIA's headers have a macro for the test.
        let is_test = token.starts_with(TEST) || token.ends_with(b"_HAS_INCLUDE");
        let doubt = match token {
            b"include" if is_directive => match named(&mut lexer, &spliced, None) {
                Some(named) => {
                    scan.named.push(named);
                    Doubt::None
                }
                None => Doubt::Includes,
            },
            b"include_next" | b"import" | b"embed" if is_directive => Doubt::Includes,
            _ if is_test && line.only_names() => Doubt::None,
            _ if is_test => {
                let has_name = token != TEST_NEXT && lexer.take(b'(');
                let found = has_name
                    .then(|| named(&mut lexer, &spliced, Some(start)))
                    .flatten();
                // Within a macro, the name may be expanded, or be looked for beside another file.
                let is_plain = token == TEST
                    && matches!(line.directive, b"if" | b"elif")
                    && (found.as_ref()).is_some_and(|found| found.is_quoted || !line.has_call);
                scan.named.extend(found);
                if is_plain { Doubt::None } else { Doubt::Result }
            }
            b"__has_embed" | b"__DATE__" | b"__TIME__" | b"__TIMESTAMP__" => Doubt::Result,
            [b'"', string @ .., b'"'] if line.directive == b"define" => {
                scan.macro_strings.extend(String::from_utf8(string.into()));
                Doubt::None
            }
            _ => {
                // Outside directives, single letters are the names of variables.
                let may_be_pasted =
                    token.len() < TEST_NEXT.len() && (line.has_hash || token.len() > 1);
                if may_be_pasted
                    && !is_directive
                    && TEST_NEXT.windows(token.len()).any(|part| part == token)
                {
                    scan.pieces.insert(token.into());
                }
                Doubt::None
            }
        };
        scan.doubt = scan.doubt.max(doubt);
        if !line.has_hash {
            kernels.add(token);
        }
        line.add(token);
    }
    scan.kernels = kernels.names;
    if lexer.is_unsure {
        scan.doubt = scan.doubt.max(Doubt::Result);
    }
    scan
}

/// Takes a name in quotes or angle brackets. `test` is where a `__has_include` before it starts.
fn named(lexer: &mut Lexer<'_>, spliced: &Spliced<'_>, test: Option<usize>) -> Option<Named> {
    let spelled = lexer.header_name()?;
    let start = test.unwrap_or(lexer.at - spelled.len());
    Some(Named {
        name: String::from_utf8(spelled[1..spelled.len() - 1].into()).ok()?,
        is_quoted: spelled[0] == b'"',
        is_test: test.is_some(),
        place: spliced.original(start..lexer.at),
    })
}

#[cfg(test)]
mod tests {
    use super::{Doubt, can_paste_a_test, scan};
    use proptest::prelude::*;

    fn places(text: &str) -> Vec<&str> {
        let named = scan(text.as_bytes()).named.into_iter();
        named.map(|named| &text[named.place]).collect()
    }

    fn doubt(text: &str) -> Doubt {
        scan(text.as_bytes()).doubt
    }

    #[test]
    fn a_directive_is_found_however_it_is_spaced_and_spliced() {
        let text = "#include<a//b>\r\n /* c\n *\\\n/ # /**/ inc\\\nlude \\\r\n \"b\\\n.h\" // c\n\
                    #if defined(__has_include) && __has_include (<c>)\n%:include <d>\n\
                    #if 0\ndon't\n#endif\nint n = 1'0, m = '\"'; auto s = \"'/*\";\n#\n#include \"e\"";
        let expected = [
            "<a//b>",
            "\"b\\\n.h\"",
            "__has_include (<c>",
            "<d>",
            "\"e\"",
        ];
        assert_eq!((places(text), doubt(text)), (expected.into(), Doubt::None));
        assert_eq!(scan(text.as_bytes()).named[1].name, "b.h");
    }

    #[test]
    fn comments_and_strings_include_nothing() {
        let text = "// \\\n#include <a>\n/\\\n*\n#include <b>\n*/ R\"x(\n)\"\n#include <c>\n)x\"\n\
                    \"\\\n#include <d>\"\n#define S(include) #include <e>\n#include <f>";
        assert_eq!(places(text), ["<f>"]);
    }

    #[test]
    fn what_is_not_followed_is_in_doubt() {
        for text in ["#include NAME", "#include_next <a>", "#include <a"] {
            assert_eq!(doubt(text), Doubt::Includes, "{text}");
        }
        for text in [
            "#if __has_include(NAME)",
            "#if __has_include_next(<a>)",
            "#define HAS __has_include",
            "#define HAS __has_include(\"a\")",
            "#if SAME(__has_include(<a>))",
            "#if _CCCL_HAS_INCLUDE(<a>)",
            "??=include <a>",
            "1'0/*'\n#include <a>\n*/",
            "R\"(\n#include <a>\n)\"",
            "R\"()\\\n\"",
            "auto built = __TIME__;",
        ] {
            assert_eq!(doubt(text), Doubt::Result, "{text}");
        }
        let portable =
            "#ifndef __has_include\n#define __has_include(x) 0\n#endif\n/*\n#include <a>\n*/";
        assert_eq!(doubt(portable), Doubt::None);
    }

    #[test]
    fn a_test_may_be_pasted_only_if_all_its_pieces_are_there() {
        let can_paste = |text: &str| {
            let pieces = scan(text.as_bytes()).pieces;
            can_paste_a_test(&pieces.iter().map(Vec::as_slice).collect())
        };
        assert!(can_paste("#if CAT(__has_, include)(<a>)"));
        assert!(can_paste("#define TEST _ ## _h ## as_include"));
        assert!(!can_paste(
            "#include <a>\n#define NAME(a) a ## _ ## has\nint h, s, i, n, c, l, u, d, e;"
        ));
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn any_text_gives_whole_names(text in r#"(#include|__has_include|R|[ \n\\/*"'<>()1])*"#) {
            for place in places(&text) {
                prop_assert!(place.starts_with(['"', '<', '_']) && place.ends_with(['"', '>']));
            }
        }
    }
}
