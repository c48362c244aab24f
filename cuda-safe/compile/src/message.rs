//! Keeping messages short. `cuda-safe` shares this, and it is no part of the API.

use std::borrow::Cow;

/// Returns the start of a text of the caller's, for a message.
pub fn brief(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}... ({} bytes)", &text[..end], text.len()).into(),
        None => text.into(),
    }
}
