//! Source files as editors save them. Pure.

use crate::text::{is_padding, utf16};

/// Returns a file's text as NVRTC reads it, if it is in another form: with a byte-order mark, in
/// UTF-16, with bare carriage returns or with padding at the end. Other bytes stay as they are.
pub(in crate::nvrtc) fn convert(file: &[u8]) -> Option<Vec<u8>> {
    let decoded = utf16(file).map(String::from_iter);
    let text = decoded.as_ref().map_or(file, String::as_bytes);
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let is_blank = |byte: &&u8| is_padding(char::from(**byte)) && byte.is_ascii();
    let (body, end) = text.split_at(text.len() - text.iter().rev().take_while(is_blank).count());
    let mut bare_returns = memchr::memchr_iter(b'\r', text)
        .filter(|at| text.get(at + 1) != Some(&b'\n'))
        .peekable();
    let is_padded = !end.trim_ascii().is_empty();
    if decoded.is_none() && text.len() == file.len() && !is_padded && bare_returns.peek().is_none()
    {
        return None;
    }
    let mut converted = [body, b"\n"].concat();
    for at in bare_returns.take_while(|&at| at < body.len()) {
        converted[at] = b'\n';
    }
    Some(converted)
}
