//! Splitting C++ into tokens, as far as it takes to find its directives. Pure.
//!
//! No byte is looked at more than a few times.

use memchr::memmem;
use std::borrow::Cow;
use std::ops::Range;

/// A text in which each line that ends in a backslash is joined to the next.
pub(super) struct Spliced<'a> {
    text: Cow<'a, [u8]>,
    /// The place of each joint, and the bytes that were removed up to there.
    joints: Vec<(usize, usize)>,
}

impl<'a> Spliced<'a> {
    pub(super) fn new(original: &'a [u8]) -> Self {
        let (mut text, mut joints, mut copied) = (Vec::new(), Vec::new(), 0);
        for at in memchr::memchr_iter(b'\\', original) {
            let len = match original[at + 1..] {
                [b'\n', ..] => 2,
                [b'\r', b'\n', ..] => 3,
                _ => continue,
            };
            text.extend(&original[copied..at]);
            copied = at + len;
            joints.push((text.len(), copied - text.len()));
        }
        let text = match copied {
            0 => original.into(),
            _ => [&text, &original[copied..]].concat().into(),
        };
        Self { text, joints }
    }

    /// Returns where some of its bytes were before.
    pub(super) fn original(&self, place: Range<usize>) -> Range<usize> {
        let before = |at: usize| {
            let earlier = self.joints.partition_point(|&(joint, _)| joint <= at);
            at + self.joints[..earlier]
                .last()
                .map_or(0, |&(_, removed)| removed)
        };
        before(place.start)..before(place.end - 1) + 1
    }
}

pub(super) struct Lexer<'a> {
    spliced: &'a Spliced<'a>,
    pub(super) at: usize,
    starts_line: bool,
    /// Whether the compiler might find a directive that we do not.
    ///
    /// Literals differ between dialects, and in `#error` and `#if 0`. That matters only where it changes
    /// what is a comment or a string on later lines.
    pub(super) is_unsure: bool,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(spliced: &'a Spliced<'a>) -> Self {
        // Trigraphs count before C++17.
        let has = |odd| memmem::find(&spliced.text, odd).is_some();
        Self {
            spliced,
            at: 0,
            starts_line: true,
            is_unsure: [&b"??="[..], b"??/", b"\0"].into_iter().any(has),
        }
    }

    pub(super) fn is_word(byte: &u8) -> bool {
        byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii()
    }

    fn rest(&self) -> &'a [u8] {
        self.spliced.text.get(self.at..).unwrap_or_default()
    }

    fn rest_of_line(&self) -> &'a [u8] {
        let rest = self.rest();
        &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())]
    }

    /// Skips the rest of a comment or a raw string. `is_sure` tells whether it has surely begun.
    fn skip_past(&mut self, end: &[u8], is_sure: bool) {
        let rest = self.rest();
        let len = memmem::find(rest, end).map_or(rest.len(), |offset| offset + end.len());
        self.at += len;
        if !is_sure && rest[..len].contains(&b'\n') {
            let lines = &rest[..len + self.rest_of_line().len()];
            let has = |part| memmem::find(lines, part).is_some();
            self.is_unsure |= has(b"include") || (end != b"*/" && has(b"/*"));
        }
    }

    /// Skips blanks and comments.
    fn skip_gap(&mut self) {
        loop {
            match self.rest() {
                [b' ' | b'\t' | b'\r' | b'\x0b' | b'\x0c', ..] => self.at += 1,
                [b'/', b'*', ..] => {
                    self.at += 2;
                    self.skip_past(b"*/", self.starts_line);
                }
                [b'/', b'/', ..] => self.at += self.rest_of_line().len(),
                _ => return,
            }
        }
    }

    /// Returns a word, a literal, the digraph of a hash, or one other byte.
    pub(super) fn token(&mut self) -> Option<&'a [u8]> {
        self.skip_gap();
        let (start, rest) = (self.at, self.rest());
        let first = *rest.first()?;
        self.at += 1;
        self.starts_line = first == b'\n';
        if Self::is_word(&first) {
            // A number may have separators, as in 1'000.
            let continues =
                |byte| Self::is_word(byte) || (*byte == b'\'' && first.is_ascii_digit());
            self.at += self
                .rest()
                .iter()
                .take_while(|&byte| continues(byte))
                .count();
            if let b"R" | b"LR" | b"uR" | b"UR" | b"u8R" = &rest[..self.at - start] {
                self.skip_raw_string();
            }
        } else if let b'"' | b'\'' = first {
            self.skip_literal(first);
        } else if rest.starts_with(b"%:") {
            self.at += 1;
        }
        rest.get(..self.at - start)
    }

    /// One that is not closed, as in the prose of an `#if 0`, ends with its line.
    fn skip_literal(&mut self, quote: u8) {
        loop {
            match *self.rest() {
                [] | [b'\n', ..] => return,
                [b'\\', escaped, ..] if escaped != b'\n' => self.at += 2,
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
            let start = self.at;
            self.skip_past(&[b")", &rest[..len], b"\""].concat(), false);
            // Its lines are not joined, so it may end later.
            self.is_unsure |= self.spliced.original(start..self.at).len() != self.at - start;
        }
    }

    /// Takes the next token if it is `wanted`.
    pub(super) fn take(&mut self, wanted: u8) -> bool {
        self.skip_gap();
        let matches = self.rest().first() == Some(&wanted);
        self.at += usize::from(matches);
        matches
    }

    /// Takes a name with its quotes or angle brackets. One that is not closed takes its line.
    pub(super) fn header_name(&mut self) -> Option<&'a [u8]> {
        self.skip_gap();
        let rest = self.rest();
        let close = match rest.first()? {
            b'"' => b'"',
            b'<' => b'>',
            _ => return None,
        };
        let end = memchr::memchr2(close, b'\n', &rest[1..]).map_or(rest.len(), |len| len + 1);
        let name = rest.get(..=end).filter(|name| name[end] == close);
        self.at += name.map_or(end, <[u8]>::len);
        name
    }
}
