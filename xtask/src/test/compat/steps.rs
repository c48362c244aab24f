//! Reads the changelog's upgrade steps, and applies them to code.

use std::ops::Range;

use anyhow::{Result, ensure};

const FENCE: &str = "```";

/// A `diff` block of the changelog.
pub struct Step {
    /// The heading of its break.
    pub title: String,
    /// The block without its `-` lines.
    new_code: String,
    edits: Vec<Edit>,
}

/// A run of `-` lines, and the `+` lines that follow it.
#[derive(Default)]
struct Edit {
    old: String,
    new: String,
    was_applied: bool,
}

/// The steps of the changelog's first section. It is an error if a break has none.
pub fn read(changelog: &str) -> Result<Vec<Step>> {
    let section = changelog.split("\n## ").nth(1).unwrap_or_default();
    let breaks = section.split("\n### What breaks\n").nth(1);
    ensure!(breaks.is_some(), "the changelog lacks `### What breaks`");
    let mut steps = Vec::new();
    for entry in breaks.unwrap_or_default().split("\n#### ").skip(1) {
        let title = entry.lines().next().unwrap_or_default();
        let blocks = entry.split(FENCE).skip(1).step_by(2);
        let diffs = blocks.filter_map(|block| block.strip_prefix("diff\n"));
        let before = steps.len();
        steps.extend(diffs.map(|diff| Step::parse(title, diff)));
        ensure!(steps.len() > before, "no `diff` block under: {title}");
    }
    Ok(steps)
}

/// Returns `code` after all the steps.
pub fn apply(steps: &mut [Step], code: &str) -> String {
    let edits = steps.iter_mut().flat_map(|step| &mut step.edits);
    edits.fold(code.to_owned(), |code, edit| edit.apply(&code))
}

/// Returns a Markdown page whose Rust blocks have had all the steps.
pub fn apply_to_blocks(steps: &mut [Step], page: &str) -> String {
    let parts = page.split(FENCE).enumerate().map(|(index, part)| {
        match index % 2 == 1 && part.starts_with("rust") {
            true => apply(steps, part),
            false => part.to_owned(),
        }
    });
    Vec::from_iter(parts).join(FENCE)
}

impl Step {
    fn parse(title: &str, diff: &str) -> Self {
        let (mut new_code, mut edits) = (String::new(), Vec::<Edit>::new());
        let mut previous = " ";
        for line in diff.split_inclusive('\n') {
            let (sign, code) = match line.split_at_checked(1) {
                Some((sign @ ("-" | "+"), code)) => (sign, code),
                _ => (" ", line),
            };
            if matches!((previous, sign), (" ", "-" | "+") | ("+", "-")) {
                edits.push(Edit::default());
            }
            match (sign, edits.last_mut()) {
                ("-", Some(edit)) => edit.old += code,
                ("+", Some(edit)) => edit.new += code,
                _ => {}
            }
            if sign != "-" {
                new_code += code;
            }
            previous = sign;
        }
        Self {
            title: title.to_owned(),
            new_code,
            edits,
        }
    }

    /// Whether each of its edits has found code to change.
    pub fn was_applied(&self) -> bool {
        !self.edits.is_empty() && self.edits.iter().all(|edit| edit.was_applied)
    }

    /// A crate that has the new code as the body of a function.
    pub fn as_function(&self) -> String {
        let result = "std::result::Result<(), Box<dyn std::error::Error>>";
        let head = format!("fn step(context: &Context, stream: &Stream) -> {result}");
        let body = &self.new_code;
        format!("use cuda_safe::*;\n{head} {{\n{body};\nOk(())\n}}\n")
    }
}

impl Edit {
    fn apply(&mut self, code: &str) -> String {
        let (old, found) = (tokens(&self.old), tokens(code));
        let is_same =
            |(a, b): (&Range<usize>, &Range<usize>)| self.old[a.clone()] == code[b.clone()];
        let (mut result, mut copied) = (String::new(), 0);
        for window in found.windows(old.len().max(1)) {
            if !old.is_empty() && window[0].start >= copied && old.iter().zip(window).all(is_same) {
                result += &code[copied..window[0].start];
                result += self.new.trim();
                copied = window[old.len() - 1].end;
                self.was_applied = true;
            }
        }
        result + &code[copied..]
    }
}

/// Where each word and each other visible character is, so that spacing does not count and no word is cut.
fn tokens(code: &str) -> Vec<Range<usize>> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens: Vec<Range<usize>> = Vec::new();
    for (at, c) in code.char_indices().filter(|(_, c)| !c.is_whitespace()) {
        let end = at + c.len_utf8();
        match tokens.last_mut() {
            Some(word) if is_word(c) && code[..at].ends_with(is_word) => word.end = end,
            _ => tokens.push(at..end),
        }
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::{Step, apply, apply_to_blocks, read};

    fn step(diff: &str) -> [Step; 1] {
        [Step::parse("a break", diff)]
    }

    #[test]
    fn a_step_applies_everywhere_whatever_the_spacing_and_cuts_no_word() {
        let mut steps = step(" let a = 1;\n-old(a,\n-    b)\n+new(b)\n");
        let code = "x = old(a, b); bold(a, b);\n\told( a,b )?;";
        assert_eq!(
            apply(&mut steps, code),
            "x = new(b); bold(a, b);\n\tnew(b)?;"
        );
        assert!(steps[0].was_applied());
    }

    #[test]
    fn a_step_with_an_edit_that_found_nothing_is_left_to_compile() {
        for diff in [
            "-a();\n+b();\n-c();\n+d();\n",
            " b();\n+d();\n",
            "b();\nd();\n",
        ] {
            let mut steps = step(diff);
            apply(&mut steps, "a();");
            assert!(!steps[0].was_applied());
            assert!(steps[0].as_function().contains("b();\nd();\n"));
        }
    }

    #[test]
    fn only_the_rust_blocks_of_a_page_change() {
        let page = |last| format!("old\n```cpp\nold\n```\nold\n```rust\n{last}\n```\n");
        let upgraded = apply_to_blocks(&mut step("-old\n+new\n"), &page("old"));
        assert_eq!(upgraded, page("new"));
    }

    #[test]
    fn each_break_of_the_next_release_needs_a_step() {
        let section = |entry| format!("\n## 0\n#### Gain\n### What breaks\n\n#### Gone\n{entry}");
        let (with, without) = (section("```diff\n-a\n```\n"), section("Sorry.\n"));
        let steps = read(&(with.clone() + &without)).unwrap();
        assert_eq!(
            Vec::from_iter(steps.iter().map(|step| &step.title)),
            ["Gone"]
        );
        let error = read(&(without + &with)).err().unwrap();
        assert_eq!(error.to_string(), "no `diff` block under: Gone");
    }
}
