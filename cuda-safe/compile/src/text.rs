//! Reading files of code, and their text.

#![forbid(unsafe_code)]

use crate::error::invalid;
use crate::message::brief;
use crate::{Error, Result};
use std::io::Read;
use std::path::Path;

/// The most code of one kind that is taken. Real code is far smaller, and a wrong file is refused
/// before it fills the memory.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub(crate) bytes: u64,
    name: &'static str,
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

/// Decodes a text that starts with the byte-order mark of UTF-16.
pub(crate) fn utf16(bytes: &[u8]) -> Option<impl Iterator<Item = char>> {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return None,
    };
    let units = bytes.as_chunks().0.iter().map(move |&pair| unit(pair));
    Some(char::decode_utf16(units).map(|decoded| decoded.unwrap_or('?')))
}

/// Returns whether a character means nothing at the end of a file. Old editors put Ctrl-Z there.
pub(crate) fn is_padding(c: char) -> bool {
    c == '\0' || c == '\x1a' || c.is_whitespace()
}
