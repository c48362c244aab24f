//! Reading the declarations of parameters and variables.

use super::Class;
use super::tokens::{Tokens, integer, is_name};

/// Returns the size and the class of a type such as `.u32`.
pub(super) fn type_of(word: &str) -> Option<(usize, Class)> {
    Some(match word {
        ".b8" | ".u8" | ".s8" => (1, Class::Bits),
        // Compilers pass half floats as any of these.
        ".b16" | ".u16" | ".s16" | ".f16" | ".bf16" => (2, Class::Bits),
        ".b32" | ".f16x2" | ".bf16x2" => (4, Class::Bits),
        ".u32" | ".s32" => (4, Class::Integer),
        ".f32" => (4, Class::Float),
        ".b64" | ".texref" | ".samplerref" | ".surfref" => (8, Class::Bits),
        ".u64" | ".s64" => (8, Class::Integer),
        ".f64" => (8, Class::Float),
        ".b128" => (16, Class::Bits),
        _ => return None,
    })
}

/// A parameter or a result of a function.
pub(super) struct Formal<'a> {
    pub(super) name: &'a str,
    pub(super) is_register: bool,
    pub(super) size: usize,
    pub(super) class: Class,
}

/// What comes between `.entry` or `.func` and the body.
pub(super) struct Header<'a> {
    pub(super) name: &'a str,
    pub(super) results: Vec<Formal<'a>>,
    pub(super) parameters: Vec<Formal<'a>>,
    /// Whether a body follows, whose opening brace has been taken.
    pub(super) has_body: bool,
}

pub(super) fn header<'a>(tokens: &mut Tokens<'a>) -> Header<'a> {
    if tokens.eat(".attribute") {
        tokens.find(|&token| token == ")");
        tokens.eat(")");
    }
    let results = formals(tokens);
    let name = tokens.next().unwrap_or_default();
    let parameters = formals(tokens);
    let has_body = loop {
        match tokens.next() {
            Some(".pragma") => tokens.skip_past(";"),
            Some("{") => break true,
            Some(";") | None => break false,
            Some(_) => {}
        }
    };
    Header {
        name,
        results,
        parameters,
        has_body,
    }
}

fn formals<'a>(tokens: &mut Tokens<'a>) -> Vec<Formal<'a>> {
    let mut all = Vec::new();
    if !tokens.eat("(") {
        return all;
    }
    let (mut is_register, mut count, mut of) = (false, 1usize, (0, Class::Bits));
    while let Some(token) = tokens.next().filter(|&token| token != ")") {
        match token {
            ".reg" => is_register = true,
            ".v2" => count = 2,
            ".v4" => count = 4,
            name if is_name(name) => {
                while tokens.eat("[") {
                    let len = tokens.next_if(|token| token != "]").and_then(integer);
                    count = count.saturating_mul(len.unwrap_or(0) as usize);
                    tokens.eat("]");
                }
                let class = if count == 1 { of.1 } else { Class::Bits };
                let size = count.saturating_mul(of.0);
                all.push(Formal {
                    name,
                    is_register,
                    size,
                    class,
                });
                (is_register, count) = (false, 1);
            }
            _ => of = type_of(token).unwrap_or(of),
        }
    }
    all
}

/// Reads up to a semicolon. Returns each name that is declared, with those that its first value mentions.
pub(super) fn variables<'a>(tokens: &mut Tokens<'a>) -> Vec<(&'a str, Vec<&'a str>)> {
    let (mut all, mut depth, mut is_value) = (Vec::<(_, Vec<_>)>::new(), 0usize, false);
    for token in tokens.take_while(|&token| token != ";") {
        match (token, all.last_mut()) {
            ("{" | "(", _) => depth += 1,
            ("}" | ")", _) => depth = depth.saturating_sub(1),
            ("=", _) => is_value = true,
            (",", _) => is_value &= depth > 0,
            (name, Some((_, mentioned))) if is_value && is_name(name) => mentioned.push(name),
            (name, _) if is_name(name) => all.push((name, Vec::new())),
            _ => {}
        }
    }
    all
}
