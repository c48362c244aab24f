//! Splitting PTX into tokens.

use memchr::{memchr, memchr3, memmem};

/// The words and the punctuation of ASCII text, without its comments and strings. A dot starts a new word.
#[derive(Clone)]
pub(super) struct Tokens<'a> {
    text: &'a str,
    pub(super) at: usize,
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%')
}

/// Returns whether a token names a register, a variable, a function or a label.
pub(super) fn is_name(token: &str) -> bool {
    (token.bytes().next()).is_some_and(|first| is_in_word(first) && !first.is_ascii_digit())
}

/// Returns the value of an integer.
pub(super) fn integer(token: &str) -> Option<i64> {
    let digits = token.strip_suffix('U').unwrap_or(token);
    let (digits, radix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&digits[2..], 16),
        [b'0', b'b' | b'B', ..] => (&digits[2..], 2),
        [b'0', ..] => (digits, 8),
        _ => (digits, 10),
    };
    u64::from_str_radix(digits, radix)
        .ok()
        .map(u64::cast_signed)
}

impl<'a> Tokens<'a> {
    pub(super) fn new(text: &'a str, at: usize) -> Self {
        Self { text, at }
    }

    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    /// Takes the next token if it passes a test.
    pub(super) fn next_if(&mut self, test: impl FnOnce(&str) -> bool) -> Option<&'a str> {
        self.skip_gaps();
        let before = self.at;
        let token = self.next().filter(|token| test(token));
        if token.is_none() {
            self.at = before;
        }
        token
    }

    pub(super) fn eat(&mut self, wanted: &str) -> bool {
        self.next_if(|token| token == wanted).is_some()
    }

    pub(super) fn skip_past(&mut self, end: &str) {
        self.find(|&token| token == end);
    }

    /// Goes to the end of a block whose opening brace has been taken. Most of a module is only read by this.
    pub(super) fn skip_block(&mut self) {
        let mut depth = 1usize;
        while depth > 0 {
            self.at += memchr3(b'{', b'}', b'/', self.rest()).unwrap_or(self.rest().len());
            match self.next() {
                Some("{") => depth += 1,
                Some("}") => depth -= 1,
                Some(_) => {}
                None => return,
            }
        }
    }

    fn skip_gaps(&mut self) {
        loop {
            let rest = self.rest();
            let len = match rest {
                [byte, ..] if *byte <= b' ' => Some(1),
                [b'/', b'/', ..] | [b'#', ..] => memchr(b'\n', rest),
                [b'/', b'*', inside @ ..] => memmem::find(inside, b"*/").map(|len| len + 4),
                [b'"', inside @ ..] => memchr(b'"', inside).map(|len| len + 2),
                _ => return,
            };
            self.at += len.unwrap_or(rest.len());
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        self.skip_gaps();
        let (start, &first) = (self.at, self.rest().first()?);
        self.at += 1;
        if first == b'.' || is_in_word(first) {
            loop {
                match self.rest() {
                    [byte, ..] if is_in_word(*byte) => self.at += 1,
                    [b':', b':', ..] => self.at += 2,
                    _ => break,
                }
            }
        }
        self.text.get(start..self.at)
    }
}
