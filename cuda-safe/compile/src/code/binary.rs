//! Cubins and fatbins.

use crate::Result;
use crate::error::invalid;
use crate::text::{self, BINARY};
use std::path::Path;

pub(super) const ELF: &[u8] = b"\x7fELF";
pub(super) const FATBIN: &[u8] = &0xba55_ed50_u32.to_le_bytes();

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

/// Reads the file of a cubin or a fatbin.
///
/// # Errors
/// [`Error::Io`](crate::Error::Io), and [`Error::InvalidArgument`](crate::Error::InvalidArgument) if it
/// has more than 4 GiB.
pub fn read_binary(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    text::read(path.as_ref(), BINARY)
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

/// A section of a cubin.
pub(super) struct Section<'a> {
    pub(super) name: &'a [u8],
    pub(super) bytes: &'a [u8],
    /// The section that it refers to, which for a table of symbols has their names.
    pub(super) linked: &'a [u8],
}

/// Returns the sections of a cubin, or of those in a fatbin that are not compressed.
pub(super) fn sections(image: &[u8]) -> impl Iterator<Item = Section<'_>> {
    let starts = (0..image.len()).step_by(8).map(|start| &image[start..]);
    starts
        .filter(|rest| rest.starts_with(ELF))
        .flat_map(|cubin| {
            let [size, count, names] =
                [0x3a, 0x3c, 0x3e].map(|at| field::<2>(cubin, at).unwrap_or(0));
            let header = move |index: u64| {
                let start = field::<8>(cubin, 0x28).ok()?.checked_add(index * size)?;
                cubin.get(usize::try_from(start).ok()?..)
            };
            let bytes = move |index| {
                let [start, len] = [0x18, 0x20]
                    .map(|at| usize::try_from(field::<8>(header(index)?, at).ok()?).ok());
                cubin.get(start?..)?.get(..len?)
            };
            (0..count).map_while(move |index| {
                let [name, link] = [0, 0x28].map(|at| field::<4>(header(index)?, at).ok());
                Some(Section {
                    name: string_at(bytes(names)?, name?)?,
                    bytes: bytes(index).unwrap_or_default(),
                    linked: bytes(link?).unwrap_or_default(),
                })
            })
        })
}

/// Returns a string of a table in which each ends in a NUL.
pub(super) fn string_at(table: &[u8], offset: u64) -> Option<&[u8]> {
    table
        .get(usize::try_from(offset).ok()?..)?
        .split(|&byte| byte == 0)
        .next()
}
