//! Making Rust's identifiers of other names. Pure.

/// The keywords of every edition, but for those that have no raw form.
const KEYWORDS: &str = "abstract as async await become box break const continue do dyn else enum extern false final \
    fn for gen if impl in let loop macro match mod move mut override priv pub ref return static struct trait true \
    try type typeof unsafe unsized use virtual where while yield";
const NEVER_RAW: [&str; 5] = ["_", "crate", "self", "Self", "super"];

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

pub(super) fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(is_word)
}

/// Returns whether a text can only be a name with its template's arguments. It has no comment, literal or statement.
pub(super) fn is_type(text: &str) -> bool {
    !text.trim().is_empty()
        && text
            .chars()
            .all(|it| is_word(it) || " :<>,*+-()[]".contains(it))
}

/// Joins the words of a text with underscores.
pub(super) fn joined(text: &str) -> String {
    let words = text
        .split(|it| !is_word(it))
        .filter(|word| !word.is_empty());
    Vec::from_iter(words).join("_")
}

/// Returns an identifier as Rust takes it. One that is `taken` or cannot be raw gets an underscore.
pub(super) fn escaped(name: &str, taken: &[&str]) -> String {
    if NEVER_RAW.contains(&name) || taken.contains(&name) {
        format!("{name}_")
    } else if KEYWORDS.split(' ').any(|keyword| keyword == name) {
        format!("r#{name}")
    } else {
        name.into()
    }
}
