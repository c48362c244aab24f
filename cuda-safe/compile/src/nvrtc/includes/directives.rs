//! Finding the files that a C++ text names. Pure.
//!
//! Conditions are not evaluated, so the result is everything that the text might include.

use std::ops::Range;

/// An `#include`, or a `__has_include`.
#[derive(Debug, PartialEq)]
pub(super) enum Directive {
    /// The place of the name, with its quotes or angle brackets.
    Named(Range<usize>),
    /// Only the compiler can tell what is included, as when a macro gives the name.
    Computed,
    /// The same for a `__has_include`, which by itself includes nothing.
    ComputedTest,
}

pub(super) fn find(text: &[u8]) -> Vec<Directive> {
    let (mut lexer, mut found) = (Lexer { text, at: 0 }, Vec::new());
    let mut starts_line = true;
    while let Some(token) = lexer.token() {
        if starts_line && (token == b"#" || (token == b"%" && lexer.take(b":"))) {
            if lexer.take(b"include") {
                found.extend(lexer.name());
            } else if lexer.take(b"include_next") || lexer.is_at_split_include() {
                found.push(Directive::Computed);
            }
        } else if token == b"__has_include" && lexer.take(b"(") {
            found.extend(lexer.name().map(|name| match name {
                Directive::Computed => Directive::ComputedTest,
                named => named,
            }));
        } else if token == b"__has_include_next" {
            found.push(Directive::ComputedTest);
        }
        starts_line = token == b"\n";
    }
    found
}

#[derive(Clone, Copy)]
struct Lexer<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Lexer<'a> {
    fn rest(&self) -> &'a [u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn skip_past(&mut self, end: &[u8]) {
        self.at = memchr::memmem::find(self.rest(), end)
            .map_or(self.text.len(), |offset| self.at + offset + end.len());
    }

    /// Skips blanks, comments and escaped line ends.
    fn skip_gap(&mut self) {
        loop {
            match self.rest() {
                [b' ' | b'\t' | b'\r' | b'\x0b' | b'\x0c', ..] => self.at += 1,
                [b'\\', b'\n', ..] => self.at += 2,
                [b'\\', b'\r', b'\n', ..] => self.at += 3,
                [b'/', b'*', ..] => {
                    self.at += 2;
                    self.skip_past(b"*/");
                }
                rest @ [b'/', b'/', ..] => {
                    let is_escaped = |line: &[u8]| line.ends_with(b"\\") || line.ends_with(b"\\\r");
                    let end =
                        memchr::memchr_iter(b'\n', rest).find(|&end| !is_escaped(&rest[..end]));
                    self.at += end.unwrap_or(rest.len());
                }
                _ => return,
            }
        }
    }

    /// Returns a word, a literal or one other byte.
    fn token(&mut self) -> Option<&'a [u8]> {
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        self.skip_gap();
        let (start, first) = (self.at, *self.rest().first()?);
        self.at += 1;
        if is_word(&first) {
            // A number may have separators, as in 1'000.
            let continues = |byte| is_word(byte) || (*byte == b'\'' && first.is_ascii_digit());
            self.at += self
                .rest()
                .iter()
                .take_while(|&byte| continues(byte))
                .count();
            if let b"R" | b"LR" | b"uR" | b"UR" | b"u8R" = &self.text[start..self.at] {
                self.skip_raw_string();
            }
        } else if let b'"' | b'\'' = first {
            self.skip_literal(first);
        }
        self.text.get(start..self.at)
    }

    /// One that is not closed, as in the prose of an `#if 0`, ends with its line.
    fn skip_literal(&mut self, quote: u8) {
        loop {
            match *self.rest() {
                [] | [b'\n', ..] => return,
                [b'\\', b'\r', b'\n', ..] => self.at += 3,
                [b'\\', _, ..] => self.at += 2,
                [byte, ..] => {
                    self.at += 1;
                    if byte == quote {
                        return;
                    }
                }
            }
        }
    }

    fn skip_raw_string(&mut self) {
        if let [b'"', rest @ ..] = self.rest()
            && let Some(len) = rest.iter().take(17).position(|&byte| byte == b'(')
        {
            self.skip_past(&[b")", &rest[..len], b"\""].concat());
        }
    }

    /// Takes the next token if it is `wanted`.
    fn take(&mut self, wanted: &[u8]) -> bool {
        let mut ahead = *self;
        let matches = ahead.token() == Some(wanted);
        if matches {
            *self = ahead;
        }
        matches
    }

    /// Returns whether the next word may be `include` with an escaped line end in it.
    fn is_at_split_include(mut self) -> bool {
        (self.token()).is_some_and(|start| b"include_next".starts_with(start))
            && self.rest().starts_with(b"\\")
    }

    fn name(&mut self) -> Option<Directive> {
        self.skip_gap();
        let (close, rest) = match self.rest() {
            [b'"', rest @ ..] => (b'"', rest),
            [b'<', rest @ ..] => (b'>', rest),
            [] | [b'\n', ..] => return None,
            _ => return Some(Directive::Computed),
        };
        let len = memchr::memchr2(close, b'\n', rest).filter(|&end| rest[end] == close);
        let Some(len) = len else {
            return Some(Directive::Computed);
        };
        let start = self.at;
        self.at += len + 2;
        Some(Directive::Named(start..self.at))
    }
}

#[cfg(test)]
mod tests {
    use super::{Directive, find};
    use proptest::prelude::*;

    fn names(text: &str) -> Vec<&str> {
        let name = |directive| match directive {
            Directive::Named(place) => &text[place],
            Directive::Computed | Directive::ComputedTest => "?",
        };
        find(text.as_bytes()).into_iter().map(name).collect()
    }

    #[test]
    fn a_directive_is_found_however_it_is_spaced() {
        let text = "#include<a//b>\r\n /* c\n */ # /**/ include \\\r\n \"b\" // c\n\
                    #if defined(__has_include) && __has_include (<c>)\n#include NAME\n\
                    #if 0\ndon't\n#endif\nint n = 1'0, m = '\"'; auto s = \"'/*\";\n#\n#include \"d\"";
        assert_eq!(names(text), ["<a//b>", "\"b\"", "<c>", "?", "\"d\""]);
    }

    #[test]
    fn what_is_not_followed_is_reported() {
        let text = "%:include <a>\n#include_next <b>\n#inc\\\nlude <c>\n#if __has_include(NAME)\n#if\\\n 0";
        assert_eq!(names(text), ["<a>", "?", "?", "?"]);
    }

    #[test]
    fn comments_and_strings_include_nothing() {
        let text = "// \\\n#include <a>\n/*\n#include <b>\n*/ R\"x(\n)\"\n#include <c>\n)x\"\n\
                    \"\\\n#include <d>\"\n#define S(include) #include <e>\n#include <f>";
        assert_eq!(names(text), ["<f>"]);
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn any_text_gives_whole_names(text in r#"(#include|__has_include|R|[ \n\\/*"'<>()1])*"#) {
            for name in names(&text) {
                prop_assert!(name == "?" || (name.len() >= 2 && name.ends_with(['"', '>'])));
            }
        }
    }
}
