//! Checking code before the driver sees it. Pure.

#![forbid(unsafe_code)]

#[cfg(test)]
mod tests;

use crate::error::invalid;
use crate::{Error, Result};

pub(super) const ELF: &[u8] = b"\x7fELF";
const FATBIN: &[u8] = &0xba55_ed50_u32.to_le_bytes();

/// The most code of one kind that is taken. Real code is far smaller, and a wrong file is refused
/// before it fills the memory.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub(super) bytes: u64,
    name: &'static str,
}

pub(super) const TEXT: Limit = Limit {
    bytes: 256 << 20,
    name: "256 MiB for PTX and source text",
};
pub(super) const BINARY: Limit = Limit {
    bytes: 4 << 30,
    name: "4 GiB for a cubin or a fatbin",
};

impl Limit {
    pub(super) fn check(self, bytes: u64) -> Result<()> {
        match bytes <= self.bytes {
            true => Ok(()),
            false => Err(invalid!(
                "{bytes} bytes of code are above the limit of {}",
                self.name
            )),
        }
    }
}

/// Returns PTX as the driver wants it: ASCII, with plain line ends and a final NUL.
pub(super) fn ptx_text(bytes: &[u8]) -> Result<String> {
    TEXT.check(bytes.len() as u64)?;
    if bytes.starts_with(ELF) || bytes.starts_with(FATBIN) {
        return Err(invalid!(
            "this is a cubin or a fatbin and not PTX; load it with Context::load_image"
        ));
    }
    match utf16(bytes) {
        Some(characters) => to_ascii(characters, bytes.len() / 2),
        None => {
            let chunks = bytes.utf8_chunks();
            let utf8 = chunks.flat_map(|chunk| {
                chunk
                    .valid()
                    .chars()
                    .chain(chunk.invalid().first().map(|_| '?'))
            });
            to_ascii(utf8, bytes.len())
        }
    }
}

/// Decodes a text that starts with the byte-order mark of UTF-16.
pub(super) fn utf16(bytes: &[u8]) -> Option<impl Iterator<Item = char>> {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return None,
    };
    let units = bytes.as_chunks().0.iter().map(move |&pair| unit(pair));
    Some(char::decode_utf16(units).map(|decoded| decoded.unwrap_or('?')))
}

/// Returns whether a character means nothing at the end of a file. Old editors put Ctrl-Z there.
pub(super) fn is_padding(c: char) -> bool {
    c == '\0' || c == '\x1a' || c.is_whitespace()
}

/// Makes the one copy of a text that has at most `len` characters.
fn to_ascii(characters: impl Iterator<Item = char>, len: usize) -> Result<String> {
    let mut text = String::new();
    (text.try_reserve_exact(len + 3)).map_err(|_| Error::no_host_memory(len))?;
    // The space keeps the driver from taking the first bytes for the magic number of any binary format.
    text.push(' ');
    let mut previous = ' ';
    for character in characters.skip_while(|&first| first == '\u{feff}') {
        // The compiler refuses other characters even in comments.
        match (std::mem::replace(&mut previous, character), character) {
            ('\r', '\n') => {}
            (_, '\r') => text.push('\n'),
            _ if character.is_ascii() => text.push(character),
            _ => text.push(if character.is_whitespace() { ' ' } else { '?' }),
        }
    }
    text.truncate(text.trim_end_matches(is_padding).len());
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

/// Returns what follows `.version`.
pub(super) fn ptx_version(text: &str) -> Option<&str> {
    let version = text
        .lines()
        .find_map(|line| line.trim_start().strip_prefix(".version"));
    version?.split_whitespace().next()
}

/// Reads a little-endian field of `SIZE` bytes. One that is cut off asks for the length that it needs.
pub(super) fn field<const SIZE: usize>(image: &[u8], offset: u64) -> Result<u64, u64> {
    let bytes = usize::try_from(offset)
        .ok()
        .and_then(|offset| image.get(offset..)?.first_chunk::<SIZE>());
    let bytes = bytes.ok_or(offset.saturating_add(SIZE as u64))?;
    Ok(bytes
        .iter()
        .rev()
        .fold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// Returns the end of the furthest table, section or segment of a 64-bit ELF file.
fn elf_len(image: &[u8]) -> Result<u64, u64> {
    const SHT_NOBITS: u64 = 8;
    // The sections of NVIDIA's own types include some that, like `.bss`, take no room in the file.
    const SHT_LOPROC: u64 = 0x7000_0000;
    let table = |offset, size, count| {
        Ok::<_, u64>((
            field::<8>(image, offset)?,
            field::<2>(image, size)?,
            field::<2>(image, count)?,
        ))
    };
    let (segments, sections) = (table(0x20, 0x36, 0x38)?, table(0x28, 0x3a, 0x3c)?);
    let end = |(start, size, count): (u64, u64, u64)| start.saturating_add(size * count);
    let mut len = end(segments).max(end(sections)).max(64);
    if len > image.len() as u64 {
        return Err(len);
    }
    for header in (0..sections.2).map(|index| sections.0 + index * sections.1) {
        let kind = field::<4>(image, header + 4)?;
        if kind != SHT_NOBITS && kind < SHT_LOPROC {
            len = len.max(
                field::<8>(image, header + 0x18)?.saturating_add(field::<8>(image, header + 0x20)?),
            );
        }
    }
    Ok(len)
}

/// Refuses an image that is shorter than it says: the driver takes no length, and would read on.
pub(super) fn check_binary(image: &[u8]) -> Result<()> {
    BINARY.check(image.len() as u64)?;
    let (kind, needed) = if image.starts_with(ELF) {
        ("cubin", elf_len(image))
    } else if image.starts_with(FATBIN) {
        (
            "fatbin",
            field::<8>(image, 8).and_then(|body| Ok(body.saturating_add(field::<2>(image, 6)?))),
        )
    } else {
        return Err(invalid!(
            "these {} bytes are neither a cubin nor a fatbin; load PTX with Context::load_ptx",
            image.len()
        ));
    };
    match needed.unwrap_or_else(|at_least| at_least) {
        needed if needed <= image.len() as u64 => Ok(()),
        needed => Err(invalid!(
            "the {kind} is truncated: it has {} bytes and needs at least {needed}",
            image.len()
        )),
    }
}
