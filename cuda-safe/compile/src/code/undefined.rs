//! Finding the functions and variables that some code leaves for another unit to define.

use super::binary;
use super::words::words;

/// The driver defines these.
const OF_THE_DRIVER: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];

pub(super) fn in_ptx(text: &str) -> impl Iterator<Item = &str> {
    let text = if text.contains(".extern") { text } else { "" };
    let names = text.split(".extern").skip(1).filter_map(|declaration| {
        let mut words = words(declaration).peekable();
        // Shared memory is external when a launch gives its size.
        words.next().filter(|&kind| kind != ".shared")?;
        let has_result = matches!(words.peek(), Some(&(".param" | ".reg")));
        let is_name =
            |word: &&str| !word.starts_with(|first: char| first == '.' || first.is_ascii_digit());
        words.filter(is_name).nth(has_result.into())
    });
    names.filter(|name| !OF_THE_DRIVER.contains(name))
}

pub(super) fn in_binary(image: &[u8]) -> impl Iterator<Item = &str> {
    const GLOBAL: u8 = 1;
    const IN_SHARED_MEMORY: u8 = 0x40;
    let tables = binary::sections(image).filter(|section| section.name == b".symtab");
    let names = tables.flat_map(|table| {
        // A symbol has its name's offset, its binding, its space and its section, which is 0 if it has none.
        table
            .bytes
            .as_chunks::<24>()
            .0
            .iter()
            .filter_map(move |symbol| {
                let offset = u32::from_le_bytes(*symbol.first_chunk()?);
                let is_undefined = symbol[4] >> 4 == GLOBAL
                    && symbol[5] & IN_SHARED_MEMORY == 0
                    && symbol[6..8] == [0, 0];
                let name =
                    binary::string_at(table.linked, offset.into()).filter(|_| is_undefined)?;
                str::from_utf8(name).ok()
            })
    });
    names.filter(|name| !OF_THE_DRIVER.contains(name))
}
