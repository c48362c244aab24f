//! Checking code before the driver sees it. Pure.

#![forbid(unsafe_code)]

#[cfg(test)]
mod tests;

use crate::Result;
use crate::error::invalid;

const ELF: &[u8] = b"\x7fELF";
const FATBIN: &[u8] = &0xba55_ed50_u32.to_le_bytes();

/// Returns PTX as the driver wants it: ASCII, with plain line ends and a final NUL.
pub(super) fn ptx_text(bytes: &[u8]) -> Result<Vec<u8>> {
    if bytes.starts_with(ELF) || bytes.starts_with(FATBIN) {
        return Err(invalid!(
            "this is a cubin or a fatbin and not PTX; load it with Context::load_image"
        ));
    }
    let utf16 = |units: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &units
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
    };
    let text = match bytes {
        [0xff, 0xfe, units @ ..] => utf16(units, u16::from_le_bytes),
        [0xfe, 0xff, units @ ..] => utf16(units, u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    // Old editors end a file with Ctrl-Z.
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(|c: char| c == '\0' || c == '\x1a' || c.is_whitespace());
    let text = text.replace("\r\n", "\n");
    if text.is_empty() {
        return Err(invalid!("the PTX is empty"));
    }
    if let Some(line) = text.lines().position(|line| line.contains('\0')) {
        return Err(invalid!(
            "this is not PTX text: line {} has a NUL byte",
            line + 1
        ));
    }
    // The compiler refuses other characters even in comments.
    let ascii = |c: char| match c {
        '\r' => b'\n',
        _ if c.is_ascii() => c as u8,
        _ if c.is_whitespace() => b' ',
        _ => b'?',
    };
    // The space keeps the driver from taking the first bytes for the magic number of any binary format.
    Ok([b' ']
        .into_iter()
        .chain(text.chars().map(ascii))
        .chain(*b"\n\0")
        .collect())
}

/// Returns what follows `.version`.
pub(super) fn ptx_version(text: &[u8]) -> Option<&str> {
    let mut lines = str::from_utf8(text).ok()?.lines();
    lines
        .find_map(|line| line.trim_start().strip_prefix(".version"))?
        .split_whitespace()
        .next()
}

/// Reads a little-endian field of `SIZE` bytes. One that is cut off asks for the length that it needs.
fn field<const SIZE: usize>(image: &[u8], offset: u64) -> Result<u64, u64> {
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
