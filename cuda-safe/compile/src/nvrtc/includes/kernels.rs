//! Guessing which `extern "C"` kernels a C++ text has. Pure.

use super::lexer::Lexer;

/// Follows a text's tokens. A wrong guess costs time, and nothing else.
#[derive(Default)]
pub(super) struct Kernels<'a> {
    pub(super) names: Vec<String>,
    last: &'a [u8],
    /// For each open brace, whether it is that of an `extern "C"`.
    braces: Vec<bool>,
    /// What the declaration has had so far.
    is_c: bool,
    is_kernel: bool,
}

impl<'a> Kernels<'a> {
    pub(super) fn add(&mut self, token: &'a [u8]) {
        match token {
            b"\n" => return,
            b"\"C\"" => self.is_c = true,
            b"__global__" => self.is_kernel = true,
            b"{" => self.braces.push(self.last == b"\"C\""),
            b"}" => drop(self.braces.pop()),
            // Attributes, such as `__launch_bounds__`, may come before the name.
            b"(" if self.is_kernel && !self.last.ends_with(b"__") => {
                let is_name = self.last.iter().all(Lexer::is_word)
                    && self
                        .last
                        .first()
                        .is_some_and(|first| !first.is_ascii_digit());
                if is_name && (self.is_c || self.braces.last() == Some(&true)) {
                    self.names.extend(String::from_utf8(self.last.into()));
                }
                self.is_kernel &= !is_name;
            }
            _ => {}
        }
        if let b"{" | b"}" | b";" = token {
            (self.is_c, self.is_kernel) = (false, false);
        }
        self.last = token;
    }
}
