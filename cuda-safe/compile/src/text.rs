//! Reading files of code, and their text.

#![forbid(unsafe_code)]

use crate::error::invalid;
use crate::message::brief;
use crate::{Error, Result};
use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

/// The most code of one kind that is taken. Real code is far smaller, and a wrong file is refused
/// before it fills the memory.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub(crate) bytes: u64,
    pub(crate) name: &'static str,
}

pub(crate) const TEXT: Limit = Limit {
    bytes: 256 << 20,
    name: "256 MiB for PTX and source text",
};
pub(crate) const BINARY: Limit = Limit {
    bytes: 4 << 30,
    name: "4 GiB for a cubin or a fatbin",
};

impl Limit {
    pub(crate) fn check(self, bytes: u64) -> Result<()> {
        match bytes <= self.bytes {
            true => Ok(()),
            false => Err(invalid!(
                "{bytes} bytes of code are above the limit of {}",
                self.name
            )),
        }
    }
}

/// Reads no more than it takes to see that a file is too large: it may have no end.
pub(crate) fn read(path: &Path, limit: Limit) -> Result<Vec<u8>> {
    let failed = |cause| Error::Io {
        what: format!("read {}", brief(&path.to_string_lossy())),
        cause,
    };
    let file = std::fs::File::open(path).map_err(failed)?;
    let len = file.metadata().map_err(failed)?.len();
    limit.check(len)?;
    let mut bytes = Vec::new();
    (bytes.try_reserve_exact(len as usize)).map_err(|_| Error::OutOfMemory(len as usize))?;
    (file.take(limit.bytes + 1).read_to_end(&mut bytes)).map_err(failed)?;
    limit.check(bytes.len() as u64).map(|()| bytes)
}

/// Returns a text as NVIDIA's compilers read it: with no byte-order mark, UTF-16, bare carriage return
/// or padding at the end. One that is in that form already is borrowed whole.
pub(crate) fn decode(saved: &[u8]) -> Cow<'_, [u8]> {
    // Without a mark, this encoding gives every byte back, so a Latin-1 string keeps its value.
    let (decoded, encoding, _) = encoding_rs::X_USER_DEFINED.decode(saved);
    let text = encoding.encode(&decoded).0;
    // Old editors end a file with Ctrl-Z.
    let is_padding = |byte: &&u8| b"\0\x1a".contains(byte) || byte.is_ascii_whitespace();
    let (body, end) = text.split_at(text.len() - text.iter().rev().take_while(is_padding).count());
    let mut bare_returns = memchr::memchr_iter(b'\r', body)
        .filter(|at| body.get(at + 1) != Some(&b'\n'))
        .peekable();
    if *text == *saved && end.trim_ascii().is_empty() && bare_returns.peek().is_none() {
        return saved.into();
    }
    let mut plain = [body, b"\n"].concat();
    bare_returns.for_each(|at| plain[at] = b'\n');
    plain.into()
}

#[cfg(test)]
mod tests {
    use super::{Cow, decode};

    #[test]
    fn a_text_without_a_mark_keeps_its_bytes() {
        for saved in [&b"\"caf\xe9\"\r\n\n"[..], "\"caf\u{e9}\"".as_bytes(), b""] {
            assert!(matches!(decode(saved), Cow::Borrowed(same) if same == saved));
        }
        assert_eq!(*decode(b"\xe9\ra\r\n\x1a"), *b"\xe9\na\n");
    }
}
