//! Formats the text of a kernel's `printf`.

use fish_printf::{Arg, printf_c_locale};

use super::spaces::Spaces;
use crate::Fault;

/// Prints, and returns the number of values that the format took. They lie at `values`, each aligned to its size.
pub fn printf(
    format: u64,
    mut values: u64,
    local: &mut [u8],
    spaces: &mut Spaces<'_, '_>,
) -> Result<u64, Fault> {
    if format == 0 {
        return Ok(u64::MAX);
    }
    let format = string(format, local, spaces)?;
    let (mut text, mut rest, mut count) = (String::new(), &format[..], 0);
    while let Some((plain, after)) = rest.split_once('%') {
        text.push_str(plain);
        let modifiers = after.len()
            - after
                .trim_start_matches(|c| "#0-+ 123456789.*hlLzjt".contains(c))
                .len();
        let kind = after[modifiers..].chars().next();
        let whole = &rest[plain.len()..][..1 + modifiers + kind.map_or(0, char::len_utf8)];
        rest = &rest[plain.len() + whole.len()..];

        let mut take = |size: usize| {
            let (mut bytes, address) = (
                [0; 8],
                values.checked_next_multiple_of(size as u64).unwrap_or(0),
            );
            spaces.read(address, local, &mut bytes[..size])?;
            (values, count) = (address + size as u64, count + 1);
            Ok::<_, Fault>(u64::from_le_bytes(bytes))
        };
        let mut arguments = Vec::new();
        for _ in whole.matches('*') {
            arguments.push(Arg::SInt((take(4)? as i32).into(), 32));
        }
        let size = if whole.contains(['l', 'z', 'j', 't']) {
            8
        } else {
            4
        };
        let above = 64 - ((8 * size) >> whole.matches('h').count().min(2));
        arguments.extend(match kind.unwrap_or('%') {
            'd' | 'i' => Some(Arg::SInt((take(size)? << above) as i64 >> above, 64)),
            'u' | 'o' | 'x' | 'X' => Some(Arg::UInt(take(size)? << above >> above)),
            'c' => Some(Arg::UInt(take(4)? & 0xff)),
            'p' => Some(Arg::UInt(take(8)?)),
            'e' | 'E' | 'f' | 'F' | 'g' | 'G' | 'a' | 'A' => {
                Some(Arg::Float(f64::from_bits(take(8)?)))
            }
            's' => Some(Arg::String(match take(8)? {
                0 => "(null)".into(),
                address => string(address, local, spaces)?,
            })),
            _ => None,
        });
        let without_size = whole.replace(['h', 'l', 'L', 'z', 'j', 't'], "");
        if printf_c_locale(&mut text, &without_size[..], &mut arguments).is_err() {
            text.push_str(whole);
        }
    }
    spaces.grid.memory.print(&(text + rest));
    Ok(count)
}

/// Reads the text at a generic address, up to its NUL.
pub fn string(
    address: u64,
    local: &mut [u8],
    spaces: &mut Spaces<'_, '_>,
) -> Result<String, Fault> {
    let mut bytes = Vec::new();
    loop {
        let mut byte = [0];
        spaces.read(address + bytes.len() as u64, local, &mut byte)?;
        if byte == [0] {
            return Ok(String::from_utf8_lossy(&bytes).into_owned());
        }
        bytes.extend(byte);
    }
}
