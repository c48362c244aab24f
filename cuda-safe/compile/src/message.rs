//! Keeping messages short. `cuda-safe` shares this, and it is no part of the API.

use std::borrow::Cow;

/// Returns the start of a text of the caller's, for a message.
pub fn brief(text: &str) -> Cow<'_, str> {
    cut(text, 200)
}

fn cut(text: &str, characters: usize) -> Cow<'_, str> {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}... ({} bytes)", &text[..end], text.len()).into(),
        None => text.into(),
    }
}

/// Returns the part of a compiler's log that follows the reason in a message: a few lines, from its
/// first error on.
pub fn excerpt(log: &str) -> String {
    const LINES: usize = 8;
    const BYTES: usize = 600;
    const MARKS: [&str; 4] = [": error", "; error", " error: ", "fatal "];
    let lines = log.lines().filter(|line| !line.trim().is_empty());
    let is_error = |line: &str| MARKS.iter().any(|mark| line.contains(mark));
    let first = lines.clone().position(is_error).unwrap_or(0);
    let (mut shown, mut count) = (String::new(), 0);
    for line in lines.clone().skip(first).take(LINES) {
        if shown.len() < BYTES {
            shown += if count == 0 { ":\n" } else { "\n" };
            shown += &cut(line, BYTES);
            count += 1;
        }
    }
    match lines.count() - count {
        0 => shown,
        more => format!("{shown}\n({more} more lines are in the error's field `log`)"),
    }
}

#[cfg(test)]
mod tests {
    use super::excerpt;

    #[test]
    fn a_short_log_is_shown_whole() {
        assert_eq!(excerpt(""), "");
        assert_eq!(
            excerpt("a.cu(1): error: no\n\n1 error"),
            ":\na.cu(1): error: no\n1 error"
        );
    }

    #[test]
    fn a_long_log_is_shown_from_its_first_error_and_briefly() {
        let (warnings, line) = ("a.cu(1): warning: idle\n".repeat(99), "x".repeat(1 << 20));
        let shown = excerpt(&format!("{warnings}a.cu(2): error: no\n{line}\n{warnings}"));
        assert!(shown.starts_with(":\na.cu(2): error: no\nxxx") && shown.len() < 1000);
        assert!(shown.ends_with("(198 more lines are in the error's field `log`)"));
    }
}
