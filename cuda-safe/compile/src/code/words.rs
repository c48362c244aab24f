//! Reading PTX word by word.

/// Splits PTX into words, without comments and strings. Braces and semicolons are words too.
pub(crate) fn words(mut text: &str) -> impl Iterator<Item = &str> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_$%".contains(c);
    std::iter::from_fn(move || {
        loop {
            text = text.trim_start_matches(|c: char| !is_word(c) && !"./\"{;".contains(c));
            let skipped = [("//", "\n"), ("/*", "*/"), ("\"", "\"")]
                .into_iter()
                .find_map(|(open, close)| Some(text.strip_prefix(open)?.split_once(close)));
            match skipped {
                Some(rest) => text = rest?.1,
                None => break,
            }
        }
        let after_first = text.get(1..)?;
        let rest = match text.starts_with(['{', ';', '/']) {
            true => after_first,
            false => after_first.trim_start_matches(is_word),
        };
        let word = &text[..text.len() - rest.len()];
        text = rest;
        Some(word)
    })
}
