//! Finding the kernels that run only in blocks of one size, as `.reqntid` says.
//!
//! The driver has no attribute for that size, and its occupancy calls ignore it.

use super::binary::{self, Section};
use super::words::words;
use std::collections::HashMap;

/// The block of each such kernel, by name.
pub(super) type RequiredBlocks = HashMap<Box<str>, [u32; 3]>;

fn number(word: &str) -> Option<u32> {
    match word.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    }
}

pub(super) fn in_ptx(text: &str) -> RequiredBlocks {
    let (mut found, mut entry) = (RequiredBlocks::new(), None);
    let mut words = words(if text.contains(".reqntid") { text } else { "" }).peekable();
    while let Some(word) = words.next() {
        match (word, entry) {
            (".entry", _) => entry = words.next(),
            ("{" | ";", _) => entry = None,
            (".reqntid", Some(name)) => {
                let mut size = || {
                    words
                        .next_if(|word| number(word).is_some())
                        .and_then(number)
                };
                found.insert(name.into(), [(); 3].map(|()| size().unwrap_or(1)));
            }
            _ => {}
        }
    }
    found
}

/// Looks at a cubin, or at those in a fatbin that are not compressed.
pub(super) fn in_binary(image: &[u8]) -> RequiredBlocks {
    let mut found = RequiredBlocks::new();
    for section in binary::sections(image) {
        in_section(&section, &mut found);
    }
    found
}

/// Each kernel has a section `.nv.info.<name>` of records: a format, a tag, and two bytes that are
/// the value, or in one format its length.
fn in_section(section: &Section<'_>, found: &mut RequiredBlocks) -> Option<()> {
    const WITH_LENGTH: u8 = 4;
    const REQUIRED_BLOCK: u8 = 0x10;
    let name = str::from_utf8(section.name.strip_prefix(b".nv.info.")?).ok()?;
    let mut records = section.bytes;
    while let Some((&[format, tag, low, high], rest)) = records.split_first_chunk() {
        let len = if format == WITH_LENGTH {
            u16::from_le_bytes([low, high])
        } else {
            0
        };
        let value;
        (value, records) = rest.split_at_checked(len.into())?;
        if let (REQUIRED_BLOCK, &[x, y, z]) = (tag, value.as_chunks().0) {
            found.insert(name.into(), [x, y, z].map(u32::from_le_bytes));
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::{in_binary, in_ptx};
    use proptest::prelude::*;

    #[test]
    fn only_a_directive_of_the_entry_itself_counts() {
        let found = in_ptx(
            ".file 1 \"a//.entry no .reqntid 1\"\n.entry a(.param .u64 p) // .reqntid 2\n{ ret; }\n\
             .visible .entry b$1(\n.param .align 8 .b8 p[16]\n)\n.reqntid 128\n.minnctapersm 2\n{ }\n\
             .entry c() /* { */ .reqntid 0x10, 8 { }",
        );
        assert_eq!(
            found,
            [("b$1".into(), [128, 1, 1]), ("c".into(), [16, 8, 1])].into()
        );
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn a_damaged_image_names_no_kernel(bytes in prop::collection::vec(prop_oneof![Just(0u8), any::<u8>()], 0..300)) {
            prop_assert!(in_binary(&[b"\x7fELF", &bytes[..]].concat()).is_empty());
        }
    }
}
