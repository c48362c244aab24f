use super::Ptx;
use super::binary::{ELF, FATBIN, check_binary};
use proptest::prelude::*;

const PTX: &str = "// a kernel\n.version 7.0\n.target sm_50\n";
const PROGBITS: u32 = 1;
const NOBITS: u32 = 8;

fn put(image: &mut [u8], offset: usize, bytes: &[u8]) {
    image[offset..][..bytes.len()].copy_from_slice(bytes);
}

/// An ELF file of 256 bytes: the header, one section's header, and room for that section.
fn elf(kind: u32, start: u64, size: u64) -> Vec<u8> {
    let mut image = vec![0; 256];
    put(&mut image, 0, ELF);
    put(&mut image, 0x28, &64u64.to_le_bytes());
    put(&mut image, 0x3a, &[64, 0, 1, 0]);
    put(&mut image, 64 + 4, &kind.to_le_bytes());
    put(&mut image, 64 + 0x18, &start.to_le_bytes());
    put(&mut image, 64 + 0x20, &size.to_le_bytes());
    image
}

/// The order that NVIDIA's tools write, with the table of segments last.
fn elf_with_segments() -> Vec<u8> {
    let mut image = elf(PROGBITS, 128, 72);
    put(&mut image, 0x20, &200u64.to_le_bytes());
    put(&mut image, 0x36, &[56, 0, 1, 0]);
    image
}

fn fatbin(declared: u64) -> Vec<u8> {
    [FATBIN, &[1, 0, 16, 0], &declared.to_le_bytes(), &[7; 40]].concat()
}

fn ptx_text(bytes: &[u8]) -> crate::Result<String> {
    Ok(Ptx::new(bytes)?.text.to_string())
}

fn refusal<T: std::fmt::Debug>(outcome: crate::Result<T>) -> String {
    outcome.unwrap_err().to_string()
}

#[test]
fn a_whole_image_is_accepted_and_every_truncation_refused() {
    for image in [elf(PROGBITS, 128, 128), elf_with_segments(), fatbin(40)] {
        check_binary(&image).unwrap();
        check_binary(&[&image[..], &[0; 9]].concat()).unwrap();
        for len in 4..image.len() {
            let message = refusal(check_binary(&image[..len]));
            assert!(
                message.contains(&format!("truncated: it has {len} bytes")),
                "{message}"
            );
        }
    }
}

#[test]
fn a_section_that_takes_no_room_may_be_larger_than_the_file() {
    check_binary(&elf(NOBITS, 128, 1 << 20)).unwrap();
    assert!(refusal(check_binary(&elf(PROGBITS, 128, 129))).ends_with("at least 257"));
}

#[test]
fn a_size_that_overflows_is_refused() {
    for image in [
        elf(PROGBITS, 128, u64::MAX),
        elf(PROGBITS, u64::MAX, 2),
        fatbin(u64::MAX),
    ] {
        assert!(refusal(check_binary(&image)).contains("truncated"));
    }
}

#[test]
fn the_wrong_kind_of_code_names_the_right_call() {
    for text in [PTX.as_bytes(), b"", &ELF[..3]] {
        assert!(refusal(check_binary(text)).contains("load_ptx"));
    }
    for image in [elf_with_segments(), fatbin(40)] {
        assert!(refusal(ptx_text(&image)).contains("load_image"));
    }
}

#[test]
fn every_way_to_save_ptx_gives_the_same_text() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{PTX}")
            .encode_utf16()
            .flat_map(unit)
            .collect()
    };
    let saved: [Vec<u8>; 8] = [
        PTX.replace('\n', "\r\n").into(),
        PTX.replace('\n', "\r").into(),
        PTX.replace(' ', "\u{a0}").into(),
        format!("\u{feff}{PTX}").into(),
        format!("{PTX}\0\0").into(),
        format!("{PTX}\x1a").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for bytes in saved {
        let text = ptx_text(&bytes).unwrap();
        assert_eq!(text, ptx_text(PTX.as_bytes()).unwrap());
        assert_eq!(Ptx::new(bytes).unwrap().version(), Some("7.0"));
    }
}

#[test]
fn empty_text_and_an_inner_nul_are_refused() {
    assert!(refusal(ptx_text(b" \n\0")).contains("empty"));
    assert!(refusal(ptx_text(b"a\nb\0c")).contains("line 2"));
}

proptest! {
    #![proptest_config(crate::seeded(256))]

    #[test]
    fn accepted_text_is_ascii_with_one_nul_at_its_end(bytes: Vec<u8>) {
        if let Ok(text) = ptx_text(&bytes) {
            prop_assert!(text.is_ascii() && text.starts_with(' '));
            prop_assert_eq!(text.find('\0'), Some(text.len() - 1));
        }
    }

    #[test]
    fn a_damaged_header_is_judged_alike_with_more_bytes_after_it(at in 4..128usize, byte: u8) {
        let mut image = elf_with_segments();
        image[at] = byte;
        let longer = [&image[..], &[0xff; 64]].concat();
        prop_assert!(check_binary(&image).is_err() || check_binary(&longer).is_ok());
    }
}
