//! Guessing from the source what a kernel's parameters are called, which no compiler's symbol says. Pure.
//!
//! A guess gives a name, or chooses between `u64` and `usize`. A wrong one cannot make a launch wrong.

use super::names;
use crate::nvrtc::for_each_token;
use std::collections::HashMap;
use std::mem;

const QUALIFIERS: &str =
    "const volatile struct enum class __restrict__ __restrict __grid_constant__";
const TYPES: &str = "bool char short int long signed unsigned float double";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Declared {
    pub(super) name: Option<String>,
    /// Whether it is spelled with `size_t` or `ptrdiff_t`.
    pub(super) is_size: bool,
}

/// The parameters of each kernel's definition, by its bare name and their number. Overloads that disagree have none.
#[derive(Default)]
pub(super) struct Declarations(HashMap<(String, usize), Option<Vec<Declared>>>);

impl Declarations {
    pub(super) fn add(&mut self, text: &[u8]) {
        let mut head: Option<Vec<String>> = None;
        for_each_token(text, |token| match (token, &mut head) {
            (b"__global__", _) => head = Some(Vec::new()),
            (b";", _) => head = None,
            (b"{", Some(_)) => {
                if let Some((name, list)) = head.take().as_deref().and_then(definition) {
                    let known = self
                        .0
                        .entry((name, list.len()))
                        .or_insert(Some(list.clone()));
                    known.take_if(|known| *known != list);
                }
            }
            (b"\n", _) | (_, None) => {}
            (_, Some(head)) => head.push(String::from_utf8_lossy(token).into()),
        });
    }

    /// Takes a kernel's name as its signature has it.
    pub(super) fn get(&self, name: &str, count: usize) -> Option<&[Declared]> {
        let bare = name.split('<').next()?.rsplit(':').next()?;
        self.0.get(&(bare.into(), count))?.as_deref()
    }
}

/// Reads the tokens between `__global__` and the body.
fn definition(head: &[String]) -> Option<(String, Vec<Declared>)> {
    // Attributes, such as `__launch_bounds__`, may come before the name.
    let is_name = |token: &str| names::is_identifier(token) && !token.ends_with("__");
    let at = head
        .windows(2)
        .position(|pair| is_name(&pair[0]) && pair[1] == "(")?;
    let (mut all, mut outermost, mut is_size, mut depth) = (Vec::new(), Vec::new(), false, 0usize);
    for token in head[at + 2..].iter().map(String::as_str) {
        match (token, depth) {
            ("," | ")", 0) => {
                let name = name_in(&mem::take(&mut outermost));
                all.push(Declared {
                    name,
                    is_size: mem::take(&mut is_size),
                });
                if token == ")" {
                    return Some((head[at].clone(), all));
                }
            }
            ("(" | "<" | "[", _) => depth += 1,
            (")" | ">" | "]", _) => depth = depth.saturating_sub(1),
            (_, 0) => outermost.push(token),
            _ => {}
        }
        is_size |= matches!(token, "size_t" | "ptrdiff_t");
    }
    None
}

fn name_in(tokens: &[&str]) -> Option<String> {
    let is_in = |list: &str, token: &str| list.split(' ').any(|word| word == token);
    let tokens = tokens.iter().take_while(|&&token| token != "=");
    match Vec::from_iter(tokens.filter(|token| !is_in(QUALIFIERS, token)))[..] {
        [.., &before, &last]
            if before != ":" && names::is_identifier(last) && !is_in(TYPES, last) =>
        {
            Some(last.into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Declarations;

    #[test]
    fn names_come_from_definitions_that_agree() {
        let mut all = Declarations::default();
        all.add(
            b"__global__ void k(int prototype); // __global__ void k(int comment) {}
              template <int N> __global__ void __launch_bounds__(N, 2) k(View<const float, (N)> in,
                  float* __restrict__ out, unsigned int, a::B, const size_t n = 4) {}
              __global__ void twice(int a) {} __global__ void twice(float b) {}",
        );
        let found = all.get("space::k<a::B>", 5).unwrap();
        let names = Vec::from_iter(found.iter().map(|it| (it.name.as_deref(), it.is_size)));
        let [first, second] = [Some("in"), Some("out")].map(|name| (name, false));
        assert_eq!(
            names,
            [
                first,
                second,
                (None, false),
                (None, false),
                (Some("n"), true)
            ]
        );
        assert_eq!((all.get("k", 1), all.get("twice", 1)), (None, None));
    }
}
