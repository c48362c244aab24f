//! PTX text.

use super::binary::{ELF, FATBIN};
use super::symbols::Instance;
use super::words::words;
use crate::error::invalid;
use crate::text::{self, TEXT};
use crate::{Error, Result};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// PTX as the driver wants it: ASCII, with plain line ends and a final NUL.
#[derive(Clone)]
pub struct Ptx {
    pub(super) text: Arc<String>,
    pub(crate) instances: Vec<Instance>,
}

impl Ptx {
    /// Takes PTX however it was saved. Line ends, a byte-order mark, UTF-16 and a final NUL make no
    /// difference.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it is empty, is not text, or has more than 256 MiB.
    pub fn new(bytes: impl AsRef<[u8]>) -> Result<Self> {
        Ok(Self {
            text: ptx_text(bytes.as_ref())?.into(),
            instances: Vec::new(),
        })
    }

    /// Like [`new`](Self::new), from a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(text::read(path.as_ref(), TEXT)?)
    }

    /// Returns the text. Its only NUL is its last byte, and it does not start as any binary format does.
    pub fn as_bytes_with_nul(&self) -> &[u8] {
        self.text.as_bytes()
    }

    /// Returns what follows `.version`, such as `7.8`.
    pub fn version(&self) -> Option<&str> {
        let mut lines = self.text.lines();
        let version = lines.find_map(|line| line.trim_start().strip_prefix(".version"));
        version?.split_whitespace().next()
    }

    /// Returns the CUDA release of the compiler that wrote it, such as `12.8`, if its first lines say.
    pub fn cuda_release(&self) -> Option<&str> {
        let mut banner = self.text.lines().take(10);
        let release = banner.find_map(|line| line.split_once("compilation tools, release "))?;
        release.1.split(',').next()
    }

    /// Returns the symbol of each kernel.
    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        kernels_in(&self.text)
    }
}

pub(crate) fn kernels_in(text: &str) -> impl Iterator<Item = &str> {
    let mut words = words(text);
    std::iter::from_fn(move || {
        words.find(|&word| word == ".entry")?;
        words.next()
    })
}

impl fmt::Debug for Ptx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ptx({} bytes)", self.text.len())
    }
}

fn ptx_text(bytes: &[u8]) -> Result<String> {
    TEXT.check(bytes.len() as u64)?;
    if bytes.starts_with(ELF) || bytes.starts_with(FATBIN) {
        return Err(invalid!(
            "this is a cubin or a fatbin and not PTX; load it with Context::load_image"
        ));
    }
    let decoded = text::decode(bytes);
    let mut text = String::new();
    (text.try_reserve_exact(decoded.len() + 3)).map_err(|_| Error::OutOfMemory(decoded.len()))?;
    // The space keeps the driver from taking the first bytes for the magic number of any binary format.
    text.push(' ');
    // The compiler refuses other characters even in comments.
    let to_ascii = |character: char| match character {
        '\r' => None,
        _ if character.is_ascii() => Some(character),
        _ if character.is_whitespace() || character == '\u{feff}' => Some(' '),
        _ => Some('?'),
    };
    text.extend(
        String::from_utf8_lossy(&decoded)
            .chars()
            .filter_map(to_ascii),
    );
    text.truncate(text.trim_end().len());
    if text.is_empty() {
        return Err(invalid!("the PTX is empty"));
    }
    if let Some(line) = text.lines().position(|line| line.contains('\0')) {
        return Err(invalid!(
            "this is not PTX text: line {} has a NUL byte",
            line + 1
        ));
    }
    Ok(text + "\n\0")
}
