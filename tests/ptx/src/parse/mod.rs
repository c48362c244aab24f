//! Reads the directives and the declarations of a module's scope.

mod function;
pub mod tokens;
mod variable;

use self::tokens::{Parsed, Tokens};
use self::variable::Variable;
use crate::link::{Kind, Linkage, Linker};
use crate::lower::Symbol;
use crate::{Global, Module, ParseError};

/// Parses whole units, and joins them.
pub fn module(units: &[&str]) -> Parsed<Module> {
    let mut linker = Linker::default();
    for text in units {
        let tokens = &mut Tokens::new(text)?;
        linker.names.clear();
        header(tokens, &mut linker.module)?;
        while !tokens.peek().is_empty() {
            if !skip_annotation(tokens)? {
                declaration(tokens, &mut linker)?;
            }
        }
    }
    linker.finish()
}

fn declaration<'a>(tokens: &mut Tokens<'a>, linker: &mut Linker<'a>) -> Parsed<()> {
    let external = tokens.eat(".extern");
    let linkage = if tokens.eat(".weak") || tokens.eat(".common") {
        Linkage::Weak
    } else if tokens.eat(".visible") || external {
        Linkage::Public
    } else {
        Linkage::Private
    };
    let line = tokens.line();
    if let kind @ (".entry" | ".func") = tokens.peek() {
        tokens.take();
        return function::read(tokens, linker, kind == ".entry", linkage);
    } else if tokens.eat(".shared") {
        let Variable { name, extent, .. } = Variable::read(tokens)?;
        let symbol = Symbol::Shared(linker.shared.len());
        linker.shared.push(extent);
        if linker.names.insert(name, symbol).is_some() {
            return Err(ParseError::defined_twice(name, line));
        }
    } else if tokens.eat(".global") || tokens.eat(".const") {
        let declared = Variable::read(tokens)?;
        let symbol = linker.declare(declared.name, Kind::Global, linkage, line)?;
        if let (false, Symbol::Global(index)) = (external, symbol) {
            let (initial, pointers) = declared.initializer(tokens, linker, index)?;
            if linker.define(declared.name, linkage, line)? {
                linker.module.pointers.retain(|old| old.holder != index);
                linker.module.pointers.extend(pointers);
                linker.module.globals[index] = Global {
                    name: declared.name.to_owned(),
                    size: declared.extent.size.max(initial.len()),
                    align: declared.extent.align,
                    initial,
                };
            }
        }
    } else {
        return tokens.unexpected("a kernel, a function or a variable");
    }
    tokens.expect(";")
}

fn header(tokens: &mut Tokens<'_>, module: &mut Module) -> Parsed<()> {
    tokens.expect(".version")?;
    let version = tokens.read("a version such as 7.8", |token| {
        let (major, minor) = token.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    })?;
    tokens.expect(".target")?;
    let target = tokens.read("a target such as sm_52", |token| {
        let number = token
            .strip_prefix("sm_")
            .or(token.strip_prefix("compute_"))?;
        number.trim_end_matches(['a', 'f']).parse().ok()
    })?;
    while tokens.eat(",") {
        tokens.name()?;
    }
    if tokens.eat(".address_size") {
        tokens.expect("64")?;
    }
    module.version = module.version.max(version);
    module.target = module.target.max(target);
    Ok(())
}

/// Skips debug information or a hint to the compiler, and returns whether there was one.
fn skip_annotation(tokens: &mut Tokens<'_>) -> Parsed<bool> {
    match tokens.peek() {
        ".file" | ".loc" => tokens.skip_line(),
        ".pragma" | ".callprototype" | ".calltargets" => tokens.skip_past(";")?,
        ".section" => tokens.skip_past("}")?,
        _ => return Ok(false),
    }
    Ok(true)
}
